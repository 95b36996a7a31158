#pragma once

#include <string>
#include <vector>

#include "client/direct_call.h"

namespace ferrule::client {

/// Ferrule's own compiler, for a model's C library. pjrt/direct.h describes the functions.
class LibraryMaker {
 public:
  LibraryMaker(std::string triple, std::string cpu);

  /// As LLVM names them.
  const std::string& triple() const { return chosen_triple_; }
  const std::string& cpu() const { return chosen_cpu_; }
  int64_t panel_width() const { return panel_width_; }

  std::string make(const std::string& name, const std::string& interface,
                   const std::vector<std::string>& programs) const;

 private:
  const Client client_;
  const pjrt::DirectExtension* const extension_ = direct_extension(client_);
  const std::string triple_;
  const std::string cpu_;
  std::string chosen_triple_;
  std::string chosen_cpu_;
  int64_t panel_width_ = 0;
};

}  // namespace ferrule::client
