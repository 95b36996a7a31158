// StableHLO programs with dynamic shapes, for users of ferrule/client.h.
#pragma once

#include <initializer_list>
#include <span>
#include <string>
#include <string_view>

#include "ferrule/client.h"

namespace ferrule {

/// The program, given as text or bytecode, as text for one device and for arguments of these types. Nothing
/// is executed, so they may be placeholders; only one that holds a size is read, and that size is built in.
/// Throws InvalidArgument where the program does not allow these shapes.
FERRULE_API std::string specialise(std::string_view program, std::span<const Buffer* const> arguments);

inline std::string specialise(std::string_view program, std::initializer_list<const Buffer*> arguments) {
  return specialise(program, std::span(arguments));
}

}  // namespace ferrule
