// The .ferrule package, whose layout docs/package.md gives.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/json.h"
#include "ferrule/signature.h"
#include "formats/bytes.h"

namespace ferrule::formats {

inline constexpr uint32_t kPackageVersion = 2;

/// A model's own part of a package.
struct Saved {
  /// "stablehlo" or "aten".
  std::string kind;
  Json program;
  /// The program names them by position. They come back checked, and aligned to 64 bytes. One that is all
  /// zeros takes no room in the file, and comes back on untouched pages.
  std::vector<Bytes> blobs;
};

struct Package {
  std::vector<Signature> signatures;
  bool needs_libtorch = false;
  Saved saved;
};

/// Whether the bytes begin as a package does, or nearly so, or are cut short before that can be told.
bool is_package(std::string_view bytes);
/// Checks every byte. Throws DataLoss for damage, Unimplemented for a newer version, and ResourceExhausted
/// where the blobs would take more than `max_bytes`.
Package read_package(const InputFile& file, int64_t max_bytes);
void write_package(const std::string& path, const Package& package);

}  // namespace ferrule::formats
