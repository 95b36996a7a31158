#include <algorithm>

#include "client/state.h"

namespace ferrule {
namespace {

using namespace client;
using Arguments = std::span<const Buffer* const>;

const ExecutableState& state_of(const Executable& executable) {
  const auto& state = Handles::state(executable);
  if (!state) fail(Code::FailedPrecondition, "the executable is empty or has been moved from");
  return *state;
}

pjrt::Buffer* argument_handle(const ExecutableState& executable, const Buffer* argument, size_t position) {
  const auto name = [&] {
    const bool named = position < executable.argument_names.size();
    return cat("argument ", position, named ? cat(" (", executable.argument_names[position], ')') : "",
               " of ", executable.name);
  };
  if (!argument) fail(Code::InvalidArgument, name(), " is null");
  if (const auto reason = why_no_data(*argument)) fail_without_data(cat(name(), ' ', *reason));
  const BufferState& state = *Handles::state(*argument);
  if (state.session != executable.session) fail(Code::InvalidArgument, name(), " belongs to another client");
  return state.handle;
}

/// One device's lists for a call of the plugin. It owns the results until they are taken.
class Lists {
 public:
  Lists(const ExecutableState& executable, Arguments arguments)
      : executable_(executable), handles_(executable.result_count + arguments.size()) {
    for (size_t i = 0; i < arguments.size(); ++i) {
      handles_[executable.result_count + i] = argument_handle(executable, arguments[i], i);
    }
  }
  Lists(Lists&&) = default;
  ~Lists() {
    for (size_t i = 0; i < std::min(handles_.size(), executable_.result_count); ++i) {
      executable_.session->plugin.release(&Api::buffer_destroy, handles_[i], "a buffer");
    }
  }

  pjrt::Buffer** results() { return handles_.data(); }
  pjrt::Buffer** arguments() { return handles_.data() + executable_.result_count; }

  std::shared_ptr<BufferState> take_result(size_t position) {
    auto state = std::make_shared<BufferState>(executable_.session);
    state->handle = std::exchange(handles_[position], nullptr);
    state->type = type_of(executable_.session->plugin, state->handle);
    return state;
  }

  std::vector<Buffer> take_results() {
    std::vector<Buffer> buffers(executable_.result_count);
    for (size_t i = 0; i < buffers.size(); ++i) Handles::state(buffers[i]) = take_result(i);
    return buffers;
  }

 private:
  const ExecutableState& executable_;
  std::vector<pjrt::Buffer*> handles_;
};

/// `args` has its lists already.
void launch(const ExecutableState& executable, Args<pjrt::ExecuteArgs>& args, const ExecuteOptions& options) {
  Args<pjrt::ExecuteOptions> settings;
  settings.launch_id = options.launch_id;
  settings.non_donatable = {options.keep.data(), options.keep.size()};
  args.self = executable.loaded;
  args.options = &settings;
  if (options.device || executable.portable) args.device = executable.session->device(options.device);
  executable.session->plugin.call(&Api::loaded_execute, args);
}

Event launch_one(const ExecutableState& executable, Lists& lists, size_t argument_count,
                 const ExecuteOptions& options) {
  if (!options.device && executable.devices.size() > 1) {
    fail(Code::InvalidArgument, executable.name, " runs on ", executable.devices.size(),
         " devices: name one in the options, or use execute_on_all");
  }
  pjrt::Buffer* const* arguments = lists.arguments();
  pjrt::Buffer** results = lists.results();
  pjrt::Event* done = nullptr;
  Args<pjrt::ExecuteArgs> args;
  args.arguments = &arguments;
  args.device_count = 1;
  args.argument_count = argument_count;
  args.results = &results;
  args.done = &done;
  launch(executable, args, options);
  return Handles::event(executable.session, done);
}

}  // namespace

Execution Executable::execute(Arguments arguments, const ExecuteOptions& options) const {
  const ExecutableState& state = state_of(*this);
  Lists lists(state, arguments);
  Event done = launch_one(state, lists, arguments.size(), options);
  state.session->outlive(done);
  return {lists.take_results(), std::move(done)};
}

std::vector<Tensor> Executable::run(Arguments arguments, const ExecuteOptions& options) const {
  const ExecutableState& state = state_of(*this);
  Lists lists(state, arguments);
  launch_one(state, lists, arguments.size(), options).wait();
  std::vector<Tensor> results;
  results.reserve(state.result_count);
  for (size_t i = 0; i < state.result_count; ++i) results.push_back(consume(lists.take_result(i)));
  return results;
}

std::vector<Execution> Executable::execute_on_all(const std::vector<std::vector<const Buffer*>>& arguments,
                                                  const ExecuteOptions& options) const {
  const ExecutableState& state = state_of(*this);
  if (options.device || state.portable) {
    fail(Code::InvalidArgument, "execute_on_all takes no device and no portable program; use execute");
  }
  const size_t count = state.devices.size();
  if (arguments.size() != count || count == 0) {
    fail(Code::InvalidArgument, state.name, " runs on ", count, " devices, but got arguments for ",
         arguments.size());
  }
  std::vector<Lists> lists;
  std::vector<pjrt::Buffer* const*> argument_lists;
  std::vector<pjrt::Buffer**> result_lists;
  for (const std::vector<const Buffer*>& list : arguments) {
    if (list.size() != arguments[0].size()) {
      fail(Code::InvalidArgument, "device ", state.devices[lists.size()], " has ", list.size(),
           " arguments, but device ", state.devices[0], " has ", arguments[0].size());
    }
    argument_lists.push_back(lists.emplace_back(state, list).arguments());
    result_lists.push_back(lists.back().results());
  }
  std::vector<pjrt::Event*> events(count);
  std::vector<Execution> executions(count);
  Args<pjrt::ExecuteArgs> args;
  args.arguments = argument_lists.data();
  args.device_count = count;
  args.argument_count = arguments[0].size();
  args.results = result_lists.data();
  args.done = events.data();
  launch(state, args, options);
  for (size_t i = 0; i < count; ++i) executions[i].done = Handles::event(state.session, events[i]);
  for (size_t i = 0; i < count; ++i) state.session->outlive(executions[i].done);
  for (size_t i = 0; i < count; ++i) executions[i].results = lists[i].take_results();
  return executions;
}

const std::string& Executable::name() const { return state_of(*this).name; }

size_t Executable::result_count() const { return state_of(*this).result_count; }

std::vector<int> Executable::devices() const { return state_of(*this).devices; }

std::string Executable::serialise() const {
  const ExecutableState& state = state_of(*this);
  const pjrt::Owned<char> bytes = state.session->plugin.get(&Api::executable_serialise, state.program);
  const std::unique_ptr<void, void (*)(void*)> owner(bytes.owner, bytes.release);
  return to_string(bytes.view);
}

namespace client {

ExecutableState::~ExecutableState() {
  session->plugin.release(&Api::executable_destroy, program, "an executable");
  session->plugin.release(&Api::loaded_destroy, loaded, "a loaded executable");
}

Executable finish_executable(std::shared_ptr<ExecutableState> state) {
  const Plugin& plugin = state->session->plugin;
  state->program = plugin.get(&Api::loaded_executable, state->loaded);
  state->name = to_string(plugin.get(&Api::executable_name, state->program));
  state->result_count = plugin.get(&Api::executable_output_count, state->program);
  for (pjrt::Device* device : plugin.get(&Api::loaded_devices, state->loaded)) {
    state->devices.push_back(state->session->device_id(device));
  }
  state->portable |= state->devices.empty();
  Executable executable;
  Handles::state(executable) = std::move(state);
  return executable;
}

}  // namespace client
}  // namespace ferrule
