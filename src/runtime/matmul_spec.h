#pragma once

#include <array>

#include "base/call_spec.h"

namespace ferrule::runtime {

/// A call of "ferrule.matmul", as cpu/calls.h describes it.
struct MatmulSpec {
  /// Where the matrices of one operand or result lie in its buffer.
  struct Operand {
    int64_t offset = 0;
    Dims strides;
  };

  ElementType element{};
  Dims batch;
  int64_t m = 0;
  int64_t n = 0;
  int64_t k = 0;
  std::array<Operand, 3> operands;
};

/// Throws InvalidArgument unless all three have one element type and all matrices lie inside their buffers.
MatmulSpec read_matmul(const CallSpec& spec);

}  // namespace ferrule::runtime
