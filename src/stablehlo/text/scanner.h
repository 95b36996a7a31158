// The lexical level of MLIR text. There is no token stream, because what a token is depends on where it
// stands: "2x3xf32" is a shape in one place, and "0x3" a number in another.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "base/error.h"

namespace ferrule::stablehlo::text {

/// Always stands at the start of a token: whatever consumes one also skips the space and comments after it.
class Scanner {
 public:
  explicit Scanner(std::string_view text) : text_(text) { skip_space(); }

  std::string_view text() const { return text_; }
  size_t offset() const { return offset_; }
  void seek(size_t offset) { offset_ = offset; }
  bool at_end() const { return offset_ == text_.size(); }
  /// Zero at the end.
  char peek() const { return at_end() ? '\0' : text_[offset_]; }
  bool at_digit() const { return peek() >= '0' && peek() <= '9'; }
  bool at_word() const;

  /// Consumes these characters if they come next, whatever follows them.
  bool accept(std::string_view symbol);
  void expect(std::string_view symbol);
  /// The same for a whole word.
  bool accept_word(std::string_view word);
  void expect_word(std::string_view word);

  /// An identifier, which may hold dots.
  std::string_view word();
  /// What follows a sigil, as in "%0" or "#loc1".
  std::string_view name(char sigil);
  /// Decimal digits and nothing more.
  int64_t digits();
  /// An integer or float with its sign, decimal or hexadecimal, as it is written.
  std::string_view number();
  /// What stands between the quotes, with its escapes.
  std::string_view quoted();
  /// Skips from an opening bracket of any kind to its partner, and returns all of that.
  std::string_view group();

  /// Calls `item` for each of the comma-separated items between two brackets.
  template <typename Item>
  void list(std::string_view open, std::string_view close, const Item& item) {
    expect(open);
    if (accept(close)) return;
    do item();
    while (accept(","));
    expect(close);
  }

  struct LineAndColumn {
    uint64_t line = 1;
    uint64_t column = 1;
  };
  /// Cheap for as long as the scanner only moves forwards between calls.
  LineAndColumn position();

  template <typename... Parts>
  [[noreturn]] void error(const Parts&... parts) {
    const LineAndColumn here = position();
    fail(Code::InvalidArgument, "StableHLO text, line ", here.line, ", column ", here.column, ": ", parts...);
  }
  [[noreturn]] void expected(std::string_view what);

 private:
  void skip_space();
  size_t end_of_word(size_t start) const;
  /// Moves past the next `count` characters and returns them.
  std::string_view take(size_t count);

  std::string_view text_;
  size_t offset_ = 0;
  /// The last position that was worked out.
  size_t known_offset_ = 0;
  LineAndColumn known_;
};

}  // namespace ferrule::stablehlo::text
