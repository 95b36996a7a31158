// Steps that compute: elementwise ops, reductions, products and sorts.
#include <algorithm>
#include <cmath>

#include "base/float_format.h"
#include "compiler/random/scope.h"

namespace ferrule::testing {

using ir::Opcode;
using ir::Value;
using ir::Values;
using enum ElementType;

namespace {

Opcode random_opcode(Dice& dice, ElementType element) {
  using enum Opcode;
  if (element == Bool) return dice.one_of<Opcode>({And, Or, Xor, Not, Add, Multiply, Maximum, Minimum});
  if (is_complex(element) || dice.chance(55))
    return dice.one_of<Opcode>({Add, Add, Subtract, Multiply, Multiply, Negate});
  if (is_float(element)) return dice.one_of<Opcode>({Maximum, Minimum, Abs, Sign, Floor, RoundEven});
  return dice.one_of<Opcode>({Maximum, Minimum, And, Or, Xor, Not, Divide, Remainder, ShiftLeft,
                              ShiftRightLogical, ShiftRightArithmetic, Popcnt, Clz,
                              is_signed(element) ? Abs : Power});
}

bool is_unary(Opcode opcode) {
  using enum Opcode;
  return std::ranges::count(std::vector{Not, Negate, Abs, Sign, Floor, RoundEven, Popcnt, Clz}, opcode) > 0;
}

/// Limits two factors so that a sum of `count` products is exact in `element`, and returns the sum's bound,
/// or zero where none is.
int64_t limit_factors(Scope& scope, Term& a, Term& b, int64_t count, ElementType element) {
  count = std::max<int64_t>(count, 1) * (is_complex(element) ? 2 : 1);
  const int64_t most = exact_bound(element) / count;
  if (most == 0) return 0;
  if (a.bound * b.bound > most) {
    a = scope.limited(a, static_cast<int64_t>(std::sqrt(most)));
    b = scope.limited(b, most / a.bound);
  }
  return a.bound * b.bound * count;
}

Dims random_list(Dice& dice, int64_t count, int64_t low, int64_t high, int64_t usual) {
  Dims values(count, usual);
  for (int64_t& value : values) {
    if (dice.chance(35)) value = dice.between(low, high);
  }
  return values;
}

int64_t window_count(int64_t size, int64_t base_dilation, int64_t padding, int64_t window, int64_t dilation,
                     int64_t stride) {
  const int64_t padded = (size == 0 ? 0 : (size - 1) * base_dilation + 1) + padding;
  const int64_t span = (window - 1) * dilation + 1;
  return padded < span ? 0 : (padded - span) / stride + 1;
}

ir::Region comparator(const Scope& scope, const std::vector<ElementType>& elements, const char* direction) {
  std::vector<Type> types;
  for (ElementType element : elements) types.insert(types.end(), 2, {element, {}});
  return scope.make_region(types, [&](ir::Builder& builder, const Values& p) {
    return Values{builder.compare(direction, p[0], p[1])};
  });
}

Terms combine(Scope& scope, Opcode opcode, const Term& x, int64_t count, const Dims& dims,
              Attributes attributes) {
  const Combiner combiner(scope.dice, x.type.element, count);
  const Term input = scope.limited(x, combiner.input_bound);
  if (input.bound > combiner.input_bound) return {};
  Value result = scope.append(
      {opcode, {input.value, combiner.identity(scope)}, {}, std::move(attributes), {combiner.region(scope)}},
      {x.type.with_dims(dims)})[0];
  // An empty window or axis leaves the identity, which may be infinite.
  if (combiner.opcode != Opcode::Add && is_float(x.type.element) &&
      (count == 0 || opcode == Opcode::ReduceWindow)) {
    result = scope.essential([&] {
      return scope.apply(Opcode::Clamp, {scope.full_integer(x.type.with_dims({}), -input.bound), result,
                                         scope.full_integer(x.type.with_dims({}), input.bound)});
    });
  }
  return {scope.term(result, input.bound * combiner.growth)};
}

}  // namespace

Combiner::Combiner(Dice& dice, ElementType element, int64_t count) : element(element) {
  using enum Opcode;
  if (element == Bool) {
    opcode = dice.one_of<Opcode>({And, Or, Xor});
  } else if (is_integer(element)) {
    opcode = dice.one_of<Opcode>({Add, Add, Add, Maximum, Minimum, Multiply, Xor, Or});
  } else if (is_complex(element) || (count <= exact_bound(element) && dice.chance(70))) {
    opcode = Add;
    growth = std::max<int64_t>(count, 1);
  } else {
    opcode = dice.one_of<Opcode>({Maximum, Minimum});
  }
  input_bound = exact_bound(element) / growth;
}

ir::Region Combiner::region(const Scope& scope) const {
  const bool swapped = scope.dice.chance(20);
  return scope.make_region({2, Type{element, {}}}, [&](ir::Builder& builder, const Values& p) {
    return Values{builder.apply(opcode, {p[swapped], p[!swapped]})};
  });
}

Value Combiner::identity(Scope& scope) const {
  const Type type{element, {}};
  if (opcode != Opcode::Maximum && opcode != Opcode::Minimum) {
    return scope.full(type, opcode == Opcode::Multiply || opcode == Opcode::And);
  }
  const bool finite = is_float(element) && !float_format(element).has_infinity();
  const double highest = finite ? decode(element, float_format(element).max_finite_bits()) : INFINITY;
  return scope.full(type, opcode == Opcode::Minimum ? highest : -highest);
}

Terms add_arithmetic(Scope& scope, const Term& x) {
  const ElementType element = x.type.element;
  const Opcode opcode = random_opcode(scope.dice, element);
  if (is_unary(opcode)) return {scope.term(scope.apply(opcode, {x.value}), x.bound)};
  Term a = x;
  Term b = scope.like(scope.dice.chance(20) ? x.type.with_dims({}) : x.type);
  int64_t bound = std::max(a.bound, b.bound);
  if (opcode == Opcode::Multiply) bound = limit_factors(scope, a, b, 1, element);
  if (opcode == Opcode::Add || opcode == Opcode::Subtract) {
    a = scope.limited(a, exact_bound(element) / 2);
    b = scope.limited(b, exact_bound(element) / 2);
    bound = a.bound + b.bound;
  }
  if (scope.dice.chance(30)) std::swap(a, b);
  return {scope.term(scope.apply(opcode, {a.value, b.value}), bound)};
}

Terms add_selection(Scope& scope, const Term& x) {
  Dice& dice = scope.dice;
  const Term y = scope.like(x.type);
  const char* direction =
      is_complex(x.type.element) ? "NE" : dice.one_of<const char*>({"EQ", "NE", "LT", "LE", "GT", "GE"});
  const Value condition = dice.chance(70) ? scope.compare(direction, x.value, scope.like(x.type).value)
                                          : scope.like({Bool, dice.chance(50) ? Dims{} : x.type.dims}).value;
  if (dice.chance(20)) return {scope.term(condition, 1)};
  return {scope.term(scope.select(condition, x.value, y.value), std::max(x.bound, y.bound))};
}

Terms add_conversion(Scope& scope, const Term& x) {
  if (!is_integer(x.type.element) || scope.dice.chance(75)) return {scope.converted(x, scope.dice.element())};
  const auto element = scope.dice.one_of<ElementType>({U8, I16, U32, I32, I64, U4});
  const int ratio = bit_width(element) / bit_width(x.type.element);
  if (ratio > 1 && (x.type.rank() == 0 || x.type.dims.back() != ratio)) return {};
  if (!scope.dice.affords(join(x.type.dims, {bit_width(x.type.element) / bit_width(element)}))) return {};
  return {scope.term(scope.bitcast(x.value, element), 1)};
}

Terms add_function(Scope& scope, const Term& x) {
  using enum Opcode;
  if (x.type.element != F32 && x.type.element != F64) return {};
  // The function sees only 1 to 5, and for none of those is its scaled value near a whole number.
  const Value small = scope.limited(x, 4).value;
  const auto opcode = scope.dice.one_of<Opcode>(
      {Exp, Log, Log1p, Tanh, Logistic, Sin, Cos, Sqrt, Rsqrt, Erf, Divide, Sinh, Cosh, Lgamma, Digamma});
  const Value result = scope.essential([&] {
    const auto number = [&](double value) { return scope.full(x.type, value); };
    const Value input = scope.apply(Add, {scope.apply(Abs, {small}), number(1)});
    const Value output = scope.apply(opcode, opcode == Divide ? Values{number(1), input} : Values{input});
    return scope.apply(Floor, {scope.apply(Add, {scope.apply(Multiply, {output, number(8)}), number(0.25)})});
  });
  return {scope.term(result, opcode == Exp || opcode == Sinh || opcode == Cosh ? 1200 : 30)};
}

Terms add_reduction(Scope& scope, const Term& x) {
  const Dims axes = scope.dice.some_of(sequence(0, x.type.rank()), 55);
  const Dims dims = pick(x.type.dims, other_axes(x.type.rank(), axes));
  if (!scope.dice.affords(dims)) return {};
  Terms results =
      combine(scope, Opcode::Reduce, x, product(pick(x.type.dims, axes)), dims, {{attr::dimensions, axes}});
  if (results.empty() || scope.dice.chance(65)) return results;
  // As in a softmax or a normalisation, the result meets the input again.
  const int64_t bound = exact_bound(x.type.element) / 2;
  const Term a = scope.limited(x, bound);
  const Term b = scope.limited(results[0], bound);
  const Value spread = scope.broadcast(b.value, x.type.dims, other_axes(x.type.rank(), axes));
  results.push_back(scope.term(scope.apply(Opcode::Add, {a.value, spread}), a.bound + b.bound));
  return results;
}

Terms add_arg_maximum(Scope& scope, const Term& x) {
  if (x.type.rank() == 0 || x.type.size() == 0 || is_complex(x.type.element)) return {};
  const int64_t axis = scope.dice.below(x.type.rank());
  const Type value{x.type.element, {}};
  const Type index{I32, {}};
  const ir::Region region =
      scope.make_region({value, index, value, index}, [](ir::Builder& b, const Values& p) {
        const Value wins = b.apply(Opcode::Or, {b.compare("GT", p[0], p[2]), b.compare("NE", p[0], p[0])});
        const Value first = b.apply(Opcode::And, {b.compare("EQ", p[0], p[2]), b.compare("LT", p[1], p[3])});
        return Values{b.select(wins, p[0], p[2]), b.select(b.apply(Opcode::Or, {wins, first}), p[1], p[3])};
      });
  Combiner maximum(scope.dice, x.type.element, 1);
  maximum.opcode = x.type.element == Bool ? Opcode::Or : Opcode::Maximum;
  const Values results = scope.reduce({x.value, scope.iota(x.type.with_element(I32), axis)},
                                      {maximum.identity(scope), scope.full(index, 0)}, {axis}, region);
  return {scope.term(results[0], x.bound), scope.term(results[1], 1)};
}

Terms add_scan(Scope& scope, const Term& x) {
  if (x.type.rank() == 0) return {};
  const int64_t axis = scope.dice.below(x.type.rank());
  const int64_t length = x.type.dims[axis];
  const bool reverse = scope.dice.chance(30);
  if (length == 0 || length > 33 || scope.dice.chance(50)) {
    return combine(scope, Opcode::Scan, x, length, x.type.dims,
                   {{attr::dimension, axis}, {attr::reverse, reverse}});
  }
  // JAX writes a running reduction as a window over all that came before.
  const Dims ones(x.type.rank(), 1);
  Dims window = ones;
  Dims low(x.type.rank());
  Dims high = low;
  window[axis] = length;
  (reverse ? high : low)[axis] = length - 1;
  return combine(scope, Opcode::ReduceWindow, x, length, x.type.dims,
                 {{attr::window_dimensions, window},
                  {attr::window_strides, ones},
                  {attr::base_dilations, ones},
                  {attr::window_dilations, ones},
                  {attr::low, low},
                  {attr::high, high}});
}

Terms add_pooling(Scope& scope, const Term& x) {
  Dice& dice = scope.dice;
  const int64_t rank = x.type.rank();
  const bool scatters = !is_complex(x.type.element) && x.type.element != Bool && dice.chance(25);
  const int64_t most_dilation = !scatters && dice.chance(30) ? 2 : 1;
  const Dims window = random_list(dice, rank, 1, 3, dice.between(1, 2));
  const Dims strides = random_list(dice, rank, 1, 3, 1);
  const Dims base_dilations = random_list(dice, rank, 1, most_dilation, 1);
  const Dims dilations = random_list(dice, rank, 1, most_dilation, 1);
  const Dims low = random_list(dice, rank, scatters ? 0 : -1, 2, 0);
  const Dims high = random_list(dice, rank, scatters ? 0 : -1, 2, 0);
  Dims dims;
  for (int64_t i = 0; i < rank; ++i) {
    dims.push_back(window_count(x.type.dims[i], base_dilations[i], low[i] + high[i], window[i], dilations[i],
                                strides[i]));
  }
  if (!dice.affords(dims)) return {};
  Attributes attributes{{attr::window_dimensions, window},
                        {attr::window_strides, strides},
                        {attr::low, low},
                        {attr::high, high}};
  if (!scatters) {
    attributes.set(attr::base_dilations, base_dilations);
    attributes.set(attr::window_dilations, dilations);
    return combine(scope, Opcode::ReduceWindow, x, product(window), dims, attributes);
  }
  Combiner sum(dice, x.type.element, 1);
  sum.opcode = Opcode::Add;
  const int64_t bound = exact_bound(x.type.element) / product(window);
  if (bound == 0) return {};
  const Term source = scope.limited(scope.like(x.type.with_dims(dims)), bound);
  const ir::Op op{Opcode::SelectAndScatter,
                  {x.value, source.value, sum.identity(scope)},
                  {},
                  attributes,
                  {comparator(scope, {x.type.element}, "GE"), sum.region(scope)}};
  return {scope.term(scope.append(op, {x.type})[0], source.bound * product(window))};
}

Terms add_dot(Scope& scope, const Term& x) {
  Dice& dice = scope.dice;
  const Dims contracting = dice.shuffled(dice.some_of(sequence(0, x.type.rank()), 50));
  const Dims batch = dice.shuffled(dice.some_of(other_axes(x.type.rank(), contracting), 25));
  const Dims free = dice.chance(70) ? Dims{dice.size()} : Dims{};
  const Dims sizes = join(pick(x.type.dims, join(batch, contracting)), free);
  const Dims places = dice.shuffled(sequence(0, std::ssize(sizes)));
  Dims dims(sizes.size());
  for (size_t i = 0; i < sizes.size(); ++i) dims[places[i]] = sizes[i];
  if (!dice.affords(dims) ||
      !dice.affords(join(pick(x.type.dims, other_axes(x.type.rank(), contracting)), free)))
    return {};
  if (x.type.size() * product(free) > 4'000'000) return {};
  Term a = x;
  Term b = scope.like(x.type.with_dims(dims));
  const int64_t bound = limit_factors(scope, a, b, product(pick(x.type.dims, contracting)), x.type.element);
  if (bound == 0) return {};
  const Dims other_batch = pick(places, sequence(0, std::ssize(batch)));
  const Dims other_contracting =
      pick(places, sequence(std::ssize(batch), std::ssize(batch) + std::ssize(contracting)));
  return {scope.term(dice.chance(70)
                         ? scope.dot(a.value, b.value, batch, other_batch, contracting, other_contracting)
                         : scope.dot(b.value, a.value, other_batch, batch, other_contracting, contracting),
                     bound)};
}

Terms add_convolution(Scope& scope, const Term& x) {
  Dice& dice = scope.dice;
  const int64_t rank = x.type.rank();
  if (rank < 2 || x.type.size() == 0 || x.type.size() > 5'000 || x.type.element == Bool) return {};
  const auto layout = [&] { return dice.shuffled(sequence(0, rank)); };
  const Dims input_layout = layout(), kernel_layout = layout(), output_layout = layout();
  const Dims input = pick(x.type.dims, input_layout);
  const int64_t feature_groups = dice.chance(25) ? (input[1] % 2 == 0 ? 2 : input[1]) : 1;
  const int64_t batch_groups = feature_groups == 1 && input[0] % 2 == 0 && dice.chance(25) ? 2 : 1;
  const auto list = [&](int64_t low, int64_t high, int64_t usual) {
    return random_list(dice, rank - 2, low, high, usual);
  };
  const Dims window = list(1, 3, 2), strides = list(1, 2, 1), lhs_dilation = list(1, 2, 1),
             rhs_dilation = list(1, 2, 1);
  const Dims low = list(-1, 2, 0), high = list(-1, 2, 1);
  const Dims kernel =
      join({feature_groups * batch_groups * dice.between(1, 4), input[1] / feature_groups}, window);
  Dims output{input[0] / batch_groups, kernel[0]};
  for (int64_t i = 0; i < rank - 2; ++i) {
    output.push_back(window_count(input[i + 2], lhs_dilation[i], low[i] + high[i], window[i], rhs_dilation[i],
                                  strides[i]));
  }
  if (!dice.affords(kernel) || !dice.affords(output)) return {};
  const auto laid_out = [&](const Dims& sizes, const Dims& places) {
    Dims dims(rank);
    for (int64_t i = 0; i < rank; ++i) dims[places[i]] = sizes[i];
    return x.type.with_dims(dims);
  };
  Term a = x;
  Term b = scope.like(laid_out(kernel, kernel_layout));
  const int64_t bound = limit_factors(scope, a, b, product(kernel) / kernel[0], x.type.element);
  if (bound == 0) return {};
  const Attributes attributes{{attr::input_layout, input_layout},
                              {attr::kernel_layout, kernel_layout},
                              {attr::output_layout, output_layout},
                              {attr::window_strides, strides},
                              {attr::low, low},
                              {attr::high, high},
                              {attr::lhs_dilation, lhs_dilation},
                              {attr::rhs_dilation, rhs_dilation},
                              {attr::feature_group_count, feature_groups},
                              {attr::batch_group_count, batch_groups}};
  return {scope.term(
      scope.add(Opcode::Convolution, {a.value, b.value}, laid_out(output, output_layout), attributes),
      bound)};
}

Terms add_sort(Scope& scope, const Term& x) {
  Dice& dice = scope.dice;
  if (x.type.rank() == 0 || is_complex(x.type.element)) return {};
  // Floats stay out of top_k, which tells the zeros apart.
  if (is_integer(x.type.element) && dice.chance(30)) {
    Type type = x.type;
    type.dims.back() = dice.between(0, type.dims.back());
    const Values results = scope.append({Opcode::TopK, {x.value}}, {type, type.with_element(I32)});
    return {scope.term(results[0], 1), scope.term(results[1], 1)};
  }
  Terms terms{x};
  if (dice.chance(50)) terms.push_back(scope.like(x.type.with_element(dice.element())));
  ir::Op op{Opcode::Sort, {}, {}, {{attr::dimension, dice.below(x.type.rank())}}};
  std::vector<ElementType> elements;
  for (const Term& term : terms) {
    op.operands.push_back(term.value);
    elements.push_back(term.type.element);
  }
  op.regions.push_back(comparator(scope, elements, dice.chance(70) ? "LT" : "GT"));
  const Values results = scope.append(op, scope.region().types(op.operands));
  for (size_t i = 0; i < terms.size(); ++i) terms[i].value = results[i];
  return terms;
}

}  // namespace ferrule::testing
