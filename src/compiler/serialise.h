// Compiled programs as bytes. They hold native code: the checksum finds damage, not malice.
//
// Every version begins with the same header: the magic "FERRULEX", a 64-bit checksum of all that follows,
// and then the version and the target, each as a 64-bit length and its text.
#pragma once

#include <string>
#include <string_view>

#include "compiler/compile.h"

namespace ferrule::compiler {

struct Stored {
  Compiled compiled;
  /// Bytes that the host keeps with the program.
  std::string attachment;
};

std::string serialise(const Compiled& compiled, const std::string& attachment = {});

/// Throws InvalidArgument where the bytes are damaged, and FailedPrecondition where they come from another
/// build or are for another processor than these options select.
Stored deserialise(std::string_view bytes, const Options& options);

}  // namespace ferrule::compiler
