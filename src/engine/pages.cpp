#include "engine/pages.h"

#include <sys/mman.h>

#include "base/error.h"

namespace ferrule::engine {

Tensor on_fresh_pages(Type type, bool is_filled) {
  const int64_t bytes = type.bytes();
  if (bytes < 16384) return Tensor(std::move(type));
  void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED)
    fail(Code::ResourceExhausted, "out of memory: cannot allocate ", bytes, " bytes for ", type);
  madvise(memory, bytes, is_filled ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
  if (is_filled) madvise(memory, bytes, 23);
  return Tensor::view(std::move(type), memory,
                      std::shared_ptr<void>(memory, [bytes](void* at) { munmap(at, bytes); }));
}

}  // namespace ferrule::engine
