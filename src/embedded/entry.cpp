#include "embedded/entry.h"

#include <atomic>
#include <exception>

#include "runtime/cpu/scratch.h"
#include "runtime/float_mode.h"
#include "runtime/thread_pool.h"

namespace ferrule::embedded {

/// The services of one run. Nothing unwinds from them into generated code.
struct Entry::Execution : abi::Context {
  explicit Execution(const Entry& code)
      : abi::Context{run_parallel, run_call, [](abi::Context*, int32_t, int32_t) {},
                     run_strips,   &kNever,  kNever},
        code(code) {}

  static void run_parallel(abi::Context* /*context*/, abi::Task task, void* const* buffers, int64_t count,
                           int64_t grain) noexcept {
    runtime::parallel_for(count, grain, [&](int64_t begin, int64_t end) { task(buffers, begin, end); });
  }

  static abi::Status run_call(abi::Context* context, int32_t index, void* const* buffers,
                              const abi::Epilogue* epilogue) noexcept {
    auto& self = *static_cast<Execution*>(context);
    return self.attempt([&] { runtime::run_call(*self.code.calls_[index], buffers, epilogue); });
  }

  static abi::Status run_strips(abi::Context* context, abi::Strip strip, void* const* buffers, int64_t count,
                                int64_t scratch_bytes) noexcept {
    auto& self = *static_cast<Execution*>(context);
    return self.attempt([&] {
      runtime::parallel_for(count, 1, [&](int64_t begin, int64_t end) {
        const runtime::cpu::Scratch scratch(scratch_bytes);
        for (int64_t number = begin; number < end && !self.has_failed; ++number)
          strip(context, buffers, scratch.data(), number);
      });
    });
  }

  template <typename Work>
  abi::Status attempt(const Work& work) noexcept {
    try {
      work();
    } catch (...) {
      if (!has_failed.exchange(true)) failure = std::current_exception();
    }
    return has_failed ? abi::CallFailed : abi::Ok;
  }

  static constexpr int32_t kNever = 0;
  const Entry& code;
  std::atomic<bool> has_failed = false;
  std::exception_ptr failure;
};

Entry::Entry(const exec::NativeCode& native, abi::EntryPoint entry) : native_(native), entry_(entry) {
  for (const CallSpec& spec : native.calls) calls_.push_back(runtime::make_library_call(spec));
}

void Entry::append_own_buffers(std::vector<void*>& buffers, void* arena) const {
  for (const Tensor& constant : native_.constants) buffers.push_back(const_cast<std::byte*>(constant.data()));
  buffers.push_back(arena);
}

void Entry::run(const std::vector<void*>& buffers) const {
  const runtime::ScopedFloatMode mode(runtime::program_float_mode(native_.keeps_denormals));
  Execution execution(*this);
  entry_(&execution, buffers.data());
  if (execution.failure) std::rethrow_exception(execution.failure);
}

}  // namespace ferrule::embedded
