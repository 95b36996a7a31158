// Native code for a whole program. This header needs no LLVM.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "base/call_spec.h"
#include "base/options.h"
#include "ir/graph.h"
#include "runtime/abi.h"

namespace ferrule::codegen {

/// Plain data: all that must be stored to run a program in another process.
struct Program {
  /// The processor and features that the objects need, as `target_name` gives them.
  std::string target;
  std::vector<std::string> objects;
  std::vector<Tensor> constants;
  std::vector<CallSpec> calls;
  int64_t arena_bytes = 0;
  /// For each result, the argument whose buffer it takes over, or -1.
  std::vector<int> result_aliases;
  /// Names for `abi::Context::trace`; empty unless compiled for profiling.
  std::vector<std::string> step_names;
};

/// Identifies the instruction set that `generate` uses on this machine with these options.
std::string target_name(const Options& options);

/// Runs `count` independent jobs, on several threads if it can.
using JobRunner = std::function<void(int count, const std::function<void(int)>& job)>;

/// Plans and compiles a region that `passes::lower_for_cpu` made. See `plan::make_plan` for `is_stable`.
Program generate(const ir::Region& main, const std::vector<ir::Donation>& donations,
                 const std::vector<bool>& is_stable, const Options& options, Dump& dump,
                 const JobRunner& run_jobs);

/// Objects linked into executable memory, which is released with this.
class LoadedCode {
 public:
  explicit LoadedCode(const std::vector<std::string>& objects);
  ~LoadedCode();

  abi::Entry entry() const { return entry_; }

 private:
  struct Memory;
  std::unique_ptr<Memory> memory_;
  abi::Entry entry_ = nullptr;
};

}  // namespace ferrule::codegen
