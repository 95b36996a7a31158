#include "runtime/library_call.h"

#include "runtime/cpu/epilogue.h"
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

void run_call(const LibraryCall& call, void* const* buffers, const abi::Epilogue* epilogue) {
  if (!epilogue) return call.run(buffers);
  if (!call.run_finishing(buffers, epilogue))
    cpu::finish_on_pool(*epilogue,
                        {epilogue->result, {epilogue->columns}, epilogue->rows, epilogue->columns});
}

}  // namespace ferrule::runtime
