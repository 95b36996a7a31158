#include "exec/profile.h"

#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <fstream>
#include <mutex>
#include <set>
#include <utility>

#include "base/error.h"

namespace ferrule::exec {
namespace {

constexpr size_t kMostSpansPerRun = 100'000;

int64_t now() {
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

std::string microseconds(int64_t nanoseconds) {
  return cat(nanoseconds / 1000, '.', cat(1000 + nanoseconds % 1000).substr(1));
}

std::string json_string(std::string_view text) {
  std::string out = "\"";
  for (char c : text) {
    if (c == '"' || c == '\\') out += '\\';
    out += static_cast<unsigned char>(c) < ' ' ? ' ' : c;
  }
  return out + '"';
}

std::string json_object(const std::map<int64_t, int64_t>& times) {
  std::string members;
  for (const auto& [key, time] : times)
    members += cat(members.empty() ? "\"" : ",\"", key, "\":", microseconds(time));
  return cat('{', members, '}');
}

void append_events(const std::string& file, const std::string& events) {
  constexpr std::string_view kEnd = "\n]\n";
  static std::mutex mutex;
  static std::set<std::string> begun;
  const std::lock_guard lock(mutex);
  std::fstream out;
  if (!begun.insert(file).second) out.open(file, std::ios::in | std::ios::out);
  if (out.is_open()) {
    out.seekp(-std::ssize(kEnd), std::ios::end) << ",\n";
  } else {
    out.open(file, std::ios::out | std::ios::trunc);
    out << "[\n";
  }
  out << events << kEnd << std::flush;
  if (!out) fail(Code::InvalidArgument, "FERRULE_PROFILE: cannot write ", file);
}

}  // namespace

Profile::Profile(bool counts_tasks)
    : outer_watcher_(runtime::watch_loops(counts_tasks ? this : nullptr)),
      whole_{-1, now(), 0},
      booked_until_(whole_.begin) {}

Profile::~Profile() { runtime::watch_loops(outer_watcher_); }

int64_t Profile::book() {
  const int64_t since = std::exchange(booked_until_, now());
  const int64_t tasks = tasks_.empty() ? 1 : tasks_.back();
  by_tasks_[tasks] += booked_until_ - since;
  if (!open_.empty()) totals_[open_.back().step].own[tasks] += booked_until_ - since;
  return booked_until_;
}

void Profile::begin_loop(int tasks) {
  book();
  outermost_loops_ += tasks_.empty();
  tasks_.push_back(tasks_.empty() ? tasks : tasks * tasks_.back());
}

void Profile::end_loop() {
  book();
  tasks_.pop_back();
}

void Profile::mark(int32_t step, bool is_end) {
  const int64_t time = book();
  if (!is_end) {
    if (step >= std::ssize(totals_)) totals_.resize(step + 1);
    open_.push_back({step, time, 0});
    return;
  }
  Span span = open_.back();
  open_.pop_back();
  span.duration = time - span.begin;
  Total& total = totals_[step];
  ++total.count;
  total.duration += span.duration;
  if (spans_.size() < kMostSpansPerRun || total.count == 1) spans_.push_back(span);
}

void Profile::end() { whole_.duration = book() - whole_.begin; }

void Profile::write(const std::string& file, const std::string& program,
                    const std::vector<std::string>& step_names) const {
  const std::string place = cat(R"(,"ph":"X","pid":)", getpid(), R"(,"tid":)", syscall(SYS_gettid));
  const auto event = [&](const std::string& name, int64_t begin, int64_t length) {
    return cat(R"({"name":)", json_string(name), place, R"(,"ts":)", microseconds(begin), R"(,"dur":)",
               microseconds(length));
  };
  const double unsplit_share = static_cast<double>(by_tasks_.at(1)) / std::max<int64_t>(whole_.duration, 1);
  std::string events =
      cat(event(program, whole_.begin, whole_.duration), R"(,"cat":"program","args":{"threads":)",
          runtime::thread_count(), R"(,"unsplit_percent":)", std::lround(100 * unsplit_share),
          R"(,"parallel_loops":)", outermost_loops_, R"(,"us_by_tasks":)", json_object(by_tasks_));
  for (size_t step = 0; step < totals_.size(); ++step) {
    const Total& total = totals_[step];
    if (total.count == 0) continue;
    events += cat(',', json_string(cat(step, ": ", step_names.at(step))), R"(:{"count":)", total.count,
                  R"(,"total_us":)", microseconds(total.duration), R"(,"us_by_tasks":)",
                  json_object(total.own), '}');
  }
  events += "}}";
  for (const Span& span : spans_) {
    events += cat(",\n", event(step_names.at(span.step), span.begin, span.duration), R"(,"cat":"step"})");
  }
  append_events(file, events);
}

}  // namespace ferrule::exec
