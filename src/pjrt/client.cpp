// Clients, devices and memories.
#include <numeric>

#include "base/hash.h"
#include "codegen/targets.h"
#include "compiler/version.h"
#include "pjrt/compile_options.h"
#include "pjrt/entry.h"
#include "pjrt/gpu.h"
#include "pjrt/handles.h"

namespace ferrule::pjrt {
namespace {

constexpr int64_t kMostDevices = 4096;

DeviceMemory& memory_of(Memory* memory) { return *static_cast<DeviceMemory*>(memory); }

void* get_user_data(Memory* handle, const void* key) noexcept {
  DeviceMemory& memory = memory_of(handle);
  const std::lock_guard lock(memory.mutex);
  const auto found = memory.user_data.find(key);
  return found == memory.user_data.end() ? nullptr : found->second.get();
}

void set_user_data(Memory* handle, const void* key, void* data, void (*destroy)(void*)) noexcept {
  // The ABI has no way to report a failure; the data is then destroyed and not stored.
  runtime::outcome_of([&] {
    std::shared_ptr<void> owned(data, destroy ? destroy : +[](void*) {});
    DeviceMemory& memory = memory_of(handle);
    const std::lock_guard lock(memory.mutex);
    std::swap(memory.user_data[key], owned);
  });
}

constexpr MemoryTable kMemoryTable{{sizeof(MemoryTable)}, sizeof(Memory), get_user_data, set_user_data};

/// Hosts key their compile caches on this, so it covers all that changes the generated code.
std::string describe_platform(const Options& options, Numerics numerics) {
  const std::string settings = cat(codegen::instruction_set(codegen::host_target(options)), ' ',
                                   options.disabled, ' ', numerics.rounds_each_op);
  return cat("Ferrule ", compiler::version(), " for ",
             compiler::to_hex(hash_bytes(settings.data(), settings.size())));
}

ClientOptions read_client_options(Span<NamedValue> values) {
  const auto find = [&](std::string_view name) -> std::optional<int64_t> {
    for (const NamedValue& value : values) {
      if (view(value.name) != name) continue;
      if (value.type != NamedValue::Type::Integer) fail(Code::InvalidArgument, name, " must be an integer");
      return value.integer;
    }
    return std::nullopt;
  };
  const auto integer = [&](std::string_view name, int64_t absent) { return find(name).value_or(absent); };
  auto gpus = choose_gpus(values);
  const int64_t count = gpus.empty() ? integer("device_count", 1) : std::ssize(gpus);
  if (count < 1 || count > kMostDevices) {
    fail(Code::InvalidArgument, "device_count must be from 1 to ", kMostDevices, ", but is ", count);
  }
  ClientOptions options{static_cast<int>(count), integer("inline_execution", 0) != 0,
                        integer("openmp", 0) != 0,
                        integer("eager_numerics", 0) != 0 ? kEagerNumerics : Numerics{}, std::move(gpus)};
  if (integer("num_nodes", 1) > 1 || integer("mpi", 0) != 0) {
    options.cluster = {.process = find("node_id"),
                       .process_count = find("num_nodes"),
                       .device_count = count,
                       .version = compiler::version(),
                       .timeout = default_timeout(),
                       .heartbeat_timeout = heartbeat_timeout()};
  }
  return options;
}

void require_processor(Device& device) {
  if (device.addressable().gpu) fail(Code::Unimplemented, "Ferrule keeps no statistics of a GPU's memory");
}

/// All the devices of a process have the one memory, and so the same figures.
void memory_stats(DeviceMemoryStatsArgs& args) {
  require_processor(*args.self);
  const runtime::StorageUse use = runtime::storage_use();
  args = {{args},
          use.bytes,
          {use.peak_bytes, true},
          {use.allocations, true},
          {use.largest_allocation, true},
          {use.limit, true}};
  args.pool_bytes = {use.bytes + runtime::cached_storage_bytes(), true};
}

void define_device_functions(Api& api) {
  define(api.description_id, [](auto& args) { args.result = args.self->id; });
  define(api.description_process_index, [](auto& args) { args.result = args.self->process; });
  define(api.description_attributes, [](auto& args) { args.result = {}; });
  define(api.description_kind, [](auto& args) { args.result = text(args.self->kind); });
  define(api.description_debug_string, [](auto& args) { args.result = text(args.self->debug_name); });
  define(api.description_to_string, [](auto& args) { args.result = text(args.self->name); });

  define(api.device_description, [](auto& args) { args.result = &args.self->description; });
  define(api.device_is_addressable, [](auto& args) { args.result = args.self->is_addressable(); });
  define(api.device_local_hardware_id, [](auto& args) { args.result = args.self->local_id; });
  define(api.device_addressable_memories, [](auto& args) { args.result = span(args.self->memory_handles); });
  define(api.device_default_memory,
         [](auto& args) { args.result = args.self->addressable().memory_handles.front(); });
  define(api.device_attributes, [](auto& args) { args.result = {.release = [](void*) {}}; });
  define(api.device_memory_stats, [](auto& args) { memory_stats(args); });
  define(api.device_clear_memory_stats, [](auto& args) {
    require_processor(*args.self);
    runtime::restart_storage_use();
  });

  const auto memory_name = [](auto& args) { args.result = text(memory_of(args.self).name); };
  define(api.memory_debug_string, memory_name);
  define(api.memory_to_string, memory_name);
  define(api.memory_id, [](auto& args) { args.result = memory_of(args.self).id; });
  define(api.memory_kind, [](auto& args) { args.result = text(kMemoryKinds[memory_of(args.self).kind_id]); });
  define(api.memory_kind_id, [](auto& args) { args.result = memory_of(args.self).kind_id; });
  define(api.memory_devices, [](auto& args) { args.result = {&memory_of(args.self).device, 1}; });
}

}  // namespace

int memory_kind_id(std::string_view name) {
  if (name.empty()) return 0;
  const auto* found = std::ranges::find(kMemoryKinds, name);
  if (found == kMemoryKinds.end()) {
    fail(Code::InvalidArgument, "unknown memory kind '", name, "'; expected one of ", kMemoryKinds);
  }
  return static_cast<int>(found - kMemoryKinds.begin());
}

Device::Device(int id, int process, int local_id)
    : description{id, cat("FerruleDevice(id=", id, ')'), cat("ferrule:", id), process}, local_id(local_id) {
  if (!is_addressable()) return;
  for (int kind_id = 0; kind_id < std::ssize(memories); ++kind_id) {
    DeviceMemory& memory = memories[kind_id];
    memory.table = &kMemoryTable;
    memory.device = this;
    memory.id = id * static_cast<int>(memories.size()) + kind_id;
    memory.kind_id = kind_id;
    memory.name = cat("FerruleMemory(device=", id, ", kind=", kMemoryKinds[kind_id], ')');
    memory_handles.push_back(&memory);
  }
}

Device& Device::addressable() {
  if (is_addressable()) return *this;
  fail(Code::InvalidArgument, "device ", description.id, " belongs to process ", description.process);
}

Client::Client(const ClientOptions& options)
    : options(options),
      platform_version(describe_platform(Options::from_environment(), options.numerics)),
      cluster(options.cluster ? runtime::mpi::join_cluster(*options.cluster)
                              : runtime::mpi::Cluster{.owners = Dims(options.device_count)}),
      rendezvous(cluster.peers) {
  for (int id = 0; id < std::ssize(cluster.owners); ++id) {
    const bool is_local = cluster.owners[id] == cluster.process;
    Device& added = devices.emplace_back(id, cluster.owners[id], is_local ? std::ssize(local_devices) : -1);
    if (is_local) local_devices.push_back(&added);
    if (is_local && !options.gpus.empty()) attach_gpu(added, options.gpus[added.local_id]);
    device_handles.push_back(&added);
    memory_handles.insert(memory_handles.end(), added.memory_handles.begin(), added.memory_handles.end());
  }
}

Device& Client::device(int64_t id) {
  if (id < 0 || id >= std::ssize(devices)) {
    fail(Code::InvalidArgument, "there is no device ", id, "; the client has ", devices.size());
  }
  return devices[id];
}

Device& Client::local_device(int64_t local_id) {
  if (local_id < 0 || local_id >= std::ssize(local_devices))
    fail(Code::InvalidArgument, "there is no device ", local_id, "; the client has ", local_devices.size(),
         " in this process");
  return *local_devices[local_id];
}

void define_client_functions(Api& api) {
  define(api.client_create, [](auto& args) { args.result = new Client(read_client_options(args.options)); });
  define_release(api.client_destroy);
  define(api.client_platform_name,
         [](auto& args) { args.result = text(args.self->options.gpus.empty() ? "ferrule" : "ferrule_gpu"); });
  define(api.client_platform_version, [](auto& args) { args.result = text(args.self->platform_version); });
  define(api.client_process_index, [](auto& args) { args.result = args.self->cluster.process; });
  define(api.client_update_process_info, [](auto&) {});

  define(api.client_devices, [](auto& args) { args.result = span(args.self->device_handles); });
  define(api.client_addressable_devices, [](auto& args) { args.result = span(args.self->local_devices); });
  define(api.client_lookup_device, [](auto& args) { args.result = &args.self->device(args.key); });
  define(api.client_lookup_addressable_device,
         [](auto& args) { args.result = &args.self->local_device(args.key); });
  define(api.client_addressable_memories, [](auto& args) { args.result = span(args.self->memory_handles); });
  define(api.client_default_device_assignment, [](DefaultAssignmentArgs& args) {
    const int64_t count = int64_t{args.replicas} * args.partitions;
    if (args.replicas < 1 || args.partitions < 1 ||
        count > std::min(args.capacity, args.self->devices.size())) {
      fail(Code::InvalidArgument, "cannot assign ", args.replicas, " replicas of ", args.partitions,
           " partitions to ", args.self->devices.size(), " devices in a list of ", args.capacity);
    }
    std::iota(args.device_ids, args.device_ids + count, 0);
  });
  define_device_functions(api);
}

}  // namespace ferrule::pjrt
