#include "exec/launch.h"

#include <algorithm>
#include <deque>

#include "exec/arguments.h"
#include "runtime/copy.h"
#include "runtime/thread_pool.h"

namespace ferrule::exec {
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
  /// How many devices of this process were launched with it, its own included.
  int64_t company = 1;

  void execute(runtime::HostChannels* host, runtime::Place place) const {
    // Where the devices fill the cores, the pool's workers would only be in their way.
    std::optional<runtime::ScopedSerial> serial;
    if (company > 1 && company >= runtime::thread_count()) serial.emplace();
    for (const runtime::Contents& argument : arguments) {
      if (const runtime::Outcome& outcome = argument.defined->wait()) throw Error(*outcome);
    }
    std::vector<void*> buffers;
    buffers.reserve(executable->buffer_count());
    list_addresses(executable->program(), arguments, results, runtime::copy_bytes, buffers);
    executable->run(std::move(buffers), host, arguments, place);
  }

  void run(runtime::HostChannels* host, runtime::Place place) {
    if (place.team) company = place.team->local_size();
    runtime::Outcome outcome = runtime::outcome_of([&] { execute(host, place); });
    finish(place.team ? place.team->leave(place.rank, std::move(outcome)) : std::move(outcome));
  }

  void finish(runtime::Outcome outcome) {
    // Released first, so that whoever wakes up finds this memory ready for reuse.
    arguments.clear();
    results.clear();
    done->set(std::move(outcome));
  }
};

/// Gives the job its arguments and results, and returns the events that it must wait for.
std::vector<EventPtr> acquire_buffers(Job& job, std::span<Buffer* const> arguments,
                                      const std::vector<bool>& donated) {
  Acquired acquired = acquire(job.executable->program(), arguments, donated, job.done,
                              [](int64_t bytes) { return std::make_shared<Storage>(bytes); });
  job.arguments = std::move(acquired.arguments);
  job.results = std::move(acquired.results);
  std::vector<EventPtr> pending = std::move(acquired.readers);
  for (const runtime::Contents& argument : job.arguments) {
    if (!argument.defined->is_ready() && (pending.empty() || pending.back() != argument.defined))
      pending.push_back(argument.defined);
  }
  return pending;
}

/// Launches a device that meets no other. The arguments have been checked.
Launch launch_alone(const std::shared_ptr<const Executable>& executable, runtime::Device& device,
                    std::span<Buffer* const> arguments, const std::vector<bool>& donated,
                    const LaunchOptions& options, int64_t company) {
  const runtime::Place place{options.rank};
  Launch launched{.done = std::make_shared<runtime::Event>()};
  try {
    Job job{.executable = executable, .done = launched.done, .company = company};
    std::vector<EventPtr> pending = acquire_buffers(job, arguments, donated);
    launched.results = job.results;
    const bool has_effects = executable->program().has_effects;
    if (executable->calls_host() || options.on_caller) {
      if (has_effects) pending.push_back(device.last_effect());
      for (const EventPtr& event : pending) event->wait();
      job.run(options.host, place);
      if (const runtime::Outcome& outcome = launched.done->wait(); outcome && executable->calls_host())
        throw Error(*outcome);
    } else if (pending.empty() && !has_effects &&
               executable->last_duration() < kLongestRunOnCaller / company) {
      job.run(nullptr, place);
    } else {
      if (has_effects) pending.push_back(device.order_effects(launched.done));
      device.submit(pending, [job = std::move(job), place]() mutable { job.run(nullptr, place); });
    }
  } catch (const std::exception&) {
    // The event may already stand among the readers of some arguments.
    if (!launched.done->is_ready()) launched.done->set(current_error());
    throw;
  }
  return launched;
}

/// The members of a team that one call launches.
class Crew {
 public:
  /// Throws before anything can start.
  Crew(const std::shared_ptr<const Executable>& executable, std::span<const Member> members)
      : calls_host_(executable->calls_host()) {
    std::vector<std::vector<bool>> donated;
    for (const Member& member : members)
      donated.push_back(
          check_arguments(executable->program(), member.arguments, member.options.non_donatable));
    try {
      for (const Member& member : members) enlist(executable, member);
      // One crew at a time, or two could each come to wait for the other on one of their devices.
      static auto* const mutex = new TurnMutex;
      const std::lock_guard lock(*mutex);
      for (size_t i = 0; i < members.size(); ++i) acquire(i, members[i], donated[i]);
    } catch (const std::exception&) {
      runtime::abandon(take_participants(), current_error());
      throw;
    }
  }

  std::vector<runtime::Participant> take_participants() { return std::move(participants_); }

  /// For once the participants have been handed on.
  std::vector<Launch> finish() {
    if (!calls_host_) return std::move(launches_);
    threads_.clear();
    for (const Launch& launched : launches_) {
      if (const runtime::Outcome& outcome = launched.done->wait()) throw Error(*outcome);
    }
    return std::move(launches_);
  }

 private:
  void enlist(const std::shared_ptr<const Executable>& executable, const Member& member) {
    const auto job =
        std::make_shared<Job>(Job{.executable = executable, .done = std::make_shared<runtime::Event>()});
    jobs_.push_back(job);
    participants_.push_back({.device = member.device_id,
                             .start = calls_host_ ? reserve_thread() : member.device->reserve(),
                             .run = [job, host = calls_host_ ? member.options.host : nullptr](
                                        runtime::Place place) { job->run(host, place); },
                             .abandon = [job](const Error& error) { job->finish(error); }});
  }

  void acquire(size_t i, const Member& member, const std::vector<bool>& donated) {
    Job& job = *jobs_[i];
    std::vector<EventPtr>& inputs = participants_[i].inputs = acquire_buffers(job, member.arguments, donated);
    if (job.executable->program().has_effects)
      inputs.push_back(calls_host_ ? member.device->last_effect() : member.device->order_effects(job.done));
    launches_.push_back({job.results, job.done});
  }

  /// Callbacks may launch and await anything, so they must not hold up a device's thread. Nor do they run
  /// on the caller's, whose thread-local settings, such as JAX's mesh, are those of the whole program.
  runtime::Device::Slot reserve_thread() {
    const auto is_set = std::make_shared<runtime::Event>();
    const auto task = std::make_shared<std::function<void()>>();
    threads_.emplace_back("ferrule-host", [is_set, task] {
      is_set->wait();
      (*task)();
    });
    return [is_set, task](std::function<void()> given) {
      *task = std::move(given);
      is_set->set();
    };
  }

  bool calls_host_;
  std::vector<std::shared_ptr<Job>> jobs_;
  std::vector<runtime::Participant> participants_;
  std::vector<Launch> launches_;
  std::deque<runtime::Thread> threads_;
};

}  // namespace

Launch launch(const std::shared_ptr<const Executable>& executable, runtime::Device& device,
              std::span<Buffer* const> arguments, const LaunchOptions& options) {
  return launch_alone(executable, device, arguments,
                      check_arguments(executable->program(), arguments, options.non_donatable), options, 1);
}

std::vector<Launch> launch_together(const std::shared_ptr<const Executable>& executable,
                                    std::span<const Member> members,
                                    const std::shared_ptr<runtime::Team>& team) {
  if (executable->has_collectives() || executable->calls_host()) {
    Crew crew(executable, members);
    runtime::start_team(team, crew.take_participants());
    return crew.finish();
  }
  std::vector<std::vector<bool>> donated;
  for (const Member& member : members)
    donated.push_back(check_arguments(executable->program(), member.arguments, member.options.non_donatable));
  std::vector<Launch> launches;
  for (const Member& member : members) {
    launches.push_back(launch_alone(executable, *member.device, member.arguments, donated[launches.size()],
                                    {.rank = team->rank_of(member.device_id)}, std::ssize(members)));
  }
  return launches;
}

std::vector<Launch> launch_in_group(const std::shared_ptr<const Executable>& executable,
                                    std::span<const Member> members, runtime::Rendezvous& rendezvous,
                                    const runtime::DeviceGroup& group) {
  std::optional<Crew> crew;
  try {
    crew.emplace(executable, members);
  } catch (const std::exception&) {
    for (const Member& member : members) rendezvous.decline(group, member.device_id, current_error());
    throw;
  }
  for (runtime::Participant& participant : crew->take_participants())
    rendezvous.join(group, std::move(participant));
  return crew->finish();
}

}  // namespace ferrule::exec
