// This file is compiled with multiplications and additions contracted.
#include "runtime/cpu/softmax_row.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "runtime/cpu/lanes.h"

namespace ferrule::runtime::cpu {
namespace {

constexpr float kNone = -std::numeric_limits<float>::infinity();

template <int Bytes>
struct Step {
  static constexpr int kLanes = Bytes / sizeof(float);
  using Vector = typename VectorOf<float, Bytes>::Type;
  using Integers = typename VectorOf<int32_t, Bytes>::Type;
  using Flags = typename VectorOf<uint8_t, kLanes>::Type;

  [[gnu::always_inline]] static void run(const SoftmaxPart* pointer, SoftmaxState* state) {
    const SoftmaxPart part = *pointer;
    auto* const vectors = reinterpret_cast<Vector*>(part.scores);
    const int64_t whole = part.visible / kLanes;
    const int64_t used = (part.visible + kLanes - 1) / kLanes;
    for (int64_t i = 0; part.tanh_scale != 0 && i < used; ++i) take_tanh(vectors[i] *= part.tanh_scale);
    Vector largest = Vector{} + state->largest;
    for (int64_t i = 0; i < used; ++i) {
      Vector scores = vectors[i] * part.scale;
      const int64_t first = i * kLanes;
      if (i < whole) {
        add_mask(scores, part, first, kLanes, AllLanes<float, Bytes>());
      } else {
        const int32_t left = static_cast<int32_t>(part.visible - first);
        add_mask(scores, part, first, left, FirstLanes<float, Bytes>(left));
        Integers lanes;
        for (int lane = 0; lane < kLanes; ++lane) lanes[lane] = lane;
        scores = lanes < left ? scores : Vector{} + kNone;
      }
      largest = scores > largest ? scores : largest;
      vectors[i] = scores;
    }
    across_lanes<kLanes / 2, false>(largest, std::make_index_sequence<kLanes>());
    const float shift = largest[0] == kNone ? 0 : largest[0];
    Vector sum{};
    for (int64_t i = 0; i < used; ++i) {
      Vector term = vectors[i] - shift;
      exponentiate(term);
      sum += term;
      vectors[i] = term;
    }
    for (int64_t i = used; i * kLanes < part.count; ++i) vectors[i] = Vector{};
    across_lanes<kLanes / 2, true>(sum, std::make_index_sequence<kLanes>());
    const float shrinking =
        state->sum == 0 || state->largest == largest[0] ? 1 : std::exp(state->largest - shift);
    *state = {largest[0], state->sum * shrinking + sum[0], shrinking};
  }

  [[gnu::always_inline]] static void add_mask(Vector& scores, const SoftmaxPart& part, int64_t first,
                                              int count, const auto& lanes) {
    if (part.bias) {
      Vector bias;
      lanes.load(&bias, part.bias + first);
      scores += bias;
    }
    if (part.mask) {
      Flags flags{};
      std::memcpy(&flags, part.mask + first, count);
      const Vector closed = part.masked_score ? Vector{} + *part.masked_score : scores + kNone;
      scores = __builtin_convertvector(flags, Integers) != 0 ? scores : closed;
    }
  }

  /// Leaves the sum or the largest of the lanes in each.
  template <int Distance, bool Adds, size_t... Lane>
  [[gnu::always_inline]] static void across_lanes(Vector& x, std::index_sequence<Lane...> lanes) {
    const Vector other = __builtin_shufflevector(x, x, (Lane ^ Distance)...);
    if constexpr (Adds) {
      x += other;
    } else {
      x = other > x ? other : x;
    }
    if constexpr (Distance > 1) across_lanes<Distance / 2, Adds>(x, lanes);
  }

  /// Near zero, where the quotient would cancel, by Taylor's series.
  [[gnu::always_inline]] static void take_tanh(Vector& x) {
    const Vector size = x < 0 ? -x : x;
    Vector power = size * -2;
    exponentiate(power);
    const Vector far = (1 - power) / (1 + power);
    const Vector square = x * x;
    Vector series = Vector{} - 1382.0F / 155925;
    for (const float factor : {62.0F / 2835, -17.0F / 315, 2.0F / 15, -1.0F / 3})
      series = series * square + factor;
    x = size < 0.35F ? x + x * square * series : x < 0 ? -far : far;
  }

  /// For x up to 0, as 2^n * exp(r) by Taylor's series, within two units of the last place. What would be
  /// denormal is zero.
  [[gnu::always_inline]] static void exponentiate(Vector& x) {
    constexpr float kRounder = 0x1.8p23F + 127;
    const Vector rounded = x * 0x1.715476p0F + kRounder;
    const Vector n = rounded - kRounder;
    const Vector r = x - n * 0x1.62ep-1F - n * 0x1.0bfbe8p-15F;
    Vector series = Vector{} + 1.0F / 5040;
    for (const float factor : {1.0F / 720, 1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F, 1.0F, 1.0F})
      series = series * r + factor;
    using Bits = typename VectorOf<uint32_t, Bytes>::Type;
    x = x < -87.0F ? Vector{} : series * reinterpret_cast<Vector>(reinterpret_cast<Bits>(rounded) << 23);
  }
};

}  // namespace

SoftmaxStep softmax_step(Isa isa) {
  return with_isa(isa, []<typename Target>(Target) -> SoftmaxStep {
    return &Target::template entry<Step<Target::kVectorBytes>>;
  });
}

}  // namespace ferrule::runtime::cpu
