// The whole pipeline, from StableHLO to native code.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/options.h"
#include "codegen/program.h"
#include "compiler/cost.h"
#include "compiler/tiling.h"
#include "passes/shard/shard.h"

namespace ferrule::compiler {

/// Work that depends only on stable arguments, and is done once for each set of their buffers.
struct Preparation {
  /// For each parameter, whether it is stable; empty where none is.
  std::vector<bool> is_stable;
  /// The main program takes these after its arguments. Where there are none, there is no program here.
  std::vector<Type> results;
  /// Takes the same arguments as the main program.
  codegen::Program program;
};

struct DeviceOptions {
  /// Where a count is 1, the program's own attribute gives it.
  ir::Grid grid;
  passes::OpenShardings open;
};

/// Plain data: a program and what its callers must know of it.
struct Compiled {
  std::string name;
  /// These two are one device's shares.
  std::vector<Type> parameters;
  std::vector<Type> results;
  /// For each parameter, whether a call consumes its argument.
  std::vector<bool> donated;
  /// For each result, a kind of memory; empty means the default.
  std::vector<std::string> result_memory_kinds;
  /// Collectives do not count.
  bool has_effects = false;
  Cost cost;
  /// The StableHLO that this was compiled from; empty where that was a module.
  std::string source;
  codegen::Program program;
  Preparation preparation;
  DeviceOptions devices;
  /// Empty unless there are several partitions.
  std::vector<Tiling> parameter_tilings;
  std::vector<Tiling> result_tilings;
};

/// What every back end does first and last: the name, the signature and the cost, and then, once the program
/// has its aliases, which arguments a call consumes.
Compiled describe(const ir::Module& module);
void mark_donated(Compiled& compiled, const std::vector<ir::Donation>& donations);

/// Compiles StableHLO bytecode or text. The work is done on a stack of its own, so the depth of the
/// program does not depend on the caller's.
Compiled compile(std::string_view stablehlo, const Options& options, const DeviceOptions& devices = {});
/// The same for a verified module.
Compiled compile(ir::Module module, const Options& options, const passes::OpenShardings& open = {});

/// StableHLO text of what each device runs, with its collectives and, as the attributes that XLA would give
/// the module, the shardings of its signature. It is derived again from the source.
std::string write_partitioned(const Compiled& compiled);

}  // namespace ferrule::compiler
