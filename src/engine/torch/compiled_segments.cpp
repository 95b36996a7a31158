#include "engine/torch/compiled_segments.h"

#include <algorithm>
#include <cstdio>
#include <map>

#include "aten/policy/rewrites.h"
#include "engine/segment_data.h"
#include "engine/stacks.h"

namespace ferrule::engine {
namespace {

using aten::Datum;
using partition::Report;

/// How many causes a segment reports.
constexpr size_t kMostFailures = 8;

std::string describe(const aten::Declined& declined) {
  return cat(declined.op, declined.location ? " at " + *declined.location : "", ": ", declined.reason);
}

/// The Raise that ends the branch in which conversion stopped, if there is one.
const aten::Op* find_raise(const aten::Region& region, const aten::Declined& declined) {
  const std::vector<aten::Op>& ops = region.ops();
  const auto raise = std::ranges::find(ops, aten::Opcode::Raise, &aten::Op::opcode);
  for (const aten::Op& op : ops) {
    const std::string_view name =
        op.opcode == aten::Opcode::Raise ? "prim::RaiseException" : std::string_view(op.attributes.name);
    if (raise != ops.end() && op.location == declined.location && name == declined.op) return &*raise;
    for (const aten::Region& nested : op.regions) {
      if (const aten::Op* found = find_raise(nested, declined)) return found;
    }
  }
  return nullptr;
}

[[noreturn]] void refuse(const aten::Region& segment, const aten::Declined& declined) {
  const aten::Op* raise = find_raise(segment, declined);
  if (!raise) throw Refusal(Code::Unimplemented, describe(declined));
  throw Refusal(Code::InvalidArgument,
                cat("the model raises an exception for these arguments",
                    raise->location ? " at " + *raise->location : "",
                    declined.op == "prim::RaiseException" ? ": " + declined.reason : ""));
}

Specialisation specialisation_of(const aten::Region& segment, SegmentArguments arguments,
                                 const OwnWeights& own_weights, bool keeps_arithmetic = false) {
  std::vector<aten::Strided> weights;
  for (const auto& weight : own_weights) weights.push_back(weight.value_or(aten::Strided()));
  auto converted = aten::convert(segment, arguments, weights, keeps_arithmetic);
  if (const auto* declined = std::get_if<aten::Declined>(&converted)) refuse(segment, *declined);
  auto& conversion = std::get<aten::Conversion>(converted);
  const ir::Region& body = conversion.module.main();
  Specialisation specialisation{.parameters = std::move(conversion.parameters),
                                .results = std::move(conversion.results),
                                .result_types = body.types(body.results()),
                                .leaves_read = std::move(conversion.numbers_read),
                                .size_steps = std::move(conversion.size_steps)};
  specialisation.module = std::move(conversion.module);
  for (const aten::Declined& check : conversion.checks) specialisation.checks.push_back(describe(check));
  return specialisation;
}

/// From positions among a segment's arguments and results to those among its program's.
void add_updates(Specialisation& specialisation, SegmentArguments arguments,
                 const std::vector<std::pair<size_t, size_t>>& updates) {
  using enum aten::Conversion::Result::Kind;
  const std::vector<aten::Conversion::Result>& results = specialisation.results;
  for (const auto& [argument, result] : updates) {
    const auto* tensor = std::get_if<aten::Strided>(&arguments[argument].value);
    if (!tensor || results[result].kind != Tensor || results[result].order != tensor->order) continue;
    const int64_t known =
        std::ranges::count(std::span(results).first(result), Known, &aten::Conversion::Result::kind);
    specialisation.updates.push_back({static_cast<int>(aten::leaves_of(arguments.first(argument)).size()),
                                      static_cast<int>(result - known)});
  }
}

std::vector<Tensor> take_memory(OwnWeights& weights) {
  std::vector<Tensor> memory;
  for (auto& weight : weights)
    memory.push_back(weight ? std::exchange(weight->memory, without_data(weight->memory.type())) : Tensor());
  return memory;
}

}  // namespace

aten::Partitioned partition_safely(const aten::Program& program, const aten::PartitionOptions& options,
                                   const aten::Surroundings& surroundings) {
  return analyse([&] { return aten::partition_program(program, options, surroundings); });
}

CompiledSegments::CompiledSegments(aten::Partitioned partitioned, SegmentOptions options)
    : partitioned_(std::move(partitioned)),
      options_(std::move(options)),
      accelerator_(options_.client, take_memory(options_.own_weights), !options_.shares_weights,
                   options_.uses_device_memory) {
  options_.own_weights.resize(partitioned_.program.weights.size());
  const auto is_live = [&](int64_t index) { return !options_.own_weights[index]; };
  analyse([&] { aten::pass_weights(partitioned_.program, is_live); });
  for (const aten::Op* op : aten::segments_of(partitioned_.program)) {
    const auto source = [this, &region = op->regions[0],
                         &updates = options_.updates[op->attributes.index]](SegmentArguments arguments) {
      Specialisation specialisation = convert(region, arguments);
      add_updates(specialisation, arguments, updates);
      return specialisation;
    };
    records_.emplace_back(new Record{op->regions[0], {accelerator_, source}});
  }
}

std::optional<aten::Strided> CompiledSegments::own_weight(size_t index) const {
  std::optional<aten::Strided> weight = options_.own_weights[index];
  if (weight) weight->memory = accelerator_.weights().original(index);
  return weight;
}

std::vector<Datum> CompiledSegments::run(int64_t segment, SegmentArguments arguments, bool* has_written) {
  return records_.at(segment)->variants.run(arguments, has_written);
}

Specialisation CompiledSegments::specialise(int64_t segment, SegmentArguments arguments, bool compiles) {
  return records_.at(segment)->variants.specialise(arguments, compiles);
}

Specialisation CompiledSegments::convert(const aten::Region& region, SegmentArguments arguments,
                                         bool keeps_arithmetic) const {
  return analyse(
      [&] { return specialisation_of(region, arguments, options_.own_weights, keeps_arithmetic); });
}

void CompiledSegments::note_host_run(int64_t segment, const std::string& refusal) {
  const std::string cause = refusal.empty()
                                ? "a tensor is no plain array on its device, or a mode such as autocast is on"
                                : refusal;
  if (options_.requires_full_compilation) {
    fail(Code::FailedPrecondition, "require_full_compilation is set, but segment ", segment,
         " cannot run compiled for these arguments: ", cause);
  }
  Record& record = *records_.at(segment);
  {
    const std::lock_guard lock(mutex_);
    ++record.host_calls;
    if (record.failures.size() < kMostFailures && std::ranges::count(record.failures, cause) == 0)
      record.failures.push_back(cause);
    if (refusal.empty() || std::exchange(record.has_warned, true)) return;
  }
  const std::string message =
      cat("segment ", segment, " could not be compiled, and runs in PyTorch: ", cause);
  if (options_.warn) return options_.warn(message);
  std::fprintf(stderr, "ferrule: %s\n", message.c_str());
}

Report CompiledSegments::report() const {
  Report report = partitioned_.report;
  std::map<std::string, int64_t> seen_bytes;
  for (Report::Segment& entry : report.segments) {
    if (entry.index < 0 || entry.index >= std::ssize(records_)) continue;
    const Record& record = *records_[entry.index];
    const auto [input_bytes, output_bytes] = record.variants.describe(entry);
    for (const auto& [boundaries, bytes] :
         {std::pair(&entry.inputs, input_bytes), std::pair(&entry.outputs, output_bytes)}) {
      for (size_t i = 0; i < std::min(boundaries->size(), bytes.size()); ++i)
        seen_bytes[(*boundaries)[i].value] = bytes[i];
    }
    const std::lock_guard lock(mutex_);
    entry.host_calls = record.host_calls;
    entry.failures = record.failures;
  }
  for (Report::Segment& entry : report.segments) {
    for (auto* boundaries : {&entry.inputs, &entry.outputs}) {
      for (Report::Boundary& boundary : *boundaries) {
        const auto seen = seen_bytes.find(boundary.value);
        if (boundary.bytes < 0 && seen != seen_bytes.end()) boundary.bytes = seen->second;
      }
    }
  }
  return report;
}

}  // namespace ferrule::engine
