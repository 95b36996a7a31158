// A call from generated code into the runtime, as plain data that can be stored with an executable.
#pragma once

#include <string>
#include <vector>

#include "base/attributes.h"

namespace ferrule {

struct CallSpec {
  std::string target;
  std::vector<Type> operands;
  std::vector<Type> results;
  /// The custom call's `config` dictionary and `opaque` string.
  Attributes config;
  std::string opaque;
  /// For each operand, whether it is a constant of the program, and so the same in every call.
  std::vector<bool> constant_operands;
  /// The op and the user's source line, for messages.
  std::string description;
};

}  // namespace ferrule
