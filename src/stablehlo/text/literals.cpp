#include "stablehlo/text/literals.h"

#include <charconv>
#include <cstring>
#include <limits>

#include "base/float_format.h"

namespace ferrule::stablehlo::text {
namespace {

/// Reads the first two characters.
char hex_byte(Scanner& in, std::string_view digits) {
  const auto nibble = [&](size_t i) {
    const char c = i < digits.size() ? digits[i] : ' ';
    if (c >= '0' && c <= '9') return c - '0';
    if ((c | 0x20) < 'a' || (c | 0x20) > 'f')
      in.error("expected two hexadecimal digits, found '", digits.substr(0, 2), '\'');
    return (c | 0x20) - 'a' + 10;
  };
  return static_cast<char>(nibble(0) << 4 | nibble(1));
}

uint64_t decimal_float_bits(Scanner& in, std::string_view number, ElementType element) {
  double value = 0;
  const auto [end, problem] = std::from_chars(number.data(), number.data() + number.size(), value);
  if (end != number.data() + number.size()) in.error("'", number, "' is not a number");
  if (problem == std::errc::result_out_of_range) {
    const bool tiny = number.find('-', 1) != std::string_view::npos;
    value = (number[0] == '-' ? -1 : 1) * (tiny ? 0 : std::numeric_limits<double>::infinity());
  }
  return encode(element, value);
}

uint64_t read_bits(Scanner& in, ElementType element) {
  if (element == ElementType::Bool && in.accept_word("true")) return 1;
  if (element == ElementType::Bool && in.accept_word("false")) return 0;
  return number_bits(in, in.number(), element);
}

void read_lists(Scanner& in, Tensor& tensor, int64_t axis, int64_t& position) {
  if (axis == tensor.type().rank()) return read_element(in, tensor, position++);
  const int64_t extent = tensor.type().dims[axis];
  int64_t count = 0;
  in.list("[", "]", [&] {
    if (count++ == extent) in.error("axis ", axis, " of ", tensor.type(), " has too many elements");
    read_lists(in, tensor, axis + 1, position);
  });
  if (count != extent) in.error("axis ", axis, " of ", tensor.type(), " has only ", count, " elements");
}

}  // namespace

std::string unescape(Scanner& in, std::string_view quoted) {
  std::string text;
  for (size_t i = 0; i < quoted.size(); ++i) {
    if (quoted[i] != '\\') {
      text += quoted[i];
    } else if (const size_t simple = std::string_view("\\\"nt").find(quoted[++i]);
               simple != std::string_view::npos) {
      text += "\\\"\n\t"[simple];
    } else {
      text += hex_byte(in, quoted.substr(i++));
    }
  }
  return text;
}

std::string unhex(Scanner& in, std::string_view quoted) {
  if (!quoted.starts_with("0x")) in.error("expected the data to start with 0x");
  std::string bytes;
  bytes.reserve(quoted.size() / 2);
  for (size_t i = 2; i < quoted.size(); i += 2) bytes += hex_byte(in, quoted.substr(i));
  return bytes;
}

uint64_t number_bits(Scanner& in, std::string_view number, ElementType element) {
  const bool negative = number.starts_with('-');
  std::string_view digits = number.substr(negative);
  const bool hexadecimal = digits.starts_with("0x");
  if (is_float(element) && !hexadecimal) return decimal_float_bits(in, number, element);
  if (hexadecimal) digits.remove_prefix(2);
  uint64_t magnitude = 0;
  const auto read =
      std::from_chars(digits.data(), digits.data() + digits.size(), magnitude, hexadecimal ? 16 : 10);
  // MLIR's integers have no sign, so a signed type takes the values of the unsigned one too.
  const uint64_t all_ones = ~uint64_t{0} >> (64 - bit_width(element));
  const bool takes_negatives = is_signed(element) || element == ElementType::Bool;
  const uint64_t largest = !negative ? all_ones : takes_negatives ? all_ones / 2 + 1 : 0;
  if (read.ptr != digits.data() + digits.size() || read.ec != std::errc() || magnitude > largest) {
    in.error("'", number, "' is not a value of type ", element);
  }
  return negative ? -magnitude : magnitude;
}

void read_element(Scanner& in, Tensor& tensor, int64_t position) {
  const ElementType element = tensor.type().element;
  if (!is_complex(element)) return tensor.set_bits(position, read_bits(in, element));
  const ElementType part = part_type(element);
  for (int i : {0, 1}) {
    in.expect(i == 0 ? "(" : ",");
    const uint64_t bits = read_bits(in, part);
    std::memcpy(tensor.data() + (2 * position + i) * byte_width(part), &bits, byte_width(part));
  }
  in.expect(")");
}

Tensor read_elements(Scanner& in, const Type& type, size_t length) {
  if (in.peek() == '>' && type.size() == 0) return Tensor(type);
  const Type stored = in.peek() == '[' ? type : type.with_dims({});
  if (stored.size() > length) in.error("the constant is too short for ", type);
  Tensor tensor(stored);
  int64_t position = 0;
  read_lists(in, tensor, 0, position);
  return tensor;
}

}  // namespace ferrule::stablehlo::text
