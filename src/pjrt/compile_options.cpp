#include "pjrt/compile_options.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "base/compile_options_proto.h"
#include "base/protobuf.h"

namespace ferrule::pjrt {
namespace {

using namespace protobuf;

enum ShardingField {
  ShardingType = 1,
  Tiles = 3,
  TileDevices = 4,
  LastTileReplicates = 6,
  LastTileTypes = 8
};
enum ShardingTypeValue { Replicated = 0, Tiled = 3, Unreduced = 6 };

/// Long enough for a peer that is still compiling or reading its data.
constexpr runtime::Seconds kDefaultTimeout{300};
/// Well within the 100 s after which `jax.distributed` ends the survivors.
constexpr runtime::Seconds kDefaultHeartbeatTimeout{30};

std::vector<Dims> parse_assignment(std::string_view message) {
  std::vector<Dims> columns;
  for (const std::string_view partition : fields(message, PartitionDevices))
    columns.push_back(integers(partition, DeviceIds));
  if (std::ranges::all_of(columns, &Dims::empty)) return {};
  const int64_t replicas = integer(message, ReplicaCount, std::ssize(columns[0]));
  const int64_t partitions = integer(message, PartitionCount, std::ssize(columns));
  if (std::ssize(columns) != partitions ||
      std::ranges::any_of(columns, [&](const Dims& column) { return std::ssize(column) != replicas; })) {
    fail(Code::InvalidArgument, "the device assignment claims ", replicas, " replicas of ", partitions,
         " partitions, but lists the devices ", columns);
  }
  std::vector<Dims> rows(replicas);
  for (const Dims& column : columns) {
    for (int64_t replica = 0; replica < replicas; ++replica) rows[replica].push_back(column[replica]);
  }
  return rows;
}

Json read_override(std::string_view value) {
  if (!field(value, AsBool).empty()) return integer(value, AsBool) != 0;
  if (!field(value, AsInteger).empty()) return integer(value, AsInteger);
  double real = 0;
  if (field(value, AsDouble).size() != sizeof real) return std::string(field(value, AsString));
  std::memcpy(&real, field(value, AsDouble).data(), sizeof real);
  return real;
}

/// The value of an override as text, whatever its type.
std::optional<std::string> find_override(std::string_view message, std::string_view name) {
  for (const auto& [key, value] : list_overrides(message)) {
    if (key == name) return value.is_text() ? value.text() : value.dump();
  }
  return std::nullopt;
}

double positive_number(std::string_view name, const std::string& text) {
  char* end = nullptr;
  const double number = std::strtod(text.c_str(), &end);
  if (*end != '\0' || !(number > 0))
    fail(Code::InvalidArgument, "expected ", name, " to be a positive number, found '", text, '\'');
  return number;
}

runtime::Seconds read_seconds(const char* variable, runtime::Seconds otherwise) {
  const char* text = std::getenv(variable);
  return text && *text ? runtime::Seconds(positive_number(variable, text)) : otherwise;
}

runtime::Seconds find_timeout(std::string_view message) {
  constexpr const char* kOption = "ferrule_collective_timeout";
  const auto text = find_override(message, kOption);
  return text ? runtime::Seconds(positive_number(kOption, *text)) : default_timeout();
}

void apply_group_size(const std::string& text, ir::Grid& grid) {
  const double size = positive_number("ferrule_group_size", text);
  if (grid.replicas == 1 && size <= ir::kMaxDevices)
    grid.replicas = std::max<int64_t>(1, static_cast<int64_t>(size) / grid.partitions);
  if (static_cast<double>(grid.size()) != size) {
    fail(Code::InvalidArgument, "ferrule_group_size is ", text, ", but the program has ", grid.replicas,
         " replicas of ", grid.partitions, " partitions");
  }
}

std::vector<bool> flags(std::string_view message, int number) {
  const Dims values = integers(message, number);
  return {values.begin(), values.end()};
}

}  // namespace

runtime::Seconds default_timeout() { return read_seconds("FERRULE_COLLECTIVE_TIMEOUT", kDefaultTimeout); }

runtime::Seconds heartbeat_timeout() {
  return read_seconds("FERRULE_HEARTBEAT_TIMEOUT", kDefaultHeartbeatTimeout);
}

CompileOptions parse_compile_options(std::string_view message) {
  const std::string_view build = field(message, BuildOptions);
  ir::Grid grid{std::max<int64_t>(1, integer(build, Replicas)),
                std::max<int64_t>(1, integer(build, Partitions))};
  ir::check_grid(grid);
  if (const auto size = find_override(message, "ferrule_group_size")) apply_group_size(*size, grid);
  return {.devices = {grid, {flags(build, OpenParameters), flags(build, OpenResults)}},
          .assignment = parse_assignment(field(build, Assignment)),
          .device_ordinal = std::max<int64_t>(0, integer(build, Ordinal)),
          .group_key = find_override(message, "ferrule_group_key").value_or(""),
          .timeout = find_timeout(message),
          .keeps_denormals = integer(field(build, DebugOptions), CpuFlushesDenormals, 1) == 0};
}

Json::Object list_overrides(std::string_view message) {
  Json::Object overrides;
  for (const std::string_view entry : fields(message, Overrides))
    overrides.emplace_back(field(entry, EntryKey), read_override(field(entry, EntryValue)));
  return overrides;
}

std::string serialise_device_assignment(const std::vector<Dims>& assignment) {
  if (assignment.empty()) return {};
  std::string bytes = integer_field(ReplicaCount, std::ssize(assignment)) +
                      integer_field(PartitionCount, std::ssize(assignment[0]));
  for (size_t partition = 0; partition < assignment[0].size(); ++partition) {
    Dims ids;
    for (const Dims& row : assignment) ids.push_back(row[partition]);
    bytes += bytes_field(PartitionDevices, integers_field(DeviceIds, ids));
  }
  return bytes;
}

std::string serialise_sharding(const compiler::Tiling& tiling) {
  if (tiling.is_replicated()) return integer_field(ShardingType, Replicated);
  std::string bytes = integer_field(ShardingType, Tiled) + integers_field(Tiles, tiling.sizes()) +
                      integers_field(TileDevices, tiling.partitions);
  if (tiling.terms == 1) return bytes + integer_field(LastTileReplicates, tiling.copies > 1);
  return bytes +
         integers_field(LastTileTypes, tiling.copies > 1 ? Dims{Unreduced, Replicated} : Dims{Unreduced});
}

}  // namespace ferrule::pjrt
