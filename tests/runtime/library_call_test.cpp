// What the calls refuse, and what no graph op reaches. tests/passes/library_test.cpp compares the rest with
// the reference evaluator, and tests/python/test_linalg.py runs every LAPACK target.
#include "runtime/library_call.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <random>

#include "base/calls/joint.h"
#include "base/error.h"
#include "named.h"

namespace ferrule::runtime {
namespace {

Type f32(Dims dims) { return {ElementType::F32, std::move(dims)}; }
Type f64(Dims dims) { return {ElementType::F64, std::move(dims)}; }
Type c64(Dims dims) { return {ElementType::C64, std::move(dims)}; }
Type i32(Dims dims) { return {ElementType::I32, std::move(dims)}; }
Type u32(Dims dims) { return {ElementType::U32, std::move(dims)}; }
Tensor letter(char code) { return {{ElementType::U8, {}}, &code}; }

std::vector<CallSpec> valid_specs() {
  const Type square = f32({2, 3, 3});
  const Type vector = f32({2, 3});
  const Type info = i32({2});
  const NamedAttribute lower = named("uplo", letter('L'));
  return {
      {"ferrule.matmul",
       {f32({2, 4}), f32({4, 3})},
       {f32({2, 3})},
       {named("sizes", Dims{2, 3, 4}), named("a_strides", Dims{4, 1}), named("b_strides", Dims{3, 1}),
        named("c_strides", Dims{3, 1})}},
      {"ferrule.convolution",
       {f32({1, 8, 4}), f32({3, 4, 5})},
       {f32({1, 8, 5})},
       {named("kind", "FORWARD"), named("strides", Dims{1}), named("dilations", Dims{1}),
        named("low", Dims{1}), named("high", Dims{1})}},
      {"ferrule.argsort", {u32({2, 3})}, {i32({2, 3})}},
      {"ferrule.sort", {u32({2, 3}), vector}, {vector}},
      {"ferrule.scatter", {f32({5, 3}), i32({2}), vector}, {f32({5, 3})}, {named("kind", "ADD")}},
      {"ferrule.joint", {square}, {square, vector}, JointSpec{{{"lapack_sgeqrf_ffi", {}, 1, 2}}}.config()},
      {"ferrule.fft", {f32({2, 8})}, {c64({2, 5})}, {named("kind", "RFFT"), named("lengths", Dims{8})}},
      {"lapack_spotrf_ffi", {square}, {square, info}, {lower}},
      {"lapack_sgetrf_ffi", {square}, {square, i32({2, 3}), info}},
      {"lapack_strsm_ffi",
       {square, square},
       {square},
       {lower, named("side", letter('L')), named("trans_x", letter('N')), named("diag", letter('N'))}},
      {"lapack_sgtsv_ffi", {vector, vector, vector, square}, {vector, vector, vector, square, info}},
      {"tridiagonal_solve_perturbed_ffi", {vector, vector, vector, square}, {square}},
      {"lapack_sgeqrf_ffi", {square}, {square, vector}},
      {"lapack_sgeqp3_ffi", {square, i32({2, 3})}, {square, i32({2, 3}), vector}},
      {"lapack_sorgqr_ffi", {square, vector}, {square}},
      {"lapack_sormqr_ffi",
       {square, vector, square},
       {square},
       {named("left", int64_t{1}), named("transpose", int64_t{0})}},
      {"lapack_sgehrd_ffi",
       {square},
       {square, f32({2, 2}), info},
       {named("low", int64_t{1}), named("high", int64_t{3})}},
      {"lapack_ssytrd_ffi", {square}, {square, vector, f32({2, 2}), f32({2, 2}), info}, {lower}},
      {"lapack_ssyevd_ffi", {square}, {square, vector, info}, {lower, named("mode", letter('V'))}},
      {"lapack_sgeev_ffi",
       {square},
       {vector, vector, c64({2, 3, 3}), c64({2, 3, 3}), info},
       {named("compute_left", letter('V')), named("compute_right", letter('V'))}},
      {"lapack_sgees_ffi",
       {square},
       {square, square, vector, vector, info, info},
       {named("mode", letter('V')), named("sort", letter('N'))}},
      {"lapack_sgesdd_ffi", {square}, {square, vector, square, square, info}, {named("mode", letter('A'))}},
      {"lapack_sgesvd_ffi", {square}, {square, vector, square, square, info}, {named("mode", letter('S'))}},
  };
}

std::vector<Tensor> run(const CallSpec& spec, std::vector<Tensor> tensors) {
  for (const Type& type : spec.results) tensors.emplace_back(type);
  std::vector<void*> buffers;
  for (Tensor& tensor : tensors) buffers.push_back(tensor.data());
  make_library_call(spec)->run(buffers.data());
  return {tensors.begin() + spec.operands.size(), tensors.end()};
}

void expect_refused(const CallSpec& spec, const std::string& change) {
  try {
    make_library_call(spec);
    ADD_FAILURE() << spec.target << " accepts " << change;
  } catch (const Error& error) {
    EXPECT_EQ(error.code(), Code::InvalidArgument) << error.what();
    EXPECT_TRUE(std::string(error.what()).starts_with("custom_call at model.py:3: " + spec.target))
        << error.what();
  }
}

TEST(LibraryCall, LeavesOtherTargets) {
  for (const char* target :
       {"", "my_kernel", "ferrule.other", "lapack_ffi", "lapack_xgetrf_ffi", "lapack_sother_ffi"}) {
    EXPECT_EQ(make_library_call({target}), nullptr) << target;
  }
}

TEST(LibraryCall, RefusesEveryDamagedSpec) {
  for (CallSpec valid : valid_specs()) {
    valid.description = "custom_call at model.py:3";
    ASSERT_NE(make_library_call(valid), nullptr) << valid.target;
    for (const auto list : {&CallSpec::operands, &CallSpec::results}) {
      for (size_t i = 0; i < (valid.*list).size(); ++i) {
        const Type& type = (valid.*list)[i];
        CallSpec spec = valid;
        Dims shorter = type.dims;
        --shorter[0];
        for (const Type& other :
             {type.with_element(ElementType::I8), type.with_dims({}), type.with_dims(shorter)}) {
          (spec.*list)[i] = other;
          expect_refused(spec, cat(other, " for ", type));
        }
        (spec.*list).resize(i);
        expect_refused(spec, "too few buffers");
      }
    }
    for (const NamedAttribute& setting : valid.config.entries()) {
      CallSpec spec = valid;
      spec.config.erase(AttributeName(setting.name));
      expect_refused(spec, "no " + setting.name);
      for (const Attributes::Value& value :
           {Attributes::Value("?"), Attributes::Value(Dims{-1}), Attributes::Value(Dims{1LL << 62, 1})}) {
        spec.config.set(named(setting.name, value));
        expect_refused(spec, "a bad " + setting.name);
      }
    }
  }
}

TEST(LibraryCall, EndsQuietlyOnInputThatIsNotFinite) {
  for (const CallSpec& spec : valid_specs()) {
    for (const float value : {NAN, INFINITY}) {
      std::vector<Tensor> operands;
      for (const Type& type : spec.operands) {
        Tensor& tensor = operands.emplace_back(type);
        if (is_float(type.element)) std::fill_n(reinterpret_cast<float*>(tensor.data()), type.size(), value);
      }
      testing::internal::CaptureStdout();
      const std::vector<Tensor> results = run(spec, operands);
      EXPECT_EQ(testing::internal::GetCapturedStdout(), "") << spec.target;
      for (const char* iterative : {"syevd", "geev", "gees", "gesdd", "gesvd"}) {
        if (spec.target == cat("lapack_s", iterative, "_ffi")) EXPECT_LT(results.back().integer(0), 0);
      }
    }
  }
}

/// Covers the small, the plain and the blocked algorithm.
TEST(LibraryCall, LuMatchesPlainElimination) {
  std::mt19937 random(2);
  for (const Dims& sizes :
       {Dims{11, 4, 4}, {9, 2, 2}, {9, 3, 3}, {3, 8, 5}, {5, 2, 7}, {2, 30, 20}, {1, 390, 400}}) {
    const int64_t batch = sizes[0];
    const int64_t m = sizes[1];
    const int64_t n = sizes[2];
    const int64_t steps = std::min(m, n);
    const CallSpec spec{
        "lapack_dgetrf_ffi", {f64({batch, m, n})}, {f64({batch, m, n}), i32({batch, steps}), i32({batch})}};
    Tensor input(spec.operands[0]);
    auto* a = reinterpret_cast<double*>(input.data());
    std::generate_n(a, batch * m * n, [&] { return std::normal_distribution()(random); });
    // A column of zeros makes the first matrix singular.
    std::fill_n(a + m, m, 0);
    const std::vector<Tensor> results = run(spec, {input});
    const auto* found = reinterpret_cast<const double*>(results[0].data());
    for (int64_t item = 0; item < batch; ++item, a += m * n, found += m * n) {
      for (int64_t j = 0; j < steps; ++j) {
        double* column = a + j * m;
        const int64_t pivot =
            std::ranges::max_element(column + j, column + m, {}, [](double x) { return std::abs(x); }) -
            column;
        ASSERT_EQ(results[1].integer(item * steps + j), pivot + 1);
        for (int64_t k = 0; k < n; ++k) std::swap(a[k * m + j], a[k * m + pivot]);
        for (int64_t i = j + 1; i < m && column[j] != 0; ++i) column[i] /= column[j];
        for (int64_t k = j + 1; k < n; ++k) {
          for (int64_t i = j + 1; i < m; ++i) a[k * m + i] -= column[i] * a[k * m + j];
        }
      }
      EXPECT_EQ(results[2].integer(item), item == 0 ? 2 : 0);
      EXPECT_TRUE(std::equal(a, a + m * n, found, [](double x, double y) { return std::abs(x - y) < 1e-9; }));
    }
  }
}

}  // namespace
}  // namespace ferrule::runtime
