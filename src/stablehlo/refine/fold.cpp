// Computes shapes: arithmetic on small arrays of integers.
#include <algorithm>

#include "stablehlo/refine/target.h"

namespace ferrule::stablehlo {
namespace {

/// Holds any element, signed or not. Results wrap as they are stored.
using Wide = __int128_t;
using Result = std::optional<Wide>;

struct Elementwise {
  std::string_view name;
  size_t arity;
  /// As in a SizeStep.
  std::string_view form;
  Result (*apply)(const Wide* x);
};

Result power(const Wide* x) {
  if (x[1] < 0) return std::nullopt;
  uint64_t result = 1;
  auto base = static_cast<uint64_t>(x[0]);
  for (Wide exponent = x[1]; exponent > 0; exponent >>= 1, base *= base) {
    if (exponent & 1) result *= base;
  }
  return result;
}

constexpr Elementwise kElementwise[] = {
    {"abs", 1, "abs({0})", [](const Wide* x) -> Result { return x[0] < 0 ? -x[0] : x[0]; }},
    {"add", 2, "{0} + {1}", [](const Wide* x) -> Result { return x[0] + x[1]; }},
    {"and", 2, "{0} & {1}", [](const Wide* x) -> Result { return x[0] & x[1]; }},
    {"clamp", 3, "min(max({0}, {1}), {2})",
     [](const Wide* x) -> Result { return std::min(std::max(x[0], x[1]), x[2]); }},
    {"convert", 1, "{0}", [](const Wide* x) -> Result { return x[0]; }},
    {"divide", 2, "trunc({0} / {1})", [](const Wide* x) { return x[1] == 0 ? Result() : x[0] / x[1]; }},
    {"maximum", 2, "max({0}, {1})", [](const Wide* x) -> Result { return std::max(x[0], x[1]); }},
    {"minimum", 2, "min({0}, {1})", [](const Wide* x) -> Result { return std::min(x[0], x[1]); }},
    {"multiply", 2, "{0} * {1}",
     [](const Wide* x) -> Result { return static_cast<Wide>(static_cast<__uint128_t>(x[0]) * x[1]); }},
    {"negate", 1, "-{0}", [](const Wide* x) -> Result { return -x[0]; }},
    {"not", 1, "-1 - {0}", [](const Wide* x) -> Result { return ~x[0]; }},
    {"or", 2, "{0} | {1}", [](const Wide* x) -> Result { return x[0] | x[1]; }},
    {"power", 2, "{0} ** {1}", power},
    {"remainder", 2, "{0} - trunc({0} / {1}) * {1}",
     [](const Wide* x) { return x[1] == 0 ? Result() : x[0] % x[1]; }},
    {"select", 3, "{1} if {0} else {2}", [](const Wide* x) -> Result { return x[0] ? x[1] : x[2]; }},
    {"sign", 1, "max(min({0}, 1), -1)", [](const Wide* x) -> Result { return (x[0] > 0) - (x[0] < 0); }},
    {"subtract", 2, "{0} - {1}", [](const Wide* x) -> Result { return x[0] - x[1]; }},
    {"xor", 2, "{0} xor {1}", [](const Wide* x) -> Result { return x[0] ^ x[1]; }},
};

/// These take the place of the others where the result is a truth, which does not wrap.
constexpr Elementwise kLogical[] = {
    {"add", 2, "{0} | {1}", [](const Wide* x) -> Result { return x[0] | x[1]; }},
    {"convert", 1, "{0} != 0", [](const Wide* x) -> Result { return x[0] != 0; }},
    {"not", 1, "not {0}", [](const Wide* x) -> Result { return x[0] == 0; }},
};

constexpr Elementwise kComparisons[] = {
    {"EQ", 2, "{0} == {1}", [](const Wide* x) -> Result { return x[0] == x[1]; }},
    {"NE", 2, "{0} != {1}", [](const Wide* x) -> Result { return x[0] != x[1]; }},
    {"LT", 2, "{0} < {1}", [](const Wide* x) -> Result { return x[0] < x[1]; }},
    {"LE", 2, "{0} <= {1}", [](const Wide* x) -> Result { return x[0] <= x[1]; }},
    {"GT", 2, "{0} > {1}", [](const Wide* x) -> Result { return x[0] > x[1]; }},
    {"GE", 2, "{0} >= {1}", [](const Wide* x) -> Result { return x[0] >= x[1]; }},
};

const Elementwise* find_in(std::span<const Elementwise> rules, std::string_view name) {
  const auto found = std::ranges::find(rules, name, &Elementwise::name);
  return found == rules.end() ? nullptr : &*found;
}

const Elementwise& rule_of(const PendingOp& step, ElementType result) {
  if (step.name() == "compare") {
    const std::string direction = step.text("comparison_direction");
    const Elementwise* comparison = find_in(kComparisons, direction);
    step.require(comparison != nullptr, "'", direction, "' is not a direction of comparison");
    return *comparison;
  }
  const Elementwise* logical = result == ElementType::Bool ? find_in(kLogical, step.name()) : nullptr;
  return logical ? *logical : *find_in(kElementwise, step.name());
}

class Folder {
 public:
  Folder(const PendingOp& step, const Type& result, std::vector<SizeStep>& steps)
      : step_(step), result_(result), steps_(steps) {}

  /// The element at a flat position of the result.
  Result element(int64_t position) const {
    const std::string_view name = step_.name();
    if (name == "reshape") return read(0, position);
    if (name == "slice") {
      const Wide stride = step_.at(step_.dims("strides"), 0);
      return read(0, step_.at(step_.dims("start_indices"), 0) + position * stride);
    }
    if (name == "broadcast_in_dim") return broadcast(0, position);
    if (name == "concatenate") {
      size_t part = 0;
      for (; position >= operand(part).type().size(); ++part) position -= operand(part).type().size();
      return read(part, position);
    }
    const Elementwise& rule = rule_of(step_, result_.element);
    Wide operands[3] = {};
    for (size_t i = 0; i < rule.arity; ++i) operands[i] = broadcast(i, position);
    const Result value = rule.apply(operands);
    if (value) {
      SizeStep& noted = steps_.emplace_back(SizeStep{rule.form, {}, static_cast<double>(*value)});
      std::ranges::copy(operands, noted.operands.begin());
    }
    return value;
  }

 private:
  const Tensor& operand(size_t position) const { return *step_.target.facts(step_.operand(position)).value; }

  Wide read(size_t position, Wide index) const {
    const Tensor& tensor = operand(position);
    step_.require(index >= 0 && index < tensor.type().size(), "the operand ", tensor.type(),
                  " does not fit the result ", result_);
    const auto at = static_cast<int64_t>(index);
    return is_signed(tensor.type().element) ? Wide{tensor.integer(at)} : Wide{tensor.bits(at)};
  }

  Wide broadcast(size_t position, int64_t index) const {
    return read(position, operand(position).type().size() == 1 ? 0 : index);
  }

  const PendingOp& step_;
  const Type& result_;
  std::vector<SizeStep>& steps_;
};

}  // namespace

bool can_fold(const PendingOp& step, const Type& result) {
  if (step.op.operands.empty() || !is_foldable(result)) return false;
  const std::string_view name = step.name();
  if (name == "slice") return result.rank() == 1;
  if (name == "concatenate") return step.integer("dimension") == 0;
  if (name == "broadcast_in_dim") {
    return std::ranges::all_of(step.shape(0), [](int64_t dim) { return dim == 1; }) ||
           (result.rank() == 1 && step.shape(0) == result.dims);
  }
  return name == "reshape" || name == "compare" || find_in(kElementwise, name);
}

std::optional<Tensor> fold(const PendingOp& step, const Type& result, std::vector<SizeStep>& steps) {
  const Folder folder(step, result, steps);
  Tensor folded(result);
  for (int64_t i = 0, size = result.size(); i < size; ++i) {
    const Result element = folder.element(i);
    if (!element) return std::nullopt;
    folded.set_bits(i, static_cast<uint64_t>(*element));
  }
  return folded;
}

}  // namespace ferrule::stablehlo
