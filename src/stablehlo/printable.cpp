#include "stablehlo/printable.h"

#include <algorithm>
#include <bit>
#include <cstdint>

namespace ferrule::stablehlo {
namespace {

/// The length of the printable UTF-8 character at the front, or 0.
size_t character_length(std::string_view text) {
  const auto lead = static_cast<uint8_t>(text[0]);
  if (lead < 0x80) return lead >= ' ';
  const size_t length = std::countl_one(lead);
  if (length < 2 || length > 4 || length > text.size()) return 0;
  uint32_t code = lead & (0x7f >> length);
  for (char next : text.substr(1, length - 1)) {
    if ((next & 0xc0) != 0x80) return 0;
    code = code << 6 | (next & 0x3f);
  }
  constexpr uint32_t kLowest[] = {0x80, 0x800, 0x10000};
  const bool is_surrogate = code >> 11 == 0x1b;
  return code >= kLowest[length - 2] && code <= 0x10ffff && !is_surrogate ? length : 0;
}

}  // namespace

std::string printable(std::string_view message) {
  constexpr size_t kLongest = 4096;
  std::string text;
  while (!message.empty() && text.size() < kLongest) {
    const size_t length = character_length(message);
    text += length > 0 ? message.substr(0, length) : "?";
    message.remove_prefix(std::max<size_t>(length, 1));
  }
  return text;
}

}  // namespace ferrule::stablehlo
