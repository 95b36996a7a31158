#include "runtime/collective/rendezvous.h"

#include <algorithm>
#include <utility>

#include "base/hash.h"

namespace ferrule::runtime {
namespace {

constexpr std::chrono::milliseconds kPollTime{20};
/// Each launch that waits holds the memory of its results.
constexpr int64_t kMostRoundsAhead = 32;

bool is_same_group(const DeviceGroup& a, const DeviceGroup& b) {
  return a.key == b.key && (!a.key.empty() || a.assignment == b.assignment);
}

Error lateness(const DeviceGroup& group, Dims arrived) {
  const std::string rest = cat(" to ", group, " within ", name_duration(group.timeout));
  Dims missing = group.assignment;
  std::erase_if(missing, [&](int64_t device) { return contains(arrived, device); });
  if (!missing.empty()) return {Code::DeadlineExceeded, cat(name_devices(missing), " did not come", rest)};
  std::ranges::sort(arrived);
  return {Code::DeadlineExceeded, cat("only ", name_devices(arrived), " came", rest)};
}

}  // namespace

std::string to_string(const DeviceGroup& group) {
  if (group.key.empty()) return cat("the launch on ", name_devices(group.assignment));
  return cat("the group '", group.key, "' of ", group.size);
}

std::chrono::nanoseconds polling_pause(std::chrono::nanoseconds waited) {
  using namespace std::chrono_literals;
  return std::clamp<std::chrono::nanoseconds>(waited / 16, 20us, 1ms);
}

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

// NOLINTNEXTLINE(performance-unnecessary-value-param): it takes them in order to release them
void abandon(std::vector<Participant> participants, const Error& error) {
  for (Participant& participant : participants) {
    participant.abandon(error);
    participant.start([] {});
  }
}

Rendezvous::Rendezvous(std::shared_ptr<Peers> peers) : peers_(std::move(peers)) {
  if (peers_) watcher_.emplace("ferrule-groups", [this] { watch(); });
}

Rendezvous::~Rendezvous() {
  {
    std::unique_lock lock(mutex_);
    progress_.wait(lock, [&] { return unfinished_ == 0; });
    stopping_ = true;
  }
  changed_.notify_one();
  watcher_.reset();
  for (Round& round : rounds_)
    abandon(std::move(round.waiting), Error(Code::Cancelled, "the client has been destroyed"));
}

void Rendezvous::join(const DeviceGroup& group, Participant participant) {
  const int64_t device = participant.device;
  if (peers_) {
    const auto is_waiting = [&](const Round& round) {
      return contains(round.arrived, device) && !round.failure;
    };
    std::unique_lock lock(mutex_);
    progress_.wait(lock, [&] { return std::ranges::count_if(rounds_, is_waiting) < kMostRoundsAhead; });
  }
  arrive({group, device}, std::move(participant));
}

void Rendezvous::decline(const DeviceGroup& group, int64_t device, const Error& error) {
  arrive({group, device, 0, failure_of(device, error)}, std::nullopt);
}

Rendezvous::Rounds::iterator Rendezvous::find_round(const DeviceGroup& group, int64_t device) {
  const auto found = std::ranges::find_if(rounds_, [&](const Round& round) {
    return is_same_group(round.group, group) && round.group.launch_id == group.launch_id &&
           !contains(round.arrived, device);
  });
  if (found != rounds_.end()) return found;
  if (!watcher_) watcher_.emplace("ferrule-groups", [this] { watch(); });
  if (watcher_sleeps_) changed_.notify_one();
  return rounds_.emplace(rounds_.end(), group);
}

void Rendezvous::arrive(Arrival arrival, std::optional<Participant> participant) {
  const DeviceGroup& group = arrival.group;
  Outcome& failure = arrival.failure;
  std::vector<Participant> settled;
  if (participant) settled.push_back(std::move(*participant));
  Rounds complete;
  const Outcome refusal = outcome_of([&] {
    const std::lock_guard lock(mutex_);
    if (peers_ && arrival.ticket == 0) {
      arrival.ticket = ++last_ticket_;
      peers_->announce(arrival);
      last_launch_ = Clock::now();
      changed_.notify_one();
    }
    const auto round = find_round(group, arrival.device);
    if (!failure && (group.size != round->group.size || group.assignment != round->group.assignment)) {
      failure =
          Error(Code::InvalidArgument,
                cat("the devices disagree on the size or assignment of their group: device ", arrival.device,
                    " is in ", group, ", and device ", round->arrived[0], " in ", round->group));
    }
    if (!round->failure) round->failure = failure;
    failure = round->failure;
    round->arrived.push_back(arrival.device);
    round->team += hash_combine(hash_combine(0, arrival.device), arrival.ticket);
    if (participant && peers_) {
      // A process keeps to its own time-out.
      round->group.timeout = group.timeout;
      take_turn(*round, settled[0]);
    }
    std::ranges::move(std::exchange(settled, {}), std::back_inserter(round->waiting));
    // Of two sizes the smaller ends the round, so that it does not linger to fail a later launch.
    const bool is_complete = std::ssize(round->arrived) >= std::min(group.size, round->group.size);
    if (is_complete || failure) settled = std::exchange(round->waiting, {});
    if (is_complete) complete.splice(complete.end(), rounds_, round);
    if (!peers_ || !(is_complete || failure)) return;
    // A process that is many launches behind is not late while it keeps coming.
    for (Round& later : rounds_) {
      if (is_complete && is_same_group(later.group, group)) later.start = Clock::now();
    }
    progress_.notify_all();
  });
  if (refusal) failure = refusal;
  if (failure) return abandon(std::move(settled), *failure);
  if (!settled.empty()) start(complete.front(), std::move(settled));
}

// Inputs become ready in different orders in different processes, so a team waits until the one before it
// has started. It never waits for a later round, so those of one process cannot wait for each other.
void Rendezvous::take_turn(Round& round, Participant& participant) {
  if (round.turn == 0) round.turn = last_ticket_;
  const auto started = std::make_shared<Event>();
  EventPtr previous = Event::done();
  if (Turn& last = last_turns_[participant.device]; last.number < round.turn)
    previous = std::exchange(last, {round.turn, started}).started;
  participant.inputs.push_back(previous);
  const auto finish = [this] {
    const std::lock_guard lock(mutex_);
    if (--unfinished_ == 0) progress_.notify_all();
  };
  participant.run = [=, run = std::move(participant.run)](Place place) {
    started->set();
    run(place);
    finish();
  };
  participant.abandon = [=, abandon = std::move(participant.abandon)](const Error& error) {
    previous->on_ready([started](const Outcome&) { started->set(); });
    abandon(error);
    finish();
  };
  ++unfinished_;
}

void Rendezvous::start(const Round& round, std::vector<Participant> participants) const {
  const DeviceGroup& group = round.group;
  Dims devices = group.assignment.empty() ? round.arrived : group.assignment;
  if (group.assignment.empty()) std::ranges::sort(devices);
  std::shared_ptr<Team> team;
  const Outcome failure = outcome_of([&] {
    std::shared_ptr<RemoteRanks> remote;
    if (participants.size() < devices.size())
      remote = peers_->connect(devices, static_cast<int64_t>(round.team), group.timeout);
    team = std::make_shared<Team>(std::move(devices), group.timeout, std::move(remote));
  });
  failure ? abandon(std::move(participants), *failure) : start_team(team, std::move(participants));
}

Outcome Rendezvous::find_failure(const Round& round) const {
  if (round.registration.is_interrupted())
    return Error(Code::Cancelled, cat(round.group, " was interrupted"));
  if (Clock::now() - round.start >= round.group.timeout) return lateness(round.group, round.arrived);
  return peers_ ? peers_->find_loss(round.group, round.arrived) : Outcome();
}

void Rendezvous::watch() {
  std::unique_lock lock(mutex_);
  while (!stopping_) {
    Outcome cut_off;
    if (peers_) {
      lock.unlock();
      cut_off = outcome_of([&] {
        for (Arrival& arrival : peers_->take_arrivals()) arrive(std::move(arrival), std::nullopt);
      });
      lock.lock();
    }
    Outcome failure;
    const auto over = std::ranges::find_if(rounds_, [&](const Round& round) {
      return (failure = cut_off ? cut_off : find_failure(round)).has_value();
    });
    if (over != rounds_.end()) {
      std::vector<Participant> waiting = std::move(over->waiting);
      rounds_.erase(over);
      progress_.notify_all();
      lock.unlock();
      abandon(std::move(waiting), *failure);
      lock.lock();
    } else if (peers_) {
      const bool is_awaited =
          std::ranges::any_of(rounds_, [](const Round& round) { return !round.waiting.empty(); });
      changed_.wait_for(lock, is_awaited ? polling_pause(Clock::now() - last_launch_) : kPollTime);
    } else {
      watcher_sleeps_ = rounds_.empty();
      if (watcher_sleeps_) changed_.wait(lock);
      // A pause after every waking keeps a quick succession of rounds from waking this thread for each.
      watcher_sleeps_ = false;
      if (!stopping_) changed_.wait_for(lock, kPollTime);
    }
  }
}

}  // namespace ferrule::runtime
