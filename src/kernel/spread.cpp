// Threads never branch. One that has no point left runs the same code with its loads and stores masked, so
// every exchange and barrier is reached by all.
#include "kernel/spread.h"

#include <algorithm>
#include <iterator>

#include "kernel/unfolder.h"

namespace ferrule::kernel {
namespace {

/// Loops of up to this many instructions in all are unrolled, which puts their loads in flight together.
constexpr double kUnrollSize = 128;
/// The side of a tile. Its rows in shared memory are one longer, so that a column lies in all the banks.
constexpr int64_t kTile = kWarpThreads;

class Spreader final : public Unfolder {
 public:
  Spreader(const Kernel& kernel, const GpuSchedule& schedule)
      : Unfolder(kernel),
        schedule_(schedule),
        thread_(out_.add({.kind = Instruction::Thread, .type = Scalar::I32})) {}

  Routine run() {
    const int64_t wanted = point_count(schedule_.rows) * schedule_.group;
    const bool tiles = !schedule_.turned_loads.empty();
    tiles ? run_tiles() : run_rows();
    while (scopes_.size() > 1) close({});
    Routine routine = out_.finish();
    routine.threads = tiles ? kBlockThreads
                            : std::min<int64_t>(kBlockThreads, ceil_div(wanted, kWarpThreads) * kWarpThreads);
    routine.scratch_bytes = scratch_bytes_;
    return routine;
  }

 private:
  // Integers.

  int like(int other, int64_t number) { return out_.constant(out_[other].type, number); }
  int quotient(int a, int64_t b) { return b == 1 ? a : out_.binary(Op::UDiv, a, like(a, b)); }
  int remainder(int a, int64_t b) { return b == 1 ? like(a, 0) : out_.binary(Op::URem, a, like(a, b)); }
  int below(int a, int64_t limit) { return out_.compute(Op::ULt, Scalar::Bool, {a, like(a, limit), -1, -1}); }
  /// Of two masks, either of which may be absent.
  int both(int a, int b) { return a < 0 || b < 0 ? std::max(a, b) : out_.binary(Op::And, a, b); }
  int member() { return remainder(thread_, schedule_.group); }

  // Counts that run-time sizes may lower.

  struct Count {
    int64_t most = 1;
    /// An I64 from 1 to `most` that stands outside all loops, or -1 where the count is always `most`.
    int fewer = -1;
  };

  Count count_of(const Loop& loop) { return {loop.extent, loop.is_limited() ? value(loop.limit) : -1}; }

  Count count_of(const Nest& nest) {
    Count count;
    for (const Loop& loop : nest) count = times(count, count_of(loop));
    return count;
  }

  Count times(Count a, Count b) {
    if (a.fewer < 0) std::swap(a, b);
    if (a.fewer < 0) return {a.most * b.most};
    return {a.most * b.most,
            b.fewer < 0 ? out_.scaled(a.fewer, b.most) : out_.binary(Op::Mul, a.fewer, b.fewer)};
  }

  /// How many steps cover it.
  Count steps_in(Count count, int64_t step) {
    return {ceil_div(count.most, step),
            count.fewer < 0 ? -1 : quotient(out_.sum(count.fewer, like(count.fewer, step - 1)), step)};
  }

  int like(int other, Count count) { return out_.resized(count.fewer, out_[other].type); }
  int quotient(int a, Count b) {
    return b.fewer < 0 ? quotient(a, b.most) : out_.binary(Op::UDiv, a, like(a, b));
  }
  int remainder(int a, Count b) {
    return b.fewer < 0 ? remainder(a, b.most) : out_.binary(Op::URem, a, like(a, b));
  }

  /// Masks the threads of the innermost loop whose point, of those that it takes `step` at a time, is past
  /// the count.
  void keep_within(int point, Count count, int64_t step) {
    if (count.fewer < 0 ? count.most % step == 0 : step == 1) return;
    const int limit = count.fewer < 0 ? like(point, count.most) : like(point, count);
    scopes_.back().active =
        both(scopes_.back().active, out_.compute(Op::ULt, Scalar::Bool, {point, limit, -1, -1}));
  }

  // Loops.

  /// Opens a loop over `count` points that takes `step` of them in each trip, of which this thread has the
  /// one at `offset`. Returns that point.
  int open(Count count, int64_t step, int offset, bool is_task = false) {
    const Count trips = steps_in(count, step);
    return enter(
        {.counter = out_.open_loop(trips.most, is_task, trips.fewer), .active = scopes_.back().active}, count,
        step, offset);
  }

  int enter(OpenLoop scope, Count count, int64_t step, int offset) {
    const Scalar type = count.most < (1 << 30) ? Scalar::I32 : Scalar::I64;
    scopes_.push_back(std::move(scope));
    int point = out_.scaled(out_.resized(scopes_.back().counter, type), step);
    if (step > 1) point = out_.sum(point, out_.resized(offset, type));
    keep_within(point, count, step);
    return point;
  }

  void bind(const Nest& nest, int point) {
    for (size_t i = nest.size(); i-- > 0; point = quotient(point, count_of(nest[i])))
      scopes_.back().bind(nest[i].axis, i == 0 ? point : remainder(point, count_of(nest[i])));
  }

  /// One loop over a whole nest, whose points `threads` neighbours take in turn.
  void open_shared(const Nest& nest, int threads) { bind(nest, open(count_of(nest), threads, member())); }

  /// The same for one of a fold's loops, which carries the state.
  void open_fold(const Nest& nest, int threads, int position, Blocks& blocks, Ids& state) {
    const int active = scopes_.back().active;
    const Count count = count_of(nest);
    const Count trips = steps_in(count, threads);
    const int counter = open_fold_loop(position, trips.most, trips.fewer, blocks, state);
    bind(nest, enter({.counter = counter, .active = active}, count, threads, member()));
  }

  Ids close(const Ids& next) override {
    scopes_.pop_back();
    return out_.close_loop(next, kUnrollSize);
  }

  void run_rows() {
    const int group = schedule_.group;
    bind(schedule_.rows,
         open(count_of(schedule_.rows), kBlockThreads / group, quotient(thread_, group), true));
    const auto scan = std::ranges::find(kernel_.folds(), Fold::kScan, &Fold::nest);
    if (scan != kernel_.folds().end()) return run_scan(scan - kernel_.folds().begin());
    if (group > 1) {
      open_shared(schedule_.columns, group);
    } else {
      for (const Loop& loop : schedule_.columns) open_shared({loop}, 1);
    }
    store_all();
  }

  /// A group takes a stretch of the row in each trip, and scans it in log(group) exchanges.
  void run_scan(int id) {
    const Fold& fold = kernel_.folds()[id];
    const int group = schedule_.group;
    Ids before = values(fold.inits);
    Blocks blocks = blocks_for({ceil_div(point_count(schedule_.columns), group)},
                               std::vector(before.size(), is_float_sum(fold)));
    open_fold(schedule_.columns, group, 0, blocks, before);
    Ids stretch = values(fold.inputs);
    for (int distance = 1; distance < group; distance *= 2) {
      const Ids earlier = exchange(stretch, out_.sum(thread_, like(thread_, -distance)));
      stretch = select(below(member(), distance), stretch, combine(fold, earlier, stretch));
    }
    const Ids results = combine(fold, before, stretch);
    remember(id, with_earlier_blocks(blocks, results));
    store_all();
    close_fold_loop(
        0, blocks,
        group == 1 ? results : exchange(results, out_.binary(Op::Or, thread_, like(thread_, group - 1))));
  }

  /// A block reads a tile along its rows, and computes and writes it along its columns.
  void run_tiles() {
    const Loop across = schedule_.rows.end()[-2];
    const Loop along = schedule_.rows.back();
    const Count tiles_across = steps_in(count_of(across), kTile);
    const Count tiles_along = steps_in(count_of(along), kTile);
    const Count plane = times(tiles_across, tiles_along);
    const Nest others(schedule_.rows.begin(), schedule_.rows.end() - 2);
    const int tile = open(times(count_of(others), plane), 1, -1, true);
    bind(others, quotient(tile, plane));

    // Returns the point's place in the tile in shared memory.
    const auto open_tile = [&](bool is_turned) {
      const int point = open({kTile * kTile}, kBlockThreads, thread_);
      const int slow = quotient(point, kTile);
      const int fast = remainder(thread_, kTile);
      const auto place = [&](const Loop& loop, int tile_number, int within) {
        const int position = out_.sum(out_.scaled(tile_number, kTile), out_.resized(within, out_[tile].type));
        scopes_.back().bind(loop.axis, position);
        keep_within(position, count_of(loop), kTile);
      };
      place(across, remainder(quotient(tile, tiles_along), tiles_across), is_turned ? fast : slow);
      place(along, remainder(tile, tiles_along), is_turned ? slow : fast);
      return is_turned ? out_.sum(out_.scaled(slow, kTile + 1), fast)
                       : out_.sum(out_.scaled(fast, kTile + 1), slow);
    };
    std::vector<int64_t> starts;
    int place = open_tile(true);
    for (const NodeId id : schedule_.turned_loads) {
      starts.push_back(reserve_scratch(kernel_.dag.type(id), kTile * (kTile + 1)));
      write_scratch(starts.back(), place, value(id), -1);
    }
    close({});
    barrier();
    place = open_tile(false);
    for (size_t i = 0; i < starts.size(); ++i) {
      const NodeId id = schedule_.turned_loads[i];
      scopes_.back().values[id] = read_scratch(kernel_.dag.type(id), starts[i], place);
    }
    store_all();
    close({});
    barrier();
  }

  // Memory.

  int index_value(const Index& index, Scalar type) override {
    Ids terms;
    for (const auto& [atom, scale] : index.terms)
      terms.push_back(out_.scaled(atom_value(kernel_.indexer.atom(atom), type), scale));
    return out_.sum(total(std::move(terms), type), out_.constant(type, index.constant));
  }

  int load(const Access& access) override {
    const KernelBuffer& buffer = kernel_.buffers[access.buffer];
    const int offset =
        index_value(access.offset, buffer.size < (1 << 30) ? type_for(access.offset) : Scalar::I64);
    int mask =
        (buffer.is_output ? scopes_.back() : scopes_[depth_of(kernel_.indexer.axes(access.offset))]).active;
    if (!kernel_.indexer.range(access.offset).within(0, buffer.size))
      mask = both(mask, below(offset, buffer.size));
    Instruction instruction{.kind = Instruction::Load,
                            .type = buffer.type,
                            .operands = {out_.resized(offset, Scalar::I64), mask, -1, -1},
                            .payload = access.buffer};
    return buffer.is_output ? out_.add_here(std::move(instruction)) : out_.add(std::move(instruction));
  }

  void store_all() {
    // Everything is read before anything is written.
    std::vector<Instruction> stores;
    for (const Store& store : kernel_.stores) {
      const bool is_atomic = store.atomic != AtomicOp::None;
      const int data = value(store.value);
      const int offset =
          out_.resized(index_value(store.access.offset, type_for(store.access.offset)), Scalar::I64);
      int mask = both(scopes_.back().active, store.mask == kNoNode ? -1 : value(store.mask));
      // Points that differ only along other axes would store the same value to the same element.
      const AxisSet axes = kernel_.indexer.axes(store.access.offset) | kernel_.dependence(store.value).axes;
      for (const OpenLoop& scope : scopes_) {
        for (const auto& [axis, position] : scope.positions) {
          if (!is_atomic && store.mask == kNoNode && (axes & axis_bit(axis)) == 0)
            mask = both(mask, below(position, 1));
        }
      }
      stores.push_back({.kind = is_atomic ? Instruction::Atomic : Instruction::Store,
                        .type = out_[data].type,
                        .atomic = store.atomic,
                        .operands = {offset, mask, -1, data},
                        .payload = store.access.buffer});
    }
    for (Instruction& store : stores) out_.add_here(std::move(store));
  }

  /// Returns where the elements start, counting such elements.
  int64_t reserve_scratch(Scalar type, int64_t count) {
    const int64_t start = scratch_bytes_ / byte_width(type);
    scratch_bytes_ += ceil_div(count * byte_width(type), 8) * 8;
    return start;
  }

  int scratch_offset(int64_t start, int place) {
    return out_.resized(out_.sum(place, like(place, start)), Scalar::I64);
  }

  void write_scratch(int64_t start, int place, int data, int mask) {
    out_.add_here({.kind = Instruction::Store,
                   .type = out_[data].type,
                   .operands = {scratch_offset(start, place), mask, -1, data},
                   .payload = kScratchBuffer});
  }

  int read_scratch(Scalar type, int64_t start, int place) {
    return out_.add_here({.kind = Instruction::Load,
                          .type = type,
                          .operands = {scratch_offset(start, place), -1, -1, -1},
                          .payload = kScratchBuffer});
  }

  void barrier() { out_.add_here({.kind = Instruction::Barrier}); }

  // Folds.

  /// The values that another thread of the warp has, given its number in the block.
  Ids exchange(Ids state, int thread) {
    const int lane = remainder(thread, kWarpThreads);
    for (int& part : state)
      part = out_.add(
          {.kind = Instruction::Exchange, .type = out_[part].type, .operands = {part, lane, -1, -1}});
    return state;
  }

  Ids select(int condition, Ids on_true, const Ids& on_false) {
    for (size_t i = 0; i < on_true.size(); ++i) on_true[i] = out_.select(condition, on_true[i], on_false[i]);
    return on_true;
  }

  /// Combines the states of the group's first `count` threads, and gives the result to all.
  Ids combine_group(const Fold& fold, Ids state, int count) {
    const int width = std::min(schedule_.group, kWarpThreads);
    for (int distance = width / 2; distance > 0; distance /= 2) {
      if (distance >= count) continue;
      const Ids both = combine(fold, state, exchange(state, out_.sum(thread_, like(thread_, distance))));
      state = count == schedule_.group ? both : select(below(member(), count - distance), both, state);
    }
    if (schedule_.group == width)
      return exchange(state, out_.binary(Op::And, thread_, like(thread_, -width)));

    std::vector<int64_t> starts;
    for (const int part : state) {
      starts.push_back(reserve_scratch(out_[part].type, kBlockThreads / width));
      write_scratch(starts.back(), quotient(thread_, width), part, below(remainder(thread_, width), 1));
    }
    barrier();
    for (int warp = 0; warp * width < count; ++warp) {
      Ids partial;
      for (size_t i = 0; i < state.size(); ++i)
        partial.push_back(read_scratch(out_[state[i]].type, starts[i], like(thread_, warp)));
      state = warp == 0 ? partial : combine(fold, state, partial);
    }
    barrier();
    return state;
  }

  /// A fold ahead of the row's own loops is the same in the whole group, which therefore shares it out.
  bool is_shared() const {
    const AxisSet rows = axes_of(schedule_.rows);
    return schedule_.group > 1 &&
           std::ranges::all_of(scopes_, [&](const OpenLoop& scope) { return (scope.axes & ~rows) == 0; });
  }

  void run_folds(const Ids& ids) override {
    const Nest& nest = kernel_.nests[kernel_.folds()[ids[0]].nest];
    const bool shared = is_shared();
    Ids all;
    std::vector<bool> starts_from_input;
    std::vector<bool> is_sum;
    for (const int id : ids) {
      const Fold& fold = kernel_.folds()[id];
      const Ids neutral = shared ? neutral_state(fold) : Ids{};
      starts_from_input.push_back(shared && neutral.empty());
      std::ranges::copy(neutral.empty() ? values(fold.inits) : neutral, std::back_inserter(all));
      is_sum.resize(all.size(), is_float_sum(fold));
    }
    const int outer_active = scopes_.back().active;
    const int threads = shared ? schedule_.group : 1;
    std::vector<Nest> loops(shared ? 1 : 0, nest);
    for (size_t i = 0; !shared && i < nest.size(); ++i) loops.push_back({nest[i]});
    Dims trips;
    for (const Nest& loop : loops) trips.push_back(ceil_div(point_count(loop), threads));
    Blocks blocks = blocks_for(trips, std::move(is_sum));
    for (int i = 0; i < std::ssize(loops); ++i) open_fold(loops[i], threads, i, blocks, all);
    auto slot = all.begin();
    for (size_t k = 0; k < ids.size(); ++k) {
      const Fold& fold = kernel_.folds()[ids[k]];
      const Ids before(slot, slot + fold.inputs.size());
      Ids next = step(fold, before);
      if (starts_from_input[k]) next = select(below(scopes_.back().counter, 1), values(fold.inputs), next);
      if (scopes_.back().active != outer_active) next = select(scopes_.back().active, next, before);
      slot = std::ranges::copy(next, slot).out;
    }
    for (int i = static_cast<int>(loops.size()) - 1; i >= 0; --i) all = close_fold_loop(i, blocks, all);

    slot = all.begin();
    for (const int id : ids) {
      const Fold& fold = kernel_.folds()[id];
      Ids result(slot, slot + fold.inputs.size());
      slot += result.size();
      if (shared) {
        const Ids inits = values(fold.inits);
        result = combine(fold, inits,
                         combine_group(fold, result, std::min<int64_t>(point_count(nest), schedule_.group)));
      }
      remember(id, result);
    }
  }

  const GpuSchedule& schedule_;
  const int thread_;
  int64_t scratch_bytes_ = 0;
};

}  // namespace

Routine spread(const Kernel& kernel, const GpuSchedule& schedule) { return Spreader(kernel, schedule).run(); }

}  // namespace ferrule::kernel
