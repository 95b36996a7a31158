// Makes the arguments of a call from the words of a command line, as docs/cli.md describes.
#pragma once

#include <string>
#include <vector>

#include "ferrule/model.h"

namespace ferrule::cli {

/// Every argument is named. One that no word gives is left out, so that its default or its error applies.
Keywords read_inputs(const Signature& signature, const std::vector<std::string>& words, int64_t max_bytes);

/// The words are like "b=4".
std::map<std::string, int64_t> read_sizes(const std::vector<std::string>& words);

/// Adds placeholders for the parameters that have no argument. A symbol that is not among the `sizes` is the
/// least that it may be, and at least 1.
void add_placeholders(const Signature& signature, const std::vector<std::string>& sizes, Keywords& arguments);

/// Replaces placeholders with tensors: floats are the same pseudo-random ones in [0, 1) each time, and the
/// rest are zero, which is a valid index.
Value with_data(const Value& value);

}  // namespace ferrule::cli
