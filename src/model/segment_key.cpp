#include "model/segment_key.h"

#include <algorithm>
#include <bit>

namespace ferrule::model {
namespace {

using aten::Datum;

int64_t bits_of(const Datum& number) {
  if (const auto* real = std::get_if<double>(&number.value)) return std::bit_cast<int64_t>(*real);
  if (const auto* flag = std::get_if<bool>(&number.value)) return *flag;
  const auto* integer = std::get_if<int64_t>(&number.value);
  return integer ? *integer : 0;
}

void add(Key& key, const Datum& datum) {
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

Key::Key(std::span<const Datum> arguments) {
  form.reserve(16 * arguments.size());
  leaves.reserve(arguments.size());
  for (const Datum& argument : arguments) add(*this, argument);
}

Guard::Guard(const Key& key, const Dims& leaves_read) : form_(key.form) {
  for (int64_t leaf : leaves_read) numbers_.emplace_back(leaf, bits_of(*key.leaves[leaf]));
}

bool Guard::admits(const Key& key) const {
  return key.form == form_ && std::ranges::all_of(numbers_, [&](const auto& number) {
           return bits_of(*key.leaves[number.first]) == number.second;
         });
}

}  // namespace ferrule::model
