#include "kernel/kept_rows.h"

#include <algorithm>

namespace ferrule::kernel {
namespace {

/// In additions: anything cheaper is as well computed again.
constexpr int kLeastCost = 10;
/// Scratch memory is on the stack, of which a program has runtime::kProgramStackBytes.
constexpr int64_t kMaxScratchBytes = 256 << 10;

/// Looks at the folds of one nest, which has one loop.
class Finder {
 public:
  Finder(const Kernel& kernel, int nest, std::vector<KeptRow>& rows)
      : kernel_(kernel),
        dag_(kernel.dag),
        nest_(nest),
        loop_(kernel.nests[nest][0]),
        rows_(rows),
        costs_(dag_.size()),
        first_fold_(dag_.size(), -1) {}

  void run() {
    std::vector<int> folds;
    for (int fold = 0; fold < kernel_.folds().size(); ++fold) {
      if (kernel_.folds()[fold].nest == nest_) folds.push_back(fold);
    }
    std::ranges::stable_sort(folds, {}, [&](int fold) { return dependence(fold).stage; });
    for (int fold : folds) {
      for (NodeId input : kernel_.folds()[fold].inputs) sweep(input, fold);
    }
    const Nest& outer = kernel_.nests[0];
    if (outer.empty() || outer.back().extent != loop_.extent || outer.back().limit != loop_.limit) return;
    find_originals(outer.back().axis);
    for (const Store& store : kernel_.stores) look_for_twins(store.value);
  }

 private:
  const Dependence& dependence(int fold) const { return kernel_.dependence(kernel_.results_of(fold)[0]); }
  bool varies(NodeId id, int axis) const { return (kernel_.dependence(id).axes & axis_bit(axis)) != 0; }

  /// Notes what a fold's loop computes, and keeps what an earlier loop has computed.
  void sweep(NodeId id, int fold) {
    if (!varies(id, loop_.axis)) return;
    if (first_fold_[id] >= 0) {
      if (dependence(first_fold_[id]).stage < dependence(fold).stage) keep(id);
      return;
    }
    first_fold_[id] = fold;
    const Node& node = dag_[id];
    int cost = info(node.op).cost;
    for (int i = 0; i < info(node.op).operand_count; ++i) {
      sweep(node.operands[i], fold);
      cost += costs_[node.operands[i]];
    }
    costs_[id] = std::min(cost, kLeastCost);
  }

  /// Null where the node is not worth keeping, or cannot be kept.
  KeptRow* keep(NodeId id) {
    if (const auto known = std::ranges::find(rows_, id, &KeptRow::node); known != rows_.end()) return &*known;
    const int fold = first_fold_[id];
    // Whoever needs the node must be able to run the fold first.
    if (costs_[id] < kLeastCost || (dependence(fold).axes & ~kernel_.dependence(id).axes) != 0)
      return nullptr;
    const int64_t begin = rows_.empty() ? 0 : rows_.back().end_byte;
    const int64_t end = begin + ceil_div(loop_.extent * byte_width(dag_.type(id)), 64) * 64;
    if (end > kMaxScratchBytes) return nullptr;
    return &rows_.emplace_back(KeptRow{.fold = fold, .node = id, .begin_byte = begin, .end_byte = end});
  }

  /// The index with the fold's axis in the place of `axis`, and without the axes that were merged away.
  Index along_fold(const Index& index, int axis) const {
    AxisSet looped = 0;
    for (const Nest& nest : kernel_.nests) looped |= axes_of(nest);
    Index moved{index.constant};
    for (const Term& term : index.terms) {
      const Atom& atom = kernel_.indexer.atom(term.atom);
      if (atom.kind == Atom::Axis && (atom.axes & looped) == 0) continue;
      const bool is_axis = term.atom == kernel_.indexer.axis_atom(axis);
      moved = moved + (is_axis ? kernel_.indexer.axis(loop_.axis) * term.scale : Index{0, {term}});
    }
    return moved;
  }

  /// Finds for each node the one that has, along the fold's loop, the values that it has along `axis`.
  void find_originals(int axis) {
    const auto key = [&](NodeId id) {
      if (dag_[id].op == Op::Index) return Access{-1, along_fold(kernel_.index_of(id), axis)};
      return Access{kernel_.access_of(id).buffer, along_fold(kernel_.access_of(id).offset, axis)};
    };
    const auto is_leaf = [&](NodeId id) { return dag_[id].op == Op::Index || dag_[id].op == Op::Load; };
    std::map<Access, NodeId> leaves;
    for (NodeId id = 0; id < dag_.size(); ++id) {
      if (is_leaf(id) && first_fold_[id] >= 0 && !varies(id, axis)) leaves.emplace(key(id), id);
    }
    for (NodeId id = 0; id < dag_.size(); ++id) {
      NodeId& original = originals_.emplace_back(varies(id, axis) ? kNoNode : id);
      if (original == id || varies(id, loop_.axis) || dag_[id].op == Op::Fold) continue;
      if (is_leaf(id)) {
        if (const auto found = leaves.find(key(id)); found != leaves.end()) original = found->second;
        continue;
      }
      Node node = dag_[id];
      bool is_whole = true;
      for (int i = 0; i < info(node.op).operand_count; ++i)
        is_whole &= (node.operands[i] = originals_[node.operands[i]]) != kNoNode;
      if (is_whole) original = dag_.find(node);
    }
    is_seen_.resize(dag_.size());
  }

  void look_for_twins(NodeId id) {
    const NodeId original = originals_[id];
    if (original == id || is_seen_[id]) return;
    is_seen_[id] = true;
    if (KeptRow* row = original != kNoNode && first_fold_[original] >= 0 ? keep(original) : nullptr) {
      row->twin = id;
      return;
    }
    for (int i = 0; i < info(dag_[id].op).operand_count; ++i) look_for_twins(dag_[id].operands[i]);
  }

  const Kernel& kernel_;
  const Dag& dag_;
  const int nest_;
  const Loop& loop_;
  std::vector<KeptRow>& rows_;
  /// These are by node.
  std::vector<int> costs_;
  std::vector<int> first_fold_;
  std::vector<NodeId> originals_;
  std::vector<bool> is_seen_;
};

}  // namespace

std::vector<KeptRow> find_kept_rows(const Kernel& kernel) {
  std::vector<KeptRow> rows;
  for (int nest = 1; nest < kernel.nests.size(); ++nest) {
    if (kernel.nests[nest].size() == 1) Finder(kernel, nest, rows).run();
  }
  return rows;
}

}  // namespace ferrule::kernel
