// Reductions, running reductions and sorting.
#include <algorithm>
#include <cmath>

#include "aten/convert/functions.h"

namespace ferrule::aten::converters {
namespace {

/// None and an empty list both mean every axis.
Dims reduced_axes(const Call& c) {
  const Dims given = c["dim"].is_none() ? Dims{} : c["dim"].integers();
  return given.empty() ? sequence(0, c.self().rank()) : wrap_axes(given, c.self().rank());
}

bool keeps(const Call& c) { return !c["keepdim"].is_none() && c["keepdim"].flag(); }

int64_t reduced_count(const Call& c) { return product(pick(c.self().dims(), reduced_axes(c))); }

/// Sums and products of integers are int64 unless asked otherwise.
ElementType accumulated_type(const Call& c) {
  return dtype_or(c["dtype"], is_float(part_type(c.type())) ? c.type() : I64);
}

Array input_as(const Call& c, ElementType type) {
  require(is_complex(type) == is_complex(c.type()), "it mixes real and complex types");
  return widen(cast(c.self(), type));
}

template <Opcode combiner>
Item accumulate(const Call& c) {
  const ElementType type = accumulated_type(c);
  return cast(reduce(combiner, input_as(c, type), reduced_axes(c), keeps(c)), type);
}

Item average(const Call& c) {
  const ElementType type = dtype_or(c["dtype"], c.type());
  require(is_float(type), "it is only defined for floats");
  const Array total = sum(input_as(c, type), reduced_axes(c), keeps(c));
  return cast(total / reduced_count(c), type);
}

Array extreme(const Call& c, Opcode combiner) {
  require(reduced_count(c) > 0, "there is no element to choose");
  return reduce(combiner, c.self(), reduced_axes(c), keeps(c));
}

/// The first position of the extreme, or of a NaN.
Array position_of_extreme(const Call& c, Opcode combiner) {
  require(reduced_count(c) > 0, "there is no element to choose");
  const bool is_flat = c["dim"].is_none();
  const Array x = is_flat ? flatten(c.self()) : at_least_1d(c.self());
  const int64_t axis = is_flat ? 0 : c.axis();
  Array hit = eq(x, reduce(combiner, x, {axis}, true));
  if (is_float(x.element())) hit = hit | is_nan(x);
  const Array positions =
      where(hit, c.scope.iota(x.size(axis) < INT32_MAX ? I32 : I64, x.dims(), axis), x.size(axis));
  return reshape(cast(reduce(Opcode::Minimum, positions, {axis}), I64), extreme(c, combiner).dims());
}

template <Opcode combiner>
Item extreme_value(const Call& c) {
  return extreme(c, combiner);
}

template <Opcode combiner>
Item extreme_position(const Call& c) {
  return position_of_extreme(c, combiner);
}

template <Opcode combiner>
Item extreme_with_position(const Call& c) {
  return Items{extreme(c, combiner), position_of_extreme(c, combiner)};
}

template <Opcode combiner>
Item quantify(const Call& c) {
  const bool reduces_nothing = c["dim"].is_list() && c["dim"].list().empty();
  return cast(reduce(combiner, cast(c.self(), Bool), reduces_nothing ? Dims{} : reduced_axes(c), keeps(c)),
              c.type() == U8 ? U8 : Bool);
}

template <bool is_root, bool with_mean>
Item variance(const Call& c) {
  const double correction = c["unbiased"].is_none() ? c["correction"].real_or(1) : c["unbiased"].real();
  const Dims axes = reduced_axes(c);
  // PyTorch accumulates these in double precision.
  const Array x = cast(c.self(), F64);
  const Array centre = centre_of(x, axes);
  Array spread = sum(square(x - centre), axes, keeps(c)) /
                 std::max(static_cast<double>(reduced_count(c)) - correction, 0.0);
  spread = cast(is_root ? sqrt(spread) : spread, c.type());
  if (!with_mean) return spread;
  return Items{spread, cast(reshape(centre, spread.dims()), c.type())};
}

Item log_sum_exp(const Call& c) {
  const Dims axes = reduced_axes(c);
  require(!c["dim"].integers().empty(), "there is no dimension");
  const Array peak = reduce(Opcode::Maximum, c.self(), axes, true);
  const Array shift = where(eq(abs(peak), kInfinity), 0, peak);
  const Array total = sum(exp(c.self() - shift), axes, keeps(c));
  return log(total) + reshape(shift, total.dims());
}

Item vector_norm(const Call& c) {
  const ElementType type = dtype_or(c["dtype"], c.type());
  require(is_float(c.type()) && is_float(type) && promote(type, c.type()) == type,
          "it is only defined for floats, and does not narrow");
  const double order = c[1].real_or(2);
  require(reduced_count(c) > 0 || (order >= 0 && order != kInfinity), "there is no element to choose");
  return cast(norm(input_as(c, type), order, reduced_axes(c), keeps(c)), type);
}

Item cosine_similarity(const Call& c) {
  const Dims dims = broadcast_dims(c[0].tensor().dims(), c[1].tensor().dims());
  const Dims axes = wrap_axes({c["dim"].integer()}, std::ssize(dims));
  const auto unit = [&](Array x) {
    return x / maximum(norm(expand(x, dims), 2, axes, true), c.scalar("eps"));
  };
  return sum(unit(c[0].tensor()) * unit(c[1].tensor()), axes);
}

template <Opcode combiner>
Item running(const Call& c) {
  const ElementType type = accumulated_type(c);
  require(type != Bool, "it is not defined for bools");
  // As in PyTorch, float32 accumulates in double precision.
  const Array x = cast(input_as(c, type), type == F32 ? F64 : compute_type(type));
  return cast(reshape(scan(combiner, at_least_1d(x), c.axis()), x.dims()), type);
}

/// What the total order of floats must see to rank NaNs last and zeros alike.
Array sort_key(Array x) { return is_float(x.element()) ? where(is_nan(x), kNan, where(eq(x, 0), 0, x)) : x; }

/// The stable permutation that sorts an axis.
Array sorted_positions(Array x, int64_t axis, bool descending) {
  ArrayScope inner(x.scope().ledger());
  Arrays parameters;
  for (const ElementType element : {x.element(), x.element(), I64, I64})
    parameters.push_back(inner.parameter({element, {}}));
  const Value before = inner.builder().compare(descending ? "GT" : "LT", parameters[0].value(),
                                               parameters[1].value(), is_float(x.element()));
  ir::Op op{Opcode::Sort, {}, {}, {{attr::dimension, axis}}};
  op.regions.push_back(inner.finish({inner.wrap(before)}));
  const Array positions = x.scope().iota(I64, x.dims(), axis);
  return x.scope().append(std::move(op), {sort_key(x), positions}, {x.type(), positions.type()})[1];
}

Item sort(const Call& c) {
  const Array x = at_least_1d(c.self());
  const Array positions = sorted_positions(x, c.axis(), c["descending"].flag());
  const auto finish = [&](Array y) { return laid_out_like(reshape(y, c.self().dims()), c.self()); };
  return Items{finish(take_along(x, c.axis(), positions)), finish(positions)};
}

Item argsort(const Call& c) { return sort(c).list()[1]; }

Item top_k(const Call& c) {
  const Array x = at_least_1d(c.self());
  const int64_t axis = c.axis();
  const int64_t k = c["k"].integer();
  require(k >= 0 && k <= x.size(axis), "k is out of range");
  Array positions;
  if (c["largest"].flag() && k > 0 && x.count() > 0 && x.size(axis) <= INT32_MAX) {
    const Array keys = move_axis(sort_key(x), axis, x.rank() - 1);
    const Type best = slice(keys, x.rank() - 1, 0, k).type();
    positions =
        move_axis(cast(c.scope.append({Opcode::TopK}, {keys}, {best, best.with_element(I32)})[1], I64),
                  x.rank() - 1, axis);
  } else {
    positions = slice(sorted_positions(x, axis, c["largest"].flag()), axis, 0, k);
  }
  const Dims dims = c.self().rank() == 0 ? Dims{} : positions.dims();
  return Items{reshape(take_along(x, axis, positions), dims), reshape(positions, dims)};
}

/// Each position is that of the last element that equals the extreme so far, or is a NaN.
template <Opcode combiner>
Item running_extreme(const Call& c) {
  const Array x = at_least_1d(c.self());
  const Array values = scan(combiner, x, c.axis());
  const Array hits = where(eq(x, values) | is_nan(x), c.scope.iota(I64, x.dims(), c.axis()), 0);
  return Items{reshape(values, c.self().dims()),
               reshape(scan(Opcode::Maximum, hits, c.axis()), c.self().dims())};
}

/// The lower of two middle elements, or else the first NaN.
Item median(const Call& c) {
  const Array x = at_least_1d(c.self());
  const int64_t axis = c.axis();
  const int64_t size = x.size(axis);
  require(size > 0, "there is no element to choose");
  const Array first_nan =
      reduce(Opcode::Minimum, where(is_nan(x), c.scope.iota(I64, x.dims(), axis), size), {axis}, true);
  const Array position =
      where(first_nan < size, first_nan, slice(sorted_positions(x, axis, false), axis, (size - 1) / 2, 1));
  const Dims dims = extreme(c, Opcode::Maximum).dims();
  return Items{reshape(take_along(x, axis, position), dims), reshape(position, dims)};
}

constexpr std::string_view kCorrected = "self dim? correction? keepdim=False";
constexpr std::string_view kUnbiased = "self dim unbiased=True keepdim=False";

constexpr Row kRows[] = {
    {"sum", "self dtype?", kComplex, accumulate<Opcode::Add>},
    {"sum.dim_IntList", "self dim keepdim=False dtype?", kComplex, accumulate<Opcode::Add>},
    {"prod", "self dtype?", 0, accumulate<Opcode::Multiply>},
    {"prod.dim_int", "self dim keepdim=False dtype?", 0, accumulate<Opcode::Multiply>},
    {"mean", "self dtype?", 0, average},
    {"mean.dim", "self dim keepdim=False dtype?", 0, average},
    {"max", "self", 0, extreme_value<Opcode::Maximum>},
    {"min", "self", 0, extreme_value<Opcode::Minimum>},
    {"amax", "self dim=[] keepdim=False", 0, extreme_value<Opcode::Maximum>},
    {"amin", "self dim=[] keepdim=False", 0, extreme_value<Opcode::Minimum>},
    {"max.dim", "self dim keepdim=False", 0, extreme_with_position<Opcode::Maximum>},
    {"min.dim", "self dim keepdim=False", 0, extreme_with_position<Opcode::Minimum>},
    {"argmax", "self dim? keepdim=False", kNumeric, extreme_position<Opcode::Maximum>},
    {"argmin", "self dim? keepdim=False", kNumeric, extreme_position<Opcode::Minimum>},
    {"any", "self", 0, quantify<Opcode::Or>},
    {"any.dim", "self dim keepdim=False", 0, quantify<Opcode::Or>},
    {"any.dims", "self dim? keepdim=False", 0, quantify<Opcode::Or>},
    {"all", "self", 0, quantify<Opcode::And>},
    {"all.dim", "self dim keepdim=False", 0, quantify<Opcode::And>},
    {"all.dims", "self dim? keepdim=False", 0, quantify<Opcode::And>},
    {"count_nonzero", "self dim?", 0,
     [](const Call& c) -> Item { return sum(cast(cast(c.self(), Bool), I64), reduced_axes(c)); }},
    {"var", "self unbiased=True", kFloat, variance<false, false>},
    {"var.dim", kUnbiased, kFloat, variance<false, false>},
    {"var.correction", kCorrected, kFloat, variance<false, false>},
    {"std", "self unbiased=True", kFloat, variance<true, false>},
    {"std.dim", kUnbiased, kFloat, variance<true, false>},
    {"std.correction", kCorrected, kFloat, variance<true, false>},
    {"var_mean", "self unbiased=True", kFloat, variance<false, true>},
    {"var_mean.dim", kUnbiased, kFloat, variance<false, true>},
    {"var_mean.correction", kCorrected, kFloat, variance<false, true>},
    {"std_mean", "self unbiased=True", kFloat, variance<true, true>},
    {"std_mean.dim", kUnbiased, kFloat, variance<true, true>},
    {"std_mean.correction", kCorrected, kFloat, variance<true, true>},
    {"logsumexp", "$self dim keepdim=False", kToFloat, log_sum_exp},
    {"linalg_vector_norm", "self ord=2 dim? keepdim=False dtype?", 0, vector_norm},
    {"norm.Scalar", "self p=2", 0, vector_norm},
    {"norm.ScalarOpt_dim", "self p dim keepdim=False", 0, vector_norm},
    {"cosine_similarity", "$x1 $x2 dim=1 eps=1e-8", kFloat, cosine_similarity},
    {"cumsum", "self dim dtype?", 0, running<Opcode::Add>},
    {"cumprod", "self dim dtype?", 0, running<Opcode::Multiply>},
    {"cummax", "self dim", kNumeric, running_extreme<Opcode::Maximum>},
    {"cummin", "self dim", kNumeric, running_extreme<Opcode::Minimum>},
    {"median.dim", "self dim keepdim=False", kNumeric, median},
    {"sort", "self dim=-1 descending=False", 0, sort},
    {"sort.stable", "self stable dim=-1 descending=False", 0, sort},
    {"argsort", "self dim=-1 descending=False", 0, argsort},
    {"argsort.stable", "self stable dim=-1 descending=False", 0, argsort},
    {"topk", "self k dim=-1 largest=True sorted=True", kNumeric, top_k},
};

}  // namespace

Array centre_of(Array x, const Dims& axes) {
  if (x.count() == 0) return mean(x, axes, true);
  const auto sample = [&](int64_t quarters) {
    Array element = x;
    for (const int64_t axis : axes) element = slice(element, axis, x.size(axis) * quarters / 4, 1);
    return element;
  };
  // Differences from one element are summed: the median of three, as an outlier would cost precision by the
  // root of the count.
  const Array pivot = clamp(sample(2), minimum(sample(1), sample(3)), maximum(sample(1), sample(3)));
  return pivot + mean(x - pivot, axes, true);
}

Array norm(Array x, double order, const Dims& axes, bool keep) {
  if (order == 0) return sum(cast(ne(x, 0), x.element()), axes, keep);
  if (order == 1 || product(pick(x.dims(), axes)) == 1) return sum(abs(x), axes, keep);
  if (order == 2) return sqrt(sum(x * x, axes, keep));
  if (std::isinf(order)) return reduce(order > 0 ? Opcode::Maximum : Opcode::Minimum, abs(x), axes, keep);
  return power(sum(power(abs(x), order), axes, keep), 1 / order);
}

ConverterRows reduction_rows() { return kRows; }

}  // namespace ferrule::aten::converters
