// Ops that bring together the elements along an axis, and so must not see its padding.
#include <algorithm>

#include "sizes/writer.h"

namespace ferrule::sizes {
namespace {

using namespace ir;

/// What a reduction may take as a further input at this position.
Value neutral_input(VaryingOp& op, size_t position) {
  Writer& w = op.writer;
  const Value init = op.operands[op.results.size() + position].value;
  const std::optional<Opcode> combiner = binary_combiner(op.op.regions[0]);
  if (combiner == Opcode::Add || combiner == Opcode::Xor) return w.full(w.type(init), 0);
  return combiner == Opcode::Multiply ? w.full(w.type(init), 1) : init;
}

/// Whether each result is one of the two arguments at its position, as in an argmax.
bool only_picks(const Region& combiner) {
  const size_t count = combiner.results().size();
  std::vector<std::optional<size_t>> origins(combiner.value_count());
  for (size_t i = 0; i < 2 * count; ++i) origins[combiner.parameters()[i]] = i % count;
  for (const Op& op : combiner.ops()) {
    const std::array picking{Opcode::Select, Opcode::Maximum, Opcode::Minimum, Opcode::And, Opcode::Or};
    if (std::ranges::count(picking, op.opcode) &&
        origins[op.operands.back()] == origins[op.operands.end()[-2]])
      origins[op.result()] = origins[op.operands.back()];
  }
  return std::ranges::all_of(sequence(0, std::ssize(combiner.results())),
                             [&](size_t i) { return origins[combiner.results()[i]] == i; });
}

/// A combiner of unknown kind gets its initial values as padding, which must not add up.
void check_inits(VaryingOp& op) {
  const Region& combiner = op.op.regions[0];
  const std::optional<Opcode> known = binary_combiner(combiner);
  if (known == Opcode::Add || known == Opcode::Xor || known == Opcode::Multiply || only_picks(combiner))
    return;
  Values inits;
  for (size_t i = 0; i < 2 * op.results.size(); ++i) {
    const Value init = op.operands[op.results.size() + i % op.results.size()].value;
    inits.push_back(op.writer.convert(init, combiner.type(combiner.parameters()[i]).element));
  }
  for (size_t i = 0; const Value twice : op.writer.inline_region(combiner, inits))
    op.doubt_if(op.writer.compare("NE", twice, inits[i++]));
}

void mask_inputs(VaryingOp& op, const Dims& axes) {
  if (has_symbols(pick(op.operands[0].dims, axes))) check_inits(op);
  for (size_t i = 0; i < op.results.size(); ++i)
    op.operands[i].value = op.writer.masked(op.operands[i], axes, neutral_input(op, i));
}

Values reduce(VaryingOp& op) {
  mask_inputs(op, op.attributes[attr::dimensions]);
  return op.copy();
}

Values dot(VaryingOp& op) {
  op.operands[0].value = op.writer.zeroed(op.operands[0], op.attributes[attr::lhs_contracting]);
  op.operands[1].value = op.writer.zeroed(op.operands[1], op.attributes[attr::rhs_contracting]);
  return op.copy();
}

/// Windows along one axis of a masked array. Since all beyond its end is neutral, the padding there only has
/// to give the result its capacity.
struct Sliding {
  /// Sets `low`, `high` and `spacing` for the op at capacity. Where the low padding varies, it is applied
  /// here.
  void settle(Writer& w, std::span<Padded> inputs, std::span<const Value> fills) {
    Capacities& capacities = w.capacities();
    const int64_t filled = (w.extents(inputs[0].value)[axis] - 1) * spacing + 1;
    const int64_t reach = (capacities.of(window) - 1) * dilation + 1;
    const int64_t natural = (capacities.grown(low) + filled + capacities.grown(high) - reach) / stride + 1;
    const int64_t length = (capacities.of(count, natural) - 1) * stride + reach;
    if (is_symbol(low)) {
      for (size_t i = 0; i < inputs.size(); ++i)
        inputs[i].value = w.placed(inputs[i].value, axis, fills[i], low, spacing - 1, length);
      low = high = 0;
      spacing = 1;
    } else if (is_symbol(high) || capacities.of(count) != natural || low + filled + high < reach) {
      high = length - low - filled;
    }
  }

  int64_t axis;
  int64_t window;
  int64_t count;
  int64_t stride;
  int64_t dilation;
  int64_t& low;
  int64_t& high;
  int64_t& spacing;
};

Values convolution(VaryingOp& op) {
  Writer& w = op.writer;
  Padded& input = op.operands[0];
  Padded& kernel = op.operands[1];
  const Attributes settings = op.attributes;
  const Dims& input_layout = settings[attr::input_layout];
  const Dims& kernel_layout = settings[attr::kernel_layout];
  const auto groups_vary = [&](Key<int64_t> count, int64_t input_axis) {
    return settings[count] > 1 && has_symbols({input.dims[input_axis], kernel.dims[kernel_layout[0]]});
  };
  if (groups_vary(attr::batch_group_count, input_layout[0]) ||
      groups_vary(attr::feature_group_count, input_layout[1]))
    op.refuse();
  // cuDNN can stop short only along the batch.
  if (w.writing().device == Device::Gpu &&
      has_symbols(pick(input.dims, {input_layout.begin() + 2, input_layout.end()})))
    w.writing().has_full_work = true;
  // A window of one element reads no other. Any longer one may, as Winograd's method mixes neighbours.
  Dims mixed{input_layout[1]};
  for (size_t i = 2; i < input_layout.size(); ++i) {
    if (kernel.dims[kernel_layout[i]] != 1 || settings[attr::high][i - 2] != 0 ||
        settings[attr::low][i - 2] != 0)
      mixed.push_back(input_layout[i]);
  }
  input.value = w.zeroed(input, mixed);
  kernel.value = w.zeroed(kernel, {kernel_layout.begin() + 1, kernel_layout.end()});
  const Value zero = w.full(w.type(input.value).with_dims({}), 0);
  Dims low = settings[attr::low];
  Dims high = settings[attr::high];
  Dims spacing = settings[attr::lhs_dilation];
  for (size_t i = 0; i < low.size(); ++i) {
    Sliding{input_layout[i + 2],
            kernel.dims[kernel_layout[i + 2]],
            op.result_dims()[settings[attr::output_layout][i + 2]],
            settings[attr::window_strides][i],
            settings[attr::rhs_dilation][i],
            low[i],
            high[i],
            spacing[i]}
        .settle(w, {&input, 1}, {&zero, 1});
  }
  op.attributes.set(attr::low, low);
  op.attributes.set(attr::high, high);
  op.attributes.set(attr::lhs_dilation, spacing);
  const Values results = op.copy();
  // The zeros around a kernel that varies meet real elements, and make NaN of an infinity.
  if (has_symbols(pick(kernel.dims, {kernel_layout.begin() + 2, kernel_layout.end()}))) {
    const Value real = w.zeroed({results[0], op.result_dims()}, sequence(0, std::ssize(op.result_dims())));
    op.doubt_if(w.compare("NE", real, real));
  }
  return results;
}

Values reduce_window(VaryingOp& op) {
  Writer& w = op.writer;
  const Attributes settings = op.attributes;
  const Dims from = op.operands[0].dims;
  const Dims& window = settings[attr::window_dimensions];
  const Dims& strides = settings[attr::window_strides];
  Dims low = settings[attr::low];
  Dims high = settings[attr::high];
  Dims spacing = settings[attr::base_dilations];
  // The other axes have no window that passes their end.
  Dims overrun = sequence(0, std::ssize(from));
  std::erase_if(overrun, [&](int64_t axis) {
    return high[axis] == 0 && (is_symbol(low[axis]) ? is_symbol(window[axis]) : !is_symbol(window[axis]));
  });
  mask_inputs(op, overrun);
  Values fills;
  for (size_t i = 0; i < op.results.size(); ++i)
    fills.push_back(w.convert(neutral_input(op, i), w.type(op.operands[i].value).element));
  for (int64_t axis = 0; axis < std::ssize(from); ++axis) {
    const int64_t count = op.result_dims()[axis];
    const int64_t dilation = settings[attr::window_dilations][axis];
    if (!is_symbol(window[axis])) {
      Sliding{axis, window[axis], count, strides[axis], dilation, low[axis], high[axis], spacing[axis]}
          .settle(w, std::span(op.operands).first(op.results.size()), fills);
      continue;
    }
    // A window that varies must span the axis: it is the only one, or those of a running reduction.
    const bool runs = count == from[axis] && strides[axis] == 1 && (low[axis] == 0 || high[axis] == 0);
    const bool is_alone = count == 1 && low[axis] == 0 && high[axis] == 0;
    if (window[axis] != from[axis] || dilation != 1 || spacing[axis] != 1 || !(runs || is_alone)) op.refuse();
    if (runs) (low[axis] == 0 ? high : low)[axis] = w.capacities().of(count) - 1;
  }
  op.attributes.set(attr::window_dimensions, w.capacities().of(window));
  op.attributes.set(attr::low, low);
  op.attributes.set(attr::high, high);
  op.attributes.set(attr::base_dilations, spacing);
  return op.copy();
}

/// The padding of the indices is sent out of bounds. A real index beyond the size only writes to padding.
Values scatter(VaryingOp& op) {
  Writer& w = op.writer;
  const Attributes& settings = op.attributes;
  const Dims& target = op.operands[0].dims;
  const Dims window = pick(op.operands.back().dims, settings[attr::update_window_dims]);
  const Dims windowed = other_axes(
      std::ssize(target), join(settings[attr::inserted_window_dims], settings[attr::input_batching_dims]));
  for (size_t i = 0; i < window.size(); ++i) {
    const int64_t extent = target[windowed[i]];
    const bool may_straddle = is_symbol(extent) && window[i] != 1 &&
                              contains(settings[attr::scatter_dims_to_operand_dims], windowed[i]);
    if (window[i] != extent && (is_symbol(window[i]) || may_straddle)) op.refuse();
  }
  Padded& indices = op.operands[op.results.size()];
  const Dims axes = other_axes(std::ssize(indices.dims), settings[attr::scatter_indices_batching_dims]);
  if (!has_symbols(pick(indices.dims, axes))) return op.copy();
  if (settings[attr::scatter_dims_to_operand_dims].empty()) op.refuse();
  if (!is_signed(w.type(indices.value).element)) indices.value = w.convert(indices.value, ElementType::I64);
  indices.value = w.masked(indices, axes, w.full_integer(w.type(indices.value).with_dims({}), -1));
  op.attributes.erase(attr::unique_indices);
  return op.copy();
}

/// A first key puts the padding last.
Values sort(VaryingOp& op) {
  Writer& w = op.writer;
  const Dims dims = op.operands[0].dims;
  const int64_t axis = op.attributes[attr::dimension];
  Op sorting{Opcode::Sort, {}, {}, op.attributes, op.op.regions, op.op.location};
  for (const Padded& operand : op.operands)
    sorting.operands.push_back(w.zeroed(operand, sequence(0, std::ssize(dims))));
  if (is_symbol(dims[axis])) {
    const Value key = w.convert(w.apply(Opcode::Not, {w.inside(dims, {axis})}), ElementType::I32);
    sorting.operands.insert(sorting.operands.begin(), key);
    const Region& comparator = op.op.regions[0];
    std::vector<Type> types = comparator.types(comparator.parameters());
    types.insert(types.begin(), 2, {ElementType::I32, {}});
    sorting.regions[0] = w.make_region(types, [&](Builder& b, const Values& sides) {
      const Value is_less = b.inline_region(comparator, {sides.begin() + 2, sides.end()})[0];
      const Value if_tied = b.apply(Opcode::And, {b.compare("EQ", sides[0], sides[1]), is_less});
      return Values{b.apply(Opcode::Or, {b.compare("LT", sides[0], sides[1]), if_tied})};
    });
  }
  const std::vector<Type> types = w.region().types(sorting.operands);
  const Values sorted = w.append(std::move(sorting), types);
  return {sorted.end() - std::ssize(op.results), sorted.end()};
}

/// Of equal elements the first wins, so the least value keeps the padding out.
Values top_k(VaryingOp& op) {
  Writer& w = op.writer;
  Padded& x = op.operands[0];
  const Type scalar = w.type(x.value).with_dims({});
  const int64_t last = std::ssize(x.dims) - 1;
  if (is_float(scalar.element) && bit_width(scalar.element) < 16) op.refuse();
  Tensor negative_nan(scalar);
  negative_nan.set_bits(0, ~uint64_t{0});
  const Value least = is_float(scalar.element)    ? w.constant(negative_nan)
                      : is_signed(scalar.element) ? w.full(scalar, -0x1p64)
                                                  : w.full(scalar, 0);
  x.value = w.masked(x, sequence(0, last + 1), least);
  const int64_t count = w.capacities().of(op.result_dims()[last], w.extents(x.value)[last]);
  x.value = w.placed(x.value, last, least, 0, 0, std::max(count, w.extents(x.value)[last]));
  return op.copy();
}

/// For an op that works on the last axes, for each position of those before. Libraries may mix positions, or
/// fail on NaN.
Values batched(VaryingOp& op, int64_t inner_rank) {
  for (Padded& operand : op.operands) {
    if (has_symbols({operand.dims.end() - inner_rank, operand.dims.end()})) op.refuse();
    operand.value = op.writer.zeroed(operand, sequence(0, std::ssize(operand.dims)));
  }
  return op.copy();
}

Values select_and_scatter(VaryingOp& op) {
  const Dims& dims = op.operands[0].dims;
  for (size_t axis = 0; axis < dims.size(); ++axis) {
    const auto setting = [&](Key<Dims> key) { return op.attributes[key][axis]; };
    if (is_symbol(dims[axis]) &&
        (setting(attr::window_dimensions) != 1 || setting(attr::low) != 0 ||
         op.operands[1].dims[axis] != dims[axis] || setting(attr::window_strides) != 1))
      op.refuse();
  }
  return op.copy();
}

}  // namespace

Values write_combining(VaryingOp& op) {
  switch (op.opcode) {
    case Opcode::Convolution: return convolution(op);
    case Opcode::Dot: return dot(op);
    case Opcode::Reduce: return reduce(op);
    case Opcode::ReduceWindow: return reduce_window(op);
    case Opcode::Scatter: return scatter(op);
    case Opcode::SelectAndScatter: return select_and_scatter(op);
    case Opcode::Repack: return op.copy();
    default: break;
  }
  op.writer.writing().has_full_work = true;
  switch (op.opcode) {
    case Opcode::Cholesky:
    case Opcode::TriangularSolve: return batched(op, 2);
    case Opcode::Fft: return batched(op, std::ssize(op.attributes[attr::lengths]));
    case Opcode::Sort: return sort(op);
    case Opcode::TopK: return top_k(op);
    default: op.refuse();
  }
}

}  // namespace ferrule::sizes
