// JAX asks LAPACK for every LU factorisation. For a tiny matrix the call costs more than the arithmetic,
// which as elementwise ops also vectorises across a batch.
#include <algorithm>

#include "passes/passes.h"
#include "passes/query.h"
#include "passes/rewrite.h"

namespace ferrule::passes {
namespace {

using namespace ir;

/// The number of ops grows with the cube of the order, which only a large batch repays.
constexpr int64_t kMaxOrder = 4;
constexpr int64_t kMaxBatchedOrder = 8;
constexpr int64_t kLargeBatch = 256;

/// Whether the op calls getrf, as JAX does, on small, real, square matrices.
bool is_small_getrf(const Region& region, const Op& op, const Types& types) {
  if (op.opcode != Opcode::CustomCall || op.operands.size() != 1) return false;
  const Type& type = region.type(op.operands[0]);
  const std::string& target = op.attributes[attr::target];
  const bool real = (target == "lapack_sgetrf_ffi" && type.element == ElementType::F32) ||
                    (target == "lapack_dgetrf_ffi" && type.element == ElementType::F64);
  if (!real || type.rank() < 2 || type.size() == 0) return false;
  const Dims batch(type.dims.begin(), type.dims.end() - 2);
  const int64_t n = type.dims.back();
  const int64_t rows = batch.size();
  const Dims column_major = join(sequence(0, rows), {rows + 1, rows});
  return type.dims[rows] == n && n <= (product(batch) >= kLargeBatch ? kMaxBatchedOrder : kMaxOrder) &&
         types == Types{type, {ElementType::I32, join(batch, {n})}, {ElementType::I32, batch}} &&
         physical_order(op, attr::operand_layouts, 0, rows + 2) == column_major &&
         physical_order(op, attr::result_layouts, 0, rows + 2) == column_major &&
         physical_order(op, attr::result_layouts, 1, rows + 1) == sequence(0, rows + 1) &&
         physical_order(op, attr::result_layouts, 2, rows) == sequence(0, rows);
}

/// Joins arrays along a new axis.
Value stack(Builder& b, Values arrays, int64_t axis) {
  Dims dims = b.type(arrays[0]).dims;
  dims.insert(dims.begin() + axis, 1);
  for (Value& array : arrays) array = b.reshape(array, dims);
  return b.concatenate(std::move(arrays), axis);
}

/// Swaps row k with the first one from there on whose element in column k is largest, and returns that row's
/// number, counted from 1.
Value swap_in_pivot(Builder& b, std::vector<Values>& a, size_t k, const Type& index) {
  Value pivot = b.full_integer(index, k + 1);
  Value largest = b.apply(Opcode::Abs, {a[k][k]});
  for (size_t i = k + 1; i < a.size(); ++i) {
    const Value magnitude = b.apply(Opcode::Abs, {a[i][k]});
    const Value larger = b.compare("GT", magnitude, largest);
    largest = b.select(larger, magnitude, largest);
    pivot = b.select(larger, b.full_integer(index, i + 1), pivot);
  }
  const Values old = a[k];
  for (size_t i = k + 1; i < a.size(); ++i) {
    const Value chosen = b.compare("EQ", pivot, b.full_integer(index, i + 1));
    for (size_t j = 0; j < a.size(); ++j) {
      a[k][j] = b.select(chosen, a[i][j], a[k][j]);
      a[i][j] = b.select(chosen, old[j], a[i][j]);
    }
  }
  return pivot;
}

/// The results are the factors, the pivots, and the number of the first zero pivot or else 0.
Replacement unroll(Builder& b, Op& op, const Types& types) {
  if (!is_small_getrf(b.region(), op, types)) return std::nullopt;
  const Type& index = types[2];
  const Type element = types[0].with_dims(index.dims);
  const int64_t rows = index.rank();
  const int64_t n = types[0].dims.back();
  std::vector<Values> a(n);
  for (int64_t i = 0; i < n; ++i) {
    const Value row = b.slice_axis(op.operands[0], rows, i, 1);
    for (int64_t j = 0; j < n; ++j)
      a[i].push_back(b.reshape(b.slice_axis(row, rows + 1, j, 1), element.dims));
  }
  Values pivots;
  Values singular;
  for (int64_t k = 0; k < n; ++k) {
    pivots.push_back(swap_in_pivot(b, a, k, index));
    singular.push_back(b.compare("EQ", a[k][k], b.full(element, 0)));
    const Value divisor = b.select(singular[k], b.full(element, 1), a[k][k]);
    for (int64_t i = k + 1; i < n; ++i) {
      a[i][k] = b.apply(Opcode::Divide, {a[i][k], divisor});
      for (int64_t j = k + 1; j < n; ++j) {
        a[i][j] = b.apply(Opcode::Subtract, {a[i][j], b.product_term(a[i][k], a[k][j])});
      }
    }
  }
  Value info = b.full_integer(index, 0);
  for (int64_t k = n; k-- > 0;) info = b.select(singular[k], b.full_integer(index, k + 1), info);
  Values factor_rows;
  for (const Values& row : a) factor_rows.push_back(stack(b, row, rows));
  return Values{stack(b, factor_rows, rows), stack(b, pivots, rows), info};
}

}  // namespace

Region unroll_small_lu(Region region) { return rewrite(std::move(region), unroll); }

}  // namespace ferrule::passes
