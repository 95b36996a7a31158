#include "formats/jax/flatbuffer.h"

#include "base/error.h"

namespace ferrule::formats {

std::string_view FlatTable::range(std::string_view buffer, uint64_t position, uint64_t size) {
  if (position > buffer.size() || size > buffer.size() - position) {
    fail(Code::DataLoss, "the file is truncated or damaged: it refers to data beyond its ", buffer.size(),
         " bytes");
  }
  return buffer.substr(position, size);
}

size_t FlatTable::follow(std::string_view buffer, size_t position) {
  return position + read<uint32_t>(buffer, position);
}

size_t FlatTable::find(int field) const {
  // A table starts with the distance back to its layout: two sizes, and then an offset for each field.
  const uint64_t layout = position_ - int64_t{read<int32_t>(buffer_, position_)};
  const size_t slot = sizeof(uint16_t) * (2 + field);
  if (slot + sizeof(uint16_t) > read<uint16_t>(buffer_, layout)) return 0;
  const auto offset = read<uint16_t>(buffer_, layout + slot);
  return offset ? position_ + offset : 0;
}

std::string_view FlatTable::items(size_t position, size_t width) const {
  if (position == 0) return {};
  const size_t vector = follow(buffer_, position);
  return range(buffer_, vector + sizeof(uint32_t), read<uint32_t>(buffer_, vector) * uint64_t{width});
}

std::vector<size_t> FlatTable::offsets(int field) const {
  const std::string_view bytes = items(find(field), sizeof(uint32_t));
  std::vector<size_t> positions;
  for (size_t i = 0; i < bytes.size(); i += sizeof(uint32_t)) positions.push_back(&bytes[i] - buffer_.data());
  return positions;
}

std::vector<std::string_view> FlatTable::strings(int field) const {
  std::vector<std::string_view> all;
  for (size_t position : offsets(field)) all.push_back(items(position, 1));
  return all;
}

std::optional<FlatTable> FlatTable::table(int field) const {
  const size_t position = find(field);
  return position ? std::optional(FlatTable(buffer_, follow(buffer_, position))) : std::nullopt;
}

std::vector<FlatTable> FlatTable::tables(int field) const {
  std::vector<FlatTable> all;
  for (size_t position : offsets(field)) all.push_back({buffer_, follow(buffer_, position)});
  return all;
}

}  // namespace ferrule::formats
