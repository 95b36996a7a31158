// Loss functions, with their gradients.
#include "aten/convert/functions.h"

namespace ferrule::aten::converters {
namespace {

/// With the numbers of at::Reduction.
enum class Reduction : uint8_t { None, Mean, Sum };

Reduction reduction_of(const Call& c) {
  const int64_t number = c["reduction"].integer();
  require(number >= 0 && number <= static_cast<int64_t>(Reduction::Sum), "the reduction is unknown");
  return static_cast<Reduction>(number);
}

Array reduced(const Call& c, Array losses) {
  if (reduction_of(c) == Reduction::Mean) return sum(losses) / losses.count();
  if (reduction_of(c) == Reduction::Sum) return sum(losses);
  return in_order(losses, elementwise_order(losses.dims(), {c.self(), c.tensor("target")}));
}

/// The gradient of the input, from the derivatives of the single losses.
Array chained(const Call& c, Array slopes) {
  const Array grad = slopes * c.self();
  return reduction_of(c) == Reduction::Mean ? grad / c.tensor("self").count() : grad;
}

Array error(const Call& c) { return c.tensor("self") - c.tensor("target"); }

Array weighted(const Call& c, Array x) {
  return c["weight"].is_none() ? x : x * expand(c.tensor("weight"), x.dims());
}

Item smooth_l1(const Call& c) {
  const double beta = c["beta"].real();
  require(beta >= 0, "beta is negative");
  const Array distance = abs(error(c));
  return reduced(c, where(distance < beta, 0.5 * distance * distance / beta, distance - 0.5 * beta));
}

Item huber(const Call& c) {
  const double delta = c["delta"].real();
  require(delta > 0, "delta is not positive");
  const Array distance = abs(error(c));
  return reduced(c, where(distance < delta, 0.5 * distance * distance, delta * (distance - 0.5 * delta)));
}

Item binary_cross_entropy(const Call& c) {
  const Array x = c.self();
  const Array target = c.tensor("target");
  require(x.dims() == target.dims(), "the target has another shape");
  c.scope.check((minimum(x, target) >= 0) & (maximum(x, target) <= 1),
                "all elements of input and target should be between 0 and 1");
  return reduced(c, weighted(c, (target - 1) * maximum(log1p(-x), -100) - target * maximum(log(x), -100)));
}

Item binary_cross_entropy_with_logits(const Call& c) {
  const Array x = c.self();
  const Array target = c.tensor("target");
  require(x.dims() == target.dims(), "the target has another shape");
  Array likelihood = log_sigmoid(x);
  if (!c["pos_weight"].is_none())
    likelihood = likelihood * ((expand(c.tensor("pos_weight"), x.dims()) - 1) * target + 1);
  return reduced(c, weighted(c, (1 - target) * x - likelihood));
}

Item kl_divergence(const Call& c) {
  const Array target = c.tensor("target");
  const Array losses = c["log_target"].flag()
                           ? exp(target) * (target - c.self())
                           : where(eq(target, 0), 0, target * log(target)) - target * c.self();
  return reduction_of(c) == Reduction::None
             ? in_order(losses, elementwise_order(losses.dims(), {laid_out_like(target, target), c.self()}))
             : reduced(c, losses);
}

int64_t class_axis(Array x) { return x.rank() == 1 ? 0 : 1; }

/// The weight of each class, shaped like `x`.
Array class_weights(const Call& c, Array x) {
  if (c["weight"].is_none()) return full_like(x, 1);
  require(c.tensor("weight").dims() == Dims{x.size(class_axis(x))}, "expected one weight for each class");
  return broadcast(c.tensor("weight"), x.dims(), {class_axis(x)});
}

/// The class of each sample. Its arrays have the shape of the scores, but one element along the classes.
struct Targets {
  int64_t axis;
  Array index;
  Array counts;
  /// 0 where the sample is ignored.
  Array weight;

  Targets(const Call& c, Array scores) : axis(class_axis(scores)) {
    const Array target = c.tensor("target");
    require(target.element() == I64 && scores.size(axis) > 0 &&
                target.dims() == pick(scores.dims(), other_axes(scores.rank(), {axis})),
            "expected one int64 class for each sample");
    counts = unsqueeze(ne(target, c["ignore_index"].integer()), axis);
    index = checked_index(where(counts, unsqueeze(target, axis), 0), scores.size(axis));
    weight = where(counts, take_along(class_weights(c, scores), axis, index), 0);
  }

  Array reduced(const Call& c, Array losses) const {
    losses = where(counts, losses, 0);
    if (reduction_of(c) == Reduction::None) return squeeze(losses, axis);
    return reduction_of(c) == Reduction::Mean ? sum(losses) / sum(weight) : sum(losses);
  }

  Array losses(Array scores) const { return -take_along(scores, axis, index) * weight; }
};

Item nll(const Call& c) {
  const Targets targets(c, c.self());
  return targets.reduced(c, targets.losses(c.self()));
}

Item nll_forward(const Call& c) {
  const Targets targets(c, c.self());
  const bool has_total = reduction_of(c) != Reduction::None || c.self().rank() == 1;
  return Items{targets.reduced(c, targets.losses(c.self())),
               has_total ? sum(targets.weight) : c.scope.full(c.self().element(), {}, 0)};
}

Item nll_backward(const Call& c) {
  const Array scores = c.tensor("self");
  const Targets targets(c, scores);
  Array grad = reshape(c.self(), reduction_of(c) == Reduction::None ? targets.index.dims() : Dims{});
  if (reduction_of(c) == Reduction::Mean) grad = grad / c.tensor("total_weight");
  return where(eq(c.scope.iota(I64, scores.dims(), targets.axis), targets.index) & targets.counts,
               -grad * targets.weight, 0);
}

Item cross_entropy(const Call& c) {
  const double smoothing = c["label_smoothing"].real();
  require(smoothing >= 0 && smoothing <= 1, "label_smoothing is out of range");
  const int64_t axis = class_axis(c.self());
  const int64_t classes = c.self().size(axis);
  require(classes > 0, "there are no classes");
  const Array scores = log_softmax(c.self(), axis);
  const double share = smoothing / static_cast<double>(classes);
  if (c.tensor("target").dims() == scores.dims()) {
    require(c["ignore_index"].integer() < 0, "probabilities cannot be ignored");
    const Array losses =
        -sum(scores * (c.tensor("target") * (1 - smoothing) + share) * class_weights(c, scores), {axis});
    return reduction_of(c) == Reduction::None ? losses : reduced(c, losses);
  }
  const Targets targets(c, scores);
  const Array losses = targets.losses(scores);
  return targets.reduced(
      c, smoothing == 0
             ? losses
             : losses * (1 - smoothing) - sum(scores * class_weights(c, scores), {axis}, true) * share);
}

constexpr unsigned kGradient = kFloat | kPointwise;

constexpr Row kRows[] = {
    {"mse_loss", "$self $target reduction=1", kFloat,
     [](const Call& c) -> Item { return reduced(c, square(error(c))); }},
    {"l1_loss", "$self $target reduction=1", kFloat,
     [](const Call& c) -> Item { return reduced(c, abs(error(c))); }},
    {"smooth_l1_loss", "self target reduction=1 beta=1.0", kFloat, smooth_l1},
    {"huber_loss", "self target reduction=1 delta=1.0", kFloat, huber},
    {"binary_cross_entropy", "self target weight? reduction=1", kFloat, binary_cross_entropy},
    {"binary_cross_entropy_with_logits", "self target weight? pos_weight? reduction=1", kFloat,
     binary_cross_entropy_with_logits},
    {"kl_div", "self target reduction=1 log_target=False", kFloat, kl_divergence},
    {"nll_loss nll_loss2d nll_loss_nd", "self target weight? reduction=1 ignore_index=-100", kFloat, nll},
    {"nll_loss_forward nll_loss2d_forward", "self target weight reduction ignore_index", kFloat, nll_forward},
    {"cross_entropy_loss", "self target weight? reduction=1 ignore_index=-100 label_smoothing=0.0", kFloat,
     cross_entropy},

    {"mse_loss_backward", "grad_output self target reduction", kFloat,
     [](const Call& c) -> Item { return chained(c, 2 * error(c)); }},
    {"smooth_l1_loss_backward", "grad_output self target reduction beta", kFloat,
     [](const Call& c) -> Item {
       require(c["beta"].real() > 0, "beta is not positive");
       return chained(c, clamp(error(c) / c["beta"].real(), -1, 1));
     }},
    {"huber_loss_backward", "grad_output self target reduction delta", kFloat,
     [](const Call& c) -> Item {
       return chained(c, clamp(error(c), -c["delta"].real(), c["delta"].real()));
     }},
    {"binary_cross_entropy_backward", "grad_output self target weight? reduction=1", kGradient,
     [](const Call& c) -> Item {
       return chained(c, weighted(c, error(c) / maximum((1 - c.tensor("self")) * c.tensor("self"), 1e-12F)));
     }},
    {"nll_loss_backward nll_loss2d_backward",
     "grad_output self target weight reduction ignore_index total_weight", kFloat, nll_backward},
};

}  // namespace

ConverterRows loss_rows() { return kRows; }

}  // namespace ferrule::aten::converters
