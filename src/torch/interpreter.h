// Runs a partitioned host program on libtorch's values, so identity, views and writes are PyTorch's own.
//
// Autograd records the operators that run here as it always does, and each segment as one step (gradients.h).
#pragma once

#include <memory>
#include <mutex>

#include "engine/torch/fallback.h"
#include "torch/operators.h"

namespace ferrule::bridge {

class Interpreter final : public engine::Host, public std::enable_shared_from_this<Interpreter> {
 public:
  /// `bound` runs the ops that have an `index`, if the program was imported in this process; otherwise it is
  /// empty.
  Interpreter(std::shared_ptr<engine::Segments> segments, std::vector<at::Tensor> weights,
              const std::vector<Operation>& bound);
  ~Interpreter() override;

  /// Replaces a method's arguments with its results. Throws what TorchScript would.
  void run(size_t method, Stack& stack);
  std::vector<Value> call(size_t method, std::span<const Value* const> arguments) override;

 private:
  struct Block;
  struct Step;
  struct Progress;

  Block prepare(const aten::Region& region, const std::vector<Operation>& bound);
  void prepare(Step& step, const aten::Region& region, const std::vector<Operation>& bound);
  void run(const Block& block, Stack& stack, Progress& progress);
  void run(const Step& step, Stack& stack, Progress& progress);
  void run_loop(const Step& step, Stack& stack, Progress& progress);
  void run_while(const Step& step, Stack& stack, Progress& progress);
  void run_segment(const Step& step, Stack& stack, Progress& progress);

  const std::shared_ptr<engine::Segments> segments_;
  const std::vector<at::Tensor> weights_;
  StoredAttributes attributes_;
  std::vector<Block> methods_;
  bool differentiates_ = false;
  /// libtorch's lists and objects have no locks, so the calls of a module that changes its own take turns.
  bool has_state_ = false;
  std::recursive_mutex state_mutex_;
};

/// Converts the exception being handled, leaving out libtorch's stack trace.
[[noreturn]] void rethrow_as_error();

}  // namespace ferrule::bridge
