// A warm call takes one short lock, to find its variant. Compiling takes another, so it holds up only the
// calls of the same segment that must compile too. Locks are taken in the order: compiling, variants or
// weights.
#include "model/compiled_segments.h"

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstdio>
#include <map>
#include <mutex>
#include <shared_mutex>
#include <utility>

#include "client/device_memory.h"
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

int64_t bits_of(const Datum& number) {
  if (const auto* real = std::get_if<double>(&number.value)) return std::bit_cast<int64_t>(*real);
  if (const auto* flag = std::get_if<bool>(&number.value)) return *flag;
  const auto* integer = std::get_if<int64_t>(&number.value);
  return integer ? *integer : 0;
}

/// The arguments of one call, as variants are told apart.
struct Key {
  explicit Key(Data arguments) {
    form.reserve(16 * arguments.size());
    leaves.reserve(arguments.size());
    for (const Datum& argument : arguments) add(argument);
  }

  void add(const Datum& datum) {
    form.push_back(static_cast<int64_t>(datum.value.index()));
    if (const auto* tensor = std::get_if<Strided>(&datum.value)) {
      const Type& type = tensor->memory.type();
      form.insert(form.end(), {static_cast<int64_t>(type.element), tensor->is_whole, type.rank()});
      form.insert(form.end(), type.dims.begin(), type.dims.end());
      form.insert(form.end(), tensor->order.begin(), tensor->order.end());
      leaves.push_back(&datum);
    } else if (const auto* list = std::get_if<Datum::List>(&datum.value)) {
      form.push_back(std::ssize(*list));
      for (const Datum& item : *list) add(item);
    } else if (const auto* text = std::get_if<std::string>(&datum.value)) {
      form.push_back(std::ssize(*text));
      form.insert(form.end(), text->begin(), text->end());
    } else if (!std::holds_alternative<std::monostate>(datum.value)) {
      leaves.push_back(&datum);
    }
  }

  /// All but the values of numbers.
  Dims form;
  /// As `aten::leaves_of` gives them.
  std::vector<const Datum*> leaves;
};

/// The arguments that a variant serves.
class Guard {
 public:
  Guard(const Key& key, const Dims& leaves_read) : form_(key.form) {
    for (int64_t leaf : leaves_read) numbers_.emplace_back(leaf, bits_of(*key.leaves[leaf]));
  }

  bool admits(const Key& key) const {
    return key.form == form_ && std::ranges::all_of(numbers_, [&](const auto& number) {
             return bits_of(*key.leaves[number.first]) == number.second;
           });
  }

 private:
  Dims form_;
  std::vector<std::pair<int64_t, int64_t>> numbers_;
};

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

int64_t bytes_of(const Datum& datum) {
  if (const auto* tensor = std::get_if<Strided>(&datum.value)) return tensor->memory.type().bytes();
  if (const auto* text = std::get_if<std::string>(&datum.value)) return std::ssize(*text);
  if (const auto* list = std::get_if<Datum::List>(&datum.value)) {
    int64_t bytes = 0;
    for (const Datum& item : *list) bytes += bytes_of(item);
    return bytes;
  }
  return std::holds_alternative<std::monostate>(datum.value) ? 0
         : std::holds_alternative<bool>(datum.value)         ? 1
                                                             : 8;
}

Dims bytes_of_each(Data data) {
  Dims bytes;
  for (const Datum& datum : data) bytes.push_back(bytes_of(datum));
  return bytes;
}

Buffer upload(const Client& client, const Datum& leaf, bool uses_device_memory) {
  if (const auto* tensor = std::get_if<Strided>(&leaf.value))
    return uses_device_memory ? client::view_device_memory(client, tensor->memory)
                              : client.upload(tensor->memory);
  if (const auto* flag = std::get_if<bool>(&leaf.value)) return client.upload({ElementType::Bool}, flag);
  if (const auto* real = std::get_if<double>(&leaf.value)) return client.upload({ElementType::F64}, real);
  return client.upload({ElementType::I64}, &std::get<int64_t>(leaf.value));
}

Datum number_in(const Tensor& scalar) {
  const ElementType element = scalar.type().element;
  const uint64_t bits = scalar.bits(0);
  if (element == ElementType::Bool) return {bits != 0};
  return element == ElementType::F64 ? Datum{std::bit_cast<double>(bits)} : Datum{static_cast<int64_t>(bits)};
}

std::vector<Datum> gather_results(const Conversion& conversion, std::vector<Tensor> tensors) {
  using enum Conversion::Result::Kind;
  std::vector<Datum> results;
  results.reserve(conversion.results.size());
  auto next = tensors.begin();
  for (const Conversion::Result& result : conversion.results) {
    if (result.kind == Known) results.push_back(result.known);
    if (result.kind == Scalar) results.push_back(number_in(*next++));
    if (result.kind == Tensor) results.push_back({Strided{std::move(*next++), result.order, true}});
  }
  return results;
}

/// As Executable::run, but only numbers and the check come to the host.
std::vector<Tensor> run_in_device_memory(const Compiled& compiled, std::span<const Buffer* const> arguments) {
  using Kind = Conversion::Result::Kind;
  Execution execution = compiled.executable.execute(arguments);
  execution.done.wait();
  std::vector<Tensor> tensors;
  for (const Conversion::Result& result : compiled.conversion.results) {
    if (result.kind == Kind::Known) continue;
    Buffer& buffer = execution.results[tensors.size()];
    tensors.push_back(result.kind == Kind::Scalar ? buffer.read()
                                                  : client::lend_device_memory(std::move(buffer)));
  }
  if (!compiled.conversion.checks.empty()) tensors.push_back(execution.results.back().read());
  return tensors;
}

std::vector<Datum> results_without_data(const Conversion& conversion) {
  const ir::Region& body = conversion.module.function("main").body;
  std::vector<Tensor> tensors;
  for (Type& type : body.types(body.results())) tensors.push_back(without_data(std::move(type)));
  return gather_results(conversion, std::move(tensors));
}

void collect_weights(const aten::Region& region, Dims& weights) {
  for (const aten::Op& op : region.ops()) {
    if (op.opcode == aten::Opcode::Weight) weights.push_back(op.attributes.index);
    for (const aten::Region& nested : op.regions) collect_weights(nested, weights);
  }
}

}  // namespace

Tensor without_data(Type type) {
  static constexpr uint64_t kZero[2] = {};
  return Tensor::view(std::move(type), kZero);
}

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
      collect_weights(ops[i]->regions[0], segment.weights);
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
    const Conversion& conversion = bound.compiled->conversion;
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
    std::vector<Tensor> tensors = options_.uses_device_memory ? run_in_device_memory(*bound.compiled, buffers)
                                                              : bound.compiled->executable.run(buffers);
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
