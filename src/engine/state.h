#pragma once

#include <span>
#include <vector>

#include "base/fork.h"
#include "engine/residents.h"
#include "ferrule/value.h"

namespace ferrule::engine {

/// The buffers that a model's calls change. Pages of zeros take no memory, so an empty cache costs nothing.
/// Any number of threads may use it at once.
class State {
 public:
  explicit State(std::span<const Tensor> contents) { assign(contents); }

  /// Takes a copy.
  void assign(std::span<const Tensor> contents);
  /// Gives a copy. Throws as a Turn does.
  std::vector<Tensor> contents() const;

  /// One call's use of the buffers, which it may write.
  class Turn {
   public:
    /// Throws FailedPrecondition where an earlier call has left them half written.
    explicit Turn(const State& state);

    const std::vector<Value>& buffers() const { return state_.buffers_; }
    /// One for each buffer.
    std::span<Resident> residents() const { return state_.residents_; }
    /// While this is set, a failure or a fork loses the state.
    bool& is_half_written() const { return state_.is_half_written_; }

   private:
    const State& state_;
    const std::lock_guard<TurnMutex> lock_;
  };

 private:
  std::vector<Value> buffers_;
  mutable std::vector<Resident> residents_;
  mutable TurnMutex mutex_;
  mutable bool is_half_written_ = false;
};

}  // namespace ferrule::engine
