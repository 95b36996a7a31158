#include "runtime/matmul_spec.h"

#include <algorithm>

#include "runtime/cpu/calls.h"

namespace ferrule::runtime {
namespace {

using cpu::require;

MatmulSpec::Operand read_addressing(const CallSpec& spec, const std::string& name, const Type& type,
                                    const Dims& sizes) {
  const std::string offset = name + "_offset";
  MatmulSpec::Operand result{spec.config.has(offset) ? spec.config.integer(offset) : 0,
                             spec.config.dims(name + "_strides")};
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

MatmulSpec read_matmul(const CallSpec& spec) {
  cpu::require_counts(spec, 2, 1);
  const ElementType element = spec.results[0].element;
  require(spec.operands[0].element == element && spec.operands[1].element == element,
          "expected one element type throughout, found ", spec.operands, " and ", spec.results);
  const Dims& sizes = spec.config.dims("sizes");
  require(sizes.size() >= 3 && std::ranges::min(sizes) > 0 && product(sizes) > 0,
          "expected three or more positive sizes, found ", sizes);
  MatmulSpec matmul{
      element, {sizes.begin(), sizes.end() - 3}, sizes.end()[-3], sizes.end()[-2], sizes.back()};
  const Dims written = join(matmul.batch, {matmul.m, matmul.n});
  matmul.operands = {read_addressing(spec, "a", spec.operands[0], join(matmul.batch, {matmul.m, matmul.k})),
                     read_addressing(spec, "b", spec.operands[1], join(matmul.batch, {matmul.k, matmul.n})),
                     read_addressing(spec, "c", spec.results[0], written)};
  require(covers(written, matmul.operands[2].strides, spec.results[0].size()), "the strides ",
          matmul.operands[2].strides, " do not cover the result, which is ", spec.results[0]);
  return matmul;
}

}  // namespace ferrule::runtime
