// What the partitioner decided and why, and what running the program has added to that.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/json.h"

namespace ferrule::partition {

// The reasons of ops that could be compiled.
inline constexpr const char* kOnlyForTheHost = "it computes no tensor, and only the host needs it";
inline constexpr const char* kNotWorthACall = "its segment would cost more to call than it saves";

struct Report {
  struct Op {
    std::string name;
    /// The user's source line; empty where unknown.
    std::string location;
    /// Why the op falls back. Empty for any other.
    std::string reason;
    /// False for what only names or regroups values: constants, weights, undef, making and unpacking lists.
    bool is_counted = true;
  };

  /// A value that enters or leaves a segment.
  struct Boundary {
    /// Such as "%7", unique within its program.
    std::string value;
    std::string type;
    /// The name of the op that makes it, or "parameter".
    std::string source;
    /// -1 until a call shows it, where the shape is not static.
    int64_t bytes = -1;
  };

  /// Ops of one region that run one after another on the same side.
  struct Segment {
    bool is_compiled = false;
    /// The number that the program calls a compiled segment by; otherwise -1.
    int64_t index = -1;
    /// The position of the fallback segment whose control op holds this one; -1 at the top.
    int64_t parent = -1;
    int64_t depth = 0;
    /// The method's name at the top; otherwise such as "if at model.py:12: then".
    std::string region;
    std::vector<Op> ops;
    std::vector<Boundary> inputs;
    std::vector<Boundary> outputs;

    /// How often it has been specialised.
    int64_t variants = 0;
    /// How often it ran compiled, and how often on the host instead.
    int64_t compiled_calls = 0;
    int64_t host_calls = 0;
    /// Why it ran on the host, once for each cause.
    std::vector<std::string> failures;
    /// Why the latest shape that needed a variant of its own, though it was not the first, got no general
    /// one.
    std::string why_not_general;
  };

  /// In the order of the program; those of nested regions follow the segment that holds them.
  std::vector<Segment> segments;

  /// The ops of a compiled segment count as falling back if every call of it so far ran on the host.
  int64_t compiled_ops() const;
  int64_t fallback_ops() const;
  /// Adds the segments of another program, such as the next graph of the same model.
  void append(const Report& other);
};

std::string to_string(const Report& report);
/// {"version": 1, "compiled_ops", "fallback_ops", "segments": [{"kind": "compiled" or "fallback", "index",
/// "parent", "depth", "region", "ops": [{"name", "location", "reason", "counted"}], "inputs" and "outputs":
/// [{"value", "type", "source", "bytes"}], "variants", "compiled_calls", "host_calls", "failures",
/// "why_not_general"}]}.
/// What is unknown or does not apply is null.
Json to_json(const Report& report);
Report report_from_json(const Json& json);
/// A drawing that needs no other file.
std::string to_svg(const Report& report);

}  // namespace ferrule::partition
