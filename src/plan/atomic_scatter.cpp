#include "plan/atomic_scatter.h"

#include "base/float_format.h"
#include "kernel/math/expr.h"

namespace ferrule::plan {
namespace {

using ir::Opcode;
using kernel::AtomicOp;
using kernel::math::Expr;

/// For the maximum or minimum of floats, that for the bits of the positive ones.
AtomicOp atomic_op(const ir::Op& scatter, ElementType element) {
  const std::optional<Opcode> combiner = ir::binary_combiner(scatter.regions[0]);
  const bool is_bool = element == ElementType::Bool;
  if (!is_bool && bit_width(element) < (is_integer(element) ? 8 : 16)) return AtomicOp::None;
  if (combiner == Opcode::Add) {
    if (element == ElementType::F16) return AtomicOp::AddF16;
    if (element == ElementType::BF16) return AtomicOp::AddBF16;
    return is_bool ? AtomicOp::Or : AtomicOp::Add;
  }
  if (is_complex(element)) return AtomicOp::None;
  const bool has_sign = is_float(element) || is_signed(element);
  if (combiner == Opcode::Maximum) return has_sign ? AtomicOp::SMax : AtomicOp::UMax;
  if (combiner == Opcode::Minimum) return has_sign ? AtomicOp::SMin : AtomicOp::UMin;
  if (combiner == Opcode::And) return AtomicOp::And;
  if (combiner == Opcode::Or) return AtomicOp::Or;
  return combiner == Opcode::Xor ? AtomicOp::Xor : AtomicOp::None;
}

/// GPUs order only integers. The bits of positive floats are in order as signed ones, and those of negative
/// floats in reverse order as unsigned ones. A NaN becomes the one that lies beyond the winning infinity.
std::vector<AtomicStore> extremum_of_floats(bool is_max, ElementType element, Expr seen, Expr combined) {
  const FloatFormat& format = float_format(element);
  const auto holds_number = [&](Expr bits) {
    return (bits & format.magnitude_mask()) <= format.overflow_bits();
  };
  const Expr bits =
      select(holds_number(combined), combined, format.nan_bits() | (is_max ? 0 : format.sign_mask()));
  const Expr changes = holds_number(seen) & (bits != seen);
  return {{is_max ? AtomicOp::SMax : AtomicOp::SMin, bits.id(), (changes & (bits >= 0)).id()},
          {is_max ? AtomicOp::UMin : AtomicOp::UMax, bits.id(), (changes & (bits < 0)).id()}};
}

}  // namespace

bool has_atomic_form(const ir::Region& region, const ir::Op& scatter) {
  return atomic_op(scatter, region.type(scatter.result()).element) != AtomicOp::None;
}

std::vector<AtomicStore> atomic_stores(kernel::Dag& dag, const ir::Op& scatter, ElementType element,
                                       kernel::NodeId seen, kernel::NodeId update, kernel::NodeId combined) {
  const AtomicOp op = atomic_op(scatter, element);
  if (op == AtomicOp::Add || op == AtomicOp::AddF16 || op == AtomicOp::AddBF16 || op == AtomicOp::Xor)
    return {{op, update, dag.bits(kernel::Scalar::Bool, 1)}};
  // The others move an element one way only. So most updates of a crowded one are seen to change nothing,
  // and need not queue for it.
  const Expr before(dag, seen);
  const Expr after(dag, combined);
  if (is_float(element))
    return extremum_of_floats(op == AtomicOp::SMax, element, before.bits(), after.bits());
  return {{op, update, (element == ElementType::Bool ? before ^ after : before != after).id()}};
}

}  // namespace ferrule::plan
