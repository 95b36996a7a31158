// Whole programs: the mix of steps, control flow, results and donations.
#include "compiler/random/program.h"

#include <algorithm>
#include <cmath>

#include "compiler/random/scope.h"
#include "eval/element.h"

namespace ferrule::testing {
namespace {

using ir::Opcode;
using ir::Value;
using ir::Values;

const Type kCounter{ElementType::I32, {}};
constexpr int kMaxDepth = 3;

Terms add_while(Scope& scope, const Term& x);
Terms add_case(Scope& scope, const Term& x);

struct WeightedStep {
  Step step;
  int weight;
};

constexpr WeightedStep kSteps[] = {
    {add_arithmetic, 10}, {add_selection, 6},     {add_conversion, 5}, {add_function, 5},
    {add_reduction, 9},   {add_arg_maximum, 2},   {add_scan, 3},       {add_pooling, 3},
    {add_dot, 5},         {add_convolution, 2},   {add_sort, 2},       {add_broadcast, 6},
    {add_reshape, 6},     {add_permutation, 7},   {add_slice, 6},      {add_pad, 4},
    {add_concatenate, 5}, {add_dynamic_slice, 4}, {add_update, 7},     {add_gather, 4},
    {add_scatter, 4},     {add_while, 5},         {add_case, 3},
};

void add_steps(Scope& scope, int64_t count) {
  std::vector<Step> steps(10, add_arithmetic);
  for (size_t i = 0; i < std::size(kSteps); ++i) {
    steps.insert(steps.end(), kSteps[i].weight * scope.dice.emphasis(i), kSteps[i].step);
  }
  while (count > 0) {
    const Step step = scope.dice.one_of(steps);
    const Terms results = step(scope, scope.any());
    for (const Term& result : results) scope.keep(result);
    count -= !results.empty();
  }
}

Values values_of(const Terms& terms) {
  Values values;
  for (const Term& term : terms) values.push_back(term.value);
  return values;
}

/// Builds a region with a parameter for each operand. Those among `counters` become its counters, and the
/// rest its pool.
ir::Region nested_region(Scope& outer, const Terms& operands, const Values& counters,
                         const std::function<Values(Scope&, const Terms& parameters)>& body) {
  ir::Region region;
  Scope scope(region, outer.dice, nullptr, outer.depth + 1);
  Terms parameters = operands;
  for (Term& parameter : parameters) {
    const bool counts = std::ranges::count(counters, parameter.value) > 0;
    parameter.value = region.add_parameter(parameter.type);
    counts ? scope.counters.push_back(parameter.value) : scope.keep(parameter);
  }
  region.set_results(body(scope, parameters));
  return region;
}

/// Values that cross into a region or out of it are within this bound.
Term carried(Scope& scope, const Term& term) {
  const int64_t bound = std::min<int64_t>(exact_bound(term.type.element), 1000);
  return scope.term(scope.limited(term, bound).value, bound);
}

/// `x`, and others that often share its type so that they can change places.
Terms companions(Scope& scope, const Term& x) {
  Terms terms{carried(scope, x)};
  for (int64_t count = scope.dice.below(4); count > 0; --count) {
    terms.push_back(carried(scope, scope.dice.chance(55) ? scope.like(x.type) : scope.any()));
  }
  return terms;
}

void add_captures(Scope& scope, Terms& operands) {
  for (int64_t count = scope.dice.below(3); count > 0; --count) {
    operands.push_back(scope.dice.chance(30) ? scope.dice.one_of(operands) : scope.any());
  }
  for (Value counter : scope.counters) operands.push_back(scope.term(counter, 1));
}

/// Fills a region that returns values like its first `count` parameters: those, changed or exchanged, or new
/// ones.
Values next_values(Scope& scope, const Terms& parameters, size_t count) {
  Dice& dice = scope.dice;
  add_steps(scope, dice.below(5));
  Values results;
  for (size_t i = 0; i < count; ++i) {
    const Type& type = parameters[i].type;
    Term next = dice.chance(55) ? parameters[i] : scope.like(type);
    if (scope.pool().back().type == type && dice.chance(50)) next = scope.pool().back();
    for (int64_t changes = dice.below(3); changes > 0; --changes) {
      const auto step =
          dice.one_of<Step>({add_update, add_update, add_update, add_scatter, add_arithmetic, add_arithmetic,
                             add_arithmetic, add_permutation, add_concatenate, add_scan, add_reduction});
      const Terms changed = step(scope, next);
      if (!changed.empty() && changed.back().type == type) scope.keep(next = changed.back());
    }
    results.push_back(carried(scope, next).value);
  }
  return results;
}

Terms add_while(Scope& scope, const Term& x) {
  Dice& dice = scope.dice;
  if (scope.depth == kMaxDepth) return {};
  Terms operands = companions(scope, x);
  const size_t count = operands.size();
  const Value start = scope.essential([&] { return scope.full(kCounter, dice.chance(80) ? 0 : 1); });
  operands.push_back(scope.term(start, 1));
  add_captures(scope, operands);
  const bool may_be_long = scope.depth == 0 && x.type.size() < 1000;
  const int64_t trips = may_be_long && dice.chance(25) ? 20 : dice.below(5);
  const bool counted = dice.chance(55);
  if (!counted) operands.push_back(scope.like(kCounter));
  Values counters = scope.counters;
  counters.push_back(start);

  ir::Op op{Opcode::While, values_of(operands)};
  op.regions.push_back(nested_region(scope, operands, counters, [&](Scope& inner, const Terms& parameters) {
    const bool may_stop = !counted && dice.chance(40);
    if (may_stop) add_steps(inner, dice.below(3));
    const Value goes_on = may_stop ? inner.like({ElementType::Bool, {}}).value : -1;
    return Values{inner.essential([&] {
      Value limit = inner.full_integer(kCounter, counted ? trips : 3);
      if (!counted) limit = inner.apply(Opcode::And, {parameters.back().value, limit});
      const Value below = inner.compare("LT", parameters[count].value, limit);
      return may_stop ? inner.apply(Opcode::And, {below, goes_on}) : below;
    })};
  }));
  op.regions.push_back(nested_region(scope, operands, counters, [&](Scope& inner, const Terms& parameters) {
    Values results = next_values(inner, parameters, count);
    results.push_back(inner.essential(
        [&] { return inner.apply(Opcode::Add, {parameters[count].value, inner.full(kCounter, 1)}); }));
    return results;
  }));
  operands.resize(count + 1);
  const Values results = scope.append(op, scope.region().types(values_of(operands)));
  for (size_t i = 0; i <= count; ++i) operands[i].value = results[i];
  if (dice.chance(80)) operands.pop_back();
  return operands;
}

Terms add_case(Scope& scope, const Term& x) {
  if (scope.depth == kMaxDepth) return {};
  Terms operands = companions(scope, x);
  const size_t count = operands.size();
  add_captures(scope, operands);
  const int64_t branches = scope.dice.one_of<int>({1, 2, 2, 2, 3});
  ir::Op op{Opcode::Case, values_of(operands)};
  op.operands.insert(op.operands.begin(), scope.indices(kCounter, branches));
  for (int64_t i = 0; i < branches; ++i) {
    op.regions.push_back(nested_region(
        scope, operands, scope.counters,
        [&](Scope& inner, const Terms& parameters) { return next_values(inner, parameters, count); }));
  }
  operands.resize(count);
  const Values results = scope.append(op, scope.region().types(values_of(operands)));
  for (size_t i = 0; i < count; ++i) operands[i].value = results[i];
  return operands;
}

/// Whatever nothing else uses, and a few more, which may repeat or be arguments.
Values choose_results(Scope& scope) {
  std::vector<bool> used(scope.region().value_count());
  for (const ir::Op& op : scope.region().ops()) {
    for (Value operand : op.operands) used[operand] = true;
  }
  Values results{scope.pool().back().value};
  for (const Term& term : scope.pool()) {
    if (scope.dice.chance(used[term.value] || term.value == results[0] ? 8 : 85))
      results.push_back(term.value);
  }
  return results;
}

std::vector<ir::Donation> choose_donations(Dice& dice, const ir::Region& main) {
  std::vector<ir::Donation> donations;
  Dims free = dice.shuffled(sequence(0, std::ssize(main.results())));
  for (int64_t parameter :
       dice.some_of(sequence(0, std::ssize(main.parameters())), dice.chance(50) ? 0 : 70)) {
    const auto result = std::ranges::find_if(free, [&](int64_t i) {
      return main.type(main.results()[i]) == main.type(main.parameters()[parameter]);
    });
    const bool promised = result != free.end() && dice.chance(70);
    donations.push_back({static_cast<int>(parameter), promised ? static_cast<int>(*result) : -1});
    if (promised) free.erase(result);
  }
  return donations;
}

bool same_value(ElementType element, const std::byte* a, const std::byte* b) {
  if (!is_inexact(element)) return std::equal(a, a + byte_width(element), b);
  const auto same = [](double x, double y) { return x == y || (std::isnan(x) && std::isnan(y)); };
  const eval::Complex x = eval::load_complex(element, a);
  const eval::Complex y = eval::load_complex(element, b);
  return same(x.real(), y.real()) && same(x.imag(), y.imag());
}

std::string element_text(ElementType element, const std::byte* data) {
  if (is_complex(element))
    return cat(std::array{eval::load_real(element, data), eval::load_complex(element, data).imag()});
  return is_float(element) ? cat(eval::load_real(element, data)) : cat(eval::load_integer(element, data));
}

}  // namespace

Example random_example(uint64_t seed) {
  Dice dice(seed);
  Example example;
  ir::Region main;
  Scope scope(main, dice, &example.arguments, 0);
  add_steps(scope, dice.between(2, dice.chance(5) ? 60 : 16));
  main.set_results(choose_results(scope));
  example.module.donations = choose_donations(dice, main);
  example.module.functions.push_back({"main", std::move(main)});
  return example;
}

std::string difference(const std::vector<Tensor>& found, const std::vector<Tensor>& expected) {
  if (found.size() != expected.size())
    return cat("expected ", expected.size(), " results, found ", found.size());
  for (size_t i = 0; i < found.size(); ++i) {
    if (found[i] == expected[i]) continue;
    const Type& type = expected[i].type();
    if (found[i].type() != type) return cat("result ", i, ": expected ", type, ", found ", found[i].type());
    for (int64_t k = 0, size = type.size(); k < size; ++k) {
      const std::byte* a = found[i].data() + k * byte_width(type.element);
      const std::byte* b = expected[i].data() + k * byte_width(type.element);
      if (same_value(type.element, a, b)) continue;
      return cat("result ", i, " of type ", type, ", element ", k, ": expected ",
                 element_text(type.element, b), ", found ", element_text(type.element, a));
    }
  }
  return "";
}

Dims seeds(int64_t count) {
  const char* range = std::getenv("FERRULE_SEEDS");
  if (!range) return sequence(0, count);
  char* rest = nullptr;
  const int64_t first = std::strtoll(range, &rest, 10);
  return sequence(first, *rest == ':' ? std::strtoll(rest + 1, nullptr, 10) : first + 1);
}

}  // namespace ferrule::testing
