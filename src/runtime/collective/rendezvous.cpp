#include "runtime/collective/rendezvous.h"

#include <algorithm>
#include <utility>

namespace ferrule::runtime {
namespace {

constexpr std::chrono::milliseconds kPollTime{20};

std::string describe(const Group& group) {
  if (group.key.empty()) return cat("the launch on ", name_devices(group.assignment));
  return cat("the group '", group.key, "' of ", group.size);
}

Error lateness(const Group& group, Dims arrived) {
  const std::string rest = cat(" to ", describe(group), " within ", name_duration(group.timeout));
  Dims missing = group.assignment;
  std::erase_if(missing, [&](int64_t device) { return contains(arrived, device); });
  if (!missing.empty()) return {Code::DeadlineExceeded, cat(name_devices(missing), " did not come", rest)};
  std::ranges::sort(arrived);
  return {Code::DeadlineExceeded, cat("only ", name_devices(arrived), " came", rest)};
}

void start_group(const Group& group, std::vector<Participant> participants) {
  std::ranges::sort(participants, {}, [&](const Participant& participant) -> int64_t {
    if (group.assignment.empty()) return participant.device;
    return std::ranges::find(group.assignment, participant.device) - group.assignment.begin();
  });
  Dims devices;
  for (const Participant& participant : participants) devices.push_back(participant.device);
  start_team(std::make_shared<Team>(std::move(devices), group.timeout), std::move(participants));
}

}  // namespace

void start_team(const std::shared_ptr<Team>& team, std::vector<Participant> participants) {
  std::vector<EventPtr> inputs;
  for (const Participant& participant : participants)
    inputs.insert(inputs.end(), participant.inputs.begin(), participant.inputs.end());
  on_all_ready(inputs, [team, participants = std::move(participants)]() mutable {
    // Never destroyed: teams may still start while the process exits.
    static auto* const order = new std::mutex;
    const std::lock_guard lock(*order);
    for (Participant& participant : participants) {
      participant.start([team, rank = team->rank_of(participant.device), run = std::move(participant.run)] {
        run({rank, team.get()});
      });
    }
  });
}

void abandon(std::vector<Participant> participants, const Error& error) {
  for (Participant& participant : participants) {
    participant.abandon(error);
    participant.start([] {});
  }
}

Rendezvous::~Rendezvous() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  changed_.notify_one();
  watcher_.reset();
  for (Round& round : rounds_)
    abandon(std::move(round.waiting), Error(Code::Cancelled, "the client has been destroyed"));
}

void Rendezvous::join(const Group& group, Participant participant) {
  const int64_t device = participant.device;
  arrive(group, device, std::move(participant), {});
}

void Rendezvous::decline(const Group& group, int64_t device, const Error& error) {
  arrive(group, device, std::nullopt, failure_of(device, error));
}

Rendezvous::Rounds::iterator Rendezvous::find_round(const Group& group, int64_t device) {
  const auto found = std::ranges::find_if(rounds_, [&](const Round& round) {
    const Group& other = round.group;
    return other.key == group.key && other.launch_id == group.launch_id &&
           (!group.key.empty() || other.assignment == group.assignment) && !contains(round.arrived, device);
  });
  if (found != rounds_.end()) return found;
  if (!watcher_) watcher_.emplace("ferrule-groups", [this] { watch(); });
  if (watcher_sleeps_) changed_.notify_one();
  return rounds_.emplace(rounds_.end(), group);
}

void Rendezvous::arrive(const Group& group, int64_t device, std::optional<Participant> participant,
                        Outcome failure) {
  std::vector<Participant> settled;
  if (participant) settled.push_back(std::move(*participant));
  const Outcome refusal = outcome_of([&] {
    const std::lock_guard lock(mutex_);
    const auto round = find_round(group, device);
    if (!failure && (group.size != round->group.size || group.assignment != round->group.assignment)) {
      failure = Error(
          Code::InvalidArgument,
          cat("the devices disagree on the size or assignment of their group: device ", device, " is in ",
              describe(group), ", and device ", round->arrived[0], " in ", describe(round->group)));
    }
    if (!round->failure) round->failure = failure;
    failure = round->failure;
    round->arrived.push_back(device);
    std::ranges::move(std::exchange(settled, {}), std::back_inserter(round->waiting));
    // Of two sizes the smaller ends the round, so that it does not linger to fail a later launch.
    const bool is_complete = std::ssize(round->arrived) >= std::min(group.size, round->group.size);
    if (is_complete || failure) settled = std::exchange(round->waiting, {});
    if (is_complete) rounds_.erase(round);
  });
  if (refusal) failure = refusal;
  if (failure) return abandon(std::move(settled), *failure);
  if (!settled.empty()) start_group(group, std::move(settled));
}

void Rendezvous::watch() {
  std::unique_lock lock(mutex_);
  while (!stopping_) {
    const auto now = std::chrono::steady_clock::now();
    const auto over = std::ranges::find_if(rounds_, [&](const Round& round) {
      return round.registration.is_interrupted() || now - round.start >= round.group.timeout;
    });
    if (over == rounds_.end()) {
      watcher_sleeps_ = rounds_.empty();
      if (watcher_sleeps_) changed_.wait(lock);
      // A pause after every waking keeps a quick succession of rounds from waking this thread for each.
      watcher_sleeps_ = false;
      if (!stopping_) changed_.wait_for(lock, kPollTime);
      continue;
    }
    const Error error = over->registration.is_interrupted()
                            ? Error(Code::Cancelled, cat(describe(over->group), " was interrupted"))
                            : lateness(over->group, over->arrived);
    std::vector<Participant> waiting = std::move(over->waiting);
    rounds_.erase(over);
    lock.unlock();
    abandon(std::move(waiting), error);
    lock.lock();
  }
}

}  // namespace ferrule::runtime
