#include "runtime/cpu/gemm.h"

#include <gtest/gtest.h>

#include <complex>
#include <random>
#include <vector>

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
  gemm.pack_constant(a.data(), b.data());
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
      const auto [m, n, k] = sizes;
      check_product<float>(ElementType::F32, isa, m, n, k, random);
      check_product<double>(ElementType::F64, isa, m, n, k, random);
      if (round % 3 != 0) continue;
      check_product<std::complex<float>>(ElementType::C64, isa, m, n, k, random);
      check_product<std::complex<double>>(ElementType::C128, isa, m, n, k, random);
    }
  }
}

}  // namespace
}  // namespace ferrule::runtime::cpu
