// The lowering of elementwise ops, for each kind of operand.
#pragma once

#include <vector>

#include "ir/graph.h"
#include "kernel/math/complex.h"
#include "plan/elementwise.h"

namespace ferrule::plan {

using kernel::math::Complex;
using kernel::math::Expr;

/// An element that is not complex, in the form that arithmetic takes: a narrow integer is extended to
/// fill its byte, and a narrow float becomes an F32.
Expr widen(Expr stored, ElementType type);
/// The reverse, which wraps or rounds. A float may be an F32 or an F64.
Expr narrow(Expr value, ElementType type);

// These take and return widened values. `type` is that of the operands, and may be bool for the first.
Expr lower_integer(const ir::Op& op, ElementType type, const std::vector<Expr>& operands);
Expr lower_real(const ir::Op& op, ElementType type, const std::vector<Expr>& operands);
Element lower_complex(const ir::Op& op, const std::vector<Complex>& operands);

/// A signed integer that orders stored floats as IEEE 754's totalOrder does.
Expr total_order_key(Expr stored, ElementType type);
/// Works on the stored bits of a float type that has infinities.
Expr reduce_precision(const ir::Op& op, Expr stored, ElementType type);

/// The result of a compare op, in which `less` and `less_or_equal` order the operands.
Expr lower_compare(const ir::Op& op, Expr a, Expr b, kernel::Op less = kernel::Op::Lt,
                   kernel::Op less_or_equal = kernel::Op::Le);

[[noreturn]] void fail_on_operands(const ir::Op& op, std::string_view kind);

}  // namespace ferrule::plan
