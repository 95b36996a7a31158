#include <algorithm>

#include "passes/decompose/decompose.h"
#include "passes/passes.h"
#include "passes/query.h"

namespace ferrule::passes {
namespace {

using namespace ir;

/// The result's type where all are integers or bools; otherwise the narrowest, from f32 up, that holds all.
ElementType accumulator(ElementType lhs, ElementType rhs, ElementType result) {
  bool inexact = false;
  bool complex = false;
  bool wide = false;
  for (ElementType element : {lhs, rhs, result}) {
    inexact |= is_float(part_type(element));
    complex |= is_complex(element);
    wide |= part_type(element) == ElementType::F64;
  }
  if (!inexact) return result;
  if (complex) return wide ? ElementType::C128 : ElementType::C64;
  return wide ? ElementType::F64 : ElementType::F32;
}

/// The layout with the feature axis, which attributes list second, moved to the end.
Dims features_last(Dims layout) {
  std::rotate(layout.begin() + 1, layout.begin() + 2, layout.end());
  return layout;
}

/// [batch, output positions..., 1, 1, kernel positions..., features].
Value patches_of(Builder& b, const Op& op, const Dims& kernel_dims) {
  const auto around = [&](int64_t outer, const Dims& spatial) {
    return join(join({outer}, spatial), {outer});
  };
  const Attributes& attributes = op.attributes;
  Value input = b.transpose(op.operands[0], features_last(attributes[attr::input_layout]));
  const Type type = b.type(input);
  Dims interior = attributes[attr::lhs_dilation];
  for (int64_t& holes : interior) --holes;
  input = b.pad(input, b.full(type.with_dims({}), 0), around(0, attributes[attr::low]),
                around(0, attributes[attr::high]), around(0, interior));
  Dims window = around(1, kernel_dims);
  window.back() = type.dims.back();
  return b.window(input, window, around(1, attributes[attr::window_strides]),
                  around(1, attributes[attr::rhs_dilation]));
}

Replacement expand_convolution(Builder& b, Op& op, const Types& types) {
  if (op.opcode != Opcode::Convolution) return std::nullopt;
  const int64_t batch_groups = op.attributes[attr::batch_group_count];
  const int64_t groups = batch_groups * op.attributes[attr::feature_group_count];
  const Dims output_layout = features_last(op.attributes[attr::output_layout]);
  const Dims output_dims = pick(types[0].dims, output_layout);
  const Dims rows(output_dims.begin(), output_dims.end() - 1);
  const int64_t columns = output_dims.back() / groups;

  // The kernel becomes [positions..., input features, group, output features].
  const Dims& kernel_layout = op.attributes[attr::kernel_layout];
  const Dims spatial_axes(kernel_layout.begin() + 2, kernel_layout.end());
  const Dims kernel_dims = b.type(op.operands[1]).dims;
  const Dims positions = pick(kernel_dims, spatial_axes);
  const Dims summed = join(positions, {kernel_dims[kernel_layout[1]]});
  const Value kernel =
      b.reshape(b.transpose(op.operands[1], join(spatial_axes, {kernel_layout[1], kernel_layout[0]})),
                join(summed, {groups, columns}));

  // The groups split the batch or the features of the patches.
  Dims patch_dims = join(rows, summed);
  const int64_t group_axis = batch_groups > 1 ? 0 : patch_dims.size() - 1;
  patch_dims.insert(patch_dims.begin() + group_axis, groups);
  const Value patches = b.reshape(patches_of(b, op, positions), patch_dims);
  const Dims ungrouped = other_axes(patch_dims.size(), {group_axis});

  const int64_t row_rank = rows.size();
  const int64_t summed_rank = summed.size();
  Value result =
      b.add(Opcode::Dot, {patches, kernel}, types[0].with_dims(join(join({groups}, rows), {columns})),
            {{attr::lhs_batch, Dims{group_axis}},
             {attr::rhs_batch, Dims{summed_rank}},
             {attr::lhs_contracting, Dims(ungrouped.begin() + row_rank, ungrouped.end())},
             {attr::rhs_contracting, sequence(0, summed_rank)}});
  result = b.reshape(b.transpose(result, join(sequence(1, row_rank + 1), {0, row_rank + 1})), output_dims);
  return Values{b.transpose(result, inverse(output_layout))};
}

/// Whether the larger operand is too large for the cache, and has all its summed axes before its free ones.
bool sums_rows(Builder& b, const Op& dot) {
  constexpr int64_t kUncachedElements = 1 << 17;
  const bool is_left = b.type(dot.operands[0]).size() >= b.type(dot.operands[1]).size();
  const Type matrix = b.type(dot.operands[is_left ? 0 : 1]);
  const Dims& summed = dot.attributes[is_left ? attr::lhs_contracting : attr::rhs_contracting];
  const Dims free =
      other_axes(matrix.rank(), join(dot.attributes[is_left ? attr::lhs_batch : attr::rhs_batch], summed));
  return matrix.size() >= kUncachedElements && !summed.empty() && !free.empty() &&
         std::ranges::max(summed) < free.front() && product(pick(matrix.dims, free)) >= kLanes;
}

}  // namespace

Value decompose_dot(Builder& b, const Op& op, const Type& type) {
  const Type lhs = b.type(op.operands[0]);
  const ElementType element = accumulator(lhs.element, b.type(op.operands[1]).element, type.element);
  const Dims extents = pick(lhs.dims, op.attributes[attr::lhs_contracting]);
  // The terms lie as the larger operand does, so that a sum that is cut into chunks reads that once, in
  // order.
  const int64_t batch_rank = std::ssize(op.attributes[attr::lhs_batch]);
  const int64_t first_summed = sums_rows(b, op) ? batch_rank : type.rank();
  Dims dims = type.dims;
  dims.insert(dims.begin() + first_summed, extents.begin(), extents.end());
  const Dims summed = sequence(first_summed, first_summed + std::ssize(extents));
  const Dims kept = other_axes(std::ssize(dims), summed);
  int64_t next_free = batch_rank;
  const auto spread = [&](Value value, const Dims& batch, const Dims& contracting) {
    Dims axes(b.type(value).rank());
    for (size_t i = 0; i < batch.size(); ++i) axes[batch[i]] = i;
    for (size_t i = 0; i < contracting.size(); ++i) axes[contracting[i]] = summed[i];
    for (int64_t axis : other_axes(axes.size(), join(batch, contracting))) axes[axis] = kept[next_free++];
    return b.broadcast(b.convert(value, element), dims, std::move(axes));
  };
  const Value left =
      spread(op.operands[0], op.attributes[attr::lhs_batch], op.attributes[attr::lhs_contracting]);
  const Value right =
      spread(op.operands[1], op.attributes[attr::rhs_batch], op.attributes[attr::rhs_contracting]);
  const bool logical = element == ElementType::Bool;
  // A lone product would be a term of whatever sum comes after the dot.
  const bool has_terms = !logical && product(dims) > type.size();
  Value result = has_terms ? b.product_term(left, right)
                           : b.apply(logical ? Opcode::And : Opcode::Multiply, {left, right});
  if (!summed.empty())
    result = b.reduce(logical ? Opcode::Or : Opcode::Add, result, b.full({element, {}}, 0), summed);
  return b.convert(result, type.element);
}

Region expand_convolutions(Region region) { return rewrite(std::move(region), expand_convolution); }

}  // namespace ferrule::passes
