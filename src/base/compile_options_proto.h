// The field numbers of XLA's CompileOptionsProto, by message. The client writes it, and the plugin reads it.
#pragma once

namespace ferrule::protobuf {

enum CompileOptionsField { BuildOptions = 3, Portable = 4, Overrides = 7 };
enum BuildOptionsField {
  Ordinal = 1,
  DebugOptions = 3,
  Replicas = 4,
  Partitions = 5,
  Spmd = 6,
  Assignment = 9,
  OpenResults = 12,
  OpenParameters = 18,
  Shardy = 19,
};
enum DebugOptionsField { CpuFlushesDenormals = 493 };
enum AssignmentField { ReplicaCount = 1, PartitionCount = 2, PartitionDevices = 3 };
enum PartitionDevicesField { DeviceIds = 1 };
enum MapEntryField { EntryKey = 1, EntryValue = 2 };
enum OverrideField { AsString = 1, AsBool = 2, AsInteger = 3, AsDouble = 4 };

}  // namespace ferrule::protobuf
