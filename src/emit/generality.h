// One program for a box of sizes.
//
// A loaded model converts each new shape, and matches that against its general program. A C library cannot,
// so the matching is done beforehand, at the probes, and formulas take its place.
#pragma once

#include <functional>
#include <map>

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
  Generality(const Sampler& sampler, const Prober& prober, Box box, const std::vector<Dims>& typical);

  /// Widens the program until it serves the probes, or returns one that it cannot. Throws Unimplemented, with
  /// the cause, where no program serves several sizes.
  std::optional<Dims> find_exception(const std::vector<Dims>& probes);
  bool serves(const Dims& point) { return match_at(point) != nullptr; }
  /// Once there is no exception. It throws likewise.
  Draft finish(const std::vector<std::string>& names) &&;

 private:
  /// Adds the point's program to those that make the pattern, if it is like them.
  bool learn(const Dims& point);
  void generalise();
  const sizes::Match* match_at(const Dims& point);
  void find_steps(size_t axis, int64_t from, int64_t to);

  const Sampler& sampler_;
  const Prober& prober_;
  const Box box_;
  std::map<Dims, Sample> samples_;
  const Dims reference_;
  sizes::Pattern pattern_;
  sizes::GeneralProgram general_;
  std::map<Dims, sizes::Match> matches_;
};

}  // namespace ferrule::emit
