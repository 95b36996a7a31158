#include "base/bound.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"

namespace ferrule {
namespace {

constexpr size_t kMostTerms = 4;
/// A term's numbers stay below this, so its arithmetic fits 64 bits.
constexpr int64_t kLimit = int64_t{1} << 30;
/// An axis and a term.
constexpr size_t kNumbersOfTerm = 5;

int64_t rounded_up(int64_t a, int64_t b) { return a / b + (a % b > 0); }

bool is_valid(const Bound::Term& term) {
  return term.size >= 0 && std::min(term.scale, term.divisor) > 0 && term.offset > -kLimit &&
         std::max({term.scale, term.offset, term.divisor}) < kLimit;
}

}  // namespace

int64_t Bound::at(const int32_t* sizes, int64_t extent) const {
  int64_t largest = is_whole() ? extent : 1;
  for (const Term& term : terms_)
    largest = std::max(largest, rounded_up(sizes[term.size] * term.scale + term.offset, term.divisor));
  return std::min(largest, extent);
}

Bound Bound::mapped(int64_t scale, int64_t offset, int64_t divisor) const {
  if (offset == 0) {
    const int64_t common = std::gcd(scale, divisor);
    scale /= common;
    divisor /= common;
  }
  if (!is_valid({0, scale, offset, divisor})) return {};
  Bound result = *this;
  for (Term& term : result.terms_) {
    // What the term's own rounding may add is multiplied too.
    if (scale > 1) term.offset += term.divisor - 1;
    term.offset = term.offset * scale + offset * term.divisor;
    term.scale *= scale;
    term.divisor *= divisor;
    const int64_t common = std::gcd(term.scale, term.divisor);
    term = {term.size, term.scale / common, rounded_up(term.offset, common), term.divisor / common};
    if (!is_valid(term)) return {};
  }
  return result;
}

Bound Bound::operator|(const Bound& other) const {
  if (is_whole() || other.is_whole()) return {};
  Bound both = *this;
  for (const Term& term : other.terms_) {
    const auto parallel = std::ranges::find_if(both.terms_, [&](const Term& own) {
      return own.size == term.size && own.scale == term.scale && own.divisor == term.divisor;
    });
    if (parallel == both.terms_.end()) {
      both.terms_.push_back(term);
    } else {
      parallel->offset = std::max(parallel->offset, term.offset);
    }
  }
  std::ranges::sort(both.terms_);
  return both.terms_.size() <= kMostTerms ? both : Bound();
}

bool are_whole(const Bounds& bounds) { return std::ranges::all_of(bounds, &Bound::is_whole); }

Bounds operator|(Bounds a, const Bounds& b) {
  for (size_t axis = 0; axis < a.size(); ++axis) a[axis] = a[axis] | b[axis];
  return a;
}

std::optional<std::pair<int64_t, Bound>> reshaped(const Bound& bound, int64_t axis, const Dims& from,
                                                  const Dims& to) {
  const int64_t stride = strides_of(from)[axis];
  const Dims strides = strides_of(to);
  for (int64_t found = 0; found < std::ssize(to); ++found) {
    if (to[found] > 1 && to[found] * strides[found] == from[axis] * stride)
      return std::pair(found, bound.mapped(stride, 0, strides[found]));
  }
  return std::nullopt;
}

Bounds reshaped(const Bounds& bounds, const Dims& from, const Dims& to) {
  Bounds result(to.size());
  for (int64_t axis = 0; axis < std::ssize(from); ++axis) {
    if (bounds[axis].is_whole() || from[axis] == 1) continue;
    if (const auto moved = reshaped(bounds[axis], axis, from, to)) result[moved->first] = moved->second;
  }
  return result;
}

Dims write_bounds(const Bounds& bounds) {
  Dims numbers;
  for (int64_t axis = 0; axis < std::ssize(bounds); ++axis) {
    for (const Bound::Term& term : bounds[axis].terms())
      numbers.insert(numbers.end(), {axis, term.size, term.scale, term.offset, term.divisor});
  }
  return numbers;
}

Bounds read_bounds(const Dims& numbers, int64_t rank, int64_t size_count) {
  require(numbers.size() % kNumbersOfTerm == 0, "expected bounds, found ", numbers);
  Bounds bounds(rank);
  for (auto next = numbers.begin(); next != numbers.end(); next += kNumbersOfTerm) {
    const int64_t axis = next[0];
    const Bound::Term term{next[1], next[2], next[3], next[4]};
    require(axis >= 0 && axis < rank && is_valid(term) && term.size < size_count, "the bounds ", numbers,
            " are not for ", rank, " axes and ", size_count, " sizes");
    bounds[axis] = bounds[axis].is_whole() ? Bound(term) : bounds[axis] | Bound(term);
  }
  return bounds;
}

}  // namespace ferrule
