// Stable sorting on Highway's vectorised quicksort: 32 bits of a key and a position make one 64-bit item.
#include <algorithm>
#include <atomic>
#include <bit>
#include <cstring>
#include <limits>
#include <numeric>
#include <span>

#include "runtime/cpu/calls.h"
#include "runtime/cpu/long_sort.h"
#include "runtime/cpu/quick_sort.h"
#include "runtime/cpu/scratch.h"
#include "runtime/cpu/short_sort.h"
#include "runtime/thread_pool.h"

namespace ferrule::runtime::cpu {
namespace {

/// Threads share the passes over a row of so many items.
constexpr int64_t kLongRow = 1 << 17;

/// Calls `body(begin, end)` for parts of a row.
template <typename Body>
void for_parts(int64_t length, const Body& body) {
  length < kLongRow ? body(0, length) : parallel_for(length, grain_for(1), body);
}

/// The same, and whether it returned true for any.
template <typename Body>
bool any_part(int64_t length, const Body& body) {
  std::atomic<bool> found = false;
  for_parts(length, [&](int64_t begin, int64_t end) {
    if (body(begin, end)) found.store(true, std::memory_order_relaxed);
  });
  return found;
}

template <typename T>
void sort_distinct(T* items, int64_t count) {
  constexpr int kTiny = 6;
  if (count > kTiny) return sort_numbers(items, count);
  T copy[kTiny];
  std::copy_n(items, count, copy);
  for (int64_t i = 0; i < count; ++i) {
    int rank = 0;
    for (int64_t j = 0; j < count; ++j) rank += copy[j] < copy[i];
    items[rank] = copy[i];
  }
}

/// One row of one key.
struct Key {
  const void* data;
  bool wide;
};

constexpr uint32_t position_of(uint64_t item) { return static_cast<uint32_t>(item); }

void sort_ties(std::span<uint64_t> items, std::span<const Key> keys, size_t word);

/// Orders items, which arrive in the order of their positions, by 32 bits of the keys at a time: by the next
/// word only within runs that tie on all before it. `word` counts two for each key, the upper half first.
void sort_items(std::span<uint64_t> items, std::span<const Key> keys, size_t word = 0) {
  for (; word < 2 * keys.size(); ++word) {
    const Key key = keys[word / 2];
    if (!key.wide) ++word;
    const auto attach = [&](const auto* values, int shift) {
      const uint64_t first = values[position_of(items[0])] >> shift;
      return any_part(std::ssize(items), [=](int64_t begin, int64_t end) {
        uint64_t differences = 0;
        for (uint64_t& item : items.subspan(begin, end - begin)) {
          const uint64_t bits = values[position_of(item)] >> shift;
          differences |= (bits ^ first) << 32;
          item = bits << 32 | position_of(item);
        }
        return differences != 0;
      });
    };
    const bool differ = key.wide ? attach(static_cast<const uint64_t*>(key.data), word % 2 == 0 ? 32 : 0)
                                 : attach(static_cast<const uint32_t*>(key.data), 0);
    if (!differ) continue;

    sort_distinct(items.data(), std::ssize(items));
    if (word + 1 < 2 * keys.size()) sort_ties(items, keys, word + 1);
    return;
  }
}

/// Orders each run of sorted items whose upper halves are equal, from this word of the keys on.
void sort_ties(std::span<uint64_t> items, std::span<const Key> keys, size_t word) {
  const auto sort_runs = [&](size_t begin, size_t stop) {
    for (size_t end = begin + 1; begin < stop; begin = end++) {
      while (end < stop && items[end] >> 32 == items[begin] >> 32) ++end;
      if (end - begin > 1) sort_items(items.subspan(begin, end - begin), keys, word);
    }
  };
  if (items.size() < kLongRow) return sort_runs(0, items.size());
  constexpr int64_t kParts = 64;
  Dims cuts{0};
  for (int64_t part = 1; part <= kParts; ++part)
    cuts.push_back(std::ranges::upper_bound(items, items[items.size() * part / kParts - 1] | UINT32_MAX) -
                   items.begin());
  cuts.erase(std::ranges::unique(cuts).begin(), cuts.end());
  parallel_for(std::ssize(cuts) - 1, 1,
               [&](int64_t begin, int64_t end) { sort_runs(cuts[begin], cuts[end]); });
}

/// Makes items of a few positions that include the first `k`, and returns how many. The k-th smallest of the
/// minima of some groups of keys is no smaller than the k-th smallest key. `items` has room for the row.
template <typename T>
int64_t shortlist(const T* keys, int64_t length, int64_t k, bool only_key, uint64_t* items) {
  constexpr int64_t kRun = 16;
  const int64_t groups = ceil_div(2 * k, kRun) * kRun;
  const Scratch scratch(groups * sizeof(T));
  T* __restrict minima = scratch.data<T>();
  std::copy_n(keys, groups, minima);
  for (int64_t first = groups; first + groups <= length; first += groups) {
    for (int64_t i = 0; i < groups; ++i) minima[i] = std::min(minima[i], keys[first + i]);
  }
  quick_sort(minima, groups);
  const T bound = minima[k - 1];

  int64_t count = 0;
  int64_t ties_wanted = only_key ? k : length;
  for (int64_t first = 0; first < length; first += kRun) {
    if (first + kRun <= length) {
      T hits = 0;
      for (int64_t i = 0; i < kRun; ++i) hits |= keys[first + i] <= bound;
      if (hits == 0) continue;
    }
    for (int64_t i = first; i < std::min(length, first + kRun); ++i) {
      if (keys[i] < bound || (keys[i] == bound && ties_wanted-- > 0)) items[count++] = i;
    }
  }
  return count;
}

/// Fills `items` so that the first `k` hold the positions of the row's first `k` elements.
void order_row(std::span<const Key> keys, int64_t length, int64_t k, uint64_t* items) {
  int64_t count = length;
  if (length < 8 * k + 64) {
    for_parts(length, [=](int64_t begin, int64_t end) { std::iota(items + begin, items + end, begin); });
  } else if (keys[0].wide) {
    count = shortlist(static_cast<const uint64_t*>(keys[0].data), length, k, keys.size() == 1, items);
  } else {
    count = shortlist(static_cast<const uint32_t*>(keys[0].data), length, k, keys.size() == 1, items);
  }
  sort_items({items, static_cast<size_t>(count)}, keys);
}

int64_t sort_grain(int64_t length, int64_t k) {
  return grain_for(length + 2.0 * k * std::bit_width(static_cast<uint64_t>(k)));
}

class Argsort final : public LibraryCall {
 public:
  explicit Argsort(const CallSpec& spec)
      : rows_(spec.results[0].dims[0]), length_(spec.operands[0].dims[1]), k_(spec.results[0].dims[1]) {
    for (const Type& key : spec.operands) key_bytes_.push_back(byte_width(key.element));
  }

  void run(void* const* buffers) const override {
    if (k_ == 0) return;
    parallel_for(rows_, sort_grain(length_, k_), [&](int64_t begin, int64_t end) {
      const size_t key_count = key_bytes_.size();
      if (key_count == 1 && (key_bytes_[0] == 8 ? run_short<uint64_t>(buffers, begin, end)
                                                : run_short<uint32_t>(buffers, begin, end)))
        return;
      const Scratch scratch(length_ * sizeof(uint64_t) + key_count * sizeof(Key));
      auto* items = scratch.data<uint64_t>();
      const std::span keys(reinterpret_cast<Key*>(items + length_), key_count);
      for (int64_t row = begin; row < end; ++row) {
        for (size_t i = 0; i < key_count; ++i) {
          keys[i] = {static_cast<const char*>(buffers[i]) + row * length_ * key_bytes_[i],
                     key_bytes_[i] == 8};
        }
        order_row(keys, length_, k_, items);
        uint32_t* const positions = static_cast<uint32_t*>(buffers[key_count]) + row * k_;
        for_parts(k_, [=](int64_t first, int64_t last) {
          std::transform(items + first, items + last, positions + first, position_of);
        });
      }
    });
  }

 private:
  /// Returns false, having done nothing, where the rows are too long or too few.
  template <typename T>
  bool run_short(void* const* buffers, int64_t begin, int64_t end) const {
    const ShortSort<T> sort{end - begin, length_, k_};
    if (!sort.is_faster()) return false;
    sort.find_positions(static_cast<const T*>(buffers[0]) + begin * length_,
                        static_cast<uint32_t*>(buffers[1]) + begin * k_);
    return true;
  }

  int64_t rows_;
  int64_t length_;
  int64_t k_;
  std::vector<int> key_bytes_;
};

/// Where a row's keys are just its values, recoded so that they compare as unsigned integers, equal keys mean
/// equal values. The keys are then sorted alone, which takes less than half the time.
template <typename T>
class Sort final : public LibraryCall {
 public:
  explicit Sort(const Type& type)
      : rows_(type.dims[0]),
        length_(type.dims[1]),
        sign_flip_(kind(type.element) == Kind::Unsigned ? 0 : ~(~T{0} >> 1)),
        negative_flip_(is_float(type.element) ? ~T{0} >> 1 : 0) {}

  void run(void* const* buffers) const override {
    if (length_ == 0) return;
    parallel_for(rows_, sort_grain(length_, length_), [&](int64_t begin, int64_t end) {
      const auto at = [&](int i, int64_t row) { return static_cast<T*>(buffers[i]) + row * length_; };
      if (const ShortSort<T> sort{end - begin, length_, length_}; sort.is_faster())
        return sort.sort(at(0, begin), at(1, begin), at(2, begin));
      for (int64_t row = begin; row < end; ++row) sort_row(at(0, row), at(1, row), at(2, row));
    });
  }

 private:
  void sort_row(const T* keys, const T* values, T* sorted) const {
    const int64_t length = length_;
    const auto decode = [sign = sign_flip_, negative = negative_flip_](T key) {
      return key ^ sign ^ (static_cast<std::make_signed_t<T>>(key) < 0 ? 0 : negative);
    };
    const bool differ = any_part(length, [=](int64_t begin, int64_t end) {
      T differences = 0;
      for (int64_t i = begin; i < end; ++i) differences |= decode(keys[i]) ^ values[i];
      return differences != 0;
    });
    if (!differ) {
      for_parts(length, [=](int64_t begin, int64_t end) {
        std::memmove(sorted + begin, keys + begin, (end - begin) * sizeof(T));
      });
      sort_numbers(sorted, length);
      for_parts(length, [=](int64_t begin, int64_t end) {
        std::transform(sorted + begin, sorted + end, sorted + begin, decode);
      });
      return;
    }
    const Scratch scratch(length * sizeof(uint64_t));
    auto* items = scratch.data<uint64_t>();
    const Key key{keys, sizeof(T) == 8};
    order_row({&key, 1}, length, length, items);
    for_parts(length, [=](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) sorted[i] = values[position_of(items[i])];
    });
  }

  int64_t rows_;
  int64_t length_;
  T sign_flip_;
  T negative_flip_;
};

void require_keys(const Type& type, const Dims& dims) {
  require((type.element == ElementType::U32 || type.element == ElementType::U64) && type.rank() == 2 &&
              type.dims == dims,
          "expected ui32 or ui64 keys of rank 2 and one shape, found ", type);
  if (dims[1] > std::numeric_limits<int32_t>::max()) {
    fail(Code::Unimplemented, "cannot sort along an axis of ", dims[1], " elements; the limit is 2^31 - 1");
  }
}

}  // namespace

CallPointer make_argsort(const CallSpec& spec) {
  require_counts(spec, std::max<size_t>(spec.operands.size(), 1), 1);
  const Dims& dims = spec.operands[0].dims;
  for (const Type& key : spec.operands) require_keys(key, dims);
  const Type& result = spec.results[0];
  require(result.element == ElementType::I32 && result.rank() == 2 && result.dims[0] == dims[0] &&
              result.dims[1] <= dims[1],
          "expected an i32 result of ", dims[0], " rows and at most ", dims[1], " columns, found ", result);
  return std::make_unique<Argsort>(spec);
}

CallPointer make_sort(const CallSpec& spec) {
  require_counts(spec, 2, 1);
  const Type& values = spec.operands[1];
  require_keys(spec.operands[0], values.dims);
  require_types(spec, spec.operands, {values});
  require(bit_width(values.element) == bit_width(spec.operands[0].element),
          "expected keys and values of one width, found ", spec.operands);
  if (bit_width(values.element) == 32) return std::make_unique<Sort<uint32_t>>(values);
  return std::make_unique<Sort<uint64_t>>(values);
}

}  // namespace ferrule::runtime::cpu
