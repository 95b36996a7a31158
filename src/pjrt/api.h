// The PJRT C ABI, version 0.114, as far as Ferrule uses it. The order and types of members are the ABI's;
// the names are Ferrule's. Arguments of one shape share a template, and members at the end of a struct
// that Ferrule never touches are left out. This header depends on nothing else in Ferrule.
#pragma once

#include <cstddef>
#include <cstdint>

namespace ferrule::pjrt {

inline constexpr int kMajorVersion = 0;
inline constexpr int kMinorVersion = 114;

// Handles, which only the plugin that made them can look into.
struct Buffer;
struct Client;
struct Device;
struct DeviceDescription;
struct Event;
struct Executable;
struct ExecuteContext;
struct Layout;
struct LoadedExecutable;
struct Profiler;
/// Made by the plugin, and returned to the host for one `recv`.
struct Stream;

template <typename T>
struct Span {
  const T* data;
  size_t size;

  const T* begin() const { return data; }
  const T* end() const { return data + size; }
};
using Text = Span<char>;

enum class ExtensionType : int { Profiler = 1, Layouts = 4, Shardings = 19 };

struct Extension {
  size_t struct_size;
  ExtensionType type;
  const Extension* next;
};

/// Begins every argument. An older host passes a shorter struct; `kOptionalBytes` says how much of the end
/// it may lack.
struct Sized {
  static constexpr size_t kOptionalBytes = 0;

  size_t struct_size;
  const Extension* extensions;
};

struct Version : Sized {
  int major;
  int minor;
};

// Errors and memories begin with a table of functions. An error code is 0 or a `ferrule::Code`.

struct Status;
using PayloadVisitor = void (*)(const char* key, size_t key_size, const char* value, size_t value_size,
                                void* closure);

struct StatusTable {
  size_t struct_size;
  size_t instance_size;
  const Extension* extensions;
  void (*destroy)(Status* status);
  void (*message)(const Status* status, const char** text, size_t* size);
  int (*code)(const Status* status);
  void (*for_each_payload)(const Status* status, PayloadVisitor visitor, void* closure);
};

/// An error. Functions return null on success, and the receiver destroys any other.
struct Status {
  const StatusTable* table;
};

struct Memory;

struct MemoryTable : Sized {
  size_t instance_size;
  void* (*get_user_data)(Memory* memory, const void* key);
  void (*set_user_data)(Memory* memory, const void* key, void* data, void (*destroy)(void*));
};

struct Memory {
  const MemoryTable* table;
};

// clang-format off
enum class BufferType : int {
  Invalid, Bool, I8, I16, I32, I64, U8, U16, U32, U64, F16, F32, F64, BF16, C64, C128, F8E5M2, F8E4M3FN,
  F8E4M3B11FNUZ, F8E5M2FNUZ, F8E4M3FNUZ, I4, U4, Token, I2, U2, F8E4M3, F8E3M4, F8E8M0FNU, F4E2M1FN, I1, U1,
  F6E2M3FN, F6E3M2FN,
};
// clang-format on

struct NamedValue : Sized {
  enum class Type : int { String, Integer, Integers, Float, Bool };

  Text name;
  Type type;
  union {
    const char* string;
    int64_t integer;
    const int64_t* integers;
    float real;
    bool flag;
  };
  /// The length of a string or list, and otherwise 1.
  size_t size;
};

struct MemoryLayout : Sized {
  enum class Type : int { Tiled, Strided };
  struct Tiled : Sized {
    Span<int64_t> minor_to_major;
    const int64_t* tile_dims;
    Span<size_t> tile_ranks;
  };
  struct Strided : Sized {
    Span<int64_t> byte_strides;
  };

  union {
    Tiled tiled;
    Strided strided;
  };
  Type type;
};

// Shapes that many functions share. `self` must not be null; what `Release` frees may be.

template <typename Handle>
struct Release : Sized {
  Handle* owned;
};

template <typename Handle>
struct On : Sized {
  Handle* self;
};

template <typename Handle, typename Result>
struct Get : On<Handle> {
  Result result;
};

template <typename Handle, typename Key, typename Result>
struct Map : On<Handle> {
  Key key;
  Result result;
};

/// A list whose length comes before its address.
template <typename T>
struct Counted {
  size_t size;
  const T* data;
};

struct Texts {
  size_t size;
  const char* const* data;
  const size_t* sizes;
};

/// The receiver calls `release(owner)` when it is done with `view`.
template <typename T>
struct Owned {
  Span<T> view;
  void* owner;
  void (*release)(void* owner);
};

// Errors, the plugin and events.

struct ErrorPayloadsArgs : On<const Status> {
  PayloadVisitor visitor;
  void* closure;
};

template <typename Result>
struct Make : Sized {
  Result result;
};

struct EventOnReadyArgs : On<Event> {
  void (*callback)(Status* status, void* closure);
  void* closure;
};

struct EventSetArgs : On<Event> {
  int code;
  Text message;
};

// Clients and devices.

struct ClientCreateArgs : Sized {
  Span<NamedValue> options;
  void* key_value_store[4];
  Client* result;
};

struct Program : Sized {
  char* code;
  size_t code_size;
  Text format;
};

struct CompileArgs : On<Client> {
  const Program* program;
  /// A serialised CompileOptionsProto.
  Text options;
  LoadedExecutable* result;
};

struct DeserialiseArgs : On<Client> {
  static constexpr size_t kOptionalBytes = sizeof(Text);

  Text bytes;
  LoadedExecutable* result;
  Text options;
};

struct DefaultAssignmentArgs : On<Client> {
  int replicas;
  int partitions;
  size_t capacity;
  int* device_ids;
};

struct DeviceMemoryStatsArgs : On<Device> {
  struct Figure {
    int64_t value;
    bool is_set;
  };

  int64_t bytes_in_use;
  Figure peak_bytes_in_use;
  Figure allocations;
  Figure largest_allocation;
  Figure bytes_limit;
  Figure reservations[3];
  Figure largest_free_block;
  Figure pool_bytes;
};

// Buffers.

enum class HostSemantics : int { OnlyDuringCall, UntilTransferCompletes, ImmutableZeroCopy, MutableZeroCopy };

struct BufferFromHostArgs : On<Client> {
  const void* data;
  BufferType type;
  Span<int64_t> dims;
  Span<int64_t> byte_strides;
  HostSemantics semantics;
  Device* device;
  Memory* memory;
  const MemoryLayout* layout;
  Event* done_with_data;
  Buffer* result;
};

struct BufferViewArgs : On<Client> {
  static constexpr size_t kOptionalBytes = sizeof(Memory*);

  void* data;
  Span<int64_t> dims;
  BufferType type;
  const MemoryLayout* layout;
  Device* device;
  void (*release)(void* data, void* closure);
  void* closure;
  intptr_t stream;
  Buffer* result;
  Memory* memory;
};

struct UninitialisedBufferArgs : On<Client> {
  Span<int64_t> dims;
  BufferType type;
  const MemoryLayout* layout;
  Device* device;
  Memory* memory;
  Buffer* result;
};

struct BufferToHostArgs : On<Buffer> {
  const MemoryLayout* layout;
  /// Null asks for the size.
  void* data;
  size_t size;
  Event* done;
};

struct RawBufferToHostArgs : On<Buffer> {
  void* data;
  int64_t offset;
  int64_t size;
  Event* done;
};

// Executables.

struct LogicalDevice {
  int replica;
  int partition;
};

struct OutputDims {
  size_t count;
  /// Those of all outputs, one after another.
  const int64_t* dims;
  const size_t* ranks;
};

struct MemoryStatsArgs : On<Executable> {
  static constexpr size_t kOptionalBytes = 7 * sizeof(int64_t);
  struct Sizes {
    int64_t code;
    int64_t arguments;
    int64_t outputs;
    int64_t aliased;
    int64_t temporary;
  };

  Sizes device;
  Sizes host;
  int64_t peak;
  int64_t total;
};

struct Chunk {
  void* data;
  size_t size;
  void (*release)(void* data, void* closure);
  void* closure;
};

using StatusMaker = Status* (*)(int code, const char* message, size_t size);

struct SendCallback {
  int64_t channel;
  void* closure;
  Status* (*function)(Chunk* chunk, StatusMaker* make_status, size_t total_bytes, bool done, void* closure);
};

struct RecvCallback {
  int64_t channel;
  void* closure;
  void (*function)(Stream* stream, void* closure);
};

struct ExecuteOptions : Sized {
  static constexpr size_t kOptionalBytes = sizeof(Span<int64_t>);

  /// One list for each device.
  SendCallback** sends;
  RecvCallback** recvs;
  size_t send_count;
  size_t recv_count;
  int launch_id;
  Span<int64_t> non_donatable;
};

struct ExecuteArgs : On<LoadedExecutable> {
  const ExecuteOptions* options;
  /// This and `results` hold one list for each device.
  Buffer* const* const* arguments;
  size_t device_count;
  size_t argument_count;
  Buffer** const* results;
  /// May be null.
  Event** done;
  /// Null means the executable's own.
  Device* device;
};

struct DefaultLayoutArgs : On<Client> {
  BufferType type;
  Span<int64_t> dims;
  Layout* result;
};

// The function tables.

template <typename Args>
using Function = Status* (*)(Args * args);

// X(name, arguments...), in the ABI's order. Where the arguments are only `Sized`, Ferrule never reads them.
// clang-format off
#define FERRULE_PJRT_FUNCTIONS(X)                                                    \
  X(error_code, Get<const Status, int>)                                              \
  X(plugin_initialise, Sized)                                                        \
  X(plugin_attributes, Make<Span<NamedValue>>)                                       \
  X(event_destroy, Release<Event>)                                                   \
  X(event_is_ready, Get<Event, bool>)                                                \
  X(event_error, On<Event>)                                                          \
  X(event_await, On<Event>)                                                          \
  X(event_on_ready, EventOnReadyArgs)                                                \
  X(client_create, ClientCreateArgs)                                                 \
  X(client_destroy, Release<Client>)                                                 \
  X(client_platform_name, Get<Client, Text>)                                         \
  X(client_process_index, Get<Client, int>)                                          \
  X(client_platform_version, Get<Client, Text>)                                      \
  X(client_devices, Get<Client, Span<Device*>>)                                      \
  X(client_addressable_devices, Get<Client, Span<Device*>>)                          \
  X(client_lookup_device, Map<Client, int, Device*>)                                 \
  X(client_lookup_addressable_device, Map<Client, int, Device*>)                     \
  X(client_addressable_memories, Get<Client, Span<Memory*>>)                         \
  X(client_compile, CompileArgs)                                                     \
  X(client_default_device_assignment, DefaultAssignmentArgs)                         \
  X(client_buffer_from_host, BufferFromHostArgs)                                     \
  X(description_id, Get<DeviceDescription, int>)                                     \
  X(description_process_index, Get<DeviceDescription, int>)                          \
  X(description_attributes, Get<DeviceDescription, Counted<NamedValue>>)             \
  X(description_kind, Get<DeviceDescription, Text>)                                  \
  X(description_debug_string, Get<DeviceDescription, Text>)                          \
  X(description_to_string, Get<DeviceDescription, Text>)                             \
  X(device_description, Get<Device, DeviceDescription*>)                             \
  X(device_is_addressable, Get<Device, bool>)                                        \
  X(device_local_hardware_id, Get<Device, int>)                                      \
  X(device_addressable_memories, Get<Device, Span<Memory*>>)                         \
  X(device_default_memory, Get<Device, Memory*>)                                     \
  X(device_memory_stats, DeviceMemoryStatsArgs)                                      \
  X(memory_id, Get<Memory, int>)                                                     \
  X(memory_kind, Get<Memory, Text>)                                                  \
  X(memory_debug_string, Get<Memory, Text>)                                          \
  X(memory_to_string, Get<Memory, Text>)                                             \
  X(memory_devices, Get<Memory, Span<Device*>>)                                      \
  X(executable_destroy, Release<Executable>)                                         \
  X(executable_name, Get<Executable, Text>)                                          \
  X(executable_replica_count, Get<Executable, size_t>)                               \
  X(executable_partition_count, Get<Executable, size_t>)                             \
  X(executable_output_count, Get<Executable, size_t>)                                \
  X(executable_code_size, Get<Executable, int64_t>)                                  \
  X(executable_cost_analysis, Get<Executable, Counted<NamedValue>>)                  \
  X(executable_output_memory_kinds, Get<Executable, Texts>)                          \
  X(executable_optimised_program, Get<Executable, Program*>)                         \
  X(executable_serialise, Get<Executable, Owned<char>>)                              \
  X(loaded_destroy, Release<LoadedExecutable>)                                       \
  X(loaded_executable, Get<LoadedExecutable, Executable*>)                           \
  X(loaded_devices, Get<LoadedExecutable, Span<Device*>>)                            \
  X(loaded_delete, On<LoadedExecutable>)                                             \
  X(loaded_is_deleted, Get<LoadedExecutable, bool>)                                  \
  X(loaded_execute, ExecuteArgs)                                                     \
  X(client_deserialise, DeserialiseArgs)                                             \
  X(loaded_fingerprint, Get<LoadedExecutable, Text>)                                 \
  X(buffer_destroy, Release<Buffer>)                                                 \
  X(buffer_element_type, Get<Buffer, BufferType>)                                    \
  X(buffer_dims, Get<Buffer, Span<int64_t>>)                                         \
  X(buffer_unpadded_dims, Get<Buffer, Span<int64_t>>)                                \
  X(buffer_dynamic_axes, Get<Buffer, Span<size_t>>)                                  \
  X(buffer_memory_layout, Get<Buffer, MemoryLayout>)                                 \
  X(buffer_size, Get<Buffer, size_t>)                                                \
  X(buffer_device, Get<Buffer, Device*>)                                             \
  X(buffer_memory, Get<Buffer, Memory*>)                                             \
  X(buffer_delete, On<Buffer>)                                                       \
  X(buffer_is_deleted, Get<Buffer, bool>)                                            \
  X(buffer_copy_to_device, Map<Buffer, Device*, Buffer*>)                            \
  X(buffer_to_host, BufferToHostArgs)                                                \
  X(buffer_is_on_cpu, Get<Buffer, bool>)                                             \
  X(buffer_ready_event, Get<Buffer, Event*>)                                         \
  X(buffer_unsafe_pointer, Get<Buffer, uintptr_t>)                                   \
  X(buffer_add_external_reference, On<Buffer>)                                       \
  X(buffer_drop_external_reference, On<Buffer>)                                      \
  X(buffer_data_pointer, Get<Buffer, void*>)                                         \
  X(stream_destroy, Release<Stream>)                                                 \
  X(stream_add_chunk, Map<Stream, Chunk*, Event*>)                                   \
  X(stream_total_bytes, Get<Stream, int64_t>)                                        \
  X(stream_granule_size, Get<Stream, int64_t>)                                       \
  X(stream_current_bytes, Get<Stream, int64_t>)                                      \
  X(topology_create, Sized)                                                          \
  X(topology_destroy, Sized)                                                         \
  X(topology_platform_name, Sized)                                                   \
  X(topology_platform_version, Sized)                                                \
  X(topology_descriptions, Sized)                                                    \
  X(topology_serialise, Sized)                                                       \
  X(topology_attributes, Sized)                                                      \
  X(topology_compile, Sized)                                                         \
  X(executable_output_types, Get<Executable, Span<BufferType>>)                      \
  X(executable_output_dims, Get<Executable, OutputDims>)                             \
  X(buffer_copy_to_memory, Map<Buffer, Memory*, Buffer*>)                            \
  X(client_buffer_view, BufferViewArgs)                                              \
  X(executable_fingerprint, Get<Executable, Text>)                                   \
  X(client_topology, Sized)                                                          \
  X(executable_memory_stats, MemoryStatsArgs)                                        \
  X(memory_kind_id, Get<Memory, int>)                                                \
  X(context_create, Make<ExecuteContext*>)                                           \
  X(context_destroy, Release<ExecuteContext>)                                        \
  X(buffer_raw_to_host, RawBufferToHostArgs)                                         \
  X(transfer_destroy, Sized)                                                         \
  X(transfer_data, Sized)                                                            \
  X(client_create_transfer, Sized)                                                   \
  X(transfer_retrieve_buffer, Sized)                                                 \
  X(transfer_device, Sized)                                                          \
  X(transfer_buffer_count, Sized)                                                    \
  X(transfer_buffer_size, Sized)                                                     \
  X(transfer_set_error, Sized)                                                       \
  X(transfer_add_metadata, Sized)                                                    \
  X(client_dma_map, Sized)                                                           \
  X(client_dma_unmap, Sized)                                                         \
  X(client_uninitialised_buffer, UninitialisedBufferArgs)                            \
  X(client_update_process_info, Sized)                                               \
  X(topology_deserialise, Sized)                                                     \
  X(client_create_alias_buffer, Sized)                                               \
  X(client_fulfil_alias_buffer, Sized)                                               \
  X(loaded_device_assignment, Get<LoadedExecutable, Owned<char>>)                    \
  X(client_create_error_buffer, Sized)                                               \
  X(transfer_literal, Sized)                                                         \
  X(buffer_raw_to_host_future, Sized)                                                \
  X(device_poison_execution, Sized)                                                  \
  X(device_create_tracking_event, Sized)                                             \
  X(tracking_event_destroy, Sized)                                                   \
  X(executable_compile_options, Get<Executable, Owned<char>>)                        \
  X(buffer_donate_after, Sized)                                                      \
  X(event_create, Make<Event*>)                                                      \
  X(event_set, EventSetArgs)                                                         \
  X(device_attributes, Get<Device, Owned<NamedValue>>)                               \
  X(client_load, Sized)                                                              \
  X(loaded_logical_devices, Get<LoadedExecutable, Span<LogicalDevice>>)              \
  X(buffer_bitcast, Sized)                                                           \
  X(error_payloads, ErrorPayloadsArgs)                                               \
  X(topology_fingerprint, Sized)                                                     \
  X(executable_parameter_memory_kinds, Get<Executable, Texts>)                       \
  X(device_clear_memory_stats, On<Device>)                                           \
  X(topology_canonical_shape, Sized)                                                 \
  X(topology_memory_kind_ids, Sized)
// clang-format on

struct Api : Sized {
  Version version;
  void (*error_destroy)(Release<Status>* args);
  void (*error_message)(Get<const Status, Text>* args);
#define X(name, ...) Function<__VA_ARGS__> name;
  FERRULE_PJRT_FUNCTIONS(X)
#undef X
};

struct LayoutsExtension : Extension {
  Function<Release<Layout>> destroy;
  Function<Get<Layout, Owned<char>>> serialise;
  Function<DefaultLayoutArgs> client_default;
  Function<Get<Buffer, Layout*>> of_buffer;
  Function<Sized> topology_default;
  Function<Get<Executable, Counted<Layout*>>> of_outputs;
  Function<Get<Executable, Counted<Layout*>>> of_parameters;
};

/// Serialised OpSharding messages; null `data` means that the program is not sharded.
struct ShardingsExtension : Extension {
  Function<Get<Executable, Texts>> of_parameters;
  Function<Get<Executable, Texts>> of_outputs;
};

// The profiler has conventions of its own: no extensions, and sizes that hosts do not always fill in.

struct ProfilerCreateArgs {
  size_t struct_size;
  /// A serialised ProfileOptions message.
  Text options;
  Profiler* result;
};

struct ProfilerArgs {
  size_t struct_size;
  Profiler* self;
};

/// A serialised XSpace message. Null `data` asks for the profiler's own copy.
struct ProfilerCollectArgs : ProfilerArgs {
  char* data;
  size_t size;
};

struct ProfilerApi : Sized {
  void (*error_destroy)(Release<Status>* args);
  void (*error_message)(Get<const Status, Text>* args);
  Function<Get<const Status, int>> error_code;
  Function<ProfilerCreateArgs> create;
  Function<ProfilerArgs> destroy;
  Function<ProfilerArgs> start;
  Function<ProfilerArgs> stop;
  Function<ProfilerCollectArgs> collect;
};

struct ProfilerExtension : Extension {
  const ProfilerApi* api;
  int64_t context_id;
};

}  // namespace ferrule::pjrt

extern "C" [[gnu::visibility("default")]] const ferrule::pjrt::Api* GetPjrtApi();
