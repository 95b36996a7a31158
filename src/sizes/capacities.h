// How large each symbol of a pattern may become.
#pragma once

#include "base/bound.h"
#include "sizes/general.h"

namespace ferrule::sizes {

/// The axes on the two sides of a reshape that hold the same elements, without those of size 1.
struct AxisRun {
  /// Whether elements keep their places, because on each side only the first axis varies.
  bool is_plain() const;
  /// Of the axes after the first.
  static int64_t inner_size(const Dims& axes) { return product({axes.begin() + 1, axes.end()}); }

  Dims from;
  Dims to;
};

std::vector<AxisRun> axis_runs(const Pattern& pattern, Dims from, Dims to);

/// A symbol gets its capacity where it is first met. For a number that is no symbol, all of these give that.
class Capacities {
 public:
  Capacities(const Pattern& pattern, size_t seen_count, double growth);

  /// `natural` is what the op that first makes such an axis would give at capacity.
  int64_t of(int64_t extent, std::optional<int64_t> natural = {});
  Dims of(Dims extents);
  /// How far an offset may be from zero.
  int64_t of_offset(int64_t offset);
  /// What `of` would choose by itself.
  int64_t grown(int64_t number) const;
  /// The most that the first `seen_count` samples have.
  int64_t seen(int64_t number) const;
  /// The symbol as a multiple of a size. An axis that a reshape has merged with fixed ones names the same
  /// size as before, which tells the compiler that they end together.
  Bound::Term term(int64_t symbol) const;

  Premises& premises() { return premises_; }

 private:
  void find_multiples(const ir::Region& region);

  const Pattern& pattern_;
  const size_t seen_count_;
  const double growth_;
  /// For some symbols, the one that they are a multiple of, and the factor.
  std::map<int64_t, std::pair<int64_t, int64_t>> multiples_;
  Premises premises_;
};

}  // namespace ferrule::sizes
