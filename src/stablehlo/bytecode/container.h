// The outer layer of MLIR bytecode: its header, and the tables that cut its sections into entries.
#pragma once

#include <vector>

#include "stablehlo/bytecode/cursor.h"

namespace ferrule::stablehlo::bytecode {

inline constexpr std::string_view kMagic = "ML\xefR";
inline constexpr uint8_t kIrSection = 4;

/// The version of the container format that brought each feature.
enum Since : uint8_t {
  DialectVersions = 1,
  RegionSections = 2,
  UseListOrders = 3,
  OptionalLocations = 4,
  Properties = 5,
  Newest = 6,
};

struct OpName {
  std::string_view dialect;
  std::string_view name;
};

/// An attribute or a type, not yet decoded.
struct Undecoded {
  std::string_view dialect;
  Cursor data;
  /// Whether the data is MLIR text, and not the dialect's own encoding.
  bool is_text = false;
};

struct Container {
  /// Throws InvalidArgument where the file is damaged, and Unimplemented where its format is too new.
  explicit Container(std::string_view file);

  std::string_view string(uint64_t index) const { return checked_entry(strings, index, "string"); }

  uint64_t version = 0;
  std::vector<std::string_view> strings;
  std::vector<OpName> op_names;
  std::vector<Undecoded> attributes;
  std::vector<Undecoded> types;
  std::vector<Cursor> properties;
  /// Those that belong to dialects, in the order of their handles.
  std::vector<Cursor> resources;
  Cursor ir;
};

}  // namespace ferrule::stablehlo::bytecode
