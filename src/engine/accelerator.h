// The plugin and device that a model runs on, and the weights that it keeps there.
#pragma once

#include <atomic>
#include <memory>
#include <vector>

#include "base/fork.h"
#include "client/direct_call.h"
#include "engine/residents.h"
#include "engine/weight_store.h"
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
  /// The weights are Ferrule's own, as in a WeightStore. With `has_arguments`, the tensors that segments take
  /// and return are in the device's memory.
  Accelerator(ClientOptions options, std::vector<Tensor> weights, bool is_sole_owner = true,
              bool has_arguments = false);

  const Client& client();
  WeightStore& weights() { return weights_; }
  const WeightStore& weights() const { return weights_; }
  bool has_arguments() const { return has_arguments_; }
  /// Null unless this is Ferrule's code for processors, working on host memory. Only that takes weights in
  /// panels.
  const pjrt::DirectExtension* native() {
    return has_arguments_ ? nullptr : client::direct_extension(client());
  }
  bool is_gpu() { return client().platform() == "ferrule_gpu"; }
  /// Whether it follows run-time sizes, and writes to arguments in place.
  bool is_ferrule() { return native() || is_gpu(); }
  Residents& residents() { return residents_; }

 private:
  const ClientOptions options_;
  WeightStore weights_;
  Residents residents_;
  const bool has_arguments_;
  TurnMutex making_;
  std::atomic<bool> has_client_ = false;
  std::unique_ptr<Client> client_;
};

}  // namespace ferrule::engine
