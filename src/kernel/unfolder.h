// What the schedules for processors and for GPUs share as they write a kernel out as a routine: each node is
// made once, outside every loop that it does not depend on, and folds of one stage share a loop.
#pragma once

#include <unordered_map>
#include <vector>

#include "kernel/kernel.h"
#include "kernel/routine_builder.h"

namespace ferrule::kernel {

class Unfolder {
 public:
  explicit Unfolder(const Kernel& kernel) : kernel_(kernel), out_(kernel.dag.target()), scopes_(1) {}
  virtual ~Unfolder() = default;

 protected:
  using Ids = std::vector<int>;

  /// An open loop, and the nodes that depend on it but on none inside it.
  struct OpenLoop {
    AxisSet axes = 0;
    /// Each axis with its value; in a vector, that of the first lane.
    std::vector<std::pair<int, int>> positions;
    int counter = -1;
    int lanes = 1;
    /// Which lanes or threads have a point of their own in this trip, or -1 where all do.
    int active = -1;
    std::unordered_map<NodeId, int> values;

    void bind(int axis, int position) {
      axes |= axis_bit(axis);
      positions.emplace_back(axis, position);
    }
  };

  /// Where a fold's nest is cut into blocks: each has `length` trips of one loop, and all of those inside it.
  struct Blocks {
    int loop = -1;
    int64_t length = 0;
    /// For each part of the state, whether it is a sum, and its value before the open block.
    std::vector<bool> is_sum;
    std::vector<int> before;
  };

  virtual int index_value(const Index& index, Scalar type) = 0;
  virtual int load(const Access& access) = 0;
  /// The node's value where it need not be computed, else -1.
  virtual int recall(NodeId) { return -1; }
  /// Makes the loop of folds that share a nest, and remembers their results.
  virtual void run_folds(const Ids& folds) = 0;
  /// Closes the innermost loop and its scope, and returns the last of what it carries.
  virtual Ids close(const Ids& next) = 0;

  int value(NodeId id);
  Ids values(const std::vector<NodeId>& nodes, int lanes = 1);
  /// The innermost scope among these axes.
  int depth_of(AxisSet axes) const;
  Ids carry(Ids state);

  Scalar type_for(const Index& index) const;
  int atom_value(const Atom& atom, Scalar type);
  /// Adds outer terms first, so that partial sums leave the inner loops.
  int total(Ids terms, Scalar type);

  void remember(int fold, const Ids& results);
  Ids combine(const Fold& fold, const Ids& state, const Ids& inputs);
  /// Combines a state with the fold's inputs at the current point.
  Ids step(const Fold& fold, const Ids& state);
  /// A state that leaves the result unchanged, or nothing where none is known.
  Ids neutral_state(const Fold& fold);
  /// Whether each part of the state is a float, to which its input is added.
  bool is_float_sum(const Fold& fold) const;
  int negative_zero(Scalar type, int lanes = 1);

  static Blocks blocks_for(const Dims& trips, std::vector<bool> is_sum);
  /// Opens a loop of a fold's nest, in which the caller must make a scope, and returns its counter.
  int open_fold_loop(int position, int64_t trips, int fewer, Blocks& blocks, Ids& state);
  Ids close_fold_loop(int position, const Blocks& blocks, Ids state);
  Ids with_earlier_blocks(const Blocks& blocks, Ids state);

  const Kernel& kernel_;
  RoutineBuilder out_;
  /// The first is the code outside all loops.
  std::vector<OpenLoop> scopes_;

 private:
  template <typename Operand>
  int compute(const Node& node, const Operand& operand);
  /// The one operation that a combiner applies to its two parameters, or Op::Fold where it does more.
  Op sole_operation(const Fold& fold) const;
  /// The folds that can run in one loop with `fold`, at the innermost scope.
  Ids siblings(int fold) const;
  /// Runs a fold ahead of the scopes deeper than `depth`.
  void fold_at(int depth, int fold);
};

}  // namespace ferrule::kernel
