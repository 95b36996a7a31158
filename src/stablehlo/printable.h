#pragma once

#include <string>
#include <string_view>

namespace ferrule::stablehlo {

/// Messages quote the input, which may hold anything, and hosts such as Python need them in UTF-8.
std::string printable(std::string_view message);

}  // namespace ferrule::stablehlo
