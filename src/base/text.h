// String building that is cheap to compile.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

namespace ferrule {

/// Appends numbers in decimal, vectors as "[a, b]", and anything else through its `to_string`.
template <typename T>
void append_text(std::string& out, const T& part) {
  if constexpr (std::is_same_v<T, char> || std::is_convertible_v<const T&, std::string_view>) {
    out += part;
  } else if constexpr (std::is_arithmetic_v<T>) {
    out += std::to_string(part);
  } else if constexpr (requires { to_string(part); }) {
    out += to_string(part);
  } else {
    out += '[';
    const char* separator = "";
    for (const auto& item : part) {
      out += separator;
      append_text(out, item);
      separator = ", ";
    }
    out += ']';
  }
}

template <typename... Parts>
std::string cat(const Parts&... parts) {
  std::string out;
  (append_text(out, parts), ...);
  return out;
}

}  // namespace ferrule
