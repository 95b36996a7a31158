// Activation functions, softmax and dropout, with their gradients.
#include <numbers>

#include "aten/convert/functions.h"

namespace ferrule::aten::converters {
namespace {

constexpr double kRootHalf = std::numbers::sqrt2 / 2;
constexpr double kRootTwoOverPi = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
constexpr double kGeluCubic = 0.044715;

bool is_approximate(const Call& c) {
  const std::string& kind = c["approximate"].text();
  require(kind == "none" || kind == "tanh", "the approximation is unknown");
  return kind == "tanh";
}

Array gelu_tanh(Array x) { return tanh(kRootTwoOverPi * (x + kGeluCubic * (x * x * x))); }

Item gelu_backward(const Call& c) {
  const Array x = c.tensor("self");
  if (!is_approximate(c)) {
    return c[0].tensor() *
           (0.5 * (1 + apply(Opcode::Erf, x * kRootHalf)) + x * (0.5 * kRootTwoOverPi) * exp(x * x * -0.5));
  }
  const Array t = gelu_tanh(x);
  return c[0].tensor() *
         (0.5 * (1 + t) + 0.5 * x * (1 - t * t) * kRootTwoOverPi * (1 + 3 * kGeluCubic * x * x));
}

Array elu(Array x, ArrayLike alpha, ArrayLike scale, ArrayLike input_scale) {
  return where(x > 0, x, expm1(x * input_scale) * alpha) * scale;
}

Item elu_backward(const Call& c) {
  const Array x = c.tensor("self_or_result");
  const Array coefficient = c.scalar("alpha") * c.scalar("scale");
  require(!c["is_result"].flag() || c["alpha"].real() >= 0, "it needs the input where alpha is negative");
  const Array slope =
      c["is_result"].flag() ? x + coefficient : coefficient * exp(x * c.scalar("input_scale"));
  return c[0].tensor() * where(x <= 0, slope * c.scalar("input_scale"), c.scalar("scale"));
}

Item hardtanh(const Call& c) {
  require(c.type() != U8 || (c[1].real() >= 0 && c[2].real() >= 0), "a bound is negative");
  return clamp(c.self(), c[1].scalar(c.scope, c.type()), c[2].scalar(c.scope, c.type()));
}

Item softplus(const Call& c) {
  const Array scaled = c.self() * c.scalar("beta");
  return where(scaled > c.scalar("threshold"), c.self(), log1p(exp(scaled)) / c.scalar("beta"));
}

Item softplus_backward(const Call& c) {
  const Array scaled = c.tensor("self") * c.scalar("beta");
  return where(scaled > c.scalar("threshold"), c[0].tensor(), c[0].tensor() * sigmoid(scaled));
}

Item mish_backward(const Call& c) {
  const Array x = c.tensor("self");
  const Array t = tanh(log1p(exp(x)));
  return c[0].tensor() * (t + x * sigmoid(x) * (1 - t * t));
}

Item prelu(const Call& c) {
  const Array x = c.self();
  const Array weight = c.tensor("weight");
  require(weight.rank() <= 1 && (weight.count() == 1 || (x.rank() > 1 && x.size(1) == weight.count())),
          "expected one weight, or one for each channel");
  const Array slope = weight.count() == 1 ? reshape(weight, {}) : broadcast(weight, x.dims(), {1});
  return laid_out_like(where(x > 0, x, x * slope), x);
}

std::pair<Array, Array> halves(Array x, int64_t axis) {
  require(x.size(axis) % 2 == 0, "the dimension to halve is odd");
  const int64_t half = x.size(axis) / 2;
  return {slice(x, axis, 0, half), slice(x, axis, half, half)};
}

Item glu(const Call& c) {
  const auto [value, gate] = halves(c.self(), c.axis());
  return laid_out_like(value * sigmoid(gate), c.self());
}

Item glu_backward(const Call& c) {
  const auto [value, gate] = halves(c.tensor("self"), c.axis());
  const Array open = sigmoid(gate);
  return concatenate({c[0].tensor() * open, c[0].tensor() * value * open * (1 - open)}, c.axis());
}

template <Array (*function)(Array, int64_t)>
Item along_axis(const Call& c) {
  require(c["half_to_float"].is_none() || !c["half_to_float"].flag(), "half_to_float is not for the CPU");
  const ElementType type = dtype_or(c["dtype"], c.type());
  require(is_float(type), "it is only defined for floats");
  return cast(reshape(function(at_least_1d(widen(cast(c.self(), type))), c.axis()), c.self().dims()), type);
}

template <bool is_log>
Item softmax_backward(const Call& c) {
  require(dtype_or(c["input_dtype"], c.type()) == c.type(), "the input had another type");
  const Array grad = c[0].tensor();
  const Array output = c.tensor("output");
  const Dims axes = wrap_axes({c["dim"].integer()}, grad.rank());
  return is_log ? grad - exp(output) * sum(grad, axes, true)
                : output * (grad - sum(grad * output, axes, true));
}

constexpr const char* kRandom = "it draws random numbers";

Item dropout(const Call& c) {
  require(!c["train"].flag() || c["p"].real() == 0, kRandom);
  require(c["p"].real() >= 0 && c["p"].real() <= 1, "the probability is out of range");
  return c[0];
}

Item native_dropout(const Call& c) {
  require(!c["train"].is_none() && !c["train"].flag(), kRandom);
  const Array x = c.self();
  return Items{laid_out_like(x, x), laid_out_like(c.scope.full(Bool, x.dims(), 1), x)};
}

constexpr unsigned kActivation = kPointwise | kFloat;

constexpr Row kRows[] = {
    {"relu", "self", kPointwise | kNumeric, [](const Call& c) -> Item { return maximum(c.self(), 0); }},
    {"relu6", "self", kPointwise | kNumeric, [](const Call& c) -> Item { return clamp(c.self(), 0, 6); }},
    {"hardtanh", "self min_val=-1 max_val=1", kPointwise | kNumeric, hardtanh},
    {"threshold", "self threshold value", kPointwise | kNumeric | kWiden,
     [](const Call& c) -> Item {
       return where(c.self() <= c.scalar("threshold"), c.scalar("value"), c.self());
     }},
    {"leaky_relu", "self negative_slope=0.01", kActivation,
     [](const Call& c) -> Item {
       return where(c.self() > 0, c.self(), c.self() * c.scalar("negative_slope"));
     }},
    {"prelu", "self weight", kFloat, prelu},
    {"_prelu_kernel", "self weight", kActivation,
     [](const Call& c) -> Item { return where(c.self() > 0, c.self(), c.self() * c[1].tensor()); }},
    {"elu", "self alpha=1 scale=1 input_scale=1", kActivation,
     [](const Call& c) -> Item {
       return elu(c.self(), c.scalar("alpha"), c.scalar("scale"), c.scalar("input_scale"));
     }},
    {"selu", "self", kActivation,
     [](const Call& c) -> Item { return elu(c.self(), 1.6732632423543772, 1.0507009873554805, 1); }},
    {"celu", "self alpha=1.0", kActivation,
     [](const Call& c) -> Item {
       require(c["alpha"].real() != 0, "alpha is 0");
       return elu(c.self(), c["alpha"].real(), 1, 1 / c["alpha"].real());
     }},
    {"gelu", "self approximate=none", kActivation,
     [](const Call& c) -> Item {
       return is_approximate(c) ? 0.5 * c.self() * (1 + gelu_tanh(c.self())) : gelu(c.self());
     }},
    {"silu", "self", kActivation, [](const Call& c) -> Item { return c.self() * sigmoid(c.self()); }},
    {"mish", "self", kActivation,
     [](const Call& c) -> Item { return c.self() * tanh(log1p(exp(c.self()))); }},
    {"softplus", "self beta=1 threshold=20", kActivation, softplus},
    {"hardsigmoid", "self", kActivation, [](const Call& c) -> Item { return clamp(c.self() + 3, 0, 6) / 6; }},
    {"hardswish", "self", kActivation,
     [](const Call& c) -> Item { return c.self() * clamp(c.self() + 3, 0, 6) / 6; }},
    {"hardshrink", "self lambd=0.5", kActivation,
     [](const Call& c) -> Item {
       return where(abs(c.self()) <= widen(c["lambd"].scalar(c.scope, c.type())), 0, c.self());
     }},
    {"softshrink", "self lambd=0.5", kActivation,
     [](const Call& c) -> Item {
       require(c["lambd"].real() >= 0, "lambda is negative");
       return c.self() - clamp(c.self(), -c.scalar("lambd"), c.scalar("lambd"));
     }},
    {"log_sigmoid", "self", kFloat, [](const Call& c) -> Item { return log_sigmoid(c.self()); }},
    {"log_sigmoid_forward", "self", kFloat,
     [](const Call& c) -> Item { return Items{log_sigmoid(c.self()), exp(-abs(c.self()))}; }},
    {"glu", "self dim=-1", kFloat, glu},

    {"softmax.int special_softmax", "self dim dtype?", 0, along_axis<softmax>},
    {"log_softmax.int special_log_softmax", "self dim dtype?", 0, along_axis<log_softmax>},
    {"_safe_softmax", "self dim dtype?", 0, along_axis<safe_softmax>},
    {"_softmax", "self dim half_to_float", 0, along_axis<softmax>},
    {"_log_softmax", "self dim half_to_float", 0, along_axis<log_softmax>},
    {"dropout feature_dropout alpha_dropout feature_alpha_dropout", "input p train", kView, dropout},
    {"dropout_ feature_dropout_", "self p train", kView, dropout},
    {"native_dropout", "input p train", 0, native_dropout},

    {"threshold_backward", "grad_output self threshold", kFloat,
     [](const Call& c) -> Item {
       const Array grad = where(c[1].tensor() <= c.scalar("threshold"), 0, c[0].tensor());
       return in_order(grad, elementwise_order(grad.dims(), {c[1].tensor(), c[0].tensor()}));
     }},
    {"hardtanh_backward", "grad_output self min_val max_val", kActivation,
     [](const Call& c) -> Item {
       return where((c[1].tensor() <= c.scalar("min_val")) | (c[1].tensor() >= c.scalar("max_val")), 0,
                    c[0].tensor());
     }},
    {"leaky_relu_backward", "grad_output self negative_slope self_is_result", kFloat,
     [](const Call& c) -> Item {
       require(!c["self_is_result"].flag() || c["negative_slope"].real() >= 0,
               "it needs the input where the slope is negative");
       const Array grad = where(c[1].tensor() > 0, c[0].tensor(), c[0].tensor() * c.scalar("negative_slope"));
       return in_order(grad, elementwise_order(grad.dims(), {c[1].tensor(), c[0].tensor()}));
     }},
    {"elu_backward", "grad_output alpha scale input_scale is_result self_or_result", kActivation,
     elu_backward},
    {"gelu_backward", "grad_output self approximate=none", kActivation, gelu_backward},
    {"silu_backward", "grad_output self", kActivation,
     [](const Call& c) -> Item {
       const Array s = sigmoid(c[1].tensor());
       return c[0].tensor() * s * (1 + c[1].tensor() * (1 - s));
     }},
    {"mish_backward", "grad_output self", kActivation, mish_backward},
    {"softplus_backward", "grad_output self beta threshold", kActivation, softplus_backward},
    {"sigmoid_backward", "grad_output output", kActivation,
     [](const Call& c) -> Item { return c[0].tensor() * (1 - c[1].tensor()) * c[1].tensor(); }},
    {"tanh_backward", "grad_output output", kActivation,
     [](const Call& c) -> Item { return c[0].tensor() * fma(c[1].tensor(), -c[1].tensor(), 1); }},
    {"hardsigmoid_backward", "grad_output self", kActivation,
     [](const Call& c) -> Item { return where(abs(c[1].tensor()) < 3, c[0].tensor() / 6, 0); }},
    {"hardswish_backward", "grad_output self", kActivation,
     [](const Call& c) -> Item {
       const Array x = c[1].tensor();
       return where(x <= -3, 0, where(x < 3, c[0].tensor() * (x / 3 + 0.5), c[0].tensor()));
     }},
    {"log_sigmoid_backward", "grad_output self buffer", kFloat,
     [](const Call& c) -> Item { return laid_out_like(c.self() * sigmoid(-c[1].tensor()), c.self()); }},
    {"glu_backward", "grad_output self dim", kFloat, glu_backward},
    {"_softmax_backward_data", "grad_output output dim input_dtype", kFloat, softmax_backward<false>},
    {"_log_softmax_backward_data", "grad_output output dim input_dtype", kFloat, softmax_backward<true>},
    {"native_dropout_backward", "grad_output mask scale", kActivation,
     [](const Call& c) -> Item {
       return c[0].tensor() * cast(c[1].tensor(), c[0].element()) * c.scalar("scale");
     }},
};

}  // namespace

Array gelu(Array x) { return 0.5 * x * (1 + apply(Opcode::Erf, x * kRootHalf)); }

Array log_sigmoid(Array x) { return minimum(x, 0) - log1p(exp(-abs(x))); }

Array softmax(Array x, int64_t axis) {
  const Array weights = exp(x - reduce(Opcode::Maximum, x, {axis}, true));
  return weights * (1 / sum(weights, {axis}, true));
}

Array safe_softmax(Array x, int64_t axis) {
  const Array weights =
      exp(x - maximum(reduce(Opcode::Maximum, x, {axis}, true), finite_range(x.element()).first));
  // The sum of any other row is at least 1.
  return weights * (1 / maximum(sum(weights, {axis}, true), 1));
}

Array log_softmax(Array x, int64_t axis) {
  const Array shifted = x - reduce(Opcode::Maximum, x, {axis}, true);
  return shifted - log(sum(exp(shifted), {axis}, true));
}

ConverterRows activation_rows() { return kRows; }

}  // namespace ferrule::aten::converters
