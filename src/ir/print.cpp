#include <algorithm>
#include <bit>
#include <charconv>
#include <cmath>
#include <utility>

#include "base/float_format.h"
#include "ir/text.h"

namespace ferrule::ir {
namespace {

template <typename... Arguments>
std::string to_chars(Arguments... arguments) {
  char buffer[32];
  return {buffer, std::to_chars(buffer, std::end(buffer), arguments...).ptr};
}

std::string float_text(ElementType type, uint64_t bits) {
  const double value = decode(type, bits);
  if (encode(type, value) != bits || (type == ElementType::F64 && std::isnan(value)))
    return "0x" + to_chars(bits, 16);
  if (type == ElementType::F32) return to_chars(std::bit_cast<float>(static_cast<uint32_t>(bits)));
  return to_chars(value);
}

/// Whether the text is a word of upper-case or lower-case letters, digits and underscores.
bool is_word(std::string_view text, char first_letter) {
  const auto is_letter = [&](char c) { return c >= first_letter && c < first_letter + 26; };
  return !text.empty() && is_letter(text[0]) && std::ranges::all_of(text, [&](char c) {
    return is_letter(c) || (c >= '0' && c <= '9') || c == '_';
  });
}

class Printer {
 public:
  std::string take() { return std::move(out_); }

  void module(const Module& module) {
    if (!module.name.empty()) write("module ", quoted(module.name), '\n');
    if (module.is_eager) write("eager\n");
    for (const auto [parameter, result] : module.donations) {
      write("donate ", parameter, result < 0 ? "" : cat(" to ", result), '\n');
    }
    if (!module.result_memory_kinds.empty()) {
      list("memory ", module.result_memory_kinds, "\n",
           [&](const std::string& kind) { write(quoted(kind)); });
    }
    if (!module.distribution.entries().empty()) {
      write("devices ");
      (*this)(module.distribution);
      write('\n');
    }
    for (const Function& function : module.functions) {
      write("func ", key(function.name));
      region(function.body, 0);
      write('\n');
    }
  }

  void region(const Region& region, int depth) {
    // Values are numbered in the order in which they are printed, which is the order in which they are read.
    std::vector<int> numbers(region.value_count(), -1);
    int count = 0;
    const auto use = [&](Value value) {
      write('%', value >= 0 && value < numbers.size() ? numbers[value] : -1);
    };
    const auto name = [&](Value value) { write('%', numbers[value] = count++); };
    const auto define = [&](Value value) {
      name(value);
      write(": ", region.type(value));
    };
    list("(", region.parameters(), ") {", define);
    for (const Op& op : region.ops()) {
      new_line(depth + 1);
      if (const Tensor* value = plain_constant(region, op)) {
        name(op.result());
        write(" = ");
        (*this)(*value);
      } else {
        if (!op.results.empty()) list("", op.results, " = ", define);
        write(op.opcode);
        list("(", op.operands, ")", use);
        if (!op.attributes.entries().empty()) {
          write(' ');
          (*this)(op.attributes);
        }
      }
      if (op.location) write(" @", quoted(*op.location));
      for (const Region& inner : op.regions) {
        write(' ');
        this->region(inner, depth + 1);
      }
    }
    new_line(depth + 1);
    list(region.results().empty() ? "return" : "return ", region.results(), "", use);
    new_line(depth);
    write('}');
  }

  // The values of attributes.
  void operator()(int64_t value) { write(value); }
  void operator()(const Dims& value) { write(value); }
  void operator()(const std::string& value) { write(is_word(value, 'A') ? value : quoted(value)); }

  void operator()(double value) {
    const std::string text = float_text(ElementType::F64, std::bit_cast<uint64_t>(value));
    write(text, text.find_first_not_of("-0123456789") == std::string::npos ? ".0" : "");
  }

  void operator()(const Attributes& attributes) {
    list("{", attributes.entries(), "}", [&](const NamedAttribute& entry) {
      write(key(entry.name), " = ");
      std::visit(*this, entry.value);
    });
  }

  void operator()(const Tensor& tensor) {
    const Type& type = tensor.type();
    const bool complex = is_complex(type.element);
    const Tensor parts = complex ? tensor.viewed_as({part_type(type.element), {2 * type.size()}}) : tensor;
    const int64_t count = tensor.is_splat() ? 1 : type.size();
    write(type, '{');
    for (int64_t i = 0; i < count; ++i) {
      if (i > 0) write(", ");
      if (complex) {
        write('(', number(parts, 2 * i), ", ", number(parts, 2 * i + 1), ')');
      } else {
        write(number(parts, i));
      }
    }
    write('}');
  }

 private:
  static const Tensor* plain_constant(const Region& region, const Op& op) {
    if (op.opcode != Opcode::Constant || op.results.size() != 1 || op.attributes.entries().size() != 1)
      return nullptr;
    const Tensor* value = std::get_if<Tensor>(op.attributes.find(attr::value));
    return value && value->type() == region.type(op.result()) ? value : nullptr;
  }

  static std::string number(const Tensor& tensor, int64_t position) {
    const ElementType type = tensor.type().element;
    if (is_float(type)) return float_text(type, tensor.bits(position));
    return is_signed(type) ? cat(tensor.integer(position)) : cat(tensor.bits(position));
  }

  static std::string quoted(std::string_view text) {
    std::string result = "\"";
    for (const unsigned char c : text) {
      if (c >= ' ' && c <= '~' && c != '"' && c != '\\') {
        result += static_cast<char>(c);
      } else {
        result += cat(c < 16 ? "\\0" : "\\", to_chars(c, 16));
      }
    }
    return result + '"';
  }

  static std::string key(const std::string& name) { return is_word(name, 'a') ? name : quoted(name); }

  template <typename... Parts>
  void write(const Parts&... parts) {
    (append_text(out_, parts), ...);
  }

  template <typename Items, typename Write>
  void list(const char* open, const Items& items, const char* close, const Write& write_item) {
    out_ += open;
    const char* separator = "";
    for (const auto& item : items) {
      out_ += std::exchange(separator, ", ");
      write_item(item);
    }
    out_ += close;
  }

  void new_line(int depth) {
    out_ += '\n';
    out_.append(2 * depth, ' ');
  }

  std::string out_;
};

}  // namespace

std::string print(const Module& module) {
  Printer printer;
  printer.module(module);
  return printer.take();
}

std::string print(const Region& region) {
  Printer printer;
  printer.region(region, 0);
  return printer.take() + '\n';
}

}  // namespace ferrule::ir
