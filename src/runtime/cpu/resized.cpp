#include "runtime/cpu/resized.h"

#include <algorithm>
#include <array>

#include "base/fork.h"
#include "runtime/copy.h"
#include "runtime/cpu/epilogue.h"
#include "runtime/cpu/scratch.h"
#include "runtime/storage.h"

namespace ferrule::runtime::cpu {
namespace {

class Resized final : public FinishingCall {
 public:
  Resized(const CallSpec& spec, const Dims& extents, Dims result_strides,
          std::function<CallPointer(const Dims&)> make)
      : position_(spec.operands.size() - 1),
        extents_(extents),
        result_strides_(std::move(result_strides)),
        bounds_(read_bounds(spec.config[kCallBounds], std::ssize(extents), spec.operands.back().size())),
        make_(std::move(make)) {
    ensure(position_ < kMostBuffers, "a resized call has room for its buffers");
  }

  bool run_finishing(void* const* buffers, const abi::Epilogue* epilogue) const override {
    const std::shared_ptr<const Shaped> shaped = for_sizes(static_cast<const int32_t*>(buffers[position_]));
    std::array<void*, kMostBuffers> others{};
    *std::copy_n(buffers, position_, others.begin()) = buffers[position_ + 1];
    const bool has_finished = shaped->call->run_finishing(others.data(), epilogue);
    if (has_finished || !epilogue) return has_finished;
    const Dims axes = sequence(0, std::ssize(result_strides_) - 1);
    const Dims starts = offsets_of(pick(shaped->extents, axes), pick(result_strides_, axes));
    finish_on_pool(*epilogue,
                   {epilogue->result, {0, starts.data()}, std::ssize(starts), shaped->extents[axes.size()]});
    return true;
  }

 private:
  /// A narrow product's, with scales, zero points and offsets.
  static constexpr size_t kMostBuffers = 6;

  struct Shaped {
    Dims extents;
    CallPointer call;
  };

  std::shared_ptr<const Shaped> for_sizes(const int32_t* sizes) const {
    Dims extents = extents_;
    for (size_t axis = 0; axis < extents.size(); ++axis)
      extents[axis] = bounds_[axis].at(sizes, extents[axis]);
    if (const std::lock_guard lock(mutex_); last_ && last_->extents == extents) return last_;
    const auto made = std::make_shared<const Shaped>(Shaped{extents, make_(extents)});
    // The old one is freed after the lock.
    std::shared_ptr<const Shaped> old = made;
    const std::lock_guard lock(mutex_);
    last_.swap(old);
    return made;
  }

  size_t position_;
  Dims extents_;
  Dims result_strides_;
  Bounds bounds_;
  std::function<CallPointer(const Dims&)> make_;
  mutable BriefMutex mutex_;
  mutable std::shared_ptr<const Shaped> last_;
};

class Compacting final : public LibraryCall {
 public:
  Compacting(std::vector<StridedPart> parts, CallPointer dense) : dense_(std::move(dense)) {
    for (StridedPart& part : parts) {
      const int64_t width = byte_width(part.type.element);
      for (int64_t& stride : part.strides) stride *= width;
      part.offset *= width;
      const bool is_copied = !is_dense(part.type, part.strides);
      parts_.push_back({part, dense_byte_strides(part.type), is_copied ? bytes_ : -1});
      if (is_copied) bytes_ += ceil_div(part.type.bytes(), kStorageAlignment) * kStorageAlignment;
    }
  }

  void run(void* const* buffers) const override {
    const Scratch copies(bytes_);
    std::array<void*, 3> dense{buffers[0], buffers[1], buffers[2]};
    const auto home = [&](const StridedPart& part) {
      return static_cast<std::byte*>(buffers[part.buffer]) + part.offset;
    };
    for (const auto& [part, dense_strides, place] : parts_) {
      dense[part.buffer] = place < 0 ? home(part) : copies.data<std::byte>() + place;
      if (place >= 0 && part.buffer != kResult)
        copy_strided(part.type, dense[part.buffer], dense_strides, home(part), part.strides);
    }
    dense_->run(dense.data());
    for (const auto& [part, dense_strides, place] : parts_) {
      if (place >= 0 && part.buffer == kResult)
        copy_strided(part.type, home(part), part.strides, dense[kResult], dense_strides);
    }
  }

 private:
  static constexpr int kResult = 2;

  /// In bytes.
  struct Copy {
    StridedPart part;
    Dims dense_strides;
    /// Among the copies, or -1 where the part is dense as it lies.
    int64_t place = -1;
  };

  std::vector<Copy> parts_;
  int64_t bytes_ = 0;
  CallPointer dense_;
};

}  // namespace

CallPointer make_resized(const CallSpec& spec, const Dims& extents, Dims result_strides,
                         std::function<CallPointer(const Dims&)> make) {
  if (!spec.config.has(kCallBounds)) return make(extents);
  return std::make_unique<Resized>(spec, extents, std::move(result_strides), std::move(make));
}

Dims offsets_of(const Dims& dims, const Dims& strides, int64_t first) {
  Dims offsets{first};
  offsets.reserve(product(dims));
  for (size_t axis = dims.size(); axis-- > 0;) {
    const size_t inner = offsets.size();
    for (int64_t i = 1; i < dims[axis]; ++i) {
      for (size_t k = 0; k < inner; ++k) offsets.push_back(offsets[k] + i * strides[axis]);
    }
  }
  return offsets;
}

CallPointer make_compacting(std::vector<StridedPart> parts, CallPointer dense) {
  return std::make_unique<Compacting>(std::move(parts), std::move(dense));
}

}  // namespace ferrule::runtime::cpu
