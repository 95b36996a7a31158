// JAX writes the gradients of a convolution as convolutions too: the one for its input with a dilated left
// operand, and the one for its weights with the batch in the place of the features and a kernel as large as
// an image. Run as such they are slow, so they are turned back into what they are.
#include <algorithm>

#include "base/calls/convolution.h"
#include "passes/library/lowerings.h"
#include "passes/library/narrow_operand.h"

namespace ferrule::passes::library {
namespace {

using namespace ir;

/// Below this many products, loops take less time than a call. On a GPU they may stay in a larger kernel.
constexpr double kLeastProducts = 1 << 12;
constexpr double kLeastGpuProducts = 1 << 15;
/// The library's vectors run across features.
constexpr int64_t kLeastFeatures = 4;
/// A group with up to this many features would leave most of a vector idle.
constexpr int64_t kFewFeatures = 8;

bool all_ones(const Dims& dims) {
  return std::ranges::all_of(dims, [](int64_t size) { return size == 1; });
}

Dims spatial(const Dims& layout) { return {layout.begin() + 2, layout.end()}; }

/// From spatial settings to those of [batch, spatial..., feature].
Dims around(const Dims& settings) { return join(join({0}, settings), {0}); }

using Direction = ConvolutionSpec::Kind;

class Lowering {
 public:
  Lowering(Builder& builder, const Op& op, const Type& type, ElementType element, const Target& target)
      : builder_(builder),
        element_(element),
        is_gpu_(target.is_gpu),
        attributes_(op.attributes),
        type_(type),
        lhs_layout_(attributes_[attr::input_layout]),
        rhs_layout_(attributes_[attr::kernel_layout]),
        result_layout_(attributes_[attr::output_layout]),
        lhs_(builder.convert(op.operands[0], element)),
        rhs_(builder.convert(op.operands[1], element)),
        rank_(type.rank() - 2),
        kernel_sizes_(pick(builder.type(rhs_).dims, spatial(rhs_layout_))),
        result_sizes_(pick(type.dims, spatial(result_layout_))) {}

  Value run() {
    const bool dilated = !all_ones(attributes_[attr::lhs_dilation]);
    if (attributes_[attr::batch_group_count] > 1) return backward_weights();
    const bool grouped = attributes_[attr::feature_group_count] > 1;
    const bool has_plain_kernel = all_ones(attributes_[attr::rhs_dilation]);
    const bool sums_over_image =
        product(kernel_sizes_) > product(result_sizes_) && lhs_layout_[0] > lhs_layout_[1];
    if (sums_over_image && !grouped) {
      const int64_t outputs = type_.dims[result_layout_[1]];
      const bool is_narrow = outputs <= kFewFeatures && outputs < type_.dims[result_layout_[0]];
      return !is_gpu_ && has_plain_kernel && (dilated || is_narrow) ? swapped_backward_weights()
                                                                    : backward_weights();
    }
    if (dilated && all_ones(attributes_[attr::window_strides]) &&
        (!is_gpu_ || (!grouped && has_plain_kernel)))
      return backward_data();
    return forward();
  }

 private:
  Value forward() {
    ConvolutionSpec geometry{.strides = attributes_[attr::window_strides],
                             .dilations = attributes_[attr::rhs_dilation]};
    const Value source = fit_lhs(0, kernel_sizes_, result_sizes_, geometry);
    const Dims order = features_last_order(result_layout_, 0);
    if (const std::optional<Value> panels = weights_in_panels()) {
      geometry.taps_in_panels = kernel_sizes_;
      const Type result{element_, pick(type_.dims, order)};
      return finish(
          builder_.custom_call(ConvolutionSpec::kTarget, {source, *panels}, {result}, geometry.config())[0],
          order);
    }
    geometry.has_taps_last = keeps_taps_last();
    return finish(call(Direction::Forward, source, geometry.has_taps_last ? rhs_ : weights(),
                       pick(type_.dims, order), geometry),
                  order);
  }

  /// The array that the weights are a view of, if it has the layout that the library would give them.
  std::optional<Value> weights_in_panels() const {
    const Runs runs = runs_of(builder_.region(), rhs_);
    const Type stored = builder_.type(runs.base);
    if (is_gpu_ || attributes_[attr::feature_group_count] > 1 || stored.element != ElementType::F32 ||
        element_ != stored.element || stored.rank() != 3 || stored.dims[2] < kFewFeatures)
      return std::nullopt;
    const Runs wanted{0,
                      {{{stored.dims[0], stored.dims[1] * stored.dims[2]}, {stored.dims[2], 1}},
                       {{stored.dims[1], stored.dims[2]}}}};
    const bool lies_so = runs.along({rhs_layout_[0]}) == wanted.along({0}) &&
                         runs.along(join(spatial(rhs_layout_), {rhs_layout_[1]})) == wanted.along({1});
    return lies_so ? std::optional(runs.base) : std::nullopt;
  }

  /// Winograd's method transforms the weights anyway, and can turn them as it does.
  bool keeps_taps_last() const {
    return !is_gpu_ && attributes_[attr::feature_group_count] == 1 && kernel_sizes_ == Dims{3, 3} &&
           all_ones(join(attributes_[attr::window_strides], attributes_[attr::rhs_dilation])) &&
           std::ranges::is_sorted(rhs_layout_) && !builder_.region().producer(rhs_, Opcode::Transpose);
  }

  Value backward_weights() {
    ConvolutionSpec geometry{.strides = attributes_[attr::rhs_dilation],
                             .dilations = attributes_[attr::window_strides]};
    const Value source = fit_lhs(1, result_sizes_, kernel_sizes_, geometry);
    const Value destination = features_last(rhs_, rhs_layout_, 1);
    const Dims order = join(spatial(result_layout_), {result_layout_[0], result_layout_[1]});
    return finish(call(Direction::BackwardWeights, source, destination, pick(type_.dims, order), geometry),
                  order);
  }

  /// The same sums, with the window sliding over the right operand instead, and so over the taps backwards.
  /// The dilation of the left operand becomes a stride, and its features fill the vectors.
  Value swapped_backward_weights() {
    ConvolutionSpec geometry{.strides = attributes_[attr::lhs_dilation],
                             .dilations = attributes_[attr::window_strides]};
    Dims low = attributes_[attr::low];
    for (int64_t axis = 0; axis < rank_; ++axis)
      low[axis] = (result_sizes_[axis] - 1) * geometry.dilations[axis] - low[axis];
    const Dims windows = pick(builder_.type(lhs_).dims, spatial(lhs_layout_));
    const Value source = fit_source(features_last(rhs_, rhs_layout_, 1), low, Dims(rank_, 1), result_sizes_,
                                    windows, geometry);
    const Dims order = join(spatial(result_layout_), {result_layout_[1], result_layout_[0]});
    const Value sums = call(Direction::BackwardWeights, source, features_last(lhs_, lhs_layout_, 1),
                            pick(type_.dims, order), geometry);
    return finish(builder_.reverse(sums, sequence(0, rank_)), order);
  }

  Value backward_data() {
    ConvolutionSpec geometry{.strides = attributes_[attr::lhs_dilation],
                             .dilations = attributes_[attr::rhs_dilation]};
    const Dims order = features_last_order(result_layout_, 0);
    Dims dims = pick(type_.dims, order);
    // What the forward convolution's padding cannot express is cut from the result or added to it as zeros.
    Dims extra_low = attributes_[attr::low];
    Dims extra_high = attributes_[attr::high];
    for (int64_t axis = 0; axis < rank_; ++axis) {
      const int64_t reach = (kernel_sizes_[axis] - 1) * geometry.dilations[axis];
      const int64_t input = builder_.type(lhs_).dims[lhs_layout_[axis + 2]];
      const int64_t low = is_gpu_ ? reach : std::clamp<int64_t>(extra_low[axis], 0, reach);
      const int64_t least_high = std::max<int64_t>(0, reach - low - (input - 1) * geometry.strides[axis]);
      const int64_t high =
          is_gpu_ ? reach : std::clamp(extra_high[axis], least_high, reach + geometry.strides[axis] - 1);
      extra_low[axis] -= low;
      extra_high[axis] -= high;
      dims[axis + 1] -= extra_low[axis] + extra_high[axis];
      geometry.low.push_back(reach - low);
      geometry.high.push_back(std::max<int64_t>(reach - high, 0));
    }
    const Value kernel = swap_features(builder_.reverse(weights(), sequence(0, rank_)));
    const Value source =
        call(Direction::BackwardData, features_last(lhs_, lhs_layout_, 0), kernel, dims, geometry);
    return finish(pad(source, extra_low, extra_high, Dims(rank_)), order);
  }

  /// The weights of the convolution in the other direction.
  Value swap_features(Value weights) {
    const int64_t groups = attributes_[attr::feature_group_count];
    if (groups == 1) return builder_.transpose(weights, join(sequence(0, rank_), {rank_ + 1, rank_}));
    const int64_t inputs = builder_.type(weights).dims[rank_];
    const int64_t outputs = builder_.type(weights).dims.back() / groups;
    weights = builder_.reshape(weights, join(kernel_sizes_, {inputs, groups, outputs}));
    weights = builder_.transpose(weights, join(sequence(0, rank_), {rank_ + 2, rank_ + 1, rank_}));
    return builder_.reshape(weights, join(kernel_sizes_, {outputs, groups * inputs}));
  }

  Value fit_lhs(int batch, const Dims& taps, const Dims& windows, ConvolutionSpec& geometry) {
    return fit_source(features_last(lhs_, lhs_layout_, batch), attributes_[attr::low],
                      attributes_[attr::lhs_dilation], taps, windows, geometry);
  }

  /// Sets the padding with which `windows` of `taps` just cover the source. Dilation, and padding that is
  /// negative or fills a whole window, are applied here instead.
  Value fit_source(Value source, Dims extra_low, Dims interior, const Dims& taps, const Dims& windows,
                   ConvolutionSpec& geometry) {
    Dims extra_high(rank_);
    for (int64_t axis = 0; axis < rank_; ++axis) {
      const int64_t size = (builder_.type(source).dims[axis + 1] - 1) * interior[axis] + 1;
      const int64_t reach = (taps[axis] - 1) * geometry.dilations[axis];
      const int64_t low = extra_low[axis];
      int64_t high = (windows[axis] - 1) * geometry.strides[axis] + reach + 1 - low - size;
      if (high < 0 && -high < geometry.strides[axis]) high = 0;
      if (is_gpu_ && low >= 0 && size + 2 * low > reach &&
          (size + 2 * low - reach - 1) / geometry.strides[axis] + 1 == windows[axis])
        high = low;
      const bool plain =
          std::min(low, high) >= 0 && std::max(low, high) <= reach && (!is_gpu_ || low == high);
      geometry.low.push_back(plain ? low : 0);
      geometry.high.push_back(plain ? high : 0);
      extra_low[axis] = plain ? 0 : low;
      extra_high[axis] = plain ? 0 : high;
      --interior[axis];
    }
    return pad(source, extra_low, extra_high, interior);
  }

  Value pad(Value value, const Dims& low, const Dims& high, const Dims& interior) {
    return builder_.pad(value, builder_.full({element_, {}}, 0), around(low), around(high), around(interior));
  }

  /// `batch` says which of the layout's first two axes acts as the batch.
  static Dims features_last_order(const Dims& layout, int batch) {
    return join(join({layout[batch]}, spatial(layout)), {layout[1 - batch]});
  }
  Value features_last(Value value, const Dims& layout, int batch) {
    return builder_.transpose(value, features_last_order(layout, batch));
  }
  Value weights() {
    return builder_.transpose(rhs_, join(spatial(rhs_layout_), {rhs_layout_[1], rhs_layout_[0]}));
  }

  Value call(Direction kind, Value first, Value second, const Dims& dims, ConvolutionSpec geometry) {
    geometry.kind = kind;
    if (!is_gpu_) return call_on_cpu(first, second, dims, geometry);
    const Dims order = join({rank_ + 1}, sequence(0, rank_ + 1));
    const bool makes_weights = kind == Direction::BackwardWeights;
    const Value result = builder_.custom_call(
        ConvolutionSpec::kGpuTarget, {first, makes_weights ? second : builder_.transpose(second, order)},
        {{element_, makes_weights ? pick(dims, order) : dims}}, geometry.config())[0];
    return makes_weights ? builder_.transpose(result, join(sequence(1, rank_ + 2), {0})) : result;
  }

  /// Where each of many groups has one input and a few outputs, or the reverse, the one is repeated for each
  /// of the few. That makes a depthwise convolution, whose vectors run across the groups.
  Value call_on_cpu(Value first, Value second, const Dims& dims, const ConvolutionSpec& spec) {
    const auto call = [&](Value a, Value b, const Dims& result) {
      return builder_.custom_call(ConvolutionSpec::kTarget, {a, b}, {{element_, result}}, spec.config())[0];
    };
    const bool makes_weights = spec.kind == Direction::BackwardWeights;
    const int64_t groups = attributes_[attr::feature_group_count] * attributes_[attr::batch_group_count];
    const Dims weights = makes_weights ? dims : builder_.type(second).dims;
    const int64_t inputs = weights[rank_];
    const int64_t count = inputs * weights.back() / groups;
    if (groups < kLeastFeatures || count == 1 || count > kFewFeatures || (inputs > 1 && inputs < count))
      return call(first, second, dims);

    const auto with_features = [](Dims shape, const Dims& features) {
      shape.pop_back();
      return join(std::move(shape), features);
    };
    const auto repeat = [&](Value image) {
      const Dims shape = builder_.type(image).dims;
      if (shape.back() != groups) return image;
      return builder_.reshape(builder_.broadcast(image, join(shape, {count}), sequence(0, rank_ + 2)),
                              with_features(shape, {groups * count}));
    };
    const Dims swap = join(sequence(0, rank_), {rank_ + 1, rank_});
    const Dims taps(weights.begin(), weights.begin() + rank_);
    const Dims flat = join(taps, {1, groups * count});
    if (makes_weights) {
      const Value sums = call(repeat(first), repeat(second), flat);
      return inputs == 1 ? sums
                         : builder_.transpose(builder_.reshape(sums, join(taps, {groups, count})), swap);
    }
    if (inputs > 1) second = builder_.reshape(builder_.transpose(second, swap), flat);
    const Value terms = call(repeat(first), second, with_features(dims, {groups * count}));
    if (dims.back() != groups) return terms;
    return builder_.reduce(Opcode::Add, builder_.reshape(terms, join(dims, {count})),
                           builder_.full({element_, {}}, 0), {rank_ + 2});
  }

  /// `value` holds the result's axes in this order.
  Value finish(Value value, const Dims& order) {
    Dims back(order.size());
    for (size_t i = 0; i < order.size(); ++i) back[order[i]] = i;
    return builder_.convert(builder_.transpose(value, back), type_.element);
  }

  Builder& builder_;
  const ElementType element_;
  /// cuDNN pads both ends of an axis alike, and wants the destination features of the weights first.
  const bool is_gpu_;
  const Attributes& attributes_;
  const Type& type_;
  const Dims& lhs_layout_;
  const Dims& rhs_layout_;
  const Dims& result_layout_;
  Value lhs_;
  Value rhs_;
  int64_t rank_;
  Dims kernel_sizes_;
  Dims result_sizes_;
};

}  // namespace

Replacement lower_convolution(Builder& builder, const Op& op, const Type& type, const Target& target) {
  ElementType element = computed_as(type.element);
  if (!is_float(element) || type.rank() < 3 || type.rank() > 5) return std::nullopt;
  const Types operands = builder.region().types(op.operands);
  for (const Type& operand : operands) {
    if (is_complex(operand.element) || operand.size() == 0) return std::nullopt;
    if (operand.element == ElementType::F64) element = ElementType::F64;
  }
  if (target.is_gpu && element != ElementType::F32) return std::nullopt;
  if (suits_tensor_cores(type.element, target) && operands[0].element == type.element &&
      operands[1].element == type.element)
    element = type.element;
  const int64_t features = type.dims[op.attributes[attr::output_layout][1]];
  const int64_t input_features = operands[1].dims[op.attributes[attr::kernel_layout][1]];
  if (type.size() == 0 || std::max(features, input_features) < kLeastFeatures ||
      static_cast<double>(type.size()) / features * operands[1].size() <
          (target.is_gpu ? kLeastGpuProducts : kLeastProducts)) {
    return std::nullopt;
  }
  return Values{Lowering(builder, op, type, element, target).run()};
}

}  // namespace ferrule::passes::library
