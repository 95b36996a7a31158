// Native code for a whole program. This header needs no LLVM.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "base/options.h"
#include "base/target.h"
#include "exec/program.h"
#include "ir/graph.h"

namespace ferrule::codegen {

/// Runs `count` independent jobs, on several threads if it can.
using JobRunner = std::function<void(int count, const std::function<void(int)>& job)>;

/// Plans and compiles a region that `passes::lower` made. See `plan::make_plan` for `is_stable`.
exec::NativeCode generate(const ir::Region& main, const std::vector<ir::Donation>& donations,
                          const std::vector<bool>& is_stable, const Target& target, const Options& options,
                          Dump& dump, const JobRunner& run_jobs);

/// An `exec::Linker`, which puts the objects into executable memory of this process.
exec::LinkedCode link(const exec::NativeCode& code);

}  // namespace ferrule::codegen
