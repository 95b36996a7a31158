#include "engine/variant_key.h"

#include <algorithm>

#include "base/hash.h"
#include "engine/segment_data.h"

namespace ferrule::engine {
namespace {

using aten::Datum;

/// Empty for a tensor without data.
std::string_view value_of(const Datum& leaf) {
  const Tensor array = array_of(leaf);
  return {reinterpret_cast<const char*>(array.data()),
          has_data(array) ? static_cast<size_t>(array.type().bytes()) : 0};
}

void add(VariantKey& key, const Datum& datum) {
  Dims& form = key.form;
  form.push_back(static_cast<int64_t>(datum.value.index()));
  if (const auto* tensor = std::get_if<aten::Strided>(&datum.value)) {
    const Type& type = tensor->memory.type();
    form.insert(form.end(), {static_cast<int64_t>(type.element), tensor->is_whole, type.rank()});
    form.insert(form.end(), type.dims.begin(), type.dims.end());
    form.insert(form.end(), tensor->order.begin(), tensor->order.end());
    form.push_back(std::ssize(tensor->outline));
    form.insert(form.end(), tensor->outline.begin(), tensor->outline.end());
    key.leaves.push_back(&datum);
  } else if (const auto* list = std::get_if<Datum::List>(&datum.value)) {
    form.push_back(std::ssize(*list));
    for (const Datum& item : *list) add(key, item);
  } else if (const auto* text = std::get_if<std::string>(&datum.value)) {
    form.push_back(std::ssize(*text));
    form.insert(form.end(), text->begin(), text->end());
  } else if (!std::holds_alternative<std::monostate>(datum.value)) {
    key.leaves.push_back(&datum);
  }
}

}  // namespace

VariantKey::VariantKey(SegmentArguments arguments) {
  form.reserve(16 * arguments.size());
  leaves.reserve(arguments.size());
  for (const Datum& argument : arguments) add(*this, argument);
  hash = hash_bytes(form.data(), form.size() * sizeof(int64_t));
}

Dims VariantKey::numbers() const {
  Dims positions = sequence(0, std::ssize(leaves));
  std::erase_if(positions,
                [&](int64_t i) { return std::holds_alternative<aten::Strided>(leaves[i]->value); });
  return positions;
}

VariantGuard::VariantGuard(const VariantKey& key, const Dims& leaves_read)
    : hash_(key.hash), form_(key.form) {
  for (int64_t leaf : leaves_read) values_.emplace_back(leaf, value_of(*key.leaves[leaf]));
}

bool VariantGuard::admits(const VariantKey& key) const {
  return key.hash == hash_ && key.form == form_ && std::ranges::all_of(values_, [&](const auto& value) {
           return value_of(*key.leaves[value.first]) == value.second;
         });
}

}  // namespace ferrule::engine
