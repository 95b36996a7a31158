// Every route runs its segments through this.
#pragma once

#include <atomic>
#include <memory>
#include <vector>

#include "engine/accelerator.h"
#include "engine/size_history.h"
#include "engine/variant_key.h"
#include "partition/report.h"

namespace ferrule::engine {

class Variant;

inline constexpr size_t kMostVariants = 64;
/// How many shapes a segment recognises at once. Another is converted and matched again, but not compiled.
inline constexpr size_t kMostShapes = 1024;

/// The variants of one segment. The first shape gets code of its own, and any other a general variant if it
/// can. When the cache is full, it drops the variant that has been unused the longest. Any number of threads
/// may use it at once, and only those that must compile wait for each other.
class VariantCache {
 public:
  VariantCache(Accelerator& accelerator, SegmentSource source, size_t capacity = kMostVariants)
      : accelerator_(accelerator), source_(std::move(source)), capacity_(capacity) {}

  /// Tensor arguments are not kept; tensor results are new, distinct and writable. Throws Refusal where the
  /// segment cannot be compiled for these arguments, or they fail one of its checks. `has_written` is set
  /// from the moment at which an update may have changed an argument.
  std::vector<aten::Datum> run(SegmentArguments arguments, bool* has_written = nullptr);
  /// Executes nothing, so tensors need no data. It either compiles the variant for `run`, or gives the text.
  Specialisation specialise(SegmentArguments arguments, bool compiles);

  int64_t compilations() const { return compilations_; }
  /// Fills in what the calls have shown. Returns the bytes of each argument and result, as of the latest new
  /// shape.
  std::pair<Dims, Dims> describe(partition::Report::Segment& segment) const;

 private:
  struct Binding;
  using Variants = std::vector<std::shared_ptr<const Variant>>;

  std::shared_ptr<const Binding> binding_for(const VariantKey& key, SegmentArguments arguments);
  std::shared_ptr<const Binding> exact_binding_for(const VariantKey& key, SegmentArguments arguments);
  std::shared_ptr<const Binding> find(const VariantKey& key);
  std::shared_ptr<const Binding> add(const VariantKey& key, SegmentArguments arguments);
  std::shared_ptr<const Binding> keep(Binding binding);
  /// Gives the binding a general variant, unless none serves it.
  bool reuse(Binding& binding);
  bool bind(Binding& binding, const std::shared_ptr<const Variant>& variant);
  /// Gives the binding this general variant, or for null one of its own.
  void compile(Binding& binding, std::shared_ptr<Variant> variant);
  std::shared_ptr<Variant> generalise(Binding& binding, SegmentArguments arguments);

  Accelerator& accelerator_;
  const SegmentSource source_;
  const size_t capacity_;
  std::atomic<int64_t> compilations_ = 0;
  std::atomic<int64_t> calls_ = 0;
  SizeHistory history_;
  TurnMutex compiling_;
  /// It guards the rest.
  mutable BriefMutex mutex_;
  /// The most recently used comes first.
  std::vector<std::shared_ptr<const Binding>> bindings_;
  /// The oldest comes first.
  Variants variants_;
  std::string why_not_general_;
  std::pair<Dims, Dims> latest_bytes_;
};

}  // namespace ferrule::engine
