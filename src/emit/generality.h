// One program for a box of sizes.
//
// A loaded model converts each new shape, and matches that against its general program. A C library cannot,
// so the matching is done beforehand, at the probes, and formulas take its place.
#pragma once

#include <functional>
#include <map>
#include <set>

#include "emit/probes.h"
#include "emit/sample.h"
#include "sizes/general.h"

namespace ferrule::emit {

/// Nothing where the model does not work at those sizes.
using Sampler = std::function<std::optional<Sample>(const Dims& sizes)>;

/// A variant before its weights have their places.
struct Draft {
  /// It has no `parameters` yet.
  embedded::Variant variant;
  /// If the variant has symbols, the module is a general one.
  Sample sample;
};

class Generality {
 public:
  /// The program will be like that of the first of the points, where the model must work.
  Generality(const Sampler& sampler, Prober& prober, const std::vector<std::string>& names, Box box,
             const std::vector<Dims>& typical);

  /// Widens the program until it serves the probes and has formulas, or returns one that it cannot. Throws
  /// Unimplemented, with the cause, where no program serves several sizes.
  std::optional<Dims> find_exception(std::vector<Dims> probes);
  bool serves(const Dims& point) { return match_at(point) != nullptr; }
  /// Once there is no exception.
  Draft finish() &&;

 private:
  struct Observation {
    sizes::Match match;
    std::vector<SizeStep> size_steps;
  };
  struct Formulas {
    /// Those of the symbols, and then those of the constants.
    std::vector<std::string> numbers;
    std::set<std::string> premises;
  };

  std::optional<Dims> widen(const std::vector<Dims>& probes);
  /// Adds the point's program to those that make the pattern, if it is like them.
  bool learn(const Dims& point);
  void generalise();
  const sizes::Match* match_at(const Dims& point);
  void find_steps(const Dims& start, size_t axis, int64_t end);
  Formulas fit() const;
  Formulas find_formulas();

  const Sampler& sampler_;
  Prober& prober_;
  const std::vector<std::string>& names_;
  const Box box_;
  std::map<Dims, Sample> samples_;
  const Dims reference_;
  sizes::Pattern pattern_;
  sizes::GeneralProgram general_;
  std::map<Dims, Observation> observations_;
  Formulas formulas_;
};

}  // namespace ferrule::emit
