#include "kernel/index.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/error.h"

namespace ferrule::kernel {
namespace {

/// index = factor * first + second, where `first` takes every term whose scale is a multiple of factor.
std::pair<Index, Index> split_multiples(const Index& index, int64_t factor) {
  Index multiples{floor_div(index.constant, factor)};
  Index rest{floor_mod(index.constant, factor)};
  for (const Term& term : index.terms) {
    if (term.scale % factor == 0) {
      multiples.terms.push_back({term.atom, term.scale / factor});
    } else {
      rest.terms.push_back(term);
    }
  }
  return {std::move(multiples), std::move(rest)};
}

}  // namespace

int64_t Index::scale_of(int atom) const {
  for (const Term& term : terms) {
    if (term.atom == atom) return term.scale;
  }
  return 0;
}

Index operator+(const Index& a, const Index& b) {
  Index sum{a.constant + b.constant};
  auto left = a.terms.begin();
  for (Term term : b.terms) {
    while (left != a.terms.end() && left->atom < term.atom) sum.terms.push_back(*left++);
    if (left != a.terms.end() && left->atom == term.atom) term.scale += (left++)->scale;
    if (term.scale != 0) sum.terms.push_back(term);
  }
  sum.terms.insert(sum.terms.end(), left, a.terms.end());
  return sum;
}

Index operator+(Index a, int64_t b) {
  a.constant += b;
  return a;
}

Index operator*(Index a, int64_t b) {
  if (b == 0) return {};
  a.constant *= b;
  for (Term& term : a.terms) term.scale *= b;
  return a;
}

Index Indexer::intern(Atom atom) {
  if (atom.kind != Atom::Axis && atom.range.low == atom.range.high) return {atom.range.low};
  const auto [entry, added] = ids_.try_emplace({atom.kind, atom.number, atom.inner}, atoms_.size());
  if (added) atoms_.push_back(std::move(atom));
  return {0, {{entry->second, 1}}};
}

int Indexer::add_axis(int64_t extent) {
  const int axis = axis_count();
  if (axis == kMaxAxes) fail(Code::ResourceExhausted, "a kernel needs more than ", kMaxAxes, " loops");
  axis_atoms_.push_back(intern({Atom::Axis, axis, {}, {0, extent - 1}, axis_bit(axis)}).terms[0].atom);
  return axis;
}

Index Indexer::opaque(int64_t number, Range range, AxisSet axes) {
  return intern({Atom::Opaque, number, {}, range, axes});
}

Range Indexer::range(const Index& index) const {
  Range sum{index.constant, index.constant};
  for (const auto& [id, scale] : index.terms) {
    const Range& part = atom(id).range;
    sum.low += scale * (scale > 0 ? part.low : part.high);
    sum.high += scale * (scale > 0 ? part.high : part.low);
  }
  return sum;
}

AxisSet Indexer::axes(const Index& index) const {
  AxisSet all = 0;
  for (const Term& term : index.terms) all |= atom(term.atom).axes;
  return all;
}

bool Indexer::fits_32_bits(const Index& index) const {
  double bound = std::abs(index.constant);
  for (const auto& [id, scale] : index.terms) {
    const Range& part = atom(id).range;
    bound += std::abs(static_cast<double>(scale)) * std::max(std::abs(part.low), std::abs(part.high));
  }
  // Half the room, so that a dividend can still be shifted to make it positive.
  return bound < (1 << 30);
}

const Atom* Indexer::sole_atom(const Index& index, Atom::Kind kind) const {
  if (index.terms.size() != 1 || index.terms[0].scale != 1) return nullptr;
  const Atom& only = atom(index.terms[0].atom);
  return only.kind == kind ? &only : nullptr;
}

Indexer::Parts Indexer::take_apart(const Index& dividend, int64_t divisor) const {
  auto [whole, rest] = split_multiples(dividend, divisor);
  Parts parts{.whole = std::move(whole), .high = rest};
  const auto try_factor = [&](int64_t factor) {
    if (factor <= parts.factor) return;
    auto [high, low] = split_multiples(rest, factor);
    const Range bounds = range(low);
    const int64_t carry = floor_div(bounds.low, factor);
    if (carry != floor_div(bounds.high, factor)) return;
    parts.factor = factor;
    parts.high = high + carry;
    parts.low = low + -carry * factor;
  };
  try_factor(divisor);
  for (const Term& term : rest.terms) try_factor(std::gcd(term.scale, divisor));
  return parts;
}

Index Indexer::quotient(const Index& dividend, int64_t divisor) {
  if (divisor == 1) return dividend;
  const Parts parts = take_apart(dividend, divisor);
  const Index& high = parts.high;
  if (parts.factor > 1) return parts.whole + quotient(high, divisor / parts.factor);
  if (const Atom* nested = sole_atom(high, Atom::Quotient)) {
    return parts.whole + quotient(nested->inner + high.constant * nested->number, nested->number * divisor);
  }
  if (const Atom* nested = sole_atom(high, Atom::Remainder);
      nested && high.constant == 0 && nested->number % divisor == 0) {
    const int64_t modulus = nested->number / divisor;
    return parts.whole + remainder(quotient(Index(nested->inner), divisor), modulus);
  }
  const Range bounds = range(high);
  const Range result{floor_div(bounds.low, divisor), floor_div(bounds.high, divisor)};
  return parts.whole + intern({Atom::Quotient, divisor, high, result, axes(high)});
}

Index Indexer::remainder(const Index& dividend, int64_t divisor) {
  if (divisor == 1) return {};
  const Parts parts = take_apart(dividend, divisor);
  const Index& high = parts.high;
  if (parts.factor > 1) return remainder(high, divisor / parts.factor) * parts.factor + parts.low;
  if (const Atom* nested = sole_atom(high, Atom::Remainder); nested && nested->number % divisor == 0) {
    return remainder(nested->inner + high.constant, divisor);
  }
  return intern({Atom::Remainder, divisor, high, {0, divisor - 1}, axes(high)});
}

bool Indexer::join_digits(Index& index) {
  for (const Term& digit : std::vector(index.terms)) {
    if (atom(digit.atom).kind != Atom::Remainder) continue;
    const Index number = atom(digit.atom).inner;
    const int64_t base = atom(digit.atom).number;
    const int64_t next_scale = digit.scale * base;
    const Index upper = quotient(number, base);
    const Index without_digit = index - Index{0, {digit}};
    const auto present = [&](const Term& term) {
      return index.scale_of(term.atom) == term.scale * next_scale;
    };
    if (!upper.is_constant() && std::ranges::all_of(upper.terms, present)) {
      index = without_digit - upper * next_scale + number * digit.scale;
      return true;
    }
    for (const Term& next : std::vector(index.terms)) {
      if (next.scale != next_scale || atom(next.atom).kind != Atom::Remainder) continue;
      if (atom(next.atom).inner != upper) continue;
      const Index joined =
          without_digit - Index{0, {next}} + remainder(number, base * atom(next.atom).number) * digit.scale;
      if (joined == index) continue;
      index = joined;
      return true;
    }
  }
  return false;
}

Index Indexer::flatten(const Position& position, const Dims& dims) {
  Index offset;
  for (size_t i = 0; i < dims.size(); ++i) offset = std::move(offset) * dims[i] + position[i];
  for (size_t joins = 0; joins < 2 * dims.size() && join_digits(offset);) ++joins;
  return offset;
}

Position Indexer::unflatten(const Index& offset, const Dims& dims) {
  const Dims strides = strides_of(dims);
  Position position(dims.size());
  bool leading = true;
  for (size_t i = 0; i < dims.size(); ++i) {
    if (dims[i] == 1) continue;
    position[i] = quotient(offset, strides[i]);
    if (!leading) position[i] = remainder(position[i], dims[i]);
    leading = false;
  }
  return position;
}

}  // namespace ferrule::kernel
