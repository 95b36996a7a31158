#include "kernel/widen.h"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <set>
#include <span>

#include "kernel/columns.h"
#include "kernel/unfolder.h"

namespace ferrule::kernel {
namespace {

/// Up to this stride, loading everything between the lanes and shuffling beats a gather.
constexpr int64_t kMaxShuffledStride = 4;
/// The processor does not prefetch from row to row at this distance, which matters beyond this size.
constexpr int64_t kFarRowBytes = 1024;
constexpr int64_t kUncachedBytes = 1 << 20;

class Widener final : public Unfolder {
 public:
  Widener(const Kernel& kernel, const CpuSchedule& schedule) : Unfolder(kernel), schedule_(schedule) {
    const int vector_loop = schedule.vectors[0].loop;
    if (vector_loop < 0 || vector_loop + 1 == kernel.nests[0].size()) kept_rows_ = schedule.kept_rows;
  }

  Routine run() {
    const Nest& nest = kernel_.nests[0];
    const auto scan = std::ranges::find(kernel_.folds(), Fold::kScan, &Fold::nest);
    const bool scans = scan != kernel_.folds().end();
    for (int i = 0; i + scans < nest.size(); ++i) open(0, i, true);
    if (scans) {
      run_scan(scan - kernel_.folds().begin());
    } else {
      store_all();
    }
    while (scopes_.size() > 1) close({});
    Routine routine = out_.finish();
    if (!kept_rows_.empty()) routine.scratch_bytes = kept_rows_.back().end_byte;
    return routine;
  }

 private:
  /// An index along the vectorised axis: uniform + step * lane + varying.
  struct Parts {
    int uniform = -1;
    int64_t step = 0;
    int varying = -1;
  };

  // Loops.

  void open(int nest, int position, bool may_vectorise) {
    const Loop& loop = kernel_.nests[nest][position];
    const CpuSchedule::Vector& vector = schedule_.vectors[nest];
    Scope scope{.lanes = may_vectorise && vector.loop == position ? vector.lanes : 1};
    scope.counter =
        out_.open_loop(ceil_div(loop.extent, scope.lanes), nest == 0 && position == schedule_.task_loop);
    int first = out_.scaled(scope.counter, scope.lanes);
    if (loop.extent % scope.lanes != 0) {
      // The last vector overlaps the one before, which has covered its leading lanes.
      const int unclamped = first;
      first = out_.binary(Op::UMin, unclamped, out_.constant(Scalar::I64, loop.extent - scope.lanes));
      const int repeated = out_.resized(out_.binary(Op::Sub, unclamped, first), Scalar::I32);
      scope.active =
          out_.compute(Op::Le, Scalar::Bool, {repeated, out_.ramp(Scalar::I32, scope.lanes, 1), -1, -1});
    }
    scope.bind(loop.axis, first);
    scopes_.push_back(std::move(scope));
  }

  Ids close(const Ids& next) {
    scopes_.pop_back();
    return out_.close_loop(next, schedule_.unroll_size);
  }

  const Scope* vector_scope() const {
    const auto found = std::ranges::find_if(scopes_, [](const Scope& scope) { return scope.lanes > 1; });
    return found == scopes_.end() ? nullptr : &*found;
  }

  int vector_lanes() const { return vector_scope() ? vector_scope()->lanes : 1; }
  bool varies(AxisSet axes) const { return vector_scope() && (axes & vector_scope()->axes) != 0; }

  /// The lanes that no earlier trip has covered, or -1 where that is always all of them.
  int fresh_lanes() const { return vector_scope() ? vector_scope()->active : -1; }

  // Indices.

  Parts take_apart(const Index& index, Scalar uniform_type, Scalar varying_type) {
    Parts parts;
    Ids uniform;
    Ids varying;
    for (const auto& [id, scale] : index.terms) {
      const Atom& atom = kernel_.indexer.atom(id);
      if (varies(atom.axes) && atom.kind != Atom::Axis) {
        varying.push_back(out_.scaled(atom_value(atom, varying_type), scale));
        continue;
      }
      if (varies(atom.axes)) parts.step = scale;
      uniform.push_back(out_.scaled(atom_value(atom, uniform_type), scale));
    }
    parts.uniform = out_.sum(total(uniform, uniform_type), out_.constant(uniform_type, index.constant));
    if (!varying.empty()) parts.varying = out_.splat(total(varying, varying_type), vector_lanes());
    return parts;
  }

  /// step * lane + varying, or -1 where that is zero.
  int lane_offsets(const Parts& parts, Scalar type) {
    if (parts.step == 0) return parts.varying;
    const int ramp = out_.ramp(type, vector_lanes(), parts.step);
    return parts.varying < 0 ? ramp : out_.sum(ramp, parts.varying);
  }

  int index_value(const Index& index, Scalar type) override {
    const Parts parts = take_apart(index, type, type);
    const int lanes = lane_offsets(parts, type);
    return lanes < 0 ? parts.uniform : out_.sum(lanes, parts.uniform);
  }

  // Memory.

  int moved(int offset, int64_t by) { return out_.sum(offset, out_.constant(Scalar::I64, by)); }

  int load(const Access& access) override {
    const Buffer& buffer = kernel_.buffers[access.buffer];
    const Range range = kernel_.indexer.range(access.offset);
    const Scalar index_type = buffer.size < (1 << 30) ? type_for(access.offset) : Scalar::I64;
    const Parts parts = take_apart(access.offset, Scalar::I64, index_type);
    const int lanes = parts.step == 0 && parts.varying < 0 ? 1 : vector_lanes();
    int mask = -1;
    if (!range.within(0, buffer.size)) {
      mask = out_.compute(
          Op::ULt, Scalar::Bool,
          {index_value(access.offset, index_type), out_.constant(index_type, buffer.size), -1, -1});
    }
    const auto read = [&](Instruction::Kind kind, int count, int offset, int offsets = -1) {
      Instruction instruction{.kind = kind,
                              .type = buffer.type,
                              .lanes = count,
                              .operands = {offset, mask, offsets, -1},
                              .payload = access.buffer};
      return buffer.is_output ? out_.add_here(std::move(instruction)) : out_.add(std::move(instruction));
    };
    const int64_t step = parts.step;
    if (parts.varying < 0 && (step == 0 || step == 1)) return read(Instruction::Load, lanes, parts.uniform);
    if (parts.varying < 0 && mask < 0 && !buffer.is_output && step > kMaxShuffledStride) {
      if (const int column = load_column(access, step); column >= 0) return column;
    }
    if (parts.varying >= 0 || mask >= 0 || std::abs(step) > kMaxShuffledStride) {
      return read(Instruction::Gather, lanes, parts.uniform, lane_offsets(parts, index_type));
    }
    // Whole groups of `step` elements where possible, so that the loads of a group's members are one.
    const int64_t member = step > 0 ? floor_mod(access.offset.constant, step) : 0;
    if (step > 0 && range.low >= member && range.high - member + step <= buffer.size) {
      const int start = take_apart(access.offset + -member, Scalar::I64, index_type).uniform;
      return out_.pick_lanes(read(Instruction::Load, lanes * step, start), lanes, member, step);
    }
    const int64_t before = step < 0 ? (lanes - 1) * -step : 0;
    const int span = read(Instruction::Load, (lanes - 1) * std::abs(step) + 1, moved(parts.uniform, -before));
    return out_.pick_lanes(span, lanes, before, step);
  }

  /// The load as one of several columns, where the kernel loads its neighbours too; else -1.
  int load_column(const Access& access, int64_t step) {
    const Buffer& buffer = kernel_.buffers[access.buffer];
    const auto is_loaded = [&](int64_t distance) {
      const Access neighbour{access.buffer, access.offset + distance};
      return kernel_.has_load(neighbour) && kernel_.indexer.range(neighbour.offset).within(0, buffer.size);
    };
    int before = 0;
    while (is_loaded(-before - 1)) ++before;
    int length = before + 1;
    while (is_loaded(length - before)) ++length;
    Rows rows{.buffer = access.buffer, .type = buffer.type, .step = step, .lanes = vector_lanes()};
    const int count = column_count(rows, length);
    if (count == 1) return -1;
    // The last block of columns overlaps the one before.
    const int column = before - std::min(before / count * count, length - count);
    rows.offset = take_apart(access.offset + -column, Scalar::I64, Scalar::I64).uniform;
    const int width = byte_width(buffer.type);
    if (step * width >= kFarRowBytes && buffer.size * width >= kUncachedBytes) prefetch_rows(out_, rows);
    return load_columns(out_, rows, count)[column];
  }

  void store_all() {
    const std::vector<Store>& stores = kernel_.stores;
    // Everything is read before anything is written.
    Ids stored;
    std::vector<Parts> addresses;
    for (const Store& store : stores) {
      stored.push_back(value(store.value));
      addresses.push_back(take_apart(store.access.offset, Scalar::I64, type_for(store.access.offset)));
    }
    for (size_t i = 0, count = 0; i < stores.size(); i += count) {
      const Access& access = stores[i].access;
      const int64_t gap = addresses[i].varying < 0 ? addresses[i].step : 0;
      count = 1;
      while (count < gap && i + count < stores.size() &&
             stores[i + count].access == Access{access.buffer, access.offset + count})
        ++count;
      store_neighbours(access, addresses[i], Ids(stored.begin() + i, stored.begin() + i + count));
    }
  }

  /// Stores values at an offset and at the elements after it.
  void store_neighbours(const Access& access, const Parts& address, Ids columns) {
    const int lanes = address.step == 0 && address.varying < 0 ? 1 : vector_lanes();
    const int length = static_cast<int>(columns.size());
    for (int& column : columns) column = out_.splat(column, lanes);
    int mask = schedule_.overwrites_input && lanes > 1 ? fresh_lanes() : -1;
    const auto write = [&](int offset, int data, int offsets = -1) {
      Instruction instruction{.kind = offsets < 0 ? Instruction::Store : Instruction::Scatter,
                              .type = out_[data].type,
                              .lanes = out_[data].lanes,
                              .operands = {offset, mask, offsets, data},
                              .payload = access.buffer};
      const bool is_ordered = !std::ranges::all_of(kernel_.nests[0], &Loop::may_split);
      is_ordered ? out_.add_here(std::move(instruction)) : out_.add(std::move(instruction));
    };
    if (lanes == 1 || (address.varying < 0 && address.step == 1)) return write(address.uniform, columns[0]);
    if (address.varying < 0 && address.step == -1) {
      if (mask >= 0) mask = out_.pick_lanes(mask, lanes, lanes - 1, -1);
      return write(moved(address.uniform, 1 - lanes), out_.pick_lanes(columns[0], lanes, lanes - 1, -1));
    }

    Rows rows{access.buffer, out_[columns[0]].type, address.uniform, address.step, lanes};
    const int count = mask < 0 ? column_count(rows, length) : 1;
    if (address.varying < 0 && length == address.step && (length <= kMaxShuffledStride || count == 1)) {
      std::vector<int> data_pattern;
      std::vector<int> mask_pattern;
      for (int k = 0; k < lanes * length; ++k) {
        data_pattern.push_back(k % length * lanes + k / length);
        mask_pattern.push_back(k / length);
      }
      int data = columns[0];
      for (int k = 1; k < length; ++k) data = out_.concat(data, columns[k]);
      if (mask >= 0) mask = out_.shuffle(mask, mask_pattern);
      return write(address.uniform, out_.shuffle(data, data_pattern));
    }
    for (int next = 0; next < length; next += count) {
      const int first = std::min(next, length - count);
      rows.offset = moved(address.uniform, first);
      if (count > 1) {
        store_columns(out_, rows, Ids(columns.begin() + first, columns.begin() + first + count));
      } else {
        write(rows.offset, columns[first], lane_offsets(address, type_for(access.offset)));
      }
    }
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
    const Fold& scan = kernel_.folds()[id];
    const int last = static_cast<int>(kernel_.nests[0].size()) - 1;
    const int64_t extent = kernel_.nests[0][last].extent;
    const int lanes = schedule_.vectors[0].loop == last ? schedule_.vectors[0].lanes : 1;
    const int rest = extent % lanes;
    const Ids state = scan_stretch(id, values(scan.inits, vector_lanes()), 0, extent / lanes, lanes);
    if (rest > 0) scan_stretch(id, state, extent - rest, 1, rest);
  }

  /// Takes `trips` steps of `lanes` elements from position `first` on, and returns the state after them.
  Ids scan_stretch(int id, Ids state, int64_t first, int64_t trips, int lanes) {
    const Fold& scan = kernel_.folds()[id];
    Scope scope{.counter = out_.open_loop(trips, false), .lanes = lanes};
    scope.bind(kernel_.nests[0].back().axis, moved(out_.scaled(scope.counter, lanes), first));
    scopes_.push_back(std::move(scope));
    state = carry(state);
    if (lanes == 1) {
      state = step(scan, state);
    } else {
      for (int& part : state) part = out_.splat(part, lanes);
      state = combine(scan, state, scan_lanes(scan, values(scan.inputs, lanes)));
    }
    remember(id, state);
    store_all();
    for (int& part : state) part = lanes == 1 ? part : out_.pick_lanes(part, 1, lanes - 1);
    return close(state);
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

  int lanes_of(int fold) const {
    return varies(kernel_.dependence(kernel_.results_of(fold)[0]).axes) ? vector_lanes() : 1;
  }

  /// Runs folds of one loop with several accumulators each, which take steps in turn. Returns false, having
  /// made no loop, where one of them has no neutral state.
  bool run_interleaved(const Ids& ids) {
    const int nest = kernel_.folds()[ids[0]].nest;
    const int copies = schedule_.vectors[nest].accumulators;
    Ids state;
    for (int id : ids) {
      const Ids neutral = neutral_state(kernel_.folds()[id]);
      if (neutral.empty()) return false;
      state.push_back(values(kernel_.folds()[id].inits, lanes_of(id))[0]);
      state.insert(state.end(), copies - 1, out_.splat(neutral[0], lanes_of(id)));
    }
    const Loop& loop = kernel_.nests[nest][0];
    const int first = out_.scaled(out_.open_loop(loop.extent / copies, false), copies);
    scopes_.emplace_back();
    state = carry(state);
    for (int copy = 0; copy < copies; ++copy) {
      scopes_.back() = {};
      scopes_.back().bind(loop.axis, moved(first, copy));
      keep_rows(ids);
      for (size_t k = 0; k < ids.size(); ++k)
        state[k * copies + copy] = step(kernel_.folds()[ids[k]], {state[k * copies + copy]})[0];
    }
    state = close(state);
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
    run_together(ids);
    for (int id : ids) running_folds_.erase(id);
  }

  void run_together(const Ids& ids) {
    const int nest = kernel_.folds()[ids[0]].nest;
    const Nest& loops = kernel_.nests[nest];
    const CpuSchedule::Vector& vector = schedule_.vectors[nest];
    const bool across_lanes = !vector_scope() && vector.loop >= 0;
    if (!across_lanes && vector.accumulators > 1 && run_interleaved(ids)) return;
    const bool one_trip = across_lanes && loops.size() == 1 && vector.lanes == loops[0].extent;

    Ids state;
    std::vector<bool> starts_from_input;
    for (int id : ids) {
      const Fold& fold = kernel_.folds()[id];
      Ids first = across_lanes && !one_trip ? neutral_state(fold) : Ids{};
      starts_from_input.push_back(across_lanes && first.empty());
      if (first.empty()) first = values(fold.inits, 1);
      for (int value : first) state.push_back(out_.splat(value, across_lanes ? vector.lanes : lanes_of(id)));
    }
    int counters = out_.constant(Scalar::I64, 0);
    for (size_t i = 0; i < loops.size(); ++i) {
      open(nest, i, across_lanes);
      state = carry(state);
      counters = out_.sum(counters, scopes_.back().counter);
    }
    keep_rows(ids);
    const int fresh = across_lanes ? fresh_lanes() : -1;
    auto slot = state.begin();
    for (size_t k = 0; k < ids.size(); ++k) {
      const Fold& fold = kernel_.folds()[ids[k]];
      const Ids before(slot, slot + fold.inputs.size());
      const Ids inputs = starts_from_input[k] ? values(fold.inputs, vector.lanes) : Ids{};
      const Ids after = one_trip ? inputs : step(fold, before);
      for (size_t i = 0; i < after.size(); ++i, ++slot) {
        *slot = fresh < 0 ? after[i] : out_.select(fresh, after[i], before[i]);
        if (!starts_from_input[k] || one_trip) continue;
        const int is_first =
            out_.compute(Op::Eq, Scalar::Bool, {counters, out_.constant(Scalar::I64, 0), -1, -1});
        *slot = out_.select(is_first, inputs[i], *slot);
      }
    }
    for (size_t i = 0; i < loops.size(); ++i) state = close(state);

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
  std::span<const KeptRow> kept_rows_;
  /// The folds whose loops are being built.
  std::set<int> running_folds_;
};

}  // namespace

Routine widen(const Kernel& kernel, const CpuSchedule& schedule) { return Widener(kernel, schedule).run(); }

}  // namespace ferrule::kernel
