// The runtime moves contiguous parts of arrays, and adds the common types. Transposes bring other axes to the
// front, and any other reduction is an exchange followed by generated code.
#include <algorithm>
#include <map>
#include <set>

#include "base/calls/collective.h"
#include "base/calls/simple.h"
#include "base/hash.h"
#include "passes/query.h"
#include "passes/rewrite.h"
#include "passes/shard/shard.h"

namespace ferrule::passes {
namespace {

using namespace ir;

/// From this size on, a second meeting costs less than every device folding all of an array.
constexpr int64_t kSharedFoldBytes = 64 << 10;

uint64_t hash_of_ops(const Region& region) {
  uint64_t hash = 0;
  for (const Op& op : region.ops()) {
    hash = hash_bytes(op.operands.data(), op.operands.size() * sizeof(Value),
                      hash + static_cast<int>(op.opcode));
    hash = hash_combine(hash, hash_of(op.attributes));
    for (const Region& inner : op.regions) hash = hash_combine(hash, hash_of_ops(inner));
  }
  return hash;
}

/// Such as "all_reduce (add) of f32[4]". Devices compare it, so it tells different combiners apart.
std::string name_of(const Op& op, const Type& operand) {
  std::string name = cat(op.opcode);
  if (!op.regions.empty()) {
    const std::optional<Opcode> combiner = binary_combiner(op.regions[0]);
    name += combiner ? cat(" (", *combiner, ')') : cat(" (region ", hash_of_ops(op.regions[0]) >> 32, ')');
  }
  name += cat(" of ", operand);
  if (op.results.size() > 1) name += cat(" and ", op.results.size() - 1, " more");
  for (const Key<int64_t> axis : {attr::dimension, attr::split_dimension, attr::concat_dimension}) {
    if (op.attributes.has(axis)) name += cat(", ", axis, ' ', op.attributes[axis]);
  }
  return name;
}

/// The smallest groups within which a permutation stays.
Groups connect(const Dims& sources) {
  Dims parents = sequence(0, std::ssize(sources));
  const auto root = [&](int64_t rank) {
    while (parents[rank] != rank) rank = parents[rank] = parents[parents[rank]];
    return rank;
  };
  for (int64_t rank = 0; rank < std::ssize(sources); ++rank) {
    if (sources[rank] >= 0) parents[root(rank)] = root(sources[rank]);
  }
  std::map<int64_t, Dims> by_root;
  for (int64_t rank = 0; rank < std::ssize(sources); ++rank) by_root[root(rank)].push_back(rank);
  Groups groups;
  for (auto& [first, group] : by_root) groups.push_back(std::move(group));
  return groups;
}

Value rank_of(Builder& b) { return b.custom_call(kRankTarget, {}, {{ElementType::I32, {}}})[0]; }

/// Lowers one op, for some or all of its groups.
class Lowering {
 public:
  Lowering(Builder& b, const Op& op, Groups groups, int64_t devices, std::string name)
      : b_(b), op_(op), groups_(std::move(groups)), devices_(devices), name_(std::move(name)) {}

  Value all_gather(Value value) { return merge(stack(value), op_.attributes[attr::dimension]); }

  Value all_to_all(Value value) {
    return merge(exchange(separate(value, op_.attributes[attr::split_dimension])),
                 op_.attributes[attr::concat_dimension]);
  }

  Value reduce_scatter(Value value, const Type& result) {
    const Value parts = separate(value, op_.attributes[attr::dimension]);
    return is_native_sum() ? call(CollectiveSpec::Kind::ReduceScatter, {parts}, {result})[0]
                           : fold(exchange(parts));
  }

  Values all_reduce(const Values& values) {
    if (is_native_sum()) return call(CollectiveSpec::Kind::AllReduce, values, b_.region().types(values));
    std::set<int64_t> sizes;
    for (const Dims& group : groups_) sizes.insert(std::ssize(group));
    if (sizes.size() > 1) return all_reduce_by_size(values, Dims(sizes.begin(), sizes.end()));
    Values results;
    for (const Value value : values) results.push_back(fold_all(value));
    return results;
  }

  Value permute(Value value, const Dims& sources) {
    const Dims positions = by_rank(-1, [](int64_t, int64_t position) { return position; });
    Dims from(devices_, -1);
    for (int64_t rank = 0; rank < devices_; ++rank) {
      if (sources[rank] >= 0) from[rank] = positions[sources[rank]];
    }
    return call(CollectiveSpec::Kind::Permute, {value}, {b_.type(value)}, std::move(from))[0];
  }

  /// A branch for each position that the root can have.
  Value broadcast(const Values& operands) {
    const auto from = [&](Builder& b, Value value, int64_t root) {
      const Dims sources = by_rank(-1, [&](int64_t group, int64_t) { return groups_[group][root]; });
      return Lowering(b, op_, connect(sources), devices_, name_).permute(value, sources);
    };
    if (operands.size() == 1) return from(b_, operands[0], 0);
    const Types types{b_.type(operands[0])};
    Op choice{Opcode::Case, {operands[1], operands[0]}};
    for (int64_t root = 0; root < size(); ++root) {
      choice.regions.push_back(b_.make_region(
          types, [&](Builder& b, const Values& own) { return Values{from(b, own[0], root)}; }));
    }
    return b_.append(std::move(choice), types)[0];
  }

 private:
  int64_t size() const { return std::ssize(groups_[0]); }

  template <typename Entry>
  Dims by_rank(int64_t otherwise, const Entry& entry) const {
    Dims table(devices_, otherwise);
    for (int64_t group = 0; group < std::ssize(groups_); ++group) {
      for (int64_t position = 0; position < std::ssize(groups_[group]); ++position)
        table[groups_[group][position]] = entry(group, position);
    }
    return table;
  }

  Values call(CollectiveSpec::Kind kind, const Values& operands, Types results, Dims sources = {}) {
    const CollectiveSpec spec{kind, name_, by_rank(-1, [](int64_t group, int64_t) { return group; }),
                              by_rank(-1, [](int64_t, int64_t position) { return position; }),
                              std::move(sources)};
    const Attributes attributes{{attr::target, std::string(CollectiveSpec::kTarget)},
                                {attr::has_side_effect, true},
                                {attr::config, spec.config()}};
    return b_.append({Opcode::CustomCall, operands, {}, attributes}, std::move(results));
  }

  /// These two give arrays whose first axis runs over the group.
  Value stack(Value value) {
    const Type type = b_.type(value);
    return call(CollectiveSpec::Kind::AllGather, {value}, {type.with_dims(join({size()}, type.dims))})[0];
  }
  Value exchange(Value parts) { return call(CollectiveSpec::Kind::AllToAll, {parts}, {b_.type(parts)})[0]; }

  /// Cuts an axis into a part for each position, along a new first axis.
  Value separate(Value value, int64_t axis) {
    Dims dims = b_.type(value).dims;
    dims[axis] /= size();
    dims.insert(dims.begin() + axis, size());
    return b_.transpose(b_.reshape(value, dims), join({axis}, other_axes(std::ssize(dims), {axis})));
  }

  /// The reverse.
  Value merge(Value parts, int64_t axis) {
    Dims dims = b_.type(parts).dims;
    Dims order = sequence(1, std::ssize(dims));
    order.insert(order.begin() + axis, 0);
    dims.erase(dims.begin());
    dims[axis] *= size();
    return b_.reshape(b_.transpose(parts, order), dims);
  }

  bool is_native_sum() const {
    const Region& combiner = op_.regions[0];
    return binary_combiner(combiner) == Opcode::Add &&
           bit_width(combiner.type(combiner.results()[0]).element) >= 32;
  }

  /// Reduces the first axis, from its first element to its last.
  Value fold(Value terms) {
    const Type type = b_.type(terms);
    const Dims dims(type.dims.begin() + 1, type.dims.end());
    const Region& combiner = op_.regions[0];
    if (!is_scalar_region(combiner)) {
      const Value zeros = b_.full_integer({ElementType::I32, {size() - 1, 1}}, 0);
      Op scatter{Opcode::Scatter,
                 {b_.slice_axis(terms, 0, 0, 1), zeros, b_.slice_axis(terms, 0, 1, size() - 1)},
                 {},
                 {{attr::update_window_dims, sequence(1, type.rank())},
                  {attr::inserted_window_dims, Dims{0}},
                  {attr::input_batching_dims, Dims{}},
                  {attr::scatter_indices_batching_dims, Dims{}},
                  {attr::scatter_dims_to_operand_dims, Dims{0}},
                  {attr::index_vector_dim, int64_t{1}}},
                 {combiner}};
      return b_.reshape(b_.append(std::move(scatter), {type.with_dims(join({1}, dims))})[0], dims);
    }
    // As in other sums, narrow floats accumulate in f32.
    const bool widens = binary_combiner(combiner) == Opcode::Add && is_float(type.element);
    const auto term = [&](int64_t position) {
      return b_.convert(b_.reshape(b_.slice_axis(terms, 0, position, 1), dims),
                        widens ? ElementType::F32 : type.element);
    };
    Value total = term(0);
    for (int64_t position = 1; position < size(); ++position) {
      const Values pair{total, term(position)};
      total = widens ? b_.apply(Opcode::Add, pair) : b_.map_region(combiner, pair)[0];
    }
    return b_.convert(total, type.element);
  }

  Value fold_all(Value value) {
    const Type type = b_.type(value);
    if (size() <= 2 || type.bytes() < kSharedFoldBytes || !is_scalar_region(op_.regions[0]))
      return fold(stack(value));
    const int64_t padded = ceil_div(type.size(), size()) * size();
    const Value flat =
        b_.pad(b_.reshape(value, {type.size()}), b_.full(type.with_dims({}), 0), {0}, {padded - type.size()});
    const Value totals = merge(stack(fold(exchange(separate(flat, 0)))), 0);
    return b_.reshape(b_.slice_axis(totals, 0, 0, type.size()), type.dims);
  }

  /// Shapes are static, so groups of each size take a branch of their own.
  Values all_reduce_by_size(const Values& values, const Dims& sizes) {
    const Dims branches =
        by_rank(0, [&](int64_t group, int64_t) { return index_of(sizes, std::ssize(groups_[group])); });
    const Types types = b_.region().types(values);
    Tensor table(Type{ElementType::I32, {devices_}});
    for (int64_t rank = 0; rank < devices_; ++rank) table.set_bits(rank, branches[rank]);
    const Value branch = b_.reshape(b_.dynamic_slice(b_.constant(std::move(table)), {rank_of(b_)}, {1}), {});
    Op choice{Opcode::Case, join({branch}, values)};
    for (const int64_t size : sizes) {
      Groups groups = groups_;
      std::erase_if(groups, [&](const Dims& group) { return std::ssize(group) != size; });
      choice.regions.push_back(b_.make_region(types, [&](Builder& b, const Values& own) {
        return size == 1 ? own : Lowering(b, op_, groups, devices_, name_).all_reduce(own);
      }));
    }
    return b_.append(std::move(choice), types);
  }

  Builder& b_;
  const Op& op_;
  const Groups groups_;
  const int64_t devices_;
  const std::string name_;
};

Values lower(Builder& b, Op& op, const Types& types, const Grid& grid) {
  if (op.opcode == Opcode::PartitionId || op.opcode == Opcode::ReplicaId) {
    return {b.apply(op.opcode == Opcode::ReplicaId ? Opcode::Divide : Opcode::Remainder,
                    {b.convert(rank_of(b), types[0].element), b.full_integer(types[0], grid.partitions)})};
  }
  if (op.opcode == Opcode::Manual || op.opcode == Opcode::Shard)
    fail(Code::Unimplemented, describe(op), " is not supported in the region of a combining op");

  const bool permutes = op.opcode == Opcode::CollectivePermute;
  Groups groups = permutes ? connect(op.attributes[attr::sources]) : groups_of(op.attributes);
  const bool keeps_all = !permutes || op.attributes[attr::sources] == sequence(0, grid.size());
  if (keeps_all && std::ssize(groups) == grid.size()) return subrange(op.operands, 0, types.size());
  if (types.size() == 1 && types[0].size() == 0) return {b.full(types[0], 0)};

  op.results.resize(types.size());
  const Value operand = op.operands[0];
  Lowering lowering(b, op, std::move(groups), grid.size(), name_of(op, b.type(operand)));
  switch (op.opcode) {
    case Opcode::AllGather: return {lowering.all_gather(operand)};
    case Opcode::AllReduce: return lowering.all_reduce(op.operands);
    case Opcode::AllToAll: return {lowering.all_to_all(operand)};
    case Opcode::CollectiveBroadcast: return {lowering.broadcast(op.operands)};
    case Opcode::CollectivePermute: return {lowering.permute(operand, op.attributes[attr::sources])};
    default: return {lowering.reduce_scatter(operand, types[0])};
  }
}

}  // namespace

Region lower_collectives(Region region, const Grid& grid) {
  return rewrite(std::move(region), [&](Builder& b, Op& op, const Types& types) -> Replacement {
    if (class_of(op.opcode) != OpClass::Distributed) return std::nullopt;
    return lower(b, op, types, grid);
  });
}

}  // namespace ferrule::passes
