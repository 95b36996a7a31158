// The devices that run one launch of a program together, and their meetings in its collectives.
#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <mutex>

#include "runtime/collective/collective.h"
#include "runtime/event.h"
#include "runtime/interrupt.h"

namespace ferrule::runtime {

using Seconds = std::chrono::duration<double>;

/// Stands for the ranks of a team that run in other processes. Several threads call it at once.
class RemoteRanks {
 public:
  virtual ~RemoteRanks() = default;

  virtual bool holds(int rank) const = 0;
  /// Performs a meeting that has some of these ranks, on the thread of the last local member to arrive. While
  /// it waits, it calls `check` often, which throws once the team has failed or the run is interrupted.
  /// What this throws fails the team.
  virtual void perform(const Meeting& meeting, const std::function<void()>& check) = 0;
  /// A local rank has ended, and will come to no further meeting.
  virtual void announce_end(int rank, const Outcome& outcome) noexcept = 0;
};

/// Each rank has a thread of its own, which calls `enter`, then `meet` for each collective, then `leave`.
/// The first failure is the team's: it ends every wait, interrupts every loop, and refuses later meetings.
class Team {
 public:
  /// `devices` holds the id of each rank's device. A wait for other ranks fails after `timeout`.
  Team(Dims devices, Seconds timeout, std::shared_ptr<RemoteRanks> remote = nullptr);
  Team(const Team&) = delete;
  Team& operator=(const Team&) = delete;
  ~Team();

  int size() const { return static_cast<int>(devices_.size()); }
  int rank_of(int64_t device) const;
  /// How many of the ranks run in this process.
  int local_size() const { return local_size_; }

  /// Lets a failure interrupt `run`, until this is called with null.
  void enter(int rank, RunningProgram* run);
  /// Returns when the rank's results are written and its operands are no longer needed. Throws the team's
  /// failure, which is INVALID_ARGUMENT where members of a group disagree, ABORTED where one has finished
  /// without coming, and DEADLINE_EXCEEDED where one does not come in time.
  void meet(int rank, const Collective& op, void* const* buffers);
  /// Returns the outcome to report, which is the team's failure where that has interrupted the rank.
  Outcome leave(int rank, Outcome outcome);

 private:
  struct Seat;
  struct Work;
  enum class Signal : uint8_t;

  bool is_local(int64_t rank) const { return !remote_ || !remote_->holds(static_cast<int>(rank)); }
  /// Returns the buffers of the group where this rank is the last to come, and otherwise nothing.
  std::vector<void* const*> arrive(int rank, const Collective& op, void* const* buffers);
  void lead(int rank, const Meeting& meeting);
  void help(Work& work, const Dims& group);
  void release(const Dims& group, Signal signal);
  /// Helps if asked, until the meeting is over.
  void await(int rank, const Collective& op);
  void check_patience(int rank, Seconds waited);

  // These need the lock.
  void fail_all(const Error& error);
  void check_progress();
  Error absence(int64_t absent, int64_t waiting) const;

  const Dims devices_;
  const Seconds timeout_;
  const std::shared_ptr<RemoteRanks> remote_;
  int local_size_ = 0;
  std::vector<Seat> seats_;

  std::mutex mutex_;
  Outcome failure_;
  /// The local ranks that have neither left nor are waiting for others to come.
  int active_ = 0;
};

/// Where a run stands among the devices of its program.
struct Place {
  int rank = 0;
  /// Null where the program has no collectives.
  Team* team = nullptr;
};

// For messages.
/// What the peers of a device get for its error.
Error failure_of(int64_t device, const Error& error);
std::string name_devices(const Dims& ids);
std::string name_duration(Seconds duration);

}  // namespace ferrule::runtime
