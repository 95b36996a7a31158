// The partitioner, for regions of any dialect: `survey` them with a policy, `place` the blocks that this
// gives (placement.h), and `outline` each region by its block. Nothing is executed.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "base/error.h"
#include "ir/region.h"
#include "partition/placement.h"

namespace ferrule::partition {

/// What a dialect and a back end have to say.
template <typename Dialect>
class Policy {
 public:
  using Op = ir::BasicOp<Dialect>;
  using Region = ir::BasicRegion<Dialect>;

  virtual ~Policy() = default;

  /// All of a node but its location, operands, results and blocks.
  virtual PlacedOp assess(const Region& region, const Op& op) const = 0;
  virtual Crossing assess(const Region& region, Value value) const = 0;
  /// Such as "then" or "body".
  virtual std::string name_region(const Op& op, size_t position) const = 0;
  /// The op that calls a segment, still without operands and its one region.
  virtual Op call_segment(int64_t index) const = 0;
};

template <typename Dialect>
Block survey(const ir::BasicRegion<Dialect>& region, const std::string& name, const Policy<Dialect>& policy) {
  Block block{.name = name, .results = region.results()};
  for (Value value = 0; value < region.value_count(); ++value)
    block.values.push_back(policy.assess(region, value));
  for (const auto& op : region.ops()) {
    PlacedOp& node = block.nodes.emplace_back(policy.assess(region, op));
    node.location = op.location;
    node.operands = op.operands;
    node.results = op.results;
    for (const auto& nested : op.regions)
      node.blocks.push_back(survey(nested, policy.name_region(op, node.blocks.size()), policy));
  }
  return block;
}

/// Builds a region from parts of another. Using a value that has not been carried over is an error, so a
/// value can be neither lost nor taken for a new input.
template <typename Dialect>
class RegionCopy {
 public:
  using Op = ir::BasicOp<Dialect>;
  using Region = ir::BasicRegion<Dialect>;

  /// `scratch` has an entry for each value of `source`, and may serve one copy after another.
  RegionCopy(const Region& source, const Values& parameters, Values& scratch)
      : source_(source), copies_(scratch) {
    for (Value value : parameters) define(value, target_.add_parameter(source.type(value)));
  }

  /// The op's operands and results are values of the source.
  void append(Op op) {
    const Values results = std::move(op.results);
    op.operands = find(op.operands);
    const Op& added = target_.append(std::move(op), source_.types(results));
    for (size_t i = 0; i < results.size(); ++i) define(results[i], added.results[i]);
  }

  Region finish(const Values& results) {
    target_.set_results(find(results));
    for (Value value : defined_) copies_[value] = -1;
    return std::move(target_);
  }

 private:
  void define(Value value, Value copy) {
    copies_[value] = copy;
    defined_.push_back(value);
  }

  Values find(Values values) const {
    for (Value& value : values) {
      value = copies_[value];
      ensure(value >= 0, "a value is defined wherever partitioning leaves a use of it");
    }
    return values;
  }

  const Region& source_;
  Values& copies_;
  Values defined_;
  Region target_;
};

/// The region in its new order, with a call in place of each compiled run.
template <typename Dialect>
ir::BasicRegion<Dialect> outline(const ir::BasicRegion<Dialect>& region, const Block& block,
                                 const Policy<Dialect>& policy) {
  Values host_copies(region.value_count(), -1);
  Values segment_copies = host_copies;
  RegionCopy<Dialect> host(region, region.parameters(), host_copies);
  for (const Run& run : block.runs) {
    if (run.is_compiled) {
      RegionCopy<Dialect> segment(region, run.inputs, segment_copies);
      auto call = policy.call_segment(run.index);
      for (int position : run.nodes) {
        segment.append(region.ops()[position]);
        if (!call.location && block.nodes[position].is_counted)
          call.location = block.nodes[position].location;
      }
      call.operands = run.inputs;
      call.results = run.outputs;
      call.regions.push_back(segment.finish(run.outputs));
      host.append(std::move(call));
      continue;
    }
    for (int position : run.nodes) {
      const auto& op = region.ops()[position];
      ir::BasicOp<Dialect> copy{op.opcode, op.operands, op.results, op.attributes, {}, op.location};
      for (size_t i = 0; i < op.regions.size(); ++i)
        copy.regions.push_back(outline(op.regions[i], block.nodes[position].blocks[i], policy));
      host.append(std::move(copy));
    }
  }
  return host.finish(region.results());
}

}  // namespace ferrule::partition
