#pragma once

#include <gtest/gtest.h>
#include <unistd.h>

#include <functional>
#include <string>

#include "base/error.h"
#include "ferrule/value.h"

namespace ferrule {

/// "CODE: message", or "no error".
inline std::string error_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    return cat(error.code(), ": ", error.what());
  }
  return "no error";
}

inline Tensor zeros(ElementType element, Dims dims) { return Tensor(Type{element, std::move(dims)}); }

/// A path whose file is removed with it.
struct ScratchFile {
  explicit ScratchFile(const char* name) : path(cat(testing::TempDir(), "ferrule-", getpid(), '-', name)) {}
  ScratchFile(const ScratchFile&) = delete;
  ScratchFile& operator=(const ScratchFile&) = delete;
  ~ScratchFile() { unlink(path.c_str()); }

  std::string path;
};

}  // namespace ferrule

#define EXPECT_ERROR(statement, text) EXPECT_EQ(::ferrule::error_of([&] { statement; }), text)
#define EXPECT_ERROR_WITH(statement, text) \
  EXPECT_PRED_FORMAT2(testing::IsSubstring, text, ::ferrule::error_of([&] { statement; }))
