// A call from generated code into the runtime, as plain data that can be stored with an executable.
// The other headers here have a struct for each of Ferrule's own targets, which passes write and the runtime
// reads.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "base/attributes.h"
#include "base/error.h"

namespace ferrule {

struct CallSpec {
  std::string target;
  std::vector<Type> operands;
  std::vector<Type> results;
  /// The custom call's `config` dictionary and `opaque` string.
  Attributes config;
  std::string opaque;
  /// For each operand, whether it is a constant of the program, and so the same in every call.
  std::vector<bool> constant_operands;
  /// The op and the user's source line, for messages.
  std::string description;
};

inline void require_counts(const CallSpec& spec, size_t operands, size_t results) {
  require(spec.operands.size() == operands && spec.results.size() == results, "expected ", operands,
          " operands and ", results, " results, found ", spec.operands.size(), " and ", spec.results.size());
}

/// Where the part that a call works on lies in a buffer, whatever the buffer's shape, in elements.
struct StridedOperand {
  int64_t offset = 0;
  Dims strides;
};

void require_inside(const StridedOperand& part, const Dims& sizes, std::string_view name, const Type& buffer);

/// A call that has several kinds names its own in this setting. `names` are in the order of the enumerators.
inline constexpr Key<std::string> kCallKind{"kind"};

template <typename Kind>
NamedAttribute write_kind(Kind kind, std::span<const std::string_view> names) {
  return {kCallKind, std::string(names[static_cast<size_t>(kind)])};
}

template <typename Kind>
Kind read_kind(const CallSpec& spec, std::span<const std::string_view> names) {
  const std::string& name = spec.config[kCallKind];
  for (size_t i = 0; i < names.size(); ++i) {
    if (names[i] == name) return static_cast<Kind>(i);
  }
  fail(Code::InvalidArgument, "unknown kind '", name, "'; expected one of ", names);
}

}  // namespace ferrule
