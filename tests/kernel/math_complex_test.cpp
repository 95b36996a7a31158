#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <complex>
#include <random>

#include "kernel/dag_interpreter.h"
#include "kernel/math/complex.h"

namespace ferrule::kernel::math {
namespace {

using Long = long double;
using Exact = std::complex<Long>;
using Build = Complex (*)(Complex, Complex);

/// A function of up to two arguments, built for one type and target.
class Function {
 public:
  Function(Build build, Scalar type, Target target)
      : dag_(target), type_(type), result_(build(parameter(0), parameter(2))) {}

  Exact operator()(Exact z, Exact w) const {
    const auto values = interpret(dag_, {bits(z.real()), bits(z.imag()), bits(w.real()), bits(w.imag())});
    return {real_value(type_, values[result_.real.id()]), real_value(type_, values[result_.imag.id()])};
  }
  Long round(Long x) const { return real_value(type_, bits(x)); }
  Long min() const { return result_.real.min_normal(); }
  Long max() const { return result_.real.pick(0x1.fffffep127, 0x1.fffffffffffffp1023); }

  /// The larger error of the parts, in units of epsilon times the magnitude. Parts that overflow must be
  /// infinite, and flushed ones may be zero.
  double error(Exact actual, Exact exact) const {
    const Long unit = std::ldexp(std::abs(exact), -result_.real.mantissa_bits());
    const auto part = [&](Long a, Long e) {
      if (a == round(e) || std::fabs(a - e) <= 2 * min()) return 0.0;
      return std::isfinite(a) ? static_cast<double>(std::fabs(a - e) / unit) : kInfinity;
    };
    return std::max(part(actual.real(), exact.real()), part(actual.imag(), exact.imag()));
  }

 private:
  Complex parameter(int first) {
    return {{dag_, dag_.parameter(type_, first)}, {dag_, dag_.parameter(type_, first + 1)}};
  }
  uint64_t bits(Long x) const {
    return type_ == Scalar::F32 ? bits_of(static_cast<float>(x)) : bits_of(static_cast<double>(x));
  }

  Dag dag_;
  Scalar type_;
  Complex result_;
};

Exact exact_expm1(Exact z, Exact) {
  return std::abs(z) < 1 ? 2.0L * std::exp(z / 2.0L) * std::sinh(z / 2.0L) : std::exp(z) - 1.0L;
}
Exact exact_log1p(Exact z, Exact) {
  return std::abs(z) < 0.5 ? 2.0L * std::atanh(z / (z + 2.0L)) : std::log(z + 1.0L);
}

struct Case {
  const char* name;
  Build build;
  Exact (*exact)(Exact, Exact);
  /// As in docs/numerics.md.
  double bound;
};

#define UNARY(f) #f, [](Complex z, Complex) { return f(z); }, [](Exact z, Exact) { return std::f(z); }

const Case kCases[] = {
    {UNARY(sqrt), 2},
    {UNARY(exp), 3},
    {UNARY(log), 3},
    {UNARY(sin), 3},
    {UNARY(cos), 3},
    {UNARY(tan), 5},
    {UNARY(tanh), 5},
    {"abs", [](Complex z, Complex) { return Complex{abs(z), z.real.constant(0)}; },
     [](Exact z, Exact) { return Exact(std::abs(z)); }, 2},
    {"sign", [](Complex z, Complex) { return sign(z); },
     [](Exact z, Exact) { return z == 0.0L ? z : z / std::abs(z); }, 2},
    {"rsqrt", [](Complex z, Complex) { return rsqrt(z); }, [](Exact z, Exact) { return 1.0L / std::sqrt(z); },
     3},
    {"cbrt", [](Complex z, Complex) { return cbrt(z); },
     [](Exact z, Exact) { return std::polar(std::cbrt(std::abs(z)), std::arg(z) / 3); }, 3},
    {"expm1", [](Complex z, Complex) { return expm1(z); }, exact_expm1, 3},
    {"log1p", [](Complex z, Complex) { return log1p(z); }, exact_log1p, 3},
    {"divide", [](Complex z, Complex w) { return z / w; }, [](Exact z, Exact w) { return z / w; }, 3},
};

/// Draws from all magnitudes, from the axes, and from around the unit circle and the edge of overflow.
Exact draw(std::mt19937_64& random, const Function& f) {
  const auto uniform = [&] { return static_cast<Long>(static_cast<int64_t>(random())) * 0x1p-63; };
  const auto part = [&] {
    const Long edges[] = {0, f.min(), 1, f.max()};
    const Long u = uniform();
    switch (random() % 5) {
      case 0: return std::copysign(edges[random() % 4], u);
      case 1: return std::copysign(std::pow(f.min(), uniform()), u);
      case 2: return u * 1.2L * std::log(f.max());
      default: return u * 3;
    }
  };
  const Exact z =
      random() % 8 == 0 ? std::polar(1.0L, 4 * uniform()) - Long(random() % 2) : Exact{part(), part()};
  return {f.round(z.real()), f.round(z.imag())};
}

template <typename Check>
void for_each_variant(Build build, Check check) {
  for (const Scalar type : {Scalar::F32, Scalar::F64}) {
    for (const Target& target : kTestTargets) {
      SCOPED_TRACE(std::string(to_string(type)) + (target.has_fma ? " with FMA" : " without FMA"));
      check(Function(build, type, target));
    }
  }
}

class ComplexAccuracy : public testing::TestWithParam<Case> {};

TEST_P(ComplexAccuracy, StaysWithinItsBound) {
  const Case& c = GetParam();
  for_each_variant(c.build, [&](const Function& f) {
    std::mt19937_64 random(1);
    for (int i = 0; i < 1500; ++i) {
      const Exact z = draw(random, f);
      const Exact w = draw(random, f);
      const Exact exact = c.exact(z, w);
      if (!std::isfinite(std::abs(exact))) continue;
      ASSERT_LE(f.error(f(z, w), exact), c.bound)
          << z << " and " << w << " give " << f(z, w) << ", not " << exact;
    }
  });
}

INSTANTIATE_TEST_SUITE_P(, ComplexAccuracy, testing::ValuesIn(kCases),
                         [](const auto& info) { return info.param.name; });

TEST(ComplexMath, LimitsFollowXla) {
  constexpr double inf = kInfinity;
  const Long pi = std::acos(-1.0L);
  const std::tuple<std::string_view, Exact, Exact, Exact> limits[] = {
      {"abs", {kNan, -inf}, {}, {inf, 0}},      {"sqrt", {-inf, 2}, {}, {0, inf}},
      {"sqrt", {2, -inf}, {}, {inf, -inf}},     {"rsqrt", {inf, 2}, {}, {0, 0}},
      {"exp", {inf, 0}, {}, {inf, 0}},          {"exp", {inf, 2}, {}, {-inf, inf}},
      {"expm1", {-inf, 2}, {}, {-1, 0}},        {"log", {-0.0, -0.0}, {}, {-inf, -pi}},
      {"log1p", {inf, inf}, {}, {inf, pi / 4}}, {"sin", {0, inf}, {}, {0, inf}},
      {"cos", {2, inf}, {}, {-inf, -inf}},      {"tan", {inf, inf}, {}, {0, 1}},
      {"tanh", {-inf, 2}, {}, {-1, 0}},         {"divide", {1, -2}, {0, 0}, {inf, -inf}},
      {"divide", {1, 2}, {inf, inf}, {0, 0}},   {"divide", {inf, inf}, {2, 0}, {inf, inf}}};
  for (const auto& [name, z, w, expected] : limits) {
    for_each_variant(std::ranges::find(kCases, name, &Case::name)->build, [&](const Function& f) {
      EXPECT_EQ(f(z, w), Exact(f.round(expected.real()), f.round(expected.imag()))) << name << " of " << z;
    });
  }
}

}  // namespace
}  // namespace ferrule::kernel::math
