// What the public handles refer to. Each holds its session, so the PJRT client is destroyed last.
#pragma once

#include <atomic>
#include <functional>
#include <mutex>

#include "client/plugin.h"

namespace ferrule::client {

using pjrt::Api;

/// One PJRT client.
struct Session {
  explicit Session(const Plugin& plugin) : plugin(plugin) {}
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  /// Waits for the work that `outlive` was given.
  ~Session();

  /// Throws InvalidArgument unless the device is addressable.
  pjrt::Device* device(std::optional<int> id) const;
  int device_id(pjrt::Device* device) const;
  /// Keeps the PJRT client until the event is ready: a plugin need not survive losing it earlier.
  void outlive(const Event& event) const;

  const Plugin& plugin;
  pjrt::Client* handle = nullptr;
  std::string platform;
  std::string platform_version;
  std::vector<DeviceInfo> devices;
  /// In the order of `devices`.
  std::vector<pjrt::Device*> device_handles;
  /// Whether the platform is Ferrule's for processors, whose buffers are all row-major arrays in host memory.
  bool is_ferrule_cpu = false;
  std::shared_ptr<std::atomic<int>> running = std::make_shared<std::atomic<int>>();
};

struct BufferState {
  explicit BufferState(std::shared_ptr<const Session> session, Type type = {})
      : session(std::move(session)), type(std::move(type)) {}
  BufferState(const BufferState&) = delete;
  BufferState& operator=(const BufferState&) = delete;
  ~BufferState();

  /// Null for a placeholder.
  std::shared_ptr<const Session> session;
  /// Null for a placeholder, and once deleted.
  pjrt::Buffer* handle = nullptr;
  Type type;
  /// XLA's plugins do not guard their count of external references.
  std::mutex reference_mutex;
};

struct ExecutableState {
  explicit ExecutableState(std::shared_ptr<const Session> session) : session(std::move(session)) {}
  ExecutableState(const ExecutableState&) = delete;
  ExecutableState& operator=(const ExecutableState&) = delete;
  ~ExecutableState();

  std::shared_ptr<const Session> session;
  pjrt::LoadedExecutable* loaded = nullptr;
  pjrt::Executable* program = nullptr;
  std::string name;
  std::vector<std::string> argument_names;
  size_t result_count = 0;
  std::vector<int> devices;
  bool portable = false;
};

/// Opens the public handles to this layer.
struct Handles {
  static auto& state(auto& handle) { return handle.state_; }
  static auto& session(const Client& client) { return client.session_; }
  /// Takes ownership of a handle, which may be null.
  static Event event(std::shared_ptr<const Session> session, pjrt::Event* handle) noexcept;
  /// Runs `callback`, on any thread, once the event is ready. Where this throws, it is destroyed instead.
  static void on_ready(const Event& event, std::function<void()> callback);
  /// Whether this thread is inside such a callback.
  static bool in_callback();
};

/// Throws FailedPrecondition for that of a client that has been moved from.
const Session& session_of(const std::shared_ptr<const Session>& session);
/// Asks the plugin for a buffer's type.
Type type_of(const Plugin& plugin, pjrt::Buffer* buffer);
/// Why the buffer's data cannot be used, as in "is a placeholder", or nothing where it can.
std::optional<std::string> why_no_data(const Buffer& buffer);
/// Throws FailedPrecondition, with a stack trace if one has been asked for.
[[noreturn]] void fail_without_data(const std::string& message);
/// Reads a buffer that is ready and that nothing else refers to.
Tensor consume(const std::shared_ptr<BufferState>& state);

/// Fills in the rest of a state that has its `loaded` handle.
Executable finish_executable(std::shared_ptr<ExecutableState> state);
/// A CompileOptionsProto. Throws InvalidArgument where the options do not fit each other or the devices.
std::string serialise(const CompileOptions& options, const std::vector<DeviceInfo>& devices);

}  // namespace ferrule::client
