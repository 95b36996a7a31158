#include "stablehlo/write/literals.h"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "base/float_format.h"
#include "ir/verify.h"

namespace ferrule::stablehlo {
namespace {

using syntax::Attribute;
using TypeKind = syntax::Type::Kind;

constexpr char kDigits[] = "0123456789ABCDEF";
/// Longer constants are written as bytes, which are faster to write and to read.
constexpr int64_t kMostListed = 16;
/// Types and attributes may share their parts, so a small input can describe a vast one.
constexpr int64_t kMostParts = 1 << 16;

template <typename Number, typename... Format>
void print_chars(std::string& out, Number value, Format... format) {
  char text[32];
  out.append(text, std::to_chars(text, text + sizeof text, value, format...).ptr);
}

/// In decimal where that reads back as the same bits, and otherwise as the bits.
void print_float(std::string& out, ElementType element, uint64_t bits) {
  const double value = decode(element, bits);
  std::string text;
  if (element == ElementType::F64) {
    print_chars(text, value);
  } else {
    print_chars(text, static_cast<float>(value));
  }
  double parsed = 0;
  std::from_chars(text.data(), text.data() + text.size(), parsed);
  if (!std::isfinite(value) || encode(element, parsed) != bits) {
    out += "0x";
    return print_chars(out, bits, 16);
  }
  if (text.find('.') == std::string::npos) text.insert(std::min(text.find('e'), text.size()), ".0");
  out += text;
}

void print_element(std::string& out, const Tensor& tensor, int64_t position) {
  const ElementType element = tensor.type().element;
  switch (kind(element)) {
    case Kind::Bool: out += tensor.bits(position) ? "true" : "false"; break;
    case Kind::Signed: print_chars(out, tensor.integer(position)); break;
    case Kind::Unsigned: print_chars(out, tensor.bits(position)); break;
    case Kind::Float: print_float(out, element, tensor.bits(position)); break;
    case Kind::Complex: {
      const Tensor parts = tensor.viewed_as({part_type(element), {2 * tensor.type().size()}});
      out += '(';
      print_list(out, Dims{0, 1}, [&](int64_t part) { print_element(out, parts, 2 * position + part); });
      out += ')';
      break;
    }
    case Kind::Token: break;
  }
}

void print_nested(std::string& out, const Tensor& tensor, int64_t axis, int64_t& position) {
  if (axis == tensor.type().rank()) return print_element(out, tensor, position++);
  out += '[';
  for (int64_t i = 0; i < tensor.type().dims[axis]; ++i) {
    if (i > 0) out += ", ";
    print_nested(out, tensor, axis + 1, position);
  }
  out += ']';
}

void print_bytes(std::string& out, const Tensor& tensor) {
  out += "\"0x";
  const size_t start = out.size();
  const size_t size = tensor.type().bytes();
  out.resize(start + 2 * size);
  for (size_t i = 0; i < size; ++i) {
    const auto byte = static_cast<uint8_t>(tensor.data()[i]);
    out[start + 2 * i] = kDigits[byte >> 4];
    out[start + 2 * i + 1] = kDigits[byte & 15];
  }
  out += '"';
}

void print_elements(std::string& out, const Tensor& tensor) {
  int64_t position = 0;
  if (tensor.is_splat()) {
    print_element(out, tensor, 0);
  } else if (tensor.type().size() <= kMostListed || bit_width(tensor.type().element) < 8) {
    // How narrow elements are packed into bytes depends on the version of MLIR.
    print_nested(out, tensor, 0, position);
  } else {
    print_bytes(out, tensor);
  }
}

void print_numbers(std::string& out, const Attribute& value) {
  if (value.type->kind == TypeKind::Scalar) {
    print_element(out, value.numbers, 0);
    if (value.type->element == ElementType::Bool) return;
  } else {
    out += "dense<";
    if (!contains(value.type->dims, 0)) print_elements(out, value.numbers);
    out += '>';
  }
  out += " : ";
  print_type(out, *value.type);
}

void print_types(std::string& out, const std::vector<const syntax::Type*>& types, const char* open,
                 const char* close) {
  out += open;
  print_list(out, types, [&](const syntax::Type* type) { print_type(out, *type); });
  out += close;
}

bool is_printable(const syntax::Type& type, int depth, int64_t& parts_left) {
  const auto printable = [&](const syntax::Type* part) { return is_printable(*part, depth + 1, parts_left); };
  return --parts_left >= 0 && depth < ir::kMaxNesting && std::ranges::all_of(type.members, printable) &&
         std::ranges::all_of(type.results, printable);
}

bool is_printable(const Attribute& value, int depth, int64_t& parts_left) {
  const auto printable = [&](const syntax::Entry& entry) {
    return is_printable(*entry.value, depth + 1, parts_left);
  };
  --parts_left;
  return parts_left >= 0 && depth < ir::kMaxNesting && value.kind != Attribute::Kind::Opaque &&
         (!value.type || is_printable(*value.type, depth, parts_left)) &&
         std::ranges::all_of(value.entries, printable);
}

}  // namespace

void print_integer(std::string& out, int64_t value) { print_chars(out, value); }

void print_integers(std::string& out, const Dims& values) {
  print_list(out, values, [&](int64_t value) { print_chars(out, value); });
}

void print_string(std::string& out, std::string_view text) {
  out += '"';
  for (const char c : text) {
    const auto byte = static_cast<uint8_t>(c);
    if (byte >= ' ' && byte < 0x7f && c != '"' && c != '\\') {
      out += c;
    } else {
      out += {'\\', kDigits[byte >> 4], kDigits[byte & 15]};
    }
  }
  out += '"';
}

void print_type(std::string& out, const syntax::Type& type) {
  if (type.kind == TypeKind::Tuple) return print_types(out, type.members, "tuple<", ">");
  if (type.kind == TypeKind::Future) return print_types(out, type.members, "!stablehlo.future<", ">");
  if (type.kind == TypeKind::Function) {
    print_types(out, type.members, "(", ")");
    return print_types(out, type.results, " -> (", ")");
  }
  if (!type.element) fail(Code::Unimplemented, "a type that is ", type.description, " is not supported");
  if (type.kind == TypeKind::Scalar) {
    out += type.element == ElementType::Token ? "!stablehlo.token" : to_string(*type.element);
    return;
  }
  out += type.kind == TypeKind::UnrankedTensor ? "tensor<*x" : "tensor<";
  for (int64_t dim : type.dims) {
    if (dim == syntax::kDynamic) {
      out += '?';
    } else {
      print_chars(out, dim);
    }
    out += 'x';
  }
  out += to_string(*type.element);
  out += '>';
}

bool is_printable(const Attribute& value) {
  int64_t parts_left = kMostParts;
  return is_printable(value, 0, parts_left);
}

bool is_printable(const syntax::Type& type) {
  int64_t parts_left = kMostParts;
  return is_printable(type, 0, parts_left);
}

void print_attribute(std::string& out, const Attribute& value) {
  switch (value.kind) {
    case Attribute::Kind::Unit: out += "unit"; break;
    case Attribute::Kind::Numbers: print_numbers(out, value); break;
    case Attribute::Kind::String: print_string(out, value.text); break;
    case Attribute::Kind::Type: print_type(out, *value.type); break;
    case Attribute::Kind::Array:
      out += '[';
      print_list(out, value.entries, [&](const syntax::Entry& item) { print_attribute(out, *item.value); });
      out += ']';
      break;
    case Attribute::Kind::Dictionary:
      out += '{';
      print_list(out, value.entries, [&](const syntax::Entry& entry) {
        print_string(out, entry.name);
        out += " = ";
        print_attribute(out, *entry.value);
      });
      out += '}';
      break;
    case Attribute::Kind::Opaque: ensure(false, "an opaque attribute is not printed");
  }
}

}  // namespace ferrule::stablehlo
