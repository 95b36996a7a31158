// The last member of a group to arrive leads the meeting. It does a small one alone, so that every other
// member sleeps and wakes just once. For a large one it calls in as many members as there are cores, and they
// share out the pieces.
#include "runtime/collective/team.h"

#include <algorithm>
#include <atomic>
#include <charconv>
#include <condition_variable>
#include <utility>

#include "runtime/thread_pool.h"

namespace ferrule::runtime {
namespace {

using Clock = std::chrono::steady_clock;

/// A few times the cost of sleeping and waking.
constexpr std::chrono::microseconds kSpinTime{100};
/// How often a sleeper looks for an interruption and at the time.
constexpr std::chrono::milliseconds kPollTime{20};
/// Moving this much takes about as long as waking a thread.
constexpr int64_t kBytesPerHelper = 512 << 10;

}  // namespace

enum class Team::Signal : uint8_t { None, Help, Done, Failed };

/// Lives on the leader's stack, which stays until the last worker has let go.
struct Team::Work {
  LocalExchange exchange;
  std::atomic<int64_t> next_piece = 0;
  std::atomic<int64_t> workers = 0;
};

struct alignas(64) Team::Seat {
  void post(Signal news) {
    {
      const std::lock_guard lock(mutex);
      signal = news;
    }
    posted.notify_one();
  }

  /// None where nothing comes for a while.
  Signal take(bool spin) {
    const auto is_posted = [&] { return signal != Signal::None; };
    if (spin) {
      for (const auto until = Clock::now() + kSpinTime; !is_posted() && Clock::now() < until;)
        std::this_thread::yield();
    }
    if (!is_posted()) {
      std::unique_lock lock(mutex);
      posted.wait_for(lock, kPollTime, is_posted);
    }
    return signal.exchange(Signal::None);
  }

  bool is_interrupted() const { return run && run->is_interrupted(); }

  // Under the team's lock.
  RunningProgram* run = nullptr;
  bool has_left = false;
  /// Set while the rank waits for others to come.
  const Collective* op = nullptr;
  void* const* buffers = nullptr;

  /// Comes with Help.
  Work* work = nullptr;
  std::atomic<Signal> signal = Signal::None;
  std::mutex mutex;
  std::condition_variable posted;
};

Team::Team(Dims devices, Seconds timeout, std::shared_ptr<RemoteRanks> remote)
    : devices_(std::move(devices)), timeout_(timeout), remote_(std::move(remote)), seats_(devices_.size()) {
  for (int rank = 0; rank < size(); ++rank) local_size_ += is_local(rank);
  active_ = local_size_;
}

Team::~Team() = default;

int Team::rank_of(int64_t device) const {
  return static_cast<int>(std::ranges::find(devices_, device) - devices_.begin());
}

void Team::enter(int rank, RunningProgram* run) {
  const std::lock_guard lock(mutex_);
  seats_[rank].run = run;
  if (run && failure_) run->interrupt();
}

void Team::meet(int rank, const Collective& op, void* const* buffers) {
  if (op.group_numbers.size() != devices_.size() || op.group_numbers[rank] < 0) {
    fail(Code::InvalidArgument, op.description, " has no place for rank ", rank, " of ", devices_.size());
  }
  const Meeting meeting{op, op.group_of(rank), arrive(rank, op, buffers)};
  if (meeting.buffers.empty()) return await(rank, op);
  lead(rank, meeting);
}

std::vector<void* const*> Team::arrive(int rank, const Collective& op, void* const* buffers) {
  const Dims& group = op.group_of(rank);
  const std::lock_guard lock(mutex_);
  if (failure_) throw Error(*failure_);
  seats_[rank].op = &op;
  seats_[rank].buffers = buffers;
  --active_;
  bool is_last = true;
  for (const int64_t member : group) {
    if (!is_local(member)) continue;
    const Collective* theirs = seats_[member].op;
    if (theirs && theirs->signature == op.signature) continue;
    is_last = false;
    if (seats_[member].has_left) fail_all(absence(member, rank));
    if (theirs && contains(theirs->group_of(static_cast<int>(member)), rank)) {
      fail_all(Error(Code::InvalidArgument,
                     cat("the devices disagree: device ", devices_[rank], " is in ", op.description,
                         ", and device ", devices_[member], " in ", theirs->description)));
    }
    if (failure_) break;
  }
  if (!is_last) {
    check_progress();
    return {};
  }
  std::vector<void* const*> all(group.size());
  for (size_t position = 0; position < group.size(); ++position) {
    if (!is_local(group[position])) continue;
    all[position] = seats_[group[position]].buffers;
    seats_[group[position]].op = nullptr;
    ++active_;
  }
  return all;
}

void Team::lead(int rank, const Meeting& meeting) {
  const Dims& group = meeting.group;
  std::optional<Work> work;
  const Outcome outcome = outcome_of([&] {
    if (std::ranges::all_of(group, [&](int64_t member) { return is_local(member); })) {
      work.emplace(LocalExchange(meeting));
      return;
    }
    remote_->perform(meeting, [&] {
      const std::lock_guard lock(mutex_);
      if (failure_) throw Error(*failure_);
      if (seats_[rank].is_interrupted()) fail(Code::Cancelled, meeting.op.description, " was interrupted");
    });
  });
  if (outcome) {
    const std::lock_guard lock(mutex_);
    fail_all(*outcome);
  }
  if (!work) {
    release(group, outcome ? Signal::Failed : Signal::Done);
    return await(rank, meeting.op);
  }

  // Other groups are at work at about the same time, and get their share of the cores.
  const int64_t cores = ceil_div(thread_count() * std::ssize(group), local_size_);
  int64_t helpers = std::min({std::ssize(group) - 1, cores - 1, work->exchange.bytes() / kBytesPerHelper});
  work->workers = helpers + 1;
  for (const int64_t member : group) {
    if (member == rank || helpers-- <= 0) continue;
    seats_[member].work = &*work;
    seats_[member].post(Signal::Help);
  }
  help(*work, group);
  await(rank, meeting.op);
}

void Team::help(Work& work, const Dims& group) {
  for (int64_t piece = work.next_piece++; piece < work.exchange.piece_count(); piece = work.next_piece++)
    work.exchange.perform(piece);
  if (--work.workers == 0) release(group, Signal::Done);
}

void Team::release(const Dims& group, Signal signal) {
  for (const int64_t member : group) {
    if (is_local(member)) seats_[member].post(signal);
  }
}

void Team::await(int rank, const Collective& op) {
  Seat& seat = seats_[rank];
  const auto start = Clock::now();
  const bool has_core = local_size_ <= thread_count();
  for (bool spin = has_core;;) {
    const Signal signal = seat.take(spin);
    spin = has_core && signal != Signal::None;
    switch (signal) {
      case Signal::None: check_patience(rank, Clock::now() - start); break;
      case Signal::Help: help(*seat.work, op.group_of(rank)); break;
      case Signal::Done: return;
      // Never changed once it is set.
      case Signal::Failed: throw Error(failure_.value());
    }
  }
}

void Team::check_patience(int rank, Seconds waited) {
  const std::lock_guard lock(mutex_);
  const Collective* op = seats_[rank].op;
  if (!op) return;
  if (seats_[rank].is_interrupted())
    return fail_all(Error(Code::Cancelled, cat(op->description, " was interrupted")));
  if (waited < timeout_) return;
  Dims missing;
  for (const int64_t member : op->group_of(rank)) {
    const Collective* theirs = seats_[member].op;
    if (is_local(member) && (!theirs || theirs->signature != op->signature))
      missing.push_back(devices_[member]);
  }
  fail_all(Error(Code::DeadlineExceeded, cat(name_devices(missing), " did not come to ", op->description,
                                             " within ", name_duration(timeout_))));
}

Outcome Team::leave(int rank, Outcome outcome) {
  {
    const std::lock_guard lock(mutex_);
    seats_[rank].has_left = true;
    --active_;
    if (outcome && failure_ && outcome->code() == Code::Cancelled) outcome = failure_;
    if (outcome) fail_all(failure_of(devices_[rank], *outcome));
    for (int other = 0; other < size(); ++other) {
      const Collective* op = seats_[other].op;
      if (op && contains(op->group_of(other), rank)) fail_all(absence(rank, other));
    }
    check_progress();
  }
  if (remote_) remote_->announce_end(rank, outcome);
  return outcome;
}

void Team::fail_all(const Error& error) {
  if (failure_) return;
  failure_ = error;
  for (Seat& seat : seats_) {
    if (seat.run) seat.run->interrupt();
    if (!std::exchange(seat.op, nullptr)) continue;
    ++active_;
    seat.post(Signal::Failed);
  }
}

void Team::check_progress() {
  if (active_ > 0 || failure_) return;
  std::string waits;
  for (int rank = 0; rank < size(); ++rank) {
    if (const Collective* op = seats_[rank].op)
      waits += cat("; device ", devices_[rank], " is in ", op->description);
  }
  if (!waits.empty()) fail_all(Error(Code::InvalidArgument, "the devices all wait for each other" + waits));
}

Error Team::absence(int64_t absent, int64_t waiting) const {
  return {Code::Aborted,
          cat("device ", devices_[absent], " finished without joining ", seats_[waiting].op->description,
              ", where device ", devices_[waiting], " waits")};
}

Error failure_of(int64_t device, const Error& error) {
  return {error.code(), cat("device ", device, " failed: ", error.what())};
}

std::string name_devices(const Dims& ids) {
  return ids.size() == 1 ? cat("device ", ids[0]) : cat("devices ", ids);
}

std::string name_duration(Seconds duration) {
  char digits[32];
  return std::string(digits, std::to_chars(digits, std::end(digits), duration.count()).ptr) + " s";
}

}  // namespace ferrule::runtime
