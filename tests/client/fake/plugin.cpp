// A PJRT plugin whose calls fail on demand. It has two devices, and every program returns a copy of its one
// argument. All work is done on the calling thread.
#include <cstring>
#include <functional>
#include <utility>
#include <vector>

#include "client/fake/controls.h"

extern "C" {
[[gnu::visibility("default")]] ferrule::testing::Controls fake_controls;
}

namespace ferrule::pjrt {

struct Tracked {
  Tracked() { ++fake_controls.live; }
  Tracked(const Tracked&) = delete;
  ~Tracked() { --fake_controls.live; }
};

struct DeviceDescription {
  int id;
};

struct Device {
  DeviceDescription description;
};

struct Client : Tracked {
  ~Client() { fake_controls.misuses += children; }

  Device devices[2] = {{{0}}, {{1}}};
  Device* handles[2] = {&devices[0], &devices[1]};
  int children = 0;
};

struct Child : Tracked {
  explicit Child(Client* client) : client(client) { ++client->children; }
  ~Child() { --client->children; }

  Client* client;
};

/// It counts as pending until it has been asked about once, or while a buffer shares the host's memory.
struct Event : Child {
  using Child::Child;

  bool asked = false;
  Buffer* sharer = nullptr;
};

struct Buffer : Child {
  using Child::Child;
  ~Buffer() {
    fake_controls.misuses += references;
    if (on_release) on_release();
  }

  BufferType type{};
  std::vector<int64_t> dims;
  std::vector<char> bytes;
  Device* device = nullptr;
  int references = 0;
  std::function<void()> on_release;
};

struct Executable : Child {
  using Child::Child;
};

struct LoadedExecutable : Child {
  using Child::Child;
};

namespace {

struct Failure : Status, Tracked {
  Failure(int code, std::string message) : Status{}, code(code), message(std::move(message)) {}

  int code;
  std::string message;
};

Status* injected_failure(const char* function) {
  if (fake_controls.calls++ != fake_controls.failing_call) return nullptr;
  fake_controls.failed = function;
  return new Failure(fake_controls.code, std::string(function) + " was told to fail");
}

Buffer* copy(const Buffer& from, Device* device) {
  auto* to = new Buffer(from.client);
  to->type = from.type;
  to->dims = from.dims;
  to->bytes = from.bytes;
  to->device = device;
  return to;
}

/// All elements are taken to have four bytes.
void upload(BufferFromHostArgs& args) {
  auto* buffer = args.result = new Buffer(args.self);
  buffer->type = args.type;
  buffer->dims.assign(args.dims.begin(), args.dims.end());
  buffer->device = args.device;
  size_t size = 4;
  for (int64_t dim : args.dims) size *= dim;
  buffer->bytes.assign(static_cast<const char*>(args.data), static_cast<const char*>(args.data) + size);
  args.done_with_data = new Event(args.self);
  if (args.semantics == HostSemantics::ImmutableZeroCopy) args.done_with_data->sharer = buffer;
}

void on_ready(EventOnReadyArgs& args) {
  const auto notify = [callback = args.callback, closure = args.closure] { callback(nullptr, closure); };
  if (!args.self->sharer) return notify();
  args.self->sharer->on_release = notify;
}

void execute(ExecuteArgs& args) {
  for (size_t i = 0; i < args.device_count; ++i) {
    args.results[i][0] = copy(*args.arguments[i][0], args.arguments[i][0]->device);
    args.done[i] = new Event(args.self->client);
  }
}

#define DEFINE(name, ...)                                          \
  api.name = [](auto* pointer) {                                   \
    if (Status* failure = injected_failure(#name)) return failure; \
    [[maybe_unused]] auto& args = *pointer;                        \
    __VA_ARGS__;                                                   \
    return static_cast<Status*>(nullptr);                          \
  }
// These do their work even when they fail, so that any leak is the client's.
#define DEFINE_RELEASE(name, ...)   \
  api.name = [](auto* pointer) {    \
    auto& args = *pointer;          \
    __VA_ARGS__;                    \
    return injected_failure(#name); \
  }

Api make_api() {
  static constexpr int64_t kRowMajor[] = {1, 0};
  Api api{{sizeof api}, {{sizeof(Version)}, kMajorVersion, kMinorVersion}};
  api.error_destroy = [](auto* args) { delete static_cast<Failure*>(args->owned); };
  api.error_message = [](auto* args) {
    const std::string& message = static_cast<const Failure*>(args->self)->message;
    args->result = {message.data(), message.size()};
  };
  api.error_code = [](auto* args) -> Status* {
    if (fake_controls.hides_codes) return new Failure(1, "no code");
    args->result = static_cast<const Failure*>(args->self)->code;
    return nullptr;
  };
  DEFINE(plugin_initialise, );
  DEFINE(plugin_attributes, args.result = {});
  DEFINE(client_create, args.result = new Client);
  DEFINE(client_platform_name, args.result = {"fake", 4});
  DEFINE(client_platform_version, args.result = {});
  DEFINE(client_devices, args.result = {args.self->handles, 2});
  DEFINE(client_buffer_from_host, upload(args));
  DEFINE(client_compile, args.result = new LoadedExecutable(args.self);
         fake_controls.compile_options.assign(args.options.data, args.options.size));
  DEFINE(client_deserialise, args.result = new LoadedExecutable(args.self));
  DEFINE(device_description, args.result = &args.self->description);
  DEFINE(device_is_addressable, args.result = true);
  DEFINE(description_id, args.result = args.self->id);
  DEFINE(description_process_index, args.result = 0);
  DEFINE(description_kind, args.result = {"fake", 4});
  DEFINE(event_is_ready, args.result = std::exchange(args.self->asked, true));
  DEFINE(event_await, );
  DEFINE(event_on_ready, on_ready(args));
  DEFINE(loaded_executable, args.result = new Executable(args.self->client));
  DEFINE(loaded_devices, args.result = {args.self->client->handles, 2});
  DEFINE(loaded_execute, execute(args));
  DEFINE(executable_name, args.result = {"copy", 4});
  DEFINE(executable_output_count, args.result = 1);
  DEFINE(executable_serialise,
         args.result = {{"copy", 4}, new Tracked, [](void* owner) { delete static_cast<Tracked*>(owner); }});
  DEFINE(buffer_element_type, args.result = args.self->type);
  DEFINE(buffer_dims, args.result = {args.self->dims.data(), args.self->dims.size()});
  DEFINE(buffer_device, args.result = args.self->device);
  DEFINE(buffer_is_deleted, args.result = false);
  DEFINE(buffer_is_on_cpu, args.result = fake_controls.is_on_cpu);
  DEFINE(buffer_memory_layout, args.result.tiled.minor_to_major = {kRowMajor, 2});
  DEFINE(buffer_ready_event, args.result = new Event(args.self->client));
  DEFINE(buffer_copy_to_device, args.result = copy(*args.self, args.key));
  DEFINE(buffer_to_host, std::memcpy(args.data, args.self->bytes.data(), args.size);
         args.done = new Event(args.self->client));
  DEFINE(buffer_data_pointer, args.result = args.self->bytes.data());
  DEFINE(buffer_add_external_reference, ++args.self->references);
  DEFINE_RELEASE(buffer_drop_external_reference, --args.self->references);
  DEFINE_RELEASE(buffer_destroy, delete args.owned);
  DEFINE_RELEASE(client_destroy, delete args.owned);
  DEFINE_RELEASE(event_destroy, delete args.owned);
  DEFINE_RELEASE(executable_destroy, delete args.owned);
  DEFINE_RELEASE(loaded_destroy, delete args.owned);
  return api;
}

}  // namespace
}  // namespace ferrule::pjrt

const ferrule::pjrt::Api* GetPjrtApi() {
  static const ferrule::pjrt::Api api = ferrule::pjrt::make_api();
  return fake_controls.api ? fake_controls.api : &api;
}
