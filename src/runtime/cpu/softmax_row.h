// One step of a softmax whose row arrives in parts.
#pragma once

#include <limits>

#include "runtime/cpu/isa.h"

namespace ferrule::runtime::cpu {

struct SoftmaxState {
  float largest = -std::numeric_limits<float>::infinity();
  /// Of exp(score - largest).
  float sum = 0;
  /// The factor by which the last step has shrunk the terms of the earlier ones.
  float shrinking = 1;
};

struct SoftmaxPart {
  /// With room for whole vectors. They become the terms of the sum.
  float* scores = nullptr;
  int64_t count = 0;
  /// Those from here on count as -inf.
  int64_t visible = 0;
  float scale = 1;
  /// Either may be null. The first is added to the scaled scores, and the second then stands for 0 and -inf.
  const float* bias = nullptr;
  const uint8_t* mask = nullptr;
  /// If given, it replaces the scores that the mask closes.
  const float* masked_score = nullptr;
  /// Unless this is zero, each score first becomes the tanh of its product with it.
  float tanh_scale = 0;
};

using SoftmaxStep = void (*)(const SoftmaxPart* part, SoftmaxState* state);
SoftmaxStep softmax_step(Isa isa);

}  // namespace ferrule::runtime::cpu
