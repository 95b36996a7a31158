#include "kernel/widen.h"

#include <algorithm>
#include <bit>
#include <iterator>
#include <set>
#include <utility>

#include "kernel/vector_access.h"

namespace ferrule::kernel {
namespace {

class Widener final : public VectorAccess {
 public:
  Widener(const Kernel& kernel, const CpuSchedule& schedule)
      : VectorAccess(kernel, schedule.overwrites_input), schedule_(schedule) {
    AxisSet in_lanes = 0;
    for (size_t nest = 0; nest < kernel.nests.size(); ++nest) {
      if (const int loop = schedule.vectors[nest].loop; loop >= 0)
        in_lanes |= axis_bit(kernel.nests[nest][loop].axis);
    }
    std::ranges::copy_if(schedule.kept_rows, std::back_inserter(kept_rows_), [&](const KeptRow& row) {
      return (kernel.dependence(row.node).axes & in_lanes & ~axis_bit(axis_of(row))) == 0;
    });
  }

  Routine run() {
    const Nest& nest = kernel_.nests[0];
    const auto scan = std::ranges::find(kernel_.folds(), Fold::kScan, &Fold::nest);
    const bool scans = scan != kernel_.folds().end();
    const int first_task = schedule_.task_loop - schedule_.further_task_loops;
    for (int i = 0; i + scans < nest.size(); ++i) {
      if (i == first_task && i < schedule_.task_loop) {
        open_as_one_task(i, schedule_.task_loop);
        i = schedule_.task_loop;
      } else {
        open_outer(i);
      }
    }
    if (scans) {
      run_scan(scan - kernel_.folds().begin());
    } else {
      store_all();
    }
    for (const NodeId load : schedule_.fetched) {
      const Access& access = kernel_.access_of(load);
      const int64_t step = access.offset.scale_of(kernel_.indexer.axis_atom(nest[schedule_.task_loop].axis));
      prefetch_lanes(access, access.offset + step * schedule_.fetch_distance);
    }
    while (scopes_.size() > 1) close({});
    Routine routine = out_.finish();
    if (!kept_rows_.empty()) routine.scratch_bytes = kept_rows_.back().end_byte;
    return routine;
  }

 private:
  // Loops.

  int lanes_along(int nest, int position) const {
    return schedule_.vectors[nest].loop == position ? schedule_.vectors[nest].lanes : 1;
  }

  /// The value that says how many steps of `lanes` a limited loop takes; -1 for another loop.
  int limited_trips(const Loop& loop, int lanes) {
    if (!loop.is_limited()) return -1;
    const int limit = value(loop.limit);
    return lanes == 1 ? limit
                      : out_.binary(Op::UDiv, moved(limit, lanes - 1), out_.constant(Scalar::I64, lanes));
  }

  void open_outer(int position) {
    const Loop& loop = kernel_.nests[0][position];
    const int lanes = lanes_along(0, position);
    const bool is_task = position == schedule_.task_loop;
    enter(loop, lanes, out_.open_loop(ceil_div(loop.extent, lanes), is_task, limited_trips(loop, lanes)));
  }

  /// A fold, unlike the outer nest, must not go beyond a limit.
  void enter_fold(const Loop& loop, int lanes, int counter) {
    enter(loop, lanes, counter);
    if (lanes == 1 || !loop.is_limited()) return;
    OpenLoop& scope = scopes_.back();
    const int left = out_.binary(Op::Sub, value(loop.limit), scope.positions[0].second);
    const int within = out_.compute(
        Op::Lt, Scalar::Bool,
        {out_.ramp(Scalar::I32, lanes, 1),
         out_.resized(out_.binary(Op::UMin, left, out_.constant(Scalar::I64, lanes)), Scalar::I32), -1, -1});
    scope.active = scope.active < 0 ? within : out_.binary(Op::And, scope.active, within);
  }

  /// Where one of these outer loops has few trips in some run, another still gives the threads their work.
  void open_as_one_task(int first, int last) {
    const Nest& nest = kernel_.nests[0];
    Ids trips(nest.size());
    int64_t most = 1;
    int count = out_.constant(Scalar::I64, 1);
    for (int i = first; i <= last; ++i) {
      const int64_t full = ceil_div(nest[i].extent, lanes_along(0, i));
      trips[i] =
          nest[i].is_limited() ? limited_trips(nest[i], lanes_along(0, i)) : out_.constant(Scalar::I64, full);
      count = out_.binary(Op::Mul, count, trips[i]);
      most *= full;
    }
    const Scalar type = most <= INT32_MAX ? Scalar::I32 : Scalar::I64;
    int rest = out_.resized(out_.open_loop(most, true, count), type);
    scopes_.emplace_back();
    Ids counters(nest.size());
    for (int i = last; i > first; --i) {
      const int divisor = out_.resized(trips[i], type);
      counters[i] = out_.binary(Op::URem, rest, divisor);
      rest = out_.binary(Op::UDiv, rest, divisor);
    }
    counters[first] = rest;
    for (int i = first; i <= last; ++i) {
      out_.open_loop(1, false);
      enter(nest[i], lanes_along(0, i), out_.resized(counters[i], Scalar::I64));
    }
  }

  void enter(const Loop& loop, int lanes, int counter) {
    OpenLoop scope{.counter = counter, .lanes = lanes};
    int first = out_.scaled(counter, lanes);
    if (loop.extent % lanes != 0) {
      // The last vector overlaps the one before, which has covered its leading lanes.
      const int unclamped = first;
      first = out_.binary(Op::UMin, unclamped, out_.constant(Scalar::I64, loop.extent - lanes));
      const int repeated = out_.resized(out_.binary(Op::Sub, unclamped, first), Scalar::I32);
      scope.active = out_.compute(Op::Le, Scalar::Bool, {repeated, out_.ramp(Scalar::I32, lanes, 1), -1, -1});
    }
    scope.bind(loop.axis, first);
    scopes_.push_back(std::move(scope));
  }

  Ids close(const Ids& next) override {
    scopes_.pop_back();
    return out_.close_loop(next, schedule_.unroll_size);
  }

  // Kept rows.

  /// Loads or stores the row's elements at the current position along an axis.
  int access_kept(const KeptRow& row, int axis, int data = -1) {
    const Scalar type = kernel_.dag.type(row.node);
    const Index offset = kernel_.indexer.axis(axis) + row.begin_byte / byte_width(type);
    return out_.add_here({.kind = data < 0 ? Instruction::Load : Instruction::Store,
                          .type = type,
                          .lanes = varies(axis_bit(axis)) ? vector_lanes() : 1,
                          .operands = {take_apart(offset, Scalar::I64, Scalar::I64).uniform, -1, -1, data},
                          .payload = kScratchBuffer});
  }

  int axis_of(const KeptRow& row) const { return kernel_.nests[kernel_.folds()[row.fold].nest][0].axis; }

  int recall(NodeId id) override {
    for (const KeptRow& row : kept_rows_) {
      if ((id != row.node && id != row.twin) || running_folds_.contains(row.fold)) continue;
      value(kernel_.results_of(row.fold)[0]);
      return access_kept(row, id == row.node ? axis_of(row) : kernel_.nests[0].back().axis);
    }
    return -1;
  }

  /// For the body of a loop of these folds.
  void keep_rows(const Ids& folds) {
    for (const KeptRow& row : kept_rows_) {
      if (std::ranges::count(folds, row.fold) > 0) access_kept(row, axis_of(row), value(row.node));
    }
  }

  // Scans.

  void run_scan(int id) {
    const Nest& nest = kernel_.nests[0];
    const int lanes = schedule_.vectors[0].loop + 1 == nest.size() ? schedule_.vectors[0].lanes : 1;
    const int64_t extent = nest.back().extent;
    const int rest = extent % lanes;
    const Ids inits = values(kernel_.folds()[id].inits, vector_lanes());
    int fewer = limited_trips(nest.back(), lanes);
    if (fewer >= 0) fewer = out_.binary(Op::UMin, fewer, out_.constant(Scalar::I64, extent / lanes));
    const Ids state = scan_stretch(id, inits, 0, extent / lanes, lanes, fewer);
    if (rest > 0) scan_stretch(id, state, extent - rest, 1, rest);
  }

  /// Takes `trips` steps of `lanes` elements from position `first` on, and returns the state after them.
  Ids scan_stretch(int id, Ids state, int64_t first, int64_t trips, int lanes, int fewer = -1) {
    const Fold& scan = kernel_.folds()[id];
    Blocks blocks = blocks_for({trips}, std::vector(state.size(), is_float_sum(scan)));
    OpenLoop scope{.counter = open_fold_loop(0, trips, fewer, blocks, state), .lanes = lanes};
    scope.bind(kernel_.nests[0].back().axis, moved(out_.scaled(scope.counter, lanes), first));
    scopes_.push_back(std::move(scope));
    if (lanes == 1) {
      state = step(scan, state);
    } else {
      for (int& part : state) part = out_.splat(part, lanes);
      state = combine(scan, state, scan_lanes(scan, values(scan.inputs, lanes)));
    }
    remember(id, with_earlier_blocks(blocks, state));
    store_all();
    for (int& part : state) part = lanes == 1 ? part : out_.pick_lanes(part, 1, lanes - 1);
    return close_fold_loop(0, blocks, state);
  }

  /// In each round, the upper half of every block of lanes takes in the last lane of the lower half.
  Ids scan_lanes(const Fold& scan, Ids running) {
    const int lanes = out_[running[0]].lanes;
    for (int half = 1; half < lanes; half *= 2) {
      std::vector<int> last_below(lanes);
      std::vector<int> if_upper(lanes);
      for (int i = 0; i < lanes; ++i) {
        last_below[i] = (i & half) != 0 ? i / half * half - 1 : i;
        if_upper[i] = (i & half) != 0 ? lanes + i : i;
      }
      Ids earlier;
      for (int part : running) earlier.push_back(out_.shuffle(part, last_below));
      const Ids combined = combine(scan, earlier, running);
      for (size_t k = 0; k < running.size(); ++k)
        running[k] = out_.shuffle(running[k], if_upper, combined[k]);
    }
    return running;
  }

  // Folds.

  Ids combine_lanes(const Fold& fold, Ids state) {
    const auto part = [&](int count, int first) {
      Ids picked;
      for (int value : state) picked.push_back(out_.pick_lanes(value, count, first));
      return picked;
    };
    const int lanes = out_[state[0]].lanes;
    if (lanes == 1) return state;
    const int half = static_cast<int>(std::bit_ceil(static_cast<unsigned>(lanes))) / 2;
    const Ids low = part(half, 0);
    const Ids high = part(lanes - half, half);
    if (lanes == 2 * half) return combine_lanes(fold, combine(fold, low, high));
    const Ids low_total = combine_lanes(fold, low);
    return combine(fold, low_total, combine_lanes(fold, high));
  }

  int last_stage() const {
    int stage = 0;
    for (const Store& store : kernel_.stores) stage = std::max(stage, kernel_.dependence(store.value).stage);
    return stage;
  }

  int lanes_of(int fold) const {
    return varies(kernel_.dependence(kernel_.results_of(fold)[0]).axes) ? vector_lanes() : 1;
  }

  /// Runs folds of one loop with several accumulators each, which take steps in turn. Returns false, having
  /// made no loop, where one of them has no neutral state.
  bool run_interleaved(const Ids& ids) {
    const int nest = kernel_.folds()[ids[0]].nest;
    const int copies = schedule_.vectors[nest].accumulators;
    Ids state;
    std::vector<bool> is_sum;
    for (int id : ids) {
      const Ids neutral = neutral_state(kernel_.folds()[id]);
      if (neutral.size() != 1) return false;
      state.push_back(values(kernel_.folds()[id].inits, lanes_of(id))[0]);
      state.insert(state.end(), copies - 1, out_.splat(neutral[0], lanes_of(id)));
      is_sum.resize(state.size(), is_float_sum(kernel_.folds()[id]));
    }
    const Loop& loop = kernel_.nests[nest][0];
    Blocks blocks = blocks_for({loop.extent / copies}, std::move(is_sum));
    const int first = out_.scaled(open_fold_loop(0, loop.extent / copies, -1, blocks, state), copies);
    scopes_.emplace_back();
    for (int copy = 0; copy < copies; ++copy) {
      scopes_.back() = {};
      scopes_.back().bind(loop.axis, moved(first, copy));
      keep_rows(ids);
      for (size_t k = 0; k < ids.size(); ++k)
        state[k * copies + copy] = step(kernel_.folds()[ids[k]], {state[k * copies + copy]})[0];
    }
    state = close_fold_loop(0, blocks, state);
    for (size_t k = 0; k < ids.size(); ++k) {
      int* partial = &state[k * copies];
      for (int half = copies / 2; half > 0; half /= 2) {
        for (int i = 0; i < half; ++i)
          partial[i] = combine(kernel_.folds()[ids[k]], {partial[i]}, {partial[half + i]})[0];
      }
      remember(ids[k], {partial[0]});
    }
    return true;
  }

  void run_folds(const Ids& ids) override {
    running_folds_.insert(ids.begin(), ids.end());
    const bool is_lane_by_lane = schedule_.folds_lane_by_lane && scopes_.back().lanes > 1;
    is_lane_by_lane ? run_lane_by_lane(ids) : run_together(ids);
    for (int id : ids) running_folds_.erase(id);
  }

  /// Runs the folds once for each lane of the innermost scope, with vectors of their own.
  void run_lane_by_lane(const Ids& ids) {
    const size_t around = scopes_.size() - 1;
    const int lanes = std::exchange(scopes_[around].lanes, 1);
    const auto [axis, first] = scopes_[around].positions[0];
    const int lane = out_.open_loop(lanes, false);
    scopes_.emplace_back().bind(axis, out_.sum(first, lane));
    std::vector<NodeId> results;
    for (int id : ids) std::ranges::copy(kernel_.results_of(id), std::back_inserter(results));
    Ids gathered;
    for (NodeId result : results)
      gathered.push_back(out_.add_carry(out_.constant(kernel_.dag.type(result), 0, lanes)));
    run_together(ids);
    const int is_lane = out_.compute(
        Op::Eq, Scalar::Bool, {out_.resized(lane, Scalar::I32), out_.ramp(Scalar::I32, lanes, 1), -1, -1});
    for (size_t i = 0; i < results.size(); ++i)
      gathered[i] = out_.select(is_lane, value(results[i]), gathered[i]);
    gathered = close(gathered);
    scopes_[around].lanes = lanes;
    for (size_t i = 0; i < results.size(); ++i) scopes_[around].values[results[i]] = gathered[i];
  }

  void run_together(const Ids& ids) {
    const int nest = kernel_.folds()[ids[0]].nest;
    const Nest& loops = kernel_.nests[nest];
    const CpuSchedule::Vector& vector = schedule_.vectors[nest];
    const bool across_lanes = !vector_scope() && vector.loop >= 0;
    if (!across_lanes && vector.accumulators > 1 && run_interleaved(ids)) return;
    const bool one_trip = across_lanes && loops.size() == 1 && vector.lanes == loops[0].extent;
    // Some lanes of a limited fold get no input, and its inits are neutral.
    const bool is_limited = std::ranges::any_of(loops, &Loop::is_limited);

    Ids state;
    std::vector<bool> starts_from_input;
    std::vector<bool> is_sum;
    for (int id : ids) {
      const Fold& fold = kernel_.folds()[id];
      Ids first = across_lanes && !one_trip ? neutral_state(fold) : Ids{};
      starts_from_input.push_back(across_lanes && first.empty());
      if (first.empty()) first = values(fold.inits, 1);
      for (int value : first) state.push_back(out_.splat(value, across_lanes ? vector.lanes : lanes_of(id)));
      is_sum.resize(state.size(), is_float_sum(fold));
    }
    const auto lanes_in = [&](int loop) { return across_lanes ? lanes_along(nest, loop) : 1; };
    Dims trips;
    for (int i = 0; i < loops.size(); ++i) trips.push_back(ceil_div(loops[i].extent, lanes_in(i)));
    Blocks blocks = blocks_for(trips, std::move(is_sum));
    int counters = out_.constant(Scalar::I64, 0);
    for (int i = 0; i < loops.size(); ++i) {
      const int fewer = limited_trips(loops[i], lanes_in(i));
      enter_fold(loops[i], lanes_in(i), open_fold_loop(i, trips[i], fewer, blocks, state));
      counters = out_.sum(counters, scopes_.back().counter);
    }
    keep_rows(ids);
    const Dependence dependence = kernel_.dependence(kernel_.results_of(ids[0])[0]);
    if (across_lanes && loops.size() == 1 && dependence.stage == last_stage())
      prefetch_from_fold(loops[0], dependence.axes);
    const int fresh = across_lanes ? fresh_lanes() : -1;
    auto slot = state.begin();
    for (size_t k = 0; k < ids.size(); ++k) {
      const Fold& fold = kernel_.folds()[ids[k]];
      const Ids before(slot, slot + fold.inputs.size());
      const Ids inputs = starts_from_input[k] ? values(fold.inputs, vector.lanes) : Ids{};
      const Ids after = one_trip ? inputs : step(fold, before);
      for (size_t i = 0; i < after.size(); ++i, ++slot) {
        *slot = fresh < 0 ? after[i] : out_.select(fresh, after[i], before[i]);
        if (!starts_from_input[k] || one_trip || is_limited) continue;
        const int is_first =
            out_.compute(Op::Eq, Scalar::Bool, {counters, out_.constant(Scalar::I64, 0), -1, -1});
        *slot = out_.select(is_first, inputs[i], *slot);
      }
    }
    for (int i = static_cast<int>(loops.size()) - 1; i >= 0; --i) state = close_fold_loop(i, blocks, state);

    slot = state.begin();
    for (int id : ids) {
      const Fold& fold = kernel_.folds()[id];
      Ids result(slot, slot + fold.inputs.size());
      slot += result.size();
      if (across_lanes) {
        const Ids inits = values(fold.inits, 1);
        result = combine(fold, inits, combine_lanes(fold, result));
      }
      remember(id, result);
    }
  }

  const CpuSchedule& schedule_;
  std::vector<KeptRow> kept_rows_;
  /// The folds whose loops are being built.
  std::set<int> running_folds_;
};

}  // namespace

Routine widen(const Kernel& kernel, const CpuSchedule& schedule) { return Widener(kernel, schedule).run(); }

}  // namespace ferrule::kernel
