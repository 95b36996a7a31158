// Highway's sort comes only as a shared library, so this is a radix sort.
#include <algorithm>
#include <array>
#include <numeric>

#include "runtime/cpu/quick_sort.h"
#include "runtime/cpu/scratch.h"

namespace ferrule::runtime::cpu {
namespace {

template <typename T>
void sort_by_bytes(T* items, int64_t count) {
  if (count < 32 * sizeof(T)) return std::sort(items, items + count);
  const Scratch spare(count * sizeof(T));
  T* from = items;
  T* to = spare.data<T>();
  for (size_t shift = 0; shift < 8 * sizeof(T); shift += 8) {
    const auto digit = [shift](T item) { return static_cast<uint8_t>(item >> shift); };
    std::array<int64_t, 256> places{};
    for (int64_t i = 0; i < count; ++i) ++places[digit(from[i])];
    if (places[digit(from[0])] == count) continue;
    std::exclusive_scan(places.begin(), places.end(), places.begin(), int64_t{0});
    for (int64_t i = 0; i < count; ++i) to[places[digit(from[i])]++] = from[i];
    std::swap(from, to);
  }
  if (from != items) std::copy_n(from, count, items);
}

}  // namespace

void quick_sort(uint32_t* items, int64_t count) { sort_by_bytes(items, count); }
void quick_sort(uint64_t* items, int64_t count) { sort_by_bytes(items, count); }

}  // namespace ferrule::runtime::cpu
