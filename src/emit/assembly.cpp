#include "emit/assembly.h"

#include <algorithm>

#include "base/pages.h"
#include "engine/in_place.h"
#include "engine/panels.h"
#include "stablehlo/write.h"

namespace ferrule::emit {
namespace {

using embedded::Source;

/// The weights that the drafts use, which are renumbered. Those with the same contents become one.
std::vector<Tensor> gather_weights(std::vector<Draft>& drafts, const engine::Backend& backend) {
  std::vector<Tensor> weights;
  std::map<int64_t, int64_t> numbers;
  for (Draft& draft : drafts) {
    for (int64_t& index : draft.sample.weights) {
      const auto [entry, is_new] = numbers.try_emplace(index);
      if (is_new) {
        Tensor weight = backend.weight(index);
        entry->second = std::ranges::find(weights, weight) - weights.begin();
        if (entry->second == std::ssize(weights)) weights.push_back(std::move(weight));
      }
      index = entry->second;
    }
  }
  return weights;
}

void add_variant(Draft draft, engine::WeightStore& store, int64_t panel_width, Assembly& assembly) {
  Sample& sample = draft.sample;
  embedded::Variant& variant = assembly.interface.variants.emplace_back(std::move(draft.variant));
  std::vector<Source>& parameters = variant.parameters;
  if (!variant.symbols.empty()) parameters.push_back({Source::Symbols});
  const int first_array = static_cast<int>(parameters.size());
  for (int64_t i = 0; i < std::ssize(sample.arguments) + std::ssize(assembly.interface.state); ++i)
    parameters.push_back({Source::Array, i});

  std::map<size_t, size_t> weights;
  for (const int64_t index : sample.weights) weights.emplace(parameters.size() + weights.size(), index);
  engine::take_stored_weights(sample.module, weights, store, panel_width);
  for (const int64_t index : sample.weights)
    parameters.push_back({Source::Weight, assembly.weights.add(store.stored(index))});
  for (int64_t i = 0; i < std::ssize(variant.constants); ++i) parameters.push_back({Source::Constant, i});

  std::vector<ir::Donation> updates;
  for (int result = static_cast<int>(sample.results.size()); const int64_t written : sample.writes)
    updates.push_back({first_array + static_cast<int>(written), result++});
  engine::update_in_place(sample.module, std::move(updates), sample.results.size() + sample.writes.size());
  variant.checks = std::move(sample.checks);
  assembly.programs.push_back(stablehlo::write(sample.module));
}

}  // namespace

Assembly assemble(Cover cover, const engine::Backend& backend, std::span<const Tensor> state,
                  int64_t panel_width) {
  const Sample& first = cover.drafts[0].sample;
  Assembly assembly{{.sizes = std::move(cover.sizes),
                     .arguments = first.arguments,
                     .results = first.results,
                     .writes = first.writes}};
  for (const Tensor& buffer : state)
    assembly.interface.state.push_back(
        {buffer.type(), is_all_zeros(buffer) ? -1 : assembly.weights.add(buffer)});
  engine::WeightStore store(gather_weights(cover.drafts, backend), /*is_sole_owner=*/false);
  for (Draft& draft : cover.drafts) add_variant(std::move(draft), store, panel_width, assembly);
  return assembly;
}

}  // namespace ferrule::emit
