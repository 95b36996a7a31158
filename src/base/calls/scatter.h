#pragma once

#include "base/calls/spec.h"

namespace ferrule {

/// (target, rows, source, [picks, [kept, fill]], [factors]) -> target, which it takes over.
///
/// For each i in order, combines row `rows[i]` of the target, if it has one, with `factors[i]` times row
/// `picks[i]` of the source. A pick is clamped, and without picks it is i. Where `kept[i]` is false, each
/// element of that row counts as `fill`. Target and source have rank 2, `fill` has rank 0, and indices are
/// i32.
struct ScatterSpec {
  static constexpr std::string_view kTarget = "ferrule.scatter";
  /// Only a sum of floats has factors. Elements have 32 or 64 bits.
  enum Kind : uint8_t { Add, Maximum, Minimum, Replace };
  static constexpr std::string_view kKinds[] = {"ADD", "MAXIMUM", "MINIMUM", "REPLACE"};
  static constexpr Key<bool> kHasPicks{"has_picks"};
  static constexpr Key<bool> kHasFill{"has_fill"};
  static constexpr Key<bool> kHasFactors{"has_factors"};

  Attributes config() const {
    return {
        write_kind(kind, kKinds), {kHasPicks, has_picks}, {kHasFill, has_fill}, {kHasFactors, has_factors}};
  }
  static ScatterSpec read(const CallSpec& spec) {
    return {read_kind<Kind>(spec, kKinds), spec.config[kHasPicks], spec.config[kHasFill],
            spec.config[kHasFactors]};
  }

  Kind kind = Add;
  bool has_picks = false;
  bool has_fill = false;
  bool has_factors = false;
};

}  // namespace ferrule
