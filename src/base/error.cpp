#include "base/error.h"

#include <new>

namespace ferrule {

const char* to_string(Code code) {
  static constexpr const char* kNames[] = {
      "CANCELLED",      "UNKNOWN",           "INVALID_ARGUMENT",   "DEADLINE_EXCEEDED",   "NOT_FOUND",
      "ALREADY_EXISTS", "PERMISSION_DENIED", "RESOURCE_EXHAUSTED", "FAILED_PRECONDITION", "ABORTED",
      "OUT_OF_RANGE",   "UNIMPLEMENTED",     "INTERNAL",           "UNAVAILABLE",         "DATA_LOSS",
      "UNAUTHENTICATED"};
  const size_t position = static_cast<size_t>(code) - 1;
  return position < std::size(kNames) ? kNames[position] : "UNKNOWN";
}

Error current_error() {
  try {
    throw;
  } catch (const Error& error) {
    return error;
  } catch (const std::bad_alloc&) {
    return {Code::ResourceExhausted, "out of memory"};
  } catch (const std::length_error&) {
    return {Code::ResourceExhausted, "out of memory: the size asked for is too large"};
  } catch (const std::exception& error) {
    return {Code::Internal, cat("internal error: ", error.what())};
  } catch (...) {
    return {Code::Unknown, "an unknown exception was thrown"};
  }
}

}  // namespace ferrule
