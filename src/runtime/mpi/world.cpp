#include "runtime/mpi/world.h"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <cstdlib>
#include <thread>
#include <utility>

namespace ferrule::runtime::mpi {
namespace {

using namespace std::chrono_literals;

/// A channel is an MPI tag. Of the others, an empty message says that the sender has closed it.
constexpr int kControlChannel = 0;
constexpr auto kIdlePause = 10ms;
constexpr auto kBusyPause = 200us;
/// After a message, another is likely soon.
constexpr auto kSpinTime = 200us;
/// At exit, how long MPI's thread may stay in one call, and how long a failed job may take to send the rest.
constexpr auto kLongestCall = 10s;
constexpr auto kLastSendsTime = 1s;
constexpr int kBeatsPerTimeout = 10;
/// In bytes a second. Heartbeats queue behind a long message, which gets the time that it takes at this rate.
constexpr double kSlowestTransfer = 1e6;

std::atomic<bool> death_reported = false;

/// Without its automatic clean-up, mpiexec reports a death to the survivors with a signal that would end
/// them.
void observe_deaths() {
  struct sigaction action{};
  sigaction(SIGUSR1, nullptr, &action);
  if (action.sa_handler != SIG_DFL) return;
  action.sa_handler = [](int) { death_reported = true; };
  action.sa_flags = SA_RESTART;
  sigaction(SIGUSR1, &action, nullptr);
}

/// The user's own settings stay.
void set_defaults(const Library& mpi) {
  // An error's text is cut short, and the cause would come after the stack.
  setenv("MPIR_CVAR_PRINT_ERROR_STACK", "0", /*replace=*/0);
  // On Ethernet MPICH would take this obsolete provider of libfabric's, and not `tcp`.
  setenv("FI_PROVIDER", "^sockets", /*replace=*/0);
  // Where MPICH has both, it prefers UCX, which crashes a process when its peer on another machine dies.
  char text[kLongestVersionText] = "";
  int size = 0;
  mpi.check(mpi.Get_library_version(text, &size));
  const std::string_view version = text;
  const std::string_view device = version.substr(std::min(version.find("ch4:"), version.size()));
  if (device.find("ofi") < device.find('\n')) setenv("MPIR_CVAR_CH4_NETMOD", "ofi", /*replace=*/0);
}

bool has_launcher() { return std::getenv("PMI_RANK") || std::getenv("PMI_PORT") || std::getenv("PMIX_RANK"); }

}  // namespace

World& World::join(Seconds timeout, Seconds heartbeat_timeout) {
  static auto* const world = new World(heartbeat_timeout);
  std::unique_lock lock(world->mutex_);
  if (!world->thread_) world->thread_.emplace("ferrule-mpi", [] { world->serve(); });
  for (const auto start = Clock::now(); world->stage_ == Stage::Starting;) {
    if (Clock::now() - start >= timeout) {
      fail(Code::DeadlineExceeded, "not all processes started MPI within ", name_duration(timeout),
           ", or they cannot reach each other: FI_TCP_IFACE chooses the network interface");
    }
    world->stage_changed_.wait_for(lock, kIdlePause);
  }
  if (world->start_failure_) throw Error(*world->start_failure_);
  if (world->stage_ != Stage::Running) fail(Code::FailedPrecondition, "MPI has been finalised");
  return *world;
}

void World::start() {
  mpi_ = Library::load();
  int is_started = 0;
  int is_finalised = 0;
  mpi_.check(mpi_.Initialized(&is_started));
  mpi_.check(mpi_.Finalized(&is_finalised));
  if (is_finalised) fail(Code::FailedPrecondition, "MPI has been finalised");
  owns_mpi_ = !is_started;
  if (owns_mpi_ && !has_launcher())
    fail(Code::FailedPrecondition, "a client for several processes must be started by MPICH's mpiexec");
  observe_deaths();
  if (owns_mpi_) set_defaults(mpi_);
  int level = 0;
  mpi_.check(owns_mpi_ ? mpi_.Init_thread(nullptr, nullptr, kThreadMultiple, &level)
                       : mpi_.Query_thread(&level));
  if (level < kThreadMultiple) fail(Code::FailedPrecondition, "MPI must be started with MPI_THREAD_MULTIPLE");
  if (owns_mpi_) {
    for (const Handle communicator : {kWorld, kSelf})
      mpi_.check(mpi_.Comm_set_errhandler(communicator, kErrorsReturn));
  }
  mpi_.check(mpi_.Comm_dup(kWorld, &communicator_));
  mpi_.check(mpi_.Comm_set_errhandler(communicator_, kErrorsReturn));
  int count = 0;
  mpi_.check(mpi_.Comm_rank(communicator_, &rank_));
  mpi_.check(mpi_.Comm_size(communicator_, &count));
  mpi_.prepare_sending();
  for (int peer = 0; peer < count; ++peer) peers_.push_back({Line(mpi_, communicator_, peer)});
  peers_[rank_].line.cut();
  last_look_ = Clock::now();

  // MPI_Finalize begins by deleting this attribute, so a host that calls it stops Ferrule's use of MPI first.
  const DeleteAttribute on_finalise = [](Handle, int, void* world, void*) {
    static_cast<World*>(world)->leave(/*hurry=*/false, /*finalise=*/false);
    return 0;
  };
  int key = 0;
  mpi_.check(mpi_.Comm_create_keyval(nullptr, on_finalise, &key, nullptr));
  mpi_.check(mpi_.Comm_set_attr(kSelf, key, this));
  process_id_ = getpid();
  const auto at_exit = [](int status, void* closure) {
    World& world = *static_cast<World*>(closure);
    if (getpid() == world.process_id_) world.leave(/*hurry=*/status != 0, world.owns_mpi_);
  };
  on_exit(at_exit, this);
}

void World::serve() {
  const Outcome failure = outcome_of([&] { start(); });
  std::unique_lock lock(mutex_);
  start_failure_ = failure;
  stage_ = failure ? Stage::Over : Stage::Running;
  last_step_ = Clock::now();
  stage_changed_.notify_all();
  if (failure) return;
  while (stage_ == Stage::Running || !outbox_.empty()) {
    lock.unlock();
    take_step();
    lock.lock();
  }
  lock.unlock();
  say_goodbye();
  // MPI_Finalize waits for every process. Without it the launcher learns that the job has failed.
  if (must_finalise_ && !is_hopeless_) mpi_.Finalize();
  lock.lock();
  stage_ = Stage::Over;
  stage_changed_.notify_all();
}

void World::take_step() {
  std::unique_lock lock(mutex_);
  std::vector<Outgoing> outbox = std::exchange(outbox_, {});
  is_wanted_ = false;
  last_step_ = Clock::now();
  lock.unlock();
  for (auto& [receiver, channel, message] : outbox) {
    if (!peers_[receiver].farewell && !is_broken()) post(receiver, channel, std::move(message));
  }
  progress();
  if (Clock::now() - last_traffic_ < kSpinTime) return std::this_thread::yield();
  lock.lock();
  wake_.wait_for(lock, is_sending() ? kBusyPause : kIdlePause, [&] { return is_wanted_; });
}

void World::say_goodbye() {
  post_to_all(write(is_hopeless_ ? Control::Flight : Control::Goodbye));
  has_said_goodbye_ = true;
  const auto all_have_left = [&] {
    return std::ranges::count_if(peers_, [](const Peer& peer) { return !peer.farewell; }) == 1;
  };
  while (!all_have_left() && !is_hopeless_) take_step();
  for (const auto start = Clock::now(); is_sending(); take_step()) {
    if (Clock::now() - start >= (is_hopeless_ ? Seconds(kLastSendsTime) : heartbeat_timeout_)) {
      is_hopeless_ = true;
      return;
    }
  }
}

void World::leave(bool hurry, bool finalise) {
  std::unique_lock lock(mutex_);
  if (stage_ != Stage::Running) return;
  stage_ = Stage::Leaving;
  must_finalise_ = finalise;
  if (hurry) is_hopeless_ = true;
  const auto is_stuck = [&] {
    return Clock::now() - last_step_ >= (is_hopeless_ || death_reported ? kLastSendsTime : kLongestCall);
  };
  while (stage_ != Stage::Over && !is_stuck()) stage_changed_.wait_for(lock, kIdlePause);
}

int World::open_channel() {
  const std::lock_guard lock(mutex_);
  std::vector<Letter>& inbox = inboxes_[++last_channel_];
  for (int peer = 0; peer < size(); ++peer) {
    if (peers_[peer].farewell) inbox.push_back({peer, std::nullopt, peers_[peer].farewell});
  }
  return last_channel_;
}

void World::close_channel(int channel) noexcept {
  outcome_of([&] {
    for (int peer = 0; peer < size(); ++peer) send(peer, channel, Message(0));
  });
  const std::lock_guard lock(mutex_);
  inboxes_.erase(channel);
}

void World::send(int receiver, int channel, Message message) {
  const std::lock_guard lock(mutex_);
  if (stage_ != Stage::Running || receiver == rank_) return;
  outbox_.push_back({receiver, channel, std::move(message)});
  is_wanted_ = true;
  wake_.notify_one();
}

Mail World::receive(int channel) {
  const std::lock_guard lock(mutex_);
  if (stage_ != Stage::Running) fail(Code::Cancelled, "this process has left MPI");
  is_wanted_ = true;
  wake_.notify_one();
  return {std::exchange(inboxes_.at(channel), {}), loss_};
}

void World::progress() {
  const auto attempt = [&](const auto& action) {
    if (const Outcome failure = outcome_of(action); failure && !fault_) fault_ = failure;
  };
  beat();
  for (Peer& peer : peers_) attempt([&] { peer.line.push(); });
  attempt([&] { accept(); });
  for (int peer = 0; peer < size(); ++peer) {
    attempt([&] {
      while (const std::optional<Transfer> transfer = peers_[peer].line.pull()) deliver(peer, *transfer);
    });
  }
  attempt([&] { find_silent_peers(); });
  if (fault_ || death_reported) is_hopeless_ = true;
}

void World::accept() {
  while (true) {
    int found = 0;
    Handle match = 0;
    Status status{};
    mpi_.check(mpi_.Improbe(kAnySource, kAnyTag, communicator_, &found, &match, &status));
    if (!found) return;
    Peer& sender = peers_[status.source];
    sender.silence = {};
    Count bytes = 0;
    mpi_.check(mpi_.Get_count_c(&status, kByte, &bytes));
    std::optional<Message> room;
    if (const Outcome failure = outcome_of([&] { room.emplace(bytes); }))
      return lose({{rank_}, Error(failure->code(), cat("cannot take a message: ", failure->what()))});
    sender.line.accept(match, status.tag, std::move(*room));
  }
}

void World::deliver(int sender, const Transfer& transfer) {
  peers_[sender].silence = {};
  const int channel = transfer.tag;
  if (channel == kControlChannel) return obey(sender, MessageReader(transfer.message));
  last_traffic_ = Clock::now();
  const std::lock_guard lock(mutex_);
  if (is_broken() || (channel <= last_channel_ && !inboxes_.contains(channel))) return;
  Letter& letter = inboxes_[channel].emplace_back(Letter{sender});
  if (transfer.message.size > 0) {
    letter.message = transfer.message;
  } else {
    letter.farewell = Error(Code::Aborted, "has destroyed its client");
  }
}

void World::obey(int sender, MessageReader control) {
  switch (static_cast<Control>(control.integer())) {
    case Control::Heartbeat: return;
    case Control::Flight:
      peers_[sender].line.cut();
      is_hopeless_ = true;
      [[fallthrough]];
    case Control::Goodbye: return dismiss(sender, Error(Code::Aborted, "has ended"));
    case Control::Loss: return lose({control.integers(), control.outcome().value()});
  }
}

void World::post(int receiver, int channel, Message message) {
  last_traffic_ = Clock::now();
  const Outcome failure = outcome_of([&] { peers_[receiver].line.post(std::move(message), channel); });
  if (failure && !fault_) fault_ = failure;
}

MessageWriter World::write(Control control) { return MessageWriter().integer(static_cast<int>(control)); }

void World::post_to_all(const MessageWriter& control) {
  // If this fails, the others find out by the silence.
  outcome_of([&] {
    const Message message = control.finish();
    for (Peer& peer : peers_) peer.line.post(message, kControlChannel);
  });
}

void World::beat() {
  if (has_said_goodbye_ || loss_ || Clock::now() - last_beat_ < heartbeat_timeout_ / kBeatsPerTimeout) return;
  last_beat_ = Clock::now();
  post_to_all(write(Control::Heartbeat));
}

void World::find_silent_peers() {
  if (loss_) return;
  // While this process stood still, as when the whole job is suspended, it could not have heard anything.
  const auto now = Clock::now();
  const Seconds passed =
      std::min<Seconds>(now - std::exchange(last_look_, now), heartbeat_timeout_ / kBeatsPerTimeout);
  if (fault_) fault_age_ += passed;
  Dims silent;
  bool is_overdue = false;
  for (int rank = 0; rank < size(); ++rank) {
    Peer& peer = peers_[rank];
    if (rank == rank_ || peer.farewell) continue;
    peer.silence += passed;
    // Those that were lost together have not had their last heartbeats at the same time.
    if (peer.silence < heartbeat_timeout_ / 2) continue;
    silent.push_back(rank);
    const Seconds transfer(fault_ ? 0 : peer.line.incoming_bytes() / kSlowestTransfer);
    is_overdue |= peer.silence >= heartbeat_timeout_ + transfer;
  }
  if (is_overdue) {
    lose({silent, Error(Code::Unavailable, cat("died or cannot be reached: no heartbeat came for ",
                                               name_duration(heartbeat_timeout_)))});
  } else if (silent.empty() && fault_age_ >= heartbeat_timeout_) {
    lose({{rank_}, Error(Code::Unavailable, cat("lost a message: ", fault_->what()))});
  }
}

void World::dismiss(int peer, const Error& farewell) {
  if (peers_[peer].farewell) return;
  const std::lock_guard lock(mutex_);
  peers_[peer].farewell = farewell;
  for (auto& [channel, inbox] : inboxes_) inbox.push_back({peer, std::nullopt, farewell});
}

void World::lose(const Loss& loss) {
  if (loss_) return;
  {
    const std::lock_guard lock(mutex_);
    loss_ = loss;
  }
  is_hopeless_ = true;
  for (const int64_t process : loss.processes) peers_.at(process).line.cut();
  // The others would otherwise blame this process, which now falls silent or ends.
  post_to_all(write(Control::Loss).integers(loss.processes).outcome(loss.reason));
}

bool World::is_sending() const {
  return std::ranges::any_of(peers_, [](const Peer& peer) { return peer.line.is_sending(); });
}

}  // namespace ferrule::runtime::mpi
