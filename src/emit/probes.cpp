#include "emit/probes.h"

#include <algorithm>
#include <set>

#include "base/type.h"

namespace ferrule::emit {
namespace {

constexpr int kTypical = 8;
constexpr size_t kMostCornerAxes = 6;
constexpr int kSmallValues = 3;
constexpr int kRepairs = 8;
constexpr int64_t kMostEvaluations = 1 << 20;

std::vector<Dims> all_points(const Box& box) {
  std::vector<Dims> points{{}};
  for (size_t axis = 0; axis < box.least.size(); ++axis) {
    for (const Dims& start : std::exchange(points, {})) {
      for (int64_t value = box.least[axis]; value <= box.most[axis]; ++value)
        points.push_back(join(start, {value}));
    }
  }
  return points;
}

/// Changes one size as little as it can.
bool repair(const values::SizeExpression& constraint, Dims& point, const Box& box) {
  for (int64_t distance = 1; distance <= Prober::kProbes; ++distance) {
    for (const size_t axis : constraint.symbols()) {
      const int64_t start = point[axis];
      for (const int64_t value : {start - distance, start + distance}) {
        point[axis] = value;
        if (value >= box.least[axis] && value <= box.most[axis] && constraint.holds(point)) return true;
      }
      point[axis] = start;
    }
  }
  return false;
}

}  // namespace

double Box::volume() const {
  double volume = 1;
  for (size_t axis = 0; axis < least.size(); ++axis) volume *= static_cast<double>(width(axis));
  return volume;
}

Prober::Prober(const std::vector<embedded::SizeRange>& sizes, const std::vector<std::string>& constraints) {
  for (const std::string& constraint : constraints) {
    constraints_.emplace_back(constraint, embedded::position_in(sizes, &embedded::SizeRange::name));
    require(std::ranges::count(constraints_.back().symbols(), sizes.size()) == 0, "no call can meet ",
            constraint);
  }
}

bool Prober::is_allowed(const Dims& point) const {
  return std::ranges::all_of(constraints_, [&](const auto& constraint) { return constraint.holds(point); });
}

std::optional<Dims> Prober::near(Dims point, const Box& box) const {
  for (int round = 0; round < kRepairs; ++round) {
    if (is_allowed(point)) return point;
    for (const values::SizeExpression& constraint : constraints_) {
      if (!constraint.holds(point) && !repair(constraint, point, box)) return std::nullopt;
    }
  }
  return std::nullopt;
}

std::vector<Dims> Prober::typical(const Box& box) {
  Box upper = box;
  for (size_t axis = 0; axis < box.least.size(); ++axis) upper.least[axis] += box.width(axis) / 2;
  std::vector<Dims> points;
  for (int i = 0; i < kTypical; ++i) points.push_back(anywhere(upper));
  points.push_back(box.most);
  return allowed(points, box);
}

std::vector<Dims> Prober::probes(const Box& box) {
  std::vector<Dims> points = special(box);
  const auto add = [&](const std::vector<Dims>& more) {
    points.insert(points.end(), more.begin(), more.end());
  };
  // Clamps and special cases are mostly at small sizes.
  Box corner = box;
  for (int64_t side = kProbes; box.volume() > kProbes && corner.volume() > kProbes / 4.0; --side) {
    for (size_t axis = 0; axis < box.least.size(); ++axis)
      corner.most[axis] = std::min(corner.most[axis], box.least[axis] + side - 1);
  }
  add(all_points(corner));
  if (box.volume() > kProbes) add(sweep(box));
  return allowed(points, box);
}

std::optional<Dims> Prober::violating(const values::SizeExpression& condition, Dims point, const Box& box) {
  double count = 1;
  for (const size_t axis : condition.symbols()) count *= static_cast<double>(box.width(axis));
  for (int64_t i = 0; i < std::min<double>(count, kMostEvaluations); ++i) {
    for (int64_t rest = i; const size_t axis : condition.symbols()) {
      point[axis] = count > kMostEvaluations ? between(box.least[axis], box.most[axis])
                                             : box.least[axis] + rest % box.width(axis);
      rest /= box.width(axis);
    }
    if (!condition.holds(point) && is_allowed(point)) return point;
  }
  return std::nullopt;
}

int64_t Prober::between(int64_t least, int64_t most) {
  return least + static_cast<int64_t>(random_() % (most - least + 1));
}

Dims Prober::anywhere(const Box& box) {
  Dims point;
  for (size_t axis = 0; axis < box.least.size(); ++axis)
    point.push_back(between(box.least[axis], box.most[axis]));
  return point;
}

std::vector<Dims> Prober::special(const Box& box) {
  const size_t rank = box.least.size();
  std::vector<Dims> points;
  for (int small = 0; small < kSmallValues; ++small) {
    for (size_t axis = 0; axis < rank; ++axis)
      points.emplace_back(anywhere(box))[axis] = std::min(box.least[axis] + small, box.most[axis]);
  }
  for (size_t corner = 0; corner < size_t{1} << std::min(rank, kMostCornerAxes); ++corner) {
    Dims& point = points.emplace_back(box.least);
    for (size_t axis = 0; axis < rank; ++axis) {
      if (corner >> axis % kMostCornerAxes & 1) point[axis] = box.most[axis];
    }
  }
  for (size_t axis = 0; axis < rank; ++axis) {
    for (size_t other = 0; other < axis; ++other) {
      const int64_t least = std::max(box.least[axis], box.least[other]);
      const int64_t most = std::min(box.most[axis], box.most[other]);
      if (least > most) continue;
      Dims& equal = points.emplace_back(anywhere(box));
      equal[axis] = equal[other] = between(least, most);
    }
  }
  return points;
}

std::vector<Dims> Prober::sweep(const Box& box) {
  const int64_t count = kProbes / 2;
  std::vector<Dims> points(count);
  for (size_t axis = 0; axis < box.least.size(); ++axis) {
    Dims values;
    for (int64_t i = 0; i < count; ++i) {
      const int64_t least = box.least[axis];
      const int64_t most = box.most[axis];
      values.push_back(box.width(axis) <= count ? least + i % box.width(axis) : between(least, most));
    }
    std::ranges::shuffle(values, random_);
    for (int64_t i = 0; i < count; ++i) points[i].push_back(values[i]);
  }
  return points;
}

std::vector<Dims> Prober::allowed(const std::vector<Dims>& points, const Box& box) const {
  std::vector<Dims> kept;
  std::set<Dims> seen;
  for (const Dims& point : points) {
    if (std::optional<Dims> found = near(point, box); found && seen.insert(*found).second)
      kept.push_back(std::move(*found));
  }
  return kept;
}

}  // namespace ferrule::emit
