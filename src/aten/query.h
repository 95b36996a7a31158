// Questions about a host graph that the policy, the converters and the interpreters all ask.
#pragma once

#include <string>
#include <string_view>

#include "aten/graph.h"

namespace ferrule::aten {

/// "aten::add" for "aten::add.Tensor". Python's own functions have no overloads.
std::string_view without_overload(std::string_view name);
/// "aten::add.Tensor" for "aten::add_.Tensor" and "aten::__and__" for "aten::__iand__". Empty unless the name
/// is that of an in-place operator.
std::string functional_name(std::string_view name);
/// Null unless the op has such an argument and it is a constant.
const Literal* constant_argument(const Region& region, const Op& op, std::string_view name);
/// The indices of the weights that a region, or any inside it, uses: each once, in ascending order.
Dims weights_of(const Region& region);

}  // namespace ferrule::aten
