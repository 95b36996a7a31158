// A gather at evenly spaced indices reads what a window does, and a window needs no load for each lane.
#include <algorithm>

#include "passes/decompose/decompose.h"
#include "passes/indexing.h"
#include "passes/query.h"

namespace ferrule::passes {
namespace {

using namespace ir;

/// Numbers stay below this, so that neither they nor the program's own arithmetic can overflow.
constexpr double kLimit = 1 << 30;
constexpr int kMaxDepth = 8;

/// An array whose elements are `first` plus their position's product with `steps`. None is negative.
struct Ramp {
  double first = 0;
  std::vector<double> steps;

  double last(const Dims& dims) const {
    double sum = first;
    for (size_t axis = 0; axis < dims.size(); ++axis)
      sum += steps[axis] * static_cast<double>(dims[axis] - 1);
    return sum;
  }
};

std::optional<Ramp> ramp_in(const Tensor& tensor) {
  const Dims& dims = tensor.type().dims;
  const Dims strides = strides_of(dims);
  const auto at = [&](int64_t offset) { return static_cast<double>(tensor.integer(offset)); };
  Ramp ramp{at(0)};
  for (size_t axis = 0; axis < dims.size(); ++axis)
    ramp.steps.push_back(dims[axis] > 1 ? at(strides[axis]) - at(0) : 0);
  for (int64_t offset = 0; offset < tensor.type().size(); ++offset) {
    double expected = ramp.first;
    for (size_t axis = 0; axis < dims.size(); ++axis) {
      const int64_t position = offset / strides[axis] % dims[axis];
      expected += ramp.steps[axis] * static_cast<double>(position);
    }
    if (at(offset) != expected) return std::nullopt;
  }
  return ramp;
}

Dims long_axes(const Dims& dims) {
  Dims axes = sequence(0, std::ssize(dims));
  std::erase_if(axes, [&](int64_t axis) { return dims[axis] == 1; });
  return axes;
}

std::optional<Ramp> find_ramp(const Region& region, Value value, int depth = 0);

std::optional<Ramp> ramp_of(const Region& region, const Op& op, int depth) {
  const Dims& dims = region.type(op.result()).dims;
  Ramp ramp{0, std::vector<double>(dims.size())};
  if (op.opcode == Opcode::Constant) return ramp_in(op.attributes[attr::value]);
  if (op.opcode == Opcode::Iota) {
    ramp.steps[op.attributes[attr::dimension]] = 1;
    return ramp;
  }
  const bool moves = op.opcode == Opcode::Broadcast || op.opcode == Opcode::Reshape;
  if (!moves && op.opcode != Opcode::Add && op.opcode != Opcode::Multiply && op.opcode != Opcode::Convert)
    return std::nullopt;
  std::optional<Ramp> a = find_ramp(region, op.operands[0], depth + 1);
  if (!a || op.opcode == Opcode::Convert) return a;
  if (moves) {
    const Dims& source = region.type(op.operands[0]).dims;
    const Dims from = long_axes(source);
    const Dims to =
        op.opcode == Opcode::Reshape ? long_axes(dims) : pick(op.attributes[attr::dimensions], from);
    if (pick(source, from) != pick(dims, to)) return std::nullopt;
    ramp.first = a->first;
    for (size_t i = 0; i < from.size(); ++i) ramp.steps[to[i]] = a->steps[from[i]];
    return ramp;
  }
  const std::optional<Ramp> b = find_ramp(region, op.operands[1], depth + 1);
  const bool adds = op.opcode == Opcode::Add;
  if (!b || (!adds && a->last(dims) > a->first && b->last(dims) > b->first)) return std::nullopt;
  ramp.first = adds ? a->first + b->first : a->first * b->first;
  for (size_t axis = 0; axis < dims.size(); ++axis)
    ramp.steps[axis] =
        adds ? a->steps[axis] + b->steps[axis] : a->steps[axis] * b->first + b->steps[axis] * a->first;
  return ramp;
}

std::optional<Ramp> find_ramp(const Region& region, Value value, int depth) {
  const Op* op = region.producer(value);
  const Type& type = region.type(value);
  if (!op || depth > kMaxDepth || !is_integer(type.element) || bit_width(type.element) < 32)
    return std::nullopt;
  std::optional<Ramp> ramp = ramp_of(region, *op, depth);
  const auto fits = [](double number) { return number >= 0 && number < kLimit; };
  if (!ramp || !fits(ramp->first) || !std::ranges::all_of(ramp->steps, fits) || !fits(ramp->last(type.dims)))
    return std::nullopt;
  return ramp;
}

}  // namespace

Replacement decompose_gather(Builder& b, const Op& op, const Type& type) {
  const Indexing indexing(b.region(), op, type);
  const Dims counted = long_axes(indexing.batch_dims);
  if (type.size() == 0 || indexing.indexed_axes.size() != 1 || !indexing.batching_axes.empty() ||
      counted.empty() || counted.size() > 2 || contains(op.attributes[attr::slice_sizes], 0))
    return std::nullopt;
  const int64_t axis = indexing.indexed_axes[0];
  const std::optional<Ramp> ramp =
      indexing.window[axis] == 1 ? find_ramp(b.region(), indexing.indices) : std::nullopt;
  const Dims index_dims = b.type(indexing.indices).dims;
  if (!ramp || ramp->last(index_dims) >= static_cast<double>(indexing.operand_dims[axis]))
    return std::nullopt;
  Dims steps;
  for (const int64_t along : long_axes(index_dims)) steps.push_back(static_cast<int64_t>(ramp->steps[along]));
  if (contains(steps, 0)) return std::nullopt;

  const int64_t rank = std::ssize(indexing.window);
  const auto with = [&](Dims others, int64_t number) {
    others[axis] = number;
    return others;
  };
  const Dims ones(rank, 1);
  const Dims counts = pick(indexing.batch_dims, counted);
  const Value span =
      b.slice(op.operands[0], with(Dims(rank), static_cast<int64_t>(ramp->first)),
              with(indexing.window, static_cast<int64_t>(ramp->last(index_dims) - ramp->first) + 1));
  const Value frames = b.window(span, with(ones, counts.size() == 2 ? counts[1] : 1),
                                with(ones, steps.front()), with(ones, steps.back()));
  // For each axis of the result, that of the frames which runs along it.
  Dims origins(type.rank());
  const Dims windowed = indexing.windowed_axes();
  for (size_t i = 0; i < windowed.size(); ++i) origins[indexing.data_window_axes[i]] = windowed[i];
  for (size_t i = 0; i < counted.size(); ++i)
    origins[indexing.data_batch_axes()[counted[i]]] = i == 0 ? axis : rank + axis;
  const Dims order = pick(origins, long_axes(type.dims));
  return Values{b.reshape(b.transpose(frames, join(order, other_axes(2 * rank, order))), type.dims)};
}

}  // namespace ferrule::passes
