// The part of the CUDA driver's API that Ferrule uses. Handles and device addresses are plain pointers here.
#pragma once

#include <cstddef>

#include "base/error.h"
#include "runtime/gpu/nvidia_library.h"

namespace ferrule::runtime::gpu {

class Driver {
 public:
  /// Throws FailedPrecondition where there is no driver, or it cannot start, or it finds no GPU.
  static const Driver& instance();

  enum : int { OutOfMemory = 2, NoDevice = 100 };
  enum : int { CapabilityMajor = 75, CapabilityMinor = 76, HasMemoryPools = 115 };
  enum : int { JitErrorLog = 5, JitErrorLogSize = 6 };
  static constexpr int kPoolReleaseThreshold = 4;
  static constexpr int kPointerMemoryType = 2;
  static constexpr int kCaptureThisThread = 1;
  static constexpr unsigned kNonBlockingStream = 1;
  static constexpr unsigned kUntimedEvent = 2;

  /// Calling it throws where it fails; `call` returns the status instead.
  template <typename... Parameters>
  struct Function : NvidiaLibrary::Function<Parameters...> {
    using NvidiaLibrary::Function<Parameters...>::Function;

    void operator()(Parameters... arguments) const {
      if (const int status = this->call(arguments...); status != 0)
        throw instance().error(this->name, status);
    }
  };

  Error error(const char* function, int status) const;

  const NvidiaLibrary library{
      {"libcuda.so.1"}, "NVIDIA's driver to use a GPU", "install the driver, or use the CPU"};
  const Function<unsigned> init{library, "cuInit"};
  const Function<int, const char**> error_string{library, "cuGetErrorString"};
  const Function<int*> get_version{library, "cuDriverGetVersion"};
  const Function<int*> count_devices{library, "cuDeviceGetCount"};
  const Function<int*, int> device{library, "cuDeviceGet"};
  const Function<char*, int, int> device_name{library, "cuDeviceGetName"};
  const Function<int*, int, int> device_attribute{library, "cuDeviceGetAttribute"};
  const Function<void**, int> retain_context{library, "cuDevicePrimaryCtxRetain"};
  const Function<void*> push_context{library, "cuCtxPushCurrent_v2"};
  const Function<void**> pop_context{library, "cuCtxPopCurrent_v2"};

  const Function<void**, int> default_pool{library, "cuDeviceGetDefaultMemPool"};
  const Function<void*, int, void*> set_pool_attribute{library, "cuMemPoolSetAttribute"};
  const Function<void*, size_t> trim_pool{library, "cuMemPoolTrimTo"};
  const Function<void**, size_t, void*> allocate{library, "cuMemAllocAsync"};
  const Function<void*, void*> release{library, "cuMemFreeAsync"};
  const Function<void**, size_t> allocate_unpooled{library, "cuMemAlloc_v2"};
  const Function<void*> release_unpooled{library, "cuMemFree_v2"};
  const Function<unsigned, int*, void**, const void*> describe_pointer{library, "cuPointerGetAttributes"};
  const Function<void*, const void*, size_t, void*> upload{library, "cuMemcpyHtoDAsync_v2"};
  const Function<void*, const void*, size_t, void*> download{library, "cuMemcpyDtoHAsync_v2"};
  const Function<void*, const void*, size_t, void*> copy{library, "cuMemcpyDtoDAsync_v2"};

  const Function<void**, unsigned> create_stream{library, "cuStreamCreate"};
  const Function<void*> wait_for_stream{library, "cuStreamSynchronize"};
  const Function<void*, void*, unsigned> make_stream_wait{library, "cuStreamWaitEvent"};
  const Function<void**, unsigned> create_event{library, "cuEventCreate"};
  const Function<void*> destroy_event{library, "cuEventDestroy_v2"};
  const Function<void*, void*> record_event{library, "cuEventRecord"};
  const Function<void*> wait_for_event{library, "cuEventSynchronize"};

  const Function<void**, const void*, unsigned, int*, void**> load_module{library, "cuModuleLoadDataEx"};
  const Function<void*> unload_module{library, "cuModuleUnload"};
  const Function<void**, void*, const char*> find_kernel{library, "cuModuleGetFunction"};
  const Function<void*, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, void*, void**,
                 void**>
      launch{library, "cuLaunchKernel"};

  const Function<void*, int> begin_capture{library, "cuStreamBeginCapture_v2"};
  const Function<void*, void**> end_capture{library, "cuStreamEndCapture"};
  const Function<void**, void*, unsigned long long> instantiate_graph{library, "cuGraphInstantiateWithFlags"};
  const Function<void*, void*> launch_graph{library, "cuGraphLaunch"};
  const Function<void*> destroy_graph{library, "cuGraphDestroy"};
  const Function<void*> destroy_instance{library, "cuGraphExecDestroy"};

  /// Of the latest CUDA that it supports, as in 12080 for 12.8.
  int version = 0;
  int device_count = 0;

 private:
  Driver();
};

}  // namespace ferrule::runtime::gpu
