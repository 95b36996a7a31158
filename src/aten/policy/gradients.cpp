#include "aten/policy/gradients.h"

#include <algorithm>
#include <ranges>

#include "aten/policy/behaviour.h"
#include "aten/query.h"

namespace ferrule::aten {
namespace {

// clang-format off
/// Operators whose results have no gradient. TorchScript does not say which tensors hold bools or integers.
constexpr std::string_view kConstant[] = {
    "aten::detach", "prim::data", "aten::empty_like", "aten::zeros_like", "aten::ones_like", "aten::full_like",
    "aten::new_empty", "aten::new_zeros", "aten::new_ones", "aten::new_full",
    "aten::eq", "aten::ne", "aten::lt", "aten::le", "aten::gt", "aten::ge", "aten::isnan", "aten::isinf",
    "aten::isfinite", "aten::isclose", "aten::signbit", "aten::logical_and", "aten::logical_or", "aten::logical_xor",
    "aten::logical_not", "aten::any", "aten::all", "aten::argmax", "aten::argmin", "aten::argsort",
    "aten::bucketize", "aten::searchsorted", "aten::count_nonzero"};
/// Operators that take only the type or the shape of their second tensor.
constexpr std::string_view kLikeAnother[] = {
    "aten::type_as", "aten::expand_as", "aten::view_as", "aten::reshape_as", "aten::to"};
// clang-format on

bool may_have_gradient(const Type& type) {
  return may_hold_tensors(type) && (!type.element || is_float(*type.element) || is_complex(*type.element));
}

/// How many of its first operands.
size_t count_differentiable(const Op& op) {
  const std::string_view name = without_overload(op.attributes.name);
  if (std::ranges::count(kConstant, name) > 0) return 0;
  return std::ranges::count(kLikeAnother, name) > 0 ? 1 : op.operands.size();
}

}  // namespace

std::vector<Dims> gradient_sources(const Region& region) {
  std::vector<Dims> sources;
  for (const Value result : region.results()) {
    std::vector<bool> is_reached(region.value_count());
    const auto reach = [&](Value value) { is_reached[value] = may_have_gradient(region.type(value)); };
    reach(result);
    for (const Op& op : region.ops() | std::views::reverse) {
      if (std::ranges::any_of(op.results, [&](Value value) { return is_reached[value]; }))
        std::ranges::for_each(op.operands | std::views::take(count_differentiable(op)), reach);
    }
    Dims& positions = sources.emplace_back(sequence(0, std::ssize(region.parameters())));
    std::erase_if(positions, [&](int64_t i) { return !is_reached[region.parameters()[i]]; });
  }
  return sources;
}

}  // namespace ferrule::aten
