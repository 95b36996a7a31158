#include "engine/accelerator.h"

#include "base/error.h"

namespace ferrule::engine {

ClientOptions client_options(const LoadOptions& options, bool shares_threads) {
  // Each caller runs its own call, so that threads do not queue for the device's.
  return {
      .plugin = options.plugin,
      .ferrule_options = {
          {"inline_execution", int64_t{1}}, {"openmp", int64_t{shares_threads}}, {"device", options.device}}};
}

Client open_client(const LoadOptions& options) {
  Client client(client_options(options));
  if (!options.device.empty() && !client.platform().starts_with("ferrule")) {
    fail(Code::InvalidArgument, "only Ferrule's own plugin takes a device, but ", options.plugin,
         " was given '", options.device, '\'');
  }
  return client;
}

Accelerator::Accelerator(ClientOptions options, std::vector<Tensor> weights, bool is_sole_owner,
                         bool has_arguments)
    : options_(std::move(options)),
      weights_(std::move(weights), is_sole_owner),
      has_arguments_(has_arguments) {}

const Client& Accelerator::client() {
  if (has_client_) return *client_;
  const std::lock_guard turn(making_);
  if (!client_) client_ = std::make_unique<Client>(options_);
  has_client_ = true;
  return *client_;
}

}  // namespace ferrule::engine
