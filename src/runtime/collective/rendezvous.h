// Makes teams of devices, whether their programs are launched in one call or separately.
//
// A team starts when all its members are known and all their inputs are ready, and then enters the queues of
// all its devices in one step. Any two teams therefore stand in the same order on every device that they
// share, and no order of launches can deadlock them.
#pragma once

#include <condition_variable>
#include <list>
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
struct Group {
  std::string key;
  int64_t size = 0;
  /// The device of each rank. Where it is empty, the ranks go to the devices that come, by ascending id.
  Dims assignment;
  Seconds timeout{};
  /// Launches with different ids never meet.
  int64_t launch_id = 0;
};

/// The nth launch of a group on one device meets the nth on the others.
class Rendezvous {
 public:
  Rendezvous() = default;
  /// Abandons those who still wait.
  ~Rendezvous();

  /// Does not wait for the others.
  void join(const Group& group, Participant participant);
  /// Stands for a launch that has failed: the others fail too, now or when they come.
  void decline(const Group& group, int64_t device, const Error& error);

 private:
  struct Round {
    explicit Round(const Group& group) : group(group) {}

    Group group;
    std::chrono::steady_clock::time_point start = std::chrono::steady_clock::now();
    /// Lets Ctrl-C end the wait.
    Run registration{/*calls_host=*/true};
    Dims arrived;
    std::vector<Participant> waiting;
    Outcome failure;
  };
  using Rounds = std::list<Round>;

  void arrive(const Group& group, int64_t device, std::optional<Participant> participant, Outcome failure);
  Rounds::iterator find_round(const Group& group, int64_t device);
  /// Ends the rounds that have waited too long or are interrupted.
  void watch();

  std::mutex mutex_;
  std::condition_variable changed_;
  Rounds rounds_;
  bool stopping_ = false;
  bool watcher_sleeps_ = false;
  std::optional<Thread> watcher_;
};

}  // namespace ferrule::runtime
