#include "runtime/library_call.h"

#include "runtime/families.h"

namespace ferrule::runtime {

std::unique_ptr<LibraryCall> make_library_call(const CallSpec& spec) {
  try {
    const std::optional<size_t> family = family_of(spec);
    return std::unique_ptr<LibraryCall>(family ? ferrule_factories[*family](spec) : nullptr);
  } catch (const Error& error) {
    fail(error.code(), spec.description, spec.description.empty() ? "" : ": ", spec.target, ": ",
         error.what());
  }
}

}  // namespace ferrule::runtime
