#include <algorithm>
#include <bit>
#include <charconv>
#include <unordered_map>

#include "base/float_format.h"
#include "ir/distribution.h"
#include "ir/rules/rules.h"
#include "ir/text.h"
#include "ir/verify.h"

namespace ferrule::ir {
namespace {

template <typename T, typename... Base>
std::optional<T> from_chars(std::string_view text, Base... base) {
  T value{};
  const char* begin = std::to_address(text.begin());
  const char* end = begin + text.size();
  const auto [stop, error] = std::from_chars(begin, end, value, base...);
  return error == std::errc() && stop == end ? std::optional(value) : std::nullopt;
}

template <typename T, typename... Base>
T to_number(std::string_view text, Base... base) {
  const std::optional<T> value = from_chars<T>(text, base...);
  require(value.has_value(), "expected a number in range, found '", text, "'");
  return *value;
}

/// The bits of a number of a type that is not complex.
uint64_t to_bits(ElementType type, std::string_view text) {
  const int spare = 64 - bit_width(type);
  const bool hexadecimal = text.starts_with("0x");
  if (type == ElementType::Bool && (text == "true" || text == "false")) return text == "true";
  if (type == ElementType::F32 && !hexadecimal) return std::bit_cast<uint32_t>(to_number<float>(text));
  if (is_float(type) && !hexadecimal) return encode(type, to_number<double>(text));
  if (is_signed(type) && !hexadecimal) {
    const auto value = to_number<int64_t>(text);
    require(value << spare >> spare == value, text, " does not fit ", type);
    return value;
  }
  const auto bits = hexadecimal ? to_number<uint64_t>(text.substr(2), 16) : to_number<uint64_t>(text);
  require(bits << spare >> spare == bits, text, " does not fit ", type);
  return bits;
}

class Parser {
 public:
  explicit Parser(std::string_view text) : text_(text) {}

  /// Reads the whole text with one of the methods below, and adds the position to any error.
  template <typename T>
  T read(T (Parser::*method)()) {
    try {
      T result = (this->*method)();
      if (!at_end()) unexpected("the end of the text");
      return result;
    } catch (const Error& error) {
      const std::string_view before = text_.substr(0, mark_);
      fail(error.code(), "line ", std::ranges::count(before, '\n') + 1, ", column ",
           mark_ - before.rfind('\n'), ": ", error.what());
    }
  }

  Module module() {
    Module module;
    if (accept_word("module")) module.name = string();
    module.is_eager = accept_word("eager");
    while (accept_word("donate")) {
      const int parameter = to_number<int>(word());
      module.donations.push_back({parameter, accept_word("to") ? to_number<int>(word()) : -1});
    }
    if (accept_word("memory")) {
      do module.result_memory_kinds.push_back(string());
      while (accept(','));
    }
    if (accept_word("devices")) module.distribution = attributes();
    devices_ = grid_of(module.distribution).size();
    do {
      if (!accept_word("func")) unexpected("'func'");
      module.functions.push_back({key(), region()});
    } while (!at_end());
    return module;
  }

  Region region() {
    enter();
    Scope scope;
    list('(', ')', [&] {
      const std::string_view name = word();
      expect(':');
      scope.define(name, scope.region.add_parameter(type()));
    });
    expect('{');
    while (!accept_word("return")) statement(scope);
    Values results;
    items('}', [&] { results.push_back(scope.find(word())); });
    scope.region.set_results(std::move(results));
    --depth_;
    return std::move(scope.region);
  }

 private:
  struct Scope {
    Region region;
    std::unordered_map<std::string_view, Value> names;

    void define(std::string_view name, Value value) {
      require(names.emplace(name, value).second, "'", name, "' is defined twice");
    }
    Value find(std::string_view name) const {
      const auto found = names.find(name);
      require(found != names.end(), "'", name, "' is not defined in this region");
      return found->second;
    }
  };

  struct Definition {
    std::string_view name;
    std::optional<Type> type;
  };

  void statement(Scope& scope) {
    peek();
    const size_t start = at_;
    const std::vector<Definition> results = definitions();
    Op op;
    if (at_type()) {
      op.opcode = Opcode::Constant;
      op.attributes.set(attr::value, tensor());
    } else {
      const std::string_view name = word();
      const std::optional<Opcode> opcode = find_opcode(name);
      require(opcode.has_value(), "there is no op '", name, "'");
      op.opcode = *opcode;
      list('(', ')', [&] { op.operands.push_back(scope.find(word())); });
      if (peek() == '{') op.attributes = attributes();
    }
    if (accept('@')) op.location = std::make_shared<const std::string>(string());
    while (peek() == '(') op.regions.push_back(region());

    mark_ = start;
    std::vector<Type> types;
    for (const Definition& result : results) {
      types.push_back(result.type ? *result.type : implied_type(scope.region, op, types.size()));
    }
    const Op& added = scope.region.append(std::move(op), std::move(types));
    rules::check_op(scope.region, added, devices_);
    for (size_t i = 0; i < results.size(); ++i) scope.define(results[i].name, added.results[i]);
  }

  std::vector<Definition> definitions() {
    const size_t start = at_;
    word();
    const bool has_none = peek() == '(';
    at_ = start;
    std::vector<Definition> results;
    if (!has_none)
      items('=', [&] { results.push_back({word(), accept(':') ? std::optional(type()) : std::nullopt}); });
    return results;
  }

  static Type implied_type(const Region& region, const Op& op, size_t position) {
    if (op.opcode == Opcode::Constant) return op.attributes[attr::value].type();
    require(position < op.operands.size(), "result ", position, " needs a type");
    const Type& type = region.type(op.operands[position]);
    if (!is_elementwise(op.opcode)) return type;
    return type.with_element(
        rules::result_element(op.opcode, type.element, region.type(op.operands.back()).element));
  }

  /// An element type's name, if one comes next and begins a type.
  std::optional<ElementType> at_type() {
    peek();
    const std::string_view rest = text_.substr(at_, 16);
    return find_element_type(rest.substr(0, rest.find('[')));
  }

  Type type() {
    const std::optional<ElementType> element = at_type();
    if (!element) unexpected("a type such as f32[2,3]");
    at_ += to_string(*element).size();
    Type type{*element, dims()};
    rules::check_type(type);
    return type;
  }

  Dims dims() {
    Dims dims;
    list('[', ']', [&] { dims.push_back(to_number<int64_t>(word())); });
    return dims;
  }

  Tensor tensor() {
    const Type type = this->type();
    rules::require_kind("a constant", type, rules::kData);
    const ElementType part = part_type(type.element);
    const int parts = is_complex(type.element) ? 2 : 1;
    std::vector<uint64_t> bits;
    const auto number = [&] { bits.push_back(to_bits(part, word())); };
    list('{', '}', [&] {
      if (parts == 1) return number();
      expect('(');
      number();
      expect(',');
      number();
      expect(')');
    });
    const int64_t count = std::ssize(bits) / parts;
    require(count == type.size() || count == 1, "expected ", type.size(), " elements or one, found ", count);
    constexpr int64_t kLargestRepeated = int64_t{1} << 28;
    require(count == type.size() || type.bytes() <= kLargestRepeated, "one element cannot stand for all of ",
            type);
    const int64_t total = type.size() * parts;
    Tensor result(Type{part, {total}});
    for (int64_t i = 0; i < total; ++i) result.set_bits(i, bits[count == 1 ? i % parts : i]);
    return result.viewed_as(type);
  }

  Attributes attributes() {
    enter();
    Attributes result;
    list('{', '}', [&] {
      const std::string name = key();
      result.set(NamedAttribute::untyped(name, accept('=') ? attribute() : Attributes::Value(int64_t{1})));
    });
    --depth_;
    return result;
  }

  Attributes::Value attribute() {
    const char first = peek();
    if (first == '"' || (first >= 'A' && first <= 'Z')) return key();
    if (first == '[') return dims();
    if (first == '{') return attributes();
    if (at_type()) return tensor();
    const std::string_view text = word();
    if (const auto integer = from_chars<int64_t>(text)) return *integer;
    return std::bit_cast<double>(to_bits(ElementType::F64, text));
  }

  void enter() {
    if (++depth_ > kMaxNesting)
      fail(Code::ResourceExhausted, "the text is nested more than ", kMaxNesting, " deep");
  }

  template <typename Item>
  void list(char open, char close, const Item& item) {
    expect(open);
    items(close, item);
  }

  template <typename Item>
  void items(char close, const Item& item) {
    if (accept(close)) return;
    do item();
    while (accept(','));
    expect(close);
  }

  /// Skips blanks and comments, and returns the next character or zero.
  char peek() {
    for (;;) {
      at_ = std::min(text_.find_first_not_of(" \t\r\n", at_), text_.size());
      if (!text_.substr(at_).starts_with("//")) break;
      at_ = text_.find('\n', at_);
    }
    mark_ = at_;
    return at_ < text_.size() ? text_[at_] : '\0';
  }

  bool at_end() { return peek() == '\0' && at_ == text_.size(); }

  bool accept(char symbol) {
    if (peek() != symbol) return false;
    ++at_;
    return true;
  }

  void expect(char symbol) {
    if (!accept(symbol)) unexpected(cat("'", symbol, "'"));
  }

  /// Names and numbers are both words.
  std::string_view peek_word() {
    peek();
    const std::string_view rest = text_.substr(at_);
    const auto end = std::ranges::find_if_not(rest, [](char c) {
      return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') ||
             std::string_view("_%.+-").find(c) != std::string_view::npos;
    });
    return {rest.begin(), end};
  }

  std::string_view word() {
    const std::string_view text = peek_word();
    if (text.empty()) unexpected("a name or a number");
    at_ += text.size();
    return text;
  }

  bool accept_word(std::string_view keyword) {
    if (peek_word() != keyword) return false;
    at_ += keyword.size();
    return true;
  }

  /// A backslash and two hexadecimal digits stand for any byte.
  std::string string() {
    expect('"');
    std::string result;
    for (; at_ < text_.size() && text_[at_] != '"'; ++at_) {
      const bool escaped = text_[at_] == '\\';
      result += escaped ? static_cast<char>(to_number<uint8_t>(text_.substr(at_ + 1, 2), 16)) : text_[at_];
      if (escaped) at_ += 2;
    }
    require(at_++ < text_.size(), "the string has no end");
    return result;
  }

  std::string key() { return peek() == '"' ? string() : std::string(word()); }

  [[noreturn]] void unexpected(std::string_view expected) {
    if (at_end()) fail(Code::InvalidArgument, "expected ", expected, ", found the end of the text");
    const size_t length = std::max<size_t>(peek_word().size(), 1);
    fail(Code::InvalidArgument, "expected ", expected, ", found '", text_.substr(at_, length), "'");
  }

  std::string_view text_;
  size_t at_ = 0;
  /// The start of what an error is about.
  size_t mark_ = 0;
  int depth_ = 0;
  int64_t devices_ = 1;
};

}  // namespace

Module parse_module(std::string_view text) {
  Module module = Parser(text).read(&Parser::module);
  verify(module);
  return module;
}

Region parse_region(std::string_view text) {
  Region region = Parser(text).read(&Parser::region);
  verify(region);
  return region;
}

}  // namespace ferrule::ir
