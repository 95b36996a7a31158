// The transforms along one axis of an array.
#pragma once

#include <cstdint>
#include <memory>

namespace ferrule::runtime::cpu {

enum class Transform : uint8_t { Forward, Inverse, FromReal, ToReal };

/// Complex numbers are pairs of T. A real side has `length` elements, and the complex side that goes with it
/// has `length / 2 + 1`.
template <typename T>
class FftPass {
 public:
  virtual ~FftPass() = default;
  virtual void run(const T* from, T* to) const = 0;
};

template <typename T>
using FftPassPointer = std::unique_ptr<const FftPass<T>>;

/// Along the middle axis of [outer, length, inner], with each line on one thread. A complex transform may
/// work in place, and for a real one `inner` is 1.
template <typename T>
FftPassPointer<T> make_axis_pass(Transform transform, int64_t outer, int64_t length, int64_t inner);

/// The first half of a complex transform of `length * inner` elements: it transforms the columns of [length,
/// inner], twiddles them and stores them as rows. The transform of the columns of that is the second half.
template <typename T>
FftPassPointer<T> make_turning_pass(Transform transform, int64_t length, int64_t inner);

/// For `count` consecutive lines, each of which all threads share. It cannot work in place.
template <typename T>
FftPassPointer<T> make_long_pass(Transform transform, int64_t count, int64_t length);

/// As `make_axis_pass`, for a complex transform of lines that all threads share.
template <typename T>
FftPassPointer<T> make_long_column_pass(Transform transform, int64_t outer, int64_t length, int64_t inner);

}  // namespace ferrule::runtime::cpu
