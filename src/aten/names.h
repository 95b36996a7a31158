// How the host graph's enumerators are spelt, in text and in JSON, and how its ops are named to users.
#pragma once

#include <string>
#include <string_view>

#include "aten/graph.h"

namespace ferrule::aten {

inline constexpr std::string_view kKindNames[] = {"Any",      "None",   "Bool",   "Int",    "Float",
                                                  "Complex",  "Number", "String", "Device", "Tensor",
                                                  "Optional", "List",   "Tuple",  "Dict",   "Object"};
inline constexpr std::string_view kOpcodeNames[] = {"constant",   "undef",     "weight", "call", "make_list",
                                                    "make_tuple", "make_dict", "unpack", "if",   "loop",
                                                    "while",      "raise",     "segment"};
static_assert(std::size(kKindNames) == static_cast<size_t>(Type::Kind::Object) + 1);
static_assert(std::size(kOpcodeNames) == static_cast<size_t>(Opcode::Segment) + 1);

constexpr std::string_view to_string(Type::Kind kind) { return kKindNames[static_cast<int>(kind)]; }
constexpr std::string_view to_string(Opcode opcode) { return kOpcodeNames[static_cast<int>(opcode)]; }

/// A call's operator; otherwise the opcode.
std::string name_of(const Op& op);
/// With the source line, where there is one.
std::string describe(const Op& op);
/// With what is known of a tensor, as in "f32[?,3]".
std::string describe(const Type& type);

}  // namespace ferrule::aten
