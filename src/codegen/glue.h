// The object that joins a model's code to the runtime of its C library. This header needs no LLVM.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "base/target.h"

namespace ferrule::codegen {

struct Glue {
  /// By symbol. They are aligned for any scalar.
  std::map<std::string, std::string> bytes;
  /// By symbol, the names of functions, or empty ones for null.
  std::map<std::string, std::vector<std::string>> tables;

  /// `int caller(model, [sizes], arguments..., results..., error)`, which takes only pointers, calls
  /// `int callee(model, sizes, arguments, results, error)`.
  std::string caller;
  std::string callee;
  bool takes_sizes = false;
  int arguments = 0;
  int results = 0;
};

std::string compile_glue(const Glue& glue, const Target& target);

}  // namespace ferrule::codegen
