// Values as bytes, so that Python and Java pass all of a call's arguments in one step. Both ends are always
// of one build, and nothing of this is stored.
//
// A word is a native int64, and text is its length as a word and then UTF-8. A value is its ValueType::Kind
// as a word, and then:
//
//   None            nothing
//   Bool, Int       a word
//   Float           a double
//   String          text
//   Tensor          the dtype's name, the rank, each extent, the address of the elements, the owner
//   Tuple           the count, the items
//   List, Dict      the type as text, the count, the items (of a dict, each after its key)
//
// An empty type is inferred from the items. So is the type "*", which makes a mixed list one of Any. A tensor
// that goes in is borrowed, and its owner is 0. One that comes out has a `Tensor*`, which the receiver frees.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "ferrule/value.h"

namespace ferrule::values {

using Borrowed = std::vector<std::span<const std::byte>>;

/// Adds the memory of each tensor to `borrowed`.
Value decode_value(std::string_view bytes, Borrowed& borrowed);

/// Copies the tensors that lie in borrowed memory, which may be gone before they are.
std::string encode_value(const Value& value, const Borrowed& borrowed);

}  // namespace ferrule::values
