// Single elements of any type, and elementwise ops on them.
#pragma once

#include <array>
#include <complex>

#include "ir/graph.h"

namespace ferrule::eval {

using Complex = std::complex<double>;

/// These read and write one element. Integers are extended by their sign or by zeros, and wrap when stored.
uint64_t load_bits(ElementType type, const std::byte* data);
int64_t load_integer(ElementType type, const std::byte* data);
double load_real(ElementType type, const std::byte* data);
Complex load_complex(ElementType type, const std::byte* data);
void store_bits(ElementType type, std::byte* data, uint64_t bits);
void store_real(ElementType type, std::byte* data, double value);
void store_complex(ElementType type, std::byte* data, Complex value);

void convert_element(ElementType from, const std::byte* source, ElementType to, std::byte* target);

/// A key whose unsigned order is the order of a real type, with -NaN < -inf < -0 < +0 < inf < NaN.
uint64_t total_order_key(ElementType type, const std::byte* data);

/// An elementwise op, with its attributes read once.
class ElementFunction {
 public:
  /// Ops with fewer operands than three repeat the last.
  using Operands = std::array<const std::byte*, 3>;

  /// `type` is that of the last operand.
  ElementFunction(const ir::Op& op, ElementType type, ElementType result_type);

  void operator()(const Operands& operands, std::byte* result) const;

 private:
  bool compare(const std::byte* a, const std::byte* b) const;
  void apply_to_floats(const Operands& operands, std::byte* result) const;
  void reduce_precision(const std::byte* operand, std::byte* result) const;

  ir::Opcode opcode_;
  ElementType type_;
  ElementType result_type_;
  /// What a comparison gives where its first operand is less, equal, greater or unordered.
  bool if_less_ = false, if_equal_ = false, if_greater_ = false, if_unordered_ = false;
  bool total_order_ = false;
  bool negates_product_, negates_addend_;
  int64_t exponent_bits_ = 0;
  int64_t mantissa_bits_ = 0;
};

}  // namespace ferrule::eval
