#include "runtime/mpi/redirect.h"

#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <span>

#include "base/error.h"

namespace ferrule::runtime::mpi {
namespace {

template <typename T>
T* at(Elf64_Addr address) {
  return reinterpret_cast<T*>(address);  // NOLINT(performance-no-int-to-ptr): ELF has addresses as integers
}

/// A library as it lies in memory.
struct Image {
  static Image holding(const void* address) {
    struct Search {
      Elf64_Addr address;
      Image image;
    } search{reinterpret_cast<Elf64_Addr>(address), {}};
    const auto visit = [](dl_phdr_info* info, size_t, void* closure) -> int {
      auto& [wanted, image] = *static_cast<Search*>(closure);
      image = {info->dlpi_addr, {info->dlpi_phdr, info->dlpi_phnum}};
      return image.has(PT_LOAD, wanted);
    };
    if (dl_iterate_phdr(visit, &search) == 0) fail(Code::FailedPrecondition, "MPI's library is not loaded");
    return search.image;
  }

  bool has(Elf64_Word kind, Elf64_Addr address) const {
    return std::ranges::any_of(segments, [&](const Elf64_Phdr& segment) {
      return segment.p_type == kind && address - base - segment.p_vaddr < segment.p_memsz;
    });
  }

  /// An entry of the dynamic section, or zero. The loader has added the base to those that are addresses.
  Elf64_Xword entry(Elf64_Sxword tag) const {
    const auto dynamic = std::ranges::find(segments, Elf64_Word{PT_DYNAMIC}, &Elf64_Phdr::p_type);
    for (const auto* item = at<Elf64_Dyn>(base + dynamic->p_vaddr); item->d_tag != DT_NULL; ++item) {
      if (item->d_tag == tag) return item->d_un.d_val;
    }
    return 0;
  }

  void store(Elf64_Addr slot, void* value) const {
    const Elf64_Addr page_size = getpagesize();
    const Elf64_Addr page = slot / page_size * page_size;
    if (mprotect(at<void>(page), page_size, PROT_READ | PROT_WRITE) != 0)
      fail(Code::FailedPrecondition, "the system forbids changing the imports of MPI's library");
    std::atomic_ref(*at<void*>(slot)).store(value);
    // The loader leaves writable a page in which the protected part ends.
    if (has(PT_GNU_RELRO, page + page_size - 1)) mprotect(at<void>(page), page_size, PROT_READ);
  }

  Elf64_Addr base = 0;
  std::span<const Elf64_Phdr> segments;
};

}  // namespace

void redirect_calls(const void* address, std::string_view name, void* replacement) {
  const Image image = Image::holding(address);
  const auto* symbols = at<Elf64_Sym>(image.entry(DT_SYMTAB));
  const char* names = at<char>(image.entry(DT_STRTAB));
  for (const auto& [table, bytes] : {std::pair{DT_RELA, DT_RELASZ}, {DT_JMPREL, DT_PLTRELSZ}}) {
    const std::span relocations(at<Elf64_Rela>(image.entry(table)), image.entry(bytes) / sizeof(Elf64_Rela));
    for (const Elf64_Rela& relocation : relocations) {
      if (names + symbols[ELF64_R_SYM(relocation.r_info)].st_name == name)
        image.store(image.base + relocation.r_offset, replacement);
    }
  }
}

}  // namespace ferrule::runtime::mpi
