// Arrays pass through memory of the instance's where a program takes them at its capacity, and where a result
// may not be written in place.
#pragma once

#include "base/type.h"
#include "embedded/description.h"
#include "exec/program.h"

namespace ferrule::embedded {

/// For each parameter and then each result where its array begins, and last where they all end. One that
/// never needs an array takes no room.
inline Dims staging_offsets(const Interface& interface, const Variant& variant,
                            const exec::Program& program) {
  constexpr int64_t kAlignment = 64;
  Dims offsets{0};
  const auto add = [&](const Type& type, bool is_needed) {
    offsets.push_back(offsets.back() + (is_needed ? ceil_div(type.bytes(), kAlignment) * kAlignment : 0));
  };
  for (size_t i = 0; i < program.parameters.size(); ++i) {
    const auto [kind, index] = variant.parameters[i];
    const bool is_state = kind == Source::Array && index >= std::ssize(interface.arguments);
    add(program.parameters[i], !variant.symbols.empty() && kind != Source::Weight && !is_state);
  }
  for (size_t i = 0; i < program.results.size(); ++i)
    add(program.results[i], program.code.result_aliases[i] < 0);
  return offsets;
}

}  // namespace ferrule::embedded
