#include "runtime/copy.h"

#if defined(__SSE2__)
#include <emmintrin.h>
#endif

#include <algorithm>
#include <cstring>

#include "runtime/thread_pool.h"

namespace ferrule::runtime {
namespace {

constexpr int64_t kBytesPerTask = int64_t{512} << 10;
constexpr int64_t kStridedBytesPerTask = int64_t{32} << 10;

struct Row {
  int64_t length;
  int64_t to_stride;
  int64_t from_stride;
};

template <int Width>
void copy_row(const Row& row, std::byte* to, const std::byte* from) {
  if (row.to_stride == Width && row.from_stride == Width) {
    std::memcpy(to, from, row.length * Width);
    return;
  }
  for (int64_t i = 0; i < row.length; ++i)
    std::memcpy(to + i * row.to_stride, from + i * row.from_stride, Width);
}

auto row_copier(int width) {
  switch (width) {
    case 1: return copy_row<1>;
    case 2: return copy_row<2>;
    case 4: return copy_row<4>;
    case 8: return copy_row<8>;
    default: return copy_row<16>;
  }
}

}  // namespace

void copy_bytes(void* to, const void* from, int64_t bytes) {
  if (bytes == 0) return;
  parallel_for(bytes, kBytesPerTask, [&](int64_t begin, int64_t end) {
    std::memcpy(static_cast<std::byte*>(to) + begin, static_cast<const std::byte*>(from) + begin,
                end - begin);
  });
}

void copy_past_caches(std::byte* to, const std::byte* from, int64_t bytes) {
  int64_t done = 0;
#if defined(__SSE2__)
  constexpr int64_t kVector = sizeof(__m128i);
  done = std::min<int64_t>(-reinterpret_cast<uintptr_t>(to) % kVector, bytes);
  std::memcpy(to, from, done);
  for (; done + kVector <= bytes; done += kVector)
    _mm_stream_si128(reinterpret_cast<__m128i*>(to + done),
                     _mm_loadu_si128(reinterpret_cast<const __m128i*>(from + done)));
  _mm_sfence();
#endif
  std::memcpy(to + done, from + done, bytes - done);
}

Dims dense_byte_strides(const Type& type) {
  Dims strides = strides_of(join(type.dims, {byte_width(type.element)}));
  strides.pop_back();
  return strides;
}

bool is_dense(const Type& type, const Dims& byte_strides) {
  if (type.bytes() == 0) return true;
  int64_t expected = byte_width(type.element);
  for (int64_t axis = type.rank(); axis-- > 0; expected *= type.dims[axis]) {
    if (type.dims[axis] != 1 && byte_strides[axis] != expected) return false;
  }
  return true;
}

void copy_strided(const Type& type, void* to, const Dims& to_strides, const void* from,
                  const Dims& from_strides) {
  if (is_dense(type, to_strides) && is_dense(type, from_strides)) return copy_bytes(to, from, type.bytes());
  const int width = byte_width(type.element);
  const auto copy = row_copier(width);
  // The axes from `outer` on make one row.
  Row row{type.dims.back(), to_strides.back(), from_strides.back()};
  int64_t outer = type.rank() - 1;
  while (outer > 0 && to_strides[outer - 1] == row.length * row.to_stride &&
         from_strides[outer - 1] == row.length * row.from_stride)
    row.length *= type.dims[--outer];
  const int64_t grain = ceil_div(kStridedBytesPerTask, row.length * width);
  parallel_for(type.size() / row.length, grain, [&](int64_t begin, int64_t end) {
    for (int64_t position = begin; position < end; ++position) {
      int64_t to_offset = 0;
      int64_t from_offset = 0;
      for (int64_t axis = outer, rest = position; axis-- > 0; rest /= type.dims[axis]) {
        to_offset += rest % type.dims[axis] * to_strides[axis];
        from_offset += rest % type.dims[axis] * from_strides[axis];
      }
      copy(row, static_cast<std::byte*>(to) + to_offset, static_cast<const std::byte*>(from) + from_offset);
    }
  });
}

}  // namespace ferrule::runtime
