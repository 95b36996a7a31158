// Writes and shows the result of a call.
#pragma once

#include <string>
#include <vector>

#include "ferrule/value.h"

namespace ferrule::cli {

/// Throws InvalidArgument where the path has an extension, in whatever case, that is none of those known.
void check_extension(const std::string& path, const std::vector<std::string>& known);

/// As .npy or .json where the path ends so, and otherwise as .npz.
void write_result(const std::string& path, const Value& result);

/// A line for each leaf, under its name in a .npz file, with a tensor's first elements.
std::string summarise(const Value& result);

}  // namespace ferrule::cli
