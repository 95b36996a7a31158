// The ops that the options keep on the host.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "aten/partition.h"

namespace ferrule::aten {

class Forced {
 public:
  /// Throws InvalidArgument for a name that neither the program, its surroundings nor the converters know.
  Forced(const Program& program, const PartitionOptions& options, const Surroundings& surroundings);

  /// Empty unless an option names the op or a module that it runs in.
  std::string reason(const Op& op) const;

 private:
  /// Each name, and the reason that it gives.
  std::vector<std::pair<std::string, std::string>> ops_;
  std::vector<std::string> modules_;
};

}  // namespace ferrule::aten
