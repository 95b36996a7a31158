#include "partition/report.h"

#include <algorithm>

#include "base/error.h"
#include "partition/wording.h"

namespace ferrule::partition {
namespace {

constexpr int64_t kVersion = 1;

int64_t count_ops(const Report& report, bool compiled) {
  int64_t count = 0;
  for (const Report::Segment& segment : report.segments) {
    if (runs_compiled(segment) == compiled) count += count_ops(segment);
  }
  return count;
}

Json unless_negative(int64_t number) { return number < 0 ? Json() : Json(number); }
Json unless_empty(const std::string& text) { return text.empty() ? Json() : Json(text); }
int64_t number_or_negative(const Json& json) { return json.is_null() ? -1 : json.integer(); }
std::string text_or_empty(const Json& json) { return json.is_null() ? "" : json.text(); }

Json write_boundaries(const std::vector<Report::Boundary>& boundaries) {
  Json::Array array;
  for (const Report::Boundary& boundary : boundaries) {
    array.emplace_back(Json::Object{{"value", boundary.value},
                                    {"type", boundary.type},
                                    {"source", boundary.source},
                                    {"bytes", unless_negative(boundary.bytes)}});
  }
  return array;
}

std::vector<Report::Boundary> read_boundaries(const Json& json) {
  std::vector<Report::Boundary> boundaries;
  for (const Json& item : json.array()) {
    boundaries.push_back({item["value"].text(), item["type"].text(), item["source"].text(),
                          number_or_negative(item["bytes"])});
  }
  return boundaries;
}

}  // namespace

int64_t Report::compiled_ops() const { return count_ops(*this, true); }
int64_t Report::fallback_ops() const { return count_ops(*this, false); }

void Report::append(const Report& other) {
  const int64_t positions = std::ssize(segments);
  const int64_t indices = std::ranges::count(segments, true, &Segment::is_compiled);
  for (Segment segment : std::vector(other.segments)) {
    if (segment.parent >= 0) segment.parent += positions;
    if (segment.is_compiled) segment.index += indices;
    segments.push_back(std::move(segment));
  }
}

std::string to_string(const Report& report) {
  std::string out = headline(report) + '\n';
  for (const Report::Segment& segment : report.segments) {
    const std::string indent(2 * segment.depth, ' ');
    out += cat('\n', indent, title(segment), " in ", segment.region, '\n');
    const auto line = [&](const char* label, const std::string& text) {
      out += cat(indent, "  ", label, text, '\n');
    };
    for (const Report::Boundary& input : segment.inputs) line("in   ", describe(input));
    if (segment.is_compiled) {
      for (const std::string& names : tally(segment, 96)) line("ops  ", names);
    }
    for (const Report::Op& op : segment.ops) {
      if (!op.reason.empty()) line("op   ", cat(describe(op), ": ", op.reason));
    }
    for (const Report::Boundary& output : segment.outputs) line("out  ", describe(output));
    if (const std::string calls = describe_calls(segment); !calls.empty()) line("ran  ", calls);
    for (const std::string& failure : segment.failures) line("why  ", failure);
    if (!segment.why_not_general.empty())
      line("why  ", "compiled for each shape: " + segment.why_not_general);
  }
  return out;
}

Json to_json(const Report& report) {
  Json::Array segments;
  for (const Report::Segment& segment : report.segments) {
    Json::Array ops;
    for (const Report::Op& op : segment.ops) {
      ops.emplace_back(Json::Object{{"name", op.name},
                                    {"location", unless_empty(op.location)},
                                    {"reason", unless_empty(op.reason)},
                                    {"counted", op.is_counted}});
    }
    segments.emplace_back(Json::Object{{"kind", segment.is_compiled ? "compiled" : "fallback"},
                                       {"index", unless_negative(segment.index)},
                                       {"parent", unless_negative(segment.parent)},
                                       {"depth", segment.depth},
                                       {"region", segment.region},
                                       {"ops", std::move(ops)},
                                       {"inputs", write_boundaries(segment.inputs)},
                                       {"outputs", write_boundaries(segment.outputs)},
                                       {"variants", segment.variants},
                                       {"compiled_calls", segment.compiled_calls},
                                       {"host_calls", segment.host_calls},
                                       {"failures", Json::array_of(segment.failures)},
                                       {"why_not_general", unless_empty(segment.why_not_general)}});
  }
  return Json::Object{{"version", kVersion},
                      {"compiled_ops", report.compiled_ops()},
                      {"fallback_ops", report.fallback_ops()},
                      {"segments", std::move(segments)}};
}

Report report_from_json(const Json& json) {
  if (const int64_t version = json["version"].integer(); version != kVersion)
    fail(Code::InvalidArgument, "the report has format version ", version,
         ", but this Ferrule reads version ", kVersion);
  Report report;
  const Json::Array& items = json["segments"].array();
  for (const Json& item : items) {
    Report::Segment segment{.is_compiled = item["kind"].text() == "compiled",
                            .index = number_or_negative(item["index"]),
                            .parent = number_or_negative(item["parent"]),
                            .depth = item["depth"].integer(),
                            .region = item["region"].text(),
                            .inputs = read_boundaries(item["inputs"]),
                            .outputs = read_boundaries(item["outputs"]),
                            .variants = item["variants"].integer(),
                            .compiled_calls = item["compiled_calls"].integer(),
                            .host_calls = item["host_calls"].integer()};
    if (segment.index >= std::ssize(items) || segment.parent >= std::ssize(report.segments) ||
        segment.depth != (segment.parent < 0 ? 0 : report.segments[segment.parent].depth + 1)) {
      fail(Code::InvalidArgument, "segment ", report.segments.size(),
           " of the report has a wrong index, parent or depth");
    }
    for (const Json& op : item["ops"].array()) {
      segment.ops.push_back({op["name"].text(), text_or_empty(op["location"]), text_or_empty(op["reason"]),
                             op["counted"].boolean()});
    }
    for (const Json& failure : item["failures"].array()) segment.failures.push_back(failure.text());
    segment.why_not_general = text_or_empty(item["why_not_general"]);
    report.segments.push_back(std::move(segment));
  }
  return report;
}

}  // namespace ferrule::partition
