#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "base/error.h"

namespace ferrule {

/// Bad input may be refused in three ways. Any other exception escapes, which libFuzzer reports as a crash.
template <typename Consume>
int feed(const uint8_t* data, size_t size, const Consume& consume) {
  try {
    consume(std::string_view(reinterpret_cast<const char*>(data), size));
  } catch (const Error& error) {
    const Code code = error.code();
    if (code != Code::InvalidArgument && code != Code::Unimplemented && code != Code::ResourceExhausted)
      throw;
  }
  return 0;
}

}  // namespace ferrule
