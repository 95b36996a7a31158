// Each task owns a range of the target's rows, and applies in their order the updates that fall there. So the
// result is that of one thread, however the rows are shared out. A task skips the stretches of updates that
// have none of its rows: where the indices are sorted or banded, nearly all.
#include "base/calls/scatter.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <numeric>
#include <type_traits>

#include "runtime/cpu/calls.h"
#include "runtime/cpu/lanes.h"
#include "runtime/cpu/vectors.h"
#include "runtime/thread_pool.h"

namespace ferrule::runtime::cpu {
namespace {

constexpr int64_t kStretch = 512;
constexpr int64_t kTasksPerThread = 4;
/// How many updates ahead a row is fetched.
constexpr int64_t kLookAhead = 16;

/// V is T or a vector of it.
template <ScatterSpec::Kind Kind, typename T, typename V>
[[gnu::always_inline]] inline void combine(V& a, const V& b) {
  if constexpr (Kind == ScatterSpec::Add) {
    a += b;
  } else if constexpr (Kind == ScatterSpec::Replace) {
    a = b;
  } else if constexpr (std::is_integral_v<T>) {
    a = (Kind == ScatterSpec::Maximum ? a > b : a < b) ? a : b;
  } else if constexpr (Kind == ScatterSpec::Maximum) {
    // A sum of zeros is negative only where both are.
    a = a == 0 && b == 0 ? a + b : a >= b || a != a ? a : b;  // NOLINT(misc-redundant-expression): finds NaN
  } else {
    a = a == 0 && b == 0 ? -(-a - b) : a <= b || a != a ? a : b;  // NOLINT(misc-redundant-expression)
  }
}

/// Rows from `first` up to and with `last`.
struct RowRange {
  int32_t first;
  int32_t last;
};

/// Consecutive updates. What the call lacks is null.
template <typename T>
struct Updates {
  int64_t count;
  const int32_t* rows;
  const int32_t* picks;
  const uint8_t* kept;
  const T* factors;
  /// Where there are no picks, it begins with the first update's row.
  const T* source;

  Updates stretch(int64_t index, int64_t width) const {
    const int64_t first = index * kStretch;
    const auto from = [&](const auto* array) { return array ? array + first : nullptr; };
    return {std::min(kStretch, count - first),      rows + first, from(picks), from(kept), from(factors),
            picks ? source : source + first * width};
  }
};

#ifdef __x86_64__
/// As `find_rows`, for whole vectors.
[[gnu::target("avx512f,popcnt")]] int64_t compress_rows(const int32_t* all, int64_t size, RowRange range,
                                                        int32_t* positions, int32_t* rows) {
  __m512i position = _mm512_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15);
  int64_t count = 0;
  for (int64_t i = 0; i < size; i += 16, position = _mm512_add_epi32(position, _mm512_set1_epi32(16))) {
    const __m512i row = _mm512_loadu_si512(all + i);
    const __mmask16 inside = _mm512_cmple_epu32_mask(_mm512_sub_epi32(row, _mm512_set1_epi32(range.first)),
                                                     _mm512_set1_epi32(range.last - range.first));
    _mm512_storeu_si512(positions + count, _mm512_maskz_compress_epi32(inside, position));
    _mm512_storeu_si512(rows + count, _mm512_maskz_compress_epi32(inside, row));
    count += __builtin_popcount(inside);
  }
  return count;
}
#endif

/// Lists the rows that are in a range, and their positions, and returns how many there are.
int64_t find_rows(const int32_t* all, int64_t size, RowRange range, int32_t* positions, int32_t* rows) {
#ifdef __x86_64__
  if (host_isa() == Isa::Avx512 && size == kStretch) return compress_rows(all, size, range, positions, rows);
#endif
  int64_t count = 0;
  for (int32_t i = 0; i < size; ++i) {
    const int32_t row = all[i];
    positions[count] = i;
    rows[count] = row;
    count += static_cast<uint32_t>(row) - range.first <= static_cast<uint32_t>(range.last - range.first);
  }
  return count;
}

/// Holds those updates of a stretch that fall in a range.
template <typename T>
struct Selection {
  int32_t positions[kStretch];
  int32_t rows[kStretch];
  int32_t picks[kStretch];
  uint8_t kept[kStretch];
  T factors[kStretch];

  Updates<T> take(const Updates<T>& all, RowRange range) {
    const int64_t count = find_rows(all.rows, all.count, range, positions, rows);
    const auto chosen = [&]<typename E>(const E* from, E* to) -> const E* {
      for (int64_t i = 0; from && i < count; ++i) to[i] = from[positions[i]];
      return from ? to : nullptr;
    };
    return {count,
            rows,
            all.picks ? chosen(all.picks, picks) : positions,
            chosen(all.kept, kept),
            chosen(all.factors, factors),
            all.source};
  }
};

/// Takes updates that have picks and factors, and whose rows are all in the target.
template <typename T, ScatterSpec::Kind Kind, int Bytes>
struct Kernel {
  [[gnu::always_inline]] static void run(const Updates<T>* given, int64_t width, int32_t last_pick,
                                         const T* fill, T* target) {
    const Updates<T> updates = *given;
    uint32_t highest = 0;
    uint8_t lowest = 1;
    for (int64_t i = 0; i < updates.count; ++i)
      highest = std::max(highest, static_cast<uint32_t>(updates.picks[i]));
    for (int64_t i = 0; i < (updates.kept ? updates.count : 0); ++i)
      lowest = std::min(lowest, uint8_t{updates.kept[i]});
    if (highest > last_pick || lowest == 0) return apply_guarded(updates, width, last_pick, fill, target);
    switch (width) {
      case 1: return apply_narrow<1>(updates, target);
      case 2: return apply_narrow<2>(updates, target);
      case 3: return apply_narrow<3>(updates, target);
      case 4: return apply_narrow<4>(updates, target);
      default: break;
    }
    if (width < 16 && width % 4 != 0) return apply_guarded(updates, width, last_pick, fill, target);
    for (Run run{updates, width, target}; run.begin < updates.count; run.begin = run.end) {
      __builtin_prefetch(target + updates.rows[std::min(run.begin + kLookAhead, updates.count - 1)] * width,
                         1);
      run.column = 0;
      run.template take_columns<Bytes, 4>();
      run.template take_columns<Bytes, 2>();
      run.template take_columns<Bytes, 1>();
      run.template take_columns<16, 1>();
      run.template take_columns<sizeof(T), 1>();
    }
  }

  template <typename V>
  [[gnu::always_inline]] static void take(V& result, const V& update, T factor) {
    combine<Kind, T, V>(result, Kind == ScatterSpec::Add ? update * factor : update);
  }

  template <int64_t Width>
  [[gnu::always_inline]] static void apply_narrow(const Updates<T>& updates, T* target) {
#pragma GCC unroll 4
    for (int64_t i = 0; i < updates.count; ++i) {
      T* const row = target + updates.rows[i] * Width;
      T update[Width];
      std::copy_n(updates.source + updates.picks[i] * Width, Width, update);
      const T factor = updates.factors[i];
#pragma GCC unroll 4
      for (int64_t j = 0; j < Width; ++j) take(row[j], update[j], factor);
    }
  }

  [[gnu::always_inline]] static void apply_guarded(const Updates<T>& updates, int64_t width,
                                                   int32_t last_pick, const T* fill, T* target) {
    for (int64_t i = 0; i < updates.count; ++i) {
      const T* const from = !updates.kept || updates.kept[i] != 0
                                ? updates.source + std::clamp(updates.picks[i], 0, last_pick) * width
                                : fill;
      T* const row = target + updates.rows[i] * width;
      const T factor = updates.factors[i];
      for (int64_t j = 0; j < width; ++j) take(row[j], from[j], factor);
    }
  }

  /// Consecutive updates to one row, which are combined in registers.
  struct Run {
    /// Takes `Count` vectors at a time from `column` on, and finds the end.
    template <int Width, int Count>
    [[gnu::always_inline]] void take_columns() {
      using Unaligned = typename VectorOf<T, Width>::Type;
      typedef T Vector __attribute__((vector_size(Width)));  // NOLINT(modernize-use-using)
      constexpr int64_t kLanes = Width / sizeof(T);
      const int32_t row = updates.rows[begin];
      for (; column + Count * kLanes <= width; column += Count * kLanes) {
        auto* const to = reinterpret_cast<Unaligned*>(target + row * width + column);
        const T* const source = updates.source + column;
        Vector results[Count];
#pragma GCC unroll 4
        for (int v = 0; v < Count; ++v) results[v] = to[v];
        end = begin;
        do {
          const auto* const from = reinterpret_cast<const Unaligned*>(source + updates.picks[end] * width);
          const T* const ahead =
              source + updates.picks[std::min(end + kLookAhead, updates.count - 1)] * width;
#pragma GCC unroll 4
          for (int v = 0; v < Count; ++v) {
            if (v * Width % 64 == 0) __builtin_prefetch(ahead + v * kLanes);
            const Vector update = from[v];
            take(results[v], update, updates.factors[end]);
          }
          ++end;
        } while (end < updates.count && updates.rows[end] == row);
#pragma GCC unroll 4
        for (int v = 0; v < Count; ++v) to[v] = results[v];
      }
    }

    const Updates<T> updates;
    const int64_t width;
    T* const target;
    int64_t begin = 0;
    int64_t end = 0;
    int64_t column = 0;
  };
};

template <typename T, ScatterSpec::Kind Kind>
class Scatter final : public LibraryCall {
 public:
  Scatter(const CallSpec& spec, const ScatterSpec& settings)
      : settings_(settings),
        result_(spec.operands.size()),
        height_(spec.operands[0].dims[0]),
        width_(spec.operands[0].dims[1]),
        count_(spec.operands[1].size()),
        last_pick_(static_cast<int32_t>(std::min<int64_t>(spec.operands[2].dims[0] - 1, INT32_MAX))) {
    std::iota(in_order_.begin(), in_order_.end(), 0);
    ones_.fill(1);
  }

  void run(void* const* buffers) const override {
    if (height_ * width_ == 0) return;
    T* const target = static_cast<T*>(buffers[result_]);
    if (target != buffers[0]) std::memcpy(target, buffers[0], height_ * width_ * sizeof(T));
    const Updates<T> all{count_,
                         static_cast<const int32_t*>(buffers[1]),
                         settings_.has_picks ? static_cast<const int32_t*>(buffers[3]) : nullptr,
                         settings_.has_fill ? static_cast<const uint8_t*>(buffers[4]) : nullptr,
                         settings_.has_factors ? static_cast<const T*>(buffers[result_ - 1]) : nullptr,
                         static_cast<const T*>(buffers[2])};
    const std::vector<T> fill(settings_.has_fill ? width_ : 1,
                              settings_.has_fill ? *static_cast<const T*>(buffers[5]) : T{});
    const std::vector<RowRange> reaches = find_reaches(all);
    const std::vector<int32_t> starts = share_rows(all, reaches);
    parallel_for(std::ssize(starts) - 1, 1, [&](int64_t begin, int64_t end) {
      const RowRange own{starts[begin], starts[end] - 1};
      Selection<T> selection;
      for (size_t i = 0; i < reaches.size(); ++i) {
        if (reaches[i].last < own.first || reaches[i].first > own.last) continue;
        Updates<T> updates = all.stretch(i, width_);
        if (reaches[i].first < own.first || reaches[i].last > own.last)
          updates = selection.take(updates, own);
        if (!updates.picks) updates.picks = in_order_.data();
        if (!updates.factors) updates.factors = ones_.data();
        with_isa(host_isa(), [&]<typename Set>(Set) {
          Set::template entry<Kernel<T, Kind, Set::kVectorBytes>>(&updates, width_, last_pick_, fill.data(),
                                                                  target);
        });
      }
    });
  }

 private:
  /// The rows between which those of each stretch lie.
  std::vector<RowRange> find_reaches(const Updates<T>& all) const {
    std::vector<RowRange> reaches(ceil_div(count_, kStretch));
    parallel_for(std::ssize(reaches), grain_for(kStretch / 4.0), [&](int64_t begin, int64_t end) {
      with_vectors([&](auto) FERRULE_INLINED {
        for (int64_t i = begin; i < end; ++i) {
          RowRange reach{INT32_MAX, INT32_MIN};
          for (int64_t at = i * kStretch; at < std::min(count_, (i + 1) * kStretch); ++at) {
            const int32_t row = all.rows[at];
            reach = {std::min(reach.first, row), std::max(reach.last, row)};
          }
          reaches[i] = reach;
        }
      });
    });
    return reaches;
  }

  /// The first row of each task, and then the number of rows. Tasks get about equal numbers of updates.
  std::vector<int32_t> share_rows(const Updates<T>& all, const std::vector<RowRange>& reaches) const {
    const auto inside = [&](int32_t row) { return std::clamp<int64_t>(row, 0, height_ - 1); };
    int64_t reached = 0;
    for (const RowRange& reach : reaches) reached += inside(reach.last) - inside(reach.first);
    // Where the indices are in no order, each task looks at them all, so more tasks than threads only cost.
    const int64_t threads = thread_count();
    const int64_t most = threads * kTasksPerThread;
    const bool is_ordered = reached / height_ * most < std::ssize(reaches);
    // Without AVX-512, looking at a narrow update takes about as long as applying it.
    const bool repays = host_isa() == Isa::Avx512 || threads * width_ >= 4;
    const int64_t tasks = std::min(is_ordered ? most
                                   : repays   ? threads
                                              : 1,
                                   count_ / grain_for(4 + width_ / 4.0));
    const int64_t samples_per_task = is_ordered ? 2 : 32;
    std::vector<int32_t> samples;
    for (int64_t i = 0; tasks > 1 && i < tasks * samples_per_task; ++i)
      samples.push_back(static_cast<int32_t>(inside(all.rows[i * count_ / (tasks * samples_per_task)])));
    std::ranges::sort(samples);
    std::vector<int32_t> starts{0};
    for (int64_t task = 1; task < tasks; ++task) {
      if (const int32_t row = samples[task * samples_per_task]; row > starts.back()) starts.push_back(row);
    }
    starts.push_back(static_cast<int32_t>(height_));
    return starts;
  }

  ScatterSpec settings_;
  size_t result_;
  int64_t height_;
  int64_t width_;
  int64_t count_;
  int32_t last_pick_;
  /// Stand for the picks and the factors of a call that has none.
  std::array<int32_t, kStretch> in_order_;
  std::array<T, kStretch> ones_;
};

template <typename T>
CallPointer make_extreme(const CallSpec& spec, const ScatterSpec& settings) {
  using enum ScatterSpec::Kind;
  if (settings.kind == Maximum) return std::make_unique<Scatter<T, Maximum>>(spec, settings);
  return std::make_unique<Scatter<T, Minimum>>(spec, settings);
}

template <typename Float, typename Word>
CallPointer make_for_width(const CallSpec& spec, const ScatterSpec& settings) {
  using enum ScatterSpec::Kind;
  const ElementType element = spec.operands[0].element;
  if (settings.kind == Replace) return std::make_unique<Scatter<Word, Replace>>(spec, settings);
  if (settings.kind != Add) {
    if (is_float(element)) return make_extreme<Float>(spec, settings);
    if (is_signed(element)) return make_extreme<std::make_signed_t<Word>>(spec, settings);
    return make_extreme<Word>(spec, settings);
  }
  if (is_float(element)) return std::make_unique<Scatter<Float, Add>>(spec, settings);
  return std::make_unique<Scatter<Word, Add>>(spec, settings);
}

}  // namespace

CallPointer make_scatter(const CallSpec& spec) {
  const ScatterSpec settings = ScatterSpec::read(spec);
  require(spec.operands.size() >= 3 && spec.operands[0].rank() == 2 && spec.operands[2].rank() == 2,
          "expected a target, rows and a source, found ", spec.operands);
  const Type& target = spec.operands[0];
  const bool is_real = is_float(target.element);
  require((is_real || is_integer(target.element)) && bit_width(target.element) >= 32 &&
              target.dims[0] <= INT32_MAX,
          "expected under 2^31 rows of real numbers of 32 or 64 bits, found ", target);
  require(!settings.has_factors || (is_real && settings.kind == ScatterSpec::Add),
          "only a sum of floats has factors");
  require(settings.has_picks ? spec.operands[2].dims[0] > 0 : !settings.has_fill && !settings.has_factors,
          "picks need a source with rows, and a fill or factors need picks");
  const Type indices{ElementType::I32, {spec.operands[1].size()}};
  std::vector<Type> operands{
      target, indices,
      target.with_dims({settings.has_picks ? spec.operands[2].dims[0] : indices.size(), target.dims[1]})};
  if (settings.has_picks) operands.push_back(indices);
  if (settings.has_fill)
    operands.insert(operands.end(), {indices.with_element(ElementType::Bool), target.with_dims({})});
  if (settings.has_factors) operands.push_back(indices.with_element(target.element));
  require_types(spec, operands, {target});
  if (bit_width(target.element) == 32) return make_for_width<float, uint32_t>(spec, settings);
  return make_for_width<double, uint64_t>(spec, settings);
}

}  // namespace ferrule::runtime::cpu
