// The processes that `mpiexec` has started, and messages between them. Any call of MPI may hang once a
// process has died, so one thread makes them all, with no lock held, and nobody waits for it for long.
//
// MPI tells neither which process an error is about, nor that a link is cut. So every process sends
// heartbeats to every other, and the one that falls silent is the one that is lost.
#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <map>
#include <mutex>
#include <optional>

#include "runtime/collective/team.h"
#include "runtime/mpi/line.h"
#include "runtime/thread.h"

namespace ferrule::runtime::mpi {

/// A message, or else why no more will come from its sender. The reason completes "the process ...".
struct Letter {
  int sender = 0;
  std::optional<Message> message;
  Outcome farewell;
};

/// Why no more messages will pass between any processes. The reason follows the names of the lost ones.
struct Loss {
  Dims processes;
  Error reason;
};

struct Mail {
  std::vector<Letter> letters;
  std::optional<Loss> loss;
};

/// There is one, which is never destroyed. Any thread may call it. Processes go by their MPI ranks.
class World {
 public:
  /// Starts MPI, unless the host has, and waits for the others to do so. Throws FailedPrecondition where
  /// there is no MPI or no launcher, and DeadlineExceeded. The first call sets how long a process may be
  /// silent.
  static World& join(Seconds timeout, Seconds heartbeat_timeout);

  int rank() const { return rank_; }
  int size() const { return static_cast<int>(peers_.size()); }

  /// The nth channel that this process opens is the nth of every other.
  int open_channel();
  void close_channel(int channel) noexcept;
  /// Does not wait. Messages from one process to another keep their order; those to one that has gone are
  /// dropped.
  void send(int receiver, int channel, Message message);
  /// All that has come since the last call. Waiting threads call this often, which also hurries MPI along.
  Mail receive(int channel);

 private:
  using Clock = std::chrono::steady_clock;
  enum class Stage : uint8_t { Starting, Running, Leaving, Over };
  /// After Goodbye a process waits for the others, and after Flight it does not.
  enum class Control : uint8_t { Heartbeat, Goodbye, Flight, Loss };

  struct Peer {
    Line line;
    Outcome farewell;
    Seconds silence{};
  };

  struct Outgoing {
    int receiver = 0;
    int channel = 0;
    Message message;
  };

  explicit World(Seconds heartbeat_timeout) : heartbeat_timeout_(heartbeat_timeout) {}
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
  void deliver(int sender, const Transfer& transfer);
  void obey(int sender, MessageReader control);
  void post(int receiver, int channel, Message message);
  static MessageWriter write(Control control);
  void post_to_all(const MessageWriter& control);
  void beat();
  void find_silent_peers();
  void dismiss(int peer, const Error& farewell);
  void lose(const Loss& loss);
  bool is_broken() const { return fault_ || loss_; }
  bool is_sending() const;

  const Seconds heartbeat_timeout_;
  Library mpi_;
  Handle communicator_ = 0;
  int rank_ = 0;
  /// Whether Ferrule has started MPI, and so must end it.
  bool owns_mpi_ = false;
  int process_id_ = 0;
  /// Other threads only read the farewells, which change under the lock.
  std::vector<Peer> peers_;
  Clock::time_point last_traffic_;
  Clock::time_point last_beat_;
  Clock::time_point last_look_;
  /// MPI's first error. A message may be missing since, so only controls pass, to find out who is lost.
  Outcome fault_;
  Seconds fault_age_{};
  bool has_said_goodbye_ = false;
  /// Whether the job has failed, so that there is no use in waiting for the others at its end.
  std::atomic<bool> is_hopeless_ = false;

  std::mutex mutex_;
  std::condition_variable wake_;
  std::condition_variable stage_changed_;
  Stage stage_ = Stage::Starting;
  Outcome start_failure_;
  std::optional<Loss> loss_;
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
