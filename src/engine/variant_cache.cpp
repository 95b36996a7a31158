#include "engine/variant_cache.h"

#include <algorithm>
#include <optional>

#include "client/device_memory.h"
#include "engine/segment_data.h"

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

Buffer lend(Accelerator& accelerator, const Datum& leaf) {
  const auto* tensor = std::get_if<aten::Strided>(&leaf.value);
  if (!tensor) return client::lend_host_memory(accelerator.client(), array_of(leaf));
  return accelerator.has_arguments() ? client::view_device_memory(accelerator.client(), tensor->memory)
                                     : client::lend_host_memory(accelerator.client(), tensor->memory);
}

}  // namespace

struct VariantCache::Variant {
  VariantGuard guard;
  /// A refusal is kept like any variant, and has none of the rest.
  std::optional<Refusal> refusal;
  /// Without its text.
  Specialisation specialisation;
  Executable executable;
  /// For each parameter; null unless it is a weight.
  std::vector<const Buffer*> weights;
};

std::vector<Datum> VariantCache::run(SegmentArguments arguments) {
  const VariantKey key(arguments);
  const std::shared_ptr<const Variant> variant = variant_for(key, arguments);
  const Specialisation& specialisation = variant->specialisation;
  std::vector<const Buffer*> buffers = variant->weights;
  std::vector<Buffer> lent;
  lent.reserve(key.leaves.size());
  for (size_t i = 0; i < buffers.size(); ++i) {
    if (!buffers[i])
      buffers[i] = &lent.emplace_back(lend(accelerator_, *key.leaves[specialisation.parameters[i].index]));
  }
  std::vector<Tensor> tensors = accelerator_.has_arguments()
                                    ? run_in_device_memory(variant->executable, specialisation, buffers)
                                    : variant->executable.run(buffers);
  if (const int64_t check = specialisation.checks.empty() ? 0 : tensors.back().integer(0); check != 0)
    throw Refusal(Code::InvalidArgument, specialisation.checks.at(check - 1));
  calls_.fetch_add(1, std::memory_order_relaxed);
  return gather_results(specialisation, std::move(tensors));
}

Specialisation VariantCache::specialise(SegmentArguments arguments, bool compiles) {
  return compiles ? variant_for(VariantKey(arguments), arguments)->specialisation : source_(arguments);
}

std::shared_ptr<const VariantCache::Variant> VariantCache::variant_for(const VariantKey& key,
                                                                       SegmentArguments arguments) {
  std::shared_ptr<const Variant> variant = find(key);
  if (!variant) variant = add(key, arguments);
  if (variant->refusal) throw Refusal(*variant->refusal);
  return variant;
}

std::shared_ptr<const VariantCache::Variant> VariantCache::find(const VariantKey& key) {
  const std::lock_guard lock(mutex_);
  const auto found =
      std::ranges::find_if(variants_, [&](const auto& variant) { return variant->guard.admits(key); });
  if (found == variants_.end()) return nullptr;
  std::rotate(variants_.begin(), found, found + 1);
  return variants_.front();
}

std::shared_ptr<const VariantCache::Variant> VariantCache::add(const VariantKey& key,
                                                               SegmentArguments arguments) {
  const std::lock_guard turn(compiling_);
  if (auto variant = find(key)) return variant;
  auto variant = std::make_shared<const Variant>(compile(key, arguments));
  // Destroying it calls the plugin, which must come after the lock is released.
  std::shared_ptr<const Variant> dropped;
  const std::lock_guard lock(mutex_);
  variants_.insert(variants_.begin(), variant);
  if (variants_.size() > capacity_) {
    dropped = std::move(variants_.back());
    variants_.pop_back();
  }
  return variant;
}

VariantCache::Variant VariantCache::compile(const VariantKey& key, SegmentArguments arguments) {
  Specialisation specialisation;
  try {
    specialisation = source_(arguments);
  } catch (const Refusal& refusal) {
    return {{key, key.numbers()}, refusal};
  }
  const std::string text = std::exchange(specialisation.stablehlo, {});
  Variant variant{{key, specialisation.leaves_read}, std::nullopt, std::move(specialisation)};
  const Client& client = accelerator_.client();
  try {
    variant.executable = client.compile(text);
  } catch (const Error& error) {
    // Memory may be there the next time.
    if (error.code() == Code::ResourceExhausted) throw Refusal(error.code(), error.what());
    if (error.code() != Code::Unimplemented) throw;
    return {std::move(variant.guard), Refusal(error.code(), error.what())};
  }
  for (const Conversion::Parameter& parameter : variant.specialisation.parameters)
    variant.weights.push_back(parameter.is_weight ? &accelerator_.weight(parameter.index) : nullptr);
  ++compilations_;
  return variant;
}

}  // namespace ferrule::engine
