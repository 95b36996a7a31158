#include "runtime/collective/sum.h"

#include <algorithm>
#include <cstring>

#include "base/type.h"

namespace ferrule::runtime {
namespace {

/// The terms take turns after this many bytes, so that memory serves all of them at once.
constexpr int64_t kTileBytes = 256;
constexpr int64_t kCacheLine = 64;

template <typename T>
void add_as(std::byte* sum, const std::byte* left, const std::byte* right, int64_t bytes) {
  auto* out = reinterpret_cast<T*>(sum);
  const auto* a = reinterpret_cast<const T*>(left);
  const auto* b = reinterpret_cast<const T*>(right);
  const int64_t count = bytes / static_cast<int64_t>(sizeof(T));
  if (a == out) {
    for (int64_t i = 0; i < count; ++i) out[i] += b[i];
  } else {
    for (int64_t i = 0; i < count; ++i) out[i] = a[i] + b[i];
  }
}

auto adder_for(ElementType element) {
  if (part_type(element) == ElementType::F32) return add_as<float>;
  if (part_type(element) == ElementType::F64) return add_as<double>;
  return bit_width(element) == 32 ? add_as<uint32_t> : add_as<uint64_t>;
}

}  // namespace

void add_in_order(ElementType element, std::byte* sum, std::span<const std::byte* const> terms,
                  int64_t bytes) {
  const auto add = adder_for(element);
  for (int64_t at = 0; at < bytes; at += kTileBytes) {
    const int64_t tile = std::min(kTileBytes, bytes - at);
    for (const std::byte* term : terms) {
      for (int64_t ahead = at + 2 * kTileBytes; ahead < std::min(at + 3 * kTileBytes, bytes);
           ahead += kCacheLine)
        __builtin_prefetch(term + ahead);
    }
    if (terms.size() == 1) std::memcpy(sum + at, terms[0] + at, tile);
    for (size_t i = 1; i < terms.size(); ++i)
      add(sum + at, (i == 1 ? terms[0] : sum) + at, terms[i] + at, tile);
  }
}

}  // namespace ferrule::runtime
