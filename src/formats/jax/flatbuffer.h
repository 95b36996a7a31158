// Reads FlatBuffers tables without a schema, checking every offset.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "formats/bytes.h"

namespace ferrule::formats {

/// Fields are numbered as in the schema. An absent field is zero or empty. Whatever reaches outside the
/// buffer throws DataLoss.
class FlatTable {
 public:
  static FlatTable root(std::string_view buffer) { return {buffer, follow(buffer, 0)}; }

  template <typename T>
  T scalar(int field) const {
    const size_t position = find(field);
    return position ? read<T>(buffer_, position) : T{};
  }
  /// A vector of scalars.
  template <typename T>
  std::vector<T> scalars(int field) const {
    const std::string_view bytes = items(find(field), sizeof(T));
    std::vector<T> values(bytes.size() / sizeof(T));
    for (size_t i = 0; i < values.size(); ++i) values[i] = integer_at<T>(bytes, i * sizeof(T));
    return values;
  }
  /// A string, or a vector of bytes.
  std::string_view bytes(int field) const { return items(find(field), 1); }
  std::vector<std::string_view> strings(int field) const;
  std::optional<FlatTable> table(int field) const;
  std::vector<FlatTable> tables(int field) const;

 private:
  FlatTable(std::string_view buffer, size_t position) : buffer_(buffer), position_(position) {}

  static std::string_view range(std::string_view buffer, uint64_t position, uint64_t size);
  template <typename T>
  static T read(std::string_view buffer, uint64_t position) {
    return integer_at<T>(range(buffer, position, sizeof(T)), 0);
  }
  /// Where the offset at a position leads.
  static size_t follow(std::string_view buffer, size_t position);

  /// The position of a field, or 0.
  size_t find(int field) const;
  /// The contents of the vector to which the offset at a position, if that is not 0, leads.
  std::string_view items(size_t position, size_t width) const;
  /// The positions of the offsets in a vector.
  std::vector<size_t> offsets(int field) const;

  std::string_view buffer_;
  size_t position_;
};

}  // namespace ferrule::formats
