#include "passes/library/narrow_operand.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/calls/box.h"
#include "passes/query.h"

namespace ferrule::passes::library {
namespace {

using namespace ir;
using enum ElementType;
using Run = Runs::Run;

constexpr int kDeepest = 16;
/// Scales for fewer elements are no narrow format.
constexpr int64_t kLeastGroup = 8;

bool is_float8(ElementType element) { return element == F8E4M3FN || element == F8E5M2; }
bool is_rounding(ElementType element) { return element == F32 || element == BF16 || element == F16; }

Runs dense_runs(Value base, const Dims& dims) {
  Runs runs{base};
  for (size_t axis = 0; const int64_t stride : strides_of(dims))
    runs.axes.push_back({{dims[axis++], stride}});
  return runs;
}

bool only_moves(const Op& op) {
  return op.opcode == Opcode::Transpose || op.opcode == Opcode::Reshape || op.opcode == Opcode::Broadcast;
}

/// Applies such an op. Returns false where a reshape would cut a run unevenly.
bool move(Runs& runs, const Op& op, const Dims& dims) {
  std::vector<std::vector<Run>> axes(dims.size());
  if (op.opcode == Opcode::Transpose) {
    for (size_t axis = 0; axis < dims.size(); ++axis)
      axes[axis] = runs.axes[op.attributes[attr::permutation][axis]];
  } else if (op.opcode == Opcode::Broadcast) {
    for (size_t axis = 0; axis < dims.size(); ++axis) axes[axis] = {{dims[axis], 0}};
    for (int64_t axis = 0; axis < std::ssize(runs.axes); ++axis) {
      if (!runs.along({axis}).empty()) axes[op.attributes[attr::dimensions][axis]] = runs.axes[axis];
    }
  } else {
    std::vector<Run> left = runs.along(sequence(0, std::ssize(runs.axes)));
    for (size_t axis = dims.size(); axis-- > 0;) {
      for (int64_t wanted = dims[axis]; wanted > 1;) {
        Run& inner = left.back();
        const int64_t taken = std::min(wanted, inner.size);
        if (wanted % taken != 0 || inner.size % taken != 0) return false;
        axes[axis].insert(axes[axis].begin(), {taken, inner.stride});
        wanted /= taken;
        inner = {inner.size / taken, inner.stride * taken};
        if (inner.size == 1) left.pop_back();
      }
    }
  }
  runs.axes = std::move(axes);
  return true;
}

/// Whether the type holds every value of another, which is f32 at the widest.
bool holds(ElementType wide, ElementType narrow) {
  if (wide == narrow) return true;
  if (is_float8(narrow)) return is_rounding(wide);
  if (is_float(narrow)) return wide == F32 && bit_width(narrow) < 32;
  if (!is_integer(narrow)) return false;
  if (is_float(wide)) return bit_width(narrow) <= (wide == F32 ? 16 : wide == BF16 || wide == F16 ? 8 : 0);
  return is_integer(wide) && bit_width(wide) > bit_width(narrow) && (is_signed(wide) || !is_signed(narrow));
}

/// Whether a byte of this signedness holds each element.
bool are_bytes(const Region& region, Value value, bool has_sign) {
  if (const std::optional<double> number = number_of(region, value)) {
    const double least = has_sign ? INT8_MIN : 0;
    return *number == std::trunc(*number) && *number >= least && *number <= least + UINT8_MAX;
  }
  const ElementType element = region.type(value).element;
  return is_integer(element) && bit_width(element) <= 8 && is_signed(element) == has_sign;
}

/// Whether the type holds every value of an operand without scales.
bool holds(const Region& region, ElementType wide, const NarrowOperand& operand) {
  const ElementType element = operand.format.element;
  if (!operand.zero_points) return holds(wide, element);
  // The kernels subtract in f32.
  if (wide == F32) return true;
  // The difference of two bytes of one signedness needs 8 bits and a sign.
  return are_bytes(region, operand.zero_points->base, is_signed(element)) &&
         (wide == BF16 || wide == F16 || holds(wide, I16));
}

std::optional<NarrowOperand> find(const Region& region, Value value, int depth);

std::optional<NarrowOperand> find_converted(const Region& region, const Op& op, int depth) {
  const ElementType to = region.type(op.result()).element;
  std::optional<NarrowOperand> found = find(region, op.operands[0], depth);
  if (!found) return found;
  WeightFormat& format = found->format;
  if (found->scales) {
    if (to != F32 && to != format.rounding && (format.rounding != F32 || (to != BF16 && to != F16)))
      return std::nullopt;
    if (to != F32) format.rounding = to;
    return found;
  }
  return holds(region, to, *found) ? found : std::nullopt;
}

std::optional<NarrowOperand> with_zero_points(const Region& region, NarrowOperand found, const Op& op,
                                              int depth) {
  if (found.zero_points || !is_integer(found.format.element)) return std::nullopt;
  found.zero_points = runs_of(region, op.operands[1], depth);
  return holds(region, region.type(op.result()).element, found) ? std::optional(found) : std::nullopt;
}

std::optional<NarrowOperand> find_scaled(const Region& region, const Op& op, int depth) {
  const ElementType element = region.type(op.result()).element;
  if (!is_rounding(element)) return std::nullopt;
  for (const int side : {0, 1}) {
    std::optional<NarrowOperand> found = find(region, op.operands[side], std::min(depth, kDeepest / 2));
    if (!found || found->scales || bit_width(found->format.element) > 8) continue;
    found->scales = runs_of(region, op.operands[1 - side], depth);
    found->format.rounding = element;
    return found;
  }
  return std::nullopt;
}

/// Gives a scaled operand the offsets that `op` adds to it.
std::optional<NarrowOperand> with_offsets(const Region& region, std::optional<NarrowOperand> found,
                                          const Op& op, Value offsets, int depth) {
  const Type& type = region.type(op.result());
  if (!found || !found->scales || found->offsets || !is_integer(found->format.element)) return std::nullopt;
  found->offsets = runs_of(region, offsets, depth);
  if (region.type(found->offsets->base).size() * kLeastGroup > type.size()) return std::nullopt;
  WeightFormat& format = found->format;
  format.offsets = op.opcode == Opcode::Fma ? WeightFormat::Offsets::Fused : WeightFormat::Offsets::Added;
  format.product_rounding = std::exchange(format.rounding, type.element);
  found->subtracts_offsets =
      op.opcode == Opcode::Subtract || (op.opcode == Opcode::Fma && op.attributes[attr::negates_addend]);
  return found;
}

std::optional<NarrowOperand> find_sum(const Region& region, const Op& op, int depth) {
  const ElementType element = region.type(op.result()).element;
  if (op.opcode == Opcode::Fma) {
    if (element != F32 || op.attributes[attr::negates_product]) return std::nullopt;
    return with_offsets(region, find_scaled(region, op, depth), op, op.operands[2], depth);
  }
  const auto term = [&](int side) {
    return find(region, op.operands[side], std::min(depth, kDeepest * 3 / 4));
  };
  std::optional<NarrowOperand> first = term(0);
  if (op.opcode == Opcode::Subtract && first && !first->scales)
    return with_zero_points(region, std::move(*first), op, depth);
  first = with_offsets(region, std::move(first), op, op.operands[1], depth);
  return first || op.opcode == Opcode::Subtract ? first
                                                : with_offsets(region, term(1), op, op.operands[0], depth);
}

std::optional<NarrowOperand> find_source(const Region& region, const Op& op, int depth) {
  const Type& type = region.type(op.result());
  if (op.opcode == Opcode::Convert) return find_converted(region, op, depth);
  if (op.opcode == Opcode::Add || op.opcode == Opcode::Subtract || op.opcode == Opcode::Fma)
    return find_sum(region, op, depth);
  if (op.opcode == Opcode::Multiply) return find_scaled(region, op, depth);
  if (op.opcode == Opcode::Repack && (type.element == I4 || type.element == U4) &&
      region.type(op.operands[0]).element == U8)
    return NarrowOperand{{type.element}, dense_runs(op.operands[0], type.dims)};
  std::optional<NarrowOperand> found = only_moves(op) ? find(region, op.operands[0], depth) : std::nullopt;
  const auto follows = [&](std::optional<Runs>& runs) { return !runs || move(*runs, op, type.dims); };
  return found && move(found->elements, op, type.dims) && follows(found->scales) &&
                 follows(found->zero_points) && follows(found->offsets)
             ? found
             : std::nullopt;
}

std::optional<NarrowOperand> find(const Region& region, Value value, int depth) {
  const Op* op = region.producer(value);
  if (auto found = op && depth > 0 ? find_source(region, *op, depth - 1) : std::nullopt) return found;
  const Type& type = region.type(value);
  if (type.element != BF16 && type.element != F16 && type.element != I8 && type.element != U8 &&
      !is_float8(type.element))
    return std::nullopt;
  return NarrowOperand{{type.element}, dense_runs(value, type.dims)};
}

}  // namespace

Runs runs_of(const Region& region, Value value, int depth) {
  const Op* op = region.producer(value);
  const Type& type = region.type(value);
  if (op && depth > 0 && (only_moves(*op) || op->opcode == Opcode::Convert)) {
    Runs runs = runs_of(region, op->operands[0], depth - 1);
    if (only_moves(*op) ? move(runs, *op, type.dims) : holds(type.element, region.type(runs.base).element))
      return runs;
  }
  return dense_runs(value, type.dims);
}

std::vector<Run> Runs::along(const Dims& chosen) const {
  std::vector<Run> merged;
  for (const int64_t axis : chosen) {
    for (const Run& run : axes[axis]) {
      if (run.size == 1) continue;
      if (merged.empty() || merged.back().stride != run.size * run.stride) merged.emplace_back();
      merged.back() = {merged.back().size * run.size, run.stride};
    }
  }
  return merged;
}

std::optional<View> NarrowOperand::view() const {
  View view{elements.base};
  for (int64_t axis = 0; axis < std::ssize(elements.axes); ++axis) {
    const std::vector<Run> runs = elements.along({axis});
    if (runs.size() > 1) return std::nullopt;
    view.strides.push_back(runs.empty() ? 0 : runs[0].stride);
  }
  return view;
}

std::optional<Values> NarrowOperand::group(Builder& builder, const Dims& columns, const Dims& terms) {
  if (!scales) return zero_points ? std::nullopt : std::optional(Values());
  struct Grid {
    Value base;
    Run columns;
    Run groups;
  };
  std::vector<Grid> grids;
  int64_t count = 1;
  for (const std::optional<Runs>& runs : {scales, zero_points, offsets}) {
    if (!runs) continue;
    const std::vector<Run> across = runs->along(columns);
    std::vector<Run> down = runs->along(terms);
    if (!down.empty() && down.back().stride == 0) down.pop_back();
    if (across.size() != 1 || down.size() > 1) return std::nullopt;
    const Grid& grid = grids.emplace_back(runs->base, across[0], down.empty() ? Run() : down[0]);
    const int64_t size = (grid.columns.stride == 0 ? 1 : grid.columns.size) * grid.groups.size;
    if (size != builder.type(grid.base).size() ||
        (count > 1 && grid.groups.size > 1 && grid.groups.size != count))
      return std::nullopt;
    count = std::max(count, grid.groups.size);
  }
  format.group = 1;
  for (const Run& run : elements.along(terms)) format.group *= run.size;
  format.group /= count;
  if (format.group < kLeastGroup) return std::nullopt;
  format.has_zero_points = zero_points.has_value();
  Values operands;
  for (const auto& [base, across, down] : grids) {
    const Dims dims{across.stride == 0 ? 1 : across.size, down.size};
    const Value matrix = across.stride >= down.stride
                             ? builder.reshape(base, dims)
                             : builder.transpose(builder.reshape(base, {dims[1], dims[0]}), {1, 0});
    operands.push_back(builder.broadcast(builder.convert(matrix, F32), {across.size, count}, {0, 1}));
  }
  if (subtracts_offsets) operands.back() = builder.apply(Opcode::Negate, {operands.back()});
  return operands;
}

std::optional<NarrowOperand> find_narrow_operand(const Region& region, Value value) {
  return region.type(value).size() == 0 ? std::nullopt : find(region, value, kDeepest);
}

std::optional<Value> before_widening(Builder& builder, Value value, int depth) {
  const Op* op = builder.region().producer(value);
  if (!op || depth == 0 || op->operands.empty() || builder.type(value).element != F32) return std::nullopt;
  const ElementType element = builder.type(op->operands[0]).element;
  if (op->opcode == Opcode::Convert && (element == BF16 || element == F16)) return op->operands[0];
  const bool selects = op->opcode == Opcode::Select;
  const std::optional<double> fill =
      selects || op->opcode == Opcode::Pad ? number_of(builder.region(), op->operands.back()) : std::nullopt;
  const bool adds_zeros = fill == 0.0;
  const bool moves = class_of(op->opcode) == OpClass::Movement && op->operands.size() == 1;
  const bool is_box = op->opcode == Opcode::CustomCall && op->attributes[attr::target] == kBoxTarget;
  if (!adds_zeros && !moves && !is_box) return std::nullopt;
  Op move = *op;
  const std::optional<Value> source = before_widening(builder, move.operands[selects], depth - 1);
  if (!source) return std::nullopt;
  const ElementType narrow = builder.type(*source).element;
  move.operands[selects] = *source;
  if (adds_zeros)
    move.operands.back() = builder.full(builder.type(move.operands.back()).with_element(narrow), *fill);
  return builder.append(std::move(move), {builder.type(value).with_element(narrow)})[0];
}

}  // namespace ferrule::passes::library
