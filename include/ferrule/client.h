// A client for any PJRT plugin. Handles own what they refer to and may be released in any order: each keeps
// alive what it needs. Const members may be called from many threads at once. Failures throw `Error`, except
// in destructors, which log them to standard error. docs/client.md is the manual.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "ferrule/error.h"
#include "ferrule/export.h"
#include "ferrule/tensor.h"

namespace ferrule {

namespace client {
struct Handles;
struct BufferState;
struct ExecutableState;
struct Session;
}  // namespace client

/// Settings whose names and meanings are the plugin's.
using PluginOption = std::variant<bool, int64_t, double, std::string, std::vector<int64_t>>;
using PluginOptions = std::vector<std::pair<std::string, PluginOption>>;

/// The end of some asynchronous work. An empty event is ready.
class FERRULE_API Event {
 public:
  Event() = default;
  Event(Event&& other) noexcept;
  Event& operator=(Event&& other) noexcept;
  ~Event();

  bool is_ready() const;
  /// Blocks until the work has ended, and throws its error, if it had one.
  void wait() const;

 private:
  friend client::Handles;
  std::shared_ptr<const client::Session> session_;
  void* handle_ = nullptr;
};

/// An array on a device. Using the data of a placeholder, or of a deleted, donated or moved-from buffer,
/// throws FailedPrecondition.
class FERRULE_API Buffer {
 public:
  /// Like a moved-from buffer.
  Buffer() = default;
  Buffer(Buffer&& other) noexcept = default;
  Buffer& operator=(Buffer&& other) noexcept = default;
  ~Buffer() = default;

  /// A type without data, which stands for an argument when a program is specialised (ferrule/program.h).
  static Buffer placeholder(Type type);

  const Type& type() const;
  bool is_placeholder() const;
  /// Whether the data may be used.
  bool has_data() const;
  /// The id of the device that holds it.
  int device() const;
  /// Ready once the data has been computed.
  Event ready() const;
  /// Waits for the data. Where it is in host memory, the tensor shares it and keeps it alive.
  Tensor read() const;
  Buffer copy_to(int device) const;
  /// Deletes the data, once running programs and tensors from `read` are done with it. The type stays.
  void erase();

 private:
  friend client::Handles;
  std::shared_ptr<client::BufferState> state_;
};

/// A program that has been started on one device.
struct Execution {
  std::vector<Buffer> results;
  Event done;
};

struct ExecuteOptions {
  /// Runs only this device's part of a program for several devices, or places a portable program.
  std::optional<int> device;
  /// Tells apart executions whose parts are started separately; parts of one execution agree on it.
  int launch_id = 0;
  /// Positions of arguments that stay usable although the program declares them donated.
  std::vector<int64_t> keep;
};

/// A compiled program. Copies share it.
class FERRULE_API Executable {
 public:
  Executable() = default;

  /// Starts the program on one device. It may still be running on return.
  Execution execute(std::span<const Buffer* const> arguments, const ExecuteOptions& options = {}) const;
  Execution execute(std::initializer_list<const Buffer*> arguments,
                    const ExecuteOptions& options = {}) const {
    return execute(std::span(arguments), options);
  }
  /// Starts it on all of `devices()`, with one list of arguments for each, in that order.
  std::vector<Execution> execute_on_all(const std::vector<std::vector<const Buffer*>>& arguments,
                                        const ExecuteOptions& options = {}) const;
  /// Executes, waits and reads, at less cost than doing so in turn. The tensors are distinct and writable.
  std::vector<Tensor> run(std::span<const Buffer* const> arguments, const ExecuteOptions& options = {}) const;
  std::vector<Tensor> run(std::initializer_list<const Buffer*> arguments,
                          const ExecuteOptions& options = {}) const {
    return run(std::span(arguments), options);
  }

  const std::string& name() const;
  size_t result_count() const;
  /// The ids of this process's devices that it runs on.
  std::vector<int> devices() const;
  /// For `Client::deserialise`. The bytes hold native code, and only the same plugin build reads them.
  std::string serialise() const;

 private:
  friend client::Handles;
  std::shared_ptr<const client::ExecutableState> state_;
};

struct CompileOptions {
  int replicas = 1;
  int partitions = 1;
  /// `assignment[replica][partition]` is a device id. Empty means absent: the plugin is sent none.
  std::vector<std::vector<int>> assignment;
  /// The program is tied to no device, and each execution names one.
  bool portable = false;
  PluginOptions options;
  /// What errors call the arguments, beside their positions.
  std::vector<std::string> argument_names;
};

struct ClientOptions {
  /// The plugin's shared library. Empty means Ferrule's own: the file that FERRULE_PJRT_LIBRARY names, or
  /// else libferrule_pjrt.so beside this library. A plugin stays loaded until the process ends.
  std::string plugin;
  PluginOptions options;
  /// Further options that are passed only if the plugin is Ferrule's own.
  PluginOptions ferrule_options;
};

struct DeviceInfo {
  int id = 0;
  int process = 0;
  /// Whether this process can place buffers on it.
  bool addressable = false;
  std::string kind;
};

/// Copies share one PJRT client. Where a device id is optional, the default is the first addressable device.
class FERRULE_API Client {
 public:
  explicit Client(const ClientOptions& options = {});

  /// "ferrule" or "ferrule_gpu" for Ferrule's own plugin.
  const std::string& platform() const;
  const std::string& platform_version() const;
  const std::string& plugin_path() const;
  /// The major and minor version of the PJRT API that the plugin implements.
  std::pair<int, int> api_version() const;
  /// What the plugin says about itself, such as "stablehlo_current_version".
  PluginOptions attributes() const;
  const std::vector<DeviceInfo>& devices() const;

  /// `program` is StableHLO, as text or bytecode, with static shapes.
  Executable compile(std::string_view program, const CompileOptions& options = {}) const;
  /// Runs native code from `bytes`, so give it only bytes that you trust.
  Executable deserialise(std::string_view bytes) const;

  /// Uses the tensor's memory in place where the plugin can, and keeps the tensor for as long as it does.
  /// The bytes must not change until the buffer is gone and the programs that read it have ended.
  Buffer upload(const Tensor& tensor, std::optional<int> device = {}) const;
  /// Copies the data before it returns. No strides means row-major.
  Buffer upload(const Type& type, const void* data, std::span<const int64_t> byte_strides = {},
                std::optional<int> device = {}) const;

 private:
  friend client::Handles;
  std::shared_ptr<const client::Session> session_;
};

/// Whether errors about buffers without data end with the caller's stack trace. It starts as true where
/// FERRULE_STACK_TRACES is 1.
FERRULE_API void show_stack_traces(bool show);

}  // namespace ferrule
