#include "compiler/gpu/for_gpus.h"
#include "exec/arguments.h"
#include "exec/launch.h"
#include "pjrt/entry.h"
#include "pjrt/handles.h"
#include "pjrt/host_callbacks.h"
#include "runtime/openmp.h"

namespace ferrule::pjrt {

/// Hosts make one for each call; Ferrule keeps nothing in it.
struct ExecuteContext {};

namespace {

/// One call of Execute, which has a list of arguments for each device that it starts.
class Call {
 public:
  explicit Call(ExecuteArgs& args)
      : args_(args),
        loaded_(*args.self),
        info_(*loaded_.info),
        name_(info_.compiled().name),
        options_(args.options ? widen(*args.options) : ExecuteOptions{}),
        size_(info_.compiled().devices.grid.size()) {
    if (loaded_.deleted) fail(Code::InvalidArgument, "the executable ", name_, " has been deleted");
  }

  void run() {
    if (!args_.device && !loaded_.assignment.empty() && loaded_.devices.empty())
      fail(Code::InvalidArgument, name_, " is assigned to the devices ", loaded_.assignment,
           ", which are in other processes");
    const bool is_separate =
        size_ == 1 || args_.device || (args_.device_count == 1 && loaded_.assignment.empty());
    const int64_t expected = is_separate                  ? 1
                             : loaded_.assignment.empty() ? size_
                                                          : std::ssize(loaded_.devices);
    if (args_.device_count != expected) {
      fail(Code::InvalidArgument, "this call of ", name_, " runs on ", expected,
           expected == 1 ? " device" : " devices", ", but got arguments for ", args_.device_count);
    }
    for (size_t list = 0; list < args_.device_count && !info_.result_types.empty(); ++list)
      required((&required(args_.results, "its results"))[list], "its results");
    is_separate ? run_one() : run_all();
  }

 private:
  void run_one() {
    Device& device = args_.device ? args_.device->addressable()
                     : size_ == 1 ? *loaded_.devices[0]
                                  : device_of(0);
    const Dims& assignment = loaded_.assignment;
    const int rank =
        size_ == 1
            ? 0
            : static_cast<int>(std::ranges::find(assignment, device.description.id) - assignment.begin());
    if (rank > 0 && rank == std::ssize(assignment)) {
      fail(Code::InvalidArgument, name_, " is assigned to the devices ", assignment, ", and not to ",
           device.description.debug_name);
    }
    if (info_.gpu_program) return run_on_gpu(device);
    const exec::Executable& executable = *info_.executable;
    if (executable.has_collectives() || (executable.asks_rank() && assignment.empty()))
      return join_group(device);

    HostCallbacks callbacks(options_, 0, device);
    const ClientOptions& client = loaded_.client->options;
    const runtime::ScopedOpenMp threads(client.openmp);
    deliver(0, device,
            exec::launch(info_.executable, device.worker, arguments(0, device),
                         {non_donatable(), &callbacks, client.inline_execution, rank}));
  }

  void run_on_gpu(Device& device) {
    HostCallbacks callbacks(options_, 0, device);
    deliver(0, device,
            info_.gpu_program->executable_for(required(device.gpu.get(), "its GPU"))
                .launch(info_.compiled(), arguments(0, device), {non_donatable(), &callbacks}));
  }

  void join_group(Device& device) {
    if (loaded_.assignment.empty() && loaded_.group_key.empty()) {
      fail(Code::InvalidArgument, name_, " runs on ", size_, " devices together. To launch them separately, ",
           "compile it with a device assignment or with the option ferrule_group_key");
    }
    launch_in_group({&device},
                    {loaded_.group_key, size_, loaded_.assignment, loaded_.timeout, options_.launch_id});
  }

  /// Where the arguments are refused, the rest of the group fails too.
  void launch_in_group(const std::vector<Device*>& devices, const runtime::DeviceGroup& group) {
    runtime::Rendezvous& rendezvous = loaded_.client->rendezvous;
    std::vector<exec::Member> own;
    if (const runtime::Outcome failure = runtime::outcome_of([&] { own = members(devices); })) {
      for (const Device* device : devices) rendezvous.decline(group, device->description.id, *failure);
      throw Error(*failure);
    }
    deliver(devices, exec::launch_in_group(info_.executable, own, rendezvous, group));
  }

  void run_all() {
    std::vector<Device*> devices = loaded_.devices;
    Dims ids = loaded_.assignment;
    for (int64_t list = std::ssize(ids); list < size_; ++list) {
      const int id = devices.emplace_back(&device_of(list))->description.id;
      if (contains(ids, id))
        fail(Code::InvalidArgument, "two lists of arguments of ", name_, " are on device ", id);
      ids.push_back(id);
    }
    // JAX's launch ids come from the compiled code, which differs between kinds of processor.
    if (loaded_.client->cluster.peers && info_.executable->has_collectives())
      return launch_in_group(devices, {loaded_.group_key, size_, std::move(ids), loaded_.timeout});
    deliver(devices, exec::launch_together(info_.executable, members(devices),
                                           std::make_shared<runtime::Team>(std::move(ids), loaded_.timeout)));
  }

  Buffer& argument(size_t list, size_t position) const {
    Buffer* const* buffers = &required((&required(args_.arguments, "its arguments"))[list], "its arguments");
    return required(buffers[position], "an argument");
  }

  /// Without an assignment, a program runs where its arguments are.
  Device& device_of(size_t list) const {
    if (args_.argument_count == 0) return loaded_.client->local_device(static_cast<int64_t>(list));
    return *argument(list, 0).memory->device;
  }

  std::vector<runtime::Buffer*> arguments(size_t list, const Device& device) const {
    check_argument_count(info_.compiled(), args_.argument_count);
    std::vector<runtime::Buffer*> buffers(args_.argument_count);
    for (size_t i = 0; i < buffers.size(); ++i) {
      Buffer& buffer = argument(list, i);
      if (buffer.memory->device != &device) {
        fail(Code::InvalidArgument, "argument ", i, " of ", name_, " is on ",
             buffer.memory->device->description.debug_name, ", but the program runs on ",
             device.description.debug_name);
      }
      buffers[i] = &buffer;
    }
    return buffers;
  }

  std::span<const int64_t> non_donatable() const {
    return {options_.non_donatable.data, options_.non_donatable.size};
  }

  std::vector<exec::Member> members(const std::vector<Device*>& devices) {
    std::vector<exec::Member> all;
    for (Device* device : devices) {
      const size_t list = all.size();
      all.push_back({device->description.id,
                     &device->worker,
                     arguments(list, *device),
                     {non_donatable(), &callbacks_.emplace_back(options_, list, *device)}});
    }
    return all;
  }

  void deliver(const std::vector<Device*>& devices, std::vector<exec::Launch> launches) const {
    for (size_t list = 0; list < devices.size(); ++list)
      deliver(list, *devices[list], std::move(launches[list]));
  }

  void deliver(size_t list, Device& device, exec::Launch launched) const {
    for (size_t i = 0; i < launched.results.size(); ++i) {
      args_.results[list][i] = new Buffer(device.memories[info_.result_kind_ids[i]], info_.result_types[i],
                                          {std::move(launched.results[i]), launched.done});
    }
    if (args_.done) args_.done[list] = new Event{std::move(launched.done)};
  }

  ExecuteArgs& args_;
  const LoadedExecutable& loaded_;
  const ExecutableInfo& info_;
  const std::string& name_;
  const ExecuteOptions options_;
  /// The number of devices that the program is for.
  const int64_t size_;
  /// A list, as an empty one allocates nothing.
  std::list<HostCallbacks> callbacks_;
};

}  // namespace

void define_execute_functions(Api& api) {
  define(api.loaded_execute, [](auto& args) { Call(args).run(); });
  define(api.context_create, [](auto& args) { args.result = new ExecuteContext; });
  define_release(api.context_destroy);
}

}  // namespace ferrule::pjrt
