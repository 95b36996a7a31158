// Tells what a file is by its contents, and gives it to the back end that reads it.
#pragma once

#include <memory>

#include "model/backend.h"

namespace ferrule::model {

struct Opened {
  Model::Format format;
  std::unique_ptr<Backend> backend;
};

Opened open_model(const Bytes& file, const LoadOptions& options);

}  // namespace ferrule::model
