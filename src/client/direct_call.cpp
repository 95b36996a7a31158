#include "client/direct_call.h"

#include <utility>

#include "client/state.h"

namespace ferrule::client {
namespace {

const pjrt::DirectExtension* find_extension(const Plugin& plugin) {
  const pjrt::Extension* extension = plugin.extensions();
  while (extension && extension->type != pjrt::DirectExtension::kType) extension = extension->next;
  return static_cast<const pjrt::DirectExtension*>(extension);
}

}  // namespace

const pjrt::DirectExtension* direct_extension(const Client& client) {
  const Session& session = session_of(Handles::session(client));
  return session.is_ferrule_cpu ? find_extension(session.plugin) : nullptr;
}

Buffer resized(const Buffer& buffer, const Dims& dims) {
  const BufferState& source = *Handles::state(buffer);
  const Plugin& plugin = source.session->plugin;
  Buffer result;
  Handles::state(result) = std::make_shared<BufferState>(source.session, source.type.with_dims(dims));
  Args<pjrt::DirectResizeArgs> args;
  args.self = source.handle;
  args.dims = {dims.data(), dims.size()};
  plugin.check(find_extension(plugin)->resize(&args));
  Handles::state(result)->handle = args.result;
  return result;
}

DirectCall::DirectCall(const Client& client, Executable executable, std::span<const Buffer* const> kept)
    : extension_(*direct_extension(client)), executable_(std::move(executable)) {
  std::vector<pjrt::Buffer*> handles;
  for (const Buffer* buffer : kept) handles.push_back(buffer ? Handles::state(*buffer)->handle : nullptr);
  const ExecutableState& state = *Handles::state(executable_);
  Args<pjrt::DirectBindArgs> args;
  args.self = state.loaded;
  args.kept = {handles.data(), handles.size()};
  state.session->plugin.check(extension_.bind(&args));
  handle_ = args.result;
}

DirectCall::~DirectCall() {
  Args<pjrt::Release<pjrt::DirectCall>> args;
  args.owned = handle_;
  extension_.destroy(&args);
}

std::vector<std::optional<Tensor>> DirectCall::run(std::span<void* const> addresses, bool* has_begun) const {
  const ExecutableState& state = *Handles::state(executable_);
  const Plugin& plugin = state.session->plugin;
  std::vector<pjrt::Buffer*> handles(state.result_count);
  std::vector<std::optional<Tensor>> results(handles.size());
  Args<pjrt::DirectRunArgs> args;
  args.self = handle_;
  args.addresses = {addresses.data(), addresses.size()};
  args.results = handles.data();
  args.has_begun = has_begun;
  plugin.check(extension_.run(&args));
  try {
    for (size_t i = 0; i < handles.size(); ++i) {
      if (!handles[i]) continue;
      const auto buffer = std::make_shared<BufferState>(state.session);
      buffer->type = type_of(plugin, buffer->handle = std::exchange(handles[i], nullptr));
      results[i] = consume(buffer);
    }
  } catch (...) {
    for (pjrt::Buffer* handle : handles) plugin.release(&Api::buffer_destroy, handle, "a buffer");
    throw;
  }
  return results;
}

}  // namespace ferrule::client
