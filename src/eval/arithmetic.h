// What each elementwise op computes. Operands that an op lacks are ignored.
#pragma once

#include <compare>

#include "eval/element.h"

namespace ferrule::eval {

/// For bools and integers. The operands are extended to 64 bits; only the low bits of the result count.
uint64_t apply_to_integers(ir::Opcode opcode, ElementType type, uint64_t a, uint64_t b, uint64_t c);
double apply_to_reals(ir::Opcode opcode, double a, double b, double c);
Complex apply_to_complex(ir::Opcode opcode, Complex a, Complex b, Complex c);

std::partial_ordering lexicographic_order(Complex a, Complex b);

}  // namespace ferrule::eval
