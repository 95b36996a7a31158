// Work that generated code hands to a library.
#pragma once

#include <memory>

#include "base/calls/spec.h"
#include "runtime/abi.h"

namespace ferrule::runtime {

/// Made once, when an executable is loaded. Several threads may run it at once.
class LibraryCall {
 public:
  virtual ~LibraryCall() = default;
  /// `buffers` holds the operands and then the results, dense and row-major. Throws Error.
  virtual void run(void* const* buffers) const = 0;
  /// As `run`. Returns whether it has also run an epilogue, on each part of the result while that was in the
  /// cache.
  virtual bool run_finishing(void* const* buffers, const abi::Epilogue* /*epilogue*/) const {
    run(buffers);
    return false;
  }
};

/// Runs a call and its epilogue, which may be null.
void run_call(const LibraryCall& call, void* const* buffers, const abi::Epilogue* epilogue);

/// Null where the target is not one of Ferrule's own. Throws InvalidArgument where types or settings do
/// not suit the target.
std::unique_ptr<LibraryCall> make_library_call(const CallSpec& spec);

/// Products read an f32 matrix fastest, and keep no copy of it, as [panel, row, column] with so many columns.
int64_t product_panel_width();

}  // namespace ferrule::runtime
