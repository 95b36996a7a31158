#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <numbers>
#include <random>

#include "kernel/dag_interpreter.h"
#include "kernel/math/real.h"

namespace ferrule::kernel::math {
namespace {

using Long = long double;
using Build = Expr (*)(Expr, Expr);

/// A function of up to two arguments, built for one type and target.
class Function {
 public:
  Function(Build build, Scalar type, Target target) : dag_(target), type_(type) {
    const Expr x(dag_, dag_.parameter(type, 0));
    result_ = build(x, Expr(dag_, dag_.parameter(type, 1))).id();
  }

  double operator()(double x, double y = 0) const {
    return real_value(type_, interpret(dag_, {bits(x), bits(y)})[result_]);
  }
  bool is_f32() const { return type_ == Scalar::F32; }
  bool keeps_denormals() const { return dag_.target().keeps_denormals; }
  double max() const { return is_f32() ? 0x1.fffffep127 : 0x1.fffffffffffffp1023; }
  double min() const { return is_f32() ? 0x1p-126 : 0x1p-1022; }
  /// The nearest value that programs see.
  double round(Long x) const {
    const double rounded = is_f32() ? static_cast<float>(x) : static_cast<double>(x);
    return std::fabs(rounded) < min() && !keeps_denormals() ? std::copysign(0, rounded) : rounded;
  }

  /// In units in the last place. Infinities, NaNs and signs must be right, and a denormal may be zero where
  /// the target flushes them.
  double error(double actual, Long exact) const {
    if (std::isnan(exact) || std::isnan(actual))
      return std::isnan(exact) && std::isnan(actual) ? 0 : kInfinity;
    if (std::signbit(actual) != std::signbit(exact)) return kInfinity;
    if (actual == round(exact) || (actual == 0 && !keeps_denormals() && std::fabs(exact) < min() * 1.000001L))
      return 0;
    if (exact == 0) return kInfinity;
    return static_cast<double>(
        std::ldexp(std::fabs(actual - exact),
                   (is_f32() ? 23 : 52) -
                       std::ilogb(keeps_denormals() ? std::max<Long>(std::fabs(exact), min()) : exact)));
  }

 private:
  uint64_t bits(double x) const { return is_f32() ? bits_of(static_cast<float>(x)) : bits_of(x); }

  Dag dag_;
  Scalar type_;
  NodeId result_;
};

template <typename Check>
void for_each_variant(Build build, Check check) {
  for (const Scalar type : {Scalar::F32, Scalar::F64}) {
    for (const Target& target : kTestTargets) {
      SCOPED_TRACE(std::string(to_string(type)) + (target.has_fma ? " with FMA" : " without FMA"));
      check(Function(build, type, target));
    }
  }
}

std::vector<double> special_values(const Function& f) {
  std::vector<double> values{kNan};
  for (const double x : {0.0,
                         f.min(),
                         1e-20,
                         0.5,
                         1 - 0x1p-24,
                         1 - 0x1p-53,
                         1.0,
                         1.5,
                         2.0,
                         3.0,
                         10.0,
                         87.33654,
                         87.33655,
                         88.72283,
                         88.72284,
                         89.415985,
                         89.41599,
                         128.0,
                         708.3964185322641,
                         708.3964185322642,
                         709.782712893384,
                         709.7827128933841,
                         710.4758600739439,
                         710.475860073944,
                         1024.0,
                         0x1p23 + 1,
                         0x1p52 + 1,
                         1e30,
                         f.max(),
                         kInfinity}) {
    values.insert(values.end(), {f.round(x), f.round(-x)});
  }
  return values;
}

/// Draws from all magnitudes, from ordinary ranges, and from around 1 and the multiples of pi / 2.
double draw(std::mt19937_64& random, const Function& f) {
  const auto uniform = [&] { return static_cast<double>(static_cast<int64_t>(random())) * 0x1p-63; };
  const double u = uniform();
  switch (random() % 8) {
    case 0: return f.round(std::copysign(std::exp2(uniform() * (f.is_f32() ? 127 : 1023)), u));
    case 1: return f.round(u * std::exp2(uniform() * 42));
    case 2: return f.round(u * (f.is_f32() ? 90 : 720));
    case 3: return f.round(1 + u * std::exp2(uniform() * 12 - 12));
    case 4: return f.round(std::round(std::exp2(u * 12 + 12)) * std::numbers::pi_v<Long> / 2);
    case 5: return f.round(u * 10);
    default: return f.round(u * 2);
  }
}

/// Sums the differences from the terms at the positive root, so that it is accurate beside that.
Long exact_digamma(Long x) {
  constexpr Long kPi = std::numbers::pi_v<Long>;
  if (x == 0) return -1 / x;
  if (x < 0)
    return x > std::floor(x) ? exact_digamma(1 - x) - kPi / std::tan(kPi * (x - std::round(x))) : kNan;
  if (std::isinf(x)) return x;
  constexpr Long kRoot = 0x1.762d86356be3fp+0;
  const Long distance = x - kRoot - 9.549995429965697715184e-17L;
  constexpr int kTerms = 64;
  const auto tail = [](Long y) {
    const Long z = 1 / (y * y);
    return z * (1 / 12.0L - z * (1 / 120.0L - z * (1 / 252.0L - z / 240)));
  };
  Long sum = 0.5L / (x + kTerms) / (kRoot + kTerms);
  for (int k = kTerms; k-- > 0;) sum += 1 / (x + k) / (kRoot + k);
  return distance * sum + std::log1p(distance / (kRoot + kTerms)) + (tail(kRoot + kTerms) - tail(x + kTerms));
}

struct Case {
  const char* name;
  Build build;
  Long (*exact)(Long, Long);
  /// As in docs/numerics.md.
  double bound;
  bool is_binary = false;
  /// Whether at a negative x the error is in the last place of |f(x)| + |f(1 - x)| + 1.
  bool reflects = false;

  double error(const Function& f, double x, double y) const {
    const Long wanted = exact(x, y);
    const double actual = f(x, y);
    if (!reflects || x >= 0 || !std::isfinite(f.round(wanted)) || !std::isfinite(actual))
      return f.error(actual, wanted);
    const Long size = std::fabs(wanted) + std::fabs(exact(1 - Long{x}, y)) + 1;
    return static_cast<double>(
        std::ldexp(std::fabs(actual - wanted), (f.is_f32() ? 23 : 52) - std::ilogb(size)));
  }
};

#define UNARY(f) #f, [](Expr x, Expr) { return f(x); }, [](Long x, Long) { return std::f(x); }

const Case kCases[] = {
    {UNARY(exp), 1.5},
    {UNARY(exp2), 1.5},
    {UNARY(log2), 3},
    {UNARY(expm1), 2.5},
    {UNARY(log), 2},
    {UNARY(log1p), 2},
    {UNARY(sinh), 3},
    {UNARY(cosh), 2},
    {UNARY(tanh), 3},
    {UNARY(lgamma), 5, false, true},
    {"digamma", [](Expr x, Expr) { return digamma(x); }, [](Long x, Long) { return exact_digamma(x); }, 5,
     false, true},
    {UNARY(erf), 2},
    {UNARY(sin), 2.5},
    {UNARY(cos), 2.5},
    {UNARY(tan), 4},
    {UNARY(cbrt), 1},
    {"logistic", [](Expr x, Expr) { return logistic(x); },
     [](Long x, Long) { return 1 / (1 + std::exp(-x)); }, 3},
    {"rsqrt", [](Expr x, Expr) { return rsqrt(x); }, [](Long x, Long) { return 1 / std::sqrt(x); }, 1.5},
    {"round_away", [](Expr x, Expr) { return round_away(x); }, [](Long x, Long) { return std::round(x); }, 0},
    {"atan2", atan2, [](Long y, Long x) { return std::atan2(y, x); }, 3, true},
    {"pow", pow, [](Long x, Long y) { return std::pow(x, y); }, 1.5, true},
    {"remainder", remainder, [](Long x, Long y) { return std::fmod(x, y); }, 0, true},
};

/// FERRULE_TEST_SAMPLES asks for a longer run.
int sample_count() {
  const char* text = std::getenv("FERRULE_TEST_SAMPLES");
  return text != nullptr ? std::stoi(text) : 4000;
}

class MathAccuracy : public testing::TestWithParam<Case> {};

TEST_P(MathAccuracy, StaysWithinItsBound) {
  const Case& c = GetParam();
  for_each_variant(c.build, [&](const Function& f) {
    std::array<double, 3> worst{};
    const auto check = [&](double x, double y) { worst = std::max(worst, {c.error(f, x, y), x, y}); };
    for (const double x : special_values(f)) {
      for (const double y : c.is_binary ? special_values(f) : std::vector{0.0}) check(x, y);
    }
    std::mt19937_64 random(1);
    for (int i = sample_count(); i > 0; --i) {
      const double x = draw(random, f);
      check(x, draw(random, f));
    }
    EXPECT_LE(worst[0], c.bound) << "at " << testing::PrintToString(worst[1]) << ", "
                                 << testing::PrintToString(worst[2]);
  });
}

TEST_P(MathAccuracy, StaysWithinItsBoundWithDenormals) {
  const Case& c = GetParam();
  for (const Scalar type : {Scalar::F32, Scalar::F64}) {
    for (const Target& target : kDenormalTargets) {
      const Function f(c.build, type, target);
      std::array<double, 3> worst{};
      const auto check = [&](double x, double y) {
        // PyTorch's sigmoid too is zero from where exp(-x) overflows.
        if (c.name == std::string_view("logistic") && x < -std::log(f.max())) return;
        worst = std::max(worst, {c.error(f, x, y), x, y});
      };
      for (const double x : special_values(f)) check(x, x);
      std::mt19937_64 random(3);
      for (int i = sample_count() / 8; i > 0; --i) {
        // From below the smallest denormal to a little above the largest.
        const double depth = std::uniform_real_distribution<>(f.is_f32() ? -26 : -55, 2)(random);
        const double tiny = f.round((i % 4 == 0 ? -f.min() : f.min()) * std::exp2(Long{depth}));
        const double power = std::log2(f.min()) + depth;
        const double other = draw(random, f);
        for (const auto& [x, y] : {std::pair{tiny, other},
                                   {other, tiny},
                                   {f.round(power * std::numbers::ln2), other},
                                   {f.round(power), other},
                                   {2.5, f.round(power / std::log2(2.5))}})
          check(x, y);
      }
      EXPECT_LE(worst[0], c.bound) << to_string(type) << " at " << testing::PrintToString(worst[1]) << ", "
                                   << testing::PrintToString(worst[2]);
    }
  }
}

INSTANTIATE_TEST_SUITE_P(, MathAccuracy, testing::ValuesIn(kCases),
                         [](const auto& info) { return info.param.name; });

Build builder(std::string_view name) { return std::ranges::find(kCases, name, &Case::name)->build; }

TEST(Math, OddFunctionsAreExactlyOdd) {
  for (const char* name : {"sinh", "tanh", "erf", "sin", "tan", "cbrt", "round_away"}) {
    for_each_variant(builder(name), [&](const Function& f) {
      std::mt19937_64 random(2);
      for (int i = 0; i < 300; ++i) {
        const double x = draw(random, f);
        ASSERT_EQ(bits_of(f(-x)), bits_of(-f(x))) << name << " of " << x;
      }
    });
  }
}

TEST(Math, FamiliarValuesAreExact) {
  const std::tuple<const char*, double, double> values[] = {{"exp", 0, 1},
                                                            {"exp2", -126, 0x1p-126},
                                                            {"log2", 0x1p29, 29},
                                                            {"log", 1, 0},
                                                            {"log", 2, std::numbers::ln2},
                                                            {"cos", 0, 1},
                                                            {"cos", std::numbers::pi, -1},
                                                            {"sin", std::numbers::pi / 2, 1},
                                                            {"logistic", 0, 0.5},
                                                            {"logistic", 40, 1},
                                                            {"tanh", 20, 1},
                                                            {"erf", 6, 1},
                                                            {"cosh", 0, 1},
                                                            {"lgamma", 1, 0},
                                                            {"lgamma", 2, 0},
                                                            {"expm1", -40, -1},
                                                            {"rsqrt", 0.25, 2}};
  for (const auto& [name, x, expected] : values) {
    for_each_variant(builder(name),
                     [&](const Function& f) { EXPECT_EQ(f(x), f.round(expected)) << name << " of " << x; });
  }
}

TEST(Math, SaturatingFunctionsNeverPassOne) {
  for (const char* name : {"tanh", "erf", "logistic"}) {
    for_each_variant(builder(name), [&](const Function& f) {
      for (int i = 0; i < 2000; ++i) ASSERT_LE(f(3 + i * 0.01), 1) << name << " of " << 3 + i * 0.01;
    });
  }
}

TEST(Math, RootsOfCubesAreExact) {
  for_each_variant(builder("cbrt"), [](const Function& f) {
    for (int n = 1; n < 256; ++n) ASSERT_EQ(f(n * n * n), n);
  });
}

TEST(Math, PowersOfIntegersAreExact) {
  for_each_variant(pow, [](const Function& f) {
    for (int base = -100; base <= 100; ++base) {
      Long power = 1;
      for (int exponent = 0; exponent < 60 && f.round(power) == power; ++exponent) {
        ASSERT_EQ(f(base, exponent), power) << base << "^" << exponent;
        power *= base;
      }
    }
  });
}

TEST(Math, PowStaysAccurateUpToOverflow) {
  for_each_variant(pow, [](const Function& f) {
    for (int i = 0; i < 1000; ++i) {
      const double x = f.round(0.5 + (i + 0.5) / 666);
      const double y = f.round(std::log(i % 2 == 0 ? f.max() : f.min()) * 0.99 / std::log(x));
      ASSERT_LE(f.error(f(x, y), std::pow(Long{x}, Long{y})), 1.5) << x << "^" << y;
    }
  });
}

}  // namespace
}  // namespace ferrule::kernel::math
