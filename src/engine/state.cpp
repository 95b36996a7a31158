#include "engine/state.h"

#include "base/error.h"
#include "base/pages.h"

namespace ferrule::engine {

void State::assign(std::span<const Tensor> contents) {
  std::vector<Value> copies;
  for (const Tensor& tensor : contents) copies.emplace_back(sparse_copy(tensor));
  const std::lock_guard turn(mutex_);
  const ForkDelay delay;
  buffers_.swap(copies);
  is_half_written_ = false;
}

std::vector<Tensor> State::contents() const {
  const Turn turn(*this);
  std::vector<Tensor> copies;
  for (const Value& buffer : buffers_) copies.push_back(sparse_copy(buffer.as_tensor()));
  return copies;
}

State::Turn::Turn(const State& state) : state_(state), lock_(state.mutex_) {
  if (state.is_half_written_) {
    fail(Code::FailedPrecondition,
         "a call was cut short, by a fault or a fork, while it wrote the model's state; call reset_state");
  }
}

}  // namespace ferrule::engine
