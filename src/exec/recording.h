// Collects the profiles of all the runs in a stretch of time, for a host's own profiler.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "exec/profile.h"

namespace ferrule::exec {

class Recording {
 public:
  /// A program, or one of its steps.
  struct Subject {
    std::string program;
    /// Empty for the whole program.
    std::string step;

    auto operator<=>(const Subject&) const = default;
  };
  /// Times are in nanoseconds, from `start_time()`.
  struct Slice {
    int subject;
    int64_t begin;
    int64_t duration;
  };
  struct Thread {
    std::string name;
    std::vector<Slice> slices;
  };

  Recording() = default;
  Recording(const Recording&) = delete;
  Recording& operator=(const Recording&) = delete;
  ~Recording() { stop(); }

  /// Runs that begin after this and end before `stop` are recorded, up to a million slices.
  void start();
  void stop();

  static bool any_is_on();
  /// Takes a run that has just ended on this thread.
  static void add_to_all(const Profile& run, const std::string& program,
                         const std::vector<std::string>& step_names);

  // These are for a recording that has stopped.

  /// Since 1970.
  int64_t start_time() const { return start_time_; }
  /// With their numbers, which begin at 0.
  const std::map<Subject, int>& subjects() const { return subjects_; }
  /// By the system's id.
  const std::map<int64_t, Thread>& threads() const { return threads_; }

 private:
  void add(const Profile& run, const std::string& program, const std::vector<std::string>& step_names);

  int64_t start_time_ = 0;
  int64_t steady_start_time_ = 0;
  size_t slice_count_ = 0;
  std::map<Subject, int> subjects_;
  std::map<int64_t, Thread> threads_;
};

}  // namespace ferrule::exec
