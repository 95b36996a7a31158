// JAX writes the gradients of a convolution as convolutions too: the one for its input with a dilated left
// operand, and the one for its weights with the batch in the place of the features and a kernel as large as
// an image. Run as such they are slow, so they are turned back into what they are.
#include <algorithm>

#include "passes/library/lowerings.h"

namespace ferrule::passes::library {
namespace {

using namespace ir;

/// Below this many products, making a primitive takes longer than compiling and running loops.
constexpr double kLeastProducts = 1 << 15;
/// The library's vectors run across features.
constexpr int64_t kLeastFeatures = 4;

bool all_ones(const Dims& dims) {
  return std::ranges::all_of(dims, [](int64_t size) { return size == 1; });
}

Dims spatial(const Dims& layout) { return {layout.begin() + 2, layout.end()}; }

/// From spatial settings to those of [batch, spatial..., feature].
Dims around(const Dims& settings) { return join(join({0}, settings), {0}); }

/// The settings of a forward convolution.
struct Geometry {
  Dims strides;
  Dims dilations;
  Dims low;
  Dims high;
};

class Lowering {
 public:
  Lowering(Builder& builder, const Op& op, const Type& type, Device device)
      : builder_(builder),
        is_gpu_(device == Device::Gpu),
        attributes_(op.attributes),
        type_(type),
        lhs_layout_(attributes_.dims("input_layout")),
        rhs_layout_(attributes_.dims("kernel_layout")),
        result_layout_(attributes_.dims("output_layout")),
        lhs_(builder.convert(op.operands[0], ElementType::F32)),
        rhs_(builder.convert(op.operands[1], ElementType::F32)),
        rank_(type.rank() - 2),
        kernel_sizes_(pick(builder.type(rhs_).dims, spatial(rhs_layout_))),
        result_sizes_(pick(type.dims, spatial(result_layout_))) {}

  Value run() {
    const bool dilated = !all_ones(attributes_.dims("lhs_dilation"));
    if (attributes_.integer("batch_group_count") > 1) return backward_weights();
    const bool grouped = attributes_.integer("feature_group_count") > 1;
    // With groups or a dilated kernel, oneDNN has fast code only for the forward kind.
    if (dilated && !grouped && all_ones(attributes_.dims("window_strides")) &&
        all_ones(attributes_.dims("rhs_dilation"))) {
      return backward_data();
    }
    const int64_t taps = product(kernel_sizes_);
    const bool sums_over_image = taps > product(result_sizes_) && lhs_layout_[0] > lhs_layout_[1];
    return sums_over_image && !grouped ? backward_weights() : forward();
  }

 private:
  Value forward() {
    Geometry geometry{attributes_.dims("window_strides"), attributes_.dims("rhs_dilation")};
    const Value source =
        fit_source(features_last(lhs_, lhs_layout_, 0), kernel_sizes_, result_sizes_, geometry);
    const Dims order = features_last_order(result_layout_, 0);
    return finish(call("FORWARD", source, weights(), pick(type_.dims, order), geometry), order);
  }

  Value backward_weights() {
    Geometry geometry{attributes_.dims("rhs_dilation"), attributes_.dims("window_strides")};
    const Value source =
        fit_source(features_last(lhs_, lhs_layout_, 1), result_sizes_, kernel_sizes_, geometry);
    const Value destination = features_last(rhs_, rhs_layout_, 1);
    const Dims order = join(spatial(result_layout_), {result_layout_[0], result_layout_[1]});
    return finish(call("BACKWARD_WEIGHTS", source, destination, pick(type_.dims, order), geometry), order);
  }

  Value backward_data() {
    Geometry geometry{attributes_.dims("lhs_dilation"), attributes_.dims("rhs_dilation")};
    const Dims order = features_last_order(result_layout_, 0);
    Dims dims = pick(type_.dims, order);
    // What the forward convolution's padding cannot express is cut from the result or added to it as zeros.
    Dims extra_low = attributes_.dims("low");
    Dims extra_high = attributes_.dims("high");
    for (int64_t axis = 0; axis < rank_; ++axis) {
      const int64_t reach = kernel_sizes_[axis] - 1;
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
    const Value kernel = builder_.transpose(builder_.reverse(weights(), sequence(0, rank_)),
                                            join(sequence(0, rank_), {rank_ + 1, rank_}));
    const Value source = call("BACKWARD_DATA", features_last(lhs_, lhs_layout_, 0), kernel, dims, geometry);
    return finish(pad(source, extra_low, extra_high, Dims(rank_)), order);
  }

  /// Sets the padding with which `windows` of `taps` just cover the source. Dilation, and padding that is
  /// negative or fills a whole window, are applied here instead.
  Value fit_source(Value source, const Dims& taps, const Dims& windows, Geometry& geometry) {
    Dims extra_low = attributes_.dims("low");
    Dims extra_high(rank_);
    Dims interior = attributes_.dims("lhs_dilation");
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
    return builder_.pad(value, builder_.full({ElementType::F32, {}}, 0), around(low), around(high),
                        around(interior));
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

  Value call(const std::string& kind, Value first, Value second, const Dims& dims, const Geometry& geometry) {
    const Attributes config{{"kind", kind},
                            {"strides", geometry.strides},
                            {"dilations", geometry.dilations},
                            {"low", geometry.low},
                            {"high", geometry.high}};
    if (!is_gpu_)
      return builder_.custom_call("ferrule.convolution", {first, second}, {{ElementType::F32, dims}},
                                  config)[0];
    const Dims order = join({rank_ + 1}, sequence(0, rank_ + 1));
    const bool makes_weights = kind == "BACKWARD_WEIGHTS";
    const Value result = builder_.custom_call(
        "ferrule.gpu_convolution", {first, makes_weights ? second : builder_.transpose(second, order)},
        {{ElementType::F32, makes_weights ? pick(dims, order) : dims}}, config)[0];
    return makes_weights ? builder_.transpose(result, join(sequence(1, rank_ + 2), {0})) : result;
  }

  /// `value` holds the result's axes in this order.
  Value finish(Value value, const Dims& order) {
    Dims back(order.size());
    for (size_t i = 0; i < order.size(); ++i) back[order[i]] = i;
    return builder_.convert(builder_.transpose(value, back), type_.element);
  }

  Builder& builder_;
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

Replacement lower_convolution(Builder& builder, const Op& op, const Type& type, Device device) {
  if (computed_as(type.element) != ElementType::F32 || type.rank() < 3 || type.rank() > 5)
    return std::nullopt;
  const Types operands = builder.region().types(op.operands);
  for (const Type& operand : operands) {
    if (is_complex(operand.element) || operand.element == ElementType::F64 || operand.size() == 0)
      return std::nullopt;
  }
  const int64_t features = type.dims[op.attributes.dims("output_layout")[1]];
  const int64_t input_features = operands[1].dims[op.attributes.dims("kernel_layout")[1]];
  if (type.size() == 0 || std::max(features, input_features) < kLeastFeatures ||
      static_cast<double>(type.size()) / features * operands[1].size() < kLeastProducts) {
    return std::nullopt;
  }
  return Values{Lowering(builder, op, type, device).run()};
}

}  // namespace ferrule::passes::library
