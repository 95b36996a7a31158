#include "plan/fuse.h"

#include <algorithm>
#include <deque>
#include <limits>
#include <unordered_set>

#include "plan/elementwise.h"
#include "plan/open_group.h"
#include "plan/storage.h"

namespace ferrule::plan {
namespace {

using ir::Opcode;
using ir::Value;

constexpr int kNever = std::numeric_limits<int>::max();
/// Bounds on one kernel, which keep compile time linear.
constexpr int kMaxGroupSize = 900;
constexpr int kMaxGroupAxes = 24;
constexpr int kMaxOutputs = 8;
constexpr int kMaxDemands = 64;
/// Each transposition between two reshapes can double the terms of a position.
constexpr int64_t kMaxPositionTerms = 256;
/// A concatenate of more operands is stored piece by piece instead of selected from.
constexpr int kMaxSelectedPieces = 4;
/// Any evaluation costs as much as one of this many elements.
constexpr double kLanes = 8;
/// A reduction of this many elements is worth threads, which a group of this many points can occupy.
constexpr int64_t kLargeReduction = 1 << 16;
constexpr int64_t kAmplePoints = 16;

/// The additions that moving a byte costs, by the cache level that an array of this size lives in.
double byte_cost(const Type& type, const Caches& caches) {
  return type.bytes() <= caches.level1 ? 0.3 : type.bytes() <= caches.level2 ? 1.0 : 4.0;
}

/// What computing one element from stored arrays takes, supposing that nothing on the way is stored.
struct Recomputation {
  double work = 0;
  double bytes_read = 0;
  /// The reductions on the way; those of one stage can share a loop.
  int stage = 0;
  /// The first op that writes over an array on the way.
  int deadline = kNever;
};

/// A group's need for a value at one position.
struct Demand {
  int group = 0;
  PositionId position = 0;

  auto operator<=>(const Demand&) const = default;
};

class Fuser {
 public:
  Fuser(const ir::Region& region, const Caches& caches, const Options& options)
      : region_(region),
        ops_(region.ops()),
        caches_(caches),
        fuses_(options.enabled(Optimisation::Fusion)),
        storage_(find_storage(region)),
        demands_(region.value_count()),
        first_reader_(region.value_count(), -1),
        needed_by_(region.value_count(), kNever),
        overwritten_by_(region.value_count(), kNever),
        recomputation_(region.value_count()) {
    fusion_.computed_by.assign(ops_.size(), Fusion::kComputed);
  }

  Fusion run() {
    find_overwrites();
    find_recomputation();
    for (Value result : region_.results()) need_in_memory(result, ops_.size());
    for (int position = ops_.size(); position-- > 0;) visit(position);
    for (auto open = groups_.rbegin(); open != groups_.rend(); ++open)
      fusion_.groups.push_back(std::move(open->group));
    return std::move(fusion_);
  }

 private:
  const Type& type(Value value) const { return region_.type(value); }
  int root_of(const Demand& demand) const { return groups_[demand.group].group.root; }

  // Facts that flow forwards.

  void find_overwrites() {
    for (int position = 0; position < ops_.size(); ++position) {
      const ir::Op& op = ops_[position];
      for (Value operand : op.operands) overwritten_by_[storage_[operand]] = kNever;
      for (size_t result = 0; result < op.results.size(); ++result) {
        const int operand = overwritten_operand(region_, op, result);
        if (operand < 0 || type(op.operands[operand]).bytes() <= kSmallBytes || is_selected(op)) continue;
        overwritten_by_[storage_[op.operands[operand]]] = position;
      }
    }
    for (Value result : region_.results()) overwritten_by_[storage_[result]] = kNever;
  }

  /// Whether a group can compute any one element of the op's results.
  bool is_fusible(const ir::Op& op) const {
    if (op.opcode == Opcode::Constant) return type(op.result()).size() == 1;
    if (op.opcode == Opcode::DynamicUpdateSlice) return is_selected(op);
    if (op.opcode == Opcode::Iota || op.opcode == Opcode::Reduce) return true;
    return ir::is_elementwise(op.opcode) || ir::class_of(op.opcode) == ir::OpClass::Movement;
  }

  /// Whether a dynamic_update_slice is better done as a select over the whole array: where the array fits
  /// a few registers, unless the update is a whole row, and where a stencil replaces most of what it reads.
  bool is_selected(const ir::Op& op) const {
    if (op.opcode != Opcode::DynamicUpdateSlice || !fuses_) return false;
    if (const Type& whole = type(op.result()); whole.bytes() <= kSmallBytes) {
      const Type& piece = type(op.operands[1]);
      return piece.size() == 1 || piece.dims[0] != 1 || piece.size() * whole.dims[0] != whole.size();
    }
    return type(op.operands[1]).size() > type(op.result()).size() / 2 && reads_target(op, op.operands[1]);
  }

  static bool is_same_slice(const ir::Region& region, const ir::Op& slice, const ir::Op& update) {
    return slice.opcode == Opcode::DynamicSlice && update.opcode == Opcode::DynamicUpdateSlice &&
           slice.operands[0] == update.operands[0] &&
           region.type(slice.result()) == region.type(update.operands[1]) &&
           std::equal(slice.operands.begin() + 1, slice.operands.end(), update.operands.begin() + 2);
  }

  /// Whether computing `value` may read an array that `writer` updates, elsewhere than it is written.
  bool reads_target(const ir::Op& writer, Value value) const {
    const auto targets = writer.operands.begin();
    const auto is_target = [&](Value array) {
      return std::any_of(targets, targets + writer.results.size(),
                         [&](Value target) { return storage_[target] == storage_[array]; });
    };
    std::unordered_set<Value> seen{value};
    for (ir::Values pending{value}; !pending.empty() && seen.size() < kMaxGroupSize;) {
      const Value next = pending.back();
      pending.pop_back();
      if (is_target(next)) return true;
      const ir::Op* op = region_.producer(next);
      if (!op || next < storage_[writer.operands[0]] || is_same_slice(region_, *op, writer)) continue;
      if (op->opcode == Opcode::DynamicUpdateSlice || !is_fusible(*op)) continue;
      for (Value operand : op->operands) {
        if (seen.insert(operand).second) pending.push_back(operand);
      }
    }
    return false;
  }

  int own_work(const ir::Op& op) const {
    if (ir::is_elementwise(op.opcode)) return elementwise_cost(region_, op);
    if (op.opcode == Opcode::Gather) return 4;
    if (op.opcode == Opcode::Reduce) {
      int work = 0;
      for (const ir::Op& inner : op.regions[0].ops()) {
        if (ir::is_elementwise(inner.opcode)) work += elementwise_cost(op.regions[0], inner);
      }
      return work;
    }
    if (op.opcode == Opcode::Concatenate) return 3 * (op.operands.size() - 1);
    if (op.opcode == Opcode::Pad || op.opcode == Opcode::DynamicUpdateSlice) return 3;
    return op.opcode == Opcode::Transpose || op.opcode == Opcode::Reverse ? 1 : 0;
  }

  /// What the op adds to a group's size. Operands count too, so that a group has at most about two arrays for
  /// each unit, and stays within what a GPU's kernel may take.
  int code_size(const ir::Op& op) const { return std::max<int>(own_work(op), std::ssize(op.operands) - 2); }

  void find_recomputation() {
    const auto stored = [&](Value value) {
      return Recomputation{.bytes_read = static_cast<double>(byte_width(type(value).element))};
    };
    for (Value parameter : region_.parameters()) recomputation_[parameter] = stored(parameter);
    for (const ir::Op& op : ops_) {
      if (!is_fusible(op)) {
        for (Value result : op.results) recomputation_[result] = stored(result);
        continue;
      }
      Recomputation sum{.work = static_cast<double>(own_work(op))};
      const bool spreads = op.opcode == Opcode::Broadcast;
      for (size_t i = 0; i < op.operands.size(); ++i) {
        const Value operand = op.operands[i];
        const Recomputation& part = recomputation_[operand];
        sum.stage = std::max(sum.stage, part.stage);
        sum.deadline = std::min({sum.deadline, part.deadline, overwritten_by_[storage_[operand]]});
        // A much smaller operand decides for itself whether it is stored, and costs little to read.
        const bool is_minor = (spreads || i > 0) && type(operand).size() < type(op.result()).size() &&
                              op.opcode != Opcode::Concatenate;
        const bool is_repeated = (i > 0 && operand == op.operands[0]) || (i > 1 && operand == op.operands[1]);
        if (is_minor || is_repeated) continue;
        sum.work += part.work;
        sum.bytes_read += part.bytes_read;
      }
      const double repeats =
          op.opcode == Opcode::Reduce ? type(op.operands[0]).size() / type(op.result()).size() : 1;
      sum.work = std::min(sum.work * repeats, 1e9);
      sum.bytes_read = std::min(sum.bytes_read * repeats, 1e9);
      sum.stage += op.opcode == Opcode::Reduce;
      for (Value result : op.results) recomputation_[result] = sum;
    }
  }

  // Decisions, which flow backwards.

  void demand(Value value, Demand demand) {
    demands_[value].push_back(demand);
    first_reader_[value] = std::max(first_reader_[value], demand.group);
  }

  void need_in_memory(Value value, int by) {
    needed_by_[storage_[value]] = std::min(needed_by_[storage_[value]], by);
  }

  int open_group(Group group) {
    const int id = static_cast<int>(groups_.size());
    groups_.emplace_back(region_, std::move(group),
                         [this, id](Value array, PositionId at) { demand(array, {id, at}); });
    return id;
  }

  void visit(int position) {
    const ir::Op& op = ops_[position];
    std::vector<Demand> demands;
    ir::Values used;
    int needed_by = kNever;
    for (Value result : op.results) {
      if (!demands_[result].empty() || needed_by_[result] != kNever) used.push_back(result);
      demands.insert(demands.end(), demands_[result].begin(), demands_[result].end());
      needed_by = std::min(needed_by, needed_by_[result]);
    }
    std::ranges::sort(demands);
    demands.erase(std::ranges::unique(demands).begin(), demands.end());
    if (!is_fusible(op)) return visit_opaque(position);

    const bool is_free = op.opcode == Opcode::Reshape || op.opcode == Opcode::Constant || is_uniform(op);
    const bool is_stored = needed_by != kNever || (!is_free && !is_worth_computing(op, demands));
    if (is_free || !is_stored) {
      for (const Demand& demand : demands) pass_on(op, demand);
      if (!is_stored) return;
      demands.clear();
    }
    const bool joined = store(position, used, demands, needed_by);
    if (!is_free && !joined) fusion_.computed_by[position] = position;
  }

  /// Whether the op is computed from its position and at most a constant.
  bool is_uniform(const ir::Op& op) const {
    return op.opcode == Opcode::Iota || (op.opcode == Opcode::Broadcast && type(op.operands[0]).size() == 1 &&
                                         region_.producer(op.operands[0], Opcode::Constant));
  }

  void visit_opaque(int position) {
    const ir::Op& op = ops_[position];
    fusion_.computed_by[position] = Fusion::kInMemory;
    const size_t count = op.results.size();
    const bool scatters = op.opcode == Opcode::Scatter;
    if (!scatters && op.opcode != Opcode::DynamicUpdateSlice && op.opcode != Opcode::Scan) {
      for (size_t i = 0; i < op.operands.size(); ++i) {
        if (reads_operand(op, i)) need_in_memory(op.operands[i], position);
      }
      return;
    }
    const Group::Kind kind = scatters                    ? Group::Scatter
                             : op.opcode == Opcode::Scan ? Group::Scan
                                                         : Group::Update;
    const int id = open_group({.kind = kind, .root = position, .outputs = op.results});
    OpenGroup& open = groups_[id];
    if (kind == Group::Scan) {
      // A reversed scan reads at other positions than these, but at as many.
      for (size_t i = 0; i < 2 * count; ++i)
        demand(op.operands[i], {id, i < count ? open.whole : open.intern({}, {})});
      return;
    }
    // Finding the place demands the indices.
    scatters ? open.scatter_target(op, open.position(open.whole)) : open.slice_start(op);
    for (size_t i = 0; i < count; ++i) {
      const Value update = op.operands[count + scatters + i];
      need_in_memory(op.operands[i], position);
      demand(update, {id, open.whole});
      if (type(update).size() > 1 && reads_target(op, update)) need_in_memory(update, position);
    }
  }

  /// Whether computing the op for this demand would read an array after, or while, it is written over.
  bool reads_too_late(const ir::Op& op, const Demand& demand) const {
    const OpenGroup& open = groups_[demand.group];
    return std::ranges::any_of(op.operands, [&](Value operand) {
      const int writer = overwritten_by_[storage_[operand]];
      if (writer > open.group.root || type(op.result()).bytes() > 2 * type(operand).bytes()) return false;
      if (writer < open.group.root) return true;
      return product(open.domain.dims) > 1 &&
             !(demand.position == open.whole && is_same_slice(region_, op, ops_[writer]));
    });
  }

  bool has_room(const ir::Op& op, const Demand& demand) const {
    const OpenGroup& open = groups_[demand.group];
    if (op.opcode == Opcode::Reduce && open.indexer.axis_count() > kMaxGroupAxes) return false;
    return open.size + code_size(op) <= kMaxGroupSize &&
           open.term_count(demand.position) <= kMaxPositionTerms;
  }

  bool can_compute(const ir::Op& op, const Demand& demand) const {
    if (!fuses_ || reads_too_late(op, demand)) return false;
    if (op.opcode == Opcode::Broadcast) return true;
    if (op.opcode == Opcode::Concatenate && op.operands.size() > kMaxSelectedPieces) return false;
    return has_room(op, demand) && (op.opcode != Opcode::Reduce || keeps_threads_busy(op, demand));
  }

  /// Whether a reduction, computed for this demand, is still shared out among the threads.
  bool keeps_threads_busy(const ir::Op& reduce, const Demand& demand) const {
    const OpenGroup& open = groups_[demand.group];
    const int64_t points = product(open.domain.dims);
    const bool is_large = type(reduce.operands[0]).size() >= kLargeReduction;
    // Every thread would repeat what stands outside the outermost loop.
    if (!open.uses_outermost_axis(demand.position) && (points > 4096 || is_large)) return false;
    return !is_large || points >= kAmplePoints || points >= type(reduce.result()).size();
  }

  /// Whether two copies of the op may round differently, since each orders its loop as it likes. The shortest
  /// reductions are taken in order everywhere.
  bool depends_on_order(const ir::Op& op) const {
    return op.opcode == Opcode::Reduce &&
           type(op.operands[0]).size() > kUnrolledExtent * type(op.result()).size() &&
           ir::combiner_rounds(op);
  }

  bool is_worth_computing(const ir::Op& op, const std::vector<Demand>& demands) const {
    if (!std::ranges::all_of(demands, [&](const Demand& demand) { return can_compute(op, demand); }))
      return false;
    if (demands.empty() || op.opcode == Opcode::Broadcast) return true;
    const Type& result = type(op.result());
    const Recomputation& cost = recomputation_[op.result()];
    // All users must see one value, or no sum might equal the largest of them.
    if (demands.size() > 1 && depends_on_order(op)) return false;
    if (demands.size() > kMaxDemands && cost.work > 0) return false;
    const double size = static_cast<double>(result.size());
    double evaluations = 0;
    int group_count = 0;
    for (size_t i = 0; i < demands.size(); ++i) {
      const OpenGroup& open = groups_[demands[i].group];
      const double count = open.evaluations(demands[i].position);
      const bool loses_vectors = open.is_scalar && count >= 4 * kLanes && op.opcode != Opcode::Gather;
      evaluations += std::max(count, std::min(size, kLanes)) * (loses_vectors ? kLanes : 1);
      group_count += i == 0 || demands[i].group != demands[i - 1].group;
    }
    if (evaluations <= size && demands.size() <= kUnrolledExtent) return true;
    // Many partial copies cost code, if not time.
    const double extra = std::max(evaluations / size - 1, demands.size() / 64.0);
    const double recomputing = extra * cost.work + std::min<double>(group_count - 1, extra) *
                                                       cost.bytes_read * byte_cost(result, caches_);
    return recomputing <=
           (1 + group_count) * std::max(byte_width(result.element), 4) * byte_cost(result, caches_);
  }

  /// Gives the op to a group that stores its results. Returns whether that group was there before.
  bool store(int position, const ir::Values& used, const std::vector<Demand>& demands, int needed_by) {
    const ir::Op& op = ops_[position];
    if (is_stored_in_pieces(op)) {
      const int64_t dim = op.attributes[attr::dimension];
      int64_t start = type(op.result()).dims[dim];
      for (int piece = op.operands.size(); piece-- > 0;) {
        start -= type(op.operands[piece]).dims[dim];
        const int id = open_group(
            {.kind = Group::Piece, .root = position, .piece = piece, .start = start, .outputs = used});
        demand(op.operands[piece], {id, groups_[id].whole});
      }
      return false;
    }
    int id = fuses_ && op.opcode != Opcode::Constant && !is_uniform(op)
                 ? group_to_join(op, demands, needed_by)
                 : -1;
    const bool joins = id >= 0;
    if (!joins) id = open_group({.root = position});
    OpenGroup& open = groups_[id];
    open.group.outputs.insert(open.group.outputs.end(), used.begin(), used.end());
    pass_on(op, {id, open.output_position(type(op.result()))});
    if (joins) fusion_.computed_by[position] = open.group.root;
    return joins;
  }

  bool is_stored_in_pieces(const ir::Op& op) const {
    if (op.opcode != Opcode::Concatenate) return false;
    if (op.operands.size() > kMaxSelectedPieces) return true;
    // Pieces of a short last dimension interleave, and a small array is best stored in one go.
    const Type& result = type(op.result());
    const Dims inner(result.dims.begin() + op.attributes[attr::dimension], result.dims.end());
    return product(inner) > kUnrolledExtent && result.bytes() > 32;
  }

  /// The first group that needs the op, or else one that reads what it reads; -1 where none can store it.
  int group_to_join(const ir::Op& op, const std::vector<Demand>& demands, int needed_by) {
    const Type& result = type(op.result());
    const auto accepts = [&](int id) {
      OpenGroup& open = groups_[id];
      const PositionId at = open.group.outputs.size() < kMaxOutputs ? open.output_position(result) : -1;
      const auto is_served = [&](const Demand& demand) {
        return demand == Demand{id, at} || root_of(demand) > open.group.root;
      };
      return at >= 0 && open.group.root < needed_by && std::ranges::all_of(demands, is_served) &&
             can_compute(op, {id, at});
    };
    // Groups are made from last to first.
    if (!demands.empty() && accepts(demands.back().group)) return demands.back().group;
    if (result.size() == 1 && op.opcode != Opcode::Reduce) return -1;
    constexpr size_t kMaxAncestors = 12;
    ir::Values ancestors = op.operands;
    for (size_t i = 0; i < std::min(ancestors.size(), kMaxAncestors); ++i) {
      const Value ancestor = ancestors[i];
      const ir::Op* producer = region_.producer(ancestor);
      if (type(ancestor).size() < result.size() || (producer && producer->opcode == Opcode::Broadcast))
        continue;
      if (const int id = first_reader_[ancestor];
          id >= 0 && groups_[id].domain.dims == result.dims &&
          groups_[id].group.root < recomputation_[op.result()].deadline && accepts(id))
        return id;
      if (producer && ir::is_elementwise(producer->opcode)) {
        ancestors.insert(ancestors.end(), producer->operands.begin(), producer->operands.end());
      }
    }
    return -1;
  }

  /// Computes the op in the demanding group, which then needs its operands.
  void pass_on(const ir::Op& op, const Demand& wanted) {
    OpenGroup& open = groups_[wanted.group];
    open.size += std::max(code_size(op), 1);
    const auto need = [&](Value value, Position at) {
      demand(value, {wanted.group, open.intern(std::move(at), type(value).dims)});
    };
    const Position& at = open.position(wanted.position);
    if (ir::is_elementwise(op.opcode)) {
      for (Value operand : op.operands) demand(operand, wanted);
    } else if (op.opcode == Opcode::Reduce) {
      const Dims extents = pick(type(op.operands[0]).dims, op.attributes[attr::dimensions]);
      const Position reduced =
          open.reduced_indices(wanted.position, extents, recomputation_[op.result()].stage);
      const Position in_input = AccessMap::reduced_position(op, at, reduced);
      // The stages of a large reduction are apart for the sake of threads and caches.
      const ir::Op* stage = region_.producer(op.operands[0]);
      for (const Opcode cut : {Opcode::Reshape, Opcode::Slice}) {
        if (stage && stage->opcode == cut) stage = region_.producer(stage->operands[0]);
      }
      if (stage && stage->opcode == Opcode::Reduce &&
          type(stage->operands[0]).size() >= std::max(kLargeReduction, 8 * type(stage->result()).size())) {
        for (const Value result : stage->results) need_in_memory(result, open.group.root);
      }
      for (size_t i = 0; i < op.operands.size(); ++i)
        need(op.operands[i], i < op.results.size() ? in_input : Position{});
    } else if (!op.operands.empty()) {
      const size_t sources = op.opcode == Opcode::Concatenate          ? op.operands.size()
                             : op.opcode == Opcode::DynamicUpdateSlice ? 2
                                                                       : 1;
      for (size_t i = 0; i < sources; ++i) need(op.operands[i], open.operand_position(op, i, at));
      if (op.opcode == Opcode::Pad) need(op.operands[1], {});
    }
  }

  const ir::Region& region_;
  const std::vector<ir::Op>& ops_;
  Caches caches_;
  bool fuses_;
  ir::Values storage_;
  std::vector<std::vector<Demand>> demands_;
  /// For each value, the first to run of the groups that demand it, or -1.
  std::vector<int> first_reader_;
  /// For each array, the first op that needs it in memory, and the op that writes over it.
  std::vector<int> needed_by_;
  std::vector<int> overwritten_by_;
  std::vector<Recomputation> recomputation_;
  std::deque<OpenGroup> groups_;
  Fusion fusion_;
};

}  // namespace

Fusion fuse(const ir::Region& region, const Caches& caches, const Options& options) {
  return Fuser(region, caches, options).run();
}

}  // namespace ferrule::plan
