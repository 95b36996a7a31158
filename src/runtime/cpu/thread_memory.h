#pragma once

#include <array>
#include <utility>
#include <vector>

#include "runtime/cpu/scratch.h"

namespace ferrule::runtime::cpu {

/// All that library calls keep for one thread.
struct ThreadMemory {
  /// A stack: scopes nest, so a call that runs again gets the same blocks for the same purposes.
  std::array<Scratch::Block, 4> spare_blocks;
  size_t spare_count = 0;

  bool has_run_lapack = false;

  /// What narrow/streaming_method.cpp keeps from one chunk of a run to the next.
  struct Streaming {
    std::pair<uint64_t, int64_t> run_and_product{0, -1};
    const std::byte* next_column = nullptr;
    std::vector<float> memory;
  } streaming;
};

ThreadMemory& thread_memory();

}  // namespace ferrule::runtime::cpu
