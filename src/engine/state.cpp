#include "engine/state.h"

#include <algorithm>
#include <cstring>

#include "base/error.h"
#include "engine/pages.h"

namespace ferrule::engine {
namespace {

Tensor sparse_copy(const Tensor& source) {
  constexpr int64_t kPage = 4096;
  static constexpr std::byte kZeros[kPage] = {};
  Tensor copy = on_fresh_pages(source.type(), false);
  for (int64_t start = 0, bytes = source.type().bytes(); start < bytes; start += kPage) {
    const int64_t length = std::min(kPage, bytes - start);
    if (std::memcmp(source.data() + start, kZeros, length) != 0)
      std::memcpy(copy.data() + start, source.data() + start, length);
  }
  return copy;
}

}  // namespace

void State::assign(std::span<const Tensor> contents) {
  std::vector<Value> copies;
  for (const Tensor& tensor : contents) copies.emplace_back(sparse_copy(tensor));
  const std::lock_guard turn(mutex_);
  const ForkDelay delay;
  buffers_.swap(copies);
  is_whole_ = true;
}

std::vector<Tensor> State::contents() const {
  const Turn turn(*this);
  std::vector<Tensor> copies;
  for (const Value& buffer : buffers_) copies.push_back(sparse_copy(buffer.as_tensor()));
  return copies;
}

State::Turn::Turn(const State& state) : state_(state), lock_(state.mutex_) {
  if (!state.is_whole_) {
    fail(Code::FailedPrecondition,
         "a call was cut short, by a fault or a fork, while it wrote the model's state; call reset_state");
  }
}

}  // namespace ferrule::engine
