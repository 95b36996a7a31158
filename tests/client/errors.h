#pragma once

#include <gtest/gtest.h>

#include <functional>

#include "ferrule/error.h"

namespace ferrule::testing {

/// Whether the action throws an error with this code, and with this text in its message.
inline ::testing::AssertionResult throws(Code code, std::string_view text,
                                         const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    const bool fits = error.code() == code && std::string_view(error.what()).find(text) != std::string::npos;
    return ::testing::AssertionResult(fits) << to_string(error.code()) << ": " << error.what();
  }
  return ::testing::AssertionFailure() << "nothing was thrown";
}

}  // namespace ferrule::testing
