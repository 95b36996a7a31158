// The plugin and device that a model runs on.
#pragma once

#include "ferrule/client.h"
#include "ferrule/model.h"

namespace ferrule::model {

ClientOptions client_options(const LoadOptions& options);

/// Throws where the plugin or the device cannot be used.
Client open_client(const LoadOptions& options);

}  // namespace ferrule::model
