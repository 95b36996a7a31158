// The graph IR as text. What is printed parses back to the same graph.
//
//   module "example"                             // This line and the next four kinds are optional.
//   eager                                        // PyTorch's numerics.
//   donate 0 to 1                                // Or `donate 0`, for any result.
//   memory "", "pinned_host"
//   devices {partitions = 2}                     // See ir/distribution.h.
//   func main(x: f32[2,3], i: i32[]) {           // A region on its own is the same without `func main`.
//     zero = f32[]{0}                            // A constant. One element stands for all.
//     y = add(x, x) @"model.py:12:8"
//     sum: f32[2] = reduce(y, zero) {dimensions = [1]} (a: f32[], b: f32[]) {
//       c = add(a, b)
//       return c
//     }
//     return sum, y
//   }
//
// A result's type may be left out where it follows from an elementwise op, or is that of the operand in the
// same position. Attributes are `1`, `1.0`, `"text"`, `UPPER_CASE`, `[1, 2]`, `i8[2]{1, 2}` and `{name = 1}`;
// a bare name is a flag. Floats may be `inf`, `nan` or their bits, as in `0x7fc00001`; a complex number is
// `(1, 2)`.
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
