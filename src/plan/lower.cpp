// Tries a few layouts of a group's loops, and keeps the one with the least estimated run time.
#include "plan/lower.h"

#include <algorithm>

#include "kernel/gpu_schedule.h"
#include "plan/atomic_scatter.h"
#include "plan/build_kernel.h"

namespace ferrule::plan {
namespace {

using kernel::Index;

/// Axes up to this long are tried unrolled, with the vectors along another.
constexpr int64_t kShortExtent = 16;
/// Rows that share what a reduction loads.
constexpr int64_t kRowsAtOnce = 4;
constexpr int kMaxTiledDims = 3;
/// No layout is tried whose body would have more nodes than this.
constexpr int64_t kMaxTiledNodes = 1200;

/// Adds splits that would turn a quotient or remainder of an axis into an axis. Returns whether it did.
bool add_splits(const kernel::Kernel& kernel, LoopLayout& layout) {
  const size_t before = layout.splits.size();
  kernel.for_each_sum([&](const Index& sum) {
    for (const kernel::Term& term : sum.terms) {
      const kernel::Atom& atom = kernel.indexer.atom(term.atom);
      for (const auto& [id, scale] : atom.inner.terms) {
        const kernel::Atom& axis = kernel.indexer.atom(id);
        const int64_t extent = axis.range.high + 1;
        const int64_t inner = atom.number % scale == 0 ? std::abs(atom.number / scale) : 1;
        if (axis.kind == kernel::Atom::Axis && inner > 1 && inner < extent && extent % inner == 0)
          layout.splits.try_emplace(extent, inner);
      }
    }
  });
  return layout.splits.size() > before;
}

LoweredGroup lower_with(const LoweringContext& context, const Group& group, const Domain& domain,
                        LoopLayout layout) {
  constexpr int kMaxSplitRounds = 3;
  for (int round = 0;; ++round) {
    LoweredGroup lowered = build_kernel(context, group, domain, layout);
    kernel::Kernel& kernel = *lowered.kernel;
    if (round < kMaxSplitRounds && kernel.indexer.axis_count() < 32 && add_splits(kernel, layout)) continue;
    kernel.merge_loops();
    if (context.target.is_gpu) {
      lowered.scheduled.routine = kernel::spread(kernel, kernel::schedule_for_gpu(kernel, context.is_hot));
      lowered.scheduled.estimate = kernel::estimate(lowered.scheduled.routine, context.target);
    } else {
      lowered.scheduled = kernel::schedule_for_cpu(kernel, context.is_hot, context.options);
    }
    return lowered;
  }
}

/// Unrolls the last dimensions, and reductions, of up to `extent` elements. Their points then share work,
/// and the vectors are free for another axis.
LoopLayout unrolled(const Dims& dims, int64_t extent) {
  LoopLayout layout{Dims(dims.size(), 1), extent};
  for (size_t dim = dims.size(); dim-- > 0;) {
    if (product(layout.tile) * dims[dim] > extent) break;
    layout.tile[dim] = dims[dim];
  }
  return layout;
}

/// The longest reduction that unrolling up to kShortExtent would remove, or 1.
int64_t longest_short_reduction(const kernel::Kernel& kernel) {
  int64_t longest = 1;
  for (size_t i = 1; i < kernel.nests.size(); ++i) {
    const kernel::Nest& nest = kernel.nests[i];
    if (nest.size() == 1 && nest[0].extent <= kShortExtent && !nest[0].is_limited())
      longest = std::max(longest, nest[0].extent);
  }
  return longest;
}

/// Whether some access steps by one along an outer loop, and by more along the innermost.
bool is_transposing(const kernel::Kernel& kernel) {
  const kernel::Nest& nest = kernel.nests[0];
  bool found = false;
  kernel.for_each_sum([&](const Index& sum) {
    const auto scale = [&](const kernel::Loop& loop) {
      return sum.scale_of(kernel.indexer.axis_atom(loop.axis));
    };
    found |= nest.size() > 1 && scale(nest.back()) > 2 && std::ranges::count(nest, 1, scale) > 0;
  });
  return found;
}

/// On a GPU a scatter takes all its indices at once where that gives a result that StableHLO allows. A few
/// stay in order, so that they give what a processor does.
LoweredGroup lower_on_gpu(const LoweringContext& context, const Group& group) {
  constexpr int64_t kMostCombinedInOrder = 8;
  constexpr int64_t kMostStoresInOrder = 256;
  Domain domain = domain_of(context.region, group);
  LoopLayout layout{Dims(domain.dims.size(), 1)};
  if (group.kind != Group::Scatter) return lower_with(context, group, domain, layout);

  const ir::Op& op = context.region.ops()[group.root];
  const ir::Region& combiner = op.regions[0];
  const ElementType element = context.region.type(op.result()).element;
  const bool is_single = op.results.size() == 1 && !is_complex(element);
  const bool replaces = is_single && combiner.results()[0] == combiner.parameters()[1];
  int64_t in_order = 1;
  for (const DomainLoop& loop : domain.loops) in_order *= loop.may_split ? 1 : domain.dims[loop.dim];
  const bool is_unique = op.attributes[attr::unique_indices];
  layout.is_atomic = !is_unique && in_order > kMostCombinedInOrder && has_atomic_form(context.region, op);
  if (is_unique || layout.is_atomic || (replaces && in_order > kMostStoresInOrder)) {
    for (DomainLoop& loop : domain.loops) loop.may_split = true;
  }
  return lower_with(context, group, domain, layout);
}

}  // namespace

LoweredGroup lower(const LoweringContext& context, const Group& group) {
  if (context.target.is_gpu) return lower_on_gpu(context, group);
  const Domain domain = domain_of(context.region, group);
  const Dims& dims = domain.dims;
  const LoopLayout plain{Dims(dims.size(), 1)};
  LoweredGroup best = lower_with(context, group, domain, plain);
  const kernel::Kernel& first = *best.kernel;
  const bool folds = !first.folds().empty();
  const bool is_flat = !folds && first.nests[0].size() <= 1 && product(dims) > kUnrolledExtent &&
                       !best.scheduled.routine.has_gathers();
  const bool is_slight = best.scheduled.estimate.work < (context.is_hot ? 16 : kernel::kTaskWork);
  if (is_flat || is_slight || group.kind == Group::Scatter || group.kind == Group::Scan ||
      !context.options.enabled(Optimisation::Vectorise))
    return best;

  const int64_t nodes = first.dag.size();
  const int64_t short_reduction = longest_short_reduction(first);
  const bool transposes = is_transposing(first);
  LoopLayout chosen = plain;
  const auto consider = [&](const LoopLayout& layout) {
    LoweredGroup other = lower_with(context, group, domain, layout);
    if (!kernel::is_better(other.scheduled.estimate, best.scheduled.estimate, context.is_hot)) return;
    best = std::move(other);
    chosen = layout;
  };
  const LoopLayout tiny = unrolled(dims, kUnrolledExtent);
  if (tiny.tile != plain.tile) consider(tiny);
  const LoopLayout wide = unrolled(dims, kShortExtent);
  if (const int64_t copies = std::max(product(wide.tile), short_reduction);
      copies > kUnrolledExtent && copies * nodes <= kMaxTiledNodes && best.scheduled.estimate.work > 200) {
    consider(wide);
  }

  // Points along the only loop are in one vector already.
  if (best.kernel->nests[0].size() == 1 && best.kernel->folds().empty()) return best;

  // Several rows at once: for a transposition as many as a vector holds.
  const LoopLayout base = chosen;
  const int64_t lanes =
      context.target.vector_bytes / std::max(byte_width(context.region.type(group.outputs[0]).element), 4);
  int64_t rows = transposes ? lanes : folds ? kRowsAtOnce : 1;
  while (rows > 1 && rows * best.kernel->dag.size() > kMaxTiledNodes) rows /= 2;
  if (rows == 1 || best.scheduled.estimate.work < 1000) return best;
  int tried = 0;
  for (size_t dim = dims.size(); dim-- > 0 && tried < (transposes ? kMaxTiledDims : 2);) {
    // Tiles that overlap would keep an update from running in place.
    if (dims[dim] < rows || base.tile[dim] > 1 || (group.kind == Group::Update && dims[dim] % rows != 0))
      continue;
    LoopLayout tiled = base;
    tiled.tile[dim] = rows;
    consider(tiled);
    ++tried;
  }
  return best;
}

}  // namespace ferrule::plan
