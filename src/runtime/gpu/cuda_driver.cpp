#include "runtime/gpu/cuda_driver.h"

namespace ferrule::runtime::gpu {

Driver::Driver() {
  const int status = init.call(0);
  if (status != 0 && status != NoDevice)
    fail(Code::FailedPrecondition, "NVIDIA's driver cannot start: ", error(init.name, status).what());
  get_version.call(&version);
  if (status == 0) count_devices.call(&device_count);
  if (device_count == 0)
    fail(Code::FailedPrecondition, "NVIDIA's driver finds no GPU; check nvidia-smi and CUDA_VISIBLE_DEVICES");
}

const Driver& Driver::instance() {
  // Never destroyed: buffers may be released while the process exits.
  static const Driver& driver = *new Driver;
  return driver;
}

Error Driver::error(const char* function, int status) const {
  const char* text = nullptr;
  error_string.call(status, &text);
  return {status == OutOfMemory ? Code::ResourceExhausted : Code::Internal,
          cat(function, " failed: ", text ? text : "unknown error", " (", status, ')')};
}

}  // namespace ferrule::runtime::gpu
