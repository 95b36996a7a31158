// A libcuda.so.1 of two GPUs, which checks how it is called. Work on a stream is put off until someone waits
// for it, so a missing wait shows as wrong data. It cannot run kernels, and only checks their launches.
// A misuse is printed, and fails the call.
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <vector>

namespace {

constexpr size_t kMemory = 256 << 20;
/// Set in every device address, so that the processor refuses it.
constexpr uintptr_t kDeviceBit = uintptr_t{1} << 62;

using Work = std::function<void()>;
struct Graph {
  std::vector<Work> work;
};
struct Stream {
  int device;
  std::deque<Work> queue;
  size_t given = 0;
  Graph* capture = nullptr;
};
struct Event {
  Stream* stream = nullptr;
  size_t position = 0;
};
struct Kernel {
  int device;
  unsigned threads;
  size_t parameters;
};
struct Module {
  std::string text;
  std::deque<Kernel> kernels;
};

std::mutex& mutex = *new std::mutex;
auto& allocations = *new std::map<uintptr_t, size_t>;
auto& counts = *new std::map<std::string, int>;
auto& pinned = *new std::set<const void*>;
size_t used = 0;
int devices[] = {0, 1};
thread_local int contexts[16];
thread_local int depth = 0;

int misuse(const char* function, const char* condition) {
  std::fprintf(stderr, "MISUSE: %s needs %s\n", function, condition);
  return 1;
}

#define REQUIRE(condition) \
  if (!(condition)) return misuse(__func__, #condition)
#define ENTER()                      \
  const std::lock_guard lock(mutex); \
  ++counts[__func__];                \
  REQUIRE(depth > 0)
#define ENTER_ON(stream) \
  ENTER();               \
  REQUIRE((stream) && (stream)->device == contexts[depth - 1])

// NOLINTNEXTLINE(performance-no-int-to-ptr): the driver's addresses are integers.
char* on_host(uintptr_t address) { return reinterpret_cast<char*>(address ^ kDeviceBit); }

bool is_allocated(uintptr_t address, size_t bytes) {
  auto block = allocations.upper_bound(address);
  if (block == allocations.begin()) return false;
  --block;
  return address + bytes <= block->first + block->second;
}

int enqueue(Stream* stream, Work work) {
  if (stream->capture) {
    stream->capture->work.push_back(std::move(work));
  } else {
    stream->queue.push_back(std::move(work));
    ++stream->given;
  }
  return 0;
}

void run_until(Stream* stream, size_t position) {
  for (; stream->given - stream->queue.size() < position; stream->queue.pop_front()) stream->queue.front()();
}

int copy(Stream* stream, uintptr_t to, uintptr_t from, size_t bytes) {
  return enqueue(stream, [=] {
    if (!is_allocated(to, bytes) || !is_allocated(from, bytes)) return void(misuse("a copy", "live memory"));
    std::memcpy(on_host(to), on_host(from), bytes);
  });
}

}  // namespace

extern "C" {

int mock_count(const char* function) {
  const std::lock_guard lock(mutex);
  return counts[function];
}
void mock_pin(const void* address) { pinned.insert(address); }

int cuInit(unsigned) { return std::getenv("MOCK_INIT") ? std::stoi(std::getenv("MOCK_INIT")) : 0; }
int cuDriverGetVersion(int* version) { return *version = 12080, 0; }
int cuGetErrorString(int, const char** text) { return *text = "a mock error", 0; }
int cuDeviceGetCount(int* count) { return *count = 2, 0; }
int cuDeviceGet(int* device, int ordinal) { return *device = ordinal, 0; }
int cuDeviceGetName(char* name, int size, int device) {
  return std::snprintf(name, size, "Mock %d", device), 0;
}
int cuDeviceGetAttribute(int* value, int attribute, int) {
  REQUIRE(attribute == 75 || attribute == 76);
  return *value = attribute == 75 ? 8 : 6, 0;
}
int cuDevicePrimaryCtxRetain(int** context, int device) { return *context = &devices[device], 0; }
int cuCtxPushCurrent_v2(int* context) { return contexts[depth++] = *context, 0; }
int cuCtxPopCurrent_v2(int** context) {
  REQUIRE(depth > 0);
  return *context = &devices[contexts[--depth]], 0;
}

int cuDeviceGetDefaultMemPool(int** pool, int device) { return *pool = &devices[device], 0; }
int cuMemPoolSetAttribute(int* pool, int attribute, uint64_t* value) {
  REQUIRE(pool && attribute == 4 && *value > 0);
  return 0;
}
int cuMemPoolTrimTo(int*, size_t) { return 0; }
int cuMemAllocAsync(uintptr_t* address, size_t bytes, Stream* stream) {
  ENTER_ON(stream);
  REQUIRE(bytes > 0 && !stream->capture);
  if (bytes > kMemory - used) return 2;
  used += bytes;
  *address = reinterpret_cast<uintptr_t>(std::calloc(bytes, 1)) ^ kDeviceBit;
  return allocations[*address] = bytes, 0;
}
int cuMemFreeAsync(uintptr_t address, Stream* stream) {
  ENTER_ON(stream);
  REQUIRE(allocations.count(address) && !stream->capture);
  return enqueue(stream, [address] {
    used -= allocations.extract(address).mapped();
    std::free(on_host(address));
  });
}
int cuPointerGetAttributes(unsigned count, int* attributes, unsigned** answers, const void* address) {
  ENTER();
  REQUIRE(count == 1 && attributes[0] == 2);
  return *answers[0] = pinned.count(address), 0;
}
int cuMemcpyHtoDAsync_v2(uintptr_t to, const char* from, size_t bytes, Stream* stream) {
  ENTER_ON(stream);
  REQUIRE(is_allocated(to, bytes) && !stream->capture);
  if (pinned.count(from)) return enqueue(stream, [=] { std::memcpy(on_host(to), from, bytes); });
  return enqueue(stream,
                 [to, staged = std::string(from, bytes)] { staged.copy(on_host(to), staged.size()); });
}
int cuMemcpyDtoHAsync_v2(void* to, uintptr_t from, size_t bytes, Stream* stream) {
  ENTER_ON(stream);
  REQUIRE(is_allocated(from, bytes) && !stream->capture);
  return enqueue(stream, [=] { std::memcpy(to, on_host(from), bytes); });
}
int cuMemcpyDtoDAsync_v2(uintptr_t to, uintptr_t from, size_t bytes, Stream* stream) {
  ENTER_ON(stream);
  return copy(stream, to, from, bytes);
}

int cuStreamCreate(Stream** stream, unsigned flags) {
  ENTER();
  REQUIRE(flags == 1);
  return *stream = new Stream{contexts[depth - 1]}, 0;
}
int cuStreamSynchronize(Stream* stream) {
  ENTER_ON(stream);
  REQUIRE(!stream->capture);
  return run_until(stream, stream->given), 0;
}
int cuStreamWaitEvent(Stream* stream, Event* event, unsigned) {
  ENTER_ON(stream);
  return enqueue(stream, [mark = *event] { run_until(mark.stream, mark.position); });
}
int cuEventCreate(Event** event, unsigned) {
  ENTER();
  return *event = new Event, 0;
}
int cuEventDestroy_v2(Event* event) { return delete event, 0; }
int cuEventRecord(Event* event, Stream* stream) {
  ENTER_ON(stream);
  REQUIRE(!stream->capture);
  return *event = {stream, stream->given}, 0;
}
int cuEventSynchronize(Event* event) {
  ENTER_ON(event->stream);
  return run_until(event->stream, event->position), 0;
}

int cuModuleLoadDataEx(Module** module, const char* text, unsigned count, int* options, void** values) {
  ENTER();
  REQUIRE(std::strstr(text, ".target sm_86") && count == 2 && options[0] == 5 && options[1] == 6 &&
          values[1]);
  return *module = new Module{text}, 0;
}
int cuModuleUnload(Module* module) {
  ENTER();
  return delete module, 0;
}
int cuModuleGetFunction(Kernel** kernel, Module* module, const char* name) {
  ENTER();
  const std::string& text = module->text;
  const size_t entry = text.find(std::string(".entry ") + name + '(');
  REQUIRE(entry != std::string::npos);
  Kernel found{contexts[depth - 1],
               static_cast<unsigned>(std::strtoul(&text[text.find(".reqntid", entry) + 8], nullptr, 10))};
  for (size_t at = entry; (at = text.find(".param ", at + 1)) < text.find(')', entry);) ++found.parameters;
  return *kernel = &module->kernels.emplace_back(found), 0;
}
int cuLaunchKernel(Kernel* kernel, unsigned blocks, unsigned blocks_y, unsigned blocks_z, unsigned threads,
                   unsigned threads_y, unsigned threads_z, unsigned shared, Stream* stream,
                   uintptr_t** parameters, void** extra) {
  ENTER_ON(stream);
  REQUIRE(kernel->device == stream->device && threads == kernel->threads && blocks > 0);
  REQUIRE(blocks_y * blocks_z * threads_y * threads_z == 1 && shared == 0 && !extra);
  std::vector<uintptr_t> addresses;
  for (size_t i = 0; i < kernel->parameters; ++i) addresses.push_back(*parameters[i]);
  return enqueue(stream, [addresses] {
    for (const uintptr_t address : addresses) {
      if (!is_allocated(address, 0)) misuse("a kernel", "live memory");
    }
  });
}

int cuStreamBeginCapture_v2(Stream* stream, int mode) {
  ENTER_ON(stream);
  REQUIRE(mode == 1 && !stream->capture);
  return stream->capture = new Graph, 0;
}
int cuStreamEndCapture(Stream* stream, Graph** graph) {
  ENTER_ON(stream);
  REQUIRE(stream->capture);
  std::unique_ptr<Graph> captured(stream->capture);
  stream->capture = nullptr;
  if (std::getenv("MOCK_SPOIL_CAPTURE")) return *graph = nullptr, 901;
  return *graph = captured.release(), 0;
}
int cuGraphInstantiateWithFlags(Graph** instance, Graph* graph, unsigned long long) {
  ENTER();
  return *instance = new Graph(*graph), 0;
}
int cuGraphLaunch(Graph* instance, Stream* stream) {
  ENTER_ON(stream);
  for (const Work& work : instance->work) enqueue(stream, work);
  return 0;
}
int cuGraphDestroy(Graph* graph) { return delete graph, 0; }
int cuGraphExecDestroy(Graph* instance) { return delete instance, 0; }
}
