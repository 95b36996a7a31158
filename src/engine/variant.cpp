#include "engine/variant.h"

#include <algorithm>

#include "base/pages.h"
#include "engine/in_place.h"
#include "engine/panels.h"
#include "engine/segment_data.h"
#include "engine/stacks.h"
#include "stablehlo/write.h"

namespace ferrule::engine {
namespace {

using aten::Conversion;
using aten::Datum;

/// The graphs of a program with so much text leave over 10 MiB free in the heap.
constexpr size_t kLargeText = 400 << 10;

void* address_of(const Tensor& tensor) { return const_cast<std::byte*>(tensor.data()); }

}  // namespace

Variant::Variant(Accelerator& accelerator, Specialisation& specialisation,
                 std::unique_ptr<GeneralForm> general)
    : accelerator_(accelerator), parameters_(specialisation.parameters), general_(std::move(general)) {
  const Client& client = accelerator.client();
  const bool has_weights = std::ranges::any_of(parameters_, &Conversion::Parameter::is_weight);
  const bool is_adapted = (accelerator.native() && has_weights) ||
                          (accelerator.is_ferrule() && (general_ || !specialisation.updates.empty()));
  const std::string text =
      is_adapted ? analyse([&] { return adapted_text(specialisation); }) : specialisation.text();
  if (text.size() > kLargeText) trim_heap();
  executable_ = client.compile(text);
  if (text.size() > kLargeText) trim_heap();

  if (general_) weights_.push_back(nullptr);
  for (const auto [is_weight, index] : parameters_)
    weights_.push_back(is_weight ? &accelerator.weights().buffer(index, client) : nullptr);
  if (general_) weights_.resize(general_->parameters().size());
  if (accelerator.native()) direct_.emplace(client, executable_, weights_);
}

std::string Variant::adapted_text(Specialisation& specialisation) {
  ir::Module module = general_ ? general_->take_module() : aten::flattened(specialisation.graph());
  // The sizes come before the parameters of a specialisation.
  const int shift = general_ ? 1 : 0;
  std::map<size_t, size_t> weights;
  for (size_t i = 0; i < parameters_.size(); ++i) {
    if (parameters_[i].is_weight) weights[i + shift] = parameters_[i].index;
  }
  if (accelerator_.native())
    take_stored_weights(module, weights, accelerator_.weights(), accelerator_.native()->panel_width);

  updates_ = specialisation.updates;
  for (ir::Donation& update : updates_) update.parameter += shift;
  const size_t first_flag = specialisation.result_types.size() - !specialisation.checks.empty();
  updates_ = update_in_place(module, std::move(updates_), first_flag);
  for (ir::Donation& update : updates_) update.parameter -= shift;
  return stablehlo::write(module);
}

std::optional<std::vector<Tensor>> Variant::extra_arguments(Specialisation& specialisation) const {
  const auto is_same = [](const auto& a, const auto& b) {
    return a.is_weight == b.is_weight && a.index == b.index;
  };
  const auto is_wished = [&](const ir::Donation& own) {
    return std::ranges::any_of(specialisation.updates, [&](const ir::Donation& wished) {
      return own.parameter == wished.parameter && own.result == wished.result;
    });
  };
  if (!std::ranges::equal(parameters_, specialisation.parameters, is_same) ||
      !std::ranges::all_of(updates_, is_wished))
    return std::nullopt;
  const ir::Module* program = nullptr;
  try {
    program = &specialisation.graph();
  } catch (const Error& error) {
    // The plugin will say what it makes of the text.
    if (error.code() == Code::Internal) throw;
    return std::nullopt;
  }
  return analyse([&] { return general_->extra_arguments(*program); });
}

std::optional<std::vector<Tensor>> Variant::run(const Specialisation& specialisation,
                                                std::span<const Tensor> extras,
                                                std::span<const Datum* const> leaves,
                                                bool* has_written) const {
  if (updates_.empty()) has_written = nullptr;
  std::optional<GeneralForm::Room> room;
  if (general_ && direct_) room.emplace(*general_);
  std::vector<Tensor> tensors = direct_ ? run_directly(extras, leaves, room ? &*room : nullptr, has_written)
                                : accelerator_.is_gpu()
                                    ? run_on_gpu(specialisation, extras, leaves, has_written)
                                    : run_on_buffers(leaves);
  bool is_in_doubt = false;
  for (; general_ && tensors.size() > specialisation.result_types.size(); tensors.pop_back())
    is_in_doubt |= tensors.back().bits(0) != 0;
  const int64_t check = specialisation.checks.empty() ? 0 : tensors.back().integer(0);
  // The program has then left out its writes.
  if (has_written && (is_in_doubt || check != 0)) *has_written = false;
  if (is_in_doubt) return std::nullopt;
  if (check != 0) throw Refusal(Code::InvalidArgument, specialisation.checks.at(check - 1));
  for (size_t i = 0; general_ && i < tensors.size(); ++i) {
    if (tensors[i].type() != specialisation.result_types[i])
      tensors[i] = cropped(tensors[i], specialisation.result_types[i]);
  }
  return tensors;
}

std::vector<Tensor> Variant::run_directly(std::span<const Tensor> extras,
                                          std::span<const Datum* const> leaves, GeneralForm::Room* room,
                                          bool* has_written) const {
  std::vector<void*> addresses;
  addresses.reserve(leaves.size() + extras.size());
  if (general_) addresses.push_back(address_of(extras[0]));
  const auto array_at = [&](size_t position) -> const Tensor* {
    const auto* tensor = std::get_if<aten::Strided>(&leaves[parameters_[position].index]->value);
    return !tensor ? nullptr : room ? room->hold(position, &tensor->memory) : &tensor->memory;
  };
  std::vector<const Tensor*> arrays(updates_.empty() ? 0 : parameters_.size());
  for (size_t i = 0; i < parameters_.size(); ++i) {
    if (parameters_[i].is_weight) continue;
    const Tensor* array = array_at(i);
    addresses.push_back(address_of(array ? *array : array_of(*leaves[parameters_[i].index])));
    if (!arrays.empty()) arrays[i] = array;
  }
  for (size_t i = 1; i < extras.size(); ++i) addresses.push_back(address_of(extras[i]));

  std::vector<std::optional<Tensor>> made = direct_->run(addresses, has_written);
  for (const auto [parameter, result] : updates_) {
    if (!made[result]) made[result] = *arrays[parameter];
  }
  std::vector<Tensor> tensors;
  tensors.reserve(made.size());
  for (std::optional<Tensor>& tensor : made) tensors.push_back(std::move(tensor).value());
  return tensors;
}

std::vector<Tensor> Variant::run_on_buffers(std::span<const Datum* const> leaves) const {
  std::vector<const Buffer*> buffers = weights_;
  std::vector<Buffer> lent;
  lent.reserve(leaves.size());
  for (size_t i = 0; i < parameters_.size(); ++i) {
    if (!parameters_[i].is_weight)
      buffers[i] = &lent.emplace_back(accelerator_.client().upload(array_of(*leaves[parameters_[i].index])));
  }
  return executable_.run(buffers);
}

}  // namespace ferrule::engine
