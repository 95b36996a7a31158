// The time of each step of a run, as trace events in the JSON format that Perfetto and Chrome open.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace ferrule::exec {

/// One run, which begins with the construction of this.
class Profile {
 public:
  Profile();

  /// Steps may nest.
  void mark(int32_t step, bool is_end);
  /// Adds the run to a file, which the process's first run replaces and which is complete after each.
  void write(const std::string& file, const std::string& program, const std::vector<std::string>& step_names);

 private:
  struct Span {
    int32_t step;
    int64_t begin;
    int64_t duration;
  };
  struct Total {
    int64_t count = 0;
    int64_t duration = 0;
  };

  int64_t begin_;
  std::vector<Span> open_;
  /// Only the first steps of a long loop; `totals_` has them all.
  std::vector<Span> spans_;
  std::vector<Total> totals_;
};

}  // namespace ferrule::exec
