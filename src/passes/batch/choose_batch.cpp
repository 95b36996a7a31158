// Work is counted in elements computed. No choice depends on the machine's threads.
#include "passes/batch/choose_batch.h"

#include <algorithm>
#include <bit>
#include <map>

#include "passes/induction.h"
#include "passes/query.h"

namespace ferrule::passes::batch {
namespace {

using namespace ir;

constexpr int64_t kMinBatch = 8;
constexpr int kMaxCandidates = 3;
/// What a loop is taken to run where its trips are not known.
constexpr double kUsualTrips = 16;
/// Less work is not worth waking a thread for.
constexpr double kMinSplitWork = 1e5;
/// An op of more work than this in each strip is better shared among the threads itself.
constexpr double kMaxOpWork = 1 << 15;
/// Strips are narrowed until there are this many, and until their largest array has this many elements.
constexpr int64_t kAmpleStrips = 16;
constexpr int64_t kMaxWidth = 256;
constexpr double kCachedElements = 2048;
/// The same for a strip that runs until its slowest member is done.
constexpr double kDivergentElements = 128;
/// Between products, rows below this length follow the short ones, so that no product has to transpose.
constexpr int64_t kLongRow = 129;

struct Work {
  /// For each member: in all, on arrays with short rows, and in the largest op.
  double own = 0;
  double in_short_rows = 0;
  double largest_op = 0;
  double largest_array = 0;
  /// What every strip would repeat.
  double shared = 0;
  bool has_open_loop = false;
  /// Whether a product reads a matrix that all members share.
  bool shares_matrix = false;
};

class Meter {
 public:
  Meter(const AxisClasses& classes, int axis_class) : classes_(classes), axis_class_(axis_class) {}

  Work measure(const Region& region, const Op& op) && {
    add(region, op, 1);
    // Each strip has a copy of the state that all members share.
    for (Value result : op.results) {
      if (classes_.axis_in(axis_class_, region, result) < 0)
        work_.shared += static_cast<double>(region.type(result).size());
    }
    return work_;
  }

 private:
  /// The array whose elements the op visits.
  static Value visited(const Op& op) {
    if (op.opcode == Opcode::DynamicUpdateSlice) return op.operands[1];
    if (op.opcode == Opcode::Scatter) return op.operands.back();
    return op.opcode == Opcode::Reduce ? op.operands[0] : op.result();
  }

  void add(const Region& region, const Op& op, double trips) {
    if (op.opcode == Opcode::While) {
      const std::optional<int64_t> count = find_counters(region, op).trip_count;
      trips *= count ? static_cast<double>(*count) : kUsualTrips;
      work_.has_open_loop |= !count;
    }
    // The axes inside strips are in no class.
    if (op.opcode == Opcode::Strips) return;
    if (class_of(op.opcode) == OpClass::Control) {
      for (const Region& inner : op.regions) {
        for (const Op& inner_op : inner.ops()) add(inner, inner_op, trips);
      }
      return;
    }
    if (op.results.empty() || class_of(op.opcode) == OpClass::Source || op.opcode == Opcode::Broadcast ||
        op.opcode == Opcode::Reshape)
      return;
    const Type& type = region.type(visited(op));
    auto work = static_cast<double>(type.size());
    if (op.opcode == Opcode::Dot) {
      const Dims& dims = region.type(op.operands[0]).dims;
      work *= std::max(product(pick(dims, op.attributes[attr::lhs_contracting])) / 8.0, 1.0);
    }
    const int64_t axis = classes_.axis_in(axis_class_, region, visited(op));
    if (axis < 0) {
      work_.shared += trips * work;
      return;
    }
    const auto members = static_cast<double>(type.dims[axis]);
    work_.own += trips * work / members;
    if (axis + 1 == type.rank() || type.dims.back() < kLanes) work_.in_short_rows += trips * work / members;
    work_.largest_op = std::max(work_.largest_op, work / members);
    work_.largest_array = std::max(work_.largest_array, type.size() / members);
    work_.shares_matrix |= op.opcode == Opcode::Dot && op.attributes[attr::lhs_batch].empty();
  }

  const AxisClasses& classes_;
  const int axis_class_;
  Work work_;
};

/// The elements of one member that would be copied into a strip and out of it.
double crossing_elements(const AxisClasses& classes, const Region& region, const Op& op, const Batch& batch) {
  double elements = 0;
  for (Value value : join(op.operands, op.results)) {
    if (classes.axis_in(batch.axis_class, region, value) >= 0)
      elements += static_cast<double>(region.type(value).size()) / batch.size;
  }
  return elements;
}

bool fits_strips(const Work& work, int64_t width) {
  return work.largest_op * width <= kMaxOpWork && work.shared <= work.own * width / 4;
}

/// The batch's size where it is better left whole.
int64_t choose_width(const Work& work, int64_t size) {
  if (work.own * size < kMinSplitWork) return size;
  const bool fills_lanes = work.in_short_rows > work.own / 4 || work.shares_matrix;
  const int64_t least = !fills_lanes ? 1 : size >= 4 * kLanes ? 2 * kLanes : kLanes;
  const double elements = work.has_open_loop ? kDivergentElements : kCachedElements;
  int64_t width = kMaxWidth;
  while (width > least && (width * kAmpleStrips > size || width * work.largest_array > elements) &&
         fits_strips({.own = work.own, .shared = work.shared}, width / 2)) {
    width /= 2;
  }
  // The last strip overlaps the one before, which must not double the work.
  return 3 * width <= 2 * size && fits_strips(work, width) ? width : size;
}

/// The classes of the axes of what the loop carries, those of the most elements first.
std::vector<Batch> find_candidates(const AxisClasses& classes, const Region& region, const Op& loop) {
  std::vector<std::pair<double, Batch>> found;
  std::map<int, size_t> positions;
  for (Value value : loop.results) {
    const Type& type = region.type(value);
    for (int64_t axis = 0; axis < type.rank(); ++axis) {
      const int64_t size = type.dims[axis];
      if (size < kMinBatch || size > INT32_MAX) continue;
      const int axis_class = classes.class_of(region, value, axis);
      const auto [entry, added] = positions.try_emplace(axis_class, found.size());
      if (added) found.push_back({0, {axis_class, size, size}});
      found[entry->second].first += static_cast<double>(type.size());
    }
  }
  std::ranges::stable_sort(found, std::greater{}, [](const auto& entry) { return entry.first; });
  std::vector<Batch> candidates;
  for (size_t i = 0; i < found.size() && i < kMaxCandidates; ++i) candidates.push_back(found[i].second);
  return candidates;
}

/// Whether moving the batch changes how a loop keeps any of its state.
bool moves_state(const AxisClasses& classes, const Region& region, const Op& loop, const Batch& batch) {
  return std::ranges::any_of(loop.results, [&](Value value) {
    const Dims& dims = region.type(value).dims;
    const int64_t axis = classes.axis_in(batch.axis_class, region, value);
    return axis >= 0 && dims.back() < batch.short_row && strides_of(dims)[axis] > 1;
  });
}

}  // namespace

bool may_have_batch(const Region& region, const Op& op) {
  return op.opcode == Opcode::While && std::ranges::any_of(op.results, [&](Value value) {
           return std::ranges::any_of(region.type(value).dims, [](int64_t dim) { return dim >= kMinBatch; });
         });
}

std::optional<Batch> choose_batch(const AxisClasses& classes, const Region& region, int position,
                                  const Options& options) {
  const Op& loop = region.ops()[position];
  if (!may_have_batch(region, loop)) return std::nullopt;
  for (Batch batch : find_candidates(classes, region, loop)) {
    const Coupling coupling = classes.coupling(batch.axis_class, position);
    if (coupling == Coupling::Mixes) continue;
    const Work work = Meter(classes, batch.axis_class).measure(region, loop);
    // A loop that touches little of a large buffer must not copy it.
    if (crossing_elements(classes, region, loop, batch) > work.own) continue;
    if (coupling == Coupling::None && options.enabled(Optimisation::SplitBatches))
      batch.width = choose_width(work, batch.size);
    if (options.enabled(Optimisation::MoveBatches) && batch.width >= kMinBatch &&
        work.shared <= work.own * batch.size / 4)
      batch.short_row = std::min(kLanes, batch.width);
    const bool moves = moves_state(classes, region, loop, batch);
    if (moves && work.shares_matrix && batch.width >= kLanes) batch.short_row = kLongRow;
    if (batch.is_split() || moves) return batch;
  }
  return std::nullopt;
}

bool suits_strips(const AxisClasses& classes, const Region& region, int position, const Batch& batch) {
  const Op& op = region.ops()[position];
  const auto has_batch = [&](Value value) { return classes.axis_in(batch.axis_class, region, value) >= 0; };
  // These work in place, which they could not across the edge of a strip.
  if (op.opcode == Opcode::DynamicUpdateSlice || op.opcode == Opcode::Scatter || op.opcode == Opcode::Case)
    return false;
  if (op.opcode != Opcode::While && (op.results.empty() || !std::ranges::all_of(op.results, has_batch)))
    return false;
  if (classes.coupling(batch.axis_class, position) != Coupling::None) return false;
  if (op.opcode != Opcode::While && op.opcode != Opcode::Dot) return true;
  const Work work = Meter(classes, batch.axis_class).measure(region, op);
  return fits_strips(work, batch.width) && (!work.shares_matrix || batch.width >= kLanes) &&
         (op.opcode == Opcode::Dot || crossing_elements(classes, region, op, batch) <= work.own);
}

}  // namespace ferrule::passes::batch
