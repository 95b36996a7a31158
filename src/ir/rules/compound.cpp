// Type rules of the ops that become simpler ops or library calls.
#include <algorithm>
#include <limits>

#include "ir/rules/rules.h"
#include "ir/verify.h"

namespace ferrule::ir::rules {
namespace {

void require_square_matrices(const Type& type) {
  require_kind("matrices", type, kInexact);
  require(type.rank() >= 2 && type.dims.back() == type.dims[type.rank() - 2],
          "expected square matrices, found ", type);
}

void check_cholesky(const Subject& op) {
  op.require_counts(1, 1);
  require_square_matrices(op.operand(0));
  op.flag(attr::lower);
  op.require_result(op.operand(0));
}

void check_triangular_solve(const Subject& op) {
  op.require_counts(2, 1);
  const Type& a = op.operand(0);
  const Type& b = op.operand(1);
  require_square_matrices(a);
  op.flag(attr::lower);
  op.flag(attr::unit_diagonal);
  op.choice(attr::transpose_a, {"NO_TRANSPOSE", "TRANSPOSE", "ADJOINT"});
  require_equal("the rank of the right-hand side", b.rank(), a.rank());
  Type expected = a;
  const int64_t free_axis = a.rank() - (op.flag(attr::left_side) ? 1 : 2);
  expected.dims[free_axis] = b.dims[free_axis];
  require_equal("the right-hand side", b, expected);
  op.require_result(b);
}

void check_convolution(const Subject& op) {
  op.require_counts(2, 1);
  const int64_t rank = op.operand(0).rank();
  require(rank >= 2, "expected an input with batch and feature axes, found ", op.operand(0));
  require_equal("the kernel's rank", op.operand(1).rank(), rank);
  const Dims input = pick(op.operand(0).dims, op.permutation(attr::input_layout, rank));
  const Dims kernel = pick(op.operand(1).dims, op.permutation(attr::kernel_layout, rank));
  const Dims& output_layout = op.permutation(attr::output_layout, rank);
  const Dims& strides = op.sizes(attr::window_strides, rank - 2, 1);
  const Dims& lhs_dilation = op.sizes(attr::lhs_dilation, rank - 2, 1);
  const Dims& rhs_dilation = op.sizes(attr::rhs_dilation, rank - 2, 1);
  const Dims& low = op.paddings(attr::low, rank - 2);
  const Dims& high = op.paddings(attr::high, rank - 2);
  const int64_t feature_groups = op.integer(attr::feature_group_count, 1, kMaxExtent);
  const int64_t batch_groups = op.integer(attr::batch_group_count, 1, kMaxExtent);

  require(feature_groups == 1 || batch_groups == 1, "cannot group both features and batches");
  require(kernel[0] % (feature_groups * batch_groups) == 0, "cannot split ", kernel[0],
          " output features into ", feature_groups * batch_groups, " groups");
  require_equal("the number of input features", input[1], bounded(__int128_t{kernel[1]} * feature_groups));

  const WindowGeometry geometry{{}, strides, rhs_dilation, low, high, lhs_dilation};
  op.require_result(
      op.result().with_dims(convolved_dims(input, kernel, output_layout, batch_groups, geometry)));
}

void check_dot(const Subject& op) {
  op.require_counts(2, 1);
  const Attributes& axes = op.attributes();
  op.require_result(op.result().with_dims(
      dot_dims(op.operand(0).dims, op.operand(1).dims, axes[attr::lhs_batch], axes[attr::rhs_batch],
               axes[attr::lhs_contracting], axes[attr::rhs_contracting])));
}

void check_fft(const Subject& op) {
  op.require_counts(1, 1);
  const std::string& transform = op.choice(attr::kind, {"FFT", "IFFT", "RFFT", "IRFFT"});
  const Type& signal = transform == "IRFFT" ? op.result() : op.operand(0);
  const Type& spectrum = transform == "IRFFT" ? op.operand(0) : op.result();
  require_kind("a spectrum", spectrum, kComplex);
  const Dims& lengths = op.attributes()[attr::lengths];
  require(!lengths.empty() && std::ssize(lengths) <= std::min<int64_t>(3, signal.rank()),
          "expected one to three lengths, and no more than the axes of ", signal, ", found ", lengths);
  require_equal("lengths", lengths, Dims(signal.dims.end() - std::ssize(lengths), signal.dims.end()));
  const bool real = transform == "RFFT" || transform == "IRFFT";
  require_equal("the signal's element type", signal.element,
                real ? part_type(spectrum.element) : spectrum.element);
  require_equal("the spectrum's shape", spectrum.dims, real ? half_spectrum_dims(signal.dims) : signal.dims);
}

void check_repack(const Subject& op) {
  op.require_counts(1, 1);
  const bool splits = bit_width(op.operand(0).element) > bit_width(op.result().element);
  const Type& wide = splits ? op.operand(0) : op.result();
  const Type& narrow = splits ? op.result() : op.operand(0);
  const int ratio = bit_width(wide.element) / bit_width(narrow.element);
  require(ratio * bit_width(narrow.element) == bit_width(wide.element) &&
              narrow.dims == bitcast_dims(wide.dims, bit_width(wide.element), bit_width(narrow.element)),
          "cannot read the bits of ", op.operand(0), " as ", op.result());
}

void check_rng(const Subject& op) {
  op.require_counts(2, 1);
  const bool normal = op.choice(attr::distribution, {"UNIFORM", "NORMAL"}) == "NORMAL";
  require_kind("a result", op.result(), normal ? kFloats : kData & ~kComplex);
  for (const Type& operand : op.operands()) require_equal("each operand", operand, op.result().with_dims({}));
}

void check_rng_bit_generator(const Subject& op) {
  op.require_counts(1, 2);
  const Type& state = op.operand(0);
  const bool may_be_long = op.choice(attr::algorithm, {"DEFAULT", "THREE_FRY", "PHILOX"}) != "THREE_FRY";
  require_equal("the state", state, Type{ElementType::U64, {may_be_long && state.dims == Dims{3} ? 3 : 2}});
  op.require_result(state);
  require_kind("random bits", op.result(1), kIntegers | kFloats);
}

void check_top_k(const Subject& op) {
  op.require_counts(1, 2);
  Type expected = op.operand(0);
  require_kind("an operand", expected, kData & ~kComplex);
  require(expected.rank() > 0 && expected.dims.back() <= std::numeric_limits<int32_t>::max(),
          "expected a last axis that i32 can index, found ", expected);
  if (op.result().rank() > 0) expected.dims.back() = std::min(expected.dims.back(), op.result().dims.back());
  op.require_result(expected);
  op.require_result(expected.with_element(ElementType::I32), 1);
}

}  // namespace

void check_compound(const Subject& op) {
  switch (op.opcode()) {
    case Opcode::Cholesky: return check_cholesky(op);
    case Opcode::Convolution: return check_convolution(op);
    case Opcode::Dot: return check_dot(op);
    case Opcode::Fft: return check_fft(op);
    case Opcode::Repack: return check_repack(op);
    case Opcode::Rng: return check_rng(op);
    case Opcode::RngBitGenerator: return check_rng_bit_generator(op);
    case Opcode::TopK: return check_top_k(op);
    case Opcode::TriangularSolve: return check_triangular_solve(op);
    default: fail(Code::Internal, "internal error: no type rule");
  }
}

}  // namespace ferrule::ir::rules
