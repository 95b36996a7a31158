// A *variant* is a segment compiled for some types of arguments. Every route runs its segments through this.
#pragma once

#include <atomic>
#include <memory>
#include <vector>

#include "engine/accelerator.h"
#include "engine/variant_key.h"

namespace ferrule::engine {

/// A server meets many batch sizes.
inline constexpr size_t kMostVariants = 64;

/// The variants of one segment. When it is full, it drops the one that has been unused the longest. Any
/// number of threads may use it at once, and only those that must compile wait for each other.
class VariantCache {
 public:
  VariantCache(Accelerator& accelerator, SegmentSource source, size_t capacity = kMostVariants)
      : accelerator_(accelerator), source_(std::move(source)), capacity_(capacity) {}

  /// Tensor arguments are read in place and not kept; tensor results are new, distinct and writable. Throws
  /// Refusal where the segment cannot be compiled for these arguments, or they fail one of its checks.
  std::vector<aten::Datum> run(SegmentArguments arguments);
  /// Executes nothing, so tensors need no data. It either compiles the variant for `run`, or gives the text.
  Specialisation specialise(SegmentArguments arguments, bool compiles);

  int64_t compilations() const { return compilations_; }
  int64_t calls() const { return calls_; }

 private:
  struct Variant;

  std::shared_ptr<const Variant> variant_for(const VariantKey& key, SegmentArguments arguments);
  std::shared_ptr<const Variant> find(const VariantKey& key);
  std::shared_ptr<const Variant> add(const VariantKey& key, SegmentArguments arguments);
  Variant compile(const VariantKey& key, SegmentArguments arguments);

  Accelerator& accelerator_;
  const SegmentSource source_;
  const size_t capacity_;
  std::atomic<int64_t> compilations_ = 0;
  std::atomic<int64_t> calls_ = 0;
  TurnMutex compiling_;
  BriefMutex mutex_;
  /// The most recently used comes first.
  std::vector<std::shared_ptr<const Variant>> variants_;
};

}  // namespace ferrule::engine
