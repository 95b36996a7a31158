#include "base/calls/matmul.h"

#include <algorithm>

namespace ferrule {
namespace {

constexpr Key<Dims> kSizes{"sizes"};
constexpr Key<int64_t> kOffsets[] = {Key<int64_t>("a_offset"), Key<int64_t>("b_offset"),
                                     Key<int64_t>("c_offset")};
constexpr Key<Dims> kStrides[] = {Key<Dims>("a_strides"), Key<Dims>("b_strides"), Key<Dims>("c_strides")};

/// Whether the strides visit each of `count` elements once.
bool covers(const Dims& sizes, const Dims& strides, int64_t count) {
  Dims axes = sequence(0, sizes.size());
  std::ranges::sort(axes, {}, [&](int64_t axis) { return strides[axis]; });
  int64_t covered = 1;
  for (const int64_t axis : axes) {
    if (sizes[axis] > 1 && strides[axis] != covered) return false;
    covered *= sizes[axis];
  }
  return covered == count;
}

}  // namespace

Attributes MatmulSpec::config() const {
  Attributes config{{kSizes, join(batch, {m, n, k})}};
  for (size_t i = 0; i < operands.size(); ++i) {
    if (operands[i].offset != 0) config.set(kOffsets[i], operands[i].offset);
    config.set(kStrides[i], operands[i].strides);
  }
  return config;
}

MatmulSpec read_matmul(const CallSpec& spec) {
  require_counts(spec, 2, 1);
  const Attributes& config = spec.config;
  const Dims& sizes = config[kSizes];
  require(sizes.size() >= 3 && std::ranges::min(sizes) > 0 && product(sizes) > 0,
          "expected three or more positive sizes, found ", sizes);
  MatmulSpec matmul{{}, {sizes.begin(), sizes.end() - 3}, sizes.end()[-3], sizes.end()[-2], sizes.back()};
  for (size_t i = 0; i < matmul.operands.size(); ++i)
    matmul.operands[i] = {config.has(kOffsets[i]) ? config[kOffsets[i]] : 0, config[kStrides[i]]};
  matmul.element = spec.results[0].element;
  require(spec.operands[0].element == matmul.element && spec.operands[1].element == matmul.element,
          "expected one element type throughout, found ", spec.operands, " and ", spec.results);
  require_inside(matmul.operands[0], join(matmul.batch, {matmul.m, matmul.k}), "a", spec.operands[0]);
  require_inside(matmul.operands[1], join(matmul.batch, {matmul.k, matmul.n}), "b", spec.operands[1]);
  require_inside(matmul.operands[2], join(matmul.batch, {matmul.m, matmul.n}), "c", spec.results[0]);
  require(
      covers(join(matmul.batch, {matmul.m, matmul.n}), matmul.operands[2].strides, spec.results[0].size()),
      "the strides ", matmul.operands[2].strides, " do not cover the result, which is ", spec.results[0]);
  return matmul;
}

}  // namespace ferrule
