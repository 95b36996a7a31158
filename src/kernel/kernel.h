// A kernel: what a loop nest computes, with no word on vectors or threads. A schedule adds those.
//
// For each point of the outer nest, in order, the kernel evaluates all stored values and then stores
// them. A load outside its buffer reads zero; stores are always inside.
#pragma once

#include <map>
#include <vector>

#include "kernel/atomic.h"
#include "kernel/dag.h"
#include "kernel/index.h"

namespace ferrule::kernel {

struct Loop {
  int axis = 0;
  /// At least 2. It exceeds the axis's own where the loop has absorbed others.
  int64_t extent = 0;
  /// Whether iterations may run on different threads, and in different lanes.
  bool may_split = true;
  bool may_vectorise = true;
  /// An I64 from 1 to the extent, which depends on no axis. The outer nest need not go beyond it, and a fold
  /// must not.
  NodeId limit = kNoNode;

  bool is_limited() const { return limit != kNoNode; }
};

/// Outermost first.
using Nest = std::vector<Loop>;

struct KernelBuffer {
  Scalar type{};
  int64_t size = 0;
  /// A load from an output sees the stores of earlier points.
  bool is_output = false;
};

struct Access {
  int buffer = 0;
  Index offset;

  auto operator<=>(const Access&) const = default;
};

struct Store {
  Access access;
  NodeId value = kNoNode;
  /// Nothing is stored where the mask is false.
  NodeId mask = kNoNode;
  AtomicOp atomic = AtomicOp::None;
};

/// Combines `inits` with `inputs` at every point of a nest, in any order and grouping.
struct Fold {
  /// kScan makes it a running fold, in order but in any grouping, along the last outer loop.
  static constexpr int kScan = 0;

  int nest = kScan;
  std::vector<NodeId> inputs;
  std::vector<NodeId> inits;
  /// The next state, in terms of Parameter nodes: the state so far, then the inputs.
  std::vector<NodeId> combiner;
  /// Whether a sum of products may use Fma.
  bool may_contract = false;
};

/// What a node depends on.
struct Dependence {
  AxisSet axes = 0;
  /// The longest chain of folds that ends in the node. Folds of one stage can share a loop.
  int stage = 0;
};

class Kernel {
 public:
  explicit Kernel(const Target& target) : dag(target), nests(1) {}

  NodeId load(Access access);
  /// An I32 where that is wide enough, else an I64.
  NodeId index_value(const Index& index);
  /// Whether begin <= index < end.
  NodeId in_range(const Index& index, int64_t begin, int64_t end);
  /// The reverse of `index_value`, for an I32 or I64 that always lies between 0 and `high`.
  Index as_index(NodeId node, int64_t high);
  std::vector<NodeId> add_fold(Fold fold);

  const Access& access_of(NodeId load) const { return loads_[dag[load].payload]; }
  bool has_load(const Access& access) const { return load_ids_.contains(access); }
  const Index& index_of(NodeId index) const { return indices_[dag[index].payload]; }
  int fold_of(NodeId fold) const { return static_cast<int>(dag[fold].payload >> 32); }
  const std::vector<Fold>& folds() const { return folds_; }
  const std::vector<NodeId>& results_of(int fold) const { return fold_results_[fold]; }
  const Dependence& dependence(NodeId node) const;
  Dependence dependence(const Index& index) const;

  /// Calls `visit` on every index in the kernel and every dividend inside those.
  template <typename Visit>
  void for_each_sum(const Visit& visit) const {
    for (const Access& access : loads_) indexer.for_each_sum(access.offset, visit);
    for (const Index& index : indices_) indexer.for_each_sum(index, visit);
    for (const Store& store : stores) indexer.for_each_sum(store.access.offset, visit);
  }

  /// Joins neighbouring loops that every index treats as one. The inner axis then counts through both,
  /// and the outer axis, which no loop has any more, is zero.
  void merge_loops();

  /// Whether the result is the same when `output` and `input` are the same memory.
  bool can_overwrite(int output, int input) const;

  Dag dag;
  Indexer indexer;
  std::vector<KernelBuffer> buffers;
  /// The outer nest, then those of the folds.
  std::vector<Nest> nests;
  std::vector<Store> stores;
  /// Whether two points may store the same value to the same element.
  bool repeats_stores = false;

 private:
  Dependence find_dependence(NodeId id) const;

  std::vector<Access> loads_;
  std::vector<Index> indices_;
  std::vector<Fold> folds_;
  std::vector<std::vector<NodeId>> fold_results_;
  std::map<Access, int> load_ids_;
  std::map<Index, int> index_ids_;
  mutable std::vector<Dependence> dependences_;
};

/// Threads may share out several loops around a row of so many points as one, finding their place anew for
/// each.
inline constexpr int64_t kLongRow = 64;

AxisSet axes_of(const Nest& nest);
int64_t point_count(const Nest& nest);

}  // namespace ferrule::kernel
