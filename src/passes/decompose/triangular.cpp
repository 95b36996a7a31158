// Cholesky factorisation and triangular solves on [batch..., rows, columns]. Small ones unroll into
// elementwise ops, which vectorise across the batch and the right-hand sides; larger ones loop over rows.
#include <limits>

#include "passes/decompose/decompose.h"

namespace ferrule::passes {
namespace {

using namespace ir;

constexpr int64_t kMaxUnrolledCholesky = 8;
constexpr int64_t kMaxUnrolledSolve = 12;

/// Builds ops on the last two axes of arrays.
class Matrices {
 public:
  Matrices(Builder& b, const Type& type) : b_(b), rows_(type.rank() - 2), columns_(type.rank() - 1) {}

  int64_t rows() const { return rows_; }
  int64_t columns() const { return columns_; }

  Value transpose(Value x) { return b_.transpose(x, join(sequence(0, rows_), {columns_, rows_})); }
  Value row(Value x, int64_t i) { return b_.slice_axis(x, rows_, i, 1); }
  Value at(Value x, int64_t i, int64_t j) { return b_.slice_axis(row(x, i), columns_, j, 1); }

  Value conjugate(Value x) {
    if (!is_complex(b_.type(x).element)) return x;
    return b_.apply(Opcode::Complex,
                    {b_.apply(Opcode::Real, {x}), b_.apply(Opcode::Negate, {b_.apply(Opcode::Imag, {x})})});
  }

  Value real(Value x) { return is_complex(b_.type(x).element) ? b_.apply(Opcode::Real, {x}) : x; }

  /// Stretches axes of size 1 to the shape of another value.
  Value like(Value x, Value other) { return b_.broadcast(x, b_.type(other).dims, sequence(0, columns_ + 1)); }

  /// x - p * q.
  Value eliminate(Value x, Value p, Value q) {
    return b_.apply(Opcode::Subtract, {x, b_.product_term(like(p, x), like(q, x))});
  }

  Value divide(Value x, Value divisor) { return b_.apply(Opcode::Divide, {x, like(divisor, x)}); }

  /// The row or column at a position that is a value.
  Value line(Value x, int64_t axis, Value position) {
    Dims sizes = b_.type(x).dims;
    sizes[axis] = 1;
    return b_.dynamic_slice(x, starts(axis, position), std::move(sizes));
  }

  Value with_line(Value x, int64_t axis, Value position, Value line) {
    return b_.dynamic_update_slice(x, line, starts(axis, position));
  }

  /// The position of each element along an axis.
  Value positions(Value x, int64_t axis) { return b_.iota(b_.type(x).with_element(ElementType::I32), axis); }

  /// Zero where the position along an axis does not compare like this with `bound`.
  Value keep(Value x, int64_t axis, std::string_view direction, Value bound) {
    return b_.select(b_.compare(direction, positions(x, axis), bound), x, b_.full(b_.type(x), 0));
  }

  /// x minus the sums, along an axis, of those products of p and q that come before position `end`.
  Value eliminate_before(Value x, Value p, Value q, int64_t axis, Value end) {
    const Value products = keep(b_.apply(Opcode::Multiply, {like(p, q), q}), axis, "LT", end);
    const Value sums = b_.reduce(Opcode::Add, products, b_.full(b_.type(x).with_dims({}), 0), {axis});
    return b_.apply(Opcode::Subtract, {x, b_.reshape(sums, b_.type(x).dims)});
  }

 private:
  Values starts(int64_t axis, Value position) {
    Values result(columns_ + 1, b_.full_integer(b_.type(position), 0));
    result[axis] = position;
    return result;
  }

  Builder& b_;
  int64_t rows_;
  int64_t columns_;
};

ElementType working_type(ElementType element) { return bit_width(element) < 32 ? ElementType::F32 : element; }

/// NaN where the last pivot is not positive. An earlier such pivot makes every later one NaN or -inf.
Value nan_unless_positive(Builder& b, Matrices& m, Value factor, Value last_pivot) {
  const Value positive = b.compare("GT", last_pivot, b.full(b.type(last_pivot), 0));
  Value nan = b.full(b.type(last_pivot).with_dims({}), std::numeric_limits<double>::quiet_NaN());
  if (is_complex(b.type(factor).element)) nan = b.apply(Opcode::Complex, {nan, nan});
  return b.select(m.like(positive, factor), factor, nan);
}

Value unrolled_cholesky(Builder& b, Value a, const Type& type) {
  Matrices m(b, type);
  const int64_t n = type.dims.back();
  std::vector<Values> l(n, Values(n, b.full(b.type(m.at(a, 0, 0)), 0)));
  Value pivot = -1;
  for (int64_t j = 0; j < n; ++j) {
    for (int64_t i = j; i < n; ++i) {
      Value rest = m.at(a, i, j);
      for (int64_t k = 0; k < j; ++k) rest = m.eliminate(rest, l[i][k], m.conjugate(l[j][k]));
      if (i == j) pivot = m.real(rest);
      l[i][j] = i == j ? b.convert(b.apply(Opcode::Sqrt, {pivot}), type.element) : m.divide(rest, l[j][j]);
    }
  }
  Values rows;
  for (const Values& row : l) rows.push_back(b.concatenate(row, m.columns()));
  return nan_unless_positive(b, m, b.concatenate(rows, m.rows()), pivot);
}

Value looped_cholesky(Builder& outer, Value a, const Type& type) {
  const int64_t n = type.dims.back();
  const Value factor = outer.counted_loop(n, {a}, {}, [&](Builder& b, const Values& state) {
    // The columns before j hold the factor, and the others still hold the matrix.
    Matrices m(b, type);
    const Value j = state[0];
    const Value l = state[1];
    const Value column = m.line(l, m.columns(), j);
    const Value rest = m.eliminate_before(column, m.conjugate(m.line(l, m.rows(), j)), l, m.columns(), j);
    const Value root = b.convert(b.apply(Opcode::Sqrt, {m.real(m.line(rest, m.rows(), j))}), type.element);
    const Value below = m.keep(m.divide(rest, root), m.rows(), "GT", j);
    return Values{m.with_line(l, m.columns(), j, m.with_line(below, m.rows(), j, root))};
  })[0];
  Matrices m(outer, type);
  return nan_unless_positive(outer, m, factor, m.real(m.at(factor, n - 1, n - 1)));
}

/// Both solve a x = rhs for a triangular a.
Value unrolled_solve(Builder& b, Value a, Value rhs, bool lower, bool unit_diagonal) {
  Matrices m(b, b.type(rhs));
  const int64_t n = b.type(a).dims.back();
  const auto nth = [&](int64_t step) { return lower ? step : n - 1 - step; };
  Values x(n);
  for (int64_t step = 0; step < n; ++step) {
    const int64_t i = nth(step);
    x[i] = m.row(rhs, i);
    for (int64_t done = 0; done < step; ++done) x[i] = m.eliminate(x[i], m.at(a, i, nth(done)), x[nth(done)]);
    if (!unit_diagonal) x[i] = m.divide(x[i], m.at(a, i, i));
  }
  return b.concatenate(x, m.rows());
}

Value looped_solve(Builder& outer, Value a, Value rhs, bool lower, bool unit_diagonal) {
  const Type type = outer.type(rhs);
  Matrices axes(outer, type);
  if (!lower) {
    a = outer.reverse(a, {axes.rows(), axes.columns()});
    return outer.reverse(looped_solve(outer, a, outer.reverse(rhs, {axes.rows()}), true, unit_diagonal),
                         {axes.rows()});
  }
  return outer.counted_loop(type.dims[axes.rows()], {rhs}, {a}, [&](Builder& b, const Values& state) {
    // The rows before i hold the solution, and the others still hold the right-hand side.
    Matrices m(b, type);
    const Value i = state[0];
    const Value x = state[1];
    const Value coefficients = m.transpose(m.line(state[2], m.rows(), i));
    Value row = m.eliminate_before(m.line(x, m.rows(), i), coefficients, x, m.rows(), i);
    if (!unit_diagonal) row = m.divide(row, m.line(coefficients, m.rows(), i));
    return Values{m.with_line(x, m.rows(), i, row)};
  })[0];
}

}  // namespace

Value decompose_cholesky(Builder& b, const Op& op, const Type& type) {
  // The upper factor of a matrix is the transposed lower factor of its transpose.
  const Type working = type.with_element(working_type(type.element));
  Matrices m(b, working);
  const auto orient = [&](Value x) { return op.attributes[attr::lower] ? x : m.transpose(x); };
  const Value a = orient(b.convert(op.operands[0], working.element));
  const Value factor = type.dims.back() <= kMaxUnrolledCholesky ? unrolled_cholesky(b, a, working)
                                                                : looped_cholesky(b, a, working);
  return b.convert(orient(factor), type.element);
}

Value decompose_triangular_solve(Builder& b, const Op& op, const Type& type) {
  // x a = rhs is transpose(a) transpose(x) = transpose(rhs).
  Matrices m(b, type);
  const bool left = op.attributes[attr::left_side];
  const auto orient = [&](Value x) { return left ? x : m.transpose(x); };
  const std::string& transpose_a = op.attributes[attr::transpose_a];
  const bool transposed = (transpose_a != "NO_TRANSPOSE") == left;
  Value a = b.convert(op.operands[0], working_type(type.element));
  if (transpose_a == "ADJOINT") a = m.conjugate(a);
  if (transposed) a = m.transpose(a);
  const Value rhs = orient(b.convert(op.operands[1], working_type(type.element)));
  const auto solve = b.type(a).dims.back() <= kMaxUnrolledSolve ? unrolled_solve : looped_solve;
  const Value x =
      solve(b, a, rhs, op.attributes[attr::lower] != transposed, op.attributes[attr::unit_diagonal]);
  return b.convert(orient(x), type.element);
}

}  // namespace ferrule::passes
