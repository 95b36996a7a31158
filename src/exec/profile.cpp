#include "exec/profile.h"

#include <sys/syscall.h>
#include <unistd.h>

#include <chrono>
#include <fstream>
#include <mutex>
#include <set>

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

Profile::Profile() : begin_(now()) {}

void Profile::mark(int32_t step, bool is_end) {
  if (!is_end) {
    open_.push_back({step, now(), 0});
    return;
  }
  Span span = open_.back();
  open_.pop_back();
  span.duration = now() - span.begin;
  if (step >= std::ssize(totals_)) totals_.resize(step + 1);
  Total& total = totals_[step];
  ++total.count;
  total.duration += span.duration;
  if (spans_.size() < kMostSpansPerRun || total.count == 1) spans_.push_back(span);
}

void Profile::write(const std::string& file, const std::string& program,
                    const std::vector<std::string>& step_names) {
  const int64_t duration = now() - begin_;
  const std::string place = cat(R"(,"ph":"X","pid":)", getpid(), R"(,"tid":)", syscall(SYS_gettid));
  const auto event = [&](const std::string& name, int64_t begin, int64_t length) {
    return cat(R"({"name":)", json_string(name), place, R"(,"ts":)", microseconds(begin), R"(,"dur":)",
               microseconds(length));
  };
  std::string events = event(program, begin_, duration) + R"(,"cat":"program","args":{)";
  const char* separator = "";
  for (size_t step = 0; step < totals_.size(); ++step) {
    if (totals_[step].count == 0) continue;
    events += cat(separator, json_string(cat(step, ": ", step_names.at(step))), R"(:{"count":)",
                  totals_[step].count, R"(,"total_us":)", microseconds(totals_[step].duration), '}');
    separator = ",";
  }
  events += "}}";
  for (const Span& span : spans_) {
    events += cat(",\n", event(step_names.at(span.step), span.begin, span.duration), R"(,"cat":"step"})");
  }
  append_events(file, events);
}

}  // namespace ferrule::exec
