#include "emit/generality.h"

#include <algorithm>

#include "base/hash.h"
#include "emit/arithmetic.h"

namespace ferrule::emit {
namespace {

constexpr size_t kMostSamples = 24;
constexpr int kMostFits = 6;
constexpr int kStartsInARound = 8;
/// How often the points at which premises fail become probes. The library refuses any that are left.
constexpr int kMostSearches = 8;

bool has_same_parameters(const Sample& a, const Sample& b) {
  return a.is_called_like(b) && a.weights == b.weights && a.checks.size() == b.checks.size() &&
         std::ranges::equal(a.size_steps, b.size_steps, {}, &SizeStep::form, &SizeStep::form);
}

/// Cuts off the numbers in which two messages differ.
void keep_common_part(std::string& message, const std::string& other) {
  if (message == other) return;
  const size_t common = std::ranges::mismatch(message, other).in1 - message.begin();
  message = message.substr(0, message.rfind(' ', common) + 1) + "...";
}

/// One that is not empty in `other` too. General programs have none.
bool has_empty_array(const ir::Module& module, const ir::Module& other) {
  const auto count = [](const ir::Module& program) {
    int64_t empty = 0;
    for (const ir::Function& function : program.functions) {
      for (ir::Value value = 0; value < function.body.value_count(); ++value)
        empty += contains(function.body.type(value).dims, 0);
    }
    return empty;
  };
  return count(module) > count(other);
}

}  // namespace

Generality::Generality(const Sampler& sampler, Prober& prober, const std::vector<std::string>& names, Box box,
                       const std::vector<Dims>& typical)
    : sampler_(sampler), prober_(prober), names_(names), box_(std::move(box)), reference_(typical[0]) {
  samples_.emplace(reference_, sampler_(reference_).value());
  for (const Dims& point : typical) learn(point);
  generalise();
}

bool Generality::learn(const Dims& point) {
  if (samples_.contains(point) || samples_.size() == kMostSamples) return false;
  std::optional<Sample> sample = sampler_(point);
  const Sample& reference = samples_.at(reference_);
  if (!sample || !has_same_parameters(*sample, reference) ||
      has_empty_array(sample->module, reference.module))
    return false;
  try {
    sizes::find_pattern(std::array<const ir::Module*, 2>{&reference.module, &sample->module});
  } catch (const Error& error) {
    if (error.code() == Code::Internal) throw;
    return false;
  }
  samples_.emplace(point, std::move(*sample));
  return true;
}

void Generality::generalise() {
  std::vector<const ir::Module*> modules;
  for (const auto& [point, sample] : samples_) modules.push_back(&sample.module);
  pattern_ = sizes::find_pattern(modules);
  observations_.clear();
  // With one sample there is nothing to generalise, and every other probe is an exception.
  general_ = samples_.size() > 1 ? sizes::generalise_within(pattern_) : sizes::GeneralProgram();
}

const sizes::Match* Generality::match_at(const Dims& point) {
  if (const auto known = observations_.find(point); known != observations_.end()) return &known->second.match;
  std::optional<Sample> sample = sampler_(point);
  if (!sample || !has_same_parameters(*sample, samples_.at(reference_))) return nullptr;
  std::optional<sizes::Match> match = sizes::match(pattern_, sample->module);
  if (!match || !general_.premises.hold_for(*match)) return nullptr;
  for (size_t i = 0; std::string& check : samples_.at(reference_).checks)
    keep_common_part(check, sample->checks[i++]);
  for (Tensor& constant : match->constants) {
    if (constant.is_splat()) constant = Tensor(constant.type().with_dims({}), constant.data());
  }
  if (!std::ranges::all_of(match->constants, &Tensor::is_splat))
    fail(Code::Unimplemented, "it has a table that depends on the sizes");
  return &(observations_[point] = {std::move(*match), std::move(sample->size_steps)}).match;
}

std::optional<Dims> Generality::find_exception(std::vector<Dims> probes) {
  for (int search = 0;; ++search) {
    if (std::optional<Dims> exception = widen(probes)) return exception;
    if (pattern_.symbols.empty()) fail(Code::Unimplemented, "it depends on other values than sizes");
    formulas_ = find_formulas();
    const size_t count = probes.size();
    for (const std::string& premise : formulas_.premises) {
      const values::SizeExpression expression(premise, embedded::position_in(names_));
      std::optional<Dims> point = prober_.violating(expression, reference_, box_);
      if (!point) continue;
      if (observations_.contains(*point)) fail(Code::Unimplemented, "its arithmetic on sizes overflows");
      probes.push_back(std::move(*point));
    }
    if (probes.size() == count || search == kMostSearches) return std::nullopt;
  }
}

std::optional<Dims> Generality::widen(const std::vector<Dims>& probes) {
  for (auto probe = probes.begin(); probe != probes.end();) {
    if (serves(*probe)) {
      ++probe;
      continue;
    }
    if (!learn(*probe)) return *probe;
    generalise();
    probe = probes.begin();
  }
  return std::nullopt;
}

/// Between the probes, a formula might take its steps in the wrong places. So for each symbol and constant,
/// this adds the two sides of its first step on the way along an axis.
void Generality::find_steps(const Dims& start, size_t axis, int64_t end) {
  Box line{start, start};
  line.least[axis] = std::min(start[axis], end);
  line.most[axis] = std::max(start[axis], end);
  const auto value_at = [&](int64_t size, size_t position) -> uint64_t {
    Dims point = start;
    point[axis] = size;
    const sizes::Match* match = match_at(prober_.near(point, line).value_or(start));
    if (!match) fail(Code::Unimplemented, "its operations depend on the sizes");
    const size_t count = match->symbols.size();
    if (position < count) return match->symbols[position];
    const Tensor& constant = match->constants[position - count];
    return hash_bytes(constant.data(), constant.type().bytes());
  };
  for (size_t position = 0; position < pattern_.symbols.size() + pattern_.constants.size(); ++position) {
    const uint64_t first = value_at(start[axis], position);
    int64_t same = start[axis];
    int64_t other = same;
    for (int64_t stride = 1; other != end && value_at(other, position) == first; stride *= 2)
      same = std::exchange(other, std::clamp(end, other - stride, other + stride));
    while (std::abs(other - same) > 1 && value_at(other, position) != first) {
      const int64_t middle = (same + other) / 2;
      (value_at(middle, position) == first ? same : other) = middle;
    }
  }
}

Generality::Formulas Generality::fit() const {
  std::vector<Dims> points;
  std::vector<std::span<const SizeStep>> steps;
  std::vector<Dims> symbols(pattern_.symbols.size());
  std::vector<std::vector<Tensor>> constants(pattern_.constants.size());
  for (const auto& [point, observation] : observations_) {
    const auto& [match, size_steps] = observation;
    points.push_back(point);
    steps.emplace_back(size_steps);
    for (size_t i = 0; i < symbols.size(); ++i) symbols[i].push_back(match.symbols[i]);
    for (size_t i = 0; i < constants.size(); ++i) constants[i].push_back(match.constants[i]);
  }
  FormulaFinder finder(names_, std::move(points));
  std::set<std::string> premises = follow_arithmetic(steps, symbols, finder);
  std::optional<std::vector<std::string>> formulas = finder.find(symbols);
  if (!formulas) fail(Code::Unimplemented, "an extent follows from the sizes by no simple formula");
  for (const std::vector<Tensor>& values : constants) {
    const std::optional<std::string> formula = finder.find_constant(values);
    if (!formula) fail(Code::Unimplemented, "a constant follows from the sizes by no simple formula");
    formulas->push_back(*formula);
  }
  return {std::move(*formulas), std::move(premises)};
}

/// Unless every point has been probed, formulas count only once they have foretold steps that they were not
/// fitted to.
Generality::Formulas Generality::find_formulas() {
  if (box_.volume() <= Prober::kProbes) return fit();
  std::vector<std::string> earlier;
  std::vector<Dims> starts{box_.least, box_.most};
  for (int round = 0; round < kMostFits; ++round) {
    for (int i = 0; i < kStartsInARound; ++i) starts.push_back(prober_.anywhere(box_));
    for (const Dims& wished : std::exchange(starts, {})) {
      const Dims start = prober_.near(wished, box_).value_or(reference_);
      for (size_t axis = 0; axis < names_.size(); ++axis) {
        for (const int64_t end : {box_.least[axis], box_.most[axis]}) find_steps(start, axis, end);
      }
    }
    Formulas formulas = fit();
    if (formulas.numbers == earlier) return formulas;
    earlier = std::move(formulas.numbers);
  }
  fail(Code::Unimplemented, "an extent or a constant follows from the sizes by no simple formula");
}

Draft Generality::finish() && {
  const std::vector<std::string>& formulas = formulas_.numbers;
  Draft draft{{box_.least, box_.most}, std::move(samples_.at(reference_))};
  draft.variant.premises.assign(formulas_.premises.begin(), formulas_.premises.end());
  for (size_t i = 0; i < pattern_.symbols.size(); ++i) {
    const auto range = general_.premises.ranges.find(sizes::symbol_at(i));
    const auto [least, most] = range == general_.premises.ranges.end()
                                   ? std::pair<int64_t, int64_t>(-INT32_MAX, INT32_MAX)
                                   : range->second;
    draft.variant.symbols.push_back({formulas[i], least, most});
  }
  draft.variant.constants.assign(formulas.begin() + std::ssize(pattern_.symbols), formulas.end());
  const ir::Region& main = pattern_.module.main();
  for (size_t i = 0; i < draft.sample.results.size(); ++i) {
    std::vector<std::string>& dims = draft.variant.result_dims.emplace_back();
    for (const int64_t extent : main.type(main.results()[i]).dims)
      dims.push_back(sizes::is_symbol(extent) ? formulas[sizes::index_of(extent)] : cat(extent));
  }
  draft.sample.module = std::move(general_.module);
  return draft;
}

}  // namespace ferrule::emit
