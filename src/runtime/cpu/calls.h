// The calls behind `make_library_call`, which base/calls/ describes. Anyone can write a custom call, so each
// checks its whole spec.
#pragma once

#include <memory>
#include <vector>

#include "base/error.h"
#include "runtime/cpu/isa.h"
#include "runtime/library_call.h"

namespace ferrule::runtime::cpu {

using CallPointer = std::unique_ptr<LibraryCall>;

CallPointer make_matmul(const CallSpec& spec);
/// The extensions are the dot instructions for bytes and for bf16, where the processor has them.
CallPointer make_narrow_matmul(const CallSpec& spec, Isa isa = host_isa(), bool uses_extensions = true);
CallPointer make_convolution(const CallSpec& spec, Isa isa = host_isa());
CallPointer make_attention(const CallSpec& spec, Isa isa = host_isa());
CallPointer make_argsort(const CallSpec& spec);
CallPointer make_sort(const CallSpec& spec);
CallPointer make_scatter(const CallSpec& spec);
CallPointer make_fft(const CallSpec& spec);
CallPointer make_rng_seed(const CallSpec& spec);
CallPointer make_joint(const CallSpec& spec);

inline void require_types(const CallSpec& spec, const std::vector<Type>& operands,
                          const std::vector<Type>& results) {
  require(spec.operands == operands, "expected the operands ", operands, ", found ", spec.operands);
  require(spec.results == results, "expected the results ", results, ", found ", spec.results);
}

/// The iterations that make a chunk worth handing to another thread, where one takes about `cycles`.
inline int64_t grain_for(double cycles) { return static_cast<int64_t>(20'000 / (cycles + 1)) + 1; }

}  // namespace ferrule::runtime::cpu
