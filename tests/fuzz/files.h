#pragma once

#include "base/error.h"
#include "formats/bytes.h"

namespace ferrule {

inline constexpr int64_t kFuzzLimit = 1 << 20;

/// A file may be refused for any cause but a fault of Ferrule's own, which escapes as a crash.
template <typename Consume>
int feed_file(const uint8_t* data, size_t size, const Consume& consume) {
  try {
    consume(formats::Bytes::copy_of({reinterpret_cast<const char*>(data), size}));
  } catch (const Error& error) {
    if (error.code() == Code::Internal || error.code() == Code::Unknown) throw;
  }
  return 0;
}

}  // namespace ferrule
