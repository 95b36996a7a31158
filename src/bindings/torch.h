// What python/ferrule/torch calls to partition a program and run its segments, under the conventions of
// c_api.h. Only the functions for TorchScript need libtorch.
#pragma once

#include <cstdint>

#include "bindings/c_api.h"

namespace ferrule::bindings {

/// A partitioned FX graph or TorchScript module. All its weights are live.
struct TorchProgram;

}  // namespace ferrule::bindings

extern "C" {

/// {"operators": the names that have converters}.
FERRULE_API int32_t ferrule_torch_tables(const char** json) noexcept;

/// `request` is {"program": a host program, "options": PartitionOptions, "gpu": null or a number, and the
/// members of Surroundings}. With a GPU, the arguments and results of segments are dense arrays in its
/// memory.
FERRULE_API int32_t ferrule_torch_partition(const char* request,
                                            ferrule::bindings::TorchProgram** program) noexcept;
FERRULE_API void ferrule_torch_destroy(ferrule::bindings::TorchProgram* program) noexcept;
FERRULE_API int32_t ferrule_torch_report(const ferrule::bindings::TorchProgram* program,
                                         const char** json) noexcept;

/// These three are the members of `engine::Segments`. Values cross as torch_values.h says. `reply[0]` stays
/// zero where the segment ran, and the address and the bytes of its results follow; otherwise it points to
/// the text of the refusal.
FERRULE_API int32_t ferrule_torch_program(const ferrule::bindings::TorchProgram* program,
                                          const char** json) noexcept;
FERRULE_API int32_t ferrule_torch_run(ferrule::bindings::TorchProgram* program, int64_t segment,
                                      const int64_t* arguments, int64_t size, int64_t* reply) noexcept;
FERRULE_API int32_t ferrule_torch_note_host_run(ferrule::bindings::TorchProgram* program, int64_t segment,
                                                const char* refusal) noexcept;
/// `aten::gradient_sources`.
FERRULE_API int32_t ferrule_torch_gradient_sources(const ferrule::bindings::TorchProgram* program,
                                                   int64_t segment, const char** json) noexcept;

/// Makes `torch.ops.ferrule.exchange` available, through which modules pass (engine/torch/fallback.h).
FERRULE_API int32_t ferrule_script_load() noexcept;
/// Takes the module that this thread left, and leaves an object that has its methods, compiled.
FERRULE_API int32_t ferrule_script_compile(const char* options,
                                           ferrule::bindings::TorchProgram** program) noexcept;
/// These two are members of `engine::ScriptModule`.
FERRULE_API bool ferrule_script_is_current(const ferrule::bindings::TorchProgram* program) noexcept;
FERRULE_API int32_t ferrule_script_require_storable(const ferrule::bindings::TorchProgram* program) noexcept;

/// Writes a package from the bytes of a .pt2 or .pt archive that the caller has just made.
FERRULE_API int32_t ferrule_torch_save(const char* archive, int64_t size, const char* options,
                                       const char* path) noexcept;

/// Both take a report's JSON.
FERRULE_API int32_t ferrule_report_text(const char* report, const char** text) noexcept;
FERRULE_API int32_t ferrule_report_svg(const char* report, const char** svg) noexcept;
}
