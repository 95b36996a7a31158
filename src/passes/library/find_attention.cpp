// Attention that is written out, as JAX's always is: a product, a scale, a soft cap, a bias, a mask, a
// softmax and another product, of which nothing else reads a part. The search goes forwards from the first
// product, and knows the axes of each array by those of that product. Scores and weights that the program
// rounds to 16 bits keep their precision instead.
#include <algorithm>
#include <cmath>
#include <map>
#include <utility>

#include "base/calls/attention.h"
#include "passes/passes.h"
#include "passes/query.h"
#include "passes/rewrite.h"

namespace ferrule::passes {
namespace {

using namespace ir;
using enum ElementType;

/// Generated code is faster on less.
constexpr int64_t kLeastKeys = 64;
constexpr int64_t kLeastDepth = 16;

/// A value, with a name for each of its axes that is longer than 1, and -1 for the others.
struct Named {
  Value value = -1;
  Dims names;

  Dims long_names() const {
    Dims kept = names;
    std::erase(kept, -1);
    return kept;
  }
};

constexpr int64_t kDepth = 100;
constexpr int64_t kWidth = 101;

struct Found {
  Named query, key, value, bias, mask, output;
  /// The names of the axes.
  Dims batch, rows;
  int64_t keys = 0;
  double scale = 1;
  std::optional<double> tanh_scale;
  bool negates_mask = false;
  double fill = -INFINITY;
};

class Finder {
 public:
  explicit Finder(const Region& region) : region_(region), users_(region.value_count()) {
    for (const Op& op : region.ops()) {
      for (const Value operand : op.operands) users_[operand].push_back(&op);
    }
    for (const Value result : region.results()) users_[result].push_back(nullptr);
  }

  std::optional<Found> from(const Op& first) const {
    if (first.opcode != Opcode::Dot || !is_computed_as_f32(first.result())) return std::nullopt;
    Found found;
    Named scores{first.result(), sequence(0, std::ssize(dims(first.result())))};
    for (int64_t& name : scores.names) name = dims(first.result())[name] > 1 ? name : -1;
    const Dims first_names = scores.names;
    for (follow_moves(scores); follow_adjustment(scores, found);) follow_moves(scores);
    if (!follow_softmax(scores, found)) return std::nullopt;
    follow_moves(scores);
    const Op* second = only_user(scores.value);
    return second && second->opcode == Opcode::Dot && name_first(first, first_names, found) &&
                   name_second(*second, scores, found)
               ? std::optional(found)
               : std::nullopt;
  }

 private:
  const Dims& dims(Value value) const { return region_.type(value).dims; }
  const Op* only_user(Value value) const { return users_[value].size() == 1 ? users_[value][0] : nullptr; }
  bool is_computed_as_f32(Value value) const {
    const ElementType element = region_.type(value).element;
    return element == F32 || element == BF16 || element == F16;
  }
  Dims long_extents(Value value) const {
    Dims kept = dims(value);
    std::erase(kept, 1);
    return kept;
  }

  void follow_moves(Named& x) const {
    while (follow_move(x, only_user(x.value))) {
    }
  }

  bool only_changes_precision(const Op* op) const {
    return op && op->opcode == Opcode::Convert && is_computed_as_f32(op->result());
  }

  bool follow_move(Named& x, const Op* op) const {
    if (only_changes_precision(op)) {
      x.value = op->result();
      return true;
    }
    if (op && op->opcode == Opcode::Transpose) {
      x = {op->result(), pick(x.names, op->attributes[attr::permutation])};
      return true;
    }
    if (!op || (op->opcode != Opcode::Reshape && op->opcode != Opcode::Broadcast) ||
        long_extents(x.value) != long_extents(op->result()) ||
        (op->opcode == Opcode::Broadcast && !std::ranges::is_sorted(op->attributes[attr::dimensions])))
      return false;
    const Dims names = x.long_names();
    x = {op->result()};
    for (size_t next = 0; const int64_t extent : dims(x.value))
      x.names.push_back(extent > 1 ? names[next++] : -1);
    return true;
  }

  bool follow_adjustment(Named& x, Found& found) const {
    const Op* op = only_user(x.value);
    if (!op || found.mask.value >= 0 || (found.bias.value >= 0 && op->opcode != Opcode::Select)) return false;
    if (op->opcode == Opcode::Tanh && !found.tanh_scale) {
      found.tanh_scale = std::exchange(found.scale, 1);
      x.value = op->result();
      return true;
    }
    if (op->operands.size() < 2) return false;
    const bool is_last = op->operands.back() == x.value;
    const Value other = op->operands.end()[is_last ? -2 : -1];
    const std::optional<double> number = number_of(region_, other);
    if (number && (op->opcode == Opcode::Multiply || (op->opcode == Opcode::Divide && !is_last))) {
      found.scale *= op->opcode == Opcode::Multiply ? *number : 1 / *number;
      if (!std::isnormal(static_cast<float>(found.scale))) return false;
    } else if (op->opcode == Opcode::Add) {
      found.bias = {other, x.names};
    } else if (op->opcode == Opcode::Select && number && *number < 0) {
      found.mask = {op->operands[0], x.names};
      found.negates_mask = is_last;
      found.fill = *number;
    } else {
      return false;
    }
    x.value = op->result();
    return true;
  }

  /// The op, or its only user where it merely converts, if that is a reduction.
  const Op* reduction_at(const Op* op) const {
    if (only_changes_precision(op)) op = only_user(op->result());
    return op && op->opcode == Opcode::Reduce ? op : nullptr;
  }

  /// Follows `x` to the op of this kind that combines it with its own reduction along one axis, if it has no
  /// other user. Returns the name of that axis, or -1.
  int64_t follow_normalising(Named& x, Opcode opcode, Opcode combiner, double init) const {
    std::vector<const Op*> users = users_[x.value];
    if (users.size() != 2 || !users[0] || !users[1]) return -1;
    if (reduction_at(users[1])) std::swap(users[0], users[1]);
    if (!reduction_at(users[0])) return -1;
    const Op& reduce = *reduction_at(users[0]);
    if (binary_combiner(reduce.regions[0]) != combiner || number_of(region_, reduce.operands[1]) != init ||
        reduce.attributes[attr::dimensions].size() != 1)
      return -1;
    const int64_t axis = reduce.attributes[attr::dimensions][0];
    const int64_t name =
        dims(x.value)[axis] >= kLeastKeys && dims(x.value)[axis] <= INT32_MAX ? x.names[axis] : -1;
    Named rows{reduce.result(), pick(x.names, other_axes(std::ssize(x.names), {axis}))};
    follow_moves(rows);
    const Op* op = users[1];
    while (follow_move(x, op)) op = only_user(x.value);
    const Op* spread = only_user(rows.value);
    if (!op || op->opcode != opcode || op->operands[0] != x.value || !spread ||
        spread->opcode != Opcode::Broadcast || only_user(spread->result()) != op ||
        Named{0, pick(x.names, spread->attributes[attr::dimensions])}.long_names() != rows.long_names())
      return -1;
    x.value = op->result();
    return name;
  }

  bool follow_softmax(Named& x, Found& found) const {
    found.keys = follow_normalising(x, Opcode::Subtract, Opcode::Maximum, -INFINITY);
    follow_moves(x);
    const Op* terms = found.keys >= 0 ? only_user(x.value) : nullptr;
    if (!terms || terms->opcode != Opcode::Exp) return false;
    x.value = terms->result();
    follow_moves(x);
    return follow_normalising(x, Opcode::Divide, Opcode::Add, 0) == found.keys;
  }

  /// The axes of an operand of a product.
  struct Roles {
    Roles(const Region& region, const Op& dot, int side)
        : batch(dot.attributes[side == 0 ? attr::lhs_batch : attr::rhs_batch]),
          summed(dot.attributes[side == 0 ? attr::lhs_contracting : attr::rhs_contracting]),
          free(other_axes(region.type(dot.operands[side]).rank(), join(batch, summed))) {}

    Dims batch, summed, free;
  };

  bool name_first(const Op& dot, const Dims& names, Found& found) const {
    size_t next = dot.attributes[attr::lhs_batch].size();
    found.batch = Named{0, {names.begin(), names.begin() + next}}.long_names();
    for (const int side : {0, 1}) {
      const Roles roles(region_, dot, side);
      Named operand{dot.operands[side], Dims(dims(dot.operands[side]).size())};
      if (roles.summed.size() != 1 || dims(operand.value)[roles.summed[0]] < kLeastDepth ||
          !is_computed_as_f32(operand.value))
        return false;
      for (size_t i = 0; i < roles.batch.size(); ++i) operand.names[roles.batch[i]] = names[i];
      for (const int64_t axis : roles.free) operand.names[axis] = names[next++];
      operand.names[roles.summed[0]] = kDepth;
      const Dims own = Named{0, pick(operand.names, roles.free)}.long_names();
      (own == Dims{found.keys} ? found.key : found.query) = operand;
      if (own != Dims{found.keys}) found.rows = own;
    }
    return found.key.value >= 0 && found.query.value >= 0 && found.rows.size() <= 2;
  }

  bool name_second(const Op& dot, const Named& weights, Found& found) const {
    const int side = dot.operands[0] == weights.value ? 0 : 1;
    const Roles own(region_, dot, side);
    const Roles other(region_, dot, 1 - side);
    const Dims batch = pick(weights.names, own.batch);
    const Value value = dot.operands[1 - side];
    Dims widths = pick(dims(value), other.free);
    for (int64_t& name : widths) name = name > 1 ? kWidth : -1;
    if (pick(weights.names, own.summed) != Dims{found.keys} || std::ranges::count(widths, kWidth) != 1 ||
        !std::ranges::is_permutation(Named{0, batch}.long_names(), found.batch) ||
        !is_computed_as_f32(value) || !is_computed_as_f32(dot.result()))
      return false;
    const Dims placed = join(join(batch, {found.keys}), widths);
    found.value = {value, pick(placed, inverse(join(join(other.batch, other.summed), other.free)))};
    const Dims rows = pick(weights.names, own.free);
    found.output = {dot.result(), join(batch, side == 0 ? join(rows, widths) : join(widths, rows))};
    return true;
  }

  const Region& region_;
  /// By value, in order. Null stands for the region's results.
  std::vector<std::vector<const Op*>> users_;
};

/// Changes the elements of an array before it is broadcast, so that the call still reads a small one.
Value change_elements(Builder& builder, Value array, const auto& change) {
  const Op* spread = builder.region().producer(array, Opcode::Broadcast);
  if (!spread) return change(array);
  const Dims axes = spread->attributes[attr::dimensions];
  const Value small = change_elements(builder, spread->operands[0], change);
  return builder.broadcast(small, builder.type(array).dims, axes);
}

Value write_attention(Found found, const Region& source, Successor& next) {
  Builder& builder = next.builder();
  std::map<int64_t, int64_t> extents;
  for (const Named* array : {&found.query, &found.value}) {
    for (size_t axis = 0; axis < array->names.size(); ++axis)
      extents[array->names[axis]] = source.type(array->value).dims[axis];
  }
  const auto extents_of = [&](Dims names) {
    for (int64_t& name : names) name = extents.at(name);
    return names;
  };
  // The shorter of two axes of rows stands for the heads that share a key.
  std::ranges::stable_sort(found.rows, {}, [&](int64_t name) { return extents.at(name); });
  const Dims rows = join(found.batch, found.rows);
  const int64_t batch = found.batch.size() > 1 ? extents.at(found.batch[0]) : 1;
  const int64_t heads = product(extents_of(found.batch)) / batch;
  const int64_t queries = found.rows.empty() ? 1 : extents.at(found.rows.back());
  const Dims of_queries{batch, product(extents_of(rows)) / batch / queries, queries};
  const Dims of_keys{batch, heads, extents.at(found.keys)};

  const auto arranged = [&](const Named& array, const Dims& names, const Dims& outer) {
    Value given = next[array.value];
    if (&array == &found.mask && found.negates_mask)
      given = change_elements(builder, given, [&](Value x) { return builder.apply(Opcode::Not, {x}); });
    if (&array == &found.bias)
      given = change_elements(builder, given, [&](Value x) { return builder.convert(x, F32); });
    const Dims own = array.long_names();
    Dims order = names;
    for (int64_t& name : order) name = index_of(own, name);
    const Value turned = builder.transpose(builder.reshape(given, extents_of(own)), order);
    const Value shaped = builder.reshape(turned, join(outer, {extents.at(names.back())}));
    return builder.type(shaped).element == Bool ? shaped : builder.convert(shaped, F32);
  };
  Values operands{arranged(found.query, join(rows, {kDepth}), of_queries),
                  arranged(found.key, join(found.batch, {found.keys, kDepth}), of_keys),
                  arranged(found.value, join(found.batch, {found.keys, kWidth}), of_keys),
                  builder.full({F32, {}}, found.scale), builder.full_integer({I32, {}}, of_keys.back())};
  for (const Named* array : {&found.mask, &found.bias}) {
    if (array->value >= 0) operands.push_back(arranged(*array, join(rows, {found.keys}), of_queries));
  }
  Attributes config{{kMaskedScore, found.fill}};
  if (found.tanh_scale) config.set(kTanhScale, *found.tanh_scale);
  const Values results = builder.custom_call(
      kAttention, operands, {{F32, join(of_queries, {extents.at(kWidth)})}, {F32, of_queries}},
      std::move(config));
  const Dims made = join(rows, {kWidth});
  Dims order = found.output.long_names();
  for (int64_t& name : order) name = index_of(made, name);
  const Type& type = source.type(found.output.value);
  return builder.convert(
      builder.reshape(builder.transpose(builder.reshape(results[0], extents_of(made)), order), type.dims),
      type.element);
}

}  // namespace

Region find_attention(Region region) {
  region =
      rewrite_bodies(std::move(region), [](Opcode, Region body) { return find_attention(std::move(body)); });
  const Finder finder(region);
  // By the result of the second product.
  std::map<Value, Found> all;
  for (const Op& op : region.ops()) {
    if (const std::optional<Found> found = finder.from(op)) all[found->output.value] = *found;
  }
  if (all.empty()) return region;
  Successor next(region);
  for (const Op& op : region.ops()) {
    const auto found = op.opcode == Opcode::Dot ? all.find(op.result()) : all.end();
    if (found == all.end()) {
      next.append(op);
      continue;
    }
    next.builder().set_location(op.location);
    next[op.result()] = write_attention(found->second, region, next);
  }
  return std::move(next).finish();
}

}  // namespace ferrule::passes
