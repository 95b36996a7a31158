// Zip archives, which hold .pt2, .pt and .npz files.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "formats/bytes.h"

namespace ferrule::formats {

/// Whether the bytes begin as a zip archive does.
bool is_zip(std::string_view bytes);
/// Whether the text occurs in the archive's directory. It reads no entry.
bool zip_directory_mentions(const InputFile& archive, std::string_view text);

struct ZipEntry {
  std::string name;
  /// Where it lies in the archive.
  uint64_t offset = 0;
  uint64_t packed_size = 0;
  uint64_t size = 0;
  uint32_t checksum = 0;
  bool is_deflated = false;
};

/// Reads stored and deflated entries, with or without zip64. Damage is DataLoss.
class ZipReader {
 public:
  static constexpr uint64_t kMostEntries = 1 << 20;

  /// Reads the headers alone. Throws ResourceExhausted where the entries would take more than `max_bytes`
  /// together.
  ZipReader(InputFile archive, int64_t max_bytes);

  /// In the order of the archive.
  const std::vector<ZipEntry>& entries() const { return entries_; }
  /// Null where there is none.
  const ZipEntry* find(std::string_view name) const;
  /// Checks it against the CRC that the directory had when the archive was opened, so a file that has changed
  /// since then gives an error. Memory is as `InputFile::summed_part` gives it.
  Bytes read(const ZipEntry& entry, PageArena* arena = nullptr) const;
  /// The same check, with no memory for the whole.
  void check(const ZipEntry& entry) const;
  /// For reading parts of it, which are not checked.
  InputFile open(const ZipEntry& entry) const;

 private:
  InputFile archive_;
  std::vector<ZipEntry> entries_;
  std::map<std::string, size_t, std::less<>> positions_;
};

/// A file's contents are its parts, one after another.
struct ZipInput {
  std::string name;
  std::vector<std::string_view> parts;
};

/// Writes stored entries, atomically.
void write_zip(const std::string& path, const std::vector<ZipInput>& inputs);

}  // namespace ferrule::formats
