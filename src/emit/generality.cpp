#include "emit/generality.h"

#include <algorithm>

#include "emit/formulas.h"

namespace ferrule::emit {
namespace {

constexpr size_t kMostSamples = 24;

bool has_same_parameters(const Sample& a, const Sample& b) {
  return a.is_called_like(b) && a.weights == b.weights && a.checks.size() == b.checks.size();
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

Generality::Generality(const Sampler& sampler, const Prober& prober, Box box,
                       const std::vector<Dims>& typical)
    : sampler_(sampler), prober_(prober), box_(std::move(box)), reference_(typical[0]) {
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
  matches_.clear();
  // With one sample there is nothing to generalise, and every other probe is an exception.
  general_ = samples_.size() > 1 ? sizes::generalise_within(pattern_) : sizes::GeneralProgram();
}

const sizes::Match* Generality::match_at(const Dims& point) {
  if (const auto known = matches_.find(point); known != matches_.end()) return &known->second;
  const std::optional<Sample> sample = sampler_(point);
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
  return &matches_.emplace(point, std::move(*match)).first->second;
}

std::optional<Dims> Generality::find_exception(const std::vector<Dims>& probes) {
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

/// Between the probes of a long axis, a formula might take its steps in the wrong places. So for each symbol,
/// this adds the two points of its first step.
void Generality::find_steps(size_t axis, int64_t from, int64_t to) {
  Box line{reference_, reference_};
  line.least[axis] = box_.least[axis];
  line.most[axis] = box_.most[axis];
  const auto near = [&](int64_t value) {
    Dims point = reference_;
    point[axis] = value;
    return prober_.near(point, line).value_or(reference_);
  };
  const auto symbol_at = [&](const Dims& point, size_t symbol) {
    const sizes::Match* match = match_at(point);
    if (!match) fail(Code::Unimplemented, "its operations depend on the sizes");
    return match->symbols[symbol];
  };
  for (size_t symbol = 0; symbol < pattern_.symbols.size(); ++symbol) {
    const int64_t first = symbol_at(near(from), symbol);
    if (symbol_at(near(to), symbol) == first) continue;
    for (int64_t same = from, other = to; std::abs(other - same) > 1;) {
      const int64_t middle = (same + other) / 2;
      (symbol_at(near(middle), symbol) == first ? same : other) = middle;
    }
  }
}

Draft Generality::finish(const std::vector<std::string>& names) && {
  if (pattern_.symbols.empty()) fail(Code::Unimplemented, "it depends on other values than sizes");
  for (size_t axis = 0; axis < names.size(); ++axis) {
    if (box_.width(axis) <= Prober::kSweep) continue;
    find_steps(axis, box_.least[axis], box_.most[axis]);
    find_steps(axis, box_.most[axis], box_.least[axis]);
  }
  std::vector<Dims> points;
  std::vector<Dims> symbols(pattern_.symbols.size());
  std::vector<std::vector<Tensor>> constants(pattern_.constants.size());
  for (const auto& [point, match] : matches_) {
    points.push_back(point);
    for (size_t i = 0; i < symbols.size(); ++i) symbols[i].push_back(match.symbols[i]);
    for (size_t i = 0; i < constants.size(); ++i) constants[i].push_back(match.constants[i]);
  }
  FormulaFinder finder(names, std::move(points));
  const std::optional<std::vector<std::string>> formulas = finder.find(symbols);
  if (!formulas) fail(Code::Unimplemented, "an extent follows from the sizes by no simple formula");

  Draft draft{{box_.least, box_.most}, std::move(samples_.at(reference_))};
  for (size_t i = 0; i < symbols.size(); ++i) {
    const auto range = general_.premises.ranges.find(sizes::symbol_at(i));
    const auto [least, most] = range == general_.premises.ranges.end()
                                   ? std::pair<int64_t, int64_t>(-INT32_MAX, INT32_MAX)
                                   : range->second;
    draft.variant.symbols.push_back({(*formulas)[i], least, most});
  }
  for (const std::vector<Tensor>& values : constants) {
    const std::optional<std::string> formula = finder.find_constant(values);
    if (!formula) fail(Code::Unimplemented, "a constant follows from the sizes by no simple formula");
    draft.variant.constants.push_back(*formula);
  }
  const ir::Region& main = pattern_.module.main();
  for (size_t i = 0; i < draft.sample.results.size(); ++i) {
    std::vector<std::string>& dims = draft.variant.result_dims.emplace_back();
    for (const int64_t extent : main.type(main.results()[i]).dims)
      dims.push_back(sizes::is_symbol(extent) ? (*formulas)[sizes::index_of(extent)] : cat(extent));
  }
  draft.sample.module = std::move(general_.module);
  return draft;
}

}  // namespace ferrule::emit
