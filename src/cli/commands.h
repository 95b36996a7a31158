// What the `ferrule` command does, once its options are parsed.
#pragma once

#include <string>
#include <vector>

#include "ferrule/model.h"

namespace ferrule::cli {

/// Scripts rely on these numbers, which docs/cli.md lists.
enum class Exit : uint8_t { Success, Failure, Usage, Model, Input, Runtime, Output };

struct CommandLine {
  enum class Command : uint8_t { Run, Compile, Inspect, Bench, Info };

  Command command = Command::Info;
  bool as_json = false;
  std::string model;
  LoadOptions options;
  /// Empty for the model's main one.
  std::string method;
  std::vector<std::string> inputs;
  /// Like "b=4".
  std::vector<std::string> sizes;
  std::string output;
  /// "package" or "c".
  std::string emit = "package";
  /// Without the sizes and the arguments.
  EmitOptions library;
  std::vector<std::string> max_sizes;
  bool shows_stablehlo = false;
  std::string svg;
  /// 0 for as many as fit in about a second.
  int64_t iterations = 0;
  int64_t warmup = 3;
};

const char* version();

/// Prints the answer to standard output. An error goes to standard error, and with `as_json` to both.
Exit execute(const CommandLine& request) noexcept;

}  // namespace ferrule::cli
