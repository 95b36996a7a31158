// The values of strings, numbers and dense tensors in MLIR text.
#pragma once

#include "base/tensor.h"
#include "stablehlo/text/scanner.h"

namespace ferrule::stablehlo::text {

// `in` serves for errors where a function takes a token.

std::string unescape(Scanner& in, std::string_view quoted);
/// The bytes of a string such as "0x00FF".
std::string unhex(Scanner& in, std::string_view quoted);
/// The bits of a number in a type that is not complex. A hexadecimal float gives them directly.
uint64_t number_bits(Scanner& in, std::string_view number, ElementType element);

/// Reads a number, a truth value or a complex pair into an element of a tensor.
void read_element(Scanner& in, Tensor& tensor, int64_t position);
/// Reads nested lists of exactly this type's shape, or one element for all, which gives rank 0.
/// They take at most `length` characters.
Tensor read_elements(Scanner& in, const Type& type, size_t length);

}  // namespace ferrule::stablehlo::text
