#include "compiler/version.h"

#include <link.h>

#include <algorithm>
#include <span>

#include "base/hash.h"
#include "base/text.h"
#include "runtime/abi.h"

namespace ferrule::compiler {
namespace {

/// A `dl_iterate_phdr` callback that hashes the notes, among them the build id, of the object holding it.
int hash_own_notes(dl_phdr_info* object, size_t /*size*/, void* hash) {
  const std::span segments(object->dlpi_phdr, object->dlpi_phnum);
  const uintptr_t here = reinterpret_cast<uintptr_t>(&hash_own_notes) - object->dlpi_addr;
  const auto holds_this = [&](const auto& segment) {
    return segment.p_type == PT_LOAD && here - segment.p_vaddr < segment.p_memsz;
  };
  if (std::ranges::none_of(segments, holds_this)) return 0;
  auto& result = *static_cast<uint64_t*>(hash);
  for (const auto& segment : segments) {
    if (segment.p_type != PT_NOTE) continue;
    // NOLINTNEXTLINE(performance-no-int-to-ptr): the loader gives addresses as integers.
    const auto* notes = reinterpret_cast<const void*>(object->dlpi_addr + segment.p_vaddr);
    result = hash_bytes(notes, segment.p_memsz, result);
  }
  return 1;
}

}  // namespace

std::string to_hex(uint64_t hash) {
  std::string digits(16, '0');
  for (int i = 16; i-- > 0; hash >>= 4) digits[i] = "0123456789abcdef"[hash & 15];
  return digits;
}

const std::string& version() {
  static const std::string text = [] {
    uint64_t build = 0;
    dl_iterate_phdr(hash_own_notes, &build);
    return cat(FERRULE_VERSION, " (abi ", abi::kAbiVersion, ", build ", to_hex(build), ')');
  }();
  return text;
}

}  // namespace ferrule::compiler
