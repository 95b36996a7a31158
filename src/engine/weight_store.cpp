#include "engine/weight_store.h"

#include <algorithm>
#include <map>

#include "base/type.h"

namespace ferrule::engine {
namespace {

/// Calls `move` with the positions of each element in the matrix and in its panels, in an order that suits
/// the caches.
template <typename Move>
void for_each_element(const Type& matrix, const PanelLayout& layout, const Move& move) {
  constexpr int64_t kRowsTogether = 16;
  const int64_t columns = matrix.dims[layout.column_axis];
  const int64_t rows = matrix.dims[1 - layout.column_axis];
  const int64_t row_stride = layout.column_axis == 0 ? 1 : columns;
  const int64_t column_stride = layout.column_axis == 0 ? rows : 1;
  for (int64_t first = 0; first < columns; first += layout.width) {
    const int64_t width = std::min(layout.width, columns - first);
    for (int64_t top = 0; top < rows; top += kRowsTogether) {
      const int64_t bottom = std::min(top + kRowsTogether, rows);
      for (int64_t column = 0; column < width; ++column) {
        for (int64_t row = top; row < bottom; ++row)
          move(row * row_stride + (first + column) * column_stride,
               first * rows + row * layout.width + column);
      }
    }
  }
}

}  // namespace

Type PanelLayout::stored(const Type& matrix) const {
  return matrix.with_dims({ceil_div(matrix.dims[column_axis], width), matrix.dims[1 - column_axis], width});
}

WeightStore::WeightStore(std::vector<Tensor> weights) {
  std::map<const void*, std::shared_ptr<Slot>> by_address;
  for (Tensor& weight : weights) {
    std::shared_ptr<Slot>& slot = by_address[weight.data()];
    if (!slot || slot->type != weight.type())
      slot = std::make_shared<Slot>(Type(weight.type()), std::move(weight));
    slots_.push_back(slot);
  }
}

std::optional<PanelLayout> WeightStore::settle(size_t index, std::optional<PanelLayout> wish) {
  const std::lock_guard turn(mutex_);
  Slot& slot = *slots_.at(index);
  if (slot.is_settled || !wish) {
    slot.is_settled = true;
    return slot.panels;
  }
  Tensor panels = arena_.allocate(wish->stored(slot.type));
  const auto* from = reinterpret_cast<const uint32_t*>(slot.stored.data());
  auto* to = reinterpret_cast<uint32_t*>(panels.data());
  for_each_element(slot.type, *wish, [=](int64_t plain, int64_t stored) { to[stored] = from[plain]; });
  const ForkDelay delay;
  std::swap(slot.stored, panels);
  slot.is_settled = true;
  return slot.panels = wish;
}

const Buffer& WeightStore::buffer(size_t index, const Client& client) {
  const std::lock_guard turn(mutex_);
  Slot& slot = *slots_.at(index);
  if (!slot.buffer) slot.buffer = std::make_unique<Buffer>(client.upload(slot.stored));
  slot.is_settled = true;
  return *slot.buffer;
}

Tensor WeightStore::original(size_t index) const {
  const std::lock_guard turn(mutex_);
  const Slot& slot = *slots_.at(index);
  if (!slot.panels) return slot.stored;
  Tensor matrix = fresh_pages(slot.type);
  const auto* from = reinterpret_cast<const uint32_t*>(slot.stored.data());
  auto* to = reinterpret_cast<uint32_t*>(matrix.data());
  for_each_element(slot.type, *slot.panels, [=](int64_t plain, int64_t stored) { to[plain] = from[stored]; });
  return matrix;
}

}  // namespace ferrule::engine
