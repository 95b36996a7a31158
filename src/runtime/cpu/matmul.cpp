#include <algorithm>
#include <cstddef>
#include <mutex>
#include <utility>

#include "runtime/cpu/calls.h"
#include "runtime/cpu/gemm.h"
#include "runtime/thread_pool.h"

namespace ferrule::runtime::cpu {
namespace {

/// Where the matrices of one operand or result lie in its buffer.
struct Addressing {
  int64_t offset = 0;
  Dims strides;

  Strides matrix() const { return {strides[strides.size() - 2], strides.back()}; }
};

Addressing read_addressing(const CallSpec& spec, const std::string& name, const Type& type,
                           const Dims& sizes) {
  const std::string offset = name + "_offset";
  Addressing result{spec.config.has(offset) ? spec.config.integer(offset) : 0,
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

class Matmul final : public LibraryCall {
 public:
  Matmul(const GemmShape& shape, Dims batch, Addressing a, Addressing b, Addressing c)
      : batch_(std::move(batch)),
        count_(product(batch_)),
        element_bytes_(byte_width(shape.element)),
        addressing_{std::move(a), std::move(b), std::move(c)},
        gemm_(shape, count_),
        grain_(grain_for(gemm_.tile_cycles())) {}

  void run(void* const* buffers) const override {
    std::call_once(packed_once_, [&] {
      gemm_.pack_constant(static_cast<std::byte*>(buffers[0]) + addressing_[0].offset * element_bytes_,
                          static_cast<std::byte*>(buffers[1]) + addressing_[1].offset * element_bytes_);
    });
    const int64_t tiles = gemm_.tile_count();
    parallel_for(count_ * tiles, grain_, [&](int64_t begin, int64_t end) {
      for (int64_t task = begin; task < end; ++task) {
        int64_t offsets[] = {addressing_[0].offset, addressing_[1].offset, addressing_[2].offset};
        int64_t rest = task / tiles;
        for (size_t axis = batch_.size(); rest > 0; rest /= batch_[axis]) {
          --axis;
          for (int i = 0; i < 3; ++i) offsets[i] += rest % batch_[axis] * addressing_[i].strides[axis];
        }
        const auto at = [&](int i) {
          return static_cast<std::byte*>(buffers[i]) + offsets[i] * element_bytes_;
        };
        gemm_.run_tile(task % tiles, at(0), at(1), at(2));
      }
    });
  }

 private:
  Dims batch_;
  int64_t count_;
  int64_t element_bytes_;
  Addressing addressing_[3];
  mutable Gemm gemm_;
  mutable std::once_flag packed_once_;
  int64_t grain_;
};

}  // namespace

CallPointer make_matmul(const CallSpec& spec) {
  require_counts(spec, 2, 1);
  const ElementType element = spec.results[0].element;
  require((part_type(element) == ElementType::F32 || part_type(element) == ElementType::F64) &&
              spec.operands[0].element == element && spec.operands[1].element == element,
          "expected f32, f64, c64 or c128 throughout, found ", spec.operands, " and ", spec.results);
  const Dims& sizes = spec.config.dims("sizes");
  require(sizes.size() >= 3 && std::ranges::min(sizes) > 0 && product(sizes) > 0,
          "expected three or more positive sizes, found ", sizes);
  const Dims batch(sizes.begin(), sizes.end() - 3);
  const int64_t m = sizes[batch.size()];
  const int64_t n = sizes[batch.size() + 1];
  const int64_t k = sizes.back();
  const Addressing a = read_addressing(spec, "a", spec.operands[0], join(batch, {m, k}));
  const Addressing b = read_addressing(spec, "b", spec.operands[1], join(batch, {k, n}));
  const Addressing c = read_addressing(spec, "c", spec.results[0], join(batch, {m, n}));
  require(covers(join(batch, {m, n}), c.strides, spec.results[0].size()), "the strides ", c.strides,
          " do not cover the result, which is ", spec.results[0]);
  const auto is_one_constant = [&](size_t operand, const Addressing& addressing) {
    return operand < spec.constant_operands.size() && spec.constant_operands[operand] &&
           std::all_of(
               addressing.strides.begin(), addressing.strides.end() - 2,
               [](int64_t stride) { return stride == 0; });
  };
  return std::make_unique<Matmul>(GemmShape{element, m, n, k, a.matrix(), b.matrix(), c.matrix(),
                                            is_one_constant(0, a), is_one_constant(1, b)},
                                  batch, a, b, c);
}

}  // namespace ferrule::runtime::cpu
