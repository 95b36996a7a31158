// The primitives of MLIR bytecode: https://mlir.llvm.org/docs/BytecodeFormat/
#pragma once

#include <bit>
#include <cstdint>
#include <cstring>
#include <string_view>

#include "base/error.h"

namespace ferrule::stablehlo::bytecode {

template <typename... Parts>
[[noreturn]] void damaged(const Parts&... parts) {
  fail(Code::InvalidArgument, "damaged StableHLO bytecode: ", parts...);
}

/// A range of the file that is consumed from the front. Every read is checked.
class Cursor {
 public:
  Cursor() = default;
  explicit Cursor(std::string_view file) : file_(file.data()), rest_(file) {}

  bool empty() const { return rest_.empty(); }
  std::string_view rest() const { return rest_; }

  std::string_view bytes(uint64_t count) {
    if (count > rest_.size())
      damaged("expected ", count, " bytes at offset ", offset(), ", found ", rest_.size());
    const std::string_view front = rest_.substr(0, count);
    rest_.remove_prefix(count);
    return front;
  }
  Cursor take(uint64_t count) { return {file_, bytes(count)}; }
  uint8_t byte() { return bytes(1)[0]; }

  /// The trailing zeros of the first byte count the bytes that follow.
  uint64_t varint() {
    const uint8_t first = byte();
    if (first & 1) return first >> 1;
    const int more = std::countr_zero(first);
    uint64_t high = 0;
    std::memcpy(&high, bytes(more).data(), more);
    return more == 8 ? high : (high << 8 | first) >> (more + 1);
  }
  int64_t signed_varint() {
    const uint64_t zigzag = varint();
    return static_cast<int64_t>(zigzag >> 1 ^ -(zigzag & 1));
  }

  struct Flagged {
    uint64_t value;
    bool flag;
  };
  Flagged flagged() {
    const uint64_t both = varint();
    return {both >> 1, (both & 1) != 0};
  }

  /// The length of a list whose items take at least a byte each, and so safe to allocate for.
  size_t count() { return checked_count(varint()); }
  size_t checked_count(uint64_t count) const {
    if (count > rest_.size())
      damaged("a list of ", count, " items at offset ", offset(), " overruns its section");
    return count;
  }
  std::string_view blob() { return bytes(varint()); }

  std::string_view c_string() {
    const size_t length = rest_.find('\0');
    if (length == std::string_view::npos) damaged("the string at offset ", offset(), " does not end");
    return bytes(length + 1).substr(0, length);
  }

  void align(uint64_t alignment) {
    if (!std::has_single_bit(alignment)) damaged("the alignment ", alignment, " is not a power of two");
    bytes(-offset() & (alignment - 1));
  }

  /// Reads a section's header, and returns its contents.
  Cursor section(uint8_t& id) {
    const uint8_t header = byte();
    const uint64_t length = varint();
    if (header & 0x80) align(varint());
    id = header & 0x7f;
    return take(length);
  }

 private:
  Cursor(const char* file, std::string_view rest) : file_(file), rest_(rest) {}
  uint64_t offset() const { return rest_.data() - file_; }

  const char* file_ = nullptr;
  std::string_view rest_;
};

template <typename Table>
auto& checked_entry(Table& table, uint64_t index, const char* what) {
  if (index >= table.size()) damaged("reference to ", what, ' ', index, " of ", table.size());
  return table[index];
}

}  // namespace ferrule::stablehlo::bytecode
