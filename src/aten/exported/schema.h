// The small parts of the schema of `torch.export` archives (torch/_export/serde/schema.py).
#pragma once

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "aten/exported.h"

namespace ferrule::aten::exported {

/// A union is an object with one member.
const std::pair<std::string, Json>& variant_of(const Json& json);

/// As `Type::order`. Nothing where an axis is broadcast.
std::optional<Dims> order_of(const Dims& dims, const Dims& strides);
/// From a TensorMeta.
Type tensor_type(const Json& meta);
/// c10's number for it.
int64_t scalar_type_number(ElementType element);
/// From a SymInt.
std::string size_of(const Json& size);
/// From an Argument, if it is a constant. Lists of tensors and of symbolic numbers are not.
std::optional<std::pair<Literal, Type>> constant_of(const Json& argument);
/// From an Argument that is one tensor or symbolic number; otherwise null.
const std::string* value_name(const Json& argument);

/// "aten::add.Tensor" for "torch.ops.aten.add.Tensor".
std::string operator_name(const std::string& target);
/// From a node's metadata: the innermost line of its stack trace that is not PyTorch's own.
Location location_of(const Json& metadata);
ModuleStack::Entries modules_of(const Json& metadata);
/// From a serialised TreeSpec. `named_tuples` has the fields of each by its name, and may be null.
Pytree parse_pytree(const std::string& text, const Json* named_tuples);

}  // namespace ferrule::aten::exported
