#include "runtime/mpi/world.h"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <cstdlib>
#include <thread>
#include <utility>

#include "runtime/collective/team.h"

namespace ferrule::runtime::mpi {
namespace {

using namespace std::chrono_literals;

/// A channel is an MPI tag. Of the others, an empty message says that the sender has closed it.
constexpr int kControlChannel = 0;
constexpr auto kIdlePause = 10ms;
constexpr auto kBusyPause = 200us;
/// After a message, another is likely soon.
constexpr auto kSpinTime = 200us;
/// A live process answers within kIdlePause, whatever its host is doing.
constexpr auto kAnswerTime = 10s;
constexpr auto kRollCallPeriod = 1s;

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

/// Where MPICH has both, it prefers UCX, which crashes a process when its peer on another machine dies.
void prefer_libfabric(const Library& mpi) {
  char text[kLongestVersionText] = "";
  int size = 0;
  mpi.check(mpi.Get_library_version(text, &size));
  const std::string_view version = text;
  const std::string_view device = version.substr(std::min(version.find("ch4:"), version.size()));
  if (device.find("ofi") < device.find('\n')) setenv("MPIR_CVAR_CH4_NETMOD", "ofi", /*replace=*/0);
}

bool has_launcher() { return std::getenv("PMI_RANK") || std::getenv("PMI_PORT") || std::getenv("PMIX_RANK"); }

}  // namespace

World& World::join(std::chrono::duration<double> timeout) {
  static auto* const world = new World;
  std::unique_lock lock(world->mutex_);
  if (!world->thread_) world->thread_.emplace("ferrule-mpi", [] { world->serve(); });
  for (const auto start = Clock::now(); world->stage_ == Stage::Starting;) {
    if (Clock::now() - start >= timeout)
      fail(Code::DeadlineExceeded, "not all processes started MPI within ", name_duration(timeout));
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
  if (owns_mpi_) prefer_libfabric(mpi_);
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
  peers_.resize(count);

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
    if (!peers_[receiver].farewell) post(receiver, channel, std::move(message));
  }
  progress();
  if (Clock::now() - last_traffic_ < kSpinTime) return std::this_thread::yield();
  lock.lock();
  wake_.wait_for(lock, is_sending() ? kBusyPause : kIdlePause, [&] { return is_wanted_; });
}

void World::say_goodbye() {
  for (int peer = 0; peer < size(); ++peer) post(peer, Control::Goodbye);
  has_said_goodbye_ = true;
  const auto all_have_left = [&] {
    return std::ranges::count_if(peers_, [](const Peer& peer) { return !peer.farewell; }) == 1;
  };
  for (auto called = Clock::now(); is_sending() || !(all_have_left() || is_hopeless_); take_step()) {
    if (Clock::now() - called < kRollCallPeriod) continue;
    if (is_hopeless_) return;
    call_roll();
    called = Clock::now();
  }
}

void World::leave(bool hurry, bool finalise) {
  std::unique_lock lock(mutex_);
  if (stage_ != Stage::Running) return;
  stage_ = Stage::Leaving;
  must_finalise_ = finalise;
  if (hurry) is_hopeless_ = true;
  const auto is_stuck = [&] {
    return Clock::now() - last_step_ >= (is_hopeless_ || death_reported ? kRollCallPeriod : kAnswerTime);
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

std::vector<Letter> World::receive(int channel) {
  const std::lock_guard lock(mutex_);
  if (stage_ != Stage::Running) fail(Code::Cancelled, "this process has left MPI");
  is_wanted_ = true;
  wake_.notify_one();
  return std::exchange(inboxes_.at(channel), {});
}

void World::progress() {
  // MPI does not say which process a failure here is about.
  if (outcome_of([&] { accept(); }) || death_reported.exchange(false)) {
    is_hopeless_ = true;
    call_roll();
  }
  for (int peer = 0; peer < size(); ++peer) {
    const Peer& state = peers_[peer];
    if (state.is_lost) continue;
    if (const Outcome failure = outcome_of([&] { complete(peer); })) {
      lose(peer, Error(Code::Unavailable, cat("cannot be reached: ", failure->what())));
    } else if (state.asked && Clock::now() - *state.asked >= kAnswerTime) {
      lose(peer, Error(Code::Unavailable, "has died or no longer answers"));
    }
  }
}

void World::accept() {
  while (true) {
    int found = 0;
    Handle match = 0;
    Status status{};
    mpi_.check(mpi_.Improbe(kAnySource, kAnyTag, communicator_, &found, &match, &status));
    if (!found) return;
    Peer& sender = peers_[status.source];
    sender.asked.reset();
    const Outcome failure = outcome_of([&] {
      Count bytes = 0;
      mpi_.check(mpi_.Get_count_c(&status, kByte, &bytes));
      Transfer& transfer = sender.incoming.emplace_back(Transfer{Message(bytes), status.tag});
      mpi_.check(mpi_.Imrecv_c(transfer.message.data(), bytes, kByte, &match, &transfer.request));
    });
    if (failure) lose(status.source, Error(failure->code(), cat("cannot be heard: ", failure->what())));
  }
}

void World::complete(int peer) {
  const auto first_is_done = [&](std::deque<Transfer>& transfers) {
    int is_done = 0;
    Status status{};
    if (!transfers.empty()) mpi_.check(mpi_.Test(&transfers.front().request, &is_done, &status));
    return is_done != 0;
  };
  Peer& state = peers_[peer];
  for (; first_is_done(state.incoming); state.incoming.pop_front()) deliver(peer, state.incoming.front());
  while (!state.is_lost && first_is_done(state.outgoing)) state.outgoing.pop_front();
}

void World::deliver(int sender, const Transfer& transfer) {
  last_traffic_ = Clock::now();
  if (transfer.channel != kControlChannel) {
    const std::lock_guard lock(mutex_);
    if (transfer.channel <= last_channel_ && !inboxes_.contains(transfer.channel)) return;
    Letter& letter = inboxes_[transfer.channel].emplace_back(Letter{sender});
    if (transfer.message.size > 0) {
      letter.message = transfer.message;
    } else {
      letter.farewell = Error(Code::Aborted, "has destroyed its client");
    }
    return;
  }
  const auto control = static_cast<Control>(MessageReader(transfer.message).integer());
  if (control == Control::Goodbye) dismiss(sender, Error(Code::Aborted, "has ended"));
  if (control == Control::Question && !has_said_goodbye_) post(sender, Control::Answer);
}

void World::post(int receiver, int channel, Message message) {
  Peer& peer = peers_[receiver];
  if (receiver == rank_ || peer.is_lost) return;
  last_traffic_ = Clock::now();
  const Outcome failure = outcome_of([&] {
    Transfer& transfer = peer.outgoing.emplace_back(Transfer{std::move(message), channel});
    mpi_.check(mpi_.Isend_c(transfer.message.data(), transfer.message.size, kByte, receiver, channel,
                            communicator_, &transfer.request));
  });
  if (failure) lose(receiver, Error(Code::Unavailable, cat("cannot be reached: ", failure->what())));
}

void World::post(int receiver, Control control) {
  outcome_of(
      [&] { post(receiver, kControlChannel, MessageWriter().integer(static_cast<int>(control)).finish()); });
}

void World::call_roll() {
  for (int peer = 0; peer < size(); ++peer) {
    if (peer == rank_ || peers_[peer].asked || peers_[peer].farewell) continue;
    peers_[peer].asked = Clock::now();
    post(peer, Control::Question);
  }
}

void World::dismiss(int peer, const Error& farewell) {
  if (peers_[peer].farewell) return;
  const std::lock_guard lock(mutex_);
  peers_[peer].farewell = farewell;
  peers_[peer].asked.reset();
  for (auto& [channel, inbox] : inboxes_) inbox.push_back({peer, std::nullopt, farewell});
}

void World::lose(int peer, const Error& farewell) {
  peers_[peer].is_lost = true;
  is_hopeless_ = true;
  dismiss(peer, farewell);
}

bool World::is_sending() const {
  return std::ranges::any_of(peers_,
                             [](const Peer& peer) { return !peer.is_lost && !peer.outgoing.empty(); });
}

}  // namespace ferrule::runtime::mpi
