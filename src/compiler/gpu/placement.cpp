#include "compiler/gpu/placement.h"

#include <algorithm>
#include <numeric>
#include <set>

#include "base/calls/box.h"
#include "base/calls/simple.h"
#include "partition/partition.h"
#include "passes/query.h"
#include "stablehlo/write/spelling.h"

namespace ferrule::compiler::gpu {
namespace {

using ir::Op;
using ir::Opcode;
using ir::Region;
using ir::Value;
using ir::Values;
using partition::Block;
using partition::PartitionOptions;
using RegionCopy = partition::RegionCopy<ir::TensorDialect>;

/// A kernel takes up to 4,095 arrays. Fusion keeps below half of that, but cannot divide one op.
constexpr size_t kMostCombinedArrays = 2000;

std::string name_of(const Op& op) {
  return op.opcode == Opcode::CustomCall ? op.attributes[attr::target]
                                         : std::string(stablehlo::name_of(op.opcode));
}

std::string_view without_dialect(std::string_view name) {
  for (const std::string_view prefix : {"stablehlo.", "chlo."}) {
    if (name.starts_with(prefix)) return name.substr(prefix.size());
  }
  return name;
}

/// Ferrule's own name for an op serves too.
bool names(std::string_view option, Opcode opcode) {
  option = without_dialect(option);
  return option == without_dialect(stablehlo::name_of(opcode)) || option == to_string(opcode) ||
         (option == "if" && opcode == Opcode::Case);
}

void check_names(const Region& main, const PartitionOptions& options) {
  if (!options.fallback_modules.empty()) {
    fail(Code::InvalidArgument, "fallback_modules names the unknown module \"", options.fallback_modules[0],
         "\"; the program records no modules");
  }
  if (options.fallback_ops.empty()) return;
  partition::Names used;
  passes::any_op(main, [&](const Op& op) {
    used.insert(name_of(op));
    return false;
  });
  partition::Names known;
  for (const ir::OpInfo& op : ir::kOps) known.emplace(stablehlo::name_of(op.opcode));
  for (const std::string& option : options.fallback_ops) {
    const auto is_named = [&](const ir::OpInfo& op) { return names(option, op.opcode); };
    if (used.contains(option) || std::ranges::any_of(ir::kOps, is_named)) continue;
    fail(Code::InvalidArgument, "fallback_ops names the unknown operator \"", option, '"',
         partition::suggest(without_dialect(option), used, known));
  }
}

class GpuPolicy final : public partition::Policy<ir::TensorDialect> {
 public:
  explicit GpuPolicy(const std::vector<std::string>& forced) : forced_(forced) {}

  partition::PlacedOp assess(const Region& /*region*/, const Op& op) const override {
    const bool is_source = class_of(op.opcode) == ir::OpClass::Source;
    partition::PlacedOp node{.name = name_of(op),
                             .is_remade = is_source,
                             .is_counted = !is_source,
                             .repeats = op.opcode == Opcode::While};
    node.effects = {.is_fence = ir::has_effects(op),
                    .can_fail = class_of(op.opcode) == ir::OpClass::External};
    // The partitioner looks into the regions of control flow only, as others cannot be divided.
    const auto refuse = [&](const Op& inner) {
      node.refusal = refusal(inner);
      return !node.refusal.empty();
    };
    if (!refuse(op) && class_of(op.opcode) != ir::OpClass::Control)
      std::ranges::any_of(op.regions, [&](const Region& region) { return passes::any_op(region, refuse); });
    return node;
  }

  partition::Crossing assess(const Region& region, Value value) const override {
    return {.type = to_string(region.type(value)), .bytes = region.type(value).bytes()};
  }

  std::string name_region(const Op& op, size_t position) const override {
    return op.opcode == Opcode::While ? (position == 0 ? "condition" : "body") : cat("branch ", position);
  }

  Op call_segment(int64_t index) const override {
    return {.opcode = Opcode::CustomCall,
            .attributes = {{attr::target, std::string(OnCpuSpec::kTarget)},
                           {attr::config, OnCpuSpec{index}.config()}}};
  }

 private:
  std::string refusal(const Op& op) const {
    if (class_of(op.opcode) == ir::OpClass::Source) return "";
    for (const std::string& option : forced_) {
      if (names(option, op.opcode) || option == name_of(op)) return cat("fallback_ops names ", option);
    }
    if (!op.regions.empty() && class_of(op.opcode) != ir::OpClass::Control &&
        op.operands.size() + op.results.size() > kMostCombinedArrays)
      return cat("it has more than ", kMostCombinedArrays, " arrays, which is too many for one kernel");
    switch (op.opcode) {
      case Opcode::Send:
      case Opcode::Recv: return "it calls the host program";
      case Opcode::Rng: return "it takes its seed from the host";
      case Opcode::Fft: return "the GPU back end has no FFT";
      case Opcode::CustomCall:
        return name_of(op) == "ApproxTopK" || name_of(op) == kBoxTarget
                   ? ""
                   : "the GPU back end lacks this target";
      default: return "";
    }
  }

  const std::vector<std::string>& forced_;
};

/// Leaves what the GPU runs where it is, and outlines the rest.
class Outliner {
 public:
  Outliner(const GpuPolicy& policy, std::vector<Region>& fallbacks)
      : policy_(policy), fallbacks_(fallbacks) {}

  Region run(const Region& region, const Block& block) {
    Values scratch(region.value_count(), -1);
    RegionCopy gpu(region, region.parameters(), scratch);
    for (const partition::Run& run : block.runs) {
      std::vector<int> piece;
      for (auto position = run.nodes.begin(); position != run.nodes.end(); ++position) {
        const Op& op = region.ops()[*position];
        const partition::PlacedOp& node = block.nodes[*position];
        if (run.is_compiled || node.is_remade) {
          gpu.append(op);
        } else if (class_of(op.opcode) == ir::OpClass::Control && uses_gpu(node)) {
          // The host drives it, as it drives all the GPU's larger loops.
          outline(region, std::exchange(piece, {}), {position, run.nodes.end()}, run.outputs, gpu);
          Op divided{op.opcode, op.operands, op.results, op.attributes, {}, op.location};
          for (size_t i = 0; i < op.regions.size(); ++i)
            divided.regions.push_back(this->run(op.regions[i], node.blocks[i]));
          gpu.append(std::move(divided));
        } else {
          piece.push_back(*position);
        }
      }
      outline(region, piece, {}, run.outputs, gpu);
    }
    return gpu.finish(region.results());
  }

  /// Outlines all of a region.
  Region run_whole(const Region& region) {
    Values scratch(region.value_count(), -1);
    RegionCopy gpu(region, region.parameters(), scratch);
    std::vector<int> piece(region.ops().size());
    std::iota(piece.begin(), piece.end(), 0);
    outline(region, piece, {}, region.results(), gpu);
    return gpu.finish(region.results());
  }

 private:
  static bool uses_gpu(const partition::PlacedOp& node) {
    return std::ranges::any_of(node.blocks, [](const Block& block) {
      return std::ranges::any_of(block.runs, &partition::Run::is_compiled) ||
             std::ranges::any_of(block.nodes, uses_gpu);
    });
  }

  void outline(const Region& region, const std::vector<int>& piece, std::span<const int> later,
               const Values& run_outputs, RegionCopy& gpu) {
    if (piece.empty()) return;
    std::set<Value> needed(run_outputs.begin(), run_outputs.end());
    for (const int position : later)
      needed.insert(region.ops()[position].operands.begin(), region.ops()[position].operands.end());
    Op call = policy_.call_segment(std::ssize(fallbacks_));
    std::set<Value> known;
    std::vector<int> sources;
    for (const int position : piece) {
      const Op& op = region.ops()[position];
      for (const Value operand : op.operands) {
        if (!known.insert(operand).second) continue;
        const Op* producer = region.producer(operand);
        if (producer != nullptr && class_of(producer->opcode) == ir::OpClass::Source) {
          sources.push_back(region.position(operand));
        } else {
          call.operands.push_back(operand);
        }
      }
      known.insert(op.results.begin(), op.results.end());
      std::ranges::copy_if(op.results, std::back_inserter(call.results),
                           [&](Value result) { return needed.contains(result); });
      if (ir::has_effects(op) || op.opcode == Opcode::Rng) call.attributes.set(attr::has_side_effect, true);
      if (!call.location) call.location = op.location;
    }
    Values scratch(region.value_count(), -1);
    RegionCopy cpu(region, call.operands, scratch);
    for (const int position : passes::join(sources, piece)) cpu.append(region.ops()[position]);
    fallbacks_.push_back(cpu.finish(call.results));
    gpu.append(std::move(call));
  }

  const GpuPolicy& policy_;
  std::vector<Region>& fallbacks_;
};

}  // namespace

Placed place(const Region& main, const std::string& name, const PartitionOptions& options) {
  check_names(main, options);
  const GpuPolicy policy(options.fallback_ops);
  std::vector<Block> blocks;
  blocks.push_back(partition::survey(main, name, policy));
  // Where nothing may fall back, only the ops that must are worth listing.
  const int64_t least = options.require_full_compilation ? 1 : options.min_block_size.value_or(1);
  Placed placed{.report = partition::place(blocks, {.min_block_size = least})};
  if (options.require_full_compilation) partition::require_no_fallback(placed.report);
  Outliner outliner(policy, placed.fallbacks);
  placed.main = options.dry_run ? outliner.run_whole(main) : outliner.run(main, blocks[0]);
  return placed;
}

}  // namespace ferrule::compiler::gpu
