#include "stablehlo/read.h"

#include <algorithm>
#include <bit>

#include "stablehlo/bytecode/read_bytecode.h"
#include "stablehlo/import/import.h"
#include "stablehlo/text/read_text.h"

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

/// Messages quote the input, which may hold anything, and hosts such as Python need them in UTF-8.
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

}  // namespace

ir::Module read(std::string_view bytes, const ir::Grid& grid) {
  try {
    return import_program(is_bytecode(bytes) ? read_bytecode(bytes) : read_text(bytes), grid);
  } catch (const Error& error) {
    throw Error(error.code(), printable(error.what()));
  }
}

}  // namespace ferrule::stablehlo
