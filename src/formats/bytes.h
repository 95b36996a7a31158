// Bytes in memory and in files.
#pragma once

#include <algorithm>
#include <cstring>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "base/pages.h"
#include "ferrule/tensor.h"
#include "formats/checksum.h"

namespace ferrule::formats {

/// Bytes that stay valid for as long as `owner` lives.
struct Bytes {
  std::string_view view;
  std::shared_ptr<const void> owner;

  /// Owns the string.
  static Bytes of(std::string text);
  static Bytes of(const Tensor& tensor);
  /// Aligned to 64 bytes.
  static Bytes copy_of(std::string_view view);
  /// Throws DataLoss unless the bytes are as many as the type needs. Shares them if its elements are aligned.
  Tensor as_tensor(Type type) const;
  /// Throws DataLoss, calling the part `what`, where it reaches past the end.
  Bytes part(uint64_t offset, uint64_t size, std::string_view what) const;
};

/// The integer at `offset`, which the caller has checked. Files and hosts alike are little-endian.
template <typename T>
T integer_at(std::string_view bytes, size_t offset) {
  T value;
  std::memcpy(&value, bytes.data() + offset, sizeof value);
  return value;
}

template <typename T>
void append_integer(std::string& bytes, T value) {
  bytes.append(reinterpret_cast<const char*>(&value), sizeof value);
}

/// A file that is read part by part, each into writable memory of its own, aligned to 64 bytes. Nothing is
/// mapped, so what has been read never depends on the file again, and a part is freed when its last user
/// goes.
class InputFile {
 public:
  /// A pipe is read whole, at once. Throws ResourceExhausted beyond `max_bytes`.
  InputFile(const std::string& path, int64_t max_bytes);
  /// Parts share bytes that have an owner. Without one they are copies, and the bytes need only outlive this.
  InputFile(Bytes bytes) : memory_(std::move(bytes)), size_(memory_.view.size()) {}

  uint64_t size() const { return size_; }
  /// As `Bytes::part`.
  Bytes part(uint64_t offset, uint64_t size, std::string_view what) const;
  /// The same, and `sum` takes in their checksum. Where all are zeros, they are on untouched pages.
  Bytes summed_part(uint64_t offset, uint64_t size, std::string_view what, uint32_t& sum,
                    PageArena* arena = nullptr) const;
  /// A part as a file of its own. Nothing is read.
  InputFile slice(uint64_t offset, uint64_t size, std::string_view what) const;
  /// The first `size` bytes, or all if there are fewer.
  Bytes start(uint64_t size) const { return part(0, std::min(size, size_), "the file"); }
  Bytes all() const { return start(size_); }

 private:
  void copy(uint64_t offset, uint64_t size, void* target) const;

  std::string path_;
  std::shared_ptr<const int> descriptor_;
  Bytes memory_;
  uint64_t start_ = 0;
  uint64_t size_ = 0;
};

/// In lower case and with its dot, as ".json"; empty where there is none.
std::string extension_of(const std::string& path);

/// Text in UTF-8, without the byte order mark with which Windows saves that or UTF-16. Other bytes
/// themselves.
Bytes without_byte_order_mark(Bytes bytes);

/// Writes the parts to a new file that then takes the place of `path`, so that no reader, and no crash, meets
/// half of it. A device or pipe is simply written to.
void write_file(const std::string& path, std::span<const std::string_view> parts);

}  // namespace ferrule::formats
