// A batch of small vectors or matrices, such as f32[20000,4,4], becomes one array over the batch for each
// element, here 16 of f32[20000]. Moving data within a matrix then costs nothing, masks fold away, and what
// remains is elementwise and vectorises across the batch.
#include <algorithm>
#include <numeric>

#include "passes/passes.h"
#include "passes/query.h"
#include "passes/simplify/simplifier.h"

namespace ferrule::passes {
namespace {

using namespace ir;

constexpr int64_t kMaxAxis = 8;
constexpr int64_t kMaxLanes = 64;
constexpr int64_t kMinBatch = 32;
/// Connected ops are unrolled together: where this many of them slice or concatenate tiny axes, which pays
/// for the strided loads and stores around them, and where that makes no more than this many ops.
constexpr int kMinShuffles = 4;
constexpr int64_t kMaxUnrolledOps = 6000;

/// The number of tiny axes after the batch axes, or 0 where a shape is not that of such a batch.
int64_t tiny_rank(const Dims& dims) {
  int64_t lanes = 1;
  for (size_t axis = dims.size(); axis-- > 0 && lanes <= kMaxLanes; lanes *= dims[axis]) {
    if (dims[axis] > kMaxAxis) return dims[axis] >= kMinBatch && lanes > 0 ? dims.size() - 1 - axis : 0;
  }
  return 0;
}

struct Shape {
  explicit Shape(const Dims& dims)
      : batch(dims.begin(), dims.end() - tiny_rank(dims)), tiny(dims.begin() + batch.size(), dims.end()) {}

  int64_t first_tiny() const { return batch.size(); }

  Dims batch;
  Dims tiny;
};

/// The position in an array of these dimensions that has this row-major offset.
Dims point_at(const Dims& dims, int64_t offset) {
  Dims point(dims.size());
  for (size_t axis = dims.size(); axis-- > 0; offset /= dims[axis]) point[axis] = offset % dims[axis];
  return point;
}

/// Whether each element of the op's results can be built from elements of its operands.
bool can_unroll(const Region& region, const Op& op) {
  if (op.operands.empty() || op.results.empty()) return false;
  const Dims& from = region.type(op.operands[0]).dims;
  const Dims& to = region.type(op.result()).dims;
  if (tiny_rank(from) == 0 && tiny_rank(to) == 0) return false;
  if (is_elementwise(op.opcode)) return true;
  if (op.opcode == Opcode::Broadcast) return tiny_rank(to) > 0;
  const Shape result(to);
  const auto same_batch = [&](Value value) { return Shape(region.type(value).dims).batch == result.batch; };
  if (!same_batch(op.operands[0])) return false;
  switch (op.opcode) {
    case Opcode::Concatenate: return std::ranges::all_of(op.operands, same_batch);
    case Opcode::Reduce:
      return is_scalar_region(op.regions[0]) &&
             std::ranges::all_of(op.attributes[attr::dimensions],
                                 [&](int64_t axis) { return axis >= result.first_tiny(); });
    case Opcode::Reshape:
    case Opcode::Slice: return true;
    case Opcode::Transpose:
      return std::ranges::mismatch(op.attributes[attr::permutation], sequence(0, result.first_tiny())).in1 ==
             op.attributes[attr::permutation].begin() + result.first_tiny();
    default: return false;
  }
}

/// For each op, whether to unroll it.
std::vector<bool> choose_ops(const Region& region) {
  const std::vector<Op>& ops = region.ops();
  std::vector<bool> chosen(ops.size());
  std::vector<int> leader(ops.size());
  std::iota(leader.begin(), leader.end(), 0);
  const auto find = [&](int position) {
    while (leader[position] != position) position = leader[position] = leader[leader[position]];
    return position;
  };
  for (int position = 0; position < ops.size(); ++position) {
    chosen[position] = can_unroll(region, ops[position]);
    for (Value operand : ops[position].operands) {
      const int producer = region.position(operand);
      const bool connects =
          chosen[position] && producer >= 0 && chosen[producer] && !splat_of(region, operand);
      if (connects) leader[find(producer)] = find(position);
    }
  }
  std::vector<int> shuffles(ops.size());
  std::vector<int64_t> unrolled_ops(ops.size());
  for (int position = 0; position < ops.size(); ++position) {
    if (!chosen[position]) continue;
    const Op& op = ops[position];
    shuffles[find(position)] += op.opcode == Opcode::Slice || op.opcode == Opcode::Concatenate;
    if (class_of(op.opcode) == OpClass::Movement) continue;
    const int64_t steps = op.regions.empty() ? 1 : op.regions[0].ops().size();
    unrolled_ops[find(position)] += steps * product(Shape(region.type(op.operands[0]).dims).tiny);
  }
  for (int position = 0; position < ops.size(); ++position) {
    const int group = find(position);
    // With more moves than arithmetic there is nothing to vectorise.
    chosen[position] = chosen[position] && shuffles[group] >= kMinShuffles &&
                       unrolled_ops[group] >= shuffles[group] && unrolled_ops[group] <= kMaxUnrolledOps;
  }
  return chosen;
}

class AxisUnroller {
 public:
  AxisUnroller(Region source, SimplifyContext& context)
      : source_(std::move(source)), s_(result_, context), arrays_(source_.value_count()) {}

  Region run(const std::vector<bool>& chosen) {
    for (Value parameter : source_.parameters()) {
      const Type& type = source_.type(parameter);
      arrays_[parameter].whole = s_.add_parameter(type, ValueRange::of(type.element));
    }
    std::vector<Op> ops = source_.take_ops();
    for (size_t position = 0; position < ops.size(); ++position) {
      Op& op = ops[position];
      if (op.location) s_.set_location(op.location);
      chosen[position] ? unroll(op) : keep(std::move(op));
    }
    Values results = source_.results();
    for (Value& result : results) result = whole(result);
    result_.set_results(std::move(results));
    return std::move(result_);
  }

 private:
  /// A value of the source region, in either form or in both. Lanes are in row-major order.
  struct Array {
    Value whole = -1;
    Values lanes;
  };

  Shape shape(Value value) const { return Shape(source_.type(value).dims); }

  Value whole(Value value) {
    Array& array = arrays_[value];
    if (array.whole >= 0) return array.whole;
    const Shape parts = shape(value);
    Values pieces;
    for (Value lane : array.lanes)
      pieces.push_back(s_.reshape(lane, join(parts.batch, Dims(parts.tiny.size(), 1))));
    for (size_t axis = parts.tiny.size(); axis-- > 0;) {
      Values joined;
      for (size_t first = 0; first < pieces.size(); first += parts.tiny[axis]) {
        joined.push_back(
            s_.concatenate(subrange(pieces, first, parts.tiny[axis]), parts.first_tiny() + axis));
      }
      pieces = std::move(joined);
    }
    return array.whole = pieces[0];
  }

  /// What remains of a value where some axes have these positions.
  Value fix(Value value, const Dims& axes, const Dims& point) {
    const Dims& dims = source_.type(value).dims;
    if (!arrays_[value].lanes.empty() && axes == sequence(dims.size() - tiny_rank(dims), dims.size())) {
      return arrays_[value].lanes[std::inner_product(point.begin(), point.end(),
                                                     strides_of(pick(dims, axes)).begin(), int64_t{0})];
    }
    Dims starts(dims.size());
    Dims sizes = dims;
    for (size_t i = 0; i < axes.size(); ++i) {
      starts[axes[i]] = point[i];
      sizes[axes[i]] = 1;
    }
    return s_.reshape(s_.slice(whole(value), starts, sizes), pick(dims, other_axes(dims.size(), axes)));
  }

  Value lane(Value value, int64_t offset) {
    Array& array = arrays_[value];
    if (array.lanes.empty()) {
      const Shape parts = shape(value);
      const Dims axes = sequence(parts.first_tiny(), source_.type(value).rank());
      Values lanes;
      for (int64_t i = 0; i < product(parts.tiny); ++i)
        lanes.push_back(fix(value, axes, point_at(parts.tiny, i)));
      array.lanes = std::move(lanes);
    }
    return array.lanes[offset];
  }

  Value lane(Value value, const Dims& point) {
    return lane(value, std::inner_product(point.begin(), point.end(), strides_of(shape(value).tiny).begin(),
                                          int64_t{0}));
  }

  void keep(Op op) {
    for (Value& operand : op.operands) operand = whole(operand);
    const Values old_results = op.results;
    const Values results = s_.emit(std::move(op), source_.types(old_results));
    for (size_t i = 0; i < results.size(); ++i) arrays_[old_results[i]].whole = results[i];
  }

  void unroll(const Op& op) {
    if (op.opcode == Opcode::Reduce) return unroll_reduce(op);
    const Shape parts = shape(op.result());
    Values lanes;
    for (int64_t offset = 0; offset < product(parts.tiny); ++offset)
      lanes.push_back(lane_of(op, parts, offset));
    arrays_[op.result()].lanes = std::move(lanes);
  }

  Value lane_of(const Op& op, const Shape& parts, int64_t offset) {
    const Value x = op.operands[0];
    if (op.opcode == Opcode::Reshape) return lane(x, offset);
    if (is_elementwise(op.opcode)) {
      Values operands;
      for (Value operand : op.operands) operands.push_back(lane(operand, offset));
      return s_.add(op.opcode, std::move(operands), source_.type(op.result()).with_dims(parts.batch),
                    op.attributes);
    }
    Dims point = point_at(parts.tiny, offset);
    const int64_t first = parts.first_tiny();
    if (op.opcode == Opcode::Broadcast) return broadcast_lane(op, parts, point);
    if (op.opcode == Opcode::Concatenate) {
      const int64_t axis = op.attributes[attr::dimension];
      auto piece = op.operands.begin();
      for (; point[axis - first] >= source_.type(*piece).dims[axis]; ++piece) {
        point[axis - first] -= source_.type(*piece).dims[axis];
      }
      return lane(*piece, point);
    }
    Dims from(point.size());
    for (size_t i = 0; i < point.size(); ++i) {
      if (op.opcode == Opcode::Transpose) {
        from[op.attributes[attr::permutation][first + i] - first] = point[i];
      } else {
        from[i] = op.attributes[attr::starts][first + i] + point[i] * op.attributes[attr::strides][first + i];
      }
    }
    return lane(x, from);
  }

  Value broadcast_lane(const Op& op, const Shape& parts, const Dims& point) {
    const Dims& targets = op.attributes[attr::dimensions];
    const Dims& dims = source_.type(op.operands[0]).dims;
    Dims fixed;
    Dims positions;
    Dims batch_axes;
    for (size_t axis = 0; axis < targets.size(); ++axis) {
      if (targets[axis] < parts.first_tiny()) {
        batch_axes.push_back(targets[axis]);
      } else {
        fixed.push_back(axis);
        positions.push_back(dims[axis] == 1 ? 0 : point[targets[axis] - parts.first_tiny()]);
      }
    }
    return s_.broadcast(fix(op.operands[0], fixed, positions), parts.batch, std::move(batch_axes));
  }

  void unroll_reduce(const Op& op) {
    const size_t count = op.results.size();
    const Shape input = shape(op.operands[0]);
    Dims reduced = op.attributes[attr::dimensions];
    for (int64_t& axis : reduced) axis -= input.first_tiny();
    const Dims order = join(other_axes(input.tiny.size(), reduced), reduced);
    const int64_t steps = product(pick(input.tiny, reduced));
    for (int64_t offset = 0; offset < product(input.tiny);) {
      Values totals;
      for (size_t i = 0; i < count; ++i)
        totals.push_back(s_.broadcast(whole(op.operands[count + i]), input.batch));
      for (int64_t step = 0; step < steps; ++step, ++offset) {
        const Dims point = pick(point_at(pick(input.tiny, order), offset), inverse(order));
        for (size_t i = 0; i < count; ++i) totals.push_back(lane(op.operands[i], point));
        totals = s_.map_region(op.regions[0], totals);
      }
      for (size_t i = 0; i < count; ++i) arrays_[op.results[i]].lanes.push_back(totals[i]);
    }
  }

  Region source_;
  Region result_;
  Simplifier s_;
  std::vector<Array> arrays_;
};

Region unroll_region(Region region, SimplifyContext& context) {
  const std::vector<bool> chosen = choose_ops(region);
  if (std::find(chosen.begin(), chosen.end(), true) == chosen.end()) return region;
  return AxisUnroller(std::move(region), context).run(chosen);
}

}  // namespace

bool has_tiny_axes(const Region& region) {
  for (Value value = 0; value < region.value_count(); ++value) {
    if (tiny_rank(region.type(value).dims) > 0) return true;
  }
  return std::ranges::any_of(region.ops(),
                             [](const Op& op) { return std::ranges::any_of(op.regions, has_tiny_axes); });
}

Region unroll_tiny_axes(Region region, const Options& options) {
  SimplifyContext context(options);
  region = rewrite(std::move(region), [&](Builder&, Op& op, const Types&) {
    for (Region& inner : op.regions) inner = unroll_region(std::move(inner), context);
    return std::nullopt;
  });
  return unroll_region(std::move(region), context);
}

}  // namespace ferrule::passes
