// Arrays on a GPU: how they get there, and back. Whatever these return is defined by work that is on the
// stream.
#pragma once

#include "runtime/buffer.h"
#include "runtime/gpu/gpu.h"

namespace ferrule::runtime::gpu {

/// What kernels and libraries expect of an array's address.
inline constexpr uintptr_t kAlignment = 16;

Contents make_uninitialised(Gpu& gpu, int64_t bytes);
/// Strides are in bytes. The source may change as soon as this returns.
Contents upload_array(Gpu& gpu, const Type& type, const void* from, const Dims& strides);
/// For an array that is defined.
void read_array(Gpu& gpu, const Type& type, void* to, const Dims& strides, const void* from);

/// Uses someone else's device memory in place, or a copy where it is not aligned. `release` runs once the GPU
/// is done with it. `stream`, unless it is 0, is the one whose work defines the elements.
Contents view_array(Gpu& gpu, const void* data, int64_t bytes, intptr_t stream,
                    std::function<void()> release);

/// An array of so many bytes that begins as the buffer does. The rest of it may be anything.
Contents resize_array(Gpu& gpu, Buffer& buffer, int64_t bytes);

/// Null stands for the host. A copy that leaves its GPU waits for the elements, and passes through the host.
Contents copy_array(Buffer& buffer, Gpu* from, Gpu* to);

}  // namespace ferrule::runtime::gpu
