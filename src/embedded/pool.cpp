#include "embedded/pool.h"

#include <unistd.h>

#include <csignal>
#include <cstring>

#include "base/error.h"
#include "embedded/stack.h"

namespace ferrule {
namespace embedded {

Pool::Pool(Home& home) : board_(home.threads), process_(getpid()) {
  for (int number = 1; number < home.threads; ++number)
    workers_.emplace_back(new Worker{*this, number, {home}, runtime::Storage(kWorkerStackBytes)});
}

void Pool::start() {
  const auto root = [](void* argument) noexcept -> void* {
    Worker& worker = *static_cast<Worker*>(argument);
    worker.pool.serve(worker);
    return nullptr;
  };
  // The program's signals go to its own threads.
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  int error = 0;
  for (const auto& worker : workers_) {
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    error = pthread_attr_setstack(&attributes, worker->stack.data(), kWorkerStackBytes);
    if (error == 0) error = pthread_create(&worker->thread, &attributes, root, worker.get());
    pthread_attr_destroy(&attributes);
    if (error != 0) break;
    worker->has_started = true;
  }
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  if (error != 0) fail(Code::ResourceExhausted, "cannot start a thread: ", std::strerror(error));
}

void Pool::stop() {
  // The child of a fork has no workers, and its caller does all the work.
  if (getpid() != process_) return;
  is_stopping_ = true;
  for (const auto& worker : workers_) worker->waiter.wake();
  for (const auto& worker : workers_) {
    if (worker->has_started) pthread_join(worker->thread, nullptr);
  }
}

void Pool::run(int64_t count, int chunks, runtime::RangeFunction function, const void* closure) {
  if (!board_.take()) return function(closure, 0, count);
  board_.deal(count, chunks, function, closure);
  wake_below(0, chunks);
  board_.work(0);
  board_.finish();
}

void Pool::wake_below(int number, int chunks) {
  const int last = std::min({runtime::kFanOut * (number + 1), chunks - 1, board_.size() - 1});
  for (int child = runtime::kFanOut * number + 1; child <= last; ++child) workers_[child - 1]->waiter.wake();
}

void Pool::serve(Worker& worker) {
  current_seat = &worker.seat;
  for (uint64_t served = 0; !is_stopping_;) {
    runtime::Round round{};
    const auto is_wanted = [&] {
      round = board_.round();
      return round.number != served && worker.number < round.chunks;
    };
    worker.waiter.wait_until([&] { return is_stopping_ || is_wanted(); });
    if (!is_wanted()) continue;
    if (const int core = sched_getcpu(); core >= 0 && core == board_.callers_core())
      runtime::leave_core(core, board_.size());
    wake_below(worker.number, round.chunks);
    board_.work(worker.number, round, [] { return true; });
    served = round.number;
  }
}

}  // namespace embedded

namespace runtime {

using embedded::current_seat;

int thread_count() { return current_seat->home.threads; }

ScopedSerial::ScopedSerial(bool serial) : previous_(current_seat->runs_alone) {
  current_seat->runs_alone |= serial;
}

ScopedSerial::~ScopedSerial() { current_seat->runs_alone = previous_; }

void parallel_for(int64_t count, int64_t grain, RangeFunction function, const void* closure) {
  if (count <= 0) return;
  const embedded::Seat& seat = *current_seat;
  const int chunks = seat.home.pool && !seat.runs_alone ? chunk_count(count, grain, seat.home.threads) : 1;
  if (chunks < 2) return function(closure, 0, count);
  seat.home.pool->run(count, chunks, function, closure);
}

}  // namespace runtime
}  // namespace ferrule
