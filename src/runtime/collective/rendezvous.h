// Makes teams of devices, whether their programs are launched in one call or separately.
//
// A team starts when all its members are known and all their inputs are ready, and then enters the queues of
// all its devices in one step. Any two teams therefore stand in the same order on every device that they
// share, and no order of launches can deadlock them.
#pragma once

#include <condition_variable>
#include <list>
#include <map>
#include <optional>

#include "runtime/collective/team.h"
#include "runtime/device.h"
#include "runtime/thread.h"

namespace ferrule::runtime {

/// One device's part in a launch. Exactly one of `run` and `abandon` is called; neither may throw.
struct Participant {
  int64_t device = 0;
  std::vector<EventPtr> inputs;
  /// Called once in any case. Hands a task to the participant's thread, and does not wait.
  Device::Slot start;
  std::function<void(Place)> run;
  std::function<void(const Error&)> abandon;
};

/// Starts the participants, which are the team's local ranks.
void start_team(const std::shared_ptr<Team>& team, std::vector<Participant> participants);
/// Fails them instead.
void abandon(std::vector<Participant> participants, const Error& error);

/// What separate launches must share in order to meet.
struct DeviceGroup {
  std::string key;
  int64_t size = 0;
  /// The device of each rank. Where it is empty, the ranks go to the devices that come, by ascending id.
  Dims assignment;
  Seconds timeout{};
  /// Launches with different ids never meet.
  int64_t launch_id = 0;
};

std::string to_string(const DeviceGroup& group);

/// One device's launch in a group, or its failure to launch.
struct Arrival {
  DeviceGroup group;
  int64_t device = 0;
  /// Differs between the arrivals of a device. Those of a team together name it in every process.
  int64_t ticket = 0;
  Outcome failure;
};

/// The clients of other processes, whose devices may be in the same groups.
class Peers {
 public:
  virtual ~Peers() = default;

  /// Tells those whom it may concern, and does not wait.
  virtual void announce(const Arrival& arrival) = 0;
  /// What they have announced since the last call, each in its order. One thread calls this and `find_loss`.
  virtual std::vector<Arrival> take_arrivals() = 0;
  /// The error for a group that cannot be completed, as a process has gone.
  virtual Outcome find_loss(const DeviceGroup& group, const Dims& arrived) const = 0;
  /// Each process that has some of the devices calls this once.
  virtual std::shared_ptr<RemoteRanks> connect(const Dims& devices, int64_t team, Seconds timeout) = 0;
};

/// How long to sleep between two looks for news from other processes, which cannot wake a thread.
std::chrono::nanoseconds polling_pause(std::chrono::nanoseconds waited);

/// The nth launch of a group on one device meets the nth on the others. With peers, every process sees the
/// same arrivals and so forms the same teams, which then run on each device in the order of their launches.
class Rendezvous {
 public:
  explicit Rendezvous(std::shared_ptr<Peers> peers = nullptr);
  /// Abandons those who still wait. With peers, who need their parts, it first lets all launches end.
  ~Rendezvous();

  /// Does not wait for the others, unless the device is far ahead of those of other processes.
  void join(const DeviceGroup& group, Participant participant);
  /// Stands for a launch that has failed: the others fail too, now or when they come.
  void decline(const DeviceGroup& group, int64_t device, const Error& error);

 private:
  using Clock = std::chrono::steady_clock;

  struct Round {
    explicit Round(const DeviceGroup& group) : group(group) {}

    DeviceGroup group;
    Clock::time_point start = Clock::now();
    /// Lets Ctrl-C end the wait.
    RunningProgram registration{/*calls_host=*/true};
    Dims arrived;
    std::vector<Participant> waiting;
    Outcome failure;
    /// Made of the tickets.
    uint64_t team = 0;
    /// The ticket of the first participant in this process.
    int64_t turn = 0;
  };
  struct Turn {
    int64_t number = 0;
    EventPtr started = Event::done();
  };
  using Rounds = std::list<Round>;

  /// An arrival without a ticket is from this process.
  void arrive(Arrival arrival, std::optional<Participant> participant);
  void start(const Round& round, std::vector<Participant> participants) const;
  /// Takes in the peers' arrivals, and ends the rounds that have waited too long or are interrupted.
  void watch();

  // These need the lock.
  Rounds::iterator find_round(const DeviceGroup& group, int64_t device);
  void take_turn(Round& round, Participant& participant);
  Outcome find_failure(const Round& round) const;

  const std::shared_ptr<Peers> peers_;
  std::mutex mutex_;
  std::condition_variable changed_;
  Rounds rounds_;
  int64_t last_ticket_ = 0;
  Clock::time_point last_launch_;
  /// By device.
  std::map<int64_t, Turn> last_turns_;
  /// The participants that have taken a turn and not ended.
  int64_t unfinished_ = 0;
  /// A round has ended, or the last participant has.
  std::condition_variable progress_;
  bool stopping_ = false;
  bool watcher_sleeps_ = false;
  std::optional<Thread> watcher_;
};

}  // namespace ferrule::runtime
