// The shared runtime expects a process: one heap, one pool, and memory for each thread. Here all those belong
// to an instance of a model, and services.cpp finds them through the thread's seat.
#pragma once

#include <atomic>
#include <memory>
#include <vector>

#include "embedded/heap.h"
#include "runtime/cpu/thread_memory.h"
#include "runtime/storage.h"

namespace ferrule::embedded {

class Pool;

struct Home {
  Heap heap;
  const int threads;
  /// It guards the heap, where there are several threads.
  std::atomic<bool> is_locked = false;
  Pool* pool = nullptr;
  /// As runtime/interning.h describes them, with their bytes.
  std::vector<std::pair<std::weak_ptr<runtime::Storage>, int64_t>> interned;
};

/// One of an instance's threads.
struct Seat {
  Home& home;
  bool runs_alone = false;
  runtime::cpu::ThreadMemory memory;
};

/// Null outside the library.
inline constinit thread_local Seat* current_seat = nullptr;

}  // namespace ferrule::embedded
