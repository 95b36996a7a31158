#include "base/calls/matmul.h"

#include <algorithm>

namespace ferrule {
namespace {

constexpr Key<Dims> kSizes{"sizes"};
constexpr Key<int64_t> kOffsets[] = {Key<int64_t>("a_offset"), Key<int64_t>("b_offset"),
                                     Key<int64_t>("c_offset")};
constexpr Key<Dims> kStrides[] = {Key<Dims>("a_strides"), Key<Dims>("b_strides"), Key<Dims>("c_strides")};

MatmulSpec::Operand read_addressing(const CallSpec& spec, int which, const Type& type, const Dims& sizes) {
  const char name = "abc"[which];
  MatmulSpec::Operand result{spec.config.has(kOffsets[which]) ? spec.config[kOffsets[which]] : 0,
                             spec.config[kStrides[which]]};
  require(result.strides.size() == sizes.size(), "expected ", sizes.size(), " strides for ", name, ", found ",
          result.strides);
  __int128_t last = result.offset;
  bool inside = last >= 0;
  for (size_t axis = 0; inside && axis < sizes.size(); ++axis) {
    last += __int128_t{sizes[axis] - 1} * result.strides[axis];
    inside = result.strides[axis] >= 0 && result.strides[axis] <= type.size() && last < type.size();
  }
  require(inside, "the sizes ", sizes, " with the strides ", result.strides, " and the offset ",
          result.offset, " do not lie inside ", name, ", which is ", type);
  return result;
}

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
  const ElementType element = spec.results[0].element;
  require(spec.operands[0].element == element && spec.operands[1].element == element,
          "expected one element type throughout, found ", spec.operands, " and ", spec.results);
  const Dims& sizes = spec.config[kSizes];
  require(sizes.size() >= 3 && std::ranges::min(sizes) > 0 && product(sizes) > 0,
          "expected three or more positive sizes, found ", sizes);
  MatmulSpec matmul{
      element, {sizes.begin(), sizes.end() - 3}, sizes.end()[-3], sizes.end()[-2], sizes.back()};
  const Dims written = join(matmul.batch, {matmul.m, matmul.n});
  matmul.operands = {read_addressing(spec, 0, spec.operands[0], join(matmul.batch, {matmul.m, matmul.k})),
                     read_addressing(spec, 1, spec.operands[1], join(matmul.batch, {matmul.k, matmul.n})),
                     read_addressing(spec, 2, spec.results[0], written)};
  require(covers(written, matmul.operands[2].strides, spec.results[0].size()), "the strides ",
          matmul.operands[2].strides, " do not cover the result, which is ", spec.results[0]);
  return matmul;
}

}  // namespace ferrule
