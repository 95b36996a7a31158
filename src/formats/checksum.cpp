#include "formats/checksum.h"

#include <zlib.h>

#ifdef __x86_64__
#include <immintrin.h>
#endif

namespace ferrule::formats {
namespace {

uint32_t by_tables(const void* bytes, size_t size, uint32_t before) {
  // zlib starts afresh when it is given a null pointer.
  return size == 0 ? before : crc32_z(before, static_cast<const Bytef*>(bytes), size);
}

#ifdef __x86_64__
constexpr size_t kBlock = 64;

/// Folds each block into the next by carry-less products, which leaves one block with the same remainder.
/// Tables would take most of the time that loading a model does.
[[gnu::target("pclmul")]] uint32_t by_folding(std::string_view bytes, size_t blocks, uint32_t before) {
  // x^(512 - 32) and x^(512 + 32) modulo the polynomial, with their bits reflected.
  const __m128i factors = _mm_set_epi64x(0x1c6e41596, 0x154442bd4);
  __m128i lanes[kBlock / sizeof(__m128i)];
  bytes.copy(reinterpret_cast<char*>(lanes), kBlock);
  lanes[0] ^= _mm_cvtsi32_si128(static_cast<int>(~before));
  const auto* next = reinterpret_cast<const __m128i_u*>(&bytes[kBlock]);
  while (--blocks > 0) {
    for (__m128i& lane : lanes) {
      lane = _mm_clmulepi64_si128(lane, factors, 0x00) ^ _mm_clmulepi64_si128(lane, factors, 0x11) ^
             _mm_loadu_si128(next++);
    }
  }
  return by_tables(lanes, kBlock, UINT32_MAX);
}
#endif

}  // namespace

uint32_t checksum(std::string_view bytes, uint32_t before) {
#ifdef __x86_64__
  if (const size_t blocks = bytes.size() / kBlock; blocks > 1 && __builtin_cpu_supports("pclmul")) {
    before = by_folding(bytes, blocks, before);
    bytes.remove_prefix(blocks * kBlock);
  }
#endif
  return by_tables(bytes.data(), bytes.size(), before);
}

}  // namespace ferrule::formats
