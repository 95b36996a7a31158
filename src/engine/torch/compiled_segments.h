// The segments of one partitioned PyTorch program, and the record of their calls.
#pragma once

#include <functional>
#include <map>

#include "aten/partition.h"
#include "engine/torch/segments.h"
#include "engine/variant_cache.h"

namespace ferrule::engine {

/// `aten::partition_program`, on any thread (stacks.h).
aten::Partitioned partition_safely(const aten::Program& program, const aten::PartitionOptions& options,
                                   const aten::Surroundings& surroundings);

struct SegmentOptions {
  ClientOptions client;
  /// Empty where all are live.
  OwnWeights own_weights;
  /// Whether libtorch holds them too.
  bool shares_weights = false;
  /// By segment: the positions of an argument and of a result that will be written over it.
  std::map<int64_t, std::vector<std::pair<size_t, size_t>>> updates;
  bool requires_full_compilation = false;
  /// Whether the tensors among arguments and results are in the device's memory.
  bool uses_device_memory = false;
  /// Called at most once for each segment that is refused, on the thread of that call and with no lock held.
  /// Where it is empty, the warning goes to standard error.
  std::function<void(const std::string&)> warn;
};

class CompiledSegments final : public Segments {
 public:
  CompiledSegments(aten::Partitioned partitioned, SegmentOptions options);

  const aten::Program& program() const override { return partitioned_.program; }
  std::vector<aten::Datum> run(int64_t segment, SegmentArguments arguments) override {
    return run(segment, arguments, nullptr);
  }
  std::vector<aten::Datum> run(int64_t segment, SegmentArguments arguments, bool* has_written);
  void note_host_run(int64_t segment, const std::string& refusal) override;

  /// Nothing for a live one.
  std::optional<aten::Strided> own_weight(size_t index) const;
  Residents& residents() { return accelerator_.residents(); }
  const aten::Region& region(int64_t segment) const { return records_.at(segment)->region; }
  /// As `VariantCache::specialise`.
  Specialisation specialise(int64_t segment, SegmentArguments arguments, bool compiles);
  /// For any region of the program that converts, as a whole method may.
  Specialisation convert(const aten::Region& region, SegmentArguments arguments,
                         bool keeps_arithmetic = false) const;
  /// The partitioner's report, with what the calls so far have shown.
  partition::Report report() const;

 private:
  struct Record {
    const aten::Region& region;
    VariantCache variants;
    /// `mutex_` guards the rest.
    int64_t host_calls = 0;
    bool has_warned = false;
    std::vector<std::string> failures;
  };

  aten::Partitioned partitioned_;
  /// Its weights have no data, which `accelerator_` holds.
  SegmentOptions options_;
  Accelerator accelerator_;
  std::vector<std::unique_ptr<Record>> records_;
  mutable BriefMutex mutex_;
};

}  // namespace ferrule::engine
