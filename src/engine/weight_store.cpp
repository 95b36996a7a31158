#include "engine/weight_store.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <utility>

#include "base/type.h"

namespace ferrule::engine {
namespace {

/// Where each row of the first column is in the array.
Dims row_starts(const Type& array, const PanelLayout& layout) {
  const Dims strides = strides_of(array.dims);
  Dims starts{0};
  for (size_t i = 0; i + 1 < layout.axes.size(); ++i) {
    for (const int64_t outer : std::exchange(starts, {})) {
      for (int64_t at = 0; at < array.dims[layout.axes[i]]; ++at)
        starts.push_back(outer + at * strides[layout.axes[i]]);
    }
  }
  return starts;
}

/// Copies an array to its panels, or the reverse, in an order that suits the caches.
template <bool IsToPanels>
void rearrange(const Type& array, const PanelLayout& layout, const Dims& starts, const std::byte* from,
               std::byte* to) {
  constexpr int64_t kColumnsTogether = 8;
  constexpr int64_t kBytes = sizeof(float);
  const int64_t rows = std::ssize(starts);
  const int64_t width = layout.width;
  const int64_t columns = array.dims[layout.axes.back()];
  const int64_t stride = strides_of(array.dims)[layout.axes.back()];
  for (int64_t first = 0; first < columns; first += kColumnsTogether) {
    const int64_t count = std::min(kColumnsTogether, columns - first);
    const int64_t corner = first / width * width * rows + first % width;
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t i = 0, plain = starts[row] + first * stride, stored = corner + row * width; i < count;
           ++i, plain += stride, ++stored)
        std::memcpy(to + (IsToPanels ? stored : plain) * kBytes,
                    from + (IsToPanels ? plain : stored) * kBytes, kBytes);
    }
  }
}

}  // namespace

Type PanelLayout::stored(const Type& array) const {
  const int64_t columns = array.dims[axes.back()];
  return array.with_dims({ceil_div(columns, width), array.size() / columns, width});
}

WeightStore::WeightStore(std::vector<Tensor> weights, bool is_sole_owner) {
  std::multimap<const std::byte*, std::shared_ptr<Slot>> by_address;
  for (Tensor& weight : weights) {
    auto found = by_address.find(weight.data());
    if (found == by_address.end() || found->second->type != weight.type())
      found = by_address.emplace(weight.data(), std::make_shared<Slot>(weight.type(), weight));
    slots_.push_back(found->second);
  }
  const std::byte* end = nullptr;
  for (auto each = by_address.begin(); each != by_address.end();) {
    const auto& [start, slot] = *each++;
    const bool meets_earlier = start < end;
    end = std::max(end, start + slot->type.bytes());
    slot->is_shared = !is_sole_owner || meets_earlier || (each != by_address.end() && each->first < end);
  }
}

std::optional<PanelLayout> WeightStore::settle(size_t index, std::optional<PanelLayout> wish) {
  const std::lock_guard turn(mutex_);
  Slot& slot = *slots_.at(index);
  if (slot.is_settled || !wish) {
    slot.is_settled = true;
    return slot.panels;
  }
  const Type stored = wish->stored(slot.type);
  const ForkDelay delay;
  Tensor panels;
  if (!slot.is_shared && wish->axes.back() == 0 && stored.size() == slot.type.size()) {
    // Each panel takes the place of its own columns.
    Type part = slot.type;
    part.dims[0] = wish->width;
    const Dims starts = row_starts(part, *wish);
    Tensor copy(part);
    panels = slot.stored.viewed_as(stored);
    for (std::byte* panel = panels.data(); panel < panels.data() + stored.bytes(); panel += part.bytes()) {
      std::memcpy(copy.data(), panel, part.bytes());
      rearrange<true>(part, *wish, starts, copy.data(), panel);
    }
  } else {
    panels = arena_.allocate(stored);
    rearrange<true>(slot.type, *wish, row_starts(slot.type, *wish), slot.stored.data(), panels.data());
  }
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
  Slot& slot = *slots_.at(index);
  slot.is_shared = true;
  if (!slot.panels) return slot.stored;
  Tensor array = fresh_pages(slot.type);
  rearrange<false>(slot.type, *slot.panels, row_starts(slot.type, *slot.panels), slot.stored.data(),
                   array.data());
  return array;
}

}  // namespace ferrule::engine
