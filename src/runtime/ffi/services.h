// What FFI handlers can ask of the runtime.
#pragma once

#include <array>
#include <memory>

#include "runtime/ffi/abi.h"

namespace ferrule::runtime::ffi {

/// The state that each stage's handler has left for later stages.
struct Invocation {
  struct State {
    int64_t type_id = 0;
    std::shared_ptr<void> object;
  };
  std::array<State, kStageCount> states;
};

/// Gives a type of state an id, unless it has one, and records how to destroy its objects. `info` may be
/// null. States of a type that is not registered here are never destroyed.
void register_type(int64_t& id, const TypeInfo* info);

/// Fills in the frame's `api`, and waits until the handler has ended. Throws its failure as an Error.
void invoke(Handler handler, CallFrame& frame);

}  // namespace ferrule::runtime::ffi
