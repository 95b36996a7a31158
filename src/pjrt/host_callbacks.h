// A program's sends and receives, served by the callbacks that the host passes to Execute.
#pragma once

#include "pjrt/api.h"
#include "runtime/host_transfer.h"

namespace ferrule::pjrt {

/// Refers to the host's lists, so it must not outlive the call.
class HostCallbacks : public runtime::HostChannels {
 public:
  /// For the device of one list of arguments.
  HostCallbacks(const ExecuteOptions& options, size_t list, const Device& device);

  void send(int64_t channel, std::span<const std::byte> data) override;
  void receive(int64_t channel, std::span<std::byte> data) override;
  int local_device() const override { return local_device_; }

 private:
  int local_device_;
  Span<SendCallback> sends_{};
  Span<RecvCallback> recvs_{};
};

}  // namespace ferrule::pjrt
