#include "base/calls/box.h"

namespace ferrule {
namespace {

/// A box passes through StableHLO, where a list of integers is a tensor.
constexpr Key<Tensor> kBoxBounds{"bounds"};

}  // namespace

Attributes box_config(const Bounds& bounds) {
  const Dims numbers = write_bounds(bounds);
  return {{kBoxBounds, Tensor({ElementType::I64, {std::ssize(numbers)}}, numbers.data())}};
}

Bounds read_box(const Attributes& config, int64_t rank, int64_t size_count) {
  const std::span<const int64_t> numbers = config[kBoxBounds].elements<int64_t>();
  return read_bounds({numbers.begin(), numbers.end()}, rank, size_count);
}

CallSpec without_sizes(CallSpec spec) {
  if (!spec.config.has(kCallBounds)) return spec;
  require(!spec.operands.empty() && spec.operands.back().element == ElementType::I32,
          "expected the sizes as the last operand, found ", spec.operands);
  spec.operands.pop_back();
  return spec;
}

}  // namespace ferrule
