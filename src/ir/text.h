// The graph IR as text. What is printed parses back to the same graph.
#pragma once

#include <string>
#include <string_view>

#include "ir/graph.h"

namespace ferrule::ir {

std::string print(const Module& module);
std::string print(const Region& region);

/// These verify what they read, and throw InvalidArgument with a line and column.
Module parse_module(std::string_view text);
Region parse_region(std::string_view text);

}  // namespace ferrule::ir
