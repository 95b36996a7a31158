// Runs a partitioned host program on libtorch's values, so identity, views and writes are PyTorch's own.
//
// A call records no gradients, though `torch.is_grad_enabled()` answers as it would for the caller, so the
// model takes the same branches. There are two exceptions: a call with an argument that requires gradients,
// and a model that itself differentiates. Then autograd stays on, and a segment that it would have to record
// runs on the host.
#pragma once

#include <atomic>
#include <mutex>

#include "model/fallback.h"
#include "torch/operators.h"

namespace ferrule::bridge {

class Interpreter final : public model::Interpreter {
 public:
  /// `bound` runs the ops that have an `index`, if the program was imported in this process; otherwise it is
  /// empty.
  Interpreter(aten::Program program, std::vector<at::Tensor> weights,
              std::shared_ptr<model::Segments> segments, const std::vector<Operation>& bound);
  ~Interpreter() override;

  /// Replaces a method's arguments with its results. Throws what TorchScript would.
  void run(size_t method, Stack& stack);
  std::vector<Value> call(size_t method, std::span<const Value* const> arguments) override;

 private:
  struct Block;
  struct Step;
  struct Weight;
  struct Call;

  Block prepare(const aten::Region& region, const std::vector<Operation>& bound);
  void prepare(Step& step, const aten::Region& region, const std::vector<Operation>& bound);
  void run(const Block& block, Stack& stack, Call& call);
  void run(const Step& step, Stack& stack, Call& call);
  void run_loop(const Step& step, Stack& stack, Call& call);
  void run_while(const Step& step, Stack& stack, Call& call);
  /// False where the segment must run on the host.
  bool run_compiled(const Step& step, Stack& stack);
  /// Brings the segments' idea of a weight up to date. False where it cannot cross.
  bool share(int64_t index);

  const aten::Program program_;
  const std::shared_ptr<model::Segments> segments_;
  std::vector<Weight> weights_;
  std::mutex weights_mutex_;
  Attributes attributes_;
  std::vector<Block> methods_;
  bool differentiates_ = false;
  std::atomic<bool> has_warned_ = false;
  /// libtorch's lists and objects have no locks, so the calls of a module that changes its own take turns.
  bool has_state_ = false;
  std::recursive_mutex state_mutex_;
};

/// Converts the exception being handled, leaving out libtorch's stack trace.
[[noreturn]] void rethrow_as_error();

}  // namespace ferrule::bridge
