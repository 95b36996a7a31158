#include "model/target.h"

#include "base/error.h"

namespace ferrule::model {

ClientOptions client_options(const LoadOptions& options) {
  // Each caller runs its own call, so that threads do not queue for the device's.
  return {.plugin = options.plugin,
          .ferrule_options = {{"inline_execution", int64_t{1}}, {"device", options.device}}};
}

Client open_client(const LoadOptions& options) {
  Client client(client_options(options));
  if (!options.device.empty() && !client.platform().starts_with("ferrule")) {
    fail(Code::InvalidArgument, "only Ferrule's own plugin takes a device, but ", options.plugin,
         " was given '", options.device, '\'');
  }
  return client;
}

}  // namespace ferrule::model
