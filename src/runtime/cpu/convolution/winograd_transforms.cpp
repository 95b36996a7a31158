#include "runtime/cpu/convolution/winograd_transforms.h"

#include "runtime/cpu/lanes.h"

namespace ferrule::runtime::cpu {
namespace {

// Each of these is a transform along one axis, from kFrom cells to kTo.

template <typename T, int Bytes>
struct FromSource {
  static constexpr int kFrom = 4, kTo = 4;
  [[gnu::always_inline]] static void apply(const VectorOf<T, Bytes>::Type* x, VectorOf<T, Bytes>::Type* y) {
    y[0] = x[0] - x[2];
    y[1] = x[1] + x[2];
    y[2] = x[2] - x[1];
    y[3] = x[3] - x[1];
  }
};

template <typename T, int Bytes>
struct FromWeights {
  static constexpr int kFrom = 3, kTo = 4;
  [[gnu::always_inline]] static void apply(const VectorOf<T, Bytes>::Type* x, VectorOf<T, Bytes>::Type* y) {
    y[0] = x[0];
    y[1] = (x[0] + x[2] + x[1]) / 2;
    y[2] = (x[0] + x[2] - x[1]) / 2;
    y[3] = x[2];
  }
};

template <typename T, int Bytes>
struct FromDestination {
  static constexpr int kFrom = 2, kTo = 4;
  [[gnu::always_inline]] static void apply(const VectorOf<T, Bytes>::Type* x, VectorOf<T, Bytes>::Type* y) {
    y[0] = x[0];
    y[1] = x[0] + x[1];
    y[2] = x[0] - x[1];
    y[3] = x[1];
  }
};

template <typename T, int Bytes>
struct ToWeights {
  static constexpr int kFrom = 4, kTo = 3;
  [[gnu::always_inline]] static void apply(const VectorOf<T, Bytes>::Type* x, VectorOf<T, Bytes>::Type* y) {
    y[0] = (x[1] + x[2]) / 2 + x[0];
    y[1] = (x[1] - x[2]) / 2;
    y[2] = (x[1] + x[2]) / 2 + x[3];
  }
};

template <typename T, int Bytes>
struct ToDestination {
  static constexpr int kFrom = 4, kTo = 2;
  [[gnu::always_inline]] static void apply(const VectorOf<T, Bytes>::Type* x, VectorOf<T, Bytes>::Type* y) {
    y[0] = x[1] + x[2] + x[0];
    y[1] = x[1] - x[2] + x[3];
  }
};

template <typename T, int Bytes, typename Axis>
struct Transform {
  using Vector = typename VectorOf<T, Bytes>::Type;
  static constexpr int kLanes = Bytes / sizeof(T);
  static constexpr int kFrom = Axis::kFrom, kTo = Axis::kTo;
  static constexpr bool kTakesWeights = kFrom == 3;
  using Bits = typename VectorOf<std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>, Bytes>::Type;

  [[gnu::always_inline]] static void run(const Squares<const T>* from, const Squares<T>* to, int64_t count,
                                         int64_t features, bool* is_sound) {
    // Becomes NaN with the first result that is not finite, or the first square that is masked.
    Vector poison{};
    const FirstLanes<T, Bytes> last(features % kLanes);
    for (int64_t square = 0; square < count; ++square) {
      const T* const source = from->data + from->origins[square];
      T* const target = to->data + to->origins[square];
      const int64_t* const from_cells = from->cells + square * from->cells_step;
      const int64_t* const to_cells = to->cells + square * to->cells_step;
      int64_t at = 0;
      for (; at + kLanes <= features; at += kLanes)
        transform(source + at, from_cells, target + at, to_cells, AllLanes<T, Bytes>(), poison);
      if (at < features) transform(source + at, from_cells, target + at, to_cells, last, poison);
    }
    for (int lane = 0; (kTo < kFrom || kTakesWeights) && lane < kLanes; ++lane)
      *is_sound &= poison[lane] == 0;
  }

  [[gnu::always_inline]] static void transform(const T* from, const int64_t* from_cells, T* to,
                                               const int64_t* to_cells, const auto& lanes, Vector& poison) {
    Vector columns[kFrom][kTo];
    // Of the magnitudes' bits, so that a denormal is not zero, whatever the processor is set to.
    Bits least = ~Bits{};
    Bits any{};
#pragma GCC unroll 4
    for (int j = 0; j < kFrom; ++j) {
      Vector column[kFrom];
#pragma GCC unroll 4
      for (int i = 0; i < kFrom; ++i) lanes.load(&column[i], from + from_cells[i * kFrom + j]);
#pragma GCC unroll 4
      for (int i = 0; kTakesWeights && i < kFrom; ++i) {
        const Bits magnitude = reinterpret_cast<Bits>(column[i]) << 1;
        least = magnitude < least ? magnitude : least;
        any |= magnitude;
      }
      Axis::apply(column, columns[j]);
    }
    if (kTakesWeights)
      poison = reinterpret_cast<Vector>(reinterpret_cast<Bits>(poison) |
                                        reinterpret_cast<Bits>((least == 0) & (any != 0)));
    Vector total{};
#pragma GCC unroll 4
    for (int i = kTo - 1; i >= 0; --i) {
      Vector row[kFrom];
      Vector results[kTo];
#pragma GCC unroll 4
      for (int j = 0; j < kFrom; ++j) row[j] = columns[j][i];
      Axis::apply(row, results);
#pragma GCC unroll 4
      for (int j = kTo - 1; j >= 0; --j) {
        lanes.store(to + to_cells[i * kTo + j], &results[j]);
        total += results[j];
      }
    }
    if (kTo < kFrom) poison += total * 0;
  }
};

template <typename T, typename Target, template <typename, int> class Axis>
bool transform(const Squares<const T>* from, const Squares<T>* to, int64_t count, int64_t features) {
  bool is_sound = true;
  Target::template entry<Transform<T, Target::kVectorBytes, Axis<T, Target::kVectorBytes>>>(
      from, to, count, features, &is_sound);
  return is_sound;
}

}  // namespace

template <typename T>
const WinogradTransforms<T>& winograd_transforms(Isa isa) {
  return *with_isa(isa, []<typename Target>(Target) {
    static constexpr WinogradTransforms<T> kTransforms{
        transform<T, Target, FromSource>, transform<T, Target, FromWeights>,
        transform<T, Target, FromDestination>, transform<T, Target, ToWeights>,
        transform<T, Target, ToDestination>};
    return &kTransforms;
  });
}

template const WinogradTransforms<float>& winograd_transforms(Isa);
template const WinogradTransforms<double>& winograd_transforms(Isa);

}  // namespace ferrule::runtime::cpu
