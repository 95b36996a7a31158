#include "stablehlo/bytecode/container.h"

#include <array>
#include <charconv>
#include <optional>

#include "stablehlo/read.h"

namespace ferrule::stablehlo::bytecode {
namespace {

enum Section : uint8_t {
  Strings,
  Dialects,
  Entries,
  EntrySizes,
  Ir = kIrSection,
  Resources,
  ResourceSizes,
  DialectVersion,
  PropertyData,
  SectionCount,
};

using Names = std::vector<std::string_view>;

/// A newer minor version is read as far as its ops are known; a newer major one may mean anything.
void check_producer(std::string_view producer) {
  constexpr std::string_view kPrefix = "StableHLO_v";
  if (!producer.starts_with(kPrefix)) return;
  producer.remove_prefix(kPrefix.size());
  int64_t major = 0;
  std::from_chars(producer.data(), producer.data() + producer.size(), major);
  if (major > kVersion[0]) {
    fail(Code::Unimplemented, "the program is in StableHLO ", producer,
         ", and Ferrule reads versions 0.9.0 to ", kVersion[0], '.', kVersion[1], '.', kVersion[2]);
  }
}

Names read_strings(Cursor in) {
  // The sizes come last string first, and include a terminator.
  std::vector<uint64_t> sizes(in.count());
  for (size_t i = sizes.size(); i-- > 0;) sizes[i] = in.varint();
  Names strings;
  strings.reserve(sizes.size());
  for (uint64_t size : sizes) strings.push_back(in.bytes(size).substr(0, size - 1));
  return strings;
}

/// Fills in the op names, and returns the dialects' names.
Names read_dialects(Cursor in, Container& container) {
  Names dialects(in.count());
  for (std::string_view& dialect : dialects) {
    const auto [name, has_version] =
        container.version >= Since::DialectVersions ? in.flagged() : Cursor::Flagged{in.varint(), false};
    dialect = container.string(name);
    uint8_t id = 0;
    if (has_version) in.section(id);
  }
  if (container.version >= Since::OptionalLocations) container.op_names.reserve(in.count());
  while (!in.empty()) {
    const std::string_view dialect = checked_entry(dialects, in.varint(), "dialect");
    for (size_t left = in.count(); left > 0; --left) {
      const uint64_t name = container.version >= Since::Properties ? in.flagged().value : in.varint();
      container.op_names.push_back({dialect, container.string(name)});
    }
  }
  return dialects;
}

std::vector<Undecoded> read_entries(size_t count, Cursor& sizes, Cursor& data, const Names& dialects) {
  std::vector<Undecoded> entries;
  entries.reserve(count);
  while (entries.size() < count) {
    const std::string_view dialect = checked_entry(dialects, sizes.varint(), "dialect");
    for (size_t left = sizes.count(); left > 0; --left) {
      const auto [size, is_encoded] = sizes.flagged();
      entries.push_back({dialect, data.take(size), !is_encoded});
    }
  }
  if (entries.size() > count) damaged("expected ", count, " attributes or types, found ", entries.size());
  return entries;
}

std::vector<Cursor> read_resources(Cursor sizes, Cursor data) {
  std::vector<Cursor> resources;
  const auto read_group = [&] {
    sizes.varint();  // The owner.
    for (size_t left = sizes.count(); left > 0; --left) {
      sizes.varint();  // The key.
      resources.push_back(data.take(sizes.varint()));
      sizes.byte();  // The kind.
    }
  };
  // Groups that belong to tools come first, and have no handles.
  for (size_t left = sizes.count(); left > 0; --left) read_group();
  resources.clear();
  while (!sizes.empty()) read_group();
  return resources;
}

}  // namespace

Container::Container(std::string_view file) {
  Cursor in(file);
  if (in.bytes(kMagic.size()) != kMagic) damaged("the magic number is wrong");
  version = in.varint();
  check_producer(in.c_string());
  if (version > Since::Newest) {
    fail(Code::Unimplemented, "the program is in MLIR bytecode version ", version,
         ", and Ferrule reads versions up to ", int{Since::Newest});
  }

  std::array<std::optional<Cursor>, SectionCount> sections;
  while (!in.empty()) {
    uint8_t id = 0;
    const Cursor contents = in.section(id);
    if (id >= SectionCount || sections[id]) damaged("section ", int{id}, " is unknown or repeated");
    sections[id] = contents;
  }
  const auto required = [&](Section id) {
    if (!sections[id]) damaged("section ", int{id}, " is missing");
    return *sections[id];
  };

  strings = read_strings(required(Strings));
  const Names dialects = read_dialects(required(Dialects), *this);
  Cursor sizes = required(EntrySizes);
  Cursor data = required(Entries);
  const size_t attribute_count = sizes.count();
  const size_t type_count = sizes.count();
  attributes = read_entries(attribute_count, sizes, data, dialects);
  types = read_entries(type_count, sizes, data, dialects);
  if (sections[ResourceSizes]) resources = read_resources(required(ResourceSizes), required(Resources));
  if (version >= Since::Properties) {
    Cursor table = required(PropertyData);
    properties.resize(table.empty() ? 0 : table.count());
    for (Cursor& entry : properties) entry = table.take(table.varint());
  }
  ir = required(Ir);
}

}  // namespace ferrule::stablehlo::bytecode
