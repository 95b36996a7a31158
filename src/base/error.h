// Throwing and catching `Error`. It never crosses the C API, a thread root or generated code.
#pragma once

#include "base/text.h"
#include "ferrule/error.h"

namespace ferrule {

template <typename... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void fail(Code code, const Parts&... parts) {
  throw Error(code, cat(parts...));
}

/// Guards an invariant of Ferrule's own; a failure is a bug in Ferrule, never the user's mistake.
inline void ensure(bool holds, const char* invariant) {
  if (!holds) fail(Code::Internal, "internal error: ", invariant);
}

/// Converts the exception being handled. Running out of memory becomes ResourceExhausted.
Error current_error();

/// For conditions on input: throws InvalidArgument unless it holds.
template <typename... Parts>
void require(bool holds, const Parts&... message) {
  if (!holds) fail(Code::InvalidArgument, message...);
}

}  // namespace ferrule
