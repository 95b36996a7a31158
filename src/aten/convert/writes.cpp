#include "aten/convert/writes.h"

#include <algorithm>
#include <map>
#include <ranges>

#include "aten/convert/layout.h"
#include "aten/query.h"

namespace ferrule::aten::converters {
namespace {

/// How far back the origin of a written view is sought, and two values are compared.
constexpr int kMostSteps = 32;
constexpr int kDeepest = 8;

bool is_among(std::string_view name, std::initializer_list<std::string_view> names) {
  return std::ranges::find(names, name) != names.end();
}

int64_t index_of(const Dims& list, int64_t item) { return std::ranges::find(list, item) - list.begin(); }

/// "copy" for "aten::copy_.default".
std::string_view stem_of(const Op& op) {
  std::string_view name = op.attributes.name;
  if (!name.starts_with("aten::") || op.operands.empty() || op.results.size() != 1) return {};
  name = without_overload(name).substr(std::string_view("aten::").size());
  return name.substr(0, name.size() - name.ends_with('_'));
}

bool puts_back(std::string_view stem) { return is_among(stem, {"select_scatter", "slice_scatter"}); }

/// All of these check their indices, so none leaves the view in a run that counts.
bool writes(std::string_view stem) {
  return puts_back(stem) ||
         is_among(stem, {"index_add", "index_copy", "index_fill", "index_put", "scatter", "scatter_add"});
}

bool turns(std::string_view stem) {
  return is_among(
      stem, {"mT", "moveaxis", "movedim", "numpy_T", "permute", "swapaxes", "swapdims", "t", "transpose"});
}

bool keeps_elements(std::string_view stem) {
  return is_among(stem, {"chunk", "split", "split_with_sizes", "tensor_split", "unbind"}) || turns(stem) ||
         is_among(stem, {"alias", "clone", "copy", "narrow", "reshape_as", "select", "slice", "squeeze",
                         "unsqueeze", "view"});
}

bool are_same(const ir::Region& region, Value a, Value b, int depth = kDeepest) {
  if (a == b) return true;
  const ir::Op* left = region.producer(a);
  const ir::Op* right = region.producer(b);
  return depth > 0 && left && right && left->opcode == right->opcode && left->results.size() == 1 &&
         left->regions.empty() && region.type(a) == region.type(b) && left->attributes == right->attributes &&
         std::ranges::equal(left->operands, right->operands,
                            [&](Value x, Value y) { return are_same(region, x, y, depth - 1); });
}

/// A value with the elements of a part of the whole array, in some order of axes.
struct View {
  bool is_upright(const ir::Region& region, const Dims& part) const {
    return region.type(value).dims == part &&
           std::ranges::all_of(sequence(0, std::ssize(part)),
                               [&](int64_t axis) { return part[axis] == 1 || axes[axis] == axis; });
  }

  Value value = 0;
  /// For each of its axes, that of the whole array. One of size 1 may have -1 instead.
  Dims axes;
};

/// Follows a part back through writes and moves of its axes, to the first value that `is_origin` accepts.
/// Returns that and the results of the writes, the last first.
std::optional<std::pair<Value, std::vector<View>>> trace(Array part,
                                                         const std::function<bool(Value)>& is_origin) {
  const ir::Region& region = part.scope().builder().region();
  std::vector<View> written;
  View view{part.value(), sequence(0, part.rank())};
  for (int step = 0; step < kMostSteps; ++step) {
    if (view.is_upright(region, part.dims()) && is_origin(view.value)) return std::pair(view.value, written);
    const ir::Op* op = region.producer(view.value);
    if (!op) break;
    const bool scatters =
        op->opcode == Opcode::Scatter &&
        std::ranges::max(pick(view.axes, op->attributes[attr::scatter_dims_to_operand_dims])) >= 0;
    if (scatters || op->opcode == Opcode::DynamicUpdateSlice) {
      written.push_back(view);
    } else if (op->opcode == Opcode::Transpose) {
      view.axes = pick(view.axes, inverse(op->attributes[attr::permutation]));
    } else if (op->opcode == Opcode::Reshape) {
      const Dims& from = region.type(op->operands[0]).dims;
      const Dims& to = region.type(view.value).dims;
      Dims axes(from.size(), -1);
      for (size_t axis = 0, next = 0; axis < from.size(); ++axis) {
        if (from[axis] == 1) continue;
        while (next < to.size() && to[next] == 1) ++next;
        if (next == to.size() || to[next] != from[axis]) return std::nullopt;
        axes[axis] = view.axes[next++];
      }
      view.axes = std::move(axes);
    } else {
      break;
    }
    view.value = op->operands[0];
  }
  return std::nullopt;
}

/// Where a part lies in the whole array. Without a start, it is all of that.
struct Place {
  Array shifted(int64_t along, Array position) const { return along == axis ? position + start : position; }

  int64_t axis = -1;
  Array start;
};

Array redo_update(Array whole, const Place& place, const ir::Op& write, const Dims& axes) {
  ArrayScope& scope = whole.scope();
  const Array update = scope.wrap(write.operands[1]);
  Dims order = sequence(0, update.rank());
  std::ranges::stable_sort(order, {}, [&](int64_t own) { return axes[own]; });
  Dims dims(whole.rank(), 1);
  Values starts;
  for (int64_t axis = 0; axis < whole.rank(); ++axis) {
    const int64_t own = index_of(axes, axis);
    const bool is_kept = contains(axes, axis);
    if (is_kept) dims[axis] = update.size(own);
    const Array start = is_kept ? cast(scope.wrap(write.operands[2 + own]), I64) : scope.integer(I64, 0);
    starts.push_back(place.shifted(axis, start).value());
  }
  return scope.wrap(scope.builder().dynamic_update_slice(
      whole.value(), reshape(permute(update, order), dims).value(), starts));
}

/// For a scatter as `put` and `put_along` make it. The part's own axis is indexed too, since a window that is
/// less than an axis could not vary in size.
Array redo_scatter(Array whole, const Place& place, const ir::Op& write, const Dims& axes) {
  ArrayScope& scope = whole.scope();
  const Array index = cast(scope.wrap(write.operands[1]), I64);
  const Array updates = scope.wrap(write.operands[2]);
  const Dims& indexed = write.attributes[attr::scatter_dims_to_operand_dims];
  const Dims& windows = write.attributes[attr::update_window_dims];
  const Dims windowed =
      other_axes(std::ssize(axes), join(indexed, write.attributes[attr::input_batching_dims]));
  // By the axes of the whole array: the axis of the updates that runs along each, and of those the windows.
  std::map<int64_t, int64_t> along;
  std::map<int64_t, int64_t> spanned;
  for (const int64_t own : write.attributes[attr::input_batching_dims]) along[axes[own]] = own;
  for (size_t i = 0; i < windows.size(); ++i) {
    const int64_t axis = axes[windowed[i]];
    (axis < 0 || axis == place.axis ? along : spanned)[axis] = windows[i];
  }
  Dims indexed_now = sequence(0, whole.rank());
  std::erase_if(indexed_now, [&](int64_t axis) { return spanned.contains(axis); });
  Dims windows_now;
  for (const auto& [axis, window] : spanned) windows_now.push_back(window);
  const Dims points = other_axes(updates.rank(), windows_now);
  const Dims shape = pick(updates.dims(), points);
  Dims old_points = other_axes(updates.rank(), windows);
  for (int64_t& point : old_points) point = index_of(points, point);

  const int64_t vector_axis = write.attributes[attr::index_vector_dim];
  const Dims indexed_before = pick(axes, indexed);
  Arrays indices;
  for (const int64_t axis : indexed_now) {
    Array position;
    if (contains(indexed_before, axis)) {
      position = vector_axis == index.rank()
                     ? index
                     : squeeze(slice(index, vector_axis, index_of(indexed_before, axis), 1), vector_axis);
      position = broadcast(position, shape, old_points);
    } else {
      position = along.contains(axis) ? scope.iota(I64, shape, index_of(points, along[axis]))
                                      : scope.full(I64, shape, 0);
    }
    indices.push_back(place.shifted(axis, position));
  }
  const std::vector<ir::Op>& combining = write.regions[0].ops();
  return put(whole, indexed_now, indices, 0, permute(updates, join(points, windows_now)),
             combining.empty() ? Combiner() : combining[0].opcode);
}

Array redo(Array whole, const Place& place, const std::vector<View>& written) {
  for (const View& view : written | std::views::reverse) {
    // A copy, because building invalidates references.
    const ir::Op write = *whole.scope().builder().region().producer(view.value);
    whole = (write.opcode == Opcode::Scatter ? redo_scatter : redo_update)(whole, place, write, view.axes);
  }
  return whole;
}

}  // namespace

std::vector<bool> find_write_steps(const Region& region) {
  const std::vector<Op>& ops = region.ops();
  std::vector<bool> is_step(ops.size());
  std::vector<bool> is_written(region.value_count());
  for (size_t i = 0; i < ops.size(); ++i) {
    const std::string_view stem = stem_of(ops[i]);
    if (stem.empty()) continue;
    const bool may_turn_back = is_written[ops[i].operands[0]] && turns(stem);
    is_written[ops[i].result()] = may_turn_back || writes(stem);
    is_step[i] = may_turn_back || puts_back(stem);
  }
  for (size_t i = ops.size(); i-- > 0;) {
    if (!is_step[i]) continue;
    const std::string_view own = stem_of(ops[i]);
    for (const Value operand : ops[i].operands | std::views::take(puts_back(own) || own == "copy" ? 2 : 1)) {
      const Op* maker = region.producer(operand);
      if (maker && (maker->opcode == aten::Opcode::Unpack || writes(stem_of(*maker)) ||
                    keeps_elements(stem_of(*maker))))
        is_step[region.position(operand)] = true;
    }
  }
  return is_step;
}

Array with_part(Array x, int64_t axis, Array start, Array part) {
  if (part.count() == 0) return x;
  if (part.dims() == x.dims()) return part;
  ArrayScope& scope = x.scope();
  const ir::Region& region = scope.builder().region();
  const auto is_old_part = [&](Value value) {
    const ir::Op* op = region.producer(value);
    if (!op || (op->opcode != Opcode::Slice && op->opcode != Opcode::DynamicSlice) ||
        !are_same(region, op->operands[0], x.value()))
      return false;
    if (op->opcode == Opcode::DynamicSlice) return are_same(region, op->operands[1 + axis], start.value());
    const ir::Op* constant = region.producer(start.value(), Opcode::Constant);
    return constant && op->attributes[attr::strides][axis] == 1 &&
           constant->attributes[attr::value].integer(0) == op->attributes[attr::starts][axis];
  };
  if (const auto traced = trace(part, is_old_part)) return redo(x, {axis, start}, traced->second);
  Values starts(x.rank(), scope.integer(I64, 0).value());
  starts[axis] = start.value();
  return scope.wrap(scope.builder().dynamic_update_slice(x.value(), part.value(), starts));
}

Array without_turns(Array x) {
  if (!x.scope().builder().region().producer(x.value(), Opcode::Transpose) || x.count() <= 1) return x;
  const auto traced = trace(x, [&](Value value) { return value != x.value(); });
  return traced ? redo(x.scope().wrap(traced->first), {}, traced->second) : x;
}

}  // namespace ferrule::aten::converters
