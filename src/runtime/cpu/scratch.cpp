#include "runtime/cpu/scratch.h"

#include <utility>

#include "base/error.h"
#include "base/spare_memory.h"
#include "base/type.h"
#include "runtime/cpu/thread_memory.h"

namespace ferrule::runtime::cpu {
namespace {

constexpr int64_t kLargestKept = int64_t{32} << 20;

}  // namespace

Scratch::Scratch(int64_t bytes) {
  ThreadMemory& kept = thread_memory();
  if (kept.spare_count > 0) block_ = std::exchange(kept.spare_blocks[--kept.spare_count], {});
  if (block_.bytes >= bytes) return;
  block_.memory.reset();
  block_.bytes = ceil_div(bytes, 64) * 64;
  block_.memory.reset(allocate_with_spare([&] { return std::aligned_alloc(64, block_.bytes); }));
  if (!block_.memory) fail(Code::ResourceExhausted, "cannot allocate ", bytes, " bytes of working memory");
}

Scratch::~Scratch() {
  ThreadMemory& kept = thread_memory();
  if (block_.bytes <= kLargestKept && kept.spare_count < kept.spare_blocks.size())
    kept.spare_blocks[kept.spare_count++] = std::move(block_);
}

}  // namespace ferrule::runtime::cpu
