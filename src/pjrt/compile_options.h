// The parts of XLA's CompileOptionsProto that Ferrule heeds, and the messages that it sends back.
#pragma once

#include <string>
#include <string_view>

#include "base/json.h"
#include "compiler/compile.h"
#include "compiler/tiling.h"
#include "runtime/collective/team.h"

namespace ferrule::pjrt {

struct CompileOptions {
  compiler::DeviceOptions devices;
  /// `assignment[replica][partition]` is a device id. Empty where there is none, or an empty one.
  std::vector<Dims> assignment;
  /// Where a program for one device runs if it has no assignment and the call names no device.
  int64_t device_ordinal = 0;
  /// The override `ferrule_group_key`, or empty. `ferrule_group_size` is the number of devices in all.
  std::string group_key;
  /// The override `ferrule_collective_timeout`, or else FERRULE_COLLECTIVE_TIMEOUT.
  runtime::Seconds timeout{};
  /// The debug option `xla_cpu_ftz` is false, as under JAX's `jax_cpu_flush_subnormals=False`.
  bool keeps_denormals = false;
};

/// Throws InvalidArgument where the message is damaged or contradicts itself.
CompileOptions parse_compile_options(std::string_view message);

/// The message's overrides, each with the type that it was given.
Json::Object list_overrides(std::string_view message);

/// FERRULE_COLLECTIVE_TIMEOUT, or else five minutes. Throws InvalidArgument.
runtime::Seconds default_timeout();
/// FERRULE_HEARTBEAT_TIMEOUT, or else half a minute. Throws InvalidArgument.
runtime::Seconds heartbeat_timeout();

/// A DeviceAssignmentProto, of no bytes where there is no assignment.
std::string serialise_device_assignment(const std::vector<Dims>& assignment);

/// An OpSharding.
std::string serialise_sharding(const compiler::Tiling& tiling);

}  // namespace ferrule::pjrt
