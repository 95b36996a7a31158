// PyTorch's element types and its rules of promotion. The default type is float32.
#pragma once

#include "aten/convert/item.h"

namespace ferrule::aten::converters {

/// Whether converters handle tensors of this type at all.
bool is_supported(ElementType element);
/// The type that a dtype argument names, or `absent` for None.
ElementType dtype_or(const Item& dtype, ElementType absent);
int64_t dtype_code(ElementType element);

/// `torch.promote_types`.
ElementType promote(ElementType a, ElementType b);
/// `torch.result_type`, over tensors and numbers. None is skipped.
ElementType result_type(const Items& operands);
/// `torch.can_cast`.
bool can_cast(ElementType from, ElementType to);

/// float32 for half and bfloat16, otherwise the type itself.
ElementType compute_type(ElementType element);
/// Casts to the compute type. An absent array stays absent.
Array widen(Array x);
/// The type of the Python number that an element becomes.
ElementType number_type(ElementType element);
/// The lowest and highest finite value of a real type, as near as a double that fits comes.
std::pair<double, double> finite_range(ElementType element);

}  // namespace ferrule::aten::converters
