// The parts of XLA's CompileOptionsProto that Ferrule heeds, read from the protobuf wire format.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace ferrule::pjrt {

struct CompileOptions {
  int64_t replicas = 1;
  int64_t partitions = 1;
  /// The device of the first replica of the first partition.
  int64_t device = 0;
};

/// Throws InvalidArgument where the message is damaged.
CompileOptions parse_compile_options(std::string_view message);

/// A DeviceAssignmentProto of one device.
std::string serialise_device_assignment(int device);

}  // namespace ferrule::pjrt
