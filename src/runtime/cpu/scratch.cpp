#include "runtime/cpu/scratch.h"

#include <array>
#include <utility>

#include "base/error.h"
#include "base/spare_memory.h"
#include "base/type.h"

namespace ferrule::runtime::cpu {
namespace {

constexpr int64_t kLargestKept = int64_t{32} << 20;

/// A stack: scopes nest, so a call that runs again gets the same blocks for the same purposes.
struct Spares {
  std::array<Scratch::Block, 4> blocks;
  int count = 0;
};

thread_local Spares spares;

}  // namespace

Scratch::Scratch(int64_t bytes) {
  if (spares.count > 0) block_ = std::exchange(spares.blocks[--spares.count], {});
  if (block_.bytes >= bytes) return;
  block_.memory.reset();
  block_.bytes = ceil_div(bytes, 64) * 64;
  block_.memory.reset(allocate_with_spare([&] { return std::aligned_alloc(64, block_.bytes); }));
  if (!block_.memory) fail(Code::ResourceExhausted, "cannot allocate ", bytes, " bytes of working memory");
}

Scratch::~Scratch() {
  if (block_.bytes <= kLargestKept && spares.count < spares.blocks.size()) {
    spares.blocks[spares.count++] = std::move(block_);
  }
}

}  // namespace ferrule::runtime::cpu
