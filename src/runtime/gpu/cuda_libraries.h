// cuBLASLt and cuDNN, for one GPU. Their context must be current in every call, and one call runs at a time.
#pragma once

#include <functional>

#include "runtime/gpu/libraries.h"

namespace ferrule::runtime::gpu {

/// Device memory that a call may use while it runs.
struct DeviceWorkspace {
  void* address = nullptr;
  size_t bytes = 0;
};

using Enqueue = std::function<void(void* const* buffers, void* stream)>;

/// Each function holds a handle of its library, and makes calls that share it.
std::function<Enqueue(const Products&)> open_cublas(DeviceWorkspace workspace, bool allows_tf32,
                                                    int capability);
std::function<Enqueue(const Convolution&)> open_cudnn(DeviceWorkspace workspace, bool allows_tf32,
                                                      int capability);

}  // namespace ferrule::runtime::gpu
