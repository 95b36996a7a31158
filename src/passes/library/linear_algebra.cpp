// Factorisations and solves become LAPACK calls, which see a row-major matrix as its transpose.
#include <algorithm>
#include <limits>

#include "passes/library/lowerings.h"

namespace ferrule::passes::library {
namespace {

using namespace ir;

/// Up to this order, generated code is faster.
constexpr int64_t kInlineOrder = 8;

/// Settings of jaxlib's targets, each the code of one of LAPACK's letters.
constexpr Key<int64_t> kSide{"side"};
constexpr Key<int64_t> kTriangle{"uplo"};
constexpr Key<int64_t> kTranspose{"trans_x"};
constexpr Key<int64_t> kDiagonal{"diag"};

/// `routine` has its name for real types.
std::string lapack_target(std::string routine, ElementType element) {
  if (is_complex(element) && routine.starts_with("or")) routine.replace(0, 2, "un");
  const bool single = part_type(element) == ElementType::F32;
  return cat("lapack_", is_complex(element) ? (single ? 'c' : 'z') : (single ? 's' : 'd'), routine, "_ffi");
}

Value widened(Builder& builder, Value value) {
  return builder.convert(value, computed_as(builder.type(value).element));
}

/// The same bytes, which as a column-major matrix are the transpose.
Value reread(Builder& builder, Value matrices) {
  Dims dims = builder.type(matrices).dims;
  std::swap(dims.end()[-2], dims.back());
  return builder.reshape(matrices, dims);
}

Value transposed(Builder& builder, Value matrices) {
  const int64_t rank = builder.type(matrices).rank();
  return builder.transpose(matrices, join(sequence(0, rank - 2), {rank - 1, rank - 2}));
}

Value to_column_major(Builder& builder, Value matrices) {
  return reread(builder, transposed(builder, widened(builder, matrices)));
}

Value from_column_major(Builder& builder, Value matrices, ElementType element) {
  return builder.convert(transposed(builder, reread(builder, matrices)), element);
}

/// Checks a custom call whose first operand is matrices that its first result replaces. `scales` is the other
/// operand or result.
void check_reflectors(const Op& op, const Types& operands, const Types& results, size_t operand_count) {
  bool valid =
      operands.size() == operand_count && operands.size() + results.size() == 3 && operands[0] == results[0];
  if (valid) {
    const Type& matrices = operands[0];
    const Type& scales = operand_count == 2 ? operands[1] : results[1];
    valid = (is_float(matrices.element) || is_complex(matrices.element)) && matrices.rank() >= 2 &&
            scales.element == matrices.element && scales.rank() == matrices.rank() - 1;
  }
  if (!valid) {
    fail(Code::InvalidArgument, describe(op),
         ": expected floating-point matrices and the scales of their reflectors, found ", operands, " -> ",
         results);
  }
}

}  // namespace

Replacement lower_cholesky(Builder& builder, const Op& op, const Type& type) {
  if (type.dims.back() <= kInlineOrder || type.size() == 0) return std::nullopt;
  const bool lower = op.attributes[attr::lower];
  const Type wide = type.with_element(computed_as(type.element));
  const int64_t rank = type.rank();
  const Type info{ElementType::I32, {type.dims.begin(), type.dims.end() - 2}};
  const Values call =
      builder.custom_call(lapack_target("potrf", wide.element), {widened(builder, op.operands[0])},
                          {wide, info}, {{kTriangle, lower ? 'U' : 'L'}}, {0, -1});
  const Type indices = type.with_element(ElementType::I32);
  const Value row = builder.iota(indices, rank - 2);
  const Value in_triangle = builder.compare(lower ? "GE" : "LE", row, builder.iota(indices, rank - 1));
  const Value succeeded = builder.compare("EQ", call[1], builder.full(info, 0));
  Value nan =
      builder.full(wide.with_element(part_type(wide.element)), std::numeric_limits<double>::quiet_NaN());
  if (is_complex(wide.element)) nan = builder.apply(Opcode::Complex, {nan, nan});
  const Value factor = builder.select(in_triangle, call[0], builder.full(wide, 0));
  const Value valid = builder.broadcast(succeeded, type.dims, sequence(0, rank - 2));
  return Values{builder.convert(builder.select(valid, factor, nan), type.element)};
}

Replacement lower_triangular_solve(Builder& builder, const Op& op, const Type& type) {
  if (builder.type(op.operands[0]).dims.back() <= kInlineOrder || type.size() == 0) return std::nullopt;
  const Attributes& attributes = op.attributes;
  const std::string& transpose = attributes[attr::transpose_a];
  const Attributes config{{kSide, attributes[attr::left_side] ? 'R' : 'L'},
                          {kTriangle, attributes[attr::lower] ? 'U' : 'L'},
                          {kTranspose, transpose == "ADJOINT" ? 'C' : transpose[0]},
                          {kDiagonal, attributes[attr::unit_diagonal] ? 'U' : 'N'}};
  const Value a = widened(builder, op.operands[0]);
  const Value b = reread(builder, widened(builder, op.operands[1]));
  const Type wide = builder.type(b);
  const Value solution =
      builder.custom_call(lapack_target("trsm", wide.element), {a, b}, {wide}, config, {1})[0];
  return Values{builder.convert(reread(builder, solution), type.element)};
}

Values lower_qr(Builder& builder, const Op& op, const Types& types) {
  check_reflectors(op, builder.region().types(op.operands), types, 1);
  const Value matrices = to_column_major(builder, op.operands[0]);
  const Type wide = builder.type(matrices);
  const Values call = builder.custom_call(lapack_target("geqrf", wide.element), {matrices},
                                          {wide, types[1].with_element(wide.element)}, {}, {0, -1});
  return {from_column_major(builder, call[0], types[0].element), builder.convert(call[1], types[1].element)};
}

Values lower_householder_product(Builder& builder, const Op& op, const Types& types) {
  check_reflectors(op, builder.region().types(op.operands), types, 2);
  const Value matrices = to_column_major(builder, op.operands[0]);
  const Value scales = widened(builder, op.operands[1]);
  const Type wide = builder.type(matrices);
  const Value q =
      builder.custom_call(lapack_target("orgqr", wide.element), {matrices, scales}, {wide}, {}, {0})[0];
  return {from_column_major(builder, q, types[0].element)};
}

}  // namespace ferrule::passes::library
