#include "partition/placement.h"

#include <algorithm>
#include <unordered_map>

#include "base/text.h"
#include "partition/schedule.h"

namespace ferrule::partition {
namespace {

void unite(std::vector<int>& classes, const std::vector<int>& more) {
  classes.insert(classes.end(), more.begin(), more.end());
}

std::string describe(const PlacedOp& node) {
  return node.location ? cat(node.name, " at ", *node.location) : node.name;
}

bool is_abandoned(const PlacedOp& node, const Block& nested) {
  return &nested - node.blocks.data() == node.abandoned_block;
}

class Placer {
 public:
  explicit Placer(const Limits& limits) : limits_(limits) {}

  /// Bottom-up: gives each node the effects and gains of all that it holds, and refuses it if any of that is
  /// refused. Returns the first op that is refused for its own sake, if any.
  const PlacedOp* summarise(Block& block) {
    const PlacedOp* first_culprit = nullptr;
    std::vector<int64_t> sizes;
    for (PlacedOp& node : block.nodes) {
      const PlacedOp* culprit = node.refusal.empty() ? nullptr : &node;
      int64_t size = node.is_counted;
      for (Block& nested : node.blocks) {
        const PlacedOp* found = summarise(nested);
        for (const PlacedOp& inner : nested.nodes) absorb_effects(node.effects, inner.effects);
        if (is_abandoned(node, nested)) continue;
        if (found && !culprit) {
          culprit = found;
          node.refusal = cat("it holds ", describe(*found), ", which falls back");
        }
        for (int64_t inner_size : sizes_[&nested]) size += inner_size;
        for (const PlacedOp& inner : nested.nodes) absorb(node, inner);
      }
      for (std::vector<int>* classes : {&node.effects.reads, &node.effects.writes}) {
        std::ranges::sort(*classes);
        classes->erase(std::ranges::unique(*classes).begin(), classes->end());
      }
      sizes.push_back(size);
      if (!first_culprit) first_culprit = culprit;
    }
    sizes_[&block] = std::move(sizes);
    return first_culprit;
  }

  /// Top-down: the blocks of a node that stays on the host are placed on their own.
  void place(Block& block, const Standing& standing, const Report::Segment& blank) {
    block.runs = schedule(block, sizes_[&block], limits_, standing);
    const std::vector<Report::Boundary> boundaries = name_values(block);
    for (Run& run : block.runs) {
      Report::Segment segment = blank;
      segment.is_compiled = run.is_compiled;
      if (run.is_compiled) segment.index = run.index = compiled_count_++;
      for (int position : run.nodes) list(block.nodes[position], run.is_compiled, segment.ops);
      for (Value value : run.inputs) segment.inputs.push_back(boundaries[value]);
      for (Value value : run.outputs) segment.outputs.push_back(boundaries[value]);
      const auto is_shown = [&](int position) {
        return block.nodes[position].is_counted || block.nodes[position].is_notable;
      };
      if (std::ranges::none_of(run.nodes, is_shown)) continue;
      const int64_t parent = std::ssize(report_.segments);
      report_.segments.push_back(std::move(segment));
      if (run.is_compiled) continue;
      for (int position : run.nodes) {
        PlacedOp& node = block.nodes[position];
        for (Block& nested : node.blocks) {
          place(
              nested, {.is_outermost = false, .trips = standing.trips * (node.repeats ? kAssumedTrips : 1)},
              {.parent = parent, .depth = blank.depth + 1, .region = cat(describe(node), ": ", nested.name)});
        }
      }
    }
  }

  Report take_report() { return std::move(report_); }

 private:
  static void absorb_effects(Effects& effects, const Effects& inner) {
    unite(effects.reads, inner.reads);
    unite(effects.writes, inner.writes);
    effects.is_fence |= inner.is_fence;
  }

  static void absorb(PlacedOp& node, const PlacedOp& inner) {
    node.is_doubtful |= inner.is_doubtful;
    node.is_bookkeeping &= inner.is_bookkeeping || inner.is_remade;
    node.gain += inner.gain * (node.repeats ? kAssumedTrips : 1);
  }

  static void list(const PlacedOp& node, bool is_compiled, std::vector<Report::Op>& ops) {
    ops.push_back({node.name, node.location ? *node.location : "", node.is_counted ? node.refusal : "",
                   node.is_counted});
    if (!is_compiled) return;
    for (const Block& nested : node.blocks) {
      if (is_abandoned(node, nested)) continue;
      for (const PlacedOp& inner : nested.nodes) list(inner, true, ops);
    }
  }

  std::vector<Report::Boundary> name_values(const Block& block) {
    std::vector<Report::Boundary> boundaries;
    for (const Crossing& value : block.values)
      boundaries.push_back({cat('%', value_count_++), value.type, "parameter", value.bytes});
    for (const PlacedOp& node : block.nodes) {
      for (Value result : node.results) boundaries[result].source = node.name;
    }
    return boundaries;
  }

  const Limits& limits_;
  std::unordered_map<const Block*, std::vector<int64_t>> sizes_;
  int64_t compiled_count_ = 0;
  int64_t value_count_ = 0;
  Report report_;
};

}  // namespace

Report place(std::vector<Block>& blocks, const Limits& limits) {
  Placer placer(limits);
  for (Block& block : blocks) {
    placer.summarise(block);
    placer.place(block, {}, {.region = block.name});
  }
  return placer.take_report();
}

}  // namespace ferrule::partition
