#include "partition/options.h"

#include <algorithm>

#include "base/error.h"

namespace ferrule::partition {
namespace {

constexpr size_t kMostOffendersListed = 50;

/// Counts insertions, deletions, replacements and swaps of neighbours.
size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<size_t> older(b.size() + 1), old(b.size() + 1), row(b.size() + 1);
  for (size_t i = 0; i <= a.size(); ++i) {
    older.swap(old);
    old.swap(row);
    for (size_t j = 0; j <= b.size(); ++j) {
      row[j] = i == 0 || j == 0 ? i + j
                                : std::min({old[j] + 1, row[j - 1] + 1, old[j - 1] + (a[i - 1] != b[j - 1])});
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
        row[j] = std::min(row[j], older[j - 2] + 1);
    }
  }
  return row.back();
}

std::vector<std::string> read_names(const std::string& option, const Json& json) {
  if (!json.is_array() || !std::ranges::all_of(json.array(), &Json::is_text))
    fail(Code::InvalidArgument, "the option ", option, " must be a list of names, not ", json.dump());
  std::vector<std::string> names;
  for (const Json& name : json.array()) names.push_back(name.text());
  return names;
}

bool read_flag(const std::string& option, const Json& json) {
  if (!json.is_bool())
    fail(Code::InvalidArgument, "the option ", option, " must be true or false, not ", json.dump());
  return json.boolean();
}

}  // namespace

std::string suggest(std::string_view name, const Names& preferred, const Names& others) {
  const std::string* nearest = nullptr;
  size_t least = 0;
  for (const Names* candidates : {&preferred, &others}) {
    for (const std::string& candidate : *candidates) {
      const size_t distance = edit_distance(name.substr(0, 256), candidate);
      if (candidate.empty() || (nearest && distance >= least)) continue;
      nearest = &candidate;
      least = distance;
    }
  }
  return nearest ? cat("; did you mean \"", *nearest, "\"?") : "";
}

PartitionOptions partition_options_from_json(const Json& json) {
  PartitionOptions options;
  if (json.is_null()) return options;
  const Json defaults = to_json(options);
  for (const auto& [name, value] : json.object()) {
    if (!defaults.find(name)) {
      Names names;
      for (const auto& member : defaults.object()) names.insert(member.first);
      fail(Code::InvalidArgument, "unknown option \"", name, '"', suggest(name, names));
    }
    if (value.is_null()) continue;
    if (name == "fallback_ops") options.fallback_ops = read_names(name, value);
    if (name == "fallback_modules") options.fallback_modules = read_names(name, value);
    if (name == "require_full_compilation") options.require_full_compilation = read_flag(name, value);
    if (name == "dry_run") options.dry_run = read_flag(name, value);
    if (name == "min_block_size") {
      if (!value.is_integer() || value.integer() < 1)
        fail(Code::InvalidArgument, "the option min_block_size must be a positive integer, not ",
             value.dump());
      options.min_block_size = value.integer();
    }
  }
  return options;
}

Json to_json(const PartitionOptions& options) {
  return Json::Object{{"fallback_ops", Json::array_of(options.fallback_ops)},
                      {"fallback_modules", Json::array_of(options.fallback_modules)},
                      {"min_block_size", options.min_block_size ? Json(*options.min_block_size) : Json()},
                      {"require_full_compilation", options.require_full_compilation},
                      {"dry_run", options.dry_run}};
}

void require_no_fallback(const Report& report) {
  const int64_t count = report.fallback_ops();
  if (count == 0) return;
  std::string list;
  size_t listed = 0;
  for (const Report::Segment& segment : report.segments) {
    for (const Report::Op& op : segment.ops) {
      if (op.reason.empty() || ++listed > kMostOffendersListed) continue;
      list += cat("\n  ", op.name, op.location.empty() ? "" : " at ", op.location, ": ", op.reason);
    }
  }
  if (listed > kMostOffendersListed)
    list += cat("\n  and ", listed - kMostOffendersListed, " more, which dry_run alone reports");
  fail(Code::FailedPrecondition, "require_full_compilation is set, but ", count, count == 1 ? " op" : " ops",
       " would fall back:", list);
}

}  // namespace ferrule::partition
