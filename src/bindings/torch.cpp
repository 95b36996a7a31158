#include "bindings/torch.h"

#include <algorithm>
#include <bit>
#include <memory>
#include <mutex>
#include <optional>
#include <shared_mutex>
#include <span>
#include <utility>
#include <vector>

#include "aten/partition.h"
#include "bindings/torch_values.h"
#include "ferrule/model.h"
#include "model/compiled_segments.h"
#include "model/weight_sample.h"

namespace ferrule::bindings {
namespace {

enum class Outcome : uint8_t { Ran, Declined, WeightsChanged };

/// What Python says of a weight on every call.
struct Stamp {
  int64_t epoch = -1;
  int64_t address = 0;
  int64_t version = 0;

  bool operator==(const Stamp&) const = default;
};

/// A weight as it was when the segments were given it.
struct Bound {
  Stamp stamp;
  int64_t bytes = 0;
  uint64_t sample = 0;

  bool is_current(const Stamp& now) const {
    return now == stamp && model::sample_weight(std::bit_cast<const void*>(now.address), bytes) == sample;
  }
};

/// The words of `ferrule_torch_run`.
struct Call {
  explicit Call(const int64_t* words) : segment(words[0]), epoch(words[1]), weights(words + 3, words[2]) {}

  Stamp stamp(size_t i) const {
    return {epoch, weights.data()[weights.size() + i], weights.data()[2 * weights.size() + i]};
  }
  const int64_t* arguments() const { return weights.data() + 3 * weights.size(); }

  int64_t segment;
  int64_t epoch;
  std::span<const int64_t> weights;
};

aten::Partitioned partition_request(const Json& request) {
  aten::Surroundings surroundings{.sees_aliasing = request["sees_aliasing"].boolean()};
  for (const Json& op : request["ops"].array()) surroundings.ops.push_back(op.text());
  for (const Json& module : request["modules"].array())
    surroundings.modules.emplace_back(module.at(0).text(), module.at(1).text());
  return aten::partition_program(aten::program_from_json(request["program"]),
                                 aten::partition_options_from_json(request["options"]), surroundings);
}

}  // namespace

const Client& client_under_pytorch() {
  // Never destroyed: Python may free results while the process ends.
  static const auto* client =
      new Client({.ferrule_options = {{"inline_execution", int64_t{1}}, {"openmp", int64_t{1}}}});
  return *client;
}

class FxProgram {
 public:
  FxProgram(aten::Partitioned partitioned, std::optional<int> gpu)
      : partitioned_(std::make_shared<const aten::Partitioned>(std::move(partitioned))),
        gpu_(gpu),
        bound_(program().weights.size()) {
    if (aten::segments_of(program()).empty()) return;
    segments_.emplace(
        partitioned_,
        gpu ? Client({.ferrule_options = {{"device", cat("gpu:", *gpu)}}}) : client_under_pytorch(),
        model::SegmentOptions{.warn = queue_warning, .uses_device_memory = gpu.has_value()});
  }

  const aten::Program& program() const { return partitioned_->program; }
  partition::Report report() const { return segments_ ? segments_->report() : partitioned_->report; }

  Outcome run(const Call& call, const int64_t* weights, int64_t* results) {
    if (weights) {
      const std::unique_lock lock(mutex_);
      bind(call, read_tensors(weights));
      return execute(call, results);
    }
    const std::shared_lock lock(mutex_);
    for (size_t i = 0; i < call.weights.size(); ++i) {
      if (!bound_.at(call.weights[i]).is_current(call.stamp(i))) return Outcome::WeightsChanged;
    }
    return execute(call, results);
  }

 private:
  model::CompiledSegments& segments() {
    if (!segments_) fail(Code::Internal, "internal error: the program has no segments");
    return *segments_;
  }

  void bind(const Call& call, const std::vector<TorchTensor>& tensors) {
    for (size_t i = 0; i < call.weights.size(); ++i) {
      Bound& bound = bound_.at(call.weights[i]);
      if (bound.is_current(call.stamp(i))) continue;
      const TorchTensor& tensor = tensors.at(i);
      bound = {};
      segments().set_weight(call.weights[i], tensor.to_strided());
      bound = {call.stamp(i), tensor.extent_in_bytes(),
               model::sample_weight(tensor.data, tensor.extent_in_bytes())};
    }
  }

  Outcome execute(const Call& call, int64_t* results) {
    auto values = segments().run(call.segment, read_arguments(call.arguments()));
    if (!values) return Outcome::Declined;
    write_results(std::move(*values), gpu_, results);
    return Outcome::Ran;
  }

  std::shared_ptr<const aten::Partitioned> partitioned_;
  std::optional<int> gpu_;
  std::optional<model::CompiledSegments> segments_;
  /// Shared while a segment runs, so that no other thread changes its weights.
  std::shared_mutex mutex_;
  std::vector<Bound> bound_;
};

}  // namespace ferrule::bindings

using ferrule::Json;
using ferrule::bindings::FxProgram;
using ferrule::bindings::guarded;
using ferrule::bindings::keep_text;

int32_t ferrule_torch_tables(const char** json) noexcept {
  return guarded([&] {
    Json::Array operators;
    for (std::string_view name : ferrule::aten::operator_names()) operators.emplace_back(std::string(name));
    Json::Array elements;
    for (const auto& element : ferrule::kElementTypes) elements.emplace_back(std::string(element.name));
    *json = keep_text(Json(Json::Object{{"operators", operators}, {"elements", elements}}).dump());
  });
}

int32_t ferrule_torch_partition(const char* request, FxProgram** program) noexcept {
  return guarded([&] {
    const Json parsed = Json::parse(request);
    const Json& gpu = parsed["gpu"];
    *program = std::make_unique<FxProgram>(
                   ferrule::bindings::partition_request(parsed),
                   gpu.is_null() ? std::nullopt : std::optional(static_cast<int>(gpu.integer())))
                   .release();
  });
}

void ferrule_torch_destroy(FxProgram* program) noexcept { delete program; }

int32_t ferrule_torch_program(const FxProgram* program, const char** json) noexcept {
  return guarded([&] { *json = keep_text(to_json(program->program()).dump()); });
}

int32_t ferrule_torch_report(const FxProgram* program, const char** json) noexcept {
  return guarded([&] { *json = keep_text(to_json(program->report()).dump()); });
}

int32_t ferrule_torch_run(FxProgram* program, const int64_t* call, const int64_t* weights,
                          int64_t* results) noexcept {
  return guarded([&] {
    results[0] = static_cast<int64_t>(program->run(ferrule::bindings::Call(call), weights, results + 1));
  });
}

int32_t ferrule_torch_save(const char* archive, int64_t size, const char* options,
                           const char* path) noexcept {
  return guarded([&] {
    const auto given = ferrule::aten::partition_options_from_json(Json::parse(options));
    const ferrule::PartitionOptions partition{given.fallback_ops, given.fallback_modules,
                                              given.min_block_size, given.require_full_compilation,
                                              given.dry_run};
    ferrule::Model::from_bytes(std::as_bytes(std::span(archive, size)),
                               {.partition = partition, .trusted = true})
        .save(path);
  });
}

int32_t ferrule_report_text(const char* report, const char** text) noexcept {
  return guarded(
      [&] { *text = keep_text(to_string(ferrule::partition::report_from_json(Json::parse(report)))); });
}

int32_t ferrule_report_svg(const char* report, const char** svg) noexcept {
  return guarded(
      [&] { *svg = keep_text(to_svg(ferrule::partition::report_from_json(Json::parse(report)))); });
}
