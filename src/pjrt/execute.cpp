#include "compiler/launch.h"
#include "pjrt/entry.h"
#include "pjrt/handles.h"
#include "pjrt/host_callbacks.h"
#include "runtime/openmp.h"

namespace ferrule::pjrt {

/// Hosts make one for each call; Ferrule keeps nothing in it.
struct ExecuteContext {};

namespace {

void execute(ExecuteArgs& args) {
  const ExecutableInfo& info = *args.self->info;
  const std::string& name = info.compiled().name;
  if (args.self->deleted) fail(Code::InvalidArgument, "the executable ", name, " has been deleted");
  if (args.device_count != 1) {
    fail(Code::InvalidArgument, name, " runs on 1 device, but got arguments for ", args.device_count);
  }
  Device& device = args.device ? *args.device : *args.self->device;
  const ExecuteOptions options = args.options ? widen(*args.options) : ExecuteOptions{};
  Buffer** results =
      info.result_types.empty() ? nullptr : &required(required(args.results, "its results"), "its results");

  info.executable->check_argument_count(args.argument_count);
  std::vector<runtime::Buffer*> arguments(args.argument_count);
  for (size_t i = 0; i < arguments.size(); ++i) {
    Buffer* const* list = &required(required(args.arguments, "its arguments"), "its arguments");
    Buffer& argument = required(list[i], "an argument");
    if (argument.memory->device != &device) {
      fail(Code::InvalidArgument, "argument ", i, " of ", name, " is on ",
           argument.memory->device->description.debug_name, ", but the program runs on ",
           device.description.debug_name);
    }
    arguments[i] = &argument;
  }

  HostCallbacks callbacks(options);
  const ClientOptions& client = args.self->client->options;
  const runtime::ScopedOpenMp threads(client.openmp);
  compiler::Launch launched = compiler::launch(
      info.executable, device.worker, arguments,
      {{options.non_donatable.data, options.non_donatable.size}, &callbacks, client.inline_execution});
  for (size_t i = 0; i < launched.results.size(); ++i) {
    results[i] = new Buffer(device.memories[info.result_kind_ids[i]], info.result_types[i],
                            {std::move(launched.results[i]), launched.done});
  }
  if (args.done) args.done[0] = new Event{std::move(launched.done)};
}

}  // namespace

void define_execute_functions(Api& api) {
  define(api.loaded_execute, [](auto& args) { execute(args); });
  define(api.context_create, [](auto& args) { args.result = new ExecuteContext; });
  define_release(api.context_destroy);
}

}  // namespace ferrule::pjrt
