#include "passes/batch/all_trips.h"

#include <algorithm>

#include "passes/query.h"
#include "passes/rewrite.h"

namespace ferrule::passes::batch {
namespace {

using namespace ir;

constexpr int64_t kMaxRow = 4096;

/// Reading a matrix that crowds the first-level cache once for all trips pays, whatever the rows' length.
bool is_large_product(const Region& body, const Op& op) {
  return op.opcode == Opcode::Dot &&
         body.type(op.operands[0]).bytes() + body.type(op.operands[1]).bytes() > 16 << 10;
}

Dims shifted(Dims axes) {
  for (int64_t& axis : axes) ++axis;
  return axes;
}

}  // namespace

Region rewrite_scans(Region region,
                     const std::function<Replacement(Builder&, const Op&, const LoopCounters&)>& rule) {
  constexpr int64_t kMinTrips = 32;
  return rewrite(std::move(region), [&](Builder& b, Op& op, const Types&) -> Replacement {
    if (op.opcode != Opcode::While) return std::nullopt;
    const LoopCounters found = find_counters(b.region(), op);
    return found.trip_count.value_or(0) < kMinTrips ? std::nullopt : rule(b, op, found);
  });
}

AllTrips::AllTrips(Builder& outside, const Op& loop, int64_t trips, const Lines& lines)
    : b_(outside), body_(loop.regions[1]), trips_(trips), lines_(lines) {
  for (size_t i = body_.results().size(); i < loop.operands.size(); ++i)
    invariants_[body_.parameters()[i]] = loop.operands[i];
}

int64_t AllTrips::walked_axis(const Op& op) const {
  const Dims& dims = body_.type(op.operands[0]).dims;
  const Dims& row = body_.type(op.result()).dims;
  const int64_t axis = std::ranges::mismatch(dims, row).in1 - dims.begin();
  if (axis == std::ssize(dims) || row[axis] != 1 || product(row) * dims[axis] != product(dims)) return -1;
  const std::optional<Line>& line = lines_[op.operands[1 + axis]];
  const bool walks = line && (line->step == 1 || line->step == -1);
  return walks && line->range(trips_).within({0, dims[axis] - 1}) ? axis : -1;
}

bool AllTrips::has_rule(const Op& op, const std::vector<bool>& varies) const {
  const auto none_vary_from = [&](size_t first) {
    return std::none_of(op.operands.begin() + first, op.operands.end(),
                        [&](Value v) -> bool { return varies[v]; });
  };
  switch (op.opcode) {
    case Opcode::Broadcast:
    case Opcode::Concatenate:
    case Opcode::Reshape:
    case Opcode::Reverse:
    case Opcode::Slice:
    case Opcode::Transpose: return true;
    case Opcode::Pad: return none_vary_from(1);
    case Opcode::Reduce: return none_vary_from(op.results.size()) && is_scalar_region(op.regions[0]);
    case Opcode::DynamicSlice: return !varies[op.operands[0]] && walked_axis(op) >= 0;
    case Opcode::Dot:
      return op.attributes[attr::lhs_batch].empty() && varies[op.operands[0]] != varies[op.operands[1]];
    default: return is_elementwise(op.opcode) || class_of(op.opcode) == OpClass::Source;
  }
}

int AllTrips::cost_of(const Op& op) const {
  if (op.opcode == Opcode::Dot) return is_large_product(body_, op) ? kWorthStoring : 4;
  if (class_of(op.opcode) == OpClass::Source || class_of(op.opcode) == OpClass::Movement) return 0;
  if (op.opcode == Opcode::Divide || op.opcode == Opcode::Remainder || op.opcode == Opcode::Reduce) return 4;
  return is_elementary(op.opcode) ? 1 : kWorthStoring;
}

int64_t AllTrips::product_bytes(const Op& op, const std::vector<bool>& varies) const {
  if (op.opcode != Opcode::Dot) return 0;
  int64_t bytes = 0;
  for (const Value value : join(op.operands, op.results))
    bytes += varies[value] ? body_.type(value).bytes() : 0;
  return bytes;
}

bool AllTrips::suits(const Op& op, const std::vector<bool>& varies) const {
  if (op.results.empty() || !has_rule(op, varies)) return false;
  const int64_t size = body_.type(op.opcode == Opcode::Reduce ? op.operands[0] : op.result()).size();
  return size <= (cost_of(op) == 0 || is_large_product(body_, op) ? kMaxRow : kLanes - 1) ||
         std::ranges::none_of(op.operands, [&](Value v) -> bool { return varies[v]; });
}

Known AllTrips::find_known(const std::vector<size_t>& given, bool takes_delicate) const {
  const int count = body_.value_count();
  Known known{std::vector<bool>(count), std::vector<bool>(count, true), std::vector<int>(count),
              std::vector<bool>(count)};
  for (size_t i = 0; i < body_.parameters().size(); ++i) {
    const Value parameter = body_.parameters()[i];
    known.varies[parameter] = i < body_.results().size();
    known.is_known[parameter] = !known.varies[parameter] || lines_[parameter];
  }
  for (size_t position : given) known.is_known[body_.parameters()[position]] = true;
  for (const Op& op : body_.ops()) {
    if (!std::ranges::all_of(op.operands, [&](Value v) -> bool { return known.is_known[v]; }) ||
        !suits(op, known.varies))
      continue;
    const bool varies = std::ranges::any_of(op.operands, [&](Value v) -> bool { return known.varies[v]; });
    const bool is_delicate =
        depends_on_order(body_, op) ||
        std::ranges::any_of(op.operands, [&](Value v) -> bool { return known.is_delicate[v]; });
    if (is_delicate && !takes_delicate) continue;
    int cost = cost_of(op);
    for (Value operand : op.operands) cost = std::min(cost + known.costs[operand], kWorthStoring);
    for (Value result : op.results) {
      known.is_known[result] = true;
      known.varies[result] = varies;
      known.is_delicate[result] = is_delicate;
      known.costs[result] = varies ? cost : 0;
    }
  }
  return known;
}

Value AllTrips::stack_of(Value value) {
  if (const auto known = stacks_.find(value); known != stacks_.end()) return known->second;
  const Type type = body_.type(value).with_dims(join({trips_}, body_.type(value).dims));
  if (const auto same = invariants_.find(value); same != invariants_.end())
    return b_.broadcast(same->second, type.dims, sequence(1, type.rank()));
  const Line& line = lines_[value].value();
  const auto number = [&](Wide wide) { return b_.full_integer(type, static_cast<int64_t>(wide)); };
  return stacks_[value] = b_.apply(
             Opcode::Add,
             {b_.apply(Opcode::Multiply, {b_.iota(type, 0), number(line.step)}), number(line.first)});
}

Value AllTrips::rows(const Op& op) {
  const int64_t axis = walked_axis(op);
  const Line& line = *lines_[op.operands[1 + axis]];
  Value walked = b_.slice_axis(invariants_.at(op.operands[0]), axis,
                               static_cast<int64_t>(line.range(trips_).low), trips_);
  if (line.step < 0) walked = b_.reverse(walked, {axis});
  const Dims& row = body_.type(op.result()).dims;
  return b_.reshape(b_.transpose(walked, join({axis}, other_axes(row.size(), {axis}))), join({trips_}, row));
}

Value AllTrips::product_of(const Op& op) {
  const size_t side = invariants_.contains(op.operands[0]) ? 1 : 0;
  Op dot = op;
  dot.operands[side] = stack_of(op.operands[side]);
  dot.operands[1 - side] = invariants_.at(op.operands[1 - side]);
  const Key<Dims> contracting = side == 0 ? attr::lhs_contracting : attr::rhs_contracting;
  dot.attributes.set(contracting, shifted(op.attributes[contracting]));
  const int64_t axis =
      side == 0 ? 0 : body_.type(op.operands[0]).rank() - std::ssize(op.attributes[contracting]);
  Type type = body_.type(op.result());
  type.dims.insert(type.dims.begin() + axis, trips_);
  return b_.transpose(b_.append(std::move(dot), {type})[0], join({axis}, other_axes(type.rank(), {axis})));
}

void AllTrips::add(const Op& op, bool varies) {
  if (op.location) b_.set_location(op.location);
  if (varies && op.opcode == Opcode::DynamicSlice) return set(op.result(), rows(op));
  if (varies && op.opcode == Opcode::Dot) return set(op.result(), product_of(op));
  Op built = op;
  Types types = body_.types(op.results);
  const size_t stacked = !varies                       ? 0
                         : op.opcode == Opcode::Pad    ? 1
                         : op.opcode == Opcode::Reduce ? op.results.size()
                                                       : op.operands.size();
  for (size_t i = 0; i < op.operands.size(); ++i)
    built.operands[i] = i < stacked ? stack_of(op.operands[i]) : invariants_.at(op.operands[i]);
  if (varies) {
    for (Type& type : types) type.dims = join({trips_}, type.dims);
    Attributes& attributes = built.attributes;
    for (const Key<Dims> name : {attr::starts, attr::strides, attr::low, attr::high, attr::interior}) {
      if (attributes.has(name)) attributes.set(name, join({name == attr::strides ? 1 : 0}, attributes[name]));
    }
    if (attributes.has(attr::dimension)) attributes.set(attr::dimension, attributes[attr::dimension] + 1);
    for (const Key<Dims> name : {attr::dimensions, attr::permutation}) {
      const bool lists_kept_axes = op.opcode == Opcode::Broadcast || op.opcode == Opcode::Transpose;
      if (attributes.has(name)) attributes.set(name, join(Dims(lists_kept_axes), shifted(attributes[name])));
    }
  }
  const Values results = b_.append(std::move(built), std::move(types));
  for (size_t i = 0; i < results.size(); ++i) (varies ? stacks_ : invariants_)[op.results[i]] = results[i];
}

}  // namespace ferrule::passes::batch
