#include "eval/arithmetic.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numbers>

namespace ferrule::eval {
namespace {

using ir::Opcode;

constexpr uint64_t kAllOnes = ~uint64_t{0};

[[noreturn]] void no_rule(Opcode opcode) {
  fail(Code::Internal, "internal error: cannot evaluate ", opcode, " on this type");
}

uint64_t integer_power(uint64_t base, uint64_t exponent, bool has_sign) {
  if (has_sign && static_cast<int64_t>(exponent) < 0 && base != 1 && base != kAllOnes) return 0;
  uint64_t result = 1;
  for (; exponent != 0; exponent >>= 1, base *= base) {
    if (exponent & 1) result *= base;
  }
  return result;
}

double real_maximum(double a, double b) {
  if (std::isnan(a) || std::isnan(b)) return std::isnan(a) ? a : b;
  return a > b || (a == b && std::signbit(b)) ? a : b;
}

double real_minimum(double a, double b) { return -real_maximum(-a, -b); }

Complex complex_maximum(Complex a, Complex b) { return lexicographic_order(a, b) >= 0 ? a : b; }
Complex complex_minimum(Complex a, Complex b) { return lexicographic_order(a, b) <= 0 ? a : b; }

Complex complex_expm1(Complex z) {
  if (!(std::abs(z.real()) < 1)) return std::exp(z) - 1.0;
  const double half_sine = std::sin(z.imag() / 2);
  return {std::expm1(z.real()) * std::cos(z.imag()) - 2 * half_sine * half_sine,
          std::exp(z.real()) * std::sin(z.imag())};
}

Complex complex_log1p(Complex z) {
  if (!(std::abs(z) < 0.5)) return std::log(1.0 + z);
  return {std::log1p(z.real() * (2 + z.real()) + z.imag() * z.imag()) / 2,
          std::atan2(z.imag(), 1 + z.real())};
}

Complex complex_power(Complex base, Complex exponent) {
  if (exponent == 0.0 || base == 1.0) return 1;
  return base == 0.0 && exponent.real() > 0 ? 0 : std::pow(base, exponent);
}

}  // namespace

std::partial_ordering lexicographic_order(Complex a, Complex b) {
  return a.real() == b.real() ? a.imag() <=> b.imag() : a.real() <=> b.real();
}

uint64_t apply_to_integers(Opcode opcode, ElementType type, uint64_t a, uint64_t b, uint64_t c) {
  const int width = bit_width(type);
  const int spare = 64 - width;
  const bool has_sign = is_signed(type);
  const auto as_signed = [](uint64_t value) { return static_cast<int64_t>(value); };
  const auto less = [&](uint64_t x, uint64_t y) { return has_sign ? as_signed(x) < as_signed(y) : x < y; };
  const uint64_t zero_extended = a << spare >> spare;
  switch (opcode) {
    case Opcode::Abs: return less(a, 0) ? -a : a;
    case Opcode::Add: return type == ElementType::Bool ? a | b : a + b;
    case Opcode::And: return a & b;
    case Opcode::Clamp: return std::min(std::max(a, b, less), c, less);
    case Opcode::Clz: return std::countl_zero(zero_extended) - spare;
    case Opcode::Divide:
      if (b == 0) return kAllOnes;
      if (!has_sign) return a / b;
      return b == kAllOnes ? -a : as_signed(a) / as_signed(b);
    case Opcode::Maximum: return std::max(a, b, less);
    case Opcode::Minimum: return std::min(a, b, less);
    case Opcode::Multiply: return a * b;
    case Opcode::Negate: return -a;
    case Opcode::Not: return ~a;
    case Opcode::Or: return a | b;
    case Opcode::Popcnt: return std::popcount(zero_extended);
    case Opcode::Power: return integer_power(a, b, has_sign);
    case Opcode::Remainder:
      if (b == 0) return a;
      if (!has_sign) return a % b;
      return b == kAllOnes ? 0 : as_signed(a) % as_signed(b);
    case Opcode::ShiftLeft: return b < width ? a << b : 0;
    case Opcode::ShiftRightArithmetic: return as_signed(a << spare) >> spare >> std::min<uint64_t>(b, 63);
    case Opcode::ShiftRightLogical: return b < width ? zero_extended >> b : 0;
    case Opcode::Sign: return less(a, 0) ? kAllOnes : a != 0;
    case Opcode::Subtract: return a - b;
    case Opcode::Xor: return a ^ b;
    default: no_rule(opcode);
  }
}

double log_gamma(double x) {
  int sign = 0;
  return lgamma_r(x, &sign);
}

double digamma(long double x) {
  constexpr long double kPi = std::numbers::pi_v<long double>;
  if (x == 0) return -1 / static_cast<double>(x);
  if (x < 0 && !(x > std::floor(x))) return std::numeric_limits<double>::quiet_NaN();
  long double sum = 0;
  if (x < 0) {
    sum = -kPi / std::tan(kPi * (x - std::round(x)));
    x = 1 - x;
  }
  while (x < 100) sum -= 1 / x++;
  const long double z = 1 / (x * x);
  return static_cast<double>(sum + std::log(x) - 0.5L / x -
                             z * (1 / 12.0L - z * (1 / 120.0L - z * (1 / 252.0L - z / 240))));
}

double apply_to_reals(Opcode opcode, double a, double b, double c) {
  switch (opcode) {
    case Opcode::Abs: return std::abs(a);
    case Opcode::Add: return a + b;
    case Opcode::Atan2: return std::atan2(a, b);
    case Opcode::Cbrt: return std::cbrt(a);
    case Opcode::Ceil: return std::ceil(a);
    case Opcode::Clamp: return real_minimum(real_maximum(a, b), c);
    case Opcode::Cos: return std::cos(a);
    case Opcode::Cosh: return std::cosh(a);
    case Opcode::Digamma: return digamma(a);
    case Opcode::Divide: return a / b;
    case Opcode::Erf: return std::erf(a);
    case Opcode::Exp: return std::exp(a);
    case Opcode::Exp2: return std::exp2(a);
    case Opcode::Expm1: return std::expm1(a);
    case Opcode::Floor: return std::floor(a);
    case Opcode::Fma: return std::fma(a, b, c);
    case Opcode::IsFinite: return std::isfinite(a);
    case Opcode::Lgamma: return log_gamma(a);
    case Opcode::Log: return std::log(a);
    case Opcode::Log1p: return std::log1p(a);
    case Opcode::Log2: return std::log2(a);
    case Opcode::Logistic: return 1 / (1 + std::exp(-a));
    case Opcode::Maximum: return real_maximum(a, b);
    case Opcode::Minimum: return real_minimum(a, b);
    case Opcode::Multiply: return a * b;
    case Opcode::Negate: return -a;
    case Opcode::Power: return std::pow(a, b);
    case Opcode::Remainder: return std::fmod(a, b);
    case Opcode::RoundAway: return std::round(a);
    case Opcode::RoundEven: return std::nearbyint(a);
    case Opcode::Rsqrt: return 1 / std::sqrt(a);
    case Opcode::Sign: return a == 0 || std::isnan(a) ? a : std::copysign(1.0, a);
    case Opcode::Sin: return std::sin(a);
    case Opcode::Sinh: return std::sinh(a);
    case Opcode::Sqrt: return std::sqrt(a);
    case Opcode::Subtract: return a - b;
    case Opcode::Tan: return std::tan(a);
    case Opcode::Tanh: return std::tanh(a);
    default: no_rule(opcode);
  }
}

Complex apply_to_complex(Opcode opcode, Complex a, Complex b, Complex c) {
  constexpr Complex kI{0, 1};
  switch (opcode) {
    case Opcode::Abs: return std::abs(a);
    case Opcode::Add: return a + b;
    case Opcode::Atan2: return -kI * std::log((b + kI * a) / std::sqrt(a * a + b * b));
    case Opcode::Cbrt: return std::cbrt(std::abs(a)) * std::exp(kI * (std::arg(a) / 3));
    case Opcode::Clamp: return complex_minimum(complex_maximum(a, b), c);
    case Opcode::Cos: return std::cos(a);
    case Opcode::Divide: return a / b;
    case Opcode::Exp: return std::exp(a);
    case Opcode::Exp2: return std::exp(a * std::numbers::ln2);
    case Opcode::Expm1: return complex_expm1(a);
    case Opcode::Log: return std::log(a);
    case Opcode::Log1p: return complex_log1p(a);
    case Opcode::Log2: return std::log(a) / std::numbers::ln2;
    case Opcode::Logistic: return 1.0 / (1.0 + std::exp(-a));
    case Opcode::Maximum: return complex_maximum(a, b);
    case Opcode::Minimum: return complex_minimum(a, b);
    // Spelt out, because the C++ operator recovers infinities from NaNs and XLA does not.
    case Opcode::Multiply:
      return {a.real() * b.real() - a.imag() * b.imag(), a.real() * b.imag() + a.imag() * b.real()};
    case Opcode::Negate: return -a;
    case Opcode::Power: return complex_power(a, b);
    case Opcode::Rsqrt: return 1.0 / std::sqrt(a);
    case Opcode::Sign: return a == 0.0 ? 0 : a / std::abs(a);
    case Opcode::Sin: return std::sin(a);
    case Opcode::Sqrt: return std::sqrt(a);
    case Opcode::Subtract: return a - b;
    case Opcode::Tan: return std::tan(a);
    case Opcode::Tanh: return std::tanh(a);
    default: no_rule(opcode);
  }
}

}  // namespace ferrule::eval
