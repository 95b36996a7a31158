// What python/ferrule/torch calls to partition an FX graph and run its segments. None of it needs libtorch.
//
// Values cross as runs of 64-bit words; see torch_values.h.
#pragma once

#include <cstdint>

#include "bindings/c_api.h"
#include "ferrule/client.h"

namespace ferrule::bindings {

class FxProgram;

/// The one client of Ferrule's plugin that runs on PyTorch's own threads.
const Client& client_under_pytorch();

}  // namespace ferrule::bindings

extern "C" {

/// {"operators": the names that have converters, "elements": the element types, in the order of their
/// numbers}.
FERRULE_API int32_t ferrule_torch_tables(const char** json) noexcept;

/// `request` is {"program": a host program, "options": PartitionOptions, "gpu": null or a number, and the
/// members of Surroundings}. With a GPU, the arguments and results of segments are dense arrays in its
/// memory.
FERRULE_API int32_t ferrule_torch_partition(const char* request,
                                            ferrule::bindings::FxProgram** program) noexcept;
FERRULE_API void ferrule_torch_destroy(ferrule::bindings::FxProgram* program) noexcept;
/// The partitioned host program.
FERRULE_API int32_t ferrule_torch_program(const ferrule::bindings::FxProgram* program,
                                          const char** json) noexcept;
FERRULE_API int32_t ferrule_torch_report(const ferrule::bindings::FxProgram* program,
                                         const char** json) noexcept;

/// Runs a segment. Any number of threads may, even with different weights.
///
/// `call` is: the segment; an epoch, which changes whenever the memory of any weight has been freed; the
/// number of weights that the segment reads; their indices; their addresses; their versions; and a list of
/// the arguments. `weights` is null, or a list of those weights.
///
/// `results[0]` becomes 0 where the segment ran, and two words for each result follow; 1 where its region
/// must run in PyTorch instead; and 2 where a weight has changed and `weights` is null.
FERRULE_API int32_t ferrule_torch_run(ferrule::bindings::FxProgram* program, const int64_t* call,
                                      const int64_t* weights, int64_t* results) noexcept;

/// Writes a package from the bytes of a .pt2 or .pt archive that the caller has just made.
FERRULE_API int32_t ferrule_torch_save(const char* archive, int64_t size, const char* options,
                                       const char* path) noexcept;

/// Both take a report's JSON.
FERRULE_API int32_t ferrule_report_text(const char* report, const char** text) noexcept;
FERRULE_API int32_t ferrule_report_svg(const char* report, const char** svg) noexcept;
}
