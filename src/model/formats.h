// Gives what a file holds to the back end that runs it.
#pragma once

#include <memory>

#include "model/backend.h"

namespace ferrule::model {

struct Opened {
  Model::Format format;
  std::unique_ptr<Backend> backend;
};

Opened open_model(const formats::InputFile& file, const LoadOptions& options);

}  // namespace ferrule::model
