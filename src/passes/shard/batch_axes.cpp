#include "passes/shard/batch_axes.h"

#include <algorithm>
#include <limits>

#include "passes/indexing.h"
#include "passes/query.h"
#include "passes/rewrite.h"

namespace ferrule::passes::shard {
namespace {

using namespace ir;

/// Index arithmetic is short, and this keeps the search so in any program.
constexpr int kMaxDepth = 12;

Value without_annotations(const Region& region, Value value) {
  for (int depth = 0; depth < kMaxDepth && region.producer(value, Opcode::Shard); ++depth)
    value = region.producer(value)->operands[0];
  return value;
}

/// The axis along which a value is known to count 0, 1, 2..., whatever the other indices are.
std::optional<int64_t> counting_axis(const Region& region, Value value, int depth = 0) {
  const Op* op = region.producer(without_annotations(region, value));
  const Type& type = region.type(value);
  if (!op || depth > kMaxDepth || bit_width(type.element) < 32 || !is_integer(type.element))
    return std::nullopt;
  if (op->opcode == Opcode::Iota) return op->attributes[attr::dimension];
  if (op->opcode == Opcode::Constant && type.rank() == 1) {
    const Tensor& numbers = op->attributes[attr::value];
    for (int64_t i = 0; i < type.size(); ++i) {
      if (numbers.integer(i) != i) return std::nullopt;
    }
    return 0;
  }
  if (op->opcode == Opcode::Select) {
    // Frameworks wrap negative indices around, and a count has none.
    const Value condition = without_annotations(region, op->operands[0]);
    const Op* test = region.producer(condition, Opcode::Compare);
    const bool tests_sign = test && test->attributes[attr::direction] == "LT" &&
                            test->operands[0] == op->operands[2] &&
                            number_of(region, without_annotations(region, test->operands[1])) == 0;
    if (!tests_sign && number_of(region, condition) != 0) return std::nullopt;
    return counting_axis(region, op->operands[2], depth + 1);
  }
  if (op->opcode != Opcode::Broadcast && op->opcode != Opcode::Convert) return std::nullopt;
  const std::optional<int64_t> inner = counting_axis(region, op->operands[0], depth + 1);
  if (!inner) return std::nullopt;
  const int64_t axis = op->opcode == Opcode::Convert ? *inner : op->attributes[attr::dimensions][*inner];
  return type.dims[axis] == region.type(op->operands[0]).dims[*inner] ? std::optional(axis) : std::nullopt;
}

Replacement expose(Builder& b, Op& op, const Types& types) {
  const bool gathers = op.opcode == Opcode::Gather;
  if (!gathers && op.opcode != Opcode::Scatter) return std::nullopt;
  const Region& region = b.region();
  Indexing indexing(region, op, types[0]);
  const Op* joined = region.producer(without_annotations(region, indexing.indices), Opcode::Concatenate);
  if (!joined || joined->attributes[attr::dimension] != indexing.vector_axis) return std::nullopt;
  Values components = joined->operands;
  const auto is_single = [&](Value value) { return region.type(value).dims[indexing.vector_axis] == 1; };
  if (!std::ranges::all_of(components, is_single)) return std::nullopt;

  const auto name = [&](Key<Dims> of_gather, Key<Dims> of_scatter) {
    return gathers ? of_gather : of_scatter;
  };
  const Key<Dims> paired_name = name(attr::start_indices_batching_dims, attr::scatter_indices_batching_dims);
  Dims paired = op.attributes[paired_name];
  for (size_t i = components.size(); i-- > 0 && components.size() > 1;) {
    const int64_t axis = indexing.indexed_axes[i];
    const int64_t size = indexing.operand_dims[axis];
    const std::optional<int64_t> along = counting_axis(region, components[i]);
    if (!along || *along == indexing.vector_axis || contains(paired, *along) ||
        !contains(indexing.dropped_axes, axis) || region.type(components[i]).dims[*along] != size ||
        size > std::numeric_limits<int32_t>::max())
      continue;
    const auto place = std::ranges::lower_bound(indexing.batching_axes, axis);
    paired.insert(paired.begin() + (place - indexing.batching_axes.begin()), *along);
    indexing.batching_axes.insert(place, axis);
    std::erase(indexing.dropped_axes, axis);
    std::erase(indexing.indexed_axes, axis);
    components.erase(components.begin() + i);
  }
  if (components.size() == joined->operands.size()) return std::nullopt;
  op.attributes.set(paired_name, std::move(paired));
  op.attributes.set(name(attr::operand_batching_dims, attr::input_batching_dims), indexing.batching_axes);
  op.attributes.set(name(attr::collapsed_slice_dims, attr::inserted_window_dims), indexing.dropped_axes);
  op.attributes.set(name(attr::start_index_map, attr::scatter_dims_to_operand_dims), indexing.indexed_axes);
  op.operands[op.operands.size() / 2] = b.concatenate(std::move(components), indexing.vector_axis);
  return std::nullopt;
}

}  // namespace

Region expose_batch_axes(Region region) { return rewrite(std::move(region), expose); }

}  // namespace ferrule::passes::shard
