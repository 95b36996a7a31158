#include "base/float_format.h"

#include <gtest/gtest.h>

#include <bit>
#include <cmath>
#include <random>

namespace ferrule {
namespace {

using enum ElementType;

TEST(FloatFormat, HasThePublishedRanges) {
  const struct {
    ElementType type;
    double smallest, largest;
  } ranges[] = {{F4E2M1FN, 0.5, 6},           {F6E2M3FN, 0.125, 7.5},         {F6E3M2FN, 0.0625, 28},
                {F8E3M4, 0x1p-6, 15.5},       {F8E4M3, 0x1p-9, 240},          {F8E4M3FN, 0x1p-9, 448},
                {F8E4M3FNUZ, 0x1p-10, 240},   {F8E4M3B11FNUZ, 0x1p-13, 30},   {F8E5M2, 0x1p-16, 57344},
                {F8E5M2FNUZ, 0x1p-17, 57344}, {F8E8M0FNU, 0x1p-127, 0x1p127}, {BF16, 0x1p-133, 0x1.fep127},
                {F16, 0x1p-24, 65504}};
  for (const auto& [type, smallest, largest] : ranges) {
    EXPECT_EQ(decode(type, float_format(type).has_zero), smallest) << to_string(type);
    EXPECT_EQ(decode(type, float_format(type).max_finite_bits()), largest) << to_string(type);
  }
}

TEST(FloatFormat, RoundsBetweenEveryPairOfNeighbours) {
  for (const FloatFormat& format : kFloatFormats) {
    if (bit_width(format.type) > 16) continue;
    SCOPED_TRACE(to_string(format.type));
    for (uint64_t bits = 0; bits < format.max_finite_bits(); ++bits) {
      const double low = decode(format.type, bits);
      const double middle = (low + decode(format.type, bits + 1)) / 2;
      ASSERT_EQ(encode(format.type, low), bits);
      ASSERT_EQ(encode(format.type, std::nextafter(middle, 0)), bits);
      ASSERT_EQ(encode(format.type, middle), format.mantissa_bits == 0 ? bits + 1 : bits + bits % 2);
      ASSERT_EQ(encode(format.type, std::nextafter(middle, INFINITY)), bits + 1);
    }
  }
}

TEST(FloatFormat, EncodesWhatItCannotHoldAsMlDtypesDoes) {
  EXPECT_EQ(encode(F16, 65519.9), 0x7bff);
  EXPECT_EQ(encode(F16, 65520), 0x7c00);
  EXPECT_EQ(encode(BF16, -NAN), 0xffc0);
  EXPECT_EQ(encode(F8E4M3FN, 464), 0x7e);
  EXPECT_EQ(encode(F8E4M3FN, -465), 0xff);
  EXPECT_EQ(encode(F8E5M2FNUZ, INFINITY), 0x80);
  EXPECT_EQ(encode(F8E5M2FNUZ, -1e-9), 0);
  EXPECT_EQ(encode(F4E2M1FN, -INFINITY), 0xf);
  EXPECT_EQ(encode(F4E2M1FN, NAN), 0x8);
  EXPECT_EQ(encode(F8E8M0FNU, 0), 0xff);
  EXPECT_EQ(encode(F8E8M0FNU, -1), 0xff);
  EXPECT_TRUE(std::isnan(decode(F8E4M3FNUZ, 0x80)));
}

TEST(FloatFormat, AgreesWithTheProcessorOnF32) {
  std::mt19937_64 random(1);
  for (int i = 0; i < 10'000; ++i) {
    const double value = std::ldexp(static_cast<double>(static_cast<int64_t>(random())),
                                    static_cast<int>(random() % 300) - 220);
    const auto rounded = static_cast<float>(value);
    ASSERT_EQ(encode(F32, value), std::bit_cast<uint32_t>(rounded));
    ASSERT_EQ(decode(F32, std::bit_cast<uint32_t>(rounded)), rounded);
  }
}

TEST(FloatFormat, SaturatesIntegers) {
  EXPECT_EQ(saturate(I4, 7.9), 7);
  EXPECT_EQ(saturate(I4, -100), -uint64_t{8});
  EXPECT_EQ(saturate(U8, -3), 0);
  EXPECT_EQ(saturate(I32, NAN), 0);
  EXPECT_EQ(saturate(I64, 0x1p63), INT64_MAX);
  EXPECT_EQ(saturate(U64, 0x1p63), uint64_t{1} << 63);
  EXPECT_EQ(saturate(U64, INFINITY), UINT64_MAX);
}

}  // namespace
}  // namespace ferrule
