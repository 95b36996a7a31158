#include "partition/wording.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "base/text.h"

namespace ferrule::partition {
namespace {

std::string counted(int64_t count, const char* noun) { return cat(count, ' ', noun, count == 1 ? "" : "s"); }

std::string describe_bytes(double bytes) {
  if (bytes < 1024) return cat(std::llround(bytes), " B");
  const char* unit = "KMGTPE";
  bytes /= 1024;
  for (; bytes >= 1024 && unit[1]; ++unit) bytes /= 1024;
  const int64_t tenths = std::llround(bytes * 10);
  return cat(tenths / 10, '.', tenths % 10, ' ', *unit, "iB");
}

}  // namespace

bool runs_compiled(const Report::Segment& segment) {
  return segment.is_compiled && (segment.compiled_calls > 0 || segment.host_calls == 0);
}

int64_t count_ops(const Report::Segment& segment) {
  return std::ranges::count(segment.ops, true, &Report::Op::is_counted);
}

std::string headline(const Report& report) {
  const int64_t compiled = report.compiled_ops();
  const int64_t fallback = report.fallback_ops();
  return cat(compiled, " of ", counted(compiled + fallback, "op"), " compiled, in ",
             counted(std::ranges::count_if(report.segments, runs_compiled), "segment"), "; ", fallback,
             fallback == 1 ? " falls back" : " fall back");
}

std::string title(const Report::Segment& segment) {
  return cat(segment.is_compiled ? cat("compiled segment ", segment.index) : "fallback", " (",
             counted(count_ops(segment), "op"), ')');
}

std::vector<std::string> tally(const Report::Segment& segment, size_t width) {
  std::map<std::string_view, int64_t> counts;
  std::vector<std::string_view> names;
  for (const Report::Op& op : segment.ops) {
    if (op.is_counted && counts[op.name]++ == 0) names.push_back(op.name);
  }
  std::vector<std::string> lines;
  for (std::string_view name : names) {
    const std::string item = cat(name, counts[name] > 1 ? cat(" x", counts[name]) : "");
    if (lines.empty() || lines.back().size() + 2 + item.size() > width) {
      lines.push_back(item);
    } else {
      lines.back() += ", " + item;
    }
  }
  return lines;
}

std::string describe_calls(const Report::Segment& segment) {
  if (segment.compiled_calls == 0 && segment.host_calls == 0) return "";
  return cat(counted(segment.compiled_calls, "call"), " compiled, in ", counted(segment.variants, "variant"),
             segment.host_calls > 0 ? cat("; ", counted(segment.host_calls, "call"), " fell back") : "");
}

std::string describe(const Report::Op& op) {
  return op.location.empty() ? op.name : cat(op.name, " at ", op.location);
}

std::string describe(const Report::Boundary& boundary) {
  return cat(boundary.value, ": ", boundary.type,
             boundary.bytes < 0 ? "" : ", " + describe_bytes(static_cast<double>(boundary.bytes)));
}

std::string describe(const std::vector<Report::Boundary>& boundaries) {
  double bytes = 0;
  size_t known = 0;
  for (const Report::Boundary& boundary : boundaries) {
    if (boundary.bytes < 0) continue;
    bytes += static_cast<double>(boundary.bytes);
    ++known;
  }
  std::string values = counted(std::ssize(boundaries), "value");
  if (known == 0) return values;
  return cat(values, ", ", known < boundaries.size() ? "at least " : "", describe_bytes(bytes));
}

}  // namespace ferrule::partition
