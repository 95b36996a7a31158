// The functions of a model's header, which emit/header.cpp writes and documents.
#include <sys/mman.h>

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <new>

#include "embedded/linked.h"
#include "embedded/model.h"
#include "embedded/pool.h"
#include "embedded/stack.h"
#include "embedded/weights.h"
#include "runtime/cpu/gemm_kernels.h"

namespace ferrule::embedded {

struct Failure {
  int code;
  char message[kMessageBytes];
};

struct CreateOptions {
  const char* weights_path;
  const void* weights;
  size_t weights_bytes;
  int threads;
  void* memory;
  size_t memory_bytes;
};

/// It lies at the start of its memory.
struct Instance {
  Instance(std::byte* memory, size_t bytes, bool is_mapped, int threads)
      : memory(memory),
        bytes(bytes),
        is_mapped(is_mapped),
        home{{reinterpret_cast<std::byte*>(this + 1), memory + bytes}, threads},
        stack(static_cast<std::byte*>(home.heap.allocate(kCallerStackBytes, Heap::kGranule))) {}

  std::byte* const memory;
  const size_t bytes;
  const bool is_mapped;
  Home home;
  Seat seat{home};
  std::byte* const stack;
  std::atomic<bool> is_busy = false;
  Model* model = nullptr;
};

namespace {

constexpr size_t kOwnBytes = sizeof(Instance) + kCallerStackBytes + 4 * Heap::kGranule;
constexpr size_t kHugePage = 2 << 20;

int report(Failure* failure, Code code, const char* message) {
  if (failure) {
    failure->code = static_cast<int>(code);
    std::snprintf(failure->message, sizeof failure->message, "%s", message);
  }
  return static_cast<int>(code);
}

/// The level that the processor lacks, or null.
const char* missing_level() {
#ifdef __x86_64__
  using runtime::cpu::Isa;
  __builtin_cpu_init();
  if (runtime::cpu::host_isa() == Isa::Avx2 && !__builtin_cpu_supports("x86-64-v3"))
    return "this library needs a processor of level x86-64-v3, with AVX2 and FMA; compile it with --cpu "
           "x86-64";
  if (runtime::cpu::host_isa() == Isa::Avx512 && !__builtin_cpu_supports("x86-64-v4"))
    return "this library needs a processor of level x86-64-v4, with AVX-512; compile it with a lower --cpu";
#endif
  return nullptr;
}

template <typename Work>
int attempt(const Work& work, Failure* failure) noexcept {
  try {
    work();
    return 0;
  } catch (const Error& error) {
    return report(failure, error.code(), error.what());
  } catch (const std::bad_alloc&) {
    return report(failure, Code::ResourceExhausted, "the model's memory is too small");
  } catch (const std::exception& error) {
    return report(failure, Code::Internal, error.what());
  }
}

/// Runs `work` on the instance's stack and in its seat.
template <typename Work>
int enter(Instance* instance, Failure* failure, const Work& work) {
  if (!instance) return report(failure, Code::InvalidArgument, "the model is null");
  if (instance->is_busy.exchange(true, std::memory_order_acquire))
    return report(failure, Code::FailedPrecondition,
                  "the model is in another call; each thread needs its own");
  Seat* const outer = std::exchange(current_seat, &instance->seat);
  int code = 0;
  auto body = [&] { code = attempt(work, failure); };
  ferrule_run_on_stack(
      &body, [](void* closure) { (*static_cast<decltype(body)*>(closure))(); },
      instance->stack + kCallerStackBytes);
  current_seat = outer;
  instance->is_busy.store(false, std::memory_order_release);
  return code;
}

void set_up(Instance& instance, const CreateOptions& options) {
  Home& home = instance.home;
  // It asks the system once, under a lock.
  runtime::cpu::level2_bytes();
  if (home.threads > 1) {
    home.pool = new Pool(home);
    home.pool->start();
  }
  Model& model = *(instance.model = new Model);
  const WeightsHeader& expected = model.interface().weights;
  // What follows is used densely.
  if (instance.is_mapped && expected.bytes >= kHugePage) {
    std::byte* const next =
        home.heap.high_water() + -reinterpret_cast<uintptr_t>(home.heap.high_water()) % kHugePage;
    madvise(next, instance.memory + instance.bytes - next, MADV_HUGEPAGE);
  }
  if (options.weights) return model.load(take_weights(options.weights, options.weights_bytes, expected));
  if (options.weights_path) return model.load(read_weights(options.weights_path, expected));
  model.load(expected.bytes > kWeightAlignment ? read_weights((model.name() + ".weights").c_str(), expected)
                                               : nullptr);
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

size_t ferrule_api_memory_bytes(int threads) {
  const size_t count = std::clamp(threads, 1, runtime::kMaxThreads);
  return kOwnBytes + ferrule_description.fixed_bytes + count * ferrule_description.thread_bytes +
         (count - 1) * kWorkerStackBytes;
}

size_t ferrule_api_memory_used(const Instance* instance) {
  return instance ? instance->home.heap.high_water() - instance->memory : 0;
}

void ferrule_api_destroy(Instance* instance) {
  if (!instance) return;
  if (instance->home.pool) instance->home.pool->stop();
  if (instance->is_mapped) munmap(instance->memory, instance->bytes);
}

int ferrule_api_create(const CreateOptions* given, Instance** result, Failure* failure) {
  if (!result) return report(failure, Code::InvalidArgument, "the place for the model is null");
  *result = nullptr;
  if (const char* missing = missing_level()) return report(failure, Code::FailedPrecondition, missing);
  const CreateOptions options = given ? *given : CreateOptions{};
  if (options.threads < 0 || options.threads > runtime::kMaxThreads)
    return report(failure, Code::InvalidArgument, "the number of threads must be from 0 to 1024");
  // Address space costs nothing, and is a margin on the compiler's estimate.
  const size_t bytes = options.memory ? options.memory_bytes : 2 * ferrule_api_memory_bytes(options.threads);
  void* const memory = options.memory ? options.memory
                                      : mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                                             MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (memory == MAP_FAILED) return report(failure, Code::ResourceExhausted, "cannot map the model's memory");
  if (bytes < kOwnBytes) return report(failure, Code::ResourceExhausted, "the model's memory is too small");
  auto* const start = static_cast<std::byte*>(memory);
  auto* const instance = new (start + -reinterpret_cast<uintptr_t>(start) % Heap::kGranule)
      Instance(start, bytes, !options.memory, std::max(options.threads, 1));
  const int code = enter(instance, failure, [&] { set_up(*instance, options); });
  if (code == 0) {
    *result = instance;
  } else {
    ferrule_api_destroy(instance);
  }
  return code;
}

int ferrule_api_reset(Instance* instance, Failure* failure) {
  return enter(instance, failure, [&] { instance->model->reset(); });
}

int ferrule_api_shape(Instance* instance, const int64_t* sizes, int array, int64_t* shape, size_t* bytes,
                      Failure* failure) {
  return enter(instance, failure, [&] {
    const Type& type = instance->model->type_of(sizes, array);
    if (shape) std::ranges::copy(type.dims, shape);
    if (bytes) *bytes = type.bytes();
  });
}

int ferrule_api_call_list(Instance* instance, const int64_t* sizes, void* const* arguments,
                          void* const* results, Failure* failure) {
  return enter(instance, failure, [&] { instance->model->call(sizes, arguments, results); });
}
}
#pragma GCC visibility pop

}  // namespace ferrule::embedded
