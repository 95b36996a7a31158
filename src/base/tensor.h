// Hashes of tensors, which are the constants in programs and the values of the reference evaluator.
#pragma once

#include "base/type.h"
#include "ferrule/tensor.h"

namespace ferrule {

uint64_t hash_of(const Type& type);
uint64_t hash_of(const Tensor& tensor);

}  // namespace ferrule
