#include "engine/variant_cache.h"

#include <algorithm>
#include <functional>
#include <optional>

#include "base/pages.h"
#include "client/device_memory.h"
#include "engine/general_form.h"
#include "engine/in_place.h"
#include "engine/panels.h"
#include "engine/segment_data.h"
#include "engine/stacks.h"
#include "stablehlo/write.h"

namespace ferrule::engine {
namespace {

using aten::Conversion;
using aten::Datum;

/// As Executable::run, but only numbers and the check come to the host.
std::vector<Tensor> run_in_device_memory(const Executable& executable, const Specialisation& specialisation,
                                         std::span<const Buffer* const> arguments) {
  Execution execution = executable.execute(arguments);
  execution.done.wait();
  std::vector<Tensor> tensors;
  for (const Conversion::Result& result : specialisation.results) {
    if (result.kind == Conversion::Result::Kind::Known) continue;
    Buffer& buffer = execution.results[tensors.size()];
    tensors.push_back(result.kind == Conversion::Result::Kind::Scalar
                          ? buffer.read()
                          : client::lend_device_memory(std::move(buffer)));
  }
  if (!specialisation.checks.empty()) tensors.push_back(execution.results.back().read());
  return tensors;
}

}  // namespace

struct VariantCache::Variant {
  Executable executable;
  /// Null where it serves one shape.
  std::unique_ptr<GeneralForm> general;
  /// By the parameters of a specialisation, whether it writes to the argument; empty if to none.
  std::vector<bool> writes;
};

/// How arguments of one shape are run.
struct VariantCache::Binding {
  VariantGuard guard;
  /// A refusal is kept like any binding, and has none of the rest.
  std::optional<Refusal> refusal;
  /// Without its program.
  Specialisation specialisation;
  std::shared_ptr<const Variant> variant;
  /// As `GeneralForm::extra_arguments` gives them.
  std::vector<Buffer> extras;
  /// For each parameter of the variant; null where the call gives the argument.
  std::vector<const Buffer*> buffers;
};

std::vector<Datum> VariantCache::run(SegmentArguments arguments) {
  const VariantKey key(arguments);
  std::optional<std::vector<Datum>> results = run(*binding_for(key, arguments), key);
  if (!results) results = run(*exact_binding_for(key, arguments), key);
  calls_.fetch_add(1, std::memory_order_relaxed);
  return std::move(results).value();
}

std::optional<std::vector<Datum>> VariantCache::run(const Binding& binding, const VariantKey& key) {
  if (binding.refusal) throw Refusal(*binding.refusal);
  const Specialisation& specialisation = binding.specialisation;
  const auto& [executable, general, writes] = *binding.variant;
  std::optional<GeneralForm::Room> room;
  if (general) room.emplace(*general);
  std::vector<const Buffer*> buffers = binding.buffers;
  std::vector<Buffer> lent;
  lent.reserve(key.leaves.size());
  for (size_t i = 0; i < specialisation.parameters.size(); ++i) {
    const Buffer*& buffer = buffers[general ? i + 1 : i];
    if (buffer) continue;
    const Datum& leaf = *key.leaves[specialisation.parameters[i].index];
    const Client& client = accelerator_.client();
    const Tensor array = room ? room->hold(i, array_of(leaf)) : array_of(leaf);
    buffer =
        &lent.emplace_back(!writes.empty() && writes[i] ? client::lend_writable_memory(client, array)
                           : accelerator_.has_arguments() && std::holds_alternative<aten::Strided>(leaf.value)
                               ? client::view_device_memory(client, array)
                               : client::lend_host_memory(client, array));
  }
  std::vector<Tensor> tensors = accelerator_.has_arguments()
                                    ? run_in_device_memory(executable, specialisation, buffers)
                                    : executable.run(buffers);
  for (; general && tensors.size() > specialisation.result_types.size(); tensors.pop_back()) {
    const bool is_in_doubt = tensors.back().bits(0) != 0;
    if (is_in_doubt) return std::nullopt;
  }
  if (const int64_t check = specialisation.checks.empty() ? 0 : tensors.back().integer(0); check != 0)
    throw Refusal(Code::InvalidArgument, specialisation.checks.at(check - 1));
  for (size_t i = 0; general && i < tensors.size(); ++i)
    tensors[i] = cropped(tensors[i], specialisation.result_types[i]);
  return gather_results(specialisation, std::move(tensors));
}

Specialisation VariantCache::specialise(SegmentArguments arguments, bool compiles) {
  if (compiles) return binding_for(VariantKey(arguments), arguments)->specialisation;
  Specialisation specialisation = source_(arguments);
  specialisation.text();
  return specialisation;
}

std::pair<Dims, Dims> VariantCache::describe(partition::Report::Segment& segment) const {
  segment.variants = compilations_;
  segment.compiled_calls = calls_;
  const std::lock_guard lock(mutex_);
  segment.why_not_general = why_not_general_;
  return latest_bytes_;
}

std::shared_ptr<const VariantCache::Binding> VariantCache::binding_for(const VariantKey& key,
                                                                       SegmentArguments arguments) {
  std::shared_ptr<const Binding> binding = find(key);
  if (!binding) binding = add(key, arguments);
  if (binding->refusal) throw Refusal(*binding->refusal);
  return binding;
}

std::shared_ptr<const VariantCache::Binding> VariantCache::exact_binding_for(const VariantKey& key,
                                                                             SegmentArguments arguments) {
  Specialisation specialisation = source_(arguments);
  Binding binding{{key, specialisation.leaves_read}, std::nullopt, std::move(specialisation)};
  const std::lock_guard turn(compiling_);
  if (auto found = find(key); found && !(found->variant && found->variant->general)) return found;
  compile(binding, nullptr);
  return keep(std::move(binding));
}

std::shared_ptr<const VariantCache::Binding> VariantCache::find(const VariantKey& key) {
  const std::lock_guard lock(mutex_);
  const auto found =
      std::ranges::find_if(bindings_, [&](const auto& binding) { return binding->guard.admits(key); });
  if (found == bindings_.end()) return nullptr;
  std::rotate(bindings_.begin(), found, found + 1);
  return bindings_.front();
}

std::shared_ptr<const VariantCache::Binding> VariantCache::add(const VariantKey& key,
                                                               SegmentArguments arguments) {
  Specialisation specialisation;
  try {
    specialisation = source_(arguments);
  } catch (const Refusal& refusal) {
    return keep({{key, key.numbers()}, refusal});
  }
  history_.note(arguments);
  {
    std::pair bytes(bytes_of_each(arguments), bytes_of_each(results_without_data(specialisation)));
    const std::lock_guard lock(mutex_);
    latest_bytes_.swap(bytes);
  }
  Binding binding{{key, specialisation.leaves_read}, std::nullopt, std::move(specialisation)};
  const int64_t compiled_before = compilations_;
  if (reuse(binding)) return keep(std::move(binding));
  const std::lock_guard turn(compiling_);
  if (auto found = find(key)) return found;
  if (compilations_ == compiled_before || !reuse(binding)) compile(binding, generalise(binding, arguments));
  return keep(std::move(binding));
}

bool VariantCache::reuse(Binding& binding) {
  Variants candidates;
  {
    const std::lock_guard lock(mutex_);
    std::ranges::copy_if(variants_, std::back_inserter(candidates),
                         [](const auto& variant) { return variant->general != nullptr; });
  }
  return std::ranges::any_of(candidates, [&](const auto& variant) { return bind(binding, variant); });
}

bool VariantCache::bind(Binding& binding, const std::shared_ptr<const Variant>& variant) {
  if (variant->general) {
    const ir::Module* program = nullptr;
    try {
      program = &binding.specialisation.graph();
    } catch (const Error& error) {
      // The plugin will say what it makes of the text.
      if (error.code() == Code::Internal) throw;
      return false;
    }
    const auto extras = analyse([&] { return variant->general->extra_arguments(*program); });
    if (!extras) return false;
    for (const Tensor& extra : *extras) binding.extras.push_back(accelerator_.client().upload(extra));
  }
  binding.variant = variant;
  return true;
}

std::shared_ptr<VariantCache::Variant> VariantCache::generalise(Binding& binding,
                                                                SegmentArguments arguments) {
  const SizeHistory::Samples samples = history_.take_samples(arguments, binding.specialisation.leaves_read);
  if (samples.earlier.empty()) return nullptr;
  try {
    if (!accelerator_.is_native())
      fail(Code::Unimplemented, "only Ferrule's code for processors has run-time sizes");
    auto general = std::make_unique<GeneralForm>(binding.specialisation.graph(), samples, source_);
    return make_variant(binding.specialisation, std::move(general));
  } catch (const Error& error) {
    if (error.code() == Code::Internal) throw;
    const std::lock_guard lock(mutex_);
    why_not_general_ = error.what();
    return nullptr;
  }
}

std::shared_ptr<VariantCache::Variant> VariantCache::make_variant(Specialisation& specialisation,
                                                                  std::unique_ptr<GeneralForm> general) {
  const auto is_weight = std::mem_fn(&Conversion::Parameter::is_weight);
  const bool is_adapted =
      general || (accelerator_.is_native() && (!specialisation.updates.empty() ||
                                               std::ranges::any_of(specialisation.parameters, is_weight)));
  if (!is_adapted) return std::make_shared<Variant>(accelerator_.client().compile(specialisation.text()));
  // The sizes come before the parameters of a specialisation.
  const int shift = general ? 1 : 0;
  std::vector<bool> writes;
  const std::string text = analyse([&] {
    ir::Module module = general ? general->take_module() : aten::flattened(specialisation.graph());
    const PanelLayouts wishes = wished_panels(module, accelerator_.panel_width());
    PanelLayouts layouts;
    for (size_t i = 0; i < specialisation.parameters.size(); ++i) {
      if (!is_weight(specialisation.parameters[i])) continue;
      const auto wish = wishes.find(i + shift);
      if (const auto layout = accelerator_.weights().settle(
              specialisation.parameters[i].index,
              wish == wishes.end() ? std::nullopt : std::optional(wish->second)))
        layouts[i + shift] = *layout;
    }
    if (!layouts.empty()) use_panels(module, layouts);
    std::vector<ir::Donation> updates = specialisation.updates;
    for (ir::Donation& update : updates) update.parameter += shift;
    const size_t first_flag = specialisation.result_types.size() - !specialisation.checks.empty();
    for (const ir::Donation& update : update_in_place(module, std::move(updates), first_flag)) {
      writes.resize(specialisation.parameters.size());
      writes[update.parameter - shift] = true;
    }
    return stablehlo::write(module);
  });
  // The heap keeps what a large program's graphs have left free, and the compiler's would come on top.
  constexpr size_t kLargeText = 1 << 20;
  if (text.size() > kLargeText) trim_heap();
  Executable executable = accelerator_.client().compile(text);
  if (text.size() > kLargeText) trim_heap();
  return std::make_shared<Variant>(std::move(executable), std::move(general), std::move(writes));
}

void VariantCache::compile(Binding& binding, std::shared_ptr<Variant> variant) {
  try {
    if (!variant) variant = make_variant(binding.specialisation, nullptr);
  } catch (const Error& error) {
    // Memory may be there the next time.
    if (error.code() == Code::ResourceExhausted) throw Refusal(error.code(), error.what());
    if (error.code() != Code::Unimplemented) throw;
    binding.refusal.emplace(error.code(), error.what());
    return;
  }
  {
    const std::lock_guard lock(mutex_);
    variants_.push_back(variant);
  }
  ++compilations_;
  ensure(bind(binding, variant), "a variant serves the sizes that it was made for");
}

std::shared_ptr<const VariantCache::Binding> VariantCache::keep(Binding binding) {
  binding.specialisation.stablehlo = {};
  binding.specialisation.module.reset();
  if (binding.variant) {
    for (const Buffer& extra : binding.extras) binding.buffers.push_back(&extra);
    std::vector<const Buffer*> own;
    for (const Conversion::Parameter& parameter : binding.specialisation.parameters)
      own.push_back(parameter.is_weight
                        ? &accelerator_.weights().buffer(parameter.index, accelerator_.client())
                        : nullptr);
    binding.buffers.insert(binding.buffers.begin() + !binding.extras.empty(), own.begin(), own.end());
  }
  auto kept = std::make_shared<const Binding>(std::move(binding));
  // Destroying these calls the plugin, which must come after the lock is released.
  std::vector<std::shared_ptr<const void>> dropped;
  const std::lock_guard lock(mutex_);
  bindings_.insert(bindings_.begin(), kept);
  const auto drop = [&](const std::shared_ptr<const Binding>& old) {
    dropped.push_back(old);
    return true;
  };
  if (variants_.size() > capacity_) {
    const auto last_use = [&](const std::shared_ptr<const Variant>& variant) {
      return std::ranges::find(bindings_, variant, &Binding::variant);
    };
    const auto oldest = std::ranges::max_element(variants_, {}, last_use);
    std::erase_if(bindings_, [&](const auto& old) { return old->variant == *oldest && drop(old); });
    dropped.push_back(*oldest);
    variants_.erase(oldest);
  }
  if (bindings_.size() > kMostShapes) {
    // A variant for one shape is found only through its binding.
    const auto oldest = std::ranges::find_if(bindings_.rbegin(), bindings_.rend(), [](const auto& old) {
      return !old->variant || old->variant->general;
    });
    drop(*oldest);
    bindings_.erase(std::next(oldest).base());
  }
  return kept;
}

}  // namespace ferrule::engine
