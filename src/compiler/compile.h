// The whole pipeline, from StableHLO to native code.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/options.h"
#include "base/target.h"
#include "compiler/cost.h"
#include "compiler/tiling.h"
#include "exec/executable.h"
#include "passes/shard/shard.h"

namespace ferrule::compiler {

struct DeviceOptions {
  /// Where a count is 1, the program's own attribute gives it.
  ir::Grid grid;
  passes::OpenShardings open;
};

/// The answer to a call of passes::kInspectShardingTarget.
struct Inspection {
  std::string key;
  Tiling tiling;
};

/// Plain data: a program, and what a host may ask about it.
struct Compiled : exec::Program {
  /// For each result, a kind of memory; empty means the default.
  std::vector<std::string> result_memory_kinds;
  Cost cost;
  /// The StableHLO that this was compiled from; empty where that was a module.
  std::string source;
  DeviceOptions devices;
  /// Empty unless there are several partitions.
  std::vector<Tiling> parameter_tilings;
  std::vector<Tiling> result_tilings;
  /// For the host that compiles; these are not stored.
  std::vector<Inspection> inspections;
};

/// What every back end does first and last: the name, the signature and the cost, and then, once the program
/// has its aliases, which arguments a call consumes.
Compiled describe(const ir::Module& module);
void mark_donated(Compiled& compiled, const std::vector<ir::Donation>& donations);

/// The options with the numerics that the module asks for.
Options options_for(const ir::Module& module, Options options);
/// Runs a compilation so that it depends neither on the caller's stack nor on its floating-point mode.
void run_compiler(const std::function<void()>& work);

/// Compiles StableHLO bytecode or text.
Compiled compile(std::string_view stablehlo, const Options& options, const DeviceOptions& devices = {});
/// The same for a verified module.
Compiled compile(ir::Module module, const Options& options, const passes::OpenShardings& open = {});
/// For any processor, rather than this one.
Compiled compile_for(const Target& target, std::string_view stablehlo, const Options& options);

/// Makes it ready to run in this process.
std::shared_ptr<const exec::Executable> load(std::shared_ptr<const Compiled> compiled,
                                             const Options& options);
std::shared_ptr<const exec::Executable> load(Compiled compiled, const Options& options);

/// StableHLO text of what each device runs, with its collectives and, as the attributes that XLA would give
/// the module, the shardings of its signature. It is derived again from the source.
std::string write_partitioned(const Compiled& compiled);

}  // namespace ferrule::compiler
