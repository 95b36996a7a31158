// The time of each step of a run, and how finely threads could share it.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "runtime/thread_pool.h"

namespace ferrule::exec {

/// One run on this thread, which begins with the construction of this. Times are in nanoseconds.
class Profile final : runtime::LoopWatcher {
 public:
  struct Span {
    int32_t step;
    /// On the steady clock.
    int64_t begin;
    int64_t duration;
  };

  /// Without `counts_tasks`, all the time seems unsplit.
  explicit Profile(bool counts_tasks);
  Profile(const Profile&) = delete;
  Profile& operator=(const Profile&) = delete;
  ~Profile();

  /// Steps may nest.
  void mark(int32_t step, bool is_end);
  void end();

  /// Its `step` is -1.
  const Span& whole() const { return whole_; }
  /// Only the first steps of a long loop, each after those inside it.
  const std::vector<Span>& spans() const { return spans_; }

  /// Adds the run to a file of trace events, in the JSON format that Perfetto and Chrome open. The process's
  /// first run replaces the file, which is complete after each.
  void write(const std::string& file, const std::string& program,
             const std::vector<std::string>& step_names) const;

 private:
  /// Time, by the number of tasks that threads could take meanwhile. With one task it cannot be split.
  using TimeByTasks = std::map<int64_t, int64_t>;
  struct Total {
    int64_t count = 0;
    int64_t duration = 0;
    /// Without the steps inside.
    TimeByTasks own;
  };

  void begin_loop(int tasks) override;
  void end_loop() override;
  /// Books the time since the last call, and returns the present.
  int64_t book();

  runtime::LoopWatcher* outer_watcher_;
  Span whole_;
  int64_t booked_until_;
  std::vector<Span> open_;
  std::vector<Span> spans_;
  std::vector<Total> totals_;
  TimeByTasks by_tasks_;
  /// Of each open loop, times those of the loops around it.
  std::vector<int64_t> tasks_;
  int64_t outermost_loops_ = 0;
};

}  // namespace ferrule::exec
