// The processes that `mpiexec` has started, and messages between them. Any call of MPI may hang once a
// process has died, even MPI_Isend, so one thread makes them all, with no lock held, and nobody waits for it
// for long.
#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <map>
#include <mutex>
#include <optional>

#include "runtime/mpi/library.h"
#include "runtime/mpi/message.h"
#include "runtime/thread.h"

namespace ferrule::runtime::mpi {

/// A message, or else why no more will come from its sender. The reason completes "the process ...".
struct Letter {
  int sender = 0;
  std::optional<Message> message;
  Outcome farewell;
};

/// There is one, which is never destroyed. Any thread may call it. Processes go by their MPI ranks.
class World {
 public:
  /// Starts MPI, unless the host has, and waits for the others to do so. Throws FailedPrecondition where
  /// there is no MPI or no launcher, and DeadlineExceeded.
  static World& join(std::chrono::duration<double> timeout);

  int rank() const { return rank_; }
  int size() const { return static_cast<int>(peers_.size()); }

  /// The nth channel that this process opens is the nth of every other.
  int open_channel();
  void close_channel(int channel) noexcept;
  /// Does not wait. Messages from one process to another keep their order; those to one that has gone are
  /// dropped.
  void send(int receiver, int channel, Message message);
  /// All that has come since the last call. Waiting threads call this often, which also hurries MPI along.
  std::vector<Letter> receive(int channel);

 private:
  using Clock = std::chrono::steady_clock;
  enum class Stage : uint8_t { Starting, Running, Leaving, Over };
  enum class Control : uint8_t { Question, Answer, Goodbye };

  struct Transfer {
    Message message;
    int channel = 0;
    Handle request = 0;
  };
  struct Peer {
    std::deque<Transfer> outgoing;
    std::deque<Transfer> incoming;
    Outcome farewell;
    /// It is dead or cannot be reached. MPI may still own its transfers, so they are kept.
    bool is_lost = false;
    /// When it was asked for a sign of life that has not come yet.
    std::optional<Clock::time_point> asked;
  };

  struct Outgoing {
    int receiver = 0;
    int channel = 0;
    Message message;
  };

  World() = default;
  /// Waits for the others to leave too, unless `hurry` is set or one has died.
  void leave(bool hurry, bool finalise);

  // These run on MPI's thread.
  void serve();
  void start();
  /// Sends and receives what it can, and then waits a little.
  void take_step();
  void say_goodbye();
  void progress();
  void accept();
  void complete(int peer);
  void deliver(int sender, const Transfer& transfer);
  void post(int receiver, int channel, Message message);
  void post(int receiver, Control control);
  void call_roll();
  void dismiss(int peer, const Error& farewell);
  void lose(int peer, const Error& farewell);
  bool is_sending() const;

  Library mpi_;
  Handle communicator_ = 0;
  int rank_ = 0;
  /// Whether Ferrule has started MPI, and so must end it.
  bool owns_mpi_ = false;
  int process_id_ = 0;
  /// Other threads only read the farewells, which change under the lock.
  std::vector<Peer> peers_;
  Clock::time_point last_traffic_;
  bool has_said_goodbye_ = false;
  /// Whether the job has failed, so that there is no use in waiting for the others at its end.
  std::atomic<bool> is_hopeless_ = false;

  std::mutex mutex_;
  std::condition_variable wake_;
  std::condition_variable stage_changed_;
  Stage stage_ = Stage::Starting;
  Outcome start_failure_;
  bool is_wanted_ = false;
  bool must_finalise_ = false;
  Clock::time_point last_step_;
  std::vector<Outgoing> outbox_;
  int last_channel_ = 0;
  /// For the open channels, and those that others have opened first.
  std::map<int, std::vector<Letter>> inboxes_;
  std::optional<Thread> thread_;
};

}  // namespace ferrule::runtime::mpi
