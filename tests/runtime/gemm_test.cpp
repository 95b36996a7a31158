#include "runtime/cpu/gemm.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <complex>
#include <numeric>
#include <random>
#include <vector>

#include "base/calls/convolution.h"
#include "base/type.h"
#include "named.h"
#include "runtime/cpu/calls.h"

namespace ferrule::runtime::cpu {
namespace {

/// Elements are small integers, so every order of summation gives the same result.
template <typename T>
void check_product(ElementType element, Isa isa, int64_t m, int64_t n, int64_t k, std::mt19937& random) {
  const auto layout = [&](int64_t rows, int64_t columns) {
    const int64_t gap = random() % 3;
    const Strides choices[] = {{columns + gap, 1}, {columns, 1}, {1, rows + gap}, {2 * columns, 2}};
    return choices[random() % 4];
  };
  const auto matrix = [&](int64_t rows, int64_t columns, Strides strides) {
    std::vector<T> values((rows - 1) * strides.row + (columns - 1) * strides.column + 1);
    auto* parts = reinterpret_cast<decltype(std::real(T{}))*>(values.data());
    for (size_t i = 0; i < values.size() * (is_complex(element) ? 2 : 1); ++i)
      parts[i] = static_cast<int>(random() % 7) - 3;
    return values;
  };
  const GemmShape shape{
      element, m, n, k, layout(m, k), layout(k, n), layout(m, n), random() % 2 == 0, random() % 2 == 0};
  const std::vector<T> a = matrix(m, k, shape.a);
  const std::vector<T> b = matrix(k, n, shape.b);
  std::vector<T> c = matrix(m, n, shape.c);
  std::vector<T> expected = c;
  for (int64_t i = 0; i < m; ++i) {
    for (int64_t j = 0; j < n; ++j) {
      const T* x = &a[i * shape.a.row];
      const T* y = &b[j * shape.b.column];
      T sum{};
      for (int64_t p = 0; p < k; ++p) sum += x[p * shape.a.column] * y[p * shape.b.row];
      expected[i * shape.c.row + j * shape.c.column] = sum;
    }
  }
  Gemm gemm(shape, 1, isa);
  KeptWeights kept;
  gemm.pack_constant(a.data(), b.data(), kept);
  gemm.run(a.data(), b.data(), c.data());
  EXPECT_TRUE(c == expected) << to_string(element) << " " << m << "x" << n << "x" << k << " on "
                             << static_cast<int>(isa);
}

TEST(Gemm, MatchesPlainLoopsForEveryLayoutAndInstructionSet) {
  std::mt19937 random(1);
  for (const Isa isa : {Isa::Portable, Isa::Avx2, Isa::Avx512}) {
    if (isa > host_isa()) continue;
    for (int round = 0; round < 40; ++round) {
      int64_t sizes[3];
      for (int64_t& size : sizes) size = random() % 3 == 0 ? 16 * (1 + random() % 3) : 1 + random() % 36;
      if (round % 4 < 3) sizes[round % 4] = 50 + random() % 450;
      if (round % 8 == 2) sizes[random() % 2] = 1 + random() % 6;
      const auto [m, n, k] = sizes;
      check_product<float>(ElementType::F32, isa, m, n, k, random);
      check_product<double>(ElementType::F64, isa, m, n, k, random);
      if (round % 3 != 0) continue;
      check_product<std::complex<float>>(ElementType::C64, isa, m, n, k, random);
      check_product<std::complex<double>>(ElementType::C128, isa, m, n, k, random);
    }
  }
}

TEST(Gemm, ReadsALinearLayersWeightAsItLies) {
  for (const auto [m, n, k] :
       {std::array<int64_t, 3>{17, 700, 410}, {64, 1001, 403}, {100, 650, 800}, {130, 901, 300}}) {
    std::vector<float> x(m * k), weight(n * k), found(m * n);
    // Each row of x picks one column of the weight.
    const auto picked = [&](int64_t i) { return (k - 1 + 37 * i) % k; };
    for (int64_t i = 0; i < m; ++i) x[i * k + picked(i)] = 1;
    std::iota(weight.begin(), weight.end(), 1.0F);
    for (const Isa isa : {Isa::Portable, Isa::Avx2, Isa::Avx512}) {
      if (isa > host_isa()) continue;
      std::ranges::fill(found, NAN);
      Gemm({ElementType::F32, m, n, k, {k, 1}, {1, k}, {n, 1}}, 1, isa)
          .run(x.data(), weight.data(), found.data());
      int64_t wrong = 0;
      for (int64_t i = 0; i < m * n; ++i) wrong += found[i] != weight[i % n * k + picked(i / n)];
      EXPECT_EQ(wrong, 0) << m << " rows on " << static_cast<int>(isa);
    }
  }
}

/// Images of two spatial axes, in `layers` that a third runs across.
struct Convolution {
  int64_t batch, layers, height, width;
  int64_t groups, inputs, outputs;
  Dims taps{1, 3, 3};
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t padding = 1;
};

/// Checks all three kinds, each with the arrays as (source, weights, destination).
template <typename T>
void check_convolution(ElementType element, const Convolution& of, bool has_infinity, std::mt19937& random) {
  const Dims sizes{of.layers, of.height, of.width};
  const Dims strides{1, of.stride, of.stride};
  const Dims dilations{1, of.dilation, of.dilation};
  const Dims low{of.taps[0] / 2, of.padding, of.padding};
  Dims points;
  for (int axis = 0; axis < 3; ++axis)
    points.push_back(
        (sizes[axis] + 2 * low[axis] - (of.taps[axis] - 1) * dilations[axis] - 1) / strides[axis] + 1);
  const int64_t features = of.groups * of.outputs;
  const Type types[] = {{element, join(join({of.batch}, sizes), {of.groups * of.inputs})},
                        {element, join(of.taps, {of.inputs, features})},
                        {element, join(join({of.batch}, points), {features})}};
  std::vector<T> given[3];
  std::vector<T> expected[3];
  for (int i = 0; i < 3; ++i) {
    expected[i].resize(types[i].size());
    for (int64_t j = 0; j < types[i].size(); ++j) given[i].push_back(1 + random() % 4);
  }
  if (has_infinity) given[0][given[0].size() / 2] = INFINITY;
  const Dims point_strides = strides_of(points);
  const Dims tap_strides = strides_of(of.taps);
  for (int64_t point = 0; point < of.batch * product(points); ++point) {
    for (int64_t tap = 0; tap < product(of.taps); ++tap) {
      int64_t pixel = point / product(points);
      bool is_inside = true;
      for (int axis = 0; axis < 3; ++axis) {
        const int64_t at = point / point_strides[axis] % points[axis] * strides[axis] +
                           tap / tap_strides[axis] % of.taps[axis] * dilations[axis] - low[axis];
        is_inside &= at >= 0 && at < sizes[axis];
        pixel = pixel * sizes[axis] + at;
      }
      for (int64_t input = 0; is_inside && input < of.groups * of.inputs; ++input) {
        const int64_t x = pixel * of.groups * of.inputs + input;
        const int64_t w = (tap * of.inputs + input % of.inputs) * features + input / of.inputs * of.outputs;
        const int64_t y = point * features + input / of.inputs * of.outputs;
        const T source = given[0][x];
        const T* weights = &given[1][w];
        const T* destination = &given[2][y];
        T* sums[] = {&expected[0][x], &expected[1][w], &expected[2][y]};
        for (int64_t i = 0; i < of.outputs; ++i) {
          *sums[0] += weights[i] * destination[i];
          sums[1][i] += source * destination[i];
          sums[2][i] += source * weights[i];
        }
      }
    }
  }
  const std::tuple<const char*, int, int, int> kinds[] = {
      {"FORWARD", 0, 1, 2}, {"BACKWARD_DATA", 2, 1, 0}, {"BACKWARD_WEIGHTS", 0, 2, 1}};
  for (const auto& [kind, first, second, result] : kinds) {
    for (const Isa isa : {Isa::Portable, Isa::Avx2, Isa::Avx512}) {
      if (isa > host_isa()) continue;
      const CallSpec spec{.operands = {types[first], types[second]},
                          .results = {types[result]},
                          .config = {named("kind", kind), named("strides", strides),
                                     named("dilations", dilations), named("low", low), named("high", low)},
                          .constant_operands = {false, (isa == Isa::Avx2) == (element == ElementType::F32)}};
      std::vector<T> found(expected[result].size(), NAN);
      void* buffers[] = {given[first].data(), given[second].data(), found.data()};
      make_convolution(spec, isa)->run(buffers);
      EXPECT_TRUE(found == expected[result])
          << cat(kind, " of ", types[0], " and ", types[1], " on ", static_cast<int>(isa));
      if (result != 2) continue;

      CallSpec turned = spec;
      turned.operands[1].dims = join({features, of.inputs}, of.taps);
      turned.config =
          ConvolutionSpec{
              .strides = strides, .dilations = dilations, .low = low, .high = low, .has_taps_last = true}
              .config();
      std::vector<T> weights(given[1].size());
      for (size_t i = 0; i < weights.size(); ++i) {
        const int64_t taps = product(of.taps);
        weights[i] =
            given[1][(i % taps * of.inputs + i / taps % of.inputs) * features + i / taps / of.inputs];
      }
      buffers[1] = weights.data();
      std::ranges::fill(found, NAN);
      make_convolution(turned, isa)->run(buffers);
      EXPECT_TRUE(found == expected[result]) << cat(turned.operands[1], " on ", static_cast<int>(isa));
    }
  }
}

TEST(Convolution, MatchesPlainLoopsForEveryMethodAndInstructionSet) {
  const Convolution cases[] = {
      // Winograd's: with odd sizes, in three dimensions, and with weights that outgrow the cache.
      {2, 1, 21, 18, 1, 33, 40},
      {1, 3, 8, 10, 1, 24, 70, {3, 3, 3}},
      {1, 1, 8, 8, 1, 150, 136},
      // Few inputs, few outputs, groups, and one feature for each group.
      {2, 1, 3, 500, 1, 3, 20},
      {1, 1, 12, 11, 1, 40, 3, {1, 4, 4}, 2},
      {2, 1, 7, 9, 3, 5, 7, {1, 2, 3}, 2, 3, 4},
      {2, 2, 20, 15, 83, 1, 1, {2, 3, 3}, 2},
      {1, 1, 6, 6, 300, 1, 1},
      // Strides and dilations that skip most positions, no padding, and weights that outgrow the cache.
      {3, 1, 9, 14, 1, 17, 9, {1, 1, 1}, 3},
      {1, 1, 5, 6, 1, 8, 16, {1, 3, 3}, 1, 12, 12},
      {1, 1, 16, 17, 1, 128, 140, {1, 1, 1}, 1, 1, 0},
      {1, 1, 5, 5, 1, 200, 170, {1, 3, 3}, 2},
  };
  std::mt19937 random(2);
  for (const Convolution& convolution : cases) {
    check_convolution<float>(ElementType::F32, convolution, false, random);
    check_convolution<double>(ElementType::F64, convolution, false, random);
  }
  check_convolution<float>(ElementType::F32, cases[0], true, random);
}

}  // namespace
}  // namespace ferrule::runtime::cpu
