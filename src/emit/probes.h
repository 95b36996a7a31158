// The sizes at which a model is converted, to learn and to check how its program depends on them.
#pragma once

#include <optional>
#include <random>

#include "embedded/description.h"
#include "values/size_expression.h"

namespace ferrule::emit {

/// The bounds are inclusive.
struct Box {
  int64_t width(size_t axis) const { return most[axis] - least[axis] + 1; }
  double volume() const;

  Dims least;
  Dims most;
};

/// Its points all meet the constraints, and are the same in every run.
class Prober {
 public:
  /// A box of up to so many points has them all among its probes. Another has about as many.
  static constexpr int64_t kProbes = 4096;

  Prober(const std::vector<embedded::SizeRange>& sizes, const std::vector<std::string>& constraints);

  bool is_allowed(const Dims& point) const;
  /// One close by that is allowed.
  std::optional<Dims> near(Dims point, const Box& box) const;
  /// It need not be allowed.
  Dims anywhere(const Box& box);
  /// A few large ones with nothing in common, where there are such.
  std::vector<Dims> typical(const Box& box);
  /// Those that converters are likeliest to treat apart come first.
  std::vector<Dims> probes(const Box& box);
  /// One at which a condition fails, with the sizes that it does not name as in `point`. The search is
  /// random where the others have over a million combinations.
  std::optional<Dims> violating(const values::SizeExpression& condition, Dims point, const Box& box);

 private:
  int64_t between(int64_t least, int64_t most);
  std::vector<Dims> special(const Box& box);
  std::vector<Dims> sweep(const Box& box);
  /// Each once.
  std::vector<Dims> allowed(const std::vector<Dims>& points, const Box& box) const;

  std::vector<values::SizeExpression> constraints_;
  std::mt19937_64 random_;  // NOLINT(bugprone-random-generator-seed): builds are reproducible
};

}  // namespace ferrule::emit
