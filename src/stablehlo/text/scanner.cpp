#include "stablehlo/text/scanner.h"

#include <algorithm>
#include <charconv>

namespace ferrule::stablehlo::text {
namespace {

bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_letter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_'; }
bool continues_word(char c) { return is_letter(c) || is_digit(c) || c == '$' || c == '.'; }

}  // namespace

void Scanner::skip_space() {
  while (!at_end()) {
    const char c = text_[offset_];
    if (c == ' ' || c == '\n' || c == '\t' || c == '\r') {
      ++offset_;
    } else if (c == '/' && text_.substr(offset_).starts_with("//")) {
      offset_ = std::min(text_.find_first_of("\r\n", offset_), text_.size());
    } else {
      break;
    }
  }
}

std::string_view Scanner::take(size_t count) {
  const std::string_view token = text_.substr(offset_, count);
  offset_ += token.size();
  skip_space();
  return token;
}

size_t Scanner::end_of_word(size_t start) const {
  while (start < text_.size() && continues_word(text_[start])) ++start;
  return start;
}

bool Scanner::at_word() const { return is_letter(peek()); }

bool Scanner::accept(std::string_view symbol) {
  if (peek() != symbol[0] || !text_.substr(offset_).starts_with(symbol)) return false;
  take(symbol.size());
  return true;
}

void Scanner::expect(std::string_view symbol) {
  if (!accept(symbol)) expected(cat('\'', symbol, '\''));
}

bool Scanner::accept_word(std::string_view word) {
  const size_t end = offset_ + word.size();
  return (end >= text_.size() || !continues_word(text_[end])) && accept(word);
}

void Scanner::expect_word(std::string_view word) {
  if (!accept_word(word)) expected(cat('\'', word, '\''));
}

std::string_view Scanner::word() {
  if (!at_word()) expected("a name");
  return take(end_of_word(offset_) - offset_);
}

std::string_view Scanner::name(char sigil) {
  size_t end = end_of_word(offset_ + 1);
  // Such a name may hold hyphens, but not the one of an arrow.
  while (end + 1 < text_.size() && text_[end] == '-' && text_[end + 1] != '>') end = end_of_word(end + 1);
  if (peek() != sigil || end == offset_ + 1) expected(cat("a name that starts with '", sigil, '\''));
  return take(end - offset_).substr(1);
}

int64_t Scanner::digits() {
  int64_t value = 0;
  const char* begin = text_.data() + offset_;
  const auto [end, problem] = std::from_chars(begin, text_.data() + text_.size(), value);
  if (!at_digit() || problem != std::errc()) expected("an integer that fits 63 bits");
  take(end - begin);
  return value;
}

std::string_view Scanner::number() {
  const size_t first = offset_ + (peek() == '-');
  if (first == text_.size() || !is_digit(text_[first])) expected("a number");
  size_t end = end_of_word(first);
  const bool at_exponent = text_[end - 1] == 'e' || text_[end - 1] == 'E';
  if (at_exponent && end < text_.size() && (text_[end] == '+' || text_[end] == '-'))
    end = end_of_word(end + 1);
  return take(end - offset_);
}

std::string_view Scanner::quoted() {
  if (peek() != '"') expected("a string");
  size_t end = offset_ + 1;
  while (end < text_.size() && text_[end] != '"' && text_[end] != '\n') end += text_[end] == '\\' ? 2 : 1;
  if (end >= text_.size() || text_[end] != '"') error("the string does not end");
  const std::string_view token = take(end + 1 - offset_);
  return token.substr(1, token.size() - 2);
}

std::string_view Scanner::group() {
  constexpr std::string_view kOpening = "([{<";
  constexpr std::string_view kClosing = ")]}>";
  if (kOpening.find(peek()) == std::string_view::npos) expected("an opening bracket");
  const size_t start = offset_;
  std::string pending;
  while (true) {
    const char c = peek();
    if (c == '"') {
      quoted();
    } else if (c == '(' || c == '[' || c == '{' || c == '<') {
      pending += kClosing[kOpening.find(c)];
      take(1);
    } else if (c == ')' || c == ']' || c == '}' || c == '>' || at_end()) {
      const size_t end = offset_ + 1;
      expect({&pending.back(), 1});
      pending.pop_back();
      if (pending.empty()) return text_.substr(start, end - start);
    } else if (!accept("->")) {
      take(1);
    }
  }
}

Scanner::LineAndColumn Scanner::position() {
  if (offset_ < known_offset_) {
    known_offset_ = 0;
    known_ = {};
  }
  for (; known_offset_ < offset_; ++known_offset_) {
    known_ = text_[known_offset_] == '\n' ? LineAndColumn{known_.line + 1, 1}
                                          : LineAndColumn{known_.line, known_.column + 1};
  }
  return known_;
}

void Scanner::expected(std::string_view what) {
  constexpr size_t kShown = 24;
  const std::string_view next = text_.substr(offset_, kShown);
  if (next.empty()) error("expected ", what, ", found the end");
  error("expected ", what, ", found '", next.substr(0, next.find('\n')), '\'');
}

}  // namespace ferrule::stablehlo::text
