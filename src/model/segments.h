// Runs the segments of a partitioned host program on a PJRT plugin, specialising each on first use.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "aten/convert.h"

namespace ferrule::model {

/// What a host interpreter needs of the accelerator. Any number of threads may call it at once. It is
/// abstract so that the library that holds libtorch links none of the rest.
class Segments {
 public:
  virtual ~Segments() = default;

  /// Gives a weight its data, which must stay as it is until this is called again for it.
  virtual void set_weight(int64_t index, aten::Strided data) = 0;
  /// Returns nothing where the segment's region must run on the host instead. Tensor arguments are read in
  /// place and not kept; tensor results are new, distinct and writable.
  virtual std::optional<std::vector<aten::Datum>> run(int64_t segment,
                                                      std::span<const aten::Datum> arguments) = 0;
};

}  // namespace ferrule::model
