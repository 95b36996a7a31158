#pragma once

#include <map>

#include "embedded/description.h"

namespace ferrule::emit {

class WeightsFile {
 public:
  /// Returns its offset. An array that is there already is not added again.
  int64_t add(const Tensor& array);
  /// Writes the header into the bytes, and returns it.
  embedded::WeightsHeader finish();
  const std::string& bytes() const { return bytes_; }

 private:
  std::string bytes_ = std::string(embedded::kWeightAlignment, '\0');
  std::map<std::pair<const std::byte*, int64_t>, int64_t> offsets_;
};

}  // namespace ferrule::emit
