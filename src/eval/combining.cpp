// Ops that apply a region to scalars. All work in index order, one element at a time.
#include <algorithm>
#include <cstring>
#include <numeric>

#include "eval/ops.h"
#include "eval/positions.h"

namespace ferrule::eval {
namespace {

using ir::Opcode;

/// A region over scalars. One of constants and elementwise ops alone runs without allocating.
class ScalarRegion {
 public:
  ScalarRegion(const ir::Region& region, const RegionRunner& run)
      : region_(region), run_(run), slots_(region.value_count()) {
    for (const ir::Op& op : region.ops()) {
      const bool scalar = op.results.size() == 1 && region.type(op.result()).rank() == 0;
      if (scalar && op.opcode == Opcode::Constant) {
        fill(op.result(), op.attributes[attr::value], 0);
      } else if (scalar && is_elementwise(op.opcode)) {
        Step step{{op, region.type(op.operands.back()).element, region.type(op.result()).element},
                  {},
                  slot(op.result())};
        for (size_t i = 0; i < step.operands.size(); ++i)
          step.operands[i] = slot(op.operands[std::min(i, op.operands.size() - 1)]);
        steps_.push_back(step);
      } else {
        general_ = true;
      }
    }
  }

  /// Sets `totals[i][target]` to the region's results for those elements and `inputs[i][source]`.
  void accumulate(Tensors& totals, int64_t target, const Tensor* inputs, int64_t source) {
    const size_t count = totals.size();
    for (size_t i = 0; i < count; ++i) {
      fill(region_.parameters()[i], totals[i], target);
      fill(region_.parameters()[count + i], inputs[i], source);
    }
    run();
    for (size_t i = 0; i < count; ++i) {
      std::memcpy(element_at(totals[i], target), slot(region_.results()[i]),
                  byte_width(totals[i].type().element));
    }
  }

  /// Applies a predicate that takes two elements of each input in turn.
  bool compare(const Tensor* inputs, int64_t first, int64_t second) {
    const ir::Values& parameters = region_.parameters();
    for (size_t i = 0; i < parameters.size(); ++i)
      fill(parameters[i], inputs[i / 2], i % 2 == 0 ? first : second);
    run();
    return load_bits(ElementType::Bool, slot(region_.results()[0])) != 0;
  }

 private:
  struct Step {
    ElementFunction function;
    ElementFunction::Operands operands;
    std::byte* result;
  };

  std::byte* slot(ir::Value value) { return slots_[value].data(); }

  void fill(ir::Value value, const Tensor& tensor, int64_t position) {
    convert_element(tensor.type().element, element_at(tensor, position), region_.type(value).element,
                    slot(value));
  }

  void run() {
    if (!general_) {
      for (const Step& step : steps_) step.function(step.operands, step.result);
      return;
    }
    Tensors arguments;
    for (ir::Value parameter : region_.parameters())
      arguments.emplace_back(region_.type(parameter), slot(parameter));
    const Tensors results = run_(region_, arguments);
    for (size_t i = 0; i < results.size(); ++i) fill(region_.results()[i], results[i], 0);
  }

  const ir::Region& region_;
  const RegionRunner& run_;
  std::vector<std::array<std::byte, sizeof(Complex)>> slots_;
  std::vector<Step> steps_;
  bool general_ = false;
};

void copy_element(const Tensor& from, int64_t source, Tensor& to, int64_t target) {
  convert_element(from.type().element, element_at(from, source), to.type().element, element_at(to, target));
}

/// Results that hold the inits, which are the last operands, everywhere.
Tensors initial_totals(const Tensors& operands, const std::vector<Type>& types) {
  Tensors totals(types.begin(), types.end());
  for (size_t i = 0; i < types.size(); ++i) {
    const Tensor& init = operands[operands.size() - types.size() + i];
    for (int64_t k = 0, size = types[i].size(); k < size; ++k) copy_element(init, 0, totals[i], k);
  }
  return totals;
}

Tensors reduce(const Dims& axes, const Tensors& operands, const std::vector<Type>& types,
               ScalarRegion& combiner) {
  const Type& input = operands[0].type();
  Tensors totals = initial_totals(operands, types);
  const Positions starts = positions_along(input.dims, other_axes(input.rank(), axes));
  const Positions terms = positions_along(input.dims, axes);
  for (size_t i = 0; i < starts.size(); ++i) {
    for (int64_t term : terms) combiner.accumulate(totals, i, operands.data(), starts[i] + term);
  }
  return totals;
}

Tensors scan(const Attributes& attributes, const Tensors& operands, const std::vector<Type>& types,
             ScalarRegion& combiner) {
  const Type& input = operands[0].type();
  const int64_t axis = attributes[attr::dimension];
  Tensors totals = initial_totals(operands, types);
  Positions line = positions_along(input.dims, {axis});
  if (attributes[attr::reverse]) std::ranges::reverse(line);
  for (int64_t start : positions_along(input.dims, other_axes(input.rank(), {axis}))) {
    for (size_t k = 0; k < line.size(); ++k) {
      if (k > 0) {
        for (Tensor& total : totals) copy_element(total, start + line[k - 1], total, start + line[k]);
      }
      combiner.accumulate(totals, start + line[k], operands.data(), start + line[k]);
    }
  }
  return totals;
}

std::vector<Sliding> sliding_axes(const ir::Op& op, const Dims& dims) {
  const Dims strides = strides_of(dims);
  std::vector<Sliding> axes;
  for (size_t i = 0; i < dims.size(); ++i) {
    const auto get = [&](Key<Dims> name) { return op.attributes[name][i]; };
    const bool dilates = op.opcode == Opcode::ReduceWindow;
    axes.push_back({dims[i], strides[i], dilates ? get(attr::base_dilations) : 1, get(attr::low),
                    get(attr::window_dimensions), get(attr::window_strides),
                    dilates ? get(attr::window_dilations) : 1});
  }
  return axes;
}

Tensors reduce_window(const ir::Op& op, const Tensors& operands, const std::vector<Type>& types,
                      ScalarRegion& combiner) {
  Tensors totals = initial_totals(operands, types);
  const std::vector<Sliding> axes = sliding_axes(op, operands[0].type().dims);
  for (int64_t i = 0, count = types[0].size(); i < count; ++i) {
    for (int64_t position : window_positions(axes, types[0].dims, i)) {
      if (position != kNowhere) combiner.accumulate(totals, i, operands.data(), position);
    }
  }
  return totals;
}

Tensors select_and_scatter(const ir::Op& op, const Tensors& operands, const std::vector<Type>& types,
                           ScalarRegion& keeps, ScalarRegion combiner) {
  Tensors totals = initial_totals(operands, types);
  const Tensor& source = operands[1];
  const std::vector<Sliding> axes = sliding_axes(op, operands[0].type().dims);
  for (int64_t i = 0, count = source.type().size(); i < count; ++i) {
    int64_t selected = kNowhere;
    for (int64_t position : window_positions(axes, source.type().dims, i)) {
      if (position == kNowhere) continue;
      if (selected == kNowhere || !keeps.compare(operands.data(), selected, position)) selected = position;
    }
    if (selected != kNowhere) combiner.accumulate(totals, selected, &source, i);
  }
  return totals;
}

Tensors scatter(const Attributes& attributes, const Tensors& operands, const std::vector<Type>& types,
                ScalarRegion& combiner) {
  Tensors totals;
  for (size_t i = 0; i < types.size(); ++i)
    totals.emplace_back(types[i], convert(operands[i], types[i].element).data());
  const Tensor* updates = &operands[types.size() + 1];
  const Type& update = updates->type();
  if (update.size() == 0) return totals;

  const Dims& dims = types[0].dims;
  const Dims& window_dims = attributes[attr::update_window_dims];
  const Dims& batching = attributes[attr::input_batching_dims];
  const Dims window_axes =
      other_axes(types[0].rank(), join(batching, attributes[attr::inserted_window_dims]));
  Dims sizes(dims.size(), 1);
  for (size_t i = 0; i < window_axes.size(); ++i) sizes[window_axes[i]] = update.dims[window_dims[i]];
  const Positions starts =
      window_starts(dims, sizes, operands[types.size()],
                    {batching, attributes[attr::scatter_indices_batching_dims],
                     attributes[attr::scatter_dims_to_operand_dims], attributes[attr::index_vector_dim]},
                    OutOfBounds::Drop);
  const Positions window = strided_positions(sizes, strides_of(dims));
  const Positions update_starts = positions_along(update.dims, other_axes(update.rank(), window_dims));
  const Positions update_window = positions_along(update.dims, window_dims);
  for (size_t i = 0; i < starts.size(); ++i) {
    if (starts[i] == kNowhere) continue;
    for (size_t k = 0; k < window.size(); ++k) {
      combiner.accumulate(totals, starts[i] + window[k], updates, update_starts[i] + update_window[k]);
    }
  }
  return totals;
}

Tensors sort(int64_t axis, const Tensors& operands, const std::vector<Type>& types,
             ScalarRegion& comparator) {
  Tensors results(types.begin(), types.end());
  const Dims& dims = types[0].dims;
  const Positions line = positions_along(dims, {axis});
  for (int64_t start : positions_along(dims, other_axes(types[0].rank(), {axis}))) {
    Positions order = line;
    std::stable_sort(order.begin(), order.end(), [&](int64_t a, int64_t b) {
      return comparator.compare(operands.data(), start + a, start + b);
    });
    for (size_t i = 0; i < results.size(); ++i) {
      for (size_t k = 0; k < line.size(); ++k)
        copy_element(operands[i], start + order[k], results[i], start + line[k]);
    }
  }
  return results;
}

}  // namespace

Tensors evaluate_combining(const ir::Op& op, const Tensors& operands, const std::vector<Type>& types,
                           const RegionRunner& run) {
  ScalarRegion region(op.regions[0], run);
  switch (op.opcode) {
    case Opcode::Reduce: return reduce(op.attributes[attr::dimensions], operands, types, region);
    case Opcode::ReduceWindow: return reduce_window(op, operands, types, region);
    case Opcode::Scan: return scan(op.attributes, operands, types, region);
    case Opcode::Scatter: return scatter(op.attributes, operands, types, region);
    case Opcode::SelectAndScatter:
      return select_and_scatter(op, operands, types, region, {op.regions[1], run});
    case Opcode::Sort: return sort(op.attributes[attr::dimension], operands, types, region);
    default: fail(Code::Internal, "internal error: cannot evaluate ", op.opcode);
  }
}

Tensors evaluate_top_k(const Tensor& operand, const std::vector<Type>& types) {
  Tensors results(types.begin(), types.end());
  const int64_t length = operand.type().dims.back();
  const int64_t k = types[0].dims.back();
  Positions order(length);
  for (int64_t row = 0, rows = types[0].size() / k; row < rows; ++row) {
    const auto key = [&](int64_t i) {
      return total_order_key(types[0].element, element_at(operand, row * length + i));
    };
    std::iota(order.begin(), order.end(), 0);
    std::stable_sort(order.begin(), order.end(), [&](int64_t a, int64_t b) { return key(a) > key(b); });
    for (int64_t i = 0; i < k; ++i) {
      copy_element(operand, row * length + order[i], results[0], row * k + i);
      results[1].set_bits(row * k + i, order[i]);
    }
  }
  return results;
}

}  // namespace ferrule::eval
