#pragma once

#include "runtime/cpu/calls.h"

namespace ferrule::runtime::cpu {

/// "ferrule.convolution" of the kind BACKWARD_WEIGHTS as one matrix product for each tap, for the settings
/// that oneDNN has no kernel for. Takes a spec that has been checked.
CallPointer make_weight_gradient(const CallSpec& spec);

}  // namespace ferrule::runtime::cpu
