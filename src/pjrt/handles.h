// What the C API's handles are in Ferrule. The host destroys a client after all that was made from it.
#pragma once

#include <array>
#include <atomic>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "compiler/compile.h"
#include "exec/executable.h"
#include "pjrt/api.h"
#include "runtime/buffer.h"
#include "runtime/collective/rendezvous.h"
#include "runtime/device.h"
#include "runtime/mpi/cluster.h"

namespace ferrule::runtime::gpu {
class Gpu;
}
namespace ferrule::compiler::gpu {
class CompiledForGpus;
}

namespace ferrule::pjrt {

struct Event {
  runtime::EventPtr event;
};

/// All are the device's one memory; the first is the default.
inline constexpr std::array<std::string_view, 3> kMemoryKinds = {"device", "pinned_host", "unpinned_host"};

/// The position in kMemoryKinds; an empty name is the default. Throws InvalidArgument.
int memory_kind_id(std::string_view name);

struct DeviceMemory : Memory {
  Device* device = nullptr;
  int id = 0;
  int kind_id = 0;
  std::string name;
  std::mutex mutex;
  std::map<const void*, std::shared_ptr<void>> user_data;
};

struct DeviceDescription {
  int id = 0;
  std::string name;
  std::string debug_name;
  int process = 0;
  std::string kind = "ferrule";
};

struct Device {
  Device(int id, int process, int local_id);
  bool is_addressable() const { return local_id >= 0; }
  /// Throws InvalidArgument for a device of another process.
  Device& addressable();

  DeviceDescription description;
  /// Its place among the devices of this process, or -1.
  int local_id;
  std::array<DeviceMemory, kMemoryKinds.size()> memories;
  std::vector<Memory*> memory_handles;
  runtime::Device worker;
  /// Null for a processor.
  std::shared_ptr<runtime::gpu::Gpu> gpu;
};

struct ClientOptions {
  int device_count = 1;
  /// Programs run on the thread that launches them.
  bool inline_execution = false;
  /// Those that do spread their loops over the process's OpenMP threads.
  bool openmp = false;
  /// Of programs that do not say.
  Numerics numerics;
  /// The devices, unless they are processors.
  std::vector<std::shared_ptr<runtime::gpu::Gpu>> gpus;
  /// Set where the client spans processes.
  std::optional<runtime::mpi::ClusterOptions> cluster;
};

struct Client {
  explicit Client(const ClientOptions& options);
  /// Throws InvalidArgument.
  Device& device(int64_t id);
  Device& local_device(int64_t local_id);

  ClientOptions options;
  std::string platform_version;
  runtime::mpi::Cluster cluster;
  /// Those of all processes.
  std::deque<Device> devices;
  std::vector<Device*> device_handles;
  std::vector<Device*> local_devices;
  std::vector<Memory*> memory_handles;
  /// After the devices, as it hands work to them until it is destroyed.
  runtime::Rendezvous rendezvous;
};

struct Buffer : runtime::Buffer {
  Buffer(DeviceMemory& memory, std::shared_ptr<const Type> type, runtime::Contents contents)
      : runtime::Buffer(std::move(type), std::move(contents)), memory(&memory) {}

  DeviceMemory* memory;
};

/// Ferrule's only layout: row-major.
struct Layout {
  int64_t rank = 0;
};

/// The layouts of an executable's parameters or results.
struct LayoutList {
  explicit LayoutList(const std::vector<Type>& types);

  std::vector<Layout> layouts;
  std::vector<Layout*> handles;
};

/// A list of strings that outlive it, in the API's form.
struct TextList {
  void add(std::string_view text);
  Texts view() const { return {data.size(), data.data(), sizes.data()}; }

  std::vector<const char*> data;
  std::vector<size_t> sizes;
};

/// The serialised shardings of an executable's parameters or results.
struct ShardingList {
  explicit ShardingList(const std::vector<compiler::Tiling>& tilings);

  std::vector<std::string> messages;
  TextList texts;
};

/// An executable, and the answers to the host's questions, which must live as long as its handles.
struct ExecutableInfo {
  /// One of the two programs is null.
  /// One of the two is null.
  ExecutableInfo(std::shared_ptr<const compiler::Compiled> for_cpu, const Options& options,
                 std::shared_ptr<const compiler::gpu::CompiledForGpus> gpu_program,
                 std::string compile_options);

  const compiler::Compiled& compiled() const;

  std::shared_ptr<const compiler::Compiled> cpu_program;
  std::shared_ptr<const exec::Executable> executable;
  std::shared_ptr<const compiler::gpu::CompiledForGpus> gpu_program;
  /// The host's serialised CompileOptionsProto.
  std::string compile_options;
  std::string fingerprint;
  /// Of a program for a GPU, in JSON. It is among the costs.
  std::string report;
  std::vector<NamedValue> costs;
  /// Shared with result buffers, which must not keep the code alive.
  std::vector<std::shared_ptr<const Type>> result_types;
  std::vector<int> result_kind_ids;
  std::vector<BufferType> result_elements;
  Dims result_dims;
  std::vector<size_t> result_ranks;
  TextList result_kinds;
  TextList parameter_kinds;
  LayoutList result_layouts;
  LayoutList parameter_layouts;
  ShardingList result_shardings;
  ShardingList parameter_shardings;
  /// Written when it is first asked for, for a program with partitions.
  mutable std::string partitioned_program;
  mutable std::mutex mutex;
};

struct Executable {
  std::shared_ptr<const ExecutableInfo> info;
};

struct LoadedExecutable {
  std::shared_ptr<const ExecutableInfo> info;
  Client* client = nullptr;
  /// The id of each rank's device, or nothing.
  Dims assignment;
  /// This process's of the assignment. Without one, the default of a program for one device, and none for
  /// several.
  std::vector<Device*> devices;
  std::vector<LogicalDevice> logical_devices;
  std::string serialised_assignment;
  std::string group_key;
  runtime::Seconds timeout{};
  std::atomic<bool> deleted = false;
};

}  // namespace ferrule::pjrt
