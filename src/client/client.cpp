#include <algorithm>
#include <thread>

#include "client/state.h"

namespace ferrule {
namespace {

using client::Api;
using client::Args;
using client::Plugin;
using client::Session;
using client::session_of;
using ValueType = pjrt::NamedValue::Type;

/// Points into its arguments.
pjrt::NamedValue to_named_value(const std::string& name, const PluginOption& option) {
  pjrt::NamedValue value{{sizeof value}, {name.data(), name.size()}};
  value.size = 1;
  if (const auto* flag = std::get_if<bool>(&option)) {
    value.type = ValueType::Bool;
    value.flag = *flag;
  } else if (const auto* integer = std::get_if<int64_t>(&option)) {
    value.type = ValueType::Integer;
    value.integer = *integer;
  } else if (const auto* real = std::get_if<double>(&option)) {
    value.type = ValueType::Float;
    value.real = static_cast<float>(*real);
  } else if (const auto* text = std::get_if<std::string>(&option)) {
    value.type = ValueType::String;
    value.string = text->data();
    value.size = text->size();
  } else if (const auto* list = std::get_if<std::vector<int64_t>>(&option)) {
    value.type = ValueType::Integers;
    value.integers = list->data();
    value.size = list->size();
  }
  return value;
}

PluginOptions attributes_of(const Plugin& plugin) {
  Args<pjrt::Make<pjrt::Span<pjrt::NamedValue>>> args;
  plugin.call(&Api::plugin_attributes, args);
  PluginOptions attributes;
  for (const pjrt::NamedValue& value : args.result) {
    const auto add = [&](PluginOption option) {
      attributes.emplace_back(client::to_string(value.name), std::move(option));
    };
    switch (value.type) {
      case ValueType::String: add(std::string(value.string, value.size)); break;
      case ValueType::Integer: add(value.integer); break;
      case ValueType::Integers: add(std::vector(value.integers, value.integers + value.size)); break;
      case ValueType::Float: add(double{value.real}); break;
      case ValueType::Bool: add(value.flag); break;
    }
  }
  return attributes;
}

void describe_devices(Session& session) {
  const Plugin& plugin = session.plugin;
  for (pjrt::Device* device : plugin.get(&Api::client_devices, session.handle)) {
    pjrt::DeviceDescription* description = plugin.get(&Api::device_description, device);
    session.devices.push_back({plugin.get(&Api::description_id, description),
                               plugin.get(&Api::description_process_index, description),
                               plugin.get(&Api::device_is_addressable, device),
                               client::to_string(plugin.get(&Api::description_kind, description))});
    session.device_handles.push_back(device);
  }
}

}  // namespace

Client::Client(const ClientOptions& options) {
  const Plugin& plugin = Plugin::load(options.plugin);
  auto session = std::make_shared<Session>(plugin);
  // The platform's name is known only once a client exists.
  const bool is_ferrule = std::ranges::any_of(
      attributes_of(plugin), [](const auto& attribute) { return attribute.first == "ferrule_version"; });
  std::vector<pjrt::NamedValue> values;
  for (const auto& [name, option] : options.options) values.push_back(to_named_value(name, option));
  if (is_ferrule || options.plugin.empty()) {
    for (const auto& [name, option] : options.ferrule_options) values.push_back(to_named_value(name, option));
  }
  Args<pjrt::ClientCreateArgs> args;
  args.options = {values.data(), values.size()};
  plugin.call(&Api::client_create, args);
  session->handle = args.result;
  session->platform = client::to_string(plugin.get(&Api::client_platform_name, args.result));
  session->is_ferrule_cpu = is_ferrule && session->platform == "ferrule";
  session->platform_version = client::to_string(plugin.get(&Api::client_platform_version, args.result));
  describe_devices(*session);
  session_ = std::move(session);
}

const std::string& Client::platform() const { return session_of(session_).platform; }

const std::string& Client::platform_version() const { return session_of(session_).platform_version; }

const std::string& Client::plugin_path() const { return session_of(session_).plugin.path(); }

std::pair<int, int> Client::api_version() const {
  const pjrt::Version& version = session_of(session_).plugin.version();
  return {version.major, version.minor};
}

PluginOptions Client::attributes() const { return attributes_of(session_of(session_).plugin); }

const std::vector<DeviceInfo>& Client::devices() const { return session_of(session_).devices; }

Executable Client::compile(std::string_view program, const CompileOptions& options) const {
  const Session& session = session_of(session_);
  const std::string settings = client::serialise(options, session.devices);
  auto state = std::make_shared<client::ExecutableState>(session_);
  state->argument_names = options.argument_names;
  state->portable = options.portable;
  // MLIR's lexer reads the byte after the text, and expects it to be zero.
  std::string code(program);
  const pjrt::Program source{{sizeof source}, code.data(), code.size(), {"mlir", 4}};
  Args<pjrt::CompileArgs> args;
  args.self = session.handle;
  args.program = &source;
  args.options = {settings.data(), settings.size()};
  session.plugin.call(&Api::client_compile, args);
  state->loaded = args.result;
  return client::finish_executable(std::move(state));
}

Executable Client::deserialise(std::string_view bytes) const {
  const Session& session = session_of(session_);
  auto state = std::make_shared<client::ExecutableState>(session_);
  Args<pjrt::DeserialiseArgs> args;
  args.self = session.handle;
  args.bytes = {bytes.data(), bytes.size()};
  session.plugin.call(&Api::client_deserialise, args);
  state->loaded = args.result;
  return client::finish_executable(std::move(state));
}

namespace client {

const Session& session_of(const std::shared_ptr<const Session>& session) {
  if (!session) fail(Code::FailedPrecondition, "the client has been moved from");
  return *session;
}

Session::~Session() {
  const auto destroy = [&plugin = plugin, handle = handle, running = running] {
    for (int count = *running; count > 0; count = *running) running->wait(count);
    plugin.release(&Api::client_destroy, handle, "a client");
  };
  if (!Handles::in_callback()) {
    destroy();
    return;
  }
  // A tensor that held the last reference has been released on one of the plugin's threads, which the plugin
  // would wait for.
  try {
    std::thread(destroy).detach();
  } catch (...) {
    Plugin::log_failure("a client");
  }
}

pjrt::Device* Session::device(std::optional<int> id) const {
  for (size_t i = 0; i < devices.size(); ++i) {
    if (devices[i].addressable && devices[i].id == id.value_or(devices[i].id)) return device_handles[i];
  }
  fail(Code::InvalidArgument, "the client has no addressable device", id ? cat(" with the id ", *id) : "");
}

int Session::device_id(pjrt::Device* device) const {
  const size_t position = std::ranges::find(device_handles, device) - device_handles.begin();
  if (position == devices.size()) fail(Code::Internal, "the plugin names a device that it does not list");
  return devices[position].id;
}

void Session::outlive(const Event& event) const {
  if (event.is_ready()) return;
  const auto finish = [running = running] {
    --*running;
    running->notify_all();
  };
  ++*running;
  try {
    Handles::on_ready(event, finish);
  } catch (...) {
    finish();
    throw;
  }
}

}  // namespace client
}  // namespace ferrule
