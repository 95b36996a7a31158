#include "base/error.h"

#include <new>

namespace ferrule {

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
