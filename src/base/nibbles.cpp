#include "base/nibbles.h"

#include <algorithm>

namespace ferrule {

bool fits_nibbles(const Tensor& tensor) {
  constexpr size_t kPiece = 4096;
  const Type& type = tensor.type();
  if (type.rank() == 0 || type.dims.back() % 2 != 0) return false;
  const uint8_t bias = is_signed(type.element) ? 8 : 0;
  const std::span<const uint8_t> values = tensor.elements<uint8_t>();
  uint8_t bits = 0;
  for (size_t at = 0; at < values.size() && bits < 16; at += kPiece) {
    for (const uint8_t value : values.subspan(at, std::min(kPiece, values.size() - at))) bits |= value + bias;
  }
  return bits < 16;
}

Tensor pack_nibbles(const Tensor& tensor, PageArena& arena) {
  Type type = tensor.type().with_element(ElementType::U8);
  type.dims.back() /= 2;
  Tensor packed = arena.allocate(type);
  const uint8_t* pair = tensor.elements<uint8_t>().data();
  for (uint8_t& byte : packed.elements<uint8_t>()) {
    byte = (pair[0] & 15) | pair[1] << 4;
    pair += 2;
  }
  return packed;
}

}  // namespace ferrule
