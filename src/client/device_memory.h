// Buffers over memory that is someone else's, and the reverse. A tensor in a device's memory holds an address
// there, which the host must not read.
#pragma once

#include "ferrule/client.h"

namespace ferrule::client {

/// On the client's first device. The elements must be complete, and stay until what reads them has ended.
Buffer view_device_memory(const Client& client, const Tensor& tensor);

/// The tensor keeps the memory of the buffer, which must be ready and row-major.
Tensor lend_device_memory(Buffer buffer);

}  // namespace ferrule::client
