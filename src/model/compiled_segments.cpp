// A warm call takes one short lock, to find its variant. Compiling takes another, so it holds up only the
// calls of the same segment that must compile too. Locks are taken in the order: compiling, variants or
// weights.
#include "model/compiled_segments.h"

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <map>
#include <mutex>
#include <shared_mutex>
#include <utility>

#include "aten/query.h"
#include "model/segment_data.h"
#include "model/segment_key.h"
#include "stablehlo/write.h"

namespace ferrule::model {
namespace {

using aten::Conversion;
using aten::Datum;
using aten::Strided;
using partition::Report;
using Data = std::span<const Datum>;

/// How many kinds of arguments a segment remembers that it cannot be compiled for, and how many causes it
/// reports.
constexpr size_t kMostRefusals = 64;
constexpr size_t kMostFailures = 8;

struct Compiled {
  Executable executable;
  /// Without its module.
  Conversion conversion;
};

/// What a call needs, and keeps alive while it runs.
struct Bound {
  std::shared_ptr<const Compiled> compiled;
  /// For each parameter; null unless it is a weight.
  std::vector<std::shared_ptr<const Buffer>> weights;
};

struct Variant {
  Guard guard;
  std::shared_ptr<const Compiled> compiled;
  /// Null until the first call, and again once a weight has new data.
  std::shared_ptr<const Bound> bound;
  uint64_t last_used = 0;
};

struct Segment {
  const aten::Op* op = nullptr;
  Dims weights;
  std::atomic<int64_t> compiled_calls = 0;
  std::atomic<int64_t> host_calls = 0;

  std::mutex compiling;
  std::vector<Guard> refusals;
  bool has_warned = false;

  /// Guards the rest. `variants` gains and loses items only while `compiling` is held too.
  mutable std::mutex mutex;
  std::vector<Variant> variants;
  uint64_t clock = 0;
  int64_t specialisations = 0;
  std::vector<std::string> failures;
  /// As of the latest specialisation.
  Dims input_bytes;
  Dims output_bytes;

  Variant* find(const Key& key) {
    const auto found =
        std::ranges::find_if(variants, [&](const Variant& variant) { return variant.guard.admits(key); });
    return found == variants.end() ? nullptr : &*found;
  }

  void note_failure(const std::string& cause) {
    const std::lock_guard lock(mutex);
    if (failures.size() < kMostFailures && std::ranges::find(failures, cause) == failures.end())
      failures.push_back(cause);
  }
};

std::string describe(const aten::Declined& declined) {
  return cat(declined.op, declined.location ? " at " + *declined.location : "", ": ", declined.reason);
}

/// The arguments fail one of the model's own checks, which is no failure to compile.
struct ModelRaises : Error {
  using Error::Error;
};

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
  if (!raise) fail(Code::Unimplemented, describe(declined));
  throw ModelRaises(Code::InvalidArgument,
                    cat("the model raises an exception for these arguments",
                        raise->location ? " at " + *raise->location : "",
                        declined.op == "prim::RaiseException" ? ": " + declined.reason : ""));
}

}  // namespace

class CompiledSegments::State {
 public:
  State(std::shared_ptr<const aten::Partitioned> partitioned, Client client, SegmentOptions options)
      : partitioned_(std::move(partitioned)),
        client_(std::move(client)),
        options_(std::move(options)),
        weights_(partitioned_->program.weights.size()),
        slots_(weights_.size()) {
    const std::vector<const aten::Op*> ops = aten::segments_of(partitioned_->program);
    segments_ = std::vector<Segment>(ops.size());
    for (size_t i = 0; i < ops.size(); ++i) {
      Segment& segment = segments_[i];
      segment.op = ops[i];
      segment.weights = aten::weights_of(ops[i]->regions[0]);
      for (int64_t weight : segment.weights) slots_[weight].users.push_back(&segment);
    }
  }

  void set_weight(int64_t index, Strided data) {
    if (index < 0 || index >= std::ssize(slots_))
      fail(Code::InvalidArgument, "the program has no weight ", index);
    WeightSlot& slot = slots_[index];
    bool keeps_form = false;
    {
      const std::lock_guard lock(weights_mutex_);
      const Strided& old = weights_[index];
      keeps_form = slot.is_set && old.memory.type() == data.memory.type() && old.order == data.order &&
                   old.is_whole == data.is_whole;
      weights_[index] = std::move(data);
      slot.is_set = true;
      slot.buffer = nullptr;
    }
    for (Segment* segment : slot.users) {
      const std::lock_guard compiling(segment->compiling);
      const std::lock_guard lock(segment->mutex);
      for (Variant& variant : segment->variants) variant.bound = nullptr;
      if (keeps_form) continue;
      segment->variants.clear();
      segment->refusals.clear();
    }
  }

  std::optional<std::vector<Datum>> run(int64_t index, Data arguments) {
    Segment& segment = find_segment(index, arguments);
    const Key key(arguments);
    std::shared_ptr<const Bound> bound;
    {
      const std::lock_guard lock(segment.mutex);
      if (Variant* variant = segment.find(key)) {
        variant->last_used = ++segment.clock;
        bound = variant->bound;
      }
    }
    if (!bound) bound = prepare(segment, key, arguments);
    std::optional<std::vector<Datum>> results = bound ? execute(segment, *bound, key) : std::nullopt;
    (results ? segment.compiled_calls : segment.host_calls).fetch_add(1, std::memory_order_relaxed);
    return results;
  }

  Specialisation specialise(int64_t index, Data arguments, bool compile) {
    Segment& segment = find_segment(index, arguments);
    const std::lock_guard compiling(segment.compiling);
    Conversion conversion = convert(segment, arguments);
    Specialisation specialisation{stablehlo::write(conversion.module), results_without_data(conversion)};
    specialisation.has_unknown_numbers = std::ranges::any_of(
        conversion.results,
        [](const Conversion::Result& result) { return result.kind == Conversion::Result::Kind::Scalar; });
    const Key key(arguments);
    if (compile && !segment.find(key))
      add_variant(segment, key, std::move(conversion), specialisation.stablehlo);
    return specialisation;
  }

  Report report() const {
    Report report = partitioned_->report;
    std::map<std::string, int64_t> seen_bytes;
    const auto note_bytes = [&](const std::vector<Report::Boundary>& boundaries, const Dims& bytes) {
      for (size_t i = 0; i < std::min(boundaries.size(), bytes.size()); ++i)
        seen_bytes[boundaries[i].value] = bytes[i];
    };
    for (Report::Segment& entry : report.segments) {
      if (entry.index < 0 || entry.index >= std::ssize(segments_)) continue;
      const Segment& segment = segments_[entry.index];
      const std::lock_guard lock(segment.mutex);
      entry.variants = segment.specialisations;
      entry.compiled_calls = segment.compiled_calls;
      entry.host_calls = segment.host_calls;
      entry.failures = segment.failures;
      note_bytes(entry.inputs, segment.input_bytes);
      note_bytes(entry.outputs, segment.output_bytes);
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

 private:
  struct WeightSlot {
    bool is_set = false;
    /// Made on first use. All variants of all segments share it, so the plugin packs the weight once.
    std::shared_ptr<const Buffer> buffer;
    std::vector<Segment*> users;
  };

  Segment& find_segment(int64_t index, Data arguments) {
    if (index < 0 || index >= std::ssize(segments_))
      fail(Code::InvalidArgument, "the program has no segment ", index);
    if (const size_t expected = segments_[index].op->operands.size(); arguments.size() != expected)
      fail(Code::InvalidArgument, "segment ", index, " takes ", expected, " arguments, but was given ",
           arguments.size());
    return segments_[index];
  }

  /// The slow path. Null where the host must run the segment.
  std::shared_ptr<const Bound> prepare(Segment& segment, const Key& key, Data arguments) {
    std::unique_lock compiling(segment.compiling);
    Variant* variant = segment.find(key);
    if (!variant && options_.has_host) {
      if (std::ranges::any_of(segment.refusals, [&](const Guard& guard) { return guard.admits(key); }))
        return nullptr;
      if (segment.variants.size() >= options_.most_variants || segment.refusals.size() >= kMostRefusals) {
        segment.note_failure(
            cat("it has met more than ", options_.most_variants, " combinations of shapes and numbers"));
        return nullptr;
      }
    }
    try {
      if (!variant) {
        Conversion conversion = convert(segment, arguments);
        const std::string text = stablehlo::write(conversion.module);
        variant = &add_variant(segment, key, std::move(conversion), text);
      }
    } catch (const std::exception& error) {
      segment.note_failure(error.what());
      if (!options_.has_host) throw;
      segment.refusals.emplace_back(key, sequence(0, std::ssize(key.leaves)));
      if (dynamic_cast<const ModelRaises*>(&error) || std::exchange(segment.has_warned, true)) return nullptr;
      compiling.unlock();
      warn(cat("segment ", segment.op->attributes.index,
               " could not be compiled, and runs in PyTorch: ", error.what()));
      return nullptr;
    }
    std::shared_ptr<const Bound> bound = variant->bound ? variant->bound : bind(variant->compiled);
    const std::lock_guard lock(segment.mutex);
    return variant->bound = std::move(bound);
  }

  void warn(const std::string& message) const {
    if (options_.warn) return options_.warn(message);
    std::fprintf(stderr, "ferrule: %s\n", message.c_str());
  }

  Conversion convert(Segment& segment, Data arguments) {
    std::shared_lock weights_lock(weights_mutex_);
    for (int64_t weight : segment.weights) {
      if (!slots_[weight].is_set)
        fail(Code::FailedPrecondition, "the weight ", partitioned_->program.weights[weight].name,
             " has no data");
    }
    auto converted = aten::convert(segment.op->regions[0], arguments, weights_);
    weights_lock.unlock();
    const std::lock_guard lock(segment.mutex);
    segment.input_bytes = bytes_of_each(arguments);
    if (const auto* declined = std::get_if<aten::Declined>(&converted))
      refuse(segment.op->regions[0], *declined);
    segment.output_bytes = bytes_of_each(results_without_data(std::get<Conversion>(converted)));
    return std::get<Conversion>(std::move(converted));
  }

  Variant& add_variant(Segment& segment, const Key& key, Conversion conversion, const std::string& text) {
    Guard guard(key, conversion.numbers_read);
    conversion.module = {};
    auto compiled = std::make_shared<const Compiled>(Compiled{client_.compile(text), std::move(conversion)});
    const std::lock_guard lock(segment.mutex);
    std::vector<Variant>& variants = segment.variants;
    if (!variants.empty() && variants.size() >= options_.most_variants)
      variants.erase(std::ranges::min_element(variants, {}, &Variant::last_used));
    ++segment.specialisations;
    return variants.emplace_back(Variant{std::move(guard), std::move(compiled), nullptr, ++segment.clock});
  }

  std::shared_ptr<const Bound> bind(const std::shared_ptr<const Compiled>& compiled) {
    Bound bound{compiled};
    const std::lock_guard lock(weights_mutex_);
    for (const Conversion::Parameter& parameter : compiled->conversion.parameters) {
      std::shared_ptr<const Buffer>& buffer = bound.weights.emplace_back();
      if (!parameter.is_weight) continue;
      WeightSlot& slot = slots_[parameter.index];
      if (!slot.buffer)
        slot.buffer = std::make_shared<const Buffer>(client_.upload(weights_[parameter.index].memory));
      buffer = slot.buffer;
    }
    return std::make_shared<const Bound>(std::move(bound));
  }

  std::optional<std::vector<Datum>> execute(Segment& segment, const Bound& bound, const Key& key) const {
    const auto& [executable, conversion] = *bound.compiled;
    const size_t count = conversion.parameters.size();
    std::vector<Buffer> uploads;
    uploads.reserve(count);
    std::vector<const Buffer*> buffers(count);
    for (size_t i = 0; i < count; ++i) {
      buffers[i] = bound.weights[i]
                       ? bound.weights[i].get()
                       : &uploads.emplace_back(upload(client_, *key.leaves[conversion.parameters[i].index],
                                                      options_.uses_device_memory));
    }
    std::vector<Tensor> tensors = options_.uses_device_memory
                                      ? run_in_device_memory(executable, conversion, buffers)
                                      : executable.run(buffers);
    if (const int64_t check = conversion.checks.empty() ? 0 : tensors.back().integer(0); check != 0) {
      const std::string cause = describe(conversion.checks.at(check - 1));
      if (!options_.has_host) fail(Code::InvalidArgument, cause);
      segment.note_failure(cause);
      return std::nullopt;
    }
    return gather_results(conversion, std::move(tensors));
  }

  const std::shared_ptr<const aten::Partitioned> partitioned_;
  const Client client_;
  const SegmentOptions options_;
  std::vector<Segment> segments_;
  std::shared_mutex weights_mutex_;
  std::vector<Strided> weights_;
  std::vector<WeightSlot> slots_;
};

CompiledSegments::CompiledSegments(std::shared_ptr<const aten::Partitioned> partitioned, Client client,
                                   SegmentOptions options)
    : state_(std::make_unique<State>(std::move(partitioned), std::move(client), std::move(options))) {}

CompiledSegments::~CompiledSegments() = default;

void CompiledSegments::set_weight(int64_t index, Strided data) { state_->set_weight(index, std::move(data)); }

std::optional<std::vector<Datum>> CompiledSegments::run(int64_t segment, Data arguments) {
  return state_->run(segment, arguments);
}

CompiledSegments::Specialisation CompiledSegments::specialise(int64_t segment, Data arguments, bool compile) {
  return state_->specialise(segment, arguments, compile);
}

Report CompiledSegments::report() const { return state_->report(); }

}  // namespace ferrule::model
