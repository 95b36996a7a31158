// Stops running programs: on Ctrl-C, when their device goes, and when the process exits.
#pragma once

#include <cstdint>
#include <thread>

namespace ferrule::runtime {

/// Registers a run of a program on this thread for as long as it lives. The process's exit interrupts runs
/// and waits for them, so that no library is torn down under one.
class RunningProgram {
 public:
  /// A run that calls into the host program is not waited for: that call may never return once the host
  /// is exiting. Throws Cancelled where the process is exiting.
  explicit RunningProgram(bool calls_host);
  RunningProgram(const RunningProgram&) = delete;
  RunningProgram& operator=(const RunningProgram&) = delete;
  ~RunningProgram();

  /// Zero until the run is interrupted.
  const int32_t* interrupted() const { return &interrupted_; }
  bool is_interrupted() const;
  void interrupt();

 private:
  friend class RunningPrograms;

  mutable int32_t interrupted_ = 0;
  bool calls_host_;
  int64_t sigints_at_start_ = 0;
  std::thread::id thread_ = std::this_thread::get_id();
};

void interrupt_runs_on(std::thread::id thread);

/// Starts to count SIGINTs, which still reach the handler that the process has now. Where the host later
/// installs that handler again, as Python does in `signal.signal`, `wait_for_sigint` steps back in.
void observe_sigint();
/// Blocks until the process receives SIGINT, and returns the number of signals so far.
int64_t wait_for_sigint();
/// Interrupts the runs that were under way when the signal with this number came.
void interrupt_runs_before(int64_t sigint);

}  // namespace ferrule::runtime
