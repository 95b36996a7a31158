#include "runtime/cpu/short_sort.h"

#include "runtime/cpu/vectors.h"

namespace ferrule::runtime::cpu {
namespace {

/// An insertion sort without branches, in place. Only the first `kept` places end up meaning anything.
template <typename T, int Bytes>
[[gnu::always_inline]] inline void insert_all(T* keys, T* payloads, int length, int kept) {
  // AVX2 compares only signed integers.
  using Signed = std::make_signed_t<T>;
  using Vector = typename VectorOf<Signed, Bytes>::Type;
  auto* const key = reinterpret_cast<Vector*>(keys);
  auto* const payload = reinterpret_cast<Vector*>(payloads);
  for (int next = 0; next < length; ++next) {
    const Vector new_key = key[next] ^= static_cast<Signed>(~(~T{0} >> 1));
    const Vector new_payload = payload[next];
    // What the place gets unless the new element comes before the one in front of it.
    Vector resting_key = new_key;
    Vector resting_payload = new_payload;
    for (int place = std::min(next, kept); place > 0; --place) {
      const Vector front_key = key[place - 1];
      const Vector front_payload = payload[place - 1];
      const auto passes = new_key < front_key;
      key[place] = passes ? front_key : resting_key;
      payload[place] = passes ? front_payload : resting_payload;
      resting_key = passes ? new_key : front_key;
      resting_payload = passes ? new_payload : front_payload;
    }
    key[0] = resting_key;
    payload[0] = resting_payload;
  }
}

/// Without `values`, the payloads are the positions.
template <typename T, typename Result>
void sort_rows(ShortSort<T> shape, const T* keys, const T* values, Result* results) {
  with_vectors([=](auto bytes) FERRULE_INLINED {
    constexpr int kLanes = bytes / sizeof(T);
    alignas(64) T key[ShortSort<T>::kMaxLength * kLanes];
    alignas(64) T payload[ShortSort<T>::kMaxLength * kLanes];
    const auto [rows, length, kept] = shape;
    const auto lines = [](auto* first, int64_t step) { return [=](int64_t i) { return first + i * step; }; };
    std::fill_n(key, length * kLanes, 0);
    std::fill_n(payload, length * kLanes, 0);
    for (int64_t first = 0; first < rows; first += kLanes) {
      const int64_t count = std::min<int64_t>(kLanes, rows - first);
      transpose<bytes>(count, length, lines(keys + first * length, length), lines(key, kLanes));
      if (values)
        transpose<bytes>(count, length, lines(values + first * length, length), lines(payload, kLanes));
      for (int i = 0; i < length && !values; ++i) std::fill_n(payload + i * kLanes, kLanes, i);
      insert_all<T, bytes>(key, payload, length, kept);
      if constexpr (std::is_same_v<T, Result>) {
        transpose<bytes>(kept, count, lines(payload, kLanes), lines(results + first * kept, kept));
      } else {
        for (int64_t row = 0; row < count; ++row) {
          for (int64_t i = 0; i < kept; ++i) results[(first + row) * kept + i] = payload[i * kLanes + row];
        }
      }
    }
  });
}

}  // namespace

template <typename T>
void ShortSort<T>::sort(const T* keys, const T* values, T* sorted) const {
  sort_rows(*this, keys, values, sorted);
}

template <typename T>
void ShortSort<T>::find_positions(const T* keys, uint32_t* positions) const {
  sort_rows<T>(*this, keys, nullptr, positions);
}

template struct ShortSort<uint32_t>;
template struct ShortSort<uint64_t>;

}  // namespace ferrule::runtime::cpu
