// Sizes as a .pt2 archive stores them.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace ferrule::aten::exported {

/// From SymPy's `srepr` to a signature's expression: "Mul(Integer(2), Symbol('s0', integer=True))" is "2*s0".
/// Nothing where it is malformed, or holds more than arithmetic on integers.
std::optional<std::string> size_from_srepr(std::string_view text);

}  // namespace ferrule::aten::exported
