// StableHLO's `send` and `recv` between a running program and its host.
#pragma once

#include <cstddef>
#include <span>

#include "base/calls/spec.h"

namespace ferrule::runtime {

/// The host's end of one execution's channels. Both functions block until done and may throw Error.
class HostChannels {
 public:
  virtual ~HostChannels() = default;
  virtual void send(int64_t channel, std::span<const std::byte> data) = 0;
  virtual void receive(int64_t channel, std::span<std::byte> data) = 0;
  /// The place of the device among those of this process.
  virtual int local_device() const { return 0; }
};

bool is_host_transfer(const CallSpec& spec);
/// Does what HostTransferSpec says. `buffers` holds the operands and then the results.
void transfer(const CallSpec& spec, void* const* buffers, HostChannels& host);

}  // namespace ferrule::runtime
