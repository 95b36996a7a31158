#include <gtest/gtest.h>

#include <cmath>
#include <random>

#include "base/calls/matmul.h"
#include "base/float_format.h"
#include "base/type.h"
#include "runtime/cpu/calls.h"
#include "runtime/float_mode.h"

namespace ferrule::runtime::cpu {
namespace {

using enum ElementType;

struct Case {
  ElementType a;
  WeightFormat format;
  int64_t batch, m, n, k;
  bool has_terms_together;
};

Tensor random_tensor(const Type& type, std::mt19937& random) {
  Tensor tensor(type);
  std::normal_distribution<double> normal;
  for (int64_t i = 0; i < type.size(); ++i)
    tensor.set_bits(i, is_float(type.element) ? encode(type.element, normal(random)) : random());
  return tensor;
}

double number_at(const Tensor& tensor, int64_t position) {
  const ElementType element = tensor.type().element;
  return is_float(element) ? decode(element, tensor.bits(position))
                           : static_cast<double>(tensor.integer(position));
}

void check(const Case& c, Isa isa, bool uses_extensions, std::mt19937& random) {
  const auto& [element, group, has_zero_points, rounding, offsets, product_rounding] = c.format;
  const bool has_offsets = offsets != WeightFormat::Offsets::None;
  const bool is_packed = bit_width(element) == 4;
  const int64_t size = c.n * c.k;
  const Dims b_strides =
      c.has_terms_together ? Dims{group ? 0 : size, 1, c.k} : Dims{group ? 0 : size, c.n, 1};
  const NarrowMatmulSpec spec{
      {c.a, {c.batch}, c.m, c.n, c.k, {{{0, {c.m * c.k, c.k, 1}}, {0, b_strides}, {0, {c.m * c.n, c.n, 1}}}}},
      c.format};
  std::vector<Tensor> arrays{
      random_tensor({c.a, {c.batch, c.m, c.k}}, random),
      random_tensor(is_packed ? Type{U8, {ceil_div(c.batch * size, 2)}} : Type{element, {c.batch * size}},
                    random)};
  for (int i = 0; group > 0 && i <= has_zero_points + has_offsets; ++i) {
    Tensor& made = arrays.emplace_back(random_tensor({F32, {c.n, c.k / group}}, random));
    for (float& x : made.elements<float>())
      x = static_cast<float>(i == 1 && has_zero_points ? std::round(3 * x)
                                                       : decode(rounding, encode(rounding, x)));
  }
  CallSpec call{.results = {{is_integer(c.a) ? I32 : F32, {c.batch, c.m, c.n}}}, .config = spec.config()};
  std::vector<void*> buffers;
  for (Tensor& array : arrays) {
    call.operands.push_back(array.type());
    buffers.push_back(array.data());
  }
  Tensor result = random_tensor(call.results[0], random);
  buffers.push_back(result.data());
  make_narrow_matmul(call, isa, uses_extensions)->run(buffers.data());

  const auto weight = [&](int64_t member, int64_t term, int64_t column) {
    const int64_t at = member * b_strides[0] + term * b_strides[1] + column * b_strides[2];
    double value = is_packed ? static_cast<double>(arrays[1].bits(at / 2) >> (at % 2 * 4) & 15)
                             : number_at(arrays[1], at);
    if (element == I4 && value >= 8) value -= 16;
    if (group == 0) return value;
    const int64_t scale = column * (c.k / group) + term / group;
    if (has_zero_points) value -= number_at(arrays[3], scale);
    value *= number_at(arrays[2], scale);
    if (offsets == WeightFormat::Offsets::Added)
      value = decode(product_rounding, encode(product_rounding, value));
    if (has_offsets) value = static_cast<float>(value + number_at(arrays.back(), scale));
    return decode(rounding, encode(rounding, value));
  };
  for (int sample = 0; sample < 60; ++sample) {
    const auto at =
        sample == 0 ? result.type().size() - 1 : static_cast<int64_t>(random() % result.type().size());
    double sum = 0;
    double total = 0;
    for (int64_t term = 0; term < c.k; ++term) {
      const double product =
          number_at(arrays[0], at / c.n * c.k + term) * weight(at / c.n / c.m, term, at % c.n);
      sum += product;
      total += std::abs(product);
    }
    ASSERT_NEAR(number_at(result, at), sum, is_integer(c.a) ? 0 : 1e-6 * total)
        << cat(call.operands, element, " in groups of ", group, " to ", rounding, " at ", at,
               ", instructions ", static_cast<int>(isa));
  }
}

TEST(NarrowMatmul, AgreesWithPlainSumsInEveryFormatAndOnEveryProcessor) {
  std::mt19937 random(1);
  const auto among = [&]<typename T>(std::initializer_list<T> options) {
    return options.begin()[random() % options.size()];
  };
  for (int round = 0; round < 800; ++round) {
    Case c{F32,
           {among({BF16, F16, F8E4M3FN, F8E5M2, I8, U8, I4, U4})},
           among({1, 1, 3}),
           among({1, 1, 2, 5, 8, 9, 31}),
           among({1, 7, 16, 65, 200}),
           among({3, 32, 72, 96, 131, 576, 1100, 1101}),
           random() % 3 > 0};
    WeightFormat& format = c.format;
    if (format.element == BF16) c.a = among({F32, BF16});
    if (format.element == I8 || format.element == U8) c.a = among({F32, I8, U8});
    if (c.a == F32 && bit_width(format.element) <= 8 && random() % 4 > 0) {
      const int64_t group = among({8, 12, 32, 96});
      format = {format.element, c.k % group == 0 ? group : c.k,
                is_integer(format.element) && random() % 2 == 0, among({F32, F32, BF16, F16})};
      using enum WeightFormat::Offsets;
      if (is_integer(format.element)) format.offsets = among({None, None, Added, Fused});
      if (format.offsets == Added) format.product_rounding = among({F32, format.rounding});
    }
    for (const Isa isa : {Isa::Portable, Isa::Avx2, Isa::Avx512}) {
      if (isa <= host_isa()) check(c, isa, round % 2 == 0, random);
    }
  }
}

/// Each column of b holds one pattern of bits, and a is all ones.
void check_patterns(ElementType element, int64_t rows, Isa isa) {
  constexpr int64_t kTerms = 4;
  const int64_t count = int64_t{1} << bit_width(element);
  const NarrowMatmulSpec spec{
      {F32, {}, rows, count, kTerms, {{{0, {kTerms, 1}}, {0, {1, kTerms}}, {0, {count, 1}}}}}, {element}};
  Tensor a({F32, {rows, kTerms}});
  Tensor b({element, {count, kTerms}});
  Tensor c({F32, {rows, count}});
  std::ranges::fill(a.elements<float>(), 1.0F);
  for (int64_t i = 0; i < count * kTerms; ++i) b.set_bits(i, i / kTerms);
  void* const buffers[] = {a.data(), b.data(), c.data()};
  make_narrow_matmul({.operands = {a.type(), b.type()}, .results = {c.type()}, .config = spec.config()}, isa,
                     false)
      ->run(buffers);
  for (int64_t bits = 0; bits < count; ++bits) {
    const double expected = kTerms * decode(element, bits);
    const double found = number_at(c, bits);
    ASSERT_TRUE(std::isnan(expected) ? std::isnan(found) : found == expected)
        << cat(element, " ", bits, " in ", rows, " rows, instructions ", static_cast<int>(isa));
  }
}

TEST(NarrowMatmul, WidensEveryPatternOfASmallFloat) {
  for (const ElementType element : {F16, F8E4M3FN, F8E5M2}) {
    for (const Isa isa : {Isa::Portable, Isa::Avx2, Isa::Avx512}) {
      if (isa > host_isa()) continue;
      for (const int64_t rows : {1, 9}) check_patterns(element, rows, isa);
    }
  }
}

TEST(NarrowMatmul, KeepsDenormalsWhereTheProgramDoes) {
  constexpr int64_t kSide = 32;
  const NarrowMatmulSpec spec{
      {BF16, {}, kSide, kSide, kSide, {{{0, {kSide, 1}}, {0, {kSide, 1}}, {0, {kSide, 1}}}}}, {BF16}};
  const Type halves{BF16, {kSide, kSide}};
  const CallPointer call = make_narrow_matmul(
      {.operands = {halves, halves}, .results = {halves.with_element(F32)}, .config = spec.config()});
  const ScopedFloatMode mode(kIeeeFloatMode);
  for (const auto& [left, right] : {std::pair(0x1p-130, 1.0), std::pair(0x1p-20, 0x1p-115)}) {
    Tensor a(halves);
    Tensor b(halves);
    Tensor c(halves.with_element(F32));
    a.set_bits(0, encode(BF16, left));
    b.set_bits(0, encode(BF16, right));
    void* const buffers[] = {a.data(), b.data(), c.data()};
    call->run(buffers);
    EXPECT_EQ(c.elements<float>()[0], left * right);
  }
}

TEST(NarrowMatmul, RefusesScalesThatDoNotFit) {
  const NarrowMatmulSpec spec{{F32, {}, 1, 4, 64, {{{0, {64, 1}}, {0, {1, 64}}, {0, {4, 1}}}}}, {I4, 32}};
  CallSpec call{.operands = {{F32, {64}}, {U8, {4, 32}}, {F32, {4, 2}}},
                .results = {{F32, {4}}},
                .config = spec.config()};
  EXPECT_NO_THROW(make_narrow_matmul(call));
  for (const auto& [position, type] :
       {std::pair(2, Type{F32, {4, 1}}), {1, Type{U8, {4, 31}}}, {1, Type{I4, {4, 64}}}}) {
    CallSpec wrong = call;
    wrong.operands[position] = type;
    EXPECT_THROW(make_narrow_matmul(wrong), Error);
  }
}

}  // namespace
}  // namespace ferrule::runtime::cpu
