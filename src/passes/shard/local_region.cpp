// A value stays in the sharding that its op gave it, unreduced if need be, until a user asks for another. So
// a sum that is scattered is never reduced whole, and an array that had to be computed whole is never cut up
// only to be gathered again.
#include "passes/shard/local_region.h"

#include <algorithm>

#include "passes/query.h"
#include "passes/rewrite.h"
#include "passes/shard/local_op.h"
#include "passes/shard/shard.h"

namespace ferrule::passes::shard {
namespace {

using namespace ir;
using Shardings = std::vector<Sharding>;

/// Moving an operand delays the op, whereas a result may never need to move.
constexpr int kOperandVote = 2;
constexpr int kResultVote = 1;

/// The operands in which an op is linear: in all of them together, or else in any one.
struct Linearity {
  Dims operands;
  bool is_joint = false;
};

Linearity linearity_of(const Region& region, const Op& op) {
  using enum Opcode;
  const auto is_real = [&](Value value) { return is_float(region.type(value).element); };
  switch (op.opcode) {
    case Add:
    case Concatenate:
    case Subtract: return {sequence(0, std::ssize(op.operands)), true};
    case DynamicUpdateSlice: return {{0, 1}, true};
    case Convolution:
    case Dot:
    case Multiply: return {{0, 1}};
    case Convert:
    case Divide: return is_real(op.operands[0]) && is_real(op.result()) ? Linearity{{0}} : Linearity{};
    case Broadcast:
    case DynamicSlice:
    case Negate:
    case Reshape:
    case Reverse:
    case Slice:
    case Transpose: return {{0}};
    default: return {};
  }
}

/// Whether all the devices that a collective joins have the same part.
bool is_constant_in_groups(const Op& op, const Split& split) {
  if (op.opcode == Opcode::CollectivePermute) {
    const Dims& sources = op.attributes[attr::sources];
    return std::ranges::all_of(sequence(0, std::ssize(sources)), [&](int64_t rank) {
      return sources[rank] < 0 || split.part(sources[rank]) == split.part(rank);
    });
  }
  return std::ranges::all_of(groups_of(op.attributes), [&](const Dims& group) {
    return std::ranges::all_of(group, [&](int64_t rank) { return split.part(rank) == split.part(group[0]); });
  });
}

Region remove_annotations(Region region) {
  return rewrite(std::move(region), [](Builder&, Op& op, const Types&) -> Replacement {
    if (op.opcode == Opcode::Shard) return op.operands;
    return std::nullopt;
  });
}

class RegionPartitioner {
 public:
  RegionPartitioner(Builder& builder, const Region& source, const RegionShardings& layout, const Grid& grid,
                    const Split& context)
      : b_(builder),
        source_(source),
        layout_(layout),
        resharder_(builder, grid, context),
        shares_(source.value_count()),
        uses_(source.value_count()) {
    for (const Op& op : source.ops()) {
      for (const Value operand : op.operands) ++uses_[operand];
    }
    for (const Value result : source.results()) ++uses_[result];
  }

  /// Returns the shares of the results in the shardings `targets`.
  Values run(const std::vector<Share>& arguments, const Shardings& targets) {
    for (size_t i = 0; i < arguments.size(); ++i) shares_[source_.parameters()[i]] = {arguments[i]};
    for (int position = 0; position < std::ssize(source_.ops()); ++position) {
      const Op& op = source_.ops()[position];
      if (op.location) b_.set_location(op.location);
      std::vector<Share> results = build(op, position);
      for (size_t i = 0; i < results.size(); ++i) shares_[op.results[i]] = {std::move(results[i])};
    }
    Values results;
    for (size_t i = 0; i < targets.size(); ++i) results.push_back(get(source_.results()[i], targets[i]));
    return results;
  }

 private:
  const Sharding& made(Value value) const { return shares_[value].front().sharding; }
  const Sharding& planned(Value value) const { return layout_.values[value]; }

  /// The first sharding of the value that is not unreduced, which this makes if need be.
  Sharding reduced(Value value) {
    for (const Share& share : shares_[value]) {
      if (share.sharding.unreduced.is_whole()) return share.sharding;
    }
    Sharding sharding;
    sharding.dims = refines(planned(value), made(value)) ? planned(value).dims : made(value).dims;
    get(value, sharding);
    return sharding;
  }

  static bool refines(const Sharding& fine, const Sharding& coarse) {
    return std::ranges::equal(fine.dims, coarse.dims, &Split::starts_with);
  }

  Value get(Value value, const Sharding& target) {
    std::vector<Share>& shares = shares_[value];
    const auto distance = [&](const Share& share) {
      if (share.sharding == target) return 0;
      return (refines(target, share.sharding) ? 1 : 2) +
             (is_equivalent(share.sharding.unreduced, target.unreduced) ? 0 : 2);
    };
    const Share& nearest = *std::ranges::min_element(shares, {}, distance);
    if (nearest.sharding == target) return nearest.value;
    const Value result = resharder_.reshard(nearest, target);
    shares.push_back({result, target});
    return result;
  }

  Value get_whole(Value value) { return get(value, Sharding(source_.type(value).rank())); }

  std::vector<Share> build(const Op& op, int position) {
    switch (op.opcode) {
      case Opcode::Shard:
        if (uses_[op.result()] == 0) return {};
        return {{get(op.operands[0], planned(op.result())), planned(op.result())}};
      case Opcode::Barrier: return barrier(op);
      case Opcode::Case:
      case Opcode::While: return control(op, layout_.regions.at(position));
      case Opcode::Manual: return manual(op, layout_.regions.at(position)[0]);
      default: break;
    }
    if (is_inspection(op)) return {shares_[op.operands[0]].front()};
    if (class_of(op.opcode) == OpClass::External && op.attributes.has(attr::partition)) return pinned(op);
    Op plain = op;
    for (Region& region : plain.regions) region = remove_annotations(std::move(region));
    std::vector<Share> results = factored(plain);
    // Each device draws other numbers.
    if (op.opcode == Opcode::Rng) results[0].value = resharder_.broadcast(results[0].value);
    return results;
  }

  /// The operands that the op can take unreduced. That happens where the program asks for an unreduced
  /// result, and where it can only save work.
  Dims find_terms(const Op& op) const {
    Linearity linear = linearity_of(source_, op);
    const auto is_sum = [&](int64_t i) {
      return !made(op.operands[i]).unreduced.is_whole() && made(op.operands[i]).reduction == Opcode::Add;
    };
    const auto first = std::ranges::find_if(linear.operands, is_sum);
    if (first == linear.operands.end()) return {};
    const Sharding& terms = made(op.operands[*first]);
    std::iter_swap(linear.operands.begin(), first);
    if (!linear.is_joint) linear.operands.resize(1);
    const Sharding& wanted = planned(op.result());
    if (!wanted.unreduced.is_whole() && wanted.reduction == Opcode::Add) return linear.operands;
    const bool is_free = op.opcode == Opcode::Add || op.opcode == Opcode::Subtract ||
                         op.opcode == Opcode::Reshape || op.opcode == Opcode::Transpose;
    const auto is_like_first = [&](int64_t i) {
      return uses_[op.operands[i]] == 1 && made(op.operands[i]) == terms;
    };
    return is_free && std::ranges::all_of(linear.operands, is_like_first) ? linear.operands : Dims{};
  }

  std::vector<Share> factored(const Op& op) {
    const Dims terms = find_terms(op);
    const Split unreduced = terms.empty() ? Split() : made(op.operands[terms[0]]).unreduced;
    Shardings current;
    Values operands;
    for (int64_t i = 0; i < std::ssize(op.operands); ++i) {
      const Value operand = op.operands[i];
      current.push_back(!unreduced.is_whole() && contains(terms, i) ? made(operand) : reduced(operand));
      operands.push_back(shares_[operand].front().value);
    }
    std::vector<Vote> votes;
    for (const Sharding& sharding : current) votes.push_back({&sharding, kOperandVote});
    for (const Value result : op.results) votes.push_back({&planned(result), kResultVote});
    if (op.opcode == Opcode::Gather || op.opcode == Opcode::Scatter) {
      // A table that is larger than what is read or written stays where it is.
      const Value data = op.opcode == Opcode::Gather ? op.result() : op.operands.back();
      if (source_.type(op.operands[0]).size() > source_.type(data).size())
        votes[0].weight += 2 * kOperandVote;
    }

    Factoring factoring = factor(source_, op);
    restrict_factors(b_, op, operands, factoring);
    Splits splits = choose_splits(factoring, votes, resharder_.context() * unreduced);
    for (Split& split : splits) {
      if (class_of(op.opcode) == OpClass::Distributed && !is_constant_in_groups(op, split)) split = {};
    }
    for (int64_t i = 0; i < std::ssize(operands); ++i) {
      Sharding sharding = sharding_of(factoring, i, splits);
      if (!unreduced.is_whole() && contains(terms, i)) sharding.unreduced = unreduced;
      operands[i] = get(op.operands[i], sharding);
    }
    std::vector<Share> results = build_local_op(b_, resharder_, source_, op, operands, factoring, splits);
    for (Share& result : results) result.sharding.unreduced = unreduced * result.sharding.unreduced;
    return results;
  }

  std::vector<Share> barrier(const Op& op) {
    Op local{Opcode::Barrier};
    for (const Value operand : op.operands) local.operands.push_back(shares_[operand].front().value);
    const Types types = b_.region().types(local.operands);
    std::vector<Share> results;
    for (const Value value : b_.append(std::move(local), types))
      results.push_back({value, made(op.operands[results.size()])});
    return results;
  }

  std::vector<Share> control(const Op& op, const std::vector<RegionShardings>& layouts) {
    Op local{op.opcode, {}, {}, op.attributes, {}, op.location};
    if (op.opcode == Opcode::Case) local.operands.push_back(get_whole(op.operands[0]));
    const size_t first = local.operands.size();
    Shardings shardings;
    for (const Value parameter : op.regions[0].parameters()) {
      shardings.push_back(layouts[0].values[parameter]);
      local.operands.push_back(get(op.operands[local.operands.size()], shardings.back()));
    }
    const Types parameter_types = b_.region().types(subrange(local.operands, first, shardings.size()));
    for (size_t r = 0; r < op.regions.size(); ++r) {
      local.regions.push_back(b_.make_region(parameter_types, [&](Builder& b, const Values& parameters) {
        std::vector<Share> arguments;
        for (size_t i = 0; i < parameters.size(); ++i) arguments.push_back({parameters[i], shardings[i]});
        return RegionPartitioner(b, op.regions[r], layouts[r], resharder_.grid(), resharder_.context())
            .run(arguments, layouts[r].results);
      }));
    }
    const Types types = local.regions.back().types(local.regions.back().results());
    std::vector<Share> results;
    for (const Value value : b_.append(std::move(local), types))
      results.push_back({value, layouts.back().results[results.size()]});
    return results;
  }

  std::vector<Share> manual(const Op& op, const RegionShardings& layout) {
    const Region& body = op.regions[0];
    const Grid& grid = resharder_.grid();
    const auto outside = [&](Key<Attributes> side, size_t i, Value outer, Value inner,
                             const Sharding& inside) {
      const Type& whole = source_.type(outer);
      Sharding sharding = manual_part(boundary_of(op.attributes, side, i, whole.rank(), grid.size()).sharding,
                                      whole, body.type(inner));
      for (int64_t axis = 0; axis < whole.rank(); ++axis)
        sharding.dims[axis] = sharding.dims[axis] * inside.dims[axis];
      return sharding;
    };
    std::vector<Share> arguments;
    for (size_t i = 0; i < op.operands.size(); ++i) {
      const Value parameter = body.parameters()[i];
      const Sharding& inside = layout.values[parameter];
      arguments.push_back(
          {get(op.operands[i], outside(attr::inputs, i, op.operands[i], parameter, inside)), inside});
    }
    const Split context = resharder_.context() * to_split(op.attributes[attr::split], grid.size());
    std::vector<Share> results;
    for (const Value value :
         RegionPartitioner(b_, body, layout, grid, context).run(arguments, layout.results)) {
      const size_t i = results.size();
      results.push_back(
          {value, outside(attr::outputs, i, op.results[i], body.results()[i], layout.results[i])});
    }
    return results;
  }

  /// An op that one partition runs for all.
  std::vector<Share> pinned(const Op& op) {
    const Grid& grid = resharder_.grid();
    const int64_t partition = op.attributes[attr::partition];
    if (partition < 0 || partition >= grid.partitions)
      fail(Code::InvalidArgument, describe(op), ": there is no partition ", partition);
    Dims runs(grid.size());
    for (int64_t rank = partition; rank < grid.size(); rank += grid.partitions) runs[rank] = 1;
    Values operands;
    for (const Value operand : op.operands) operands.push_back(get_whole(operand));
    const Types types = source_.types(op.results);
    Op choice{Opcode::Case, join({look_up_rank(b_, grid, runs)}, operands)};
    choice.regions.push_back(b_.make_region(b_.region().types(operands), [&](Builder& b, const Values&) {
      Values nothing;
      for (const Type& type : types)
        nothing.push_back(type.element == ElementType::Token ? b.add(Opcode::AfterAll, {}, type)
                                                             : b.full(type, 0));
      return nothing;
    }));
    choice.regions.push_back(b_.make_region(b_.region().types(operands), [&](Builder& b, const Values& own) {
      Op copy = op;
      copy.operands = own;
      copy.attributes.erase(attr::partition);
      return b.append(std::move(copy), types);
    }));
    std::vector<Share> results;
    for (Value value : b_.append(std::move(choice), types)) {
      const Type& type = types[results.size()];
      if (type.element != ElementType::Token) value = resharder_.broadcast(value, partition);
      results.push_back({value, Sharding(type.rank())});
    }
    return results;
  }

  Builder& b_;
  const Region& source_;
  const RegionShardings& layout_;
  Resharder resharder_;
  /// For each value, the shardings that it has been in; the first is the one that it was made in.
  std::vector<std::vector<Share>> shares_;
  std::vector<int> uses_;
};

}  // namespace

bool is_inspection(const Op& op) {
  return op.opcode == Opcode::CustomCall && op.attributes[attr::target] == kInspectShardingTarget &&
         op.attributes.has(attr::opaque) && op.operands.size() == 1 && op.results.size() == 1;
}

Values build_local_region(Builder& b, const Resharder& resharder, const Region& source,
                          const RegionShardings& layout, const std::vector<Share>& arguments,
                          const Shardings& targets) {
  return RegionPartitioner(b, source, layout, resharder.grid(), resharder.context()).run(arguments, targets);
}

}  // namespace ferrule::passes::shard
