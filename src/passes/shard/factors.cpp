#include "passes/shard/factors.h"

#include <algorithm>
#include <numeric>

#include "passes/indexing.h"
#include "passes/query.h"

namespace ferrule::passes::shard {
namespace {

using namespace ir;
using enum Factor::Role;

class Factoriser {
 public:
  Factoriser(const Region& region, const Op& op)
      : region_(region), op_(op), values_(join(op.operands, op.results)), result_(op.operands.size()) {
    for (const Value value : values_) factoring_.arrays.emplace_back(region.type(value).rank());
  }

  Factoring run() && {
    if (!values_.empty()) apply_rule();
    return std::move(factoring_);
  }

 private:
  struct At {
    size_t array;
    int64_t axis;
  };

  const Dims& dims(size_t array) const { return region_.type(values_[array]).dims; }
  int64_t rank(size_t array) const { return std::ssize(dims(array)); }
  const Dims& list(Key<Dims> name) const { return op_.attributes[name]; }

  /// Appends a new factor to these axes.
  void tie(int64_t size, Factor::Role role, const std::vector<At>& axes) {
    const int64_t factor = factoring_.add(size, role);
    for (const auto [array, axis] : axes) factoring_.arrays[array][axis].push_back(factor);
  }
  void tie(Factor::Role role, const std::vector<At>& axes) {
    tie(dims(axes[0].array)[axes[0].axis], role, axes);
  }

  /// Ties each of the first `count` axes across all the arrays that have it.
  template <typename IsParallel>
  void tie_leading(int64_t count, const IsParallel& is_parallel) {
    for (int64_t axis = 0; axis < count; ++axis) {
      std::vector<At> axes;
      for (size_t array = 0; array < values_.size(); ++array) {
        if (axis < rank(array)) axes.push_back({array, axis});
      }
      tie(is_parallel(axis) ? Parallel : Whole, axes);
    }
  }
  void tie_batch(int64_t count) {
    tie_leading(count, [](int64_t) { return true; });
  }
  void tie_all_but(const Dims& axes) {
    tie_leading(rank(0), [&](int64_t axis) { return !contains(axes, axis); });
  }
  /// An axis is parallel where each of these lists, if the op has it, holds its neutral value.
  void tie_untouched(std::initializer_list<std::pair<Key<Dims>, int64_t>> neutral) {
    tie_leading(rank(0), [&](int64_t axis) {
      return dims(0)[axis] == dims(result_)[axis] && std::ranges::all_of(neutral, [&](const auto& entry) {
               return !op_.attributes.has(entry.first) || list(entry.first)[axis] == entry.second;
             });
    });
  }

  void apply_rule() {
    using enum Opcode;
    if (is_elementwise(op_.opcode)) return tie_batch(rank(0));
    switch (op_.opcode) {
      case AllReduce:
        if (op_.results.size() == 1) tie_batch(rank(0));
        return;
      case CollectiveBroadcast:
      case CollectivePermute: return tie_batch(rank(0));
      case AllGather:
      case Concatenate:
      case ReduceScatter:
      case Scan:
      case Sort: return tie_all_but({op_.attributes[attr::dimension]});
      case AllToAll:
        return tie_all_but({op_.attributes[attr::split_dimension], op_.attributes[attr::concat_dimension]});
      case Reverse: return tie_all_but(list(attr::dimensions));
      case TopK: return tie_batch(rank(0) - 1);
      case Fft: return tie_all_but(sequence(rank(0) - std::ssize(list(attr::lengths)), rank(0)));
      case Cholesky: return tie_all_but({rank(0) - 2, rank(0) - 1});
      case TriangularSolve: return tie_batch(rank(0) - 2);
      case Repack: return tie_batch(std::min(rank(0), rank(1)));
      case Slice: return tie_untouched({{attr::strides, 1}});
      case Pad: return tie_untouched({{attr::low, 0}, {attr::high, 0}, {attr::interior, 0}});
      case ReduceWindow:
      case SelectAndScatter:
        return tie_untouched({{attr::window_dimensions, 1},
                              {attr::window_strides, 1},
                              {attr::base_dilations, 1},
                              {attr::low, 0},
                              {attr::high, 0}});
      case DynamicSlice:
      case DynamicUpdateSlice: return dynamic_window();
      case Broadcast: return broadcast();
      case Transpose:
        for (int64_t axis = 0; axis < rank(1); ++axis)
          tie(Parallel, {{1, axis}, {0, list(attr::permutation)[axis]}});
        return;
      case Reshape: return reshape();
      case Reduce: return reduce();
      case Dot: return dot();
      case Convolution: return convolution();
      case Gather:
      case Scatter: return indexing();
      case CustomCall: return lapack_call();
      default: return;
    }
  }

  void dynamic_window() {
    const bool updates = op_.opcode == Opcode::DynamicUpdateSlice;
    for (int64_t axis = 0; axis < rank(0); ++axis) {
      std::vector<At> axes{{0, axis}, {result_, axis}};
      const bool is_full = dims(updates ? 1 : result_)[axis] == dims(0)[axis];
      if (is_full && updates) axes.push_back({1, axis});
      if (is_full || updates) tie(is_full ? Parallel : Whole, axes);
    }
  }

  void broadcast() {
    for (int64_t axis = 0; axis < rank(1); ++axis) {
      std::vector<At> axes{{1, axis}};
      const int64_t from = index_of(list(attr::dimensions), axis);
      if (from < rank(0) && dims(0)[from] == dims(1)[axis]) axes.push_back({0, from});
      tie(Parallel, axes);
    }
  }

  /// Walks both shapes, taking off common factors. Where they have none, each goes on alone until they meet.
  void reshape() {
    if (contains(dims(0), 0)) return;
    struct Cursor {
      int64_t axis = -1;
      int64_t left = 1;
      int64_t taken = 1;
    } at[2];
    const auto advance = [&](size_t side) {
      Cursor& cursor = at[side];
      while (cursor.left == 1 && cursor.axis + 1 < rank(side)) cursor.left = dims(side)[++cursor.axis];
      return cursor.left > 1;
    };
    while (true) {
      const bool has_more[] = {advance(0), advance(1)};
      if (!has_more[0] && !has_more[1]) return;
      const int64_t common = at[0].taken == at[1].taken ? std::gcd(at[0].left, at[1].left) : 1;
      if (common > 1) {
        tie(common, Parallel, {{0, at[0].axis}, {1, at[1].axis}});
        for (Cursor& cursor : at) cursor = {cursor.axis, cursor.left / common, cursor.taken * common};
      } else {
        const size_t side = at[1].taken < at[0].taken;
        tie(at[side].left, Whole, {{side, at[side].axis}});
        at[side] = {at[side].axis, 1, at[side].taken * at[side].left};
      }
    }
  }

  void reduce() {
    const size_t count = op_.results.size();
    int64_t kept = 0;
    for (int64_t axis = 0; axis < rank(0); ++axis) {
      const bool is_reduced = contains(list(attr::dimensions), axis);
      std::vector<At> axes;
      for (size_t i = 0; i < count; ++i) axes.push_back({i, axis});
      for (size_t i = 0; i < count && !is_reduced; ++i) axes.push_back({result_ + i, kept});
      kept += !is_reduced;
      tie(is_reduced ? Reduced : Parallel, axes);
    }
  }

  void dot() {
    const Dims* batch[] = {&list(attr::lhs_batch), &list(attr::rhs_batch)};
    const Dims* contracting[] = {&list(attr::lhs_contracting), &list(attr::rhs_contracting)};
    int64_t next = 0;
    for (size_t i = 0; i < batch[0]->size(); ++i)
      tie(Parallel, {{0, (*batch[0])[i]}, {1, (*batch[1])[i]}, {2, next++}});
    for (const size_t side : {0, 1}) {
      for (const int64_t axis : other_axes(rank(side), join(*batch[side], *contracting[side])))
        tie(Parallel, {{side, axis}, {2, next++}});
    }
    for (size_t i = 0; i < contracting[0]->size(); ++i)
      tie(Reduced, {{0, (*contracting[0])[i]}, {1, (*contracting[1])[i]}});
  }

  /// Factor 0 is the groups, of whichever kind.
  void convolution() {
    const Dims& input = list(attr::input_layout);
    const Dims& kernel = list(attr::kernel_layout);
    const Dims& output = list(attr::output_layout);
    const int64_t batch_groups = op_.attributes[attr::batch_group_count];
    const int64_t groups = batch_groups * op_.attributes[attr::feature_group_count];
    tie(groups, Parallel, {{0, input[batch_groups > 1 ? 0 : 1]}, {1, kernel[0]}, {2, output[1]}});
    tie(Parallel, {{2, output[0]}, {0, input[0]}});
    tie(dims(1)[kernel[0]] / groups, Parallel, {{1, kernel[0]}, {2, output[1]}});
    tie(Reduced, {{1, kernel[1]}, {0, input[1]}});
    for (size_t i = 2; i < input.size(); ++i) tie(Whole, {{0, input[i]}, {2, output[i]}});
  }

  /// Where single elements of an axis are addressed, each device can serve the indices that fall in its part.
  void indexing() {
    const bool gathers = op_.opcode == Opcode::Gather;
    const Indexing indexing(region_, op_, region_.type(op_.result()));
    const size_t count = op_.results.size();
    const auto add_operands = [&](std::vector<At>& axes, int64_t axis) {
      for (size_t i = 0; i < count; ++i) axes.push_back({i, axis});
      for (size_t i = 0; i < count && !gathers; ++i) axes.push_back({result_ + i, axis});
    };
    const auto add_data = [&](std::vector<At>& axes, int64_t axis) {
      for (size_t i = 0; i < count; ++i) axes.push_back({count + 1 + i, axis});
    };

    const Dims batch_axes = indexing.data_batch_axes();
    const bool can_reduce = gathers || simple_reduction(op_.regions[0]);
    for (int64_t position = 0; position < std::ssize(batch_axes); ++position) {
      std::vector<At> axes{{count, position + (position >= indexing.vector_axis)}};
      add_data(axes, batch_axes[position]);
      const int64_t batching = index_of(indexing.batching_positions, position);
      const bool is_batching = batching < std::ssize(indexing.batching_axes);
      if (is_batching) add_operands(axes, indexing.batching_axes[batching]);
      tie(gathers || is_batching ? Parallel : can_reduce ? Reduced : Whole, axes);
    }
    const Dims windowed = indexing.windowed_axes();
    for (const int64_t axis : other_axes(rank(0), indexing.batching_axes)) {
      std::vector<At> axes;
      add_operands(axes, axis);
      const int64_t in_window = index_of(windowed, axis);
      if (in_window < std::ssize(windowed) && indexing.window[axis] == dims(0)[axis]) {
        add_data(axes, indexing.data_window_axes[in_window]);
        tie(Parallel, axes);
      } else if (indexing.window[axis] == 1 && contains(indexing.indexed_axes, axis) && dims(0)[axis] > 0) {
        tie(gathers ? Reduced : Parallel, axes);
      } else {
        tie(Whole, axes);
      }
    }
  }

  /// All the arrays of such a call begin with the batch axes of its matrices.
  void lapack_call() {
    if (!op_.attributes[attr::target].starts_with("lapack_")) return;
    int64_t batch = 0;
    for (size_t array = 0; array < result_; ++array) batch = std::max(batch, rank(array) - 2);
    for (size_t array = 0; array < values_.size(); ++array) {
      if (rank(array) < batch || !std::equal(dims(0).begin(), dims(0).begin() + batch, dims(array).begin()))
        return;
    }
    tie_batch(batch);
  }

  const Region& region_;
  const Op& op_;
  const Values values_;
  /// The first result's place among the arrays.
  const size_t result_;
  Factoring factoring_;
};

}  // namespace

Factoring Factoring::alike(const Dims& dims, size_t count) {
  Factoring factoring;
  Axes axes;
  for (const int64_t size : dims) axes.push_back({factoring.add(size, Parallel)});
  factoring.arrays.assign(count, axes);
  return factoring;
}

int64_t Factoring::add(int64_t size, Factor::Role role) {
  factors.push_back({size, role});
  return std::ssize(factors) - 1;
}

Splits Factoring::project(size_t array, const Sharding& sharding) const {
  Splits splits(factors.size());
  for (size_t axis = 0; axis < sharding.dims.size(); ++axis) {
    const Dims& parts = arrays[array][axis];
    Split rest = sharding.dims[axis];
    for (size_t i = 0; i < parts.size() && !rest.is_whole(); ++i) {
      const int64_t size = factors[parts[i]].size;
      const Split& taken = splits[parts[i]] = parts.size() == 1 ? rest : even_prefix(rest, size);
      if (taken.count() != size) break;
      rest = rest.after(taken);
    }
  }
  return splits;
}

Split Factoring::compose(const Dims& axis, const Splits& splits) const {
  Split all;
  for (const int64_t factor : axis) {
    const Split& split = splits[factor];
    if (!split.is_independent_of(all)) break;
    all = all * (axis.size() == 1 ? split : even_prefix(split, factors[factor].size));
    if (split.count() != factors[factor].size) break;
  }
  return all;
}

Factoring factor(const Region& region, const Op& op) { return Factoriser(region, op).run(); }

std::optional<Opcode> simple_reduction(const Region& combiner) {
  using enum Opcode;
  const std::optional<Opcode> opcode = binary_combiner(combiner);
  for (const Opcode simple : {Add, Multiply, Maximum, Minimum, And, Or, Xor}) {
    if (opcode == simple) return opcode;
  }
  return std::nullopt;
}

Split even_prefix(const Split& split, int64_t size) { return split.major(std::gcd(split.count(), size)); }

}  // namespace ferrule::passes::shard
