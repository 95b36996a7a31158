#include "engine/state.h"

#include "base/error.h"
#include "base/pages.h"

namespace ferrule::engine {

void State::assign(std::span<const Tensor> contents) {
  std::vector<Value> copies;
  std::vector<Resident> residents;
  for (const Tensor& tensor : contents)
    residents.push_back({copies.emplace_back(sparse_copy(tensor)).as_tensor()});
  const std::lock_guard turn(mutex_);
  const ForkDelay delay;
  buffers_.swap(copies);
  residents_.swap(residents);
  is_half_written_ = false;
}

std::vector<Tensor> State::contents() const {
  const Turn turn(*this);
  std::vector<Tensor> copies;
  for (const auto& [tensor, buffer] : residents_)
    copies.push_back(sparse_copy(buffer.has_data() ? buffer.read() : tensor));
  return copies;
}

State::Turn::Turn(const State& state) : state_(state), lock_(state.mutex_) {
  if (state.is_half_written_) {
    fail(Code::FailedPrecondition,
         "a call was cut short, by a fault or a fork, while it wrote the model's state; call reset_state");
  }
}

}  // namespace ferrule::engine
