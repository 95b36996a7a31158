#include "base/stack.h"

#include <pthread.h>
#include <sanitizer/common_interface_defs.h>
#include <sys/mman.h>
#include <ucontext.h>

#include <algorithm>
#include <exception>
#include <memory>
#include <utility>

#include "base/error.h"
#include "base/spare_memory.h"

namespace ferrule {
namespace {

/// Enough for the frames between two checks, and for throwing.
constexpr size_t kReserve = 32 << 10;
/// A side stack is this much larger than was asked for, so that work on it can ask for as much again.
constexpr size_t kSlack = 1 << 20;
constexpr size_t kGuard = 64 << 10;
constexpr size_t kLargestKept = 4 << 20;
constexpr size_t kLeastLarge = 8 << 20;

struct Bounds {
  std::byte* low = nullptr;
  size_t size = 0;
};

Bounds bounds_of_thread() {
  pthread_attr_t attributes;
  if (pthread_getattr_np(pthread_self(), &attributes) != 0) return {};
  void* low = nullptr;
  size_t size = 0;
  pthread_attr_getstack(&attributes, &low, &size);
  pthread_attr_destroy(&attributes);
  return {static_cast<std::byte*>(low), size};
}

class SideStack {
 public:
  /// Where address space is short, a large one makes do with less, and its work fails if it recurses deeply.
  explicit SideStack(size_t size) : size_(size) {
    if (size > kLeastLarge) size_ = std::clamp<size_t>(address_space_limit() / 64, kLeastLarge, size);
    const auto map = [&]() -> std::byte* {
      void* pages = mmap(nullptr, kGuard + size_, PROT_READ | PROT_WRITE,
                         MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0);
      return pages == MAP_FAILED ? nullptr : static_cast<std::byte*>(pages);
    };
    pages_ = allocate_with_spare(map);
    if (!pages_ && size_ > kLeastLarge) {
      size_ = kLeastLarge;
      pages_ = map();
    }
    if (!pages_) fail(Code::ResourceExhausted, "out of memory: cannot map a stack of ", size_, " bytes");
    mprotect(pages_, kGuard, PROT_NONE);
  }
  SideStack(const SideStack&) = delete;
  SideStack& operator=(const SideStack&) = delete;
  ~SideStack() { munmap(pages_, kGuard + size_); }

  Bounds bounds() const { return {pages_ + kGuard, size_}; }

 private:
  std::byte* pages_;
  size_t size_;
};

/// One call of `run_on_side_stack`.
struct Excursion {
  /// What the side that is switched to must run. Null when the excursion has ended.
  const std::function<void()>* work = nullptr;
  /// What the last work threw.
  std::exception_ptr error;
  ucontext_t outside{};
  ucontext_t inside{};
  /// As AddressSanitizer knows it.
  const void* outside_low = nullptr;
  size_t outside_size = 0;
};

/// Of the stack in use.
thread_local Bounds current_bounds = bounds_of_thread();
/// Null on the host's stack.
thread_local Excursion* current_excursion = nullptr;
/// A thread with a small stack needs a side stack in every call.
thread_local std::unique_ptr<SideStack> kept_stack;

/// AddressSanitizer must be told of each switch, before and after it.
#if __has_feature(address_sanitizer)
constexpr auto announce_switch = __sanitizer_start_switch_fiber;
constexpr auto confirm_switch = __sanitizer_finish_switch_fiber;
#else
void announce_switch(void**, const void*, size_t) {}
void confirm_switch(void*, const void**, size_t*) {}
#endif

void switch_stacks(ucontext_t& from, const ucontext_t& to, const void* low, size_t size) {
  void* sanitizer_state = nullptr;
  announce_switch(&sanitizer_state, low, size);
  swapcontext(&from, &to);
  confirm_switch(sanitizer_state, nullptr, nullptr);
}

/// Nothing may unwind across a switch.
std::exception_ptr attempt(const std::function<void()>& work) noexcept {
  try {
    work();
    return nullptr;
  } catch (...) {
    return std::current_exception();
  }
}

void begin_excursion() {
  Excursion& excursion = *current_excursion;
  confirm_switch(nullptr, &excursion.outside_low, &excursion.outside_size);
  excursion.error = attempt(*excursion.work);
  excursion.work = nullptr;
  announce_switch(nullptr, excursion.outside_low, excursion.outside_size);
}

/// Larger than the stack where the pointer is on one that is not known, such as a fibre's.
size_t bytes_left() {
  return reinterpret_cast<uintptr_t>(__builtin_frame_address(0)) -
         reinterpret_cast<uintptr_t>(current_bounds.low);
}

}  // namespace

bool has_stack(size_t bytes) {
  const size_t left = bytes_left();
  return left >= bytes && left <= current_bounds.size;
}

void run_on_side_stack(size_t bytes, const std::function<void()>& work) {
  const bool fits_kept = kept_stack && kept_stack->bounds().size >= bytes + kSlack;
  auto stack = fits_kept ? std::move(kept_stack) : std::make_unique<SideStack>(bytes + kSlack);
  const Bounds side = stack->bounds();
  Excursion excursion{&work};
  getcontext(&excursion.inside);
  excursion.inside.uc_stack = {.ss_sp = side.low, .ss_size = side.size};
  excursion.inside.uc_link = &excursion.outside;
  makecontext(&excursion.inside, begin_excursion, 0);
  while (true) {
    const Bounds outer_bounds = std::exchange(current_bounds, side);
    Excursion* const outer = std::exchange(current_excursion, &excursion);
    switch_stacks(excursion.outside, excursion.inside, side.low, side.size);
    current_excursion = outer;
    current_bounds = outer_bounds;
    if (!excursion.work) break;
    excursion.error = attempt([&] { on_hosts_stack(*excursion.work); });
  }
  if (side.size <= kLargestKept) kept_stack = std::move(stack);
  if (excursion.error) std::rethrow_exception(excursion.error);
}

void on_hosts_stack(const std::function<void()>& work) {
  if (!current_excursion) return work();
  Excursion& excursion = *current_excursion;
  excursion.work = &work;
  switch_stacks(excursion.inside, excursion.outside, excursion.outside_low, excursion.outside_size);
  if (excursion.error) std::rethrow_exception(std::exchange(excursion.error, nullptr));
}

void check_stack() {
  if (bytes_left() < kReserve)
    fail(Code::ResourceExhausted, "the program is too deep for the compiler's stack");
}

}  // namespace ferrule
