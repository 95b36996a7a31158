// How a test steers the fake plugin, which it finds as the symbol `fake_controls`.
#pragma once

#include <string>

#include "pjrt/api.h"

namespace ferrule::testing {

struct Controls {
  /// What GetPjrtApi returns. Each copy of the table is another plugin to the client.
  const pjrt::Api* api = nullptr;

  /// Counts the calls that can fail. The one with the number `failing_call` does, with `code`.
  int calls = 0;
  int failing_call = -1;
  int code = 0;
  /// The name of the function that failed.
  const char* failed = nullptr;
  /// Whether asking for the code of an error fails too.
  bool hides_codes = false;
  bool is_on_cpu = true;

  /// How many handles and external references exist, and how often one outlived what it belongs to.
  int live = 0;
  int misuses = 0;
  std::string compile_options;
};

}  // namespace ferrule::testing
