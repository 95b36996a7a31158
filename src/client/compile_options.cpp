// Compile options in the protocol buffer form that PJRT takes.
#include <algorithm>

#include "base/compile_options_proto.h"
#include "base/protobuf.h"
#include "client/state.h"

namespace ferrule::client {
namespace {

using namespace protobuf;

std::string serialise_override(const std::string& name, const PluginOption& value) {
  if (const auto* text = std::get_if<std::string>(&value)) return bytes_field(AsString, *text);
  if (const auto* flag = std::get_if<bool>(&value)) return integer_field(AsBool, *flag);
  if (const auto* integer = std::get_if<int64_t>(&value)) return integer_field(AsInteger, *integer);
  if (const auto* real = std::get_if<double>(&value)) return double_field(AsDouble, *real);
  fail(Code::InvalidArgument, "the compile option ", name, " is a list, which PJRT cannot pass");
}

void check_assignment(const CompileOptions& options, const std::vector<DeviceInfo>& devices) {
  const auto fits = [&](const std::vector<int>& row) { return std::ssize(row) == options.partitions; };
  if (std::ssize(options.assignment) != options.replicas || !std::ranges::all_of(options.assignment, fits)) {
    fail(Code::InvalidArgument, "expected a device assignment for ", options.replicas, " replicas of ",
         options.partitions, " partitions, found ", options.assignment);
  }
  std::vector<bool> used(devices.size());
  for (const std::vector<int>& row : options.assignment) {
    for (int id : row) {
      const size_t position = std::ranges::find(devices, id, &DeviceInfo::id) - devices.begin();
      if (position == devices.size() || used[position]) {
        fail(Code::InvalidArgument, "the device assignment ", options.assignment, " names device ", id,
             position == devices.size() ? ", which does not exist" : " twice");
      }
      used[position] = true;
    }
  }
}

std::string serialise_assignment(const CompileOptions& options) {
  std::string bytes =
      integer_field(ReplicaCount, options.replicas) + integer_field(PartitionCount, options.partitions);
  for (int partition = 0; partition < options.partitions; ++partition) {
    Dims ids;
    for (const std::vector<int>& row : options.assignment) ids.push_back(row[partition]);
    bytes += bytes_field(PartitionDevices, integers_field(DeviceIds, ids));
  }
  return bytes;
}

}  // namespace

std::string serialise(const CompileOptions& options, const std::vector<DeviceInfo>& devices) {
  if (options.replicas < 1 || options.partitions < 1) {
    fail(Code::InvalidArgument, "a program cannot have ", options.replicas, " replicas of ",
         options.partitions, " partitions");
  }
  std::string build = integer_field(Ordinal, -1) + integer_field(Replicas, options.replicas) +
                      integer_field(Partitions, options.partitions);
  if (options.partitions > 1) build += integer_field(Spmd, 1) + integer_field(Shardy, 1);
  if (!options.assignment.empty()) {
    if (options.portable) fail(Code::InvalidArgument, "a portable program takes no device assignment");
    check_assignment(options, devices);
    build += bytes_field(Assignment, serialise_assignment(options));
  }
  std::string bytes = bytes_field(BuildOptions, build);
  if (options.portable) bytes += integer_field(Portable, 1);
  for (const auto& [name, value] : options.options) {
    bytes += bytes_field(
        Overrides, bytes_field(EntryKey, name) + bytes_field(EntryValue, serialise_override(name, value)));
  }
  return bytes;
}

}  // namespace ferrule::client
