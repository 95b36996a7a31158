// A GPU, as the rest of Ferrule sees it: memory, and one stream on which work runs in the order it was given.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "runtime/event.h"
#include "runtime/library_call.h"
#include "runtime/storage.h"

namespace ferrule::runtime::gpu {

struct KernelSource {
  /// Several kernels may share one module.
  std::shared_ptr<const std::string> ptx;
  std::string name;
  int parameter_count = 0;
  int64_t blocks = 1;
  int threads = 1;
  /// What the kernel does, for the simulator. The flag asks for its threads in the other order.
  std::function<void(std::span<void* const> parameters, bool backwards)> simulate;
};

/// Any thread may call these at any time. Unless one says otherwise it only puts work on the stream, and so
/// does running a call that one returns; such a call must not outlive the GPU. A failure is thrown as Error.
class Gpu : public std::enable_shared_from_this<Gpu> {
 public:
  virtual ~Gpu() = default;

  virtual const std::string& name() const = 0;
  /// As in 90 for 9.0.
  virtual int capability() const = 0;

  /// Device memory, which is released in the stream's order. Throws ResourceExhausted.
  virtual std::shared_ptr<Storage> allocate(int64_t bytes) = 0;
  /// The source may change as soon as this returns.
  virtual void upload(void* to, const void* from, int64_t bytes) = 0;
  virtual void copy(void* to, const void* from, int64_t bytes) = 0;
  /// Waits for the stream, and for the copy.
  virtual void download(void* to, const void* from, int64_t bytes) = 0;
  /// For memory whose contents are complete: waits only for the copy, which runs beside the stream.
  virtual void read(void* to, const void* from, int64_t bytes) = 0;
  /// Makes later work wait for what is now on a stream of someone else's.
  virtual void follow(intptr_t stream) = 0;
  /// Sets an event once the work so far is done, and only then lets go of `kept`.
  virtual void signal(EventPtr event, std::shared_ptr<const void> kept) = 0;

  virtual std::unique_ptr<LibraryCall> make_kernel(const KernelSource& source) = 0;
  /// Of "ferrule.matmul" or "ferrule.gpu_convolution": see libraries.h, also for `extents`.
  virtual std::unique_ptr<LibraryCall> make_library_call(const CallSpec& spec, const Dims& extents) = 0;
  /// Records, without running them, the copies and calls that `work` makes on this thread. The result takes
  /// no buffers, and repeats them on the same addresses.
  virtual std::unique_ptr<LibraryCall> record(const std::function<void()>& work) = 0;
};

/// The GPUs that the driver shows, or simulated ones where FERRULE_GPU is "simulator". `library_folders` are
/// searched for cuBLASLt and cuDNN. Throws, naming what is missing, where there is no driver or no GPU.
std::vector<std::shared_ptr<Gpu>> find_gpus(const std::vector<std::string>& library_folders);

/// Runs kernels and library calls on the processor, slowly, with `memory_bytes` of memory. Its addresses
/// cannot be used on the host. Every other launch runs backwards, beginning as `backwards` says.
std::shared_ptr<Gpu> make_simulator(int64_t memory_bytes, bool backwards = false);

}  // namespace ferrule::runtime::gpu
