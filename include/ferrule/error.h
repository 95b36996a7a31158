// The one exception type that Ferrule throws.
#pragma once

#include <stdexcept>
#include <string>

#include "ferrule/export.h"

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

class FERRULE_API Error : public std::runtime_error {
 public:
  Error(Code code, const std::string& message) : std::runtime_error(message), code_(code) {}
  Code code() const { return code_; }

 private:
  Code code_;
};

/// For example "INVALID_ARGUMENT".
FERRULE_API const char* to_string(Code code);

}  // namespace ferrule
