#include "compiler/launch.h"

#include <algorithm>

#include "runtime/copy.h"

namespace ferrule::compiler {
namespace {

using runtime::Buffer;
using runtime::EventPtr;
using runtime::Storage;

/// Handing a program to the device's thread and its end back costs two wake-ups of up to 100 us.
constexpr std::chrono::microseconds kLongestRunOnCaller{1000};

/// One execution, holding all that it touches.
struct Job {
  std::shared_ptr<const Executable> executable;
  std::vector<runtime::Contents> arguments;
  std::vector<std::shared_ptr<Storage>> results;
  EventPtr done;

  void execute(runtime::HostChannels* host) const {
    std::vector<void*> buffers;
    buffers.reserve(executable->buffer_count());
    for (const runtime::Contents& argument : arguments) {
      if (const runtime::Outcome& outcome = argument.defined->wait()) throw Error(*outcome);
      buffers.push_back(argument.storage->data());
    }
    const Compiled& compiled = executable->compiled();
    for (size_t i = 0; i < results.size(); ++i) {
      void* result = results[i]->data();
      buffers.push_back(result);
      const int parameter = compiled.program.result_aliases[i];
      if (parameter < 0 || buffers[parameter] == result) continue;
      runtime::copy_bytes(result, buffers[parameter], compiled.results[i].bytes());
      buffers[parameter] = result;
    }
    executable->run(std::move(buffers), host, arguments);
  }

  void run(runtime::HostChannels* host) {
    runtime::Outcome outcome = runtime::outcome_of([&] { execute(host); });
    // Released first, so that whoever wakes up finds this memory ready for reuse.
    arguments.clear();
    results.clear();
    done->set(std::move(outcome));
  }
};

/// Returns which arguments the call consumes.
std::vector<bool> check_arguments(const Executable& executable, std::span<Buffer* const> arguments,
                                  const LaunchOptions& options) {
  executable.check_argument_count(arguments.size());
  std::vector<bool> donated = executable.compiled().donated;
  for (int64_t position : options.non_donatable) {
    if (position >= 0 && position < std::ssize(donated)) donated[position] = false;
  }
  for (size_t i = 0; i < arguments.size(); ++i) {
    executable.check_argument(i, arguments[i]->type());
    if (arguments[i]->is_deleted()) {
      fail(Code::InvalidArgument, "argument ", i, " of ", executable.compiled().name,
           ": the buffer has been deleted or donated");
    }
  }
  if (std::ranges::find(donated, true) == donated.end()) return donated;

  std::vector<std::pair<const Buffer*, size_t>> uses;
  for (size_t i = 0; i < arguments.size(); ++i) uses.emplace_back(arguments[i], i);
  std::ranges::sort(uses);
  for (size_t i = 1; i < uses.size(); ++i) {
    const size_t first = uses[i - 1].second;
    const size_t second = uses[i].second;
    if (uses[i - 1].first != uses[i].first || !(donated[first] || donated[second])) continue;
    fail(Code::InvalidArgument, "arguments ", first, " and ", second, " of ", executable.compiled().name,
         " are the same buffer, which cannot be ",
         donated[first] && donated[second] ? "donated twice" : "both donated and read");
  }
  return donated;
}

/// Gives the job its arguments and results, and returns the events that it must wait for.
std::vector<EventPtr> acquire_buffers(Job& job, std::span<Buffer* const> arguments,
                                      const std::vector<bool>& donated) {
  const Compiled& compiled = job.executable->compiled();
  const std::vector<int>& aliases = compiled.program.result_aliases;
  const auto allocate = [&](size_t i) { return std::make_shared<Storage>(compiled.results[i].bytes()); };

  // Allocation comes first, so that running out of memory consumes no argument.
  job.results.reserve(aliases.size());
  for (size_t i = 0; i < aliases.size(); ++i) {
    job.results.push_back(aliases[i] >= 0 && donated[aliases[i]] ? nullptr : allocate(i));
  }

  std::vector<EventPtr> pending;
  const auto depend_on = [&](const EventPtr& event) {
    if (!event->is_ready() && (pending.empty() || pending.back() != event)) pending.push_back(event);
  };
  std::vector<bool> writable(arguments.size());
  job.arguments.reserve(arguments.size());
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (donated[i]) {
      runtime::Donated donation = arguments[i]->donate();
      writable[i] = donation.writable;
      std::ranges::for_each(donation.readers, depend_on);
      job.arguments.push_back(std::move(donation.contents));
    } else {
      job.arguments.push_back(arguments[i]->read(job.done));
    }
    depend_on(job.arguments.back().defined);
  }
  for (size_t i = 0; i < aliases.size(); ++i) {
    if (!job.results[i])
      job.results[i] = writable[aliases[i]] ? job.arguments[aliases[i]].storage : allocate(i);
  }
  return pending;
}

}  // namespace

Launch launch(const std::shared_ptr<const Executable>& executable, runtime::Device& device,
              std::span<Buffer* const> arguments, const LaunchOptions& options) {
  const std::vector<bool> donated = check_arguments(*executable, arguments, options);
  Launch launched{.done = std::make_shared<runtime::Event>()};
  try {
    Job job{.executable = executable, .done = launched.done};
    std::vector<EventPtr> pending = acquire_buffers(job, arguments, donated);
    launched.results = job.results;
    const bool has_effects = executable->compiled().has_effects;
    if (executable->calls_host() || options.on_caller) {
      if (has_effects) pending.push_back(device.last_effect());
      for (const EventPtr& event : pending) event->wait();
      job.run(options.host);
      if (const runtime::Outcome& outcome = launched.done->wait(); outcome && executable->calls_host())
        throw Error(*outcome);
    } else if (pending.empty() && !has_effects && executable->last_duration() < kLongestRunOnCaller) {
      job.run(nullptr);
    } else {
      if (has_effects) pending.push_back(device.order_effects(launched.done));
      device.submit(pending, [job = std::move(job)]() mutable { job.run(nullptr); });
    }
  } catch (const std::exception&) {
    // The event may already stand among the readers of some arguments.
    if (!launched.done->is_ready()) launched.done->set(current_error());
    throw;
  }
  return launched;
}

}  // namespace ferrule::compiler
