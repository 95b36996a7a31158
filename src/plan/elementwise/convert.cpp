// Conversions between element types. Each rounds once, and the codecs for narrow floats never compute with
// a denormal, so flushing does not affect them.
#include <algorithm>
#include <cmath>

#include "base/float_format.h"
#include "kernel/bits.h"
#include "plan/elementwise/kinds.h"

namespace ferrule::plan {
namespace {

using kernel::low_bits;
using kernel::Op;
using kernel::Scalar;
using kernel::math::kInfinity;
using kernel::math::kNan;

Expr resize(Expr x, Scalar to, bool has_sign = false) {
  const Op extend = has_sign ? Op::SignExtend : Op::ZeroExtend;
  return x.cast(bit_width(to) < bit_width(x.type()) ? Op::Truncate : extend, to);
}

/// `like` has the type of the result, F32 or F64.
Expr decode_float(Expr stored, const FloatFormat& format, Expr like) {
  const Expr bits = resize(stored, like.bits().type());
  const Expr magnitude = bits & format.magnitude_mask();
  const int64_t rebias = int64_t{like.exponent_bias() - format.bias} << like.mantissa_bits();
  Expr result = ((magnitude << (like.mantissa_bits() - format.mantissa_bits)) + rebias).as(like.type());
  if (format.has_zero) {
    const Expr steps = resize(magnitude, Scalar::I32).cast(Op::SignedToFloat, like.type());
    const double step = std::ldexp(1, format.min_exponent() - format.mantissa_bits);
    result = select(magnitude <= format.mantissa_mask(), steps * step, result);
  } else {
    result = select(magnitude == 0, std::ldexp(1, format.min_exponent()), result);
  }
  if (format.non_finite == NonFinite::NanIsNegativeZero) {
    result = select(bits == format.nan_bits(), kNan, result);
  } else if (format.has_nan()) {
    result = select(magnitude > format.max_finite_bits(), kNan, result);
  }
  if (format.has_infinity()) result = select(magnitude == format.overflow_bits(), kInfinity, result);
  const int sign_shift = bit_width(like.type()) - bit_width(format.type);
  return (result.bits() | (bits & format.sign_mask()) << sign_shift).as(like.type());
}

Expr encode_float(Expr x, const FloatFormat& format) {
  const Expr magnitude = abs(x).bits();
  const int dropped = x.mantissa_bits() - format.mantissa_bits;
  const Expr is_odd = format.mantissa_bits > 0 ? magnitude >> dropped & 1 : magnitude.constant(1);
  const int64_t rebias = int64_t{x.exponent_bias() - format.bias} << format.mantissa_bits;
  const Expr normal = ((magnitude + low_bits(dropped - 1) + is_odd) >> dropped) - rebias;
  const double min_normal = std::ldexp(1, format.min_exponent());
  // Floats as large as `shift` are one subnormal step apart, so adding it rounds.
  const Expr shift = x.constant(std::ldexp(min_normal, dropped));
  Expr bits = format.has_zero ? select(abs(x) < min_normal, (abs(x) + shift).bits() - shift.bits(), normal)
                              : select(magnitude < x.constant(1.5 * min_normal).bits(), 0, normal);
  bits = at_most(bits, format.overflow_bits());
  if (!format.has_sign) return select(is_nan(x) | (x.bits() <= 0), format.nan_bits(), bits);

  const Expr sign = x.bits() >> (bit_width(x.type()) - bit_width(format.type)) & format.sign_mask();
  if (format.non_finite == NonFinite::NanIsNegativeZero) {
    return select(bits == 0, 0, bits | sign);  // A NaN has become the overflow value, which is NaN.
  }
  return select(is_nan(x), format.nan_bits(), bits) ^ sign;
}

Expr encode_bf16(Expr x) {
  const Expr rounded = x.bits() + 0x7fff + (x.bits() >> 16 & 1);
  return select(is_nan(x), x.bits() | 0x400000, rounded) >> 16;
}

/// Replaces the bits that `to` cannot hold by one sticky bit, so that a second rounding, to a much shorter
/// float, gives what a single one would.
Expr to_float_with_sticky_bit(Expr x, Op conversion, Scalar to) {
  const Expr plain = x.cast(conversion, to);
  const int precision = plain.mantissa_bits() + 1;
  if (bit_width(x.type()) <= precision) return plain;
  const uint64_t dropped = low_bits(bit_width(x.type()) - precision);
  const Expr sticky = (((x & dropped) + dropped) | x) & ~dropped;
  return select(abs(plain) < std::ldexp(1, precision), plain, sticky.cast(conversion, to));
}

Expr integer_to_float(Expr x, ElementType from, ElementType to) {
  if (bit_width(x.type()) < 32) {
    return resize(x, Scalar::I32, is_signed(from))
        .cast(Op::SignedToFloat, to == ElementType::F64 ? Scalar::F64 : Scalar::F32);
  }
  const Op conversion = is_signed(from) ? Op::SignedToFloat : Op::UnsignedToFloat;
  if (bit_width(to) >= 32) return x.cast(conversion, storage_type(to));
  // Formats with a short exponent overflow long before an F32 has to round.
  if (float_format(to).exponent_bits < 8) return x.cast(conversion, Scalar::F32);
  return to_float_with_sticky_bit(x, conversion, bit_width(from) == 64 ? Scalar::F64 : Scalar::F32);
}

/// Towards zero and saturating; NaN gives zero.
Expr float_to_integer(Expr x, ElementType to) {
  const int digits = bit_width(to) - is_signed(to);
  const double limit = std::ldexp(1, digits);
  const Op conversion = digits % 32 == 0 ? Op::FloatToUnsigned : Op::FloatToSigned;
  Expr result = x.cast(conversion, bit_width(to) == 64 ? Scalar::I64 : Scalar::I32);
  result = select(x >= limit, low_bits(digits), result);
  result = is_signed(to) ? select(is_nan(x), 0, select(x <= -limit, ~low_bits(digits), result))
                         : select(x > 0, result, 0);
  return resize(result, storage_type(to));
}

Expr convert(Expr stored, ElementType from, ElementType to) {
  if (from == to) return stored;
  Expr x = widen(stored, from);
  if (from == ElementType::F8E8M0FNU) {
    // Its smallest value is a denormal F32, which would count as zero.
    if (to == ElementType::Bool) return x.bits() != 0;
    if (to == ElementType::F64)
      return decode_float(stored, float_format(from), {x.dag(), x.dag().real(Scalar::F64, 0)});
  }
  if (to == ElementType::Bool) return x != 0;
  if (is_float(from)) return narrow(is_float(to) ? x : float_to_integer(x, to), to);
  return narrow(is_float(to) ? integer_to_float(x, from, to) : resize(x, storage_type(to), is_signed(from)),
                to);
}

}  // namespace

Expr widen(Expr stored, ElementType type) {
  if (!is_float(type)) {
    const int spare = bit_width(stored.type()) - bit_width(type);
    return is_signed(type) ? apply(Op::AShr, stored << spare, spare) : stored & low_bits(bit_width(type));
  }
  kernel::Dag& dag = stored.dag();
  if (bit_width(type) >= 32) return stored;
  if (type == ElementType::BF16) return (resize(stored, Scalar::I32) << 16).as(Scalar::F32);
  if (type == ElementType::F16 && dag.target().converts_half) return apply(Op::HalfToFloat, stored);
  return decode_float(stored, float_format(type), {dag, dag.real(Scalar::F32, 0)});
}

Expr narrow(Expr value, ElementType type) {
  const Scalar storage = storage_type(type);
  if (!is_float(type)) return value & low_bits(bit_width(type));
  if (is_float(storage)) return value.cast(Op::FloatCast, storage);
  if (value.type() == Scalar::F32) {
    if (type == ElementType::BF16) return resize(encode_bf16(value), storage);
    if (type == ElementType::F16 && value.dag().target().converts_half) return apply(Op::FloatToHalf, value);
  }
  return resize(encode_float(value, float_format(type)), storage);
}

Element lower_convert(kernel::Dag& dag, Element value, ElementType from, ElementType to) {
  const auto convert_part = [&](kernel::NodeId part) {
    return convert({dag, part}, part_type(from), part_type(to));
  };
  const Expr real = convert_part(value.real);
  if (!is_complex(to)) return {real.id()};
  return {real.id(), (is_complex(from) ? convert_part(value.imag) : real.constant(0)).id()};
}

}  // namespace ferrule::plan
