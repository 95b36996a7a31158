// A GPU through NVIDIA's driver. It uses the primary context and the default pool, as PyTorch and XLA do, so
// they can share memory with it. There is one for each card, and it lasts as long as the process.
#include <algorithm>
#include <bit>
#include <condition_variable>
#include <cstdlib>
#include <deque>
#include <map>
#include <mutex>
#include <thread>

#include "base/calls/convolution.h"
#include "base/calls/matmul.h"
#include "base/type.h"
#include "runtime/gpu/cuda_driver.h"
#include "runtime/gpu/cuda_libraries.h"
#include "runtime/gpu/cuda_memory.h"
#include "runtime/gpu/gpu.h"

namespace ferrule::runtime::gpu {
namespace {

constexpr size_t kWorkspaceBytes = 128 << 20;
constexpr int64_t kSimulatedBytes = int64_t{1} << 30;

std::string_view setting(const char* name) {
  const char* text = std::getenv(name);
  return text ? text : "";
}

class CudaGpu final : public Gpu {
 public:
  explicit CudaGpu(int ordinal) {
    cuda_.device(&device_, ordinal);
    char name[256] = {};
    cuda_.device_name(name, sizeof name - 1, device_);
    name_ = name;
    int major = 0;
    cuda_.device_attribute(&major, Driver::CapabilityMajor, device_);
    cuda_.device_attribute(&capability_, Driver::CapabilityMinor, device_);
    capability_ += 10 * major;
  }

  const std::string& name() const override { return name_; }
  int capability() const override { return capability_; }

  std::shared_ptr<Storage> allocate(int64_t bytes) override {
    const Turn turn(*this);
    void* address = allocate_in_turn(bytes);
    return std::make_shared<Storage>(
        address, [this, address] { quietly([&] { memory_->release(address); }); }, Storage::Access::Write);
  }

  void upload(void* to, const void* from, int64_t bytes) override {
    if (bytes == 0) return;
    const Turn turn(*this);
    cuda_.upload(to, from, bytes, stream_);
    // The driver stages ordinary memory before it returns, but reads memory that it knows in the stream's
    // order.
    int attribute = Driver::kPointerMemoryType;
    unsigned memory_type = 0;
    void* answer = &memory_type;
    cuda_.describe_pointer(1, &attribute, &answer, from);
    if (memory_type != 0) cuda_.wait_for_stream(stream_);
  }

  void copy(void* to, const void* from, int64_t bytes) override {
    if (const Turn turn(*this); bytes > 0) cuda_.copy(to, from, bytes, current_stream_);
  }

  void download(void* to, const void* from, int64_t bytes) override { fetch(to, from, bytes, stream_); }
  void read(void* to, const void* from, int64_t bytes) override { fetch(to, from, bytes, reading_stream_); }

  void follow(intptr_t stream) override {
    const Turn turn(*this);
    void* reached = nullptr;
    cuda_.create_event(&reached, Driver::kUntimedEvent);
    const std::unique_ptr<void, int (*)(void*)> owned(reached, cuda_.destroy_event.call);
    cuda_.record_event(reached, std::bit_cast<void*>(stream));
    cuda_.make_stream_wait(stream_, reached, 0);
  }

  void signal(EventPtr event, std::shared_ptr<const void> kept) override {
    const Turn turn(*this);
    const std::lock_guard lock(marks_mutex_);
    if (spare_events_.empty()) {
      void* created = nullptr;
      cuda_.create_event(&created, Driver::kUntimedEvent);
      spare_events_.push_back(created);
    }
    cuda_.record_event(spare_events_.back(), stream_);
    marks_.push_back({spare_events_.back(), std::move(event), std::move(kept)});
    spare_events_.pop_back();
    has_marks_.notify_one();
  }

  std::unique_ptr<LibraryCall> make_kernel(const KernelSource& source) override {
    const Turn turn(*this);
    const std::shared_ptr<void> module = load(*source.ptx);
    void* function = nullptr;
    cuda_.find_kernel(&function, module.get(), source.name.c_str());
    return std::make_unique<Call>(
        *this, [this, module, function, count = source.parameter_count, blocks = source.blocks,
                threads = source.threads](void* const* buffers, void* stream) {
          parameters_.resize(count);
          for (int i = 0; i < count; ++i) parameters_[i] = const_cast<void**>(&buffers[i]);
          cuda_.launch(function, blocks, 1, 1, threads, 1, 1, 0, stream, parameters_.data(), nullptr);
        });
  }

  std::unique_ptr<LibraryCall> make_library_call(const CallSpec& spec, const Dims& extents) override {
    const Turn turn(*this);
    // Calls run one after another, so one workspace serves all.
    if (!workspace_.address) workspace_ = {allocate_in_turn(kWorkspaceBytes), kWorkspaceBytes};
    const bool allows_tf32 = setting("FERRULE_GPU_TF32") == "1";
    if (spec.target == MatmulSpec::kTarget) {
      if (!cublas_) cublas_ = open_cublas(workspace_, allows_tf32, capability_);
      return std::make_unique<Call>(*this, cublas_(describe_products(spec, extents)));
    }
    if (!cudnn_) cudnn_ = open_cudnn(workspace_, allows_tf32, capability_);
    return std::make_unique<Call>(*this, cudnn_(describe_convolution(spec, extents)));
  }

  std::unique_ptr<LibraryCall> record(const std::function<void()>& work) override {
    const Turn turn(*this);
    cuda_.begin_capture(recording_stream_, Driver::kCaptureThisThread);
    current_stream_ = recording_stream_;
    const Outcome failure = outcome_of(work);
    current_stream_ = stream_;
    void* graph = nullptr;
    const int status = cuda_.end_capture.call(recording_stream_, &graph);
    const std::unique_ptr<void, int (*)(void*)> owned(graph, cuda_.destroy_graph.call);
    if (failure) throw Error(*failure);
    if (status != 0) throw cuda_.error(cuda_.end_capture.name, status);
    void* created = nullptr;
    cuda_.instantiate_graph(&created, graph, 0);
    // The driver lets a launch that is under way finish.
    const std::shared_ptr<void> instance(
        created, [this](void* old) { quietly([&] { cuda_.destroy_instance(old); }); });
    return std::make_unique<Call>(
        *this, [this, instance](void* const*, void* stream) { cuda_.launch_graph(instance.get(), stream); });
  }

 private:
  /// Makes the context current for a scope, and starts the GPU the first time.
  class Context {
   public:
    explicit Context(CudaGpu& gpu) : cuda_(gpu.cuda_) {
      std::call_once(gpu.started_, &CudaGpu::start, &gpu);
      cuda_.push_context(gpu.context_);
    }
    Context(const Context&) = delete;
    Context& operator=(const Context&) = delete;
    ~Context() {
      void* popped = nullptr;
      cuda_.pop_context.call(&popped);
    }

   private:
    const Driver& cuda_;
  };

  /// Also keeps other threads off the stream, so that nothing lands among the kernels of one library call.
  struct Turn {
    explicit Turn(CudaGpu& gpu) : context(gpu), lock(gpu.mutex_) {}

    Context context;
    std::lock_guard<std::recursive_mutex> lock;
  };

  class Call final : public LibraryCall {
   public:
    Call(CudaGpu& gpu, Enqueue enqueue) : gpu_(gpu), enqueue_(std::move(enqueue)) {}

    void run(void* const* buffers) const override {
      const Turn turn(gpu_);
      enqueue_(buffers, gpu_.current_stream_);
    }

   private:
    CudaGpu& gpu_;
    Enqueue enqueue_;
  };

  struct Mark {
    void* reached = nullptr;
    EventPtr event;
    std::shared_ptr<const void> kept;
  };

  /// A context takes hundreds of megabytes, so a GPU that is never used gets none.
  void start() {
    cuda_.retain_context(&context_, device_);
    cuda_.push_context(context_);
    const Outcome failure = outcome_of([&] {
      for (void** stream : {&stream_, &reading_stream_, &recording_stream_})
        cuda_.create_stream(stream, Driver::kNonBlockingStream);
      current_stream_ = stream_;
      memory_ = open_memory(device_, stream_);
      std::thread([this] { watch_marks(); }).detach();
    });
    void* popped = nullptr;
    cuda_.pop_context.call(&popped);
    if (failure) throw Error(*failure);
  }

  /// For releasing, which has nobody to tell: a failure here is one that the next wait reports, or the
  /// process's exit.
  template <typename Work>
  void quietly(const Work& work) noexcept {
    outcome_of([&] {
      const Turn turn(*this);
      work();
    });
  }

  void* allocate_in_turn(int64_t bytes) {
    // An atomic update of a narrow element works on the whole word around it.
    const size_t size = std::max<int64_t>(ceil_div(bytes, 4), 1) * 4;
    void* address = memory_->allocate(size);
    if (!address) {
      memory_->trim();
      address = memory_->allocate(size);
    }
    if (!address) fail(Code::ResourceExhausted, name_, " is out of memory: ", bytes, " bytes were asked for");
    return address;
  }

  /// `stream` is read only once the GPU has started.
  void fetch(void* to, const void* from, int64_t bytes, void* const& stream) {
    const Context context(*this);
    if (bytes > 0) cuda_.download(to, from, bytes, stream);
    cuda_.wait_for_stream(stream);
  }

  /// The driver keeps what it compiles in its cache on disk. Programs with equal kernels share a module too.
  std::shared_ptr<void> load(const std::string& ptx) {
    if (const auto known = modules_.find(ptx); known != modules_.end()) {
      if (std::shared_ptr<void> module = known->second.lock()) return module;
    }
    char log[4096] = {};
    int options[] = {Driver::JitErrorLog, Driver::JitErrorLogSize};
    void* values[] = {log, reinterpret_cast<void*>(sizeof log - 1)};  // NOLINT(performance-no-int-to-ptr)
    void* loaded = nullptr;
    if (const int status = cuda_.load_module.call(&loaded, ptx.c_str(), 2, options, values); status != 0) {
      const Error error = cuda_.error(cuda_.load_module.name, status);
      fail(error.code(), error.what(), ' ', log);
    }
    const std::shared_ptr<void> module(loaded, [this](void* old) {
      quietly([&] {
        std::erase_if(modules_, [](const auto& entry) { return entry.second.expired(); });
        cuda_.wait_for_stream(stream_);
        cuda_.unload_module(old);
      });
    });
    modules_[ptx] = module;
    return module;
  }

  [[noreturn]] void watch_marks() {
    for (;;) {
      std::unique_lock lock(marks_mutex_);
      has_marks_.wait(lock, [&] { return !marks_.empty(); });
      const Mark mark = std::move(marks_.front());
      marks_.pop_front();
      lock.unlock();
      Outcome outcome = outcome_of([&] {
        const Context context(*this);
        cuda_.wait_for_event(mark.reached);
      });
      outcome_of([&] {
        mark.event->set(std::move(outcome));
        const std::lock_guard returning(marks_mutex_);
        spare_events_.push_back(mark.reached);
      });
    }
  }

  const Driver& cuda_ = Driver::instance();
  int device_ = 0;
  std::string name_;
  int capability_ = 0;

  std::once_flag started_;
  void* context_ = nullptr;
  void* stream_ = nullptr;
  void* reading_stream_ = nullptr;
  void* recording_stream_ = nullptr;

  /// Guards the rest of this group.
  std::recursive_mutex mutex_;
  std::unique_ptr<CudaMemory> memory_;
  void* current_stream_ = nullptr;
  std::vector<void*> parameters_;
  std::map<std::string, std::weak_ptr<void>> modules_;
  DeviceWorkspace workspace_;
  std::function<Enqueue(const Products&)> cublas_;
  std::function<Enqueue(const Convolution&)> cudnn_;

  std::mutex marks_mutex_;
  std::condition_variable has_marks_;
  std::deque<Mark> marks_;
  std::vector<void*> spare_events_;
};

std::vector<std::shared_ptr<Gpu>> open_gpus() {
  std::vector<std::shared_ptr<Gpu>> gpus;
  for (int ordinal = 0; ordinal < Driver::instance().device_count; ++ordinal)
    gpus.push_back(std::make_shared<CudaGpu>(ordinal));
  return gpus;
}

}  // namespace

std::vector<std::shared_ptr<Gpu>> find_gpus(const std::vector<std::string>& library_folders) {
  const std::string_view choice = setting("FERRULE_GPU");
  if (choice == "simulator") return {make_simulator(kSimulatedBytes)};
  if (!choice.empty())
    fail(Code::InvalidArgument, "FERRULE_GPU is '", choice, "', but may only be 'simulator'");
  NvidiaLibrary::search_also(library_folders);
  static const auto& gpus = *new auto(open_gpus());
  return gpus;
}

}  // namespace ferrule::runtime::gpu
