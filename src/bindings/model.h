// Models for Python's `ferrule.load` and for Java, under the conventions of c_api.h.
#pragma once

#include <cstdint>

#include "ferrule/export.h"

namespace ferrule::bindings {

/// What `ferrule_model_request` does, with the items of its tuple and its reply. A model is an int.
enum class ModelRequest : int32_t {
  Load,      // path, dict of LoadOptions' and PartitionOptions' fields -> model
  Describe,  // model -> format, needs libtorch, the main method's position, signatures
  Call,      // model, method's position, tuple of arguments, tuple of (keyword, argument) -> result
  Report,    // model -> the fields of Report
  Save,      // model, path -> None
  Allocate,  // bytes -> a tensor of that many zero bytes
  TypeOf,    // any value -> its type as text
  Reset,     // model -> None
  Fork,      // model -> model
  EmitC,     // model, method's position, folder, and the fields of EmitOptions -> dict of (min, max)
};

}  // namespace ferrule::bindings

extern "C" {

/// `bytes` and the reply are aligned, and each encode a value as values/wire.h says. The reply is valid until
/// the thread's next request. A signature is (name, text, parameters), and a parameter is (name, text, dtype
/// or None, shape or None, whether it has a default, whether it is keyword-only). An extent is an int, an
/// expression or None.
FERRULE_API int32_t ferrule_model_request(int32_t request, const char* bytes, int64_t size,
                                          const char** reply, int64_t* reply_size) noexcept;
FERRULE_API void ferrule_model_free(int64_t model) noexcept;
FERRULE_API void ferrule_tensor_free(int64_t owner) noexcept;
}
