// No exception leaves the library. So its unwinder needs only the module that it is in, and not the loader's
// list of them, which is behind a lock.
#include "embedded/unwinding.h"

#include <link.h>

#include <algorithm>
#include <cstddef>
#include <span>

// NOLINTBEGIN(bugprone-reserved-identifier)
/// The linker defines it.
extern "C" [[gnu::visibility("hidden")]] const Elf64_Ehdr __ehdr_start;

namespace ferrule::embedded {
namespace {

std::span<const Elf64_Phdr> segments() {
  return {reinterpret_cast<const Elf64_Phdr*>(reinterpret_cast<const char*>(&__ehdr_start) +
                                              __ehdr_start.e_phoff),
          __ehdr_start.e_phnum};
}

}  // namespace

bool can_unwind() { return std::ranges::count(segments(), PT_GNU_EH_FRAME, &Elf64_Phdr::p_type) > 0; }

extern "C" int __wrap_dl_iterate_phdr(int (*visit)(dl_phdr_info*, size_t, void*), void* data) {
  const Elf64_Phdr& first = *std::ranges::find(segments(), PT_LOAD, &Elf64_Phdr::p_type);
  dl_phdr_info module{.dlpi_addr = reinterpret_cast<uintptr_t>(&__ehdr_start) - first.p_vaddr,
                      .dlpi_name = "",
                      .dlpi_phdr = segments().data(),
                      .dlpi_phnum = __ehdr_start.e_phnum};
  // Without the later members the unwinder keeps no cache, which only the lock would guard.
  return visit(&module, offsetof(dl_phdr_info, dlpi_adds), data);
}
// NOLINTEND(bugprone-reserved-identifier)

}  // namespace ferrule::embedded
