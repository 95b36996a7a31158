// These take the place of the process's own; see home.h. The compiler sends every use of NAME in a model's
// library to __wrap_NAME, where there is one.
#include <sched.h>

#include <cstdlib>
#include <cstring>
#include <new>

#include "base/fork.h"
#include "base/spare_memory.h"
#include "base/stack.h"
#include "embedded/home.h"
#include "embedded/linked.h"
#include "kernel/libm.h"
#include "runtime/cpu/isa.h"
#include "runtime/interning.h"

namespace ferrule {
namespace {

using embedded::current_seat;

bool is_alone() { return current_seat->home.threads == 1; }

template <typename T>
void acquire(std::atomic<T>& lock) {
  constexpr int kSpins = 1000;
  for (int tries = 0; lock.load(std::memory_order_relaxed) || lock.exchange(1, std::memory_order_acquire);) {
    if (tries < kSpins) {
      ++tries;
    } else {
      sched_yield();
    }
  }
}

template <typename Work>
auto with_heap(const Work& work) {
  embedded::Home& home = current_seat->home;
  if (!is_alone()) acquire(home.is_locked);
  const auto result = work(home.heap);
  home.is_locked.store(false, std::memory_order_release);
  return result;
}

void* allocate(size_t bytes, size_t alignment) {
  if (current_seat) return with_heap([&](embedded::Heap& heap) { return heap.allocate(bytes, alignment); });
  // As the program starts, the C++ library asks once, for the exceptions that it must throw without a heap.
  alignas(std::max_align_t) static std::byte reserve[80 << 10];
  static bool is_taken = false;
  return bytes <= sizeof reserve && !std::exchange(is_taken, true) ? reserve : nullptr;
}

}  // namespace

void BriefMutex::lock() {
  if (!is_alone()) mutex_.lock();
}

void BriefMutex::unlock() {
  if (!is_alone()) mutex_.unlock();
}

void TurnMutex::lock() {
  if (!is_alone()) acquire(holder_);
}

void TurnMutex::unlock() { holder_.store(0, std::memory_order_release); }

bool release_spare_memory() { return false; }
void make_room() {}

// Every thread has a stack from the instance's memory.
bool has_stack(size_t /*bytes*/) { return true; }
void run_on_side_stack(size_t /*bytes*/, const std::function<void()>& work) { work(); }

namespace runtime {

Storage::Storage(int64_t bytes, bool /*is_sparse*/)
    : block_(allocate(bytes, kStorageAlignment)), bytes_(bytes) {
  if (!block_) throw std::bad_alloc();
  data_ = static_cast<std::byte*>(block_);
}

Storage::~Storage() { std::free(block_); }

std::shared_ptr<Storage> intern(std::shared_ptr<Storage> fresh, int64_t bytes) {
  static TurnMutex mutex;
  std::unique_lock lock(mutex, std::defer_lock);
  if (!is_alone()) lock.lock();
  auto& interned = current_seat->home.interned;
  for (const auto& [entry, size] : interned) {
    std::shared_ptr<Storage> known = size == bytes ? entry.lock() : nullptr;
    if (known && std::memcmp(known->data(), fresh->data(), bytes) == 0) return known;
  }
  interned.emplace_back(fresh, bytes);
  return fresh;
}

cpu::Isa cpu::host_isa() { return static_cast<Isa>(ferrule_description.isa); }

cpu::ThreadMemory& cpu::thread_memory() { return current_seat->memory; }

}  // namespace runtime

// NOLINTBEGIN(bugprone-reserved-identifier)
extern "C" {

void* __wrap_malloc(size_t bytes) { return allocate(bytes, alignof(std::max_align_t)); }
void* __wrap_aligned_alloc(size_t alignment, size_t bytes) { return allocate(bytes, alignment); }

int __wrap_posix_memalign(void** memory, size_t alignment, size_t bytes) {
  *memory = allocate(bytes, alignment);
  return *memory ? 0 : ENOMEM;
}

void __wrap_free(void* memory) {
  if (memory && current_seat) with_heap([&](embedded::Heap& heap) { return heap.free(memory), true; });
}

// As codegen/symbols.h names them.
void ferrule_libm_f32(kernel::LibmFunction function, const uint8_t* needed, const float* x, const float* y,
                      float* results, int count) {
  kernel::libm_f32(function, needed, x, y, results, count);
}

void ferrule_libm_f64(kernel::LibmFunction function, const uint8_t* needed, const double* x, const double* y,
                      double* results, int count) {
  kernel::libm_f64(function, needed, x, y, results, count);
}
}

}  // namespace ferrule

/// No exception escapes, and the C++ library's own handler would bring its demangler.
void __gnu_cxx::__verbose_terminate_handler() { std::abort(); }
// NOLINTEND(bugprone-reserved-identifier)
