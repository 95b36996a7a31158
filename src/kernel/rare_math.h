// What a GPU runs where a processor calls the C library: see `Dag::libm`. The build compiles this to LLVM
// bitcode for GPUs, so it may use nothing but the language.
#pragma once

namespace ferrule::kernel::rare {

using Word = unsigned long long;

/// |x| = digits * 2^exponent, for a finite x.
struct Binary {
  Word digits;
  int exponent;
};

inline Binary take_apart(double x) {
  const Word bits = __builtin_bit_cast(Word, x);
  const int biased = static_cast<int>(bits >> 52 & 0x7ff);
  const Word fraction = bits & ((1ULL << 52) - 1);
  return biased == 0 ? Binary{fraction, -1074} : Binary{fraction | 1ULL << 52, biased - 1075};
}

/// From -1022 to 1023.
inline double power_of_two(int exponent) {
  return __builtin_bit_cast(double, static_cast<Word>(exponent + 1023) << 52);
}

inline double fmod(double x, double y) {
  if (!__builtin_isfinite(x) || __builtin_isnan(y) || y == 0) return __builtin_nan("");
  if (__builtin_fabs(x) < __builtin_fabs(y)) return x;
  const Binary dividend = take_apart(x);
  const Binary divisor = take_apart(y);
  Word rest = dividend.digits % divisor.digits;
  for (int left = dividend.exponent - divisor.exponent; left > 0; left -= 11)
    rest = (rest << (left < 11 ? left : 11)) % divisor.digits;
  const int half = divisor.exponent / 2;
  return __builtin_copysign(
      static_cast<double>(rest) * power_of_two(half) * power_of_two(divisor.exponent - half), x);
}

/// |x| = quadrant * pi / 2 + high + low, modulo a whole turn.
struct Angle {
  int quadrant;
  double high;
  double low;
};

/// For 1 <= |x| < infinity. Of 2 / pi, only 192 bits matter: earlier ones add whole turns (Payne and Hanek).
inline Angle reduce(double x) {
  // The bits of 2 / pi, with the point after the first word.
  static constexpr Word kBits[] = {0,
                                   0xa2f9836e4e441529,
                                   0xfc2757d1f534ddc0,
                                   0xdb6295993c439041,
                                   0xfe5163abdebbc561,
                                   0xb7246e3a424dd2e0,
                                   0x06492eea09d1921c,
                                   0xfe1deb1cb129a73e,
                                   0xe88235f52ebb4484,
                                   0xe99c7026b45f7e41,
                                   0x3991d639835339f4,
                                   0x9c845f8bbdf9283b,
                                   0x1ff897ffde05980f,
                                   0xef2f118b5a0a6d1f,
                                   0x6d367ecf27cb09b7,
                                   0x4f463f669e5fea2d,
                                   0x7527bac7ebe5f17b,
                                   0x3d0739f78a5292ea,
                                   0x6bfb5fb11f8d5d08,
                                   0x56033046fc7b6bab};
  const auto [digits, exponent] = take_apart(x);
  const int first = exponent + 62;
  const auto window = [&](int word) {
    const __uint128_t pair = __uint128_t{kBits[first / 64 + word]} << 64 | kBits[first / 64 + word + 1];
    return __uint128_t{static_cast<Word>(pair << first % 64 >> 64)};
  };
  // Quarter turns modulo four, with 126 bits after the point.
  const __uint128_t turns = (digits * window(0) << 64) + digits * window(1) + (digits * window(2) >> 64);
  const int quadrant = static_cast<int>((turns + (__uint128_t{1} << 125)) >> 126);
  const auto fraction = static_cast<__int128_t>(turns << 2);
  // Three exact pieces, summed to twice the precision of a double.
  constexpr Word kPiece = (1ULL << 42) - 1;
  const double top = static_cast<double>(static_cast<long long>(fraction >> 84)) * 0x1p-44;
  const double middle = static_cast<double>(static_cast<Word>(fraction >> 42) & kPiece) * 0x1p-86;
  const double bottom = static_cast<double>(static_cast<Word>(fraction) & kPiece) * 0x1p-128;
  const double upper = top + middle;
  const double lower = top - upper + middle + bottom;
  const double high = upper + lower;
  const double low = upper - high + lower;
  constexpr double kQuarter = 0x1.921fb54442d18p0;
  constexpr double kQuarterLow = 0x1.1a62633145c07p-54;
  const double radians = high * kQuarter;
  return {quadrant, radians, __builtin_fma(high, kQuarter, -radians) + (high * kQuarterLow + low * kQuarter)};
}

/// sin(|x| + quarter_turns * pi / 2), from Taylor's series.
inline double shifted_sine(const Angle& angle, int quarter_turns) {
  const int quadrant = angle.quadrant + quarter_turns;
  const int odd = quadrant & 1;
  const double square = angle.high * angle.high;
  double tail = 0;
  for (int n = 19 - odd; n > 1; n -= 2) tail = -square / (n * (n - 1)) * (1 + tail);
  const double result = odd != 0 ? 1 + (tail - angle.low * angle.high)
                                 : angle.high + (angle.high * tail + angle.low * (1 - square / 2));
  return (quadrant & 2) != 0 ? -result : result;
}

/// `function` is a LibmFunction. Angles are at least 1 in magnitude.
inline double compute(int function, double x, double y) {
  enum { Sin, Cos, Tan, Fmod };
  if (function == Fmod) return fmod(x, y);
  if (!__builtin_isfinite(x)) return __builtin_nan("");
  const Angle angle = reduce(x);
  if (function == Cos) return shifted_sine(angle, 1);
  const double sine = x < 0 ? -shifted_sine(angle, 0) : shifted_sine(angle, 0);
  return function == Tan ? sine / shifted_sine(angle, 1) : sine;
}

}  // namespace ferrule::kernel::rare
