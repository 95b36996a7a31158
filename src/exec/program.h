// What running a compiled program needs. It is plain data, which can be stored for another process.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "base/calls/spec.h"
#include "runtime/abi.h"

namespace ferrule::exec {

/// One entry point of native code, with the tables that it refers to.
struct NativeCode {
  /// The processor and features that the objects need.
  std::string target;
  std::vector<std::string> objects;
  std::vector<Tensor> constants;
  std::vector<CallSpec> calls;
  int64_t arena_bytes = 0;
  /// For each thread that computes strips.
  int64_t scratch_bytes = 0;
  bool keeps_denormals = false;
  /// For each result, the argument whose buffer it takes over, or -1.
  std::vector<int> result_aliases;
  /// Names for `abi::Context::trace`.
  std::vector<std::string> step_names;
};

/// Work that depends only on stable arguments, and is done once for each set of their buffers.
struct Preparation {
  /// For each parameter, whether it is stable; empty where none is.
  std::vector<bool> is_stable;
  /// The main code takes these after its arguments. Where there are none, there is no code here.
  std::vector<Type> results;
  /// Takes the same arguments as the program.
  NativeCode code;
};

struct Program {
  std::string name;
  /// These two are one device's shares.
  std::vector<Type> parameters;
  std::vector<Type> results;
  /// For each parameter, whether a call consumes its argument.
  std::vector<bool> donated;
  /// Collectives do not count.
  bool has_effects = false;
  NativeCode code;
  Preparation preparation;
};

struct LinkedCode {
  abi::EntryPoint entry = nullptr;
  /// Keeps the entry point callable.
  std::shared_ptr<const void> owner;
};

/// Some way of getting from object files to an entry point.
using Linker = std::function<LinkedCode(const NativeCode&)>;

}  // namespace ferrule::exec
