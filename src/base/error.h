// The one exception type. It never crosses the C API, a thread root or generated code.
#pragma once

#include <stdexcept>
#include <string>

#include "base/text.h"

namespace ferrule {

/// PJRT's 16 error codes, with its numbering.
enum class Code {
  Cancelled = 1,
  Unknown,
  InvalidArgument,
  DeadlineExceeded,
  NotFound,
  AlreadyExists,
  PermissionDenied,
  ResourceExhausted,
  FailedPrecondition,
  Aborted,
  OutOfRange,
  Unimplemented,
  Internal,
  Unavailable,
  DataLoss,
  Unauthenticated,
};

class Error : public std::runtime_error {
 public:
  Error(Code code, const std::string& message) : std::runtime_error(message), code_(code) {}
  Code code() const { return code_; }

 private:
  Code code_;
};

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

}  // namespace ferrule
