// Matrix products and distances.
#include <algorithm>
#include <cctype>

#include "aten/convert/functions.h"

namespace ferrule::aten::converters {
namespace {

template <int left_rank, int right_rank>
Array product_of_ranks(Array a, Array b) {
  if (a.rank() != left_rank || b.rank() != right_rank || (left_rank == 3 && a.size(0) != b.size(0)))
    decline(a.type(), " and ", b.type(), " cannot be multiplied");
  return matmul(a, b);
}

template <int left_rank, int right_rank>
Item multiply(const Call& c) {
  return product_of_ranks<left_rank, right_rank>(c.self(), c[1].tensor());
}

/// beta * self + alpha * product, where a beta of 0 keeps the NaNs of `self` out.
template <int left_rank, int right_rank>
Item multiply_add(const Call& c) {
  Array result = product_of_ranks<left_rank, right_rank>(c[1].tensor(), c[2].tensor());
  const Array addend = expand(c.self(), result.dims());
  require(addend.element() == result.element(), "the tensors differ in type");
  if (c["alpha"].real() != 1) result = result * c.scalar("alpha");
  if (c["beta"].real() == 0) return result;
  return result + (c["beta"].is(1) ? addend : addend * c.scalar("beta"));
}

Item tensordot(const Call& c) {
  const Array a = c.self();
  const Array b = c[1].tensor();
  return dot(a, b, wrap_axes(c["dims_self"].integers(), a.rank()),
             wrap_axes(c["dims_other"].integers(), b.rank()));
}

/// An operand of einsum. Letters are their own labels; the axes under an ellipsis are -1, -2... from its end.
struct Labelled {
  Array array;
  Dims labels;

  Dims axes_of(const Dims& wanted) const {
    Dims axes;
    for (const int64_t label : wanted) axes.push_back(std::ranges::find(labels, label) - labels.begin());
    return axes;
  }

  /// Sums over the labels for which `is_done` holds.
  void sum_out(const std::function<bool(int64_t label, int64_t size)>& is_done) {
    Dims axes;
    for (int64_t axis = 0; axis < array.rank(); ++axis) {
      if (is_done(labels[axis], array.size(axis))) axes.push_back(axis);
    }
    labels = pick(labels, other_axes(array.rank(), axes));
    array = sum(array, axes);
  }
};

Dims parse_labels(std::string_view text, int64_t ellipsis_rank) {
  Dims labels;
  const size_t ellipsis = text.find("...");
  for (size_t i = 0; i < text.size(); ++i) {
    if (i == ellipsis) {
      labels = join(labels, sequence(-ellipsis_rank, 0));
      i += 2;
    } else {
      require(std::isalpha(static_cast<unsigned char>(text[i])) != 0, "the equation is malformed");
      labels.push_back(text[i]);
    }
  }
  return labels;
}

/// Takes the diagonal wherever a label is repeated.
Labelled without_repeats(Labelled x) {
  for (int64_t second = x.array.rank() - 1; second > 0; --second) {
    const int64_t first = x.axes_of({x.labels[second]})[0];
    if (first == second) continue;
    require(x.array.size(first) == x.array.size(second), "a repeated subscript has two sizes");
    const Array steps = x.array.scope().iota(I64, {x.array.size(first)});
    x.array = take(x.array, {first, second}, {steps, steps}, first);
    x.labels.erase(x.labels.begin() + second);
  }
  return x;
}

/// Multiplies two operands, and sums over the labels that are not `needed`.
Labelled contract(Labelled a, Labelled b, const Dims& needed) {
  // An axis of one element broadcasts, which is the same as not having it.
  a.sum_out([&](int64_t label, int64_t size) { return size == 1 && contains(b.labels, label); });
  b.sum_out([&](int64_t label, int64_t size) { return size == 1 && contains(a.labels, label); });
  a.sum_out([&](int64_t label, int64_t) { return !contains(b.labels, label) && !contains(needed, label); });
  b.sum_out([&](int64_t label, int64_t) { return !contains(a.labels, label) && !contains(needed, label); });
  Dims batch;
  Dims summed;
  for (const int64_t label : a.labels) {
    if (contains(b.labels, label)) (contains(needed, label) ? batch : summed).push_back(label);
  }
  Dims labels = batch;
  for (const int64_t label : join(a.labels, b.labels)) {
    if (!contains(batch, label) && !contains(summed, label)) labels.push_back(label);
  }
  return {dot(a.array, b.array, a.axes_of(summed), b.axes_of(summed), a.axes_of(batch), b.axes_of(batch)),
          labels};
}

Item einsum(const Call& c) {
  std::string equation = c["equation"].text();
  std::erase(equation, ' ');
  const Arrays tensors = c["tensors"].tensors();
  require(tensors.size() > 1, "with one operand its result may be a view");
  const size_t arrow = equation.find("->");
  std::string_view inputs = std::string_view(equation).substr(0, arrow);
  require(std::ranges::count(inputs, ',') + 1 == std::ssize(tensors),
          "the equation has another number of operands");
  std::vector<Labelled> operands;
  Dims all_labels;
  int64_t ellipsis_rank = 0;
  for (const Array x : tensors) {
    const std::string_view text = inputs.substr(0, inputs.find(','));
    inputs.remove_prefix(std::min(inputs.size(), text.size() + 1));
    const int64_t unnamed = x.rank() - std::ssize(parse_labels(text, 0));
    const Dims labels = parse_labels(text, unnamed);
    require(std::ssize(labels) == x.rank(), "an operand has another number of dimensions than subscripts");
    ellipsis_rank = std::max(ellipsis_rank, unnamed);
    all_labels = join(all_labels, labels);
    operands.push_back(without_repeats({x, labels}));
  }
  Dims output = parse_labels(arrow == equation.npos ? "..." : equation.substr(arrow + 2), ellipsis_rank);
  for (int64_t letter = 'A'; letter <= 'z' && arrow == equation.npos; ++letter) {
    if (std::ranges::count(all_labels, letter) == 1) output.push_back(letter);
  }
  Labelled result = operands[0];
  for (size_t i = 1; i < operands.size(); ++i) {
    Dims needed = output;
    for (size_t later = i + 1; later < operands.size(); ++later)
      needed = join(needed, operands[later].labels);
    result = contract(result, operands[i], needed);
  }
  const Dims permutation = result.axes_of(output);
  const Array permuted = permute(result.array, permutation);
  if (!std::ranges::all_of(all_labels, [&](int64_t label) { return contains(output, label); }))
    return in_order(permuted, inverse(permutation));
  // With nothing to sum, PyTorch multiplies elementwise.
  std::vector<Dims> strides;
  for (const Labelled& x : operands) {
    Dims& placed = strides.emplace_back();
    for (const int64_t axis : x.axes_of(output))
      placed.push_back(axis < x.array.rank() && x.array.size(axis) > 1 ? x.array.strides()[axis] : 0);
  }
  return in_order(permuted, order_by_strides(permuted.dims(), strides));
}

Item bilinear(const Call& c) {
  const Array a = c[0].tensor();
  const Array b = c[1].tensor();
  const Array weight = c.tensor("weight");
  require(weight.rank() == 3 && a.rank() == b.rank(), "the shapes do not suit each other");
  const int64_t last = a.rank() - 1;
  const Array result =
      dot(dot(a, weight, {last}, {1}), b, {last + 1}, {last}, sequence(0, last), sequence(0, last));
  return c["bias"].is_none() ? result : result + broadcast(c.tensor("bias"), result.dims(), {last});
}

Array distances(Array a, Array b, double order) {
  require(a.rank() >= 2 && b.rank() >= 2 && a.size(-1) == b.size(-1) && a.size(-1) > 0 && order >= 0,
          "expected rows of one length, and an order that is not negative");
  const Array difference = unsqueeze(a, a.rank() - 1) - unsqueeze(b, b.rank() - 2);
  return norm(difference, order, {difference.rank() - 1}, false);
}

Item cross_distances(const Call& c) {
  require(c.type() == F32 || c.type() == F64, "it is only defined for float32 and float64");
  return distances(c[0].tensor(), c[1].tensor(), c["p"].real());
}

Item pair_distances(const Call& c) {
  const Array x = c.self();
  require(x.rank() == 2 && (c.type() == F32 || c.type() == F64), "expected a matrix of float32 or float64");
  const Array all = distances(x, x, c["p"].real());
  // Row i of the upper triangle starts at i * (2n - 1 - i) / 2.
  const int64_t n = x.size(0);
  const Array row = c.scope.iota(I64, {n, n}, 0);
  const Array column = c.scope.iota(I64, {n, n}, 1);
  const Array position = where(column > row, row * (2 * n - 1 - row) / 2 + column - row - 1, -1);
  return put(c.scope.full(x.element(), {n * (n - 1) / 2}, 0), 0, position, all, {});
}

constexpr unsigned kProduct = kHeavy | kWiden | kNumeric;

Item cross(const Call& c) {
  const Array a = c.self();
  const Array b = c.tensor("other");
  const int64_t axis = c["dim"].is_none() ? std::ranges::find(a.dims(), 3) - a.dims().begin() : c.axis();
  require(a.element() == b.element() && a.rank() == b.rank() && a.size(axis) == 3 && b.size(axis) == 3,
          "the tensors differ in type or rank, or the dimension does not have three elements");
  const auto term = [&](int64_t i, int64_t j) { return slice(a, axis, i, 1) * slice(b, axis, j, 1); };
  return concatenate({term(1, 2) - term(2, 1), term(2, 0) - term(0, 2), term(0, 1) - term(1, 0)}, axis);
}

constexpr Row kRows[] = {
    {"linear", "input weight bias?", kProduct,
     [](const Call& c) -> Item { return linear(c.self(), c[1].tensor(), c[2].optional_tensor()); }},
    {"matmul linalg_matmul", "self other", kProduct,
     [](const Call& c) -> Item { return matmul(c.self(), c[1].tensor()); }},
    {"mm", "self mat2", kProduct, multiply<2, 2>},
    {"bmm", "self mat2", kProduct, multiply<3, 3>},
    {"mv", "self vec", kProduct, multiply<2, 1>},
    {"dot", "self tensor", kWiden | kNumeric, multiply<1, 1>},
    {"addmm", "self mat1 mat2 beta=1 alpha=1", kProduct, multiply_add<2, 2>},
    {"baddbmm", "self batch1 batch2 beta=1 alpha=1", kProduct, multiply_add<3, 3>},
    {"addmv", "self mat vec beta=1 alpha=1", kProduct, multiply_add<2, 1>},
    {"cross", "self other dim?", kNumeric | kWiden, cross},
    {"linalg_cross", "self other dim=-1", kNumeric | kWiden, cross},
    {"outer ger", "$self $vec2", kWiden,
     [](const Call& c) -> Item {
       require(c.self().rank() == 1 && c[1].tensor().rank() == 1, "expected two vectors");
       return unsqueeze(c.self(), 1) * c[1].tensor();
     }},
    {"tensordot", "self other dims_self dims_other", kProduct, tensordot},
    {"einsum", "equation tensors path?", kHeavy | kFloat, einsum},
    {"bilinear", "input1 input2 weight bias?", kHeavy | kFloat, bilinear},
    {"cdist", "x1 x2 p=2.0 compute_mode?", kHeavy, cross_distances},
    {"_cdist_forward", "x1 x2 p compute_mode", kHeavy, cross_distances},
    {"pdist _pdist_forward", "self p=2.0", kHeavy, pair_distances},
};

}  // namespace

Array linear(Array x, Array weight, Array bias) {
  require(x.rank() > 0 && (weight.rank() == 1 || weight.rank() == 2),
          "expected a matrix of weights and an input with features");
  const Array result = dot(x, weight, {x.rank() - 1}, {weight.rank() - 1});
  return bias ? result + expand(bias, result.dims()) : result;
}

Array matmul(Array a, Array b) {
  require(a.rank() > 0 && b.rank() > 0, "a factor has no dimensions");
  if (a.rank() == 1 || b.rank() <= 2) return dot(a, b, {a.rank() - 1}, {std::max<int64_t>(b.rank() - 2, 0)});
  if (a.rank() == 2) return move_axis(dot(a, b, {1}, {b.rank() - 2}), 0, b.rank() - 2);
  const auto batch_of = [](Array x) { return pick(x.dims(), sequence(0, x.rank() - 2)); };
  const Dims batch = broadcast_dims(batch_of(a), batch_of(b));
  const auto stretch = [&](Array x) { return expand(x, join(batch, {x.size(-2), x.size(-1)})); };
  const int64_t rank = std::ssize(batch);
  return dot(stretch(a), stretch(b), {rank + 1}, {rank}, sequence(0, rank), sequence(0, rank));
}

ConverterRows product_rows() { return kRows; }

}  // namespace ferrule::aten::converters
