// The strides that PyTorch gives its results. An order lists axes from the outermost in memory inwards.
#pragma once

#include "aten/convert/item.h"

namespace ferrule::aten::converters {

/// With the numbers of c10::MemoryFormat.
enum class Format : uint8_t { Contiguous, Preserve, ChannelsLast, ChannelsLast3d };

Dims inverse(const Dims& permutation);
/// `x`, dense in this order.
Array in_order(Array x, const Dims& order);
/// Axes of one element do not count.
bool is_dense_in(Array x, const Dims& order);
bool is_contiguous(Array x);
bool is_dense(Array x);

/// The order of the result of an elementwise op, whose operands broadcast to `dims`. Earlier ones prevail.
Dims elementwise_order(const Dims& dims, const Arrays& operands);
/// The same, from strides that are zero along broadcast axes.
Dims order_by_strides(const Dims& dims, const std::vector<Dims>& strides);
Dims order_of(Array x);
/// `result`, laid out as `empty_like(source)` is.
Array laid_out_like(Array result, Array source);
/// An operand of an elementwise op in the op's type. PyTorch makes a dense copy of a tensor of another type.
Array promoted(ArrayScope& scope, const Item& operand, ElementType type);

Dims channels_last_order(int64_t rank);
/// `Tensor::suggest_memory_format`.
bool suggests_channels_last(Array x);
/// `result`, with channels last where `source` suggests that and is of its rank, otherwise contiguous.
Array in_suggested_format(Array result, Array source);
/// The order that a memory_format argument asks for, for a tensor like `source`.
Dims order_for(const Item& memory_format, Format absent, Array source);

/// The strides of a view of `x` with another shape, where one exists.
std::optional<Dims> view_strides(Array x, const Dims& dims);

}  // namespace ferrule::aten::converters
