// Conversions between libtorch's types and values and Ferrule's. None calls an operator unless it must copy.
#pragma once

#include <ATen/core/ivalue.h>
#include <ATen/core/jit_type.h>

#include <optional>

#include "aten/convert.h"
#include "ferrule/value.h"

namespace ferrule::bridge {

using c10::IValue;
using Stack = std::vector<IValue>;

/// Forgets the shapes that tracing recorded. A union becomes Any.
aten::Type host_type(const c10::Type& type);
/// With its element type and extents, where it has such.
aten::Type host_type(const at::Tensor& tensor);
c10::TypePtr torch_type(const aten::Type& type);
/// As Python knows the class, such as "torch.nn.modules.linear.Linear".
std::string name_of(const c10::ClassType& type);

/// The items of a list or tuple, or a dict's keys and items, alternating. Anything else has none.
Stack items_of(const IValue& value);
/// The inverse, for a list, tuple or dict type.
IValue make_container(const c10::TypePtr& type, Stack items);

/// Nothing unless `from_literal` would give the value back. A dict is written as `items_of` gives it.
std::optional<aten::Literal> to_literal(const IValue& value, const aten::Type& type);
IValue from_literal(const aten::Literal& literal, const aten::Type& type);

/// Whether it is an ordinary array in host memory: not sparse, nested, quantised, conjugated or subclassed.
bool can_cross(const at::Tensor& tensor);
/// Shares the memory of a tensor that can cross, unless it has gaps or overlaps.
aten::Strided to_strided(const at::Tensor& tensor);
/// Shares the memory, which must be writable if the result is written.
at::Tensor from_strided(aten::Strided strided);

/// Nothing where the value cannot enter a segment.
std::optional<aten::Datum> to_datum(const IValue& value);
IValue from_datum(aten::Datum datum);

/// Tensors share memory where they are contiguous, unless `must_copy` says otherwise.
Value to_value(const IValue& value, const std::function<bool(const at::Tensor&)>& must_copy);
/// `type` gives containers the types of their items.
IValue from_value(const Value& value, const aten::Type& type);

}  // namespace ferrule::bridge
