// The plugin and device that a model runs on, and the weights that it keeps there.
#pragma once

#include <atomic>
#include <memory>
#include <vector>

#include "base/fork.h"
#include "ferrule/client.h"
#include "ferrule/model.h"

namespace ferrule::engine {

/// With `shares_threads`, parallel loops run on PyTorch's threads.
ClientOptions client_options(const LoadOptions& options, bool shares_threads = false);

/// Throws where the plugin or the device cannot be used.
Client open_client(const LoadOptions& options);

/// Loads the plugin when it is first needed. Any number of threads may use it at once.
class Accelerator {
 public:
  /// The weights are Ferrule's own, and never change. With `has_arguments`, the tensors that segments take
  /// and return are in the device's memory.
  Accelerator(ClientOptions options, std::vector<Tensor> weights, bool has_arguments = false);

  const Client& client();
  /// All variants of all segments share the buffer, so the plugin packs the weight once.
  const Buffer& weight(size_t index);
  bool has_arguments() const { return has_arguments_; }
  /// Whether a program at some capacity does only the work of its run-time sizes.
  bool follows_sizes() { return client().platform() == "ferrule"; }

 private:
  const ClientOptions options_;
  const std::vector<Tensor> weights_;
  const bool has_arguments_;
  TurnMutex making_;
  std::atomic<bool> has_client_ = false;
  std::unique_ptr<Client> client_;
  std::vector<std::unique_ptr<Buffer>> buffers_;
};

}  // namespace ferrule::engine
