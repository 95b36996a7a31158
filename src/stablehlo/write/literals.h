// Types and attribute values in MLIR's text.
#pragma once

#include "stablehlo/syntax.h"

namespace ferrule::stablehlo {

void print_integer(std::string& out, int64_t value);
/// Separated by commas.
void print_integers(std::string& out, const Dims& values);
/// In quotes, with escapes.
void print_string(std::string& out, std::string_view text);
/// Throws Unimplemented for a type that the tree holds only by name.
void print_type(std::string& out, const syntax::Type& type);
/// Whether the tree holds all of an attribute, and it is of a sane size. For a type, only the latter.
bool is_printable(const syntax::Attribute& value);
bool is_printable(const syntax::Type& type);
/// A printable attribute in its builtin form. Numbers are exact.
void print_attribute(std::string& out, const syntax::Attribute& value);

/// Calls `print(item)` for each item, with commas between.
template <typename Items, typename Print>
void print_list(std::string& out, const Items& items, const Print& print) {
  const char* separator = "";
  for (const auto& item : items) {
    out += std::exchange(separator, ", ");
    print(item);
  }
}

}  // namespace ferrule::stablehlo
