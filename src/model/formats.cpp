#include "model/formats.h"

#include "base/error.h"

namespace ferrule::model {

Opened open_model(const Bytes& file, const LoadOptions& /*options*/) {
  if (file.view.empty()) fail(Code::DataLoss, "the file is empty");
  fail(Code::InvalidArgument, "not a model, or one that is truncated or damaged at its start");
}

}  // namespace ferrule::model
