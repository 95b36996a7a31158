#include "runtime/mpi/line.h"

namespace ferrule::runtime::mpi {
namespace {

/// MPICH never frees the request of a send that it has refused.
constexpr std::chrono::milliseconds kRetryPause{20};

}  // namespace

void Line::post(Message message, int tag) {
  if (!is_cut_) unsent_.push_back({std::move(message), tag});
}

void Line::push() {
  while (!is_cut_ && !unsent_.empty() && Clock::now() >= next_try_) {
    // It is kept first, since MPI must not be left with memory that an exception frees.
    auto& [message, tag, request] = outgoing_.emplace_back(unsent_.front());
    bool is_sent = false;
    const Outcome failure = outcome_of(
        [&] { is_sent = mpi_.try_send(message.data(), message.size, peer_, tag, communicator_, &request); });
    if (is_sent) {
      unsent_.pop_front();
      continue;
    }
    outgoing_.pop_back();
    next_try_ = Clock::now() + kRetryPause;
    if (failure) throw Error(*failure);
  }
  for (Status status{}; !is_cut_ && !outgoing_.empty() && is_done(outgoing_.front(), status);)
    outgoing_.pop_front();
}

void Line::accept(Handle match, int tag, Message room) {
  Transfer& transfer = incoming_.emplace_back(Transfer{std::move(room), tag});
  const int code =
      mpi_.Imrecv_c(transfer.message.data(), transfer.message.size, kByte, &match, &transfer.request);
  if (code != 0) cut();
  mpi_.check(code);
}

std::optional<Transfer> Line::pull() {
  Status status{};
  if (is_cut_ || incoming_.empty() || !is_done(incoming_.front(), status)) return std::nullopt;
  Transfer transfer = std::move(incoming_.front());
  incoming_.pop_front();
  // Where the connection breaks in the middle, MPICH cancels the receive, which then succeeds.
  Count bytes = 0;
  mpi_.check(mpi_.Get_count_c(&status, kByte, &bytes));
  if (bytes != transfer.message.size)
    fail(Code::Unavailable, "a message from MPI rank ", peer_, " broke off");
  return transfer;
}

int64_t Line::incoming_bytes() const {
  int64_t bytes = 0;
  for (const Transfer& transfer : incoming_) bytes += transfer.message.size;
  return bytes;
}

bool Line::is_done(Transfer& transfer, Status& status) {
  int flag = 0;
  const int code = mpi_.Test(&transfer.request, &flag, &status);
  // An error without the flag comes from MPI's progress, and may be about any process.
  if (code != 0 && flag != 0) cut();
  mpi_.check(code);
  return flag != 0;
}

}  // namespace ferrule::runtime::mpi
