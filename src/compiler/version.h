#pragma once

#include <cstdint>
#include <string>

namespace ferrule::compiler {

/// The release, the ABI's version and the linker's build id, such as "0.1.0 (abi 1, build 3fa94c07d1e2b856)".
/// Generated code and library calls agree only within one build.
const std::string& version();

/// Sixteen digits.
std::string to_hex(uint64_t hash);

}  // namespace ferrule::compiler
