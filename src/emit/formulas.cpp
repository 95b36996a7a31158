#include "emit/formulas.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "base/float_format.h"
#include "base/text.h"
#include "base/type.h"
#include "embedded/description.h"
#include "values/size_expression.h"

namespace ferrule::emit {
namespace {

using Found = std::optional<std::string>;
using Wide = __int128_t;

/// The greatest numerator of a scale, such as the 3 of an image that grows by 3/2.
constexpr int64_t kMostNumerator = 8;
constexpr size_t kMostSummed = 8;
constexpr int64_t kMostDivisorsTried = 4096;

std::string times(int64_t scale, const std::string& text) {
  return scale == 1 ? text : cat(scale, '*', as_operand(text));
}

std::string plus(const std::string& text, int64_t offset) {
  return offset == 0 ? text : cat(text, offset > 0 ? " + " : " - ", std::abs(offset));
}

template <typename Combine>
Dims combined(const Dims& a, const Dims& b, const Combine& combine) {
  Dims result(a.size());
  std::ranges::transform(a, b, result.begin(), combine);
  return result;
}

int64_t product_of(int64_t a, int64_t b) {
  return static_cast<int64_t>(std::clamp<Wide>(Wide{a} * b, -kHugeExtent, kHugeExtent));
}

/// y = a*x + c.
Found as_line(const Dims& y, const Dims& x, const std::string& text) {
  const size_t other = std::ranges::find_if(x, [&](int64_t value) { return value != x[0]; }) - x.begin();
  const int64_t scale = other == x.size() ? 0 : (y[other] - y[0]) / (x[other] - x[0]);
  for (size_t i = 0; i < x.size(); ++i) {
    if (y[i] - y[0] != Wide{scale} * (x[i] - x[0])) return std::nullopt;
  }
  return scale == 0 ? cat(y[0]) : plus(times(scale, text), y[0] - scale * x[0]);
}

/// y = a*((p*x + k) // d) + c, which is what any chain of strides makes of a size.
Found as_steps(const Dims& y, const Dims& x, const std::string& text) {
  const size_t low = std::ranges::min_element(x) - x.begin();
  const size_t high = std::ranges::max_element(x) - x.begin();
  int64_t height = 0;
  for (const int64_t value : y) height = std::gcd(height, value - y[low]);
  if (y[high] == y[low]) return std::nullopt;
  if (y[high] < y[low]) height = -height;
  const int64_t steps = (y[high] - y[low]) / height;
  for (int64_t p = 1; p <= kMostNumerator; ++p) {
    const int64_t run = p * (x[high] - x[low]);
    const int64_t first = std::max<int64_t>(2, run / (steps + 1));
    const int64_t last = std::min(first + kMostDivisorsTried, steps == 1 ? run + 1 : run / (steps - 1));
    for (int64_t d = first; d <= last; ++d) {
      int64_t least = INT64_MIN;
      int64_t most = INT64_MAX;
      for (size_t i = 0; i < x.size() && least <= most; ++i) {
        const int64_t k = (y[i] - y[low]) / height * d - p * x[i];
        least = std::max(least, k);
        most = std::min(most, k + d - 1);
      }
      if (least > most) continue;
      const int64_t whole = floor_div(least, d);
      return plus(times(height, cat(as_operand(plus(times(p, text), least - whole * d)), " // ", d)),
                  y[low] + whole * height);
    }
  }
  return std::nullopt;
}

/// y = c + (x + k) % d, or c - that, as the padding to a multiple is.
Found as_remainder(const Dims& y, const Dims& x, const std::string& text) {
  const auto [least, most] = std::ranges::minmax(y);
  const int64_t d = most - least + 1;
  for (const int64_t first : {y[0] - least, most - y[0]}) {
    const int64_t k = floor_mod(first - x[0], d);
    Dims rests = x;
    for (int64_t& rest : rests) rest = floor_mod(rest + k, d);
    if (Found found = as_line(y, rests, cat(as_operand(plus(text, k)), " % ", d))) return found;
  }
  return std::nullopt;
}

/// y = a*u + b*v + c.
Found as_plane(const Dims& y, const Dims& u, const Dims& v, const std::string& u_text,
               const std::string& v_text) {
  const size_t i = std::ranges::find_if(v, [&](int64_t value) { return value != v[0]; }) - v.begin();
  for (size_t j = 0; i < v.size() && j < v.size(); ++j) {
    const auto cross = [&](const Dims& w) {
      return Wide{w[i] - w[0]} * (v[j] - v[0]) - Wide{w[j] - w[0]} * (v[i] - v[0]);
    };
    if (cross(u) == 0) continue;
    const auto scale = static_cast<int64_t>(cross(y) / cross(u));
    const Dims rest =
        combined(y, u, [&](int64_t whole, int64_t part) { return whole - product_of(scale, part); });
    const Found found = as_line(rest, v, v_text);
    return found ? Found(cat(times(scale, u_text), " + ", *found)) : found;
  }
  return std::nullopt;
}

}  // namespace

std::string as_operand(const std::string& formula) {
  return formula.find_first_of(" *-") == std::string::npos ? formula : cat('(', formula, ')');
}

FormulaFinder::FormulaFinder(std::vector<std::string> names, std::vector<Dims> points)
    : names_(std::move(names)), points_(std::move(points)) {
  for (size_t i = 0; i < names_.size(); ++i) {
    Term term{names_[i]};
    for (const Dims& point : points_) term.values.push_back(point[i]);
    if (std::ranges::min(term.values) != std::ranges::max(term.values)) terms_.push_back(std::move(term));
  }
  // The sums of several arguments' lengths, which a concatenation has without its partial sums.
  const size_t count = std::min(terms_.size(), kMostSummed);
  for (size_t subset = 1; count > 2 && subset < size_t{1} << count; ++subset) {
    if (std::popcount(subset) < 3) continue;
    Term sum{"", Dims(points_.size())};
    for (size_t i = 0; i < count; ++i) {
      if ((subset >> i & 1) == 0) continue;
      sum = {cat(sum.text, sum.text.empty() ? "" : " + ", terms_[i].text),
             combined(sum.values, terms_[i].values, std::plus())};
    }
    sums_.push_back(std::move(sum));
  }
}

void FormulaFinder::add_term(std::string formula, const Dims& values) {
  if (std::ranges::count(terms_, values, &Term::values) == 0) terms_.push_back({std::move(formula), values});
}

std::optional<std::string> FormulaFinder::find(const Dims& values) {
  if (const auto known = found_.find(values); known != found_.end()) return known->second;
  Found found = fit(values);
  if (found) found_.emplace(values, *found);
  return found;
}

std::optional<std::vector<std::string>> FormulaFinder::find(const std::vector<Dims>& lists) {
  std::vector<std::string> texts(lists.size());
  // One may need another that comes later.
  for (bool has_found = true; std::exchange(has_found, false);) {
    for (size_t i = 0; i < lists.size(); ++i) {
      const Found found = texts[i].empty() ? find(lists[i]) : Found();
      if (!found) continue;
      texts[i] = *found;
      has_found = true;
      add_term(*found, lists[i]);
    }
  }
  return std::ranges::count(texts, "") == 0 ? std::optional(texts) : std::nullopt;
}

FormulaFinder::Found FormulaFinder::fit(const Dims& values) const {
  const std::vector<uint64_t> bits(values.begin(), values.end());
  if (Found found = find_at(values, sequence(0, std::ssize(values)));
      found && gives(*found, ElementType::I64, bits))
    return found;
  const auto [least, most] = std::ranges::minmax(values);
  for (const int64_t limit : {most, least}) {
    Dims inside = sequence(0, std::ssize(values));
    std::erase_if(inside, [&](int64_t i) { return values[i] == limit; });
    const Found found = inside.empty() ? Found() : find_at(values, inside);
    if (!found) continue;
    std::string clamped = cat(limit == most ? "min(" : "max(", *found, ", ", limit, ')');
    if (gives(clamped, ElementType::I64, bits)) return clamped;
  }
  return std::nullopt;
}

FormulaFinder::Found FormulaFinder::find_at(const Dims& values, const Dims& positions) const {
  const Dims y = pick(values, positions);
  std::vector<Term> terms;
  for (const Term& term : terms_) terms.push_back({term.text, pick(term.values, positions)});
  for (const Term& x : terms) {
    if (Found found = as_line(y, x.values, x.text)) return found;
  }
  for (const Term& sum : sums_) {
    if (Found found = as_line(y, pick(sum.values, positions), sum.text)) return found;
  }
  for (const auto form : {as_steps, as_remainder}) {
    for (const Term& x : terms) {
      if (Found found = form(y, x.values, x.text)) return found;
    }
  }
  for (size_t j = 0; j < terms.size(); ++j) {
    for (size_t i = 0; i <= j; ++i) {
      const auto& [u_text, u] = terms[i];
      const auto& [v_text, v] = terms[j];
      const Term both{cat(as_operand(u_text), '*', as_operand(v_text)), combined(u, v, product_of)};
      Found found = as_line(y, both.values, both.text);
      if (!found) found = as_plane(y, u, v, u_text, v_text);
      if (!found)
        found = as_line(y, combined(u, v, std::ranges::min), cat("min(", u_text, ", ", v_text, ')'));
      if (!found)
        found = as_line(y, combined(u, v, std::ranges::max), cat("max(", u_text, ", ", v_text, ')'));
      for (size_t k = 0; !found && k <= i; ++k) {
        found = as_line(y, combined(both.values, terms[k].values, product_of),
                        cat(both.text, '*', as_operand(terms[k].text)));
      }
      if (found) return found;
    }
  }
  return std::nullopt;
}

std::optional<std::string> FormulaFinder::find_constant(const std::vector<Tensor>& values) {
  const ElementType element = values[0].type().element;
  if (is_complex(element) || !std::ranges::all_of(values, &Tensor::is_splat)) return std::nullopt;
  std::vector<uint64_t> bits;
  for (const Tensor& value : values) bits.push_back(value.bits(0));
  for (const std::string& candidate : candidates_) {
    if (gives(candidate, element, bits)) return candidate;
  }
  if (!is_float(element)) {
    Dims integers;
    for (const Tensor& value : values) integers.push_back(value.integer(0));
    const bool are_sizes =
        std::ranges::all_of(integers, [](int64_t n) { return n > -kHugeExtent && n < kHugeExtent; });
    return are_sizes ? find(integers) : Found();
  }
  // A float is a count, as in a mean or in attention's scale. Its own digits may be too few to tell which.
  for (const auto& [before, after, power] :
       {std::tuple("", "", 1.0), {"1/", "", -1.0}, {"sqrt(", ")", 2.0}, {"1/sqrt(", ")", -2.0}}) {
    Dims counts;
    for (const uint64_t each : bits) {
      const double count = std::pow(decode(element, each), power);
      counts.push_back(std::abs(count) < kHugeExtent ? std::llround(count) : 0);
    }
    std::vector<std::string> candidates;
    if (Found found = find(counts)) candidates.push_back(*found);
    for (const Term& term : terms_) {
      candidates.push_back(term.text);
      const size_t low = std::ranges::min_element(term.values) - term.values.begin();
      if (term.values[low] != 0) candidates.push_back(times(counts[low] / term.values[low], term.text));
      for (const Term& other : terms_) {
        for (const char op : {'*', '/'})
          candidates.push_back(cat(as_operand(term.text), op, as_operand(other.text)));
      }
    }
    for (const std::string& candidate : candidates) {
      std::string formula = cat(before, '(', candidate, ')', after);
      if (gives(formula, element, bits)) return formula;
    }
  }
  return std::nullopt;
}

bool FormulaFinder::gives(const std::string& formula, ElementType element,
                          const std::vector<uint64_t>& bits) const {
  const values::SizeExpression expression(formula, embedded::position_in(names_));
  return std::ranges::equal(points_, bits, [&](const Dims& point, uint64_t expected) {
    const std::optional<double> value = expression.evaluate_real(point);
    return value && embedded::bits_of(element, *value) == expected;
  });
}

}  // namespace ferrule::emit
