#include "base/protobuf.h"

#include "base/error.h"

namespace ferrule::protobuf {
namespace {

enum WireType { Varint = 0, Fixed64 = 1, Delimited = 2, Fixed32 = 5 };

[[noreturn]] void fail_damaged() { fail(Code::InvalidArgument, "the compile options are damaged"); }

std::string_view take(std::string_view& rest, uint64_t size) {
  if (size > rest.size()) fail_damaged();
  const std::string_view taken = rest.substr(0, size);
  rest.remove_prefix(size);
  return taken;
}

uint64_t take_varint(std::string_view& rest) {
  uint64_t value = 0;
  for (int shift = 0; shift < 64; shift += 7) {
    const auto byte = static_cast<uint8_t>(take(rest, 1)[0]);
    value |= uint64_t{byte & 0x7fU} << shift;
    if (byte < 0x80) return value;
  }
  fail_damaged();
}

std::string varint(uint64_t value) {
  std::string bytes;
  for (; value >= 0x80; value >>= 7) bytes += static_cast<char>(value | 0x80);
  return bytes + static_cast<char>(value);
}

}  // namespace

std::vector<std::string_view> fields(std::string_view message, int number) {
  std::vector<std::string_view> found;
  while (!message.empty()) {
    const uint64_t tag = take_varint(message);
    std::string_view value = message;
    switch (tag & 7) {
      case Varint:
        take_varint(message);
        value.remove_suffix(message.size());
        break;
      case Fixed64: value = take(message, 8); break;
      case Fixed32: value = take(message, 4); break;
      case Delimited: value = take(message, take_varint(message)); break;
      default: fail_damaged();
    }
    if (tag >> 3 == number) found.push_back(value);
  }
  return found;
}

std::string_view field(std::string_view message, int number) {
  const std::vector<std::string_view> all = fields(message, number);
  return all.empty() ? std::string_view() : all.back();
}

Dims integers(std::string_view message, int number) {
  Dims values;
  for (std::string_view bytes : fields(message, number)) {
    while (!bytes.empty()) values.push_back(static_cast<int64_t>(take_varint(bytes)));
  }
  return values;
}

int64_t integer(std::string_view message, int number, int64_t absent) {
  const Dims values = integers(message, number);
  return values.empty() ? absent : values.back();
}

std::string integer_field(int number, int64_t value) { return varint(number << 3 | Varint) + varint(value); }

std::string double_field(int number, double value) {
  return varint(number << 3 | Fixed64) + std::string(reinterpret_cast<const char*>(&value), sizeof value);
}

std::string integers_field(int number, const Dims& values) {
  std::string packed;
  for (const int64_t value : values) packed += varint(value);
  return bytes_field(number, packed);
}

std::string bytes_field(int number, const std::string& bytes) {
  return varint(number << 3 | Delimited) + varint(bytes.size()) + bytes;
}

}  // namespace ferrule::protobuf
