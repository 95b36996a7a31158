#include "pjrt/compile_options.h"

#include <algorithm>

#include "base/error.h"

namespace ferrule::pjrt {
namespace {

// Field numbers of CompileOptionsProto, ExecutableBuildOptionsProto and DeviceAssignmentProto.
constexpr int kBuildOptions = 3;
constexpr int kDeviceOrdinal = 1;
constexpr int kReplicas = 4;
constexpr int kPartitions = 5;
constexpr int kDeviceAssignment = 9;
constexpr int kReplicaCount = 1;
constexpr int kPartitionCount = 2;
constexpr int kPartitionDevices = 3;
constexpr int kReplicaDeviceIds = 1;

enum WireType { Varint = 0, Fixed64 = 1, Delimited = 2, Fixed32 = 5 };

[[noreturn]] void fail_damaged() { fail(Code::InvalidArgument, "the compile options are damaged"); }

std::string_view take(std::string_view& rest, uint64_t size) {
  if (size > rest.size()) fail_damaged();
  const std::string_view taken = rest.substr(0, size);
  rest.remove_prefix(size);
  return taken;
}

uint64_t take_varint(std::string_view& rest) {
  uint64_t value = 0;
  for (int shift = 0; shift < 64; shift += 7) {
    const auto byte = static_cast<uint8_t>(take(rest, 1)[0]);
    value |= uint64_t{byte & 0x7fU} << shift;
    if (byte < 0x80) return value;
  }
  fail_damaged();
}

/// The bytes of the first field with this number, or none. Those of an integer, packed or not, begin with
/// its varint.
std::string_view field(std::string_view message, uint64_t number) {
  while (!message.empty()) {
    const uint64_t tag = take_varint(message);
    std::string_view value = message;
    switch (tag & 7) {
      case Varint: take_varint(message); break;
      case Fixed64: take(message, 8); break;
      case Fixed32: take(message, 4); break;
      case Delimited: value = take(message, take_varint(message)); break;
      default: fail_damaged();
    }
    if (tag >> 3 == number) return value;
  }
  return {};
}

int64_t integer(std::string_view message, uint64_t number) {
  std::string_view value = field(message, number);
  return value.empty() ? 0 : static_cast<int64_t>(take_varint(value));
}

std::string varint(uint64_t value) {
  std::string bytes;
  for (; value >= 0x80; value >>= 7) bytes += static_cast<char>(value | 0x80);
  return bytes + static_cast<char>(value);
}

std::string integer_field(int number, uint64_t value) { return varint(number << 3 | Varint) + varint(value); }

std::string delimited_field(int number, const std::string& bytes) {
  return varint(number << 3 | Delimited) + varint(bytes.size()) + bytes;
}

}  // namespace

CompileOptions parse_compile_options(std::string_view message) {
  const std::string_view build = field(message, kBuildOptions);
  const std::string_view first_partition = field(field(build, kDeviceAssignment), kPartitionDevices);
  return {.replicas = std::max<int64_t>(1, integer(build, kReplicas)),
          .partitions = std::max<int64_t>(1, integer(build, kPartitions)),
          .device = first_partition.empty() ? std::max<int64_t>(0, integer(build, kDeviceOrdinal))
                                            : integer(first_partition, kReplicaDeviceIds)};
}

std::string serialise_device_assignment(int device) {
  return integer_field(kReplicaCount, 1) + integer_field(kPartitionCount, 1) +
         delimited_field(kPartitionDevices, delimited_field(kReplicaDeviceIds, varint(device)));
}

}  // namespace ferrule::pjrt
