// Liveness is reachability in one graph of needs that spans all nested regions, so a value that only feeds
// itself around a loop is dead, and no region is visited twice.
#include <algorithm>

#include "passes/passes.h"
#include "passes/rewrite.h"

namespace ferrule::passes {
namespace {

using namespace ir;

/// Groups an op's operands, results, and the parameters and results of its regions into slots that are kept
/// or removed together, such as all that belongs to one carried value. Slot 0 is the op itself.
class Slots {
 public:
  explicit Slots(const Op& op) : opcode_(op.opcode), results_(op.results.size()) {
    if (opcode_ == Opcode::While || opcode_ == Opcode::Strips) count_ += op.operands.size();
    if (opcode_ == Opcode::Case) count_ += results_ + op.operands.size() - 1;
    if (class_of(opcode_) == OpClass::Combining && results_ > 1) count_ += results_;
  }

  int count() const { return count_; }
  int of_result(int i) const { return count_ == 1 || opcode_ == Opcode::Strips ? 0 : 1 + i; }

  int of_operand(int i) const {
    if (count_ == 1) return 0;
    if (opcode_ == Opcode::While || opcode_ == Opcode::Strips) return 1 + i;
    if (opcode_ == Opcode::Case) return i == 0 ? 0 : results_ + i;
    if (opcode_ == Opcode::Scatter && i >= results_) return i - results_;
    return 1 + i % results_;
  }

  int of_parameter(int i) const {
    if (count_ == 1) return 0;
    if (opcode_ == Opcode::While) return 1 + i;
    if (opcode_ == Opcode::Case) return 1 + results_ + i;
    if (opcode_ == Opcode::Strips) return i;
    return 1 + (opcode_ == Opcode::Sort ? i / 2 : i % results_);
  }

  int of_region_result(int region, int i) const {
    const bool predicate = opcode_ == Opcode::Sort || (opcode_ == Opcode::While && region == 0);
    return predicate ? 0 : of_result(i);
  }

 private:
  Opcode opcode_;
  int results_;
  int count_ = 1;
};

/// Each region has a node for each value and then for each slot of each op. Both walks number them alike.
class Eliminator {
 public:
  Region run(Region region) {
    const int root = add_nodes(1);
    const int values = connect(region, root);
    for (Value result : region.results()) need(root, values + result);
    mark_from(root);
    next_node_ = values;
    const auto all = [](int) { return true; };
    return rebuild(std::move(region), all, all);
  }

 private:
  static constexpr int kRoot = 0;
  struct Edge {
    int to;
    int next;
  };

  int add_nodes(int count) {
    first_edge_.resize(first_edge_.size() + count, -1);
    return static_cast<int>(first_edge_.size()) - count;
  }

  void need(int from, int to) {
    edges_.push_back({to, first_edge_[from]});
    first_edge_[from] = static_cast<int>(edges_.size()) - 1;
  }

  /// Returns the node of the region's first value.
  int connect(const Region& region, int owner) {
    const int values = add_nodes(region.value_count());
    for (const Op& op : region.ops()) {
      const Slots slots(op);
      const int self = add_nodes(slots.count());
      need(self, owner);
      if (op.regions.empty() ? has_effects(op) : op.attributes[attr::has_side_effect]) need(kRoot, self);
      for (int slot = 1; slot < slots.count(); ++slot) need(self + slot, self);
      for (int i = 0; i < op.results.size(); ++i) need(values + op.results[i], self + slots.of_result(i));
      for (int i = 0; i < op.operands.size(); ++i) need(self + slots.of_operand(i), values + op.operands[i]);
      for (int r = 0; r < op.regions.size(); ++r) {
        const Region& inner = op.regions[r];
        const int inner_values = connect(inner, self);
        for (int i = 0; i < inner.parameters().size(); ++i) {
          need(inner_values + inner.parameters()[i], self + slots.of_parameter(i));
        }
        for (int i = 0; i < inner.results().size(); ++i) {
          need(self + slots.of_region_result(r, i), inner_values + inner.results()[i]);
        }
      }
    }
    return values;
  }

  void mark_from(int root) {
    live_.assign(first_edge_.size(), false);
    live_[root] = true;
    for (std::vector<int> pending{root}; !pending.empty();) {
      const int node = pending.back();
      pending.pop_back();
      for (int edge = first_edge_[node]; edge >= 0; edge = edges_[edge].next) {
        const int to = edges_[edge].to;
        if (!live_[to]) pending.push_back(to);
        live_[to] = true;
      }
    }
  }

  template <typename Keep>
  static void filter(Values& values, const Keep& keep) {
    size_t kept = 0;
    for (int i = 0; i < values.size(); ++i) {
      if (keep(i)) values[kept++] = values[i];
    }
    values.resize(kept);
  }

  Region rebuild(Region source, const std::function<bool(int)>& keep_parameter,
                 const std::function<bool(int)>& keep_result) {
    next_node_ += source.value_count();
    Region result;
    Values renamed(source.value_count(), -1);
    Values parameters = source.parameters();
    filter(parameters, keep_parameter);
    for (Value parameter : parameters) renamed[parameter] = result.add_parameter(source.type(parameter));
    for (Op& op : source.take_ops()) {
      const Slots slots(op);
      const int self = next_node_;
      next_node_ += slots.count();
      for (int r = 0; r < op.regions.size(); ++r) {
        op.regions[r] = rebuild(
            std::move(op.regions[r]), [&](int i) -> bool { return live_[self + slots.of_parameter(i)]; },
            [&](int i) -> bool { return live_[self + slots.of_region_result(r, i)]; });
      }
      if (!live_[self]) continue;
      filter(op.operands, [&](int i) -> bool { return live_[self + slots.of_operand(i)]; });
      filter(op.results, [&](int i) -> bool { return live_[self + slots.of_result(i)]; });
      for (Value& operand : op.operands) operand = renamed[operand];
      for (int i = 0; i < op.results.size(); ++i) renamed[op.results[i]] = result.value_count() + i;
      Types types = source.types(op.results);
      result.append(std::move(op), std::move(types));
    }
    Values results = source.results();
    filter(results, keep_result);
    for (Value& value : results) value = renamed[value];
    result.set_results(std::move(results));
    return result;
  }

  std::vector<int> first_edge_;
  std::vector<Edge> edges_;
  std::vector<bool> live_;
  int next_node_ = 0;
};

}  // namespace

Region remove_dead_code(Region region) { return Eliminator().run(std::move(region)); }

Region remove_barriers(Region region) {
  return rewrite(std::move(region), [](Builder&, Op& op, const Types&) -> Replacement {
    if (op.opcode == Opcode::Barrier) return op.operands;
    return std::nullopt;
  });
}

}  // namespace ferrule::passes
