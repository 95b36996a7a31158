#include "plan/epilogue.h"

#include <algorithm>
#include <numeric>
#include <set>

#include "base/calls/box.h"
#include "base/calls/convolution.h"
#include "base/calls/matmul.h"
#include "plan/build_kernel.h"

namespace ferrule::plan {
namespace {

constexpr int64_t kLeastRows = 12;

/// How a call makes its result. The last axis is contiguous, and the one before it counts rows.
struct Making {
  Dims extents;
  Dims strides;
  /// Of the sum for each element.
  int64_t terms = 0;
};

std::optional<Making> making_of(const CallSpec& call) {
  if (call.target == ConvolutionSpec::kTarget) {
    const ConvolutionSpec spec = read_convolution(without_sizes(call));
    if (spec.kind != ConvolutionSpec::Kind::Forward) return std::nullopt;
    return Making{spec.destination, strides_of(spec.destination),
                  product(spec.weights) / spec.weights.back()};
  }
  const bool is_narrow = call.target == NarrowMatmulSpec::kTarget;
  if (!is_narrow && call.target != MatmulSpec::kTarget) return std::nullopt;
  const CallSpec plain = without_sizes(call);
  // A product that is added in place could not be made where the output goes.
  if (!is_narrow && plain.operands.size() != 2) return std::nullopt;
  const MatmulSpec spec = is_narrow ? read_narrow_matmul(plain).product : read_matmul(plain);
  // A narrow product goes down one panel at a time, in which order an epilogue only repays for integers.
  if (is_narrow && !is_integer(spec.element)) return std::nullopt;
  const Dims& strides = spec.operands[2].strides;
  if (spec.m == 1 || strides.back() != 1 || is_complex(spec.element)) return std::nullopt;
  return Making{join(spec.batch, {spec.m, spec.n}), strides, spec.k};
}

/// The axes along which only a part of an array matters, in terms that a reshape keeps.
std::set<std::tuple<int64_t, int64_t, Bound>> box_of(const Dims& extents, const Dims& strides,
                                                     const Bounds& bounds) {
  std::set<std::tuple<int64_t, int64_t, Bound>> box;
  for (size_t axis = 0; axis < extents.size(); ++axis) {
    if (extents[axis] > 1 && !bounds[axis].is_whole())
      box.emplace(strides[axis], extents[axis], bounds[axis]);
  }
  return box;
}

/// Whether the group needs just the rows that the call computes, and those whole.
bool has_same_box(const LoweringContext& context, const Group& group, const Domain& domain,
                  const CallSpec& call, const Making& making) {
  const int64_t rank = std::ssize(making.extents) + (call.target != ConvolutionSpec::kTarget);
  const Bounds made =
      call.config.has(kCallBounds) ? read_bounds(call.config[kCallBounds], rank) : Bounds(rank);
  const auto box = box_of(making.extents, making.strides, made);
  return box == box_of(domain.dims, strides_of(domain.dims), bounds_of(context.region, group, domain)) &&
         (box.empty() || std::get<0>(*box.begin()) >= making.strides.end()[-2]);
}

bool is_elementwise_in(const kernel::Kernel& kernel, int buffer) {
  const kernel::Index& here = kernel.stores[0].access.offset;
  for (kernel::NodeId id = 0; id < kernel.dag.size(); ++id) {
    if (kernel.dag[id].op != kernel::Op::Load) continue;
    if (const kernel::Access& load = kernel.access_of(id); load.buffer == buffer && load.offset != here)
      return false;
  }
  return std::ranges::all_of(kernel.stores,
                             [&](const kernel::Store& store) { return store.access.offset == here; });
}

/// The loads of other arrays like the result, such as a residual, which are not in the cache.
std::vector<kernel::NodeId> streams_beside(const kernel::Kernel& kernel, int result) {
  std::vector<kernel::NodeId> loads;
  for (kernel::NodeId id = 0; id < kernel.dag.size(); ++id) {
    if (kernel.dag[id].op == kernel::Op::Load && kernel.access_of(id).buffer != result &&
        kernel.access_of(id).offset == kernel.stores[0].access.offset)
      loads.push_back(id);
  }
  return loads;
}

}  // namespace

std::optional<LoweredEpilogue> lower_as_epilogue(const LoweringContext& context, const Group& group,
                                                 const LoweredGroup& plain, const CallSpec& call,
                                                 ir::Value result) {
  // An epilogue is in vectors and on the call's threads. A strip has no threads, and stays in the cache
  // anyway.
  for (const Optimisation needed :
       {Optimisation::Epilogues, Optimisation::Vectorise, Optimisation::Threads}) {
    if (!context.options.enabled(needed)) return std::nullopt;
  }
  const Type& type = context.region.type(result);
  const auto has_its_size = [&](ir::Value output) {
    return context.region.type(output).size() == type.size();
  };
  // Such a result is read back so quickly that a kernel of its own does as well.
  const bool is_cached = 2 * type.bytes() < context.target.caches.shared;
  if (group.kind != Group::Map || is_cached || !std::ranges::all_of(group.outputs, has_its_size) ||
      !plain.kernel->folds().empty())
    return std::nullopt;
  const std::optional<Making> making = making_of(call);
  const Domain domain = domain_of(context.region, group);
  if (!making || !has_same_box(context, group, domain, call, *making)) return std::nullopt;

  const int64_t lanes = context.target.vector_bytes / byte_width(type.element);
  const int64_t panel = product_panel_bytes(context.target.vector_bytes) / byte_width(type.element);
  Epilogue shape{.element_bytes = byte_width(type.element),
                 .columns = making->strides.end()[-2],
                 .width = std::gcd(making->extents.back(), panel)};
  shape.rows = type.size() / shape.columns;
  // A call shares out its tiles by its own work alone.
  const bool is_lighter =
      plain.scheduled.estimate.work <= static_cast<double>(type.size()) * making->terms / lanes;
  if (shape.width < lanes || shape.rows < kLeastRows || !is_lighter) return std::nullopt;

  LoweredGroup lowered = build_kernel(context, group, domain,
                                      {.blocks = {shape.rows, shape.columns / shape.width, shape.width}});
  // Only the arrays of the plain kernel are kept until now.
  if (!std::ranges::all_of(lowered.arrays,
                           [&](ir::Value array) { return std::ranges::count(plain.arrays, array) > 0; }))
    return std::nullopt;
  const int buffer = static_cast<int>(std::ranges::find(lowered.arrays, result) - lowered.arrays.begin());
  if (buffer == std::ssize(lowered.arrays) || !lowered.kernel->folds().empty() ||
      !is_elementwise_in(*lowered.kernel, buffer))
    return std::nullopt;
  lowered.scheduled = kernel::schedule_by_rows(*lowered.kernel, streams_beside(*lowered.kernel, buffer));
  if (lowered.scheduled.routine.has_gathers()) return std::nullopt;
  return LoweredEpilogue{std::move(lowered), shape};
}

}  // namespace ferrule::plan
