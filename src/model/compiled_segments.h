// The segments of one partitioned program, compiled through a PJRT client.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "aten/partition.h"
#include "ferrule/client.h"
#include "model/segments.h"

namespace ferrule::model {

struct SegmentOptions {
  /// Whether the caller can run a segment's region itself. If not, `run` throws where it would return
  /// nothing, and a full cache drops its least recently used variant and goes on compiling.
  bool has_host = true;
  /// For each segment.
  size_t most_variants = 8;
  /// Called at most once for each segment that fails to compile, on the thread of that call and with no lock
  /// held. Where it is empty, the warning goes to standard error.
  std::function<void(const std::string&)> warn;
  /// Whether the tensors among arguments and results are in the device's memory. Weights are in the host's.
  bool uses_device_memory = false;
};

class CompiledSegments final : public Segments {
 public:
  /// A segment as it is for some types of arguments.
  struct Specialisation {
    std::string stablehlo;
    /// Tensors here have a type and an order but no data, and a number that only running gives is zero.
    std::vector<aten::Datum> results;
    /// Whether there is such a number among them.
    bool has_unknown_numbers = false;
  };

  CompiledSegments(std::shared_ptr<const aten::Partitioned> partitioned, Client client,
                   SegmentOptions options = {});
  ~CompiledSegments() override;

  void set_weight(int64_t index, aten::Strided data) override;
  std::optional<std::vector<aten::Datum>> run(int64_t segment,
                                              std::span<const aten::Datum> arguments) override;

  /// Executes nothing and reads no elements, so tensors may come from `without_data`. With `compile`,
  /// the variant is also compiled and kept for `run`. Throws Unimplemented, with the op and its line, where
  /// the segment cannot be compiled for these arguments.
  Specialisation specialise(int64_t segment, std::span<const aten::Datum> arguments, bool compile = false);

  /// The partitioner's report, with what the calls so far have shown.
  partition::Report report() const;

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace ferrule::model
