#include <algorithm>
#include <cstddef>
#include <cstring>
#include <utility>

#include "base/calls/matmul.h"
#include "runtime/cpu/epilogue.h"
#include "runtime/cpu/gemm.h"
#include "runtime/cpu/resized.h"
#include "runtime/cpu/row_sums.h"
#include "runtime/thread_pool.h"

namespace ferrule::runtime::cpu {
namespace {

Strides matrix(const StridedOperand& operand) { return {operand.strides.end()[-2], operand.strides.back()}; }

/// With fewer rows than this in each product of a batch, a shared operand is read too often.
constexpr int64_t kFewRows = 128;

/// What the products of one call have in common, whatever their sizes.
struct Common {
  bool constant_a = false;
  bool constant_b = false;
  /// Zero without an addend.
  int64_t added_bytes = 0;
  /// As in a GemmShape.
  int64_t b_panels = 0;
  std::shared_ptr<KeptWeights> kept = std::make_shared<KeptWeights>();
};

class Matmul final : public FinishingCall {
 public:
  /// `rows` are as in a GemmShape, or empty.
  Matmul(MatmulSpec spec, const Common& common, std::array<Dims, 2> rows = {})
      : rows_(std::move(rows)),
        batch_(std::move(spec.batch)),
        count_(product(batch_)),
        element_bytes_(byte_width(spec.element)),
        added_bytes_(common.added_bytes),
        addressing_(std::move(spec.operands)),
        kept_(common.kept),
        gemm_({spec.element, spec.m, spec.n, spec.k, matrix(addressing_[0]), matrix(addressing_[1]),
               matrix(addressing_[2]), common.constant_a, common.constant_b, added_bytes_ > 0,
               rows_[0].empty() ? nullptr : rows_[0].data(), rows_[1].data(), common.b_panels},
              count_),
        has_constant_(gemm_.has_constant()),
        grain_(grain_for(gemm_.tile_cycles())) {}

  bool run_finishing(void* const* buffers, const abi::Epilogue* epilogue) const override {
    void* const matrices[] = {buffers[0], buffers[1], buffers[added_bytes_ > 0 ? 3 : 2]};
    if (matrices[2] != buffers[2]) std::memcpy(matrices[2], buffers[2], added_bytes_);
    const auto first = [&](int i) {
      return static_cast<std::byte*>(matrices[i]) + addressing_[i].offset * element_bytes_;
    };
    if (has_constant_) pack_once_([&] { gemm_.pack_constant(first(0), first(1), *kept_); });
    const int64_t tiles = gemm_.tile_count();
    epilogue = for_tiles_of(gemm_.tile_columns(), epilogue);
    if (count_ * tiles == 1) {
      gemm_.run_tile(0, first(0), first(1), first(2), epilogue);
      return epilogue != nullptr;
    }
    parallel_for(count_ * tiles, grain_, [&](int64_t begin, int64_t end) {
      for (int64_t task = begin; task < end; ++task) {
        int64_t offsets[3] = {};
        int64_t rest = task / tiles;
        for (size_t axis = batch_.size(); rest > 0; rest /= batch_[axis]) {
          --axis;
          for (int i = 0; i < 3; ++i) offsets[i] += rest % batch_[axis] * addressing_[i].strides[axis];
        }
        const auto at = [&](int i) { return first(i) + offsets[i] * element_bytes_; };
        gemm_.run_tile(task % tiles, at(0), at(1), at(2), epilogue);
      }
    });
    return epilogue != nullptr;
  }

 private:
  std::array<Dims, 2> rows_;
  Dims batch_;
  int64_t count_;
  int64_t element_bytes_;
  int64_t added_bytes_;
  std::array<StridedOperand, 3> addressing_;
  std::shared_ptr<KeptWeights> kept_;
  mutable Gemm gemm_;
  bool has_constant_;
  mutable Once pack_once_;
  int64_t grain_;
};

/// Whether the batch only holds further rows, which padding keeps apart.
bool has_scattered_rows(const MatmulSpec& spec) {
  const auto& [a, b, c] = spec.operands;
  return product(spec.batch) > 1 && a.strides.back() == 1 && c.strides.back() == 1 &&
         !is_complex(spec.element) &&
         std::ranges::count(b.strides.begin(), b.strides.end() - 2, 0) == std::ssize(spec.batch);
}

/// Joins a batch axis that only counts the panels of b to the columns. Returns the distance between them, or
/// zero.
int64_t join_panels(MatmulSpec& spec) {
  auto& [a, b, c] = spec.operands;
  const int64_t width = product_panel_width();
  if (spec.element != ElementType::F32 || spec.n != width || matrix(b).row != width ||
      matrix(b).column != 1 || matrix(c).column != 1)
    return 0;
  for (size_t axis = 0; axis < spec.batch.size(); ++axis) {
    const int64_t distance = b.strides[axis];
    if (a.strides[axis] != 0 || c.strides[axis] != width || distance == 0) continue;
    spec.n *= spec.batch[axis];
    spec.batch.erase(spec.batch.begin() + axis);
    for (StridedOperand& operand : spec.operands) operand.strides.erase(operand.strides.begin() + axis);
    return distance;
  }
  return 0;
}

/// One product for the whole batch. A kept operand takes the rows where they lie. Any other may be better
/// read as the left one, which needs a copy of them.
CallPointer make_with_rows_together(MatmulSpec spec, Common common) {
  auto& [a, b, c] = spec.operands;
  const Dims rows = join(spec.batch, {spec.m});
  std::vector<StridedPart> parts{{0, {spec.element, join(rows, {spec.k})}, a.strides, a.offset},
                                 {2, {spec.element, join(rows, {spec.n})}, c.strides, c.offset}};
  spec.batch = {};
  spec.m = product(rows);
  a.strides = {spec.k, 1};
  b.strides.erase(b.strides.begin(), b.strides.end() - 2);
  c.strides = {spec.n, 1};
  common.constant_a = false;
  if (common.constant_b || common.b_panels > 0) {
    return std::make_unique<Matmul>(
        std::move(spec), common,
        std::array{offsets_of(rows, parts[0].strides), offsets_of(rows, parts[1].strides)});
  }
  a.offset = c.offset = 0;
  return make_compacting(std::move(parts), std::make_unique<Matmul>(std::move(spec), common));
}

}  // namespace

CallPointer make_matmul(const CallSpec& spec) {
  CallSpec plain = without_sizes(spec);
  Common common;
  if (plain.operands.size() == 3) {
    require(spec.results == std::vector{spec.operands[2]}, "expected a result like the addend, ",
            spec.operands[2], ", found ", spec.results);
    common.added_bytes = spec.results[0].bytes();
    plain.operands.pop_back();
  }
  const MatmulSpec full = read_matmul(plain);
  require(part_type(full.element) == ElementType::F32 || part_type(full.element) == ElementType::F64,
          "expected f32, f64, c64 or c128, found ", full.element);
  const auto is_one_constant = [&](size_t operand) {
    const Dims& strides = full.operands[operand].strides;
    return operand < spec.constant_operands.size() && spec.constant_operands[operand] &&
           std::all_of(strides.begin(), strides.end() - 2, [](int64_t stride) { return stride == 0; });
  };
  common.constant_a = is_one_constant(0);
  common.constant_b = is_one_constant(1);
  const bool has_sizes = spec.config.has(kCallBounds);
  return make_resized(spec, join(full.batch, {full.m, full.n, full.k}), full.operands[2].strides,
                      [=](const Dims& extents) -> CallPointer {
                        MatmulSpec part = full;
                        part.batch.assign(extents.begin(), extents.end() - 3);
                        part.m = extents.end()[-3];
                        part.n = extents.end()[-2];
                        part.k = extents.back();
                        // Only the whole of a constant is kept.
                        Common own = common;
                        own.constant_a &= part.m == full.m && part.k == full.k;
                        own.constant_b &= part.n == full.n && part.k == full.k;
                        if (CallPointer sums = own.added_bytes == 0 ? make_row_sums(part) : nullptr)
                          return sums;
                        own.b_panels = join_panels(part);
                        if (has_sizes && own.added_bytes == 0 && has_scattered_rows(part) &&
                            (own.constant_b || own.b_panels > 0 || part.m < kFewRows))
                          return make_with_rows_together(std::move(part), own);
                        return std::make_unique<Matmul>(std::move(part), own);
                      });
}

}  // namespace ferrule::runtime::cpu

int64_t ferrule::runtime::product_panel_width() { return cpu::gemm_kernels<float>(cpu::host_isa()).panel; }
