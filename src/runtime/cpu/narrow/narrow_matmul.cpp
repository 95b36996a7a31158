#include "runtime/cpu/epilogue.h"
#include "runtime/cpu/narrow/methods.h"
#include "runtime/cpu/resized.h"

namespace ferrule::runtime::cpu {
namespace {

/// Batch axes along which b stays the same only hold further rows.
NarrowProducts products_of(const NarrowMatmulSpec& spec, const Dims& extents, Isa isa) {
  const auto& [a, b, c] = spec.product.operands;
  const int64_t rank = std::ssize(spec.product.batch);
  Dims shared = sequence(0, rank);
  std::erase_if(shared, [&](int64_t axis) { return b.strides[axis] != 0; });
  const Dims own = other_axes(rank, shared);
  shared.push_back(rank);
  const auto offsets = [&](const StridedOperand& operand, const Dims& axes) {
    return offsets_of(pick(extents, axes), pick(operand.strides, axes), operand.offset);
  };
  return {.isa = isa,
          .a_element = spec.product.element,
          .format = spec.format,
          .m = product(pick(extents, shared)),
          .n = extents[rank + 1],
          .k = spec.format.group > 0 ? spec.product.k : extents[rank + 2],
          .a_step = a.strides.back(),
          .b_strides = {b.strides[rank], b.strides[rank + 1]},
          .a_rows = offsets(a, join(own, shared)),
          .c_rows = offsets(c, join(own, shared)),
          .b_starts = offsets(b, own)};
}

class NarrowMatmul final : public FinishingCall {
 public:
  NarrowMatmul(NarrowProducts products, bool uses_extensions)
      : products_(std::move(products)),
        streams_(!is_integer(products_.a_element) && suits_streaming(products_)) {
    const auto has = [&](Dots dots) { return uses_extensions && word_kernel(dots, products_.isa); };
    if (is_integer(products_.a_element)) dots_ = has(Dots::Bytes) ? Dots::Bytes : Dots::Shorts;
    if (products_.a_element == ElementType::BF16 && has(Dots::Halves)) dots_ = Dots::Halves;
  }

  bool run_finishing(void* const* arrays, const abi::Epilogue* epilogue) const override {
    const WeightFormat& format = products_.format;
    NarrowBuffers buffers{*arrays++, *arrays++};
    if (format.group > 0) buffers.scales = static_cast<const float*>(*arrays++);
    if (format.has_zero_points) buffers.zero_points = static_cast<const float*>(*arrays++);
    if (format.offsets != WeightFormat::Offsets::None) buffers.offsets = static_cast<const float*>(*arrays++);
    buffers.c = *arrays;
    if (is_integer(products_.a_element))
      buffers.epilogue = for_tiles_of(gemm_kernels<float>(products_.isa).panel, epilogue);
    if (streams_) {
      multiply_streaming(products_, buffers);
    } else if (!dots_ || !multiply_words(products_, buffers, *dots_)) {
      multiply_widening(products_, buffers);
    }
    return buffers.epilogue != nullptr;
  }

 private:
  NarrowProducts products_;
  bool streams_;
  std::optional<Dots> dots_;
};

}  // namespace

CallPointer make_narrow_matmul(const CallSpec& call, Isa isa, bool uses_extensions) {
  const NarrowMatmulSpec spec = read_narrow_matmul(without_sizes(call));
  const MatmulSpec& full = spec.product;
  return make_resized(
      call, join(full.batch, {full.m, full.n, full.k}), full.operands[2].strides, [=](const Dims& extents) {
        return std::make_unique<NarrowMatmul>(products_of(spec, extents, isa), uses_extensions);
      });
}

}  // namespace ferrule::runtime::cpu
