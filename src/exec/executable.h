// A compiled program, loaded and ready to run.
#pragma once

#include <atomic>
#include <chrono>
#include <memory>
#include <span>
#include <unordered_map>
#include <vector>

#include "base/fork.h"
#include "base/options.h"
#include "exec/program.h"
#include "runtime/buffer.h"
#include "runtime/collective/team.h"
#include "runtime/host_transfer.h"
#include "runtime/library_call.h"

namespace ferrule::exec {

/// Several threads may run it at once.
class Executable {
 public:
  /// Throws Unimplemented where a custom call has a target that is neither Ferrule's nor registered.
  /// The options name the file for a profile, and say whether temporaries start as NaN.
  Executable(std::shared_ptr<const Program> program, const Linker& link, const Options& options);

  const Program& program() const { return program_; }
  /// Whether the program sends to or receives from the host.
  bool calls_host() const { return calls_host_; }
  bool has_collectives() const { return !collectives_.empty(); }
  /// Whether it matters to the program which of its devices it runs on.
  bool asks_rank() const { return asks_rank_; }
  /// How long the last run took; the maximum before the first.
  std::chrono::nanoseconds last_duration() const { return last_duration_.load(std::memory_order_relaxed); }

  /// The length of the table that `run` makes of `buffers`; reserving it saves an allocation.
  size_t buffer_count() const;
  /// Runs on this thread. `buffers` holds the addresses of the arguments and then of the results; a result
  /// that takes over an argument has that argument's address. `contents` tells which buffers the arguments
  /// are; without it, what depends on stable arguments is prepared anew. `has_begun` is set just before an
  /// argument may first be written.
  void run(std::vector<void*> buffers, runtime::HostChannels* host = nullptr,
           std::span<const runtime::Contents> contents = {}, runtime::Place place = {},
           bool* has_begun = nullptr) const;
  /// Checks the arguments, and leaves them unchanged even where they are donated.
  std::vector<Tensor> run(const std::vector<Tensor>& arguments, runtime::HostChannels* host = nullptr,
                          runtime::Place place = {}) const;

 private:
  struct Execution;
  struct Prepared;
  /// Null for those that involve the host or other devices.
  using Calls = std::vector<std::unique_ptr<runtime::LibraryCall>>;

  std::shared_ptr<const Prepared> prepare(std::span<void* const> arguments,
                                          std::span<const runtime::Contents> contents) const;

  void run_here(std::vector<void*> buffers, runtime::HostChannels* host,
                std::span<const runtime::Contents> contents, runtime::Place place, bool* has_begun) const;

  std::shared_ptr<const Program> owner_;
  const Program& program_;
  std::string profile_file_;
  bool poisons_ = false;
  Calls calls_;
  bool calls_host_ = false;
  bool asks_rank_ = false;
  /// Whether its arrays are at some capacity, which a run may be far below.
  bool has_sizes_ = false;
  /// By the number of the call.
  std::unordered_map<int32_t, runtime::Collective> collectives_;
  LinkedCode code_;
  std::unique_ptr<const Executable> preparation_;
  mutable TurnMutex preparing_;
  mutable BriefMutex prepared_mutex_;
  /// For the stable arguments of the last run.
  mutable std::shared_ptr<const Prepared> prepared_;
  mutable std::atomic<std::chrono::nanoseconds> last_duration_ = std::chrono::nanoseconds::max();
};

}  // namespace ferrule::exec
