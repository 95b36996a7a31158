// NVIDIA's driver, with two GPUs. These settings change them:
//
//   MOCK_CUDA_CAPABILITY     as in 90, the default, for 9.0
//   MOCK_CUDA_MEGABYTES      their memory together
//   MOCK_CUDA_POOLS          0 for GPUs without memory pools
//   MOCK_CUDA_INIT           what cuInit returns
//   MOCK_CUDA_SPOIL_CAPTURE  1 makes every recording of a graph fail
#include <cstdio>
#include <cstring>
#include <set>

#include "mock_cuda/ptx.h"
#include "mock_cuda/stream.h"

using namespace mock;

namespace {

enum : int { OutOfMemory = 2, NotSupported = 801, CaptureInvalidated = 901 };

struct Event {
  Stream* stream = nullptr;
  size_t position = 0;
};

struct Kernel {
  int device = 0;
  const ptx::Function* function = nullptr;
};

struct Module {
  ptx::Module code;
  std::deque<Kernel> kernels;
};

int devices[] = {0, 1};
uint64_t used_bytes = 0;
auto& pinned = *new std::set<const void*>;
bool runs_backwards = false;

bool has_pools() { return setting("MOCK_CUDA_POOLS", 1) != 0; }

/// For what a graph cannot hold.
Stream& not_recording(Stream* stream) {
  REQUIRE(!checked(stream).capture);
  return *stream;
}

/// Zero where there is no room.
Address allocate(size_t bytes) {
  REQUIRE(bytes > 0);
  if (used_bytes + bytes > static_cast<uint64_t>(setting("MOCK_CUDA_MEGABYTES", 2048)) << 20) return 0;
  used_bytes += bytes;
  return reserve(bytes, Space::Global, 256);
}

}  // namespace

/// Makes an array count as one that the driver knows.
MOCK_EXPORT void mock_pin(const void* address) { pinned.insert(address); }

// Devices and contexts.

MOCK_EXPORT int cuInit(unsigned) { return setting("MOCK_CUDA_INIT", 0); }
MOCK_EXPORT int cuDriverGetVersion(int* version) { return *version = 12080, 0; }
MOCK_EXPORT int cuGetErrorString(int, const char** text) { return *text = "a mock error", 0; }
MOCK_EXPORT int cuDeviceGetCount(int* count) { return *count = 2, 0; }
MOCK_EXPORT int cuDeviceGet(int* device, int ordinal) { return *device = ordinal, 0; }
MOCK_EXPORT int cuDeviceGetName(char* name, int size, int device) {
  return std::snprintf(name, size, "Mock %d", device), 0;
}
MOCK_EXPORT int cuDeviceGetAttribute(int* value, int attribute, int) {
  *value = attribute == 75 ? capability() / 10 : attribute == 76 ? capability() % 10 : has_pools();
  return attribute == 75 || attribute == 76 || attribute == 115 ? 0 : NotSupported;
}
MOCK_EXPORT int cuDevicePrimaryCtxRetain(int** context, int device) { return *context = &devices[device], 0; }
MOCK_EXPORT int cuCtxPushCurrent_v2(const int* context) { return current_devices().push_back(*context), 0; }
MOCK_EXPORT int cuCtxPopCurrent_v2(int** context) {
  return serve([&] {
    *context = &devices[current_devices().back()];
    current_devices().pop_back();
  });
}

// Memory.

MOCK_EXPORT int cuDeviceGetDefaultMemPool(int** pool, int device) {
  *pool = &devices[device];
  return has_pools() ? 0 : NotSupported;
}
MOCK_EXPORT int cuMemPoolSetAttribute(const int* pool, int attribute, const uint64_t* value) {
  return serve([&] { REQUIRE(pool && attribute == 4 && *value > 0); });
}
MOCK_EXPORT int cuMemPoolTrimTo(const int* pool, size_t) {
  return serve([&] { REQUIRE(pool != nullptr); });
}
MOCK_EXPORT int cuMemAllocAsync(Address* address, size_t bytes, Stream* stream) {
  const int status = serve([&] {
    REQUIRE(has_pools());
    not_recording(stream);
    *address = allocate(bytes);
  });
  return status == 0 && *address == 0 ? OutOfMemory : status;
}
MOCK_EXPORT int cuMemFreeAsync(Address address, Stream* stream) {
  return serve([&] { not_recording(stream).enqueue([address] { used_bytes -= release(address); }); });
}
MOCK_EXPORT int cuMemAlloc_v2(Address* address, size_t bytes) {
  const int status = serve([&] { *address = allocate(bytes); });
  return status == 0 && *address == 0 ? OutOfMemory : status;
}
MOCK_EXPORT int cuMemFree_v2(Address address) {
  return serve([&] { used_bytes -= release(address); });
}
MOCK_EXPORT int cuPointerGetAttributes(unsigned count, const int* attributes, unsigned** answers,
                                       const void* address) {
  return serve([&] {
    REQUIRE(count == 1 && attributes[0] == 2);
    *answers[0] = pinned.count(address);
  });
}
MOCK_EXPORT int cuMemcpyHtoDAsync_v2(Address to, const char* from, size_t bytes, Stream* stream) {
  return serve([&] {
    // Memory that the driver does not know is staged at once.
    const auto staged = pinned.contains(from) ? nullptr : std::make_shared<std::string>(from, bytes);
    not_recording(stream).enqueue(
        [=] { std::memcpy(on_host(to, bytes), staged ? staged->data() : from, bytes); });
  });
}
MOCK_EXPORT int cuMemcpyDtoHAsync_v2(void* to, Address from, size_t bytes, Stream* stream) {
  return serve([&] { not_recording(stream).enqueue([=] { std::memcpy(to, on_host(from, bytes), bytes); }); });
}
MOCK_EXPORT int cuMemcpyDtoDAsync_v2(Address to, Address from, size_t bytes, Stream* stream) {
  return serve([&] {
    REQUIRE(to == from || to >= from + bytes || from >= to + bytes);
    checked(stream).enqueue([=] { std::memmove(on_host(to, bytes), on_host(from, bytes), bytes); });
  });
}

// Streams and events.

MOCK_EXPORT int cuStreamCreate(Stream** stream, unsigned flags) {
  return serve([&] {
    REQUIRE(flags == 1);
    *stream = new Stream{current_devices().back()};
  });
}
MOCK_EXPORT int cuStreamSynchronize(Stream* stream) {
  return serve([&] { not_recording(stream).run_until(stream->given); });
}
MOCK_EXPORT int cuStreamWaitEvent(Stream* stream, const Event* event, unsigned) {
  return serve([&] { checked(stream).enqueue([mark = *event] { mark.stream->run_until(mark.position); }); });
}
MOCK_EXPORT int cuEventCreate(Event** event, unsigned) {
  return serve([&] { *event = new Event; });
}
MOCK_EXPORT int cuEventDestroy_v2(Event* event) { return delete event, 0; }
MOCK_EXPORT int cuEventRecord(Event* event, Stream* stream) {
  return serve([&] { *event = {stream, not_recording(stream).given}; });
}
MOCK_EXPORT int cuEventSynchronize(const Event* event) {
  return serve([&] { checked(event->stream).run_until(event->position); });
}

// Kernels.

MOCK_EXPORT int cuModuleLoadDataEx(Module** module, const char* text, unsigned count, const int* options,
                                   void** values) {
  return serve([&] {
    REQUIRE(count == 2 && options[0] == 5 && options[1] == 6 && values[1]);
    const char* target = std::strstr(text, ".target sm_");
    REQUIRE(target && std::stoi(std::string(target + 11, 3)) <= capability());
    *module = new Module{ptx::Module(text)};
  });
}
MOCK_EXPORT int cuModuleUnload(Module* module) {
  return serve([&] { delete module; });
}
MOCK_EXPORT int cuModuleGetFunction(Kernel** kernel, Module* module, const char* name) {
  return serve([&] {
    *kernel = &module->kernels.emplace_back(current_devices().back(), &module->code.functions.at(name));
  });
}
MOCK_EXPORT int cuLaunchKernel(const Kernel* kernel, unsigned blocks, unsigned blocks_y, unsigned blocks_z,
                               unsigned threads, unsigned threads_y, unsigned threads_z, unsigned shared,
                               Stream* stream, Address** parameters, void** extra) {
  return serve([&] {
    const ptx::Function* function = kernel->function;
    REQUIRE(kernel->device == checked(stream).device && threads == function->threads && threads <= 1024);
    REQUIRE(blocks > 0 && blocks >> 31 == 0 && blocks_y * blocks_z * threads_y * threads_z == 1);
    REQUIRE(shared == 0 && !extra);
    std::vector<uint64_t> arguments;
    for (size_t i = 0; i < function->parameters.size(); ++i) arguments.push_back(*parameters[i]);
    stream->enqueue([=] {
      runs_backwards = !runs_backwards;
      ptx::run_kernel(*function, blocks, arguments, runs_backwards);
    });
  });
}

// Graphs.

MOCK_EXPORT int cuStreamBeginCapture_v2(Stream* stream, int mode) {
  return serve([&] {
    REQUIRE(mode == 1);
    not_recording(stream).capture = std::make_unique<Graph>();
  });
}
MOCK_EXPORT int cuStreamEndCapture(Stream* stream, Graph** graph) {
  const bool spoils = setting("MOCK_CUDA_SPOIL_CAPTURE", 0) != 0;
  const int status = serve([&] {
    REQUIRE(checked(stream).capture != nullptr);
    if (spoils) stream->capture.reset();
    *graph = stream->capture.release();
  });
  return spoils ? CaptureInvalidated : status;
}
MOCK_EXPORT int cuGraphInstantiateWithFlags(Graph** instance, const Graph* graph, unsigned long long) {
  return serve([&] { *instance = new Graph(*graph); });
}
MOCK_EXPORT int cuGraphLaunch(const Graph* instance, Stream* stream) {
  return serve([&] {
    for (const Work& work : *instance) checked(stream).enqueue(work);
  });
}
MOCK_EXPORT int cuGraphDestroy(Graph* graph) { return delete graph, 0; }
MOCK_EXPORT int cuGraphExecDestroy(Graph* instance) { return delete instance, 0; }
