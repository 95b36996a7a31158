#include <algorithm>
#include <cstddef>
#include <cstring>
#include <mutex>
#include <utility>

#include "base/calls/matmul.h"
#include "runtime/cpu/calls.h"
#include "runtime/cpu/gemm.h"
#include "runtime/thread_pool.h"

namespace ferrule::runtime::cpu {
namespace {

Strides matrix(const MatmulSpec::Operand& operand) {
  return {operand.strides.end()[-2], operand.strides.back()};
}

class Matmul final : public LibraryCall {
 public:
  Matmul(const GemmShape& shape, MatmulSpec spec)
      : batch_(std::move(spec.batch)),
        count_(product(batch_)),
        element_bytes_(byte_width(shape.element)),
        added_bytes_(shape.accumulates ? count_ * shape.m * shape.n * element_bytes_ : 0),
        addressing_(std::move(spec.operands)),
        gemm_(shape, count_),
        has_constant_(gemm_.has_constant()),
        grain_(grain_for(gemm_.tile_cycles())) {}

  void run(void* const* buffers) const override {
    void* const matrices[] = {buffers[0], buffers[1], buffers[added_bytes_ > 0 ? 3 : 2]};
    if (matrices[2] != buffers[2]) std::memcpy(matrices[2], buffers[2], added_bytes_);
    const auto first = [&](int i) {
      return static_cast<std::byte*>(matrices[i]) + addressing_[i].offset * element_bytes_;
    };
    if (has_constant_) std::call_once(packed_once_, [&] { gemm_.pack_constant(first(0), first(1)); });
    const int64_t tiles = gemm_.tile_count();
    if (count_ * tiles == 1) return gemm_.run_tile(0, first(0), first(1), first(2));
    parallel_for(count_ * tiles, grain_, [&](int64_t begin, int64_t end) {
      for (int64_t task = begin; task < end; ++task) {
        int64_t offsets[3] = {};
        int64_t rest = task / tiles;
        for (size_t axis = batch_.size(); rest > 0; rest /= batch_[axis]) {
          --axis;
          for (int i = 0; i < 3; ++i) offsets[i] += rest % batch_[axis] * addressing_[i].strides[axis];
        }
        const auto at = [&](int i) { return first(i) + offsets[i] * element_bytes_; };
        gemm_.run_tile(task % tiles, at(0), at(1), at(2));
      }
    });
  }

 private:
  Dims batch_;
  int64_t count_;
  int64_t element_bytes_;
  /// Zero without an addend.
  int64_t added_bytes_;
  std::array<MatmulSpec::Operand, 3> addressing_;
  mutable Gemm gemm_;
  bool has_constant_;
  mutable std::once_flag packed_once_;
  int64_t grain_;
};

}  // namespace

CallPointer make_matmul(const CallSpec& spec) {
  const bool accumulates = spec.operands.size() == 3;
  CallSpec plain = spec;
  if (accumulates) {
    require(spec.results == std::vector{spec.operands[2]}, "expected a result like the addend, ",
            spec.operands[2], ", found ", spec.results);
    plain.operands.pop_back();
  }
  MatmulSpec matmul = read_matmul(plain);
  require(part_type(matmul.element) == ElementType::F32 || part_type(matmul.element) == ElementType::F64,
          "expected f32, f64, c64 or c128, found ", matmul.element);
  const auto is_one_constant = [&](size_t operand) {
    const Dims& strides = matmul.operands[operand].strides;
    return operand < spec.constant_operands.size() && spec.constant_operands[operand] &&
           std::all_of(strides.begin(), strides.end() - 2, [](int64_t stride) { return stride == 0; });
  };
  const auto& [a, b, c] = matmul.operands;
  const GemmShape shape{matmul.element, matmul.m,  matmul.n,           matmul.k,           matrix(a),
                        matrix(b),      matrix(c), is_one_constant(0), is_one_constant(1), accumulates};
  return std::make_unique<Matmul>(shape, std::move(matmul));
}

}  // namespace ferrule::runtime::cpu
