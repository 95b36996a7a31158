// The messages that are on their way between this process and one other. Only MPI's thread uses it.
#pragma once

#include <chrono>
#include <deque>
#include <optional>

#include "runtime/mpi/library.h"
#include "runtime/mpi/message.h"

namespace ferrule::runtime::mpi {

struct Transfer {
  Message message;
  int tag = 0;
  Handle request = 0;
};

/// Messages keep their order, and no call waits. Unavailable from any of them means that MPI has failed
/// somewhere, not necessarily on this line.
class Line {
 public:
  Line(const Library& mpi, Handle communicator, int peer)
      : mpi_(mpi), communicator_(communicator), peer_(peer) {}

  /// The message leaves in a later `push`.
  void post(Message message, int tag);
  void push();
  /// Starts to receive a message that a probe has matched.
  void accept(Handle match, int tag, Message room);
  /// The next message, once the whole of it has come.
  std::optional<Transfer> pull();
  /// Nothing more is sent or received. MPI may still own the transfers, so they are kept.
  void cut() { is_cut_ = true; }

  bool is_sending() const { return !is_cut_ && !(unsent_.empty() && outgoing_.empty()); }
  int64_t incoming_bytes() const;

 private:
  using Clock = std::chrono::steady_clock;

  bool is_done(Transfer& transfer, Status& status);

  const Library& mpi_;
  Handle communicator_;
  int peer_;
  bool is_cut_ = false;
  std::deque<Transfer> unsent_;
  Clock::time_point next_try_;
  std::deque<Transfer> outgoing_;
  std::deque<Transfer> incoming_;
};

}  // namespace ferrule::runtime::mpi
