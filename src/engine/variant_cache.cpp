#include "engine/variant_cache.h"

#include <algorithm>
#include <optional>

#include "engine/segment_data.h"
#include "engine/variant.h"

namespace ferrule::engine {

using aten::Datum;

/// How arguments of one shape are run.
struct VariantCache::Binding {
  VariantGuard guard;
  /// A refusal is kept like any binding, and has none of the rest.
  std::optional<Refusal> refusal;
  /// Without its program.
  Specialisation specialisation;
  std::shared_ptr<const Variant> variant;
  /// As `Variant::extra_arguments` gives them.
  std::vector<Tensor> extras;
};

std::vector<Datum> VariantCache::run(SegmentArguments arguments, bool* has_written) {
  const VariantKey key(arguments);
  // A general variant that has doubts leaves the call to code for the exact shape, which has none.
  for (auto binding = binding_for(key, arguments);; binding = exact_binding_for(key, arguments)) {
    if (binding->refusal) throw Refusal(*binding->refusal);
    if (auto tensors =
            binding->variant->run(binding->specialisation, binding->extras, key.leaves, has_written)) {
      calls_.fetch_add(1, std::memory_order_relaxed);
      return gather_results(binding->specialisation, std::move(*tensors));
    }
  }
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
  if (auto found = find(key); found && !(found->variant && found->variant->is_general())) return found;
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
  // A step of generation. Code for one row reads narrow weights as they lie, which a GPU's libraries cannot.
  const bool wants_own_code = history_.are_units(arguments) && accelerator_.is_gpu();
  if (!wants_own_code && reuse(binding)) return keep(std::move(binding));
  const std::lock_guard turn(compiling_);
  if (auto found = find(key)) return found;
  if (wants_own_code) {
    compile(binding, nullptr);
  } else if (compilations_ == compiled_before || !reuse(binding)) {
    compile(binding, generalise(binding, arguments));
  }
  return keep(std::move(binding));
}

bool VariantCache::reuse(Binding& binding) {
  Variants candidates;
  {
    const std::lock_guard lock(mutex_);
    std::ranges::copy_if(variants_, std::back_inserter(candidates),
                         [](const auto& variant) { return variant->is_general(); });
  }
  return std::ranges::any_of(candidates, [&](const auto& variant) { return bind(binding, variant); });
}

bool VariantCache::bind(Binding& binding, const std::shared_ptr<const Variant>& variant) {
  if (variant->is_general()) {
    std::optional<std::vector<Tensor>> extras = variant->extra_arguments(binding.specialisation);
    if (!extras) return false;
    binding.extras = std::move(*extras);
  }
  binding.variant = variant;
  return true;
}

std::shared_ptr<Variant> VariantCache::generalise(Binding& binding, SegmentArguments arguments) {
  const SizeHistory::Samples samples = history_.take_samples(arguments, binding.specialisation.leaves_read);
  if (samples.earlier.empty()) return nullptr;
  try {
    if (!accelerator_.is_ferrule()) fail(Code::Unimplemented, "only Ferrule's own plugin has run-time sizes");
    auto general =
        std::make_unique<GeneralForm>(binding.specialisation.graph(), samples, source_,
                                      accelerator_.is_gpu() ? sizes::Device::Gpu : sizes::Device::Processor);
    return std::make_shared<Variant>(accelerator_, binding.specialisation, std::move(general));
  } catch (const Error& error) {
    if (error.code() == Code::Internal) throw;
    const std::lock_guard lock(mutex_);
    why_not_general_ = error.what();
    return nullptr;
  }
}

void VariantCache::compile(Binding& binding, std::shared_ptr<Variant> variant) {
  try {
    if (!variant) variant = std::make_shared<Variant>(accelerator_, binding.specialisation, nullptr);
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
  // Assigning an empty string would keep the memory.
  std::string().swap(binding.specialisation.stablehlo);
  binding.specialisation.module.reset();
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
      return !old->variant || old->variant->is_general();
    });
    drop(*oldest);
    bindings_.erase(std::next(oldest).base());
  }
  return kept;
}

}  // namespace ferrule::engine
