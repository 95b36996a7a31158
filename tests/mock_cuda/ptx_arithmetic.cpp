#include "mock_cuda/ptx.h"

namespace mock::ptx {
namespace {

[[noreturn]] void refuse() { throw Fault("an instruction that is not interpreted"); }

template <typename Real>
Real compute_real(const Instruction& instruction, Real a, Real b, Real c) {
  switch (instruction.op) {
    case Op::Add: return a + b;
    case Op::Subtract: return a - b;
    case Op::Multiply: return a * b;
    case Op::Divide: return a / b;
    case Op::Fma: return std::fma(a, b, c);
    case Op::Negate: return -a;
    case Op::Abs: return std::fabs(a);
    case Op::Reciprocal: return 1 / a;
    case Op::Sqrt: return std::sqrt(a);
    case Op::Min:
    case Op::Max:
      if (std::isnan(a) || std::isnan(b)) return instruction.keeps_nan ? NAN : std::isnan(a) ? b : a;
      return (a == b ? std::signbit(a) : a < b) == (instruction.op == Op::Min) ? a : b;
    default: refuse();
  }
}

uint64_t convert(const Instruction& instruction, uint64_t x) {
  const Type to = instruction.type;
  const Type from = instruction.source_type;
  if (!from.is_real()) {
    x = extend(x, from);
    if (!to.is_real()) return extend(x, to);
    return from_real(from.kind == Type::Signed ? static_cast<long double>(static_cast<int64_t>(x)) : x, to);
  }
  double value = to_real(x, from, instruction.flushes);
  const std::string_view rounding = instruction.words[0];
  if (rounding == "rzi") value = std::trunc(value);
  if (rounding == "rmi") value = std::floor(value);
  if (rounding == "rpi") value = std::ceil(value);
  if (rounding == "rni") value = std::nearbyint(value);
  if (to.is_real()) return from_real(value, to, instruction.flushes);
  if (std::isnan(value)) return from.bits == 64 || to.bits == 64 ? uint64_t{1} << (to.bits - 1) : 0;
  const bool is_signed = to.kind == Type::Signed;
  const long double limit = std::ldexp(1.0L, to.bits - is_signed);
  const auto clamped = std::clamp<long double>(value, is_signed ? -limit : 0, limit - 1);
  return is_signed ? static_cast<int64_t>(clamped) : static_cast<uint64_t>(clamped);
}

/// The relation is as in "lt", "hs" (higher or same), or "ltu", which also holds for a NaN.
bool compare(const Instruction& instruction, uint64_t a, uint64_t b) {
  const std::string_view relation = instruction.words[0];
  const auto holds = [&](auto x, auto y) {
    if (relation[0] == 'e') return x == y;
    if (relation[0] == 'n') return x != y;
    if (x == y) return relation[1] == 'e' || relation[1] == 's';
    return (x < y) == (relation[0] == 'l');
  };
  if (instruction.operands.size() != 3) refuse();
  if (instruction.type.kind == Type::Signed) return holds(static_cast<int64_t>(a), static_cast<int64_t>(b));
  if (!instruction.type.is_real()) return holds(a, b);
  const double x = to_real(a, instruction.type, instruction.flushes);
  const double y = to_real(b, instruction.type, instruction.flushes);
  if (std::isnan(x) || std::isnan(y)) return relation == "nan" || relation.substr(2) == "u";
  return relation != "nan" && (relation == "num" || holds(x, y));
}

/// Each four bits of `choices` pick one of eight bytes, or its sign.
uint64_t permute(uint64_t bytes, uint64_t choices) {
  uint64_t result = 0;
  for (int i = 0; i < 4; ++i, choices >>= 4) {
    const uint64_t byte = bytes >> 8 * (choices & 7) & 255;
    result |= ((choices & 8) != 0 ? (byte >> 7) * 255 : byte) << 8 * i;
  }
  return result;
}

/// Bits of the result beyond its type may be anything.
uint64_t compute_integer(const Instruction& instruction, Op op, const std::array<uint64_t, 4>& operands,
                         bool& carry) {
  const Type type = instruction.type;
  const bool is_signed = type.kind == Type::Signed;
  const uint64_t a = extend(operands[0], type);
  const uint64_t b = extend(operands[1], type);
  const uint64_t c = operands[2];
  const __int128_t wide_a = is_signed ? __int128_t{static_cast<int64_t>(a)} : a;
  const __int128_t wide_b = is_signed ? __int128_t{static_cast<int64_t>(b)} : b;
  const auto amount = static_cast<uint32_t>(operands[1]);
  switch (op) {
    case Op::Add:
    case Op::AddCarry:
    case Op::Subtract:
    case Op::SubtractCarry: {
      const __uint128_t x = cut(a, type.bits);
      const __uint128_t y =
          __uint128_t{cut(b, type.bits)} + (carry && (op == Op::AddCarry || op == Op::SubtractCarry));
      const __uint128_t result = op == Op::Add || op == Op::AddCarry ? x + y : x - y;
      if (instruction.sets_carry) carry = (result >> type.bits & 1) != 0;
      return result;
    }
    case Op::Multiply:
    case Op::MultiplyAdd: {
      const __uint128_t product = static_cast<__uint128_t>(wide_a) * wide_b;
      return (instruction.takes_high_half ? product >> type.bits : product) + c;
    }
    case Op::Divide: return b == 0 ? -1 : wide_a / wide_b;
    case Op::Remainder: return b == 0 ? -1 : wide_a % wide_b;
    case Op::Negate: return -a;
    case Op::Abs: return wide_a < 0 ? -a : a;
    case Op::Min:
    case Op::Max: {
      const __int128_t result = op == Op::Min ? std::min(wide_a, wide_b) : std::max(wide_a, wide_b);
      return result < 0 && instruction.has("relu") ? 0 : result;
    }
    case Op::And: return a & b;
    case Op::Or: return a | b;
    case Op::Xor: return a ^ b;
    case Op::Not: return cut(~a, type.bits);
    case Op::ShiftLeft: return amount >= type.bits ? 0 : a << amount;
    case Op::ShiftRight: return wide_a >> std::min(amount, 64U);
    case Op::FunnelShift: {
      const uint32_t count = instruction.has("wrap") ? c & 31 : std::min<uint32_t>(c, 32);
      return instruction.has("l") ? (b << 32 | a) << count >> 32 : (b << 32 | a) >> count;
    }
    case Op::Extract: {
      const int start = static_cast<int>(amount & 255);
      const int length = std::min<int>(c & 255, type.bits - start);
      return length <= 0 ? 0 : extend(a >> start, {type.kind, length});
    }
    case Op::Insert: {
      const uint64_t mask = cut(~uint64_t{0}, static_cast<int>(operands[3] & 255)) << (c & 255);
      return (b & ~mask) | (a << (c & 255) & mask);
    }
    case Op::Extend: return extend(a, {type.kind, static_cast<int>(amount)});
    case Op::Permute:
      if (!instruction.words[1].empty()) refuse();
      return permute(b << 32 | a, c);
    case Op::LeadingZeros: return std::countl_zero(a) - (64 - type.bits);
    case Op::CountOnes: return std::popcount(a);
    default: refuse();
  }
}

}  // namespace

uint64_t compute(const Instruction& instruction, const std::array<uint64_t, 4>& operands, bool& carry) {
  const Type type = instruction.type;
  const uint64_t a = extend(operands[0], type);
  const uint64_t b = extend(operands[1], type);
  const uint64_t sign = uint64_t{1} << (type.bits - 1);
  switch (instruction.op) {
    case Op::Move:
    case Op::ConvertAddress: return a;
    case Op::Select: return (operands[2] & 1) != 0 ? a : b;
    case Op::Convert: return convert(instruction, operands[0]);
    case Op::Compare: return compare(instruction, a, b);
    case Op::CopySign: return (a & sign) | (b & ~sign);
    default: break;
  }
  if (!type.is_real()) return compute_integer(instruction, instruction.op, operands, carry);
  const auto real = [&](int i) { return to_real(operands[i], type, instruction.flushes); };
  if (type.bits != 32) return from_real(compute_real(instruction, real(0), real(1), real(2)), type);
  return from_real(compute_real<float>(instruction, real(0), real(1), real(2)), type, instruction.flushes);
}

uint64_t update(const Instruction& instruction, uint64_t element, uint64_t first, uint64_t second) {
  const Type type = instruction.type;
  if (instruction.update == Op::Move) return element == cut(first, type.bits) ? second : element;
  bool carry = false;
  if (!type.is_real()) return compute_integer(instruction, instruction.update, {element, first}, carry);
  if (instruction.update != Op::Add) refuse();
  const bool flushes = instruction.space != Space::Shared;
  return from_real(to_real(element, type, flushes) + to_real(first, type, flushes), type, flushes);
}

}  // namespace mock::ptx
