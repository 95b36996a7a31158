#include "base/calls/family.h"

#include <algorithm>

#include "base/calls/attention.h"
#include "base/calls/convolution.h"
#include "base/calls/joint.h"
#include "base/calls/matmul.h"
#include "base/calls/scatter.h"
#include "base/calls/simple.h"

namespace ferrule {
namespace {

// NOLINTNEXTLINE(performance-enum-size)
enum Family : size_t {
#define X(name) name,
  FERRULE_CALL_FAMILIES(X)
#undef X
};

/// In the order of LAPACK's letters, and of each routine's families.
constexpr ElementType kLapackElements[] = {ElementType::F32, ElementType::F64, ElementType::C64,
                                           ElementType::C128};

// clang-format off
constexpr std::pair<std::string_view, Family> kTargets[] = {
    {MatmulSpec::kTarget, matmul}, {NarrowMatmulSpec::kTarget, narrow_matmul},
    {ConvolutionSpec::kTarget, convolution}, {AttentionSpec::kTarget, attention}, {kArgsortTarget, argsort},
    {kSortTarget, sort}, {FftSpec::kTarget, fft}, {ScatterSpec::kTarget, scatter}, {JointSpec::kTarget, joint},
    {kRngSeedTarget, rng_seed}};
constexpr std::pair<std::string_view, Family> kRoutines[] = {
    {"trsm", factorisation_f32}, {"potrf", factorisation_f32}, {"getrf", factorisation_f32},
    {"gtsv", factorisation_f32}, {"gtsv_perturbed", factorisation_f32},
    {"geqrf", orthogonal_f32}, {"geqp3", orthogonal_f32}, {"orgqr", orthogonal_f32}, {"ormqr", orthogonal_f32},
    {"gehrd", orthogonal_f32}, {"sytrd", orthogonal_f32},
    {"syevd", spectral_f32}, {"geev", spectral_f32}, {"gees", spectral_f32}, {"gesdd", spectral_f32},
    {"gesvd", spectral_f32}};
// clang-format on

}  // namespace

std::optional<size_t> family_of(const CallSpec& spec) {
  for (const auto& [target, family] : kTargets) {
    if (spec.target == target) return family;
  }
  const std::optional<LapackRoutine> routine = LapackRoutine::read(spec);
  for (const auto& [name, first] : kRoutines) {
    if (routine && routine->name == name)
      return first + (std::ranges::find(kLapackElements, routine->element) - kLapackElements);
  }
  return std::nullopt;
}

std::optional<LapackRoutine> LapackRoutine::read(const CallSpec& spec) {
  const std::string_view target = spec.target;
  if (target == "tridiagonal_solve_perturbed_ffi") {
    require_counts(spec, 4, 1);
    const ElementType element = spec.results[0].element;
    require(std::ranges::count(kLapackElements, element) > 0, "expected f32, f64, c64 or c128, found ",
            element);
    return LapackRoutine{"gtsv_perturbed", element};
  }
  constexpr std::string_view kPrefix = "lapack_";
  constexpr std::string_view kSuffix = "_ffi";
  if (!target.starts_with(kPrefix) || !target.ends_with(kSuffix) || target.size() < 16) return std::nullopt;
  const size_t letter = std::string_view("sdcz").find(target[kPrefix.size()]);
  if (letter == std::string_view::npos) return std::nullopt;
  std::string name(target.substr(kPrefix.size() + 1, target.size() - kPrefix.size() - 1 - kSuffix.size()));
  if (is_complex(kLapackElements[letter])) {
    if (name.starts_with("un")) name.replace(0, 2, "or");
    if (name.starts_with("he")) name.replace(0, 2, "sy");
  }
  return LapackRoutine{name, kLapackElements[letter]};
}

}  // namespace ferrule
