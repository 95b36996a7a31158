// The child of a fork has only the thread that called it. A lock that another thread held stays held for
// ever, and what that thread was changing stays half changed. These are the three ways around that.
//
// Each of Ferrule's libraries has its own copy of this, and a fork settles them one after another. So what
// delays a fork must never call another of them, nor the host, whose own locks the forking thread may hold.
#pragma once

#include <atomic>
#include <mutex>

namespace ferrule {

/// How many forks lie between the process that loaded the library and this one.
int fork_generation();

/// Makes a fork wait for the end of a scope. It is for long work that uses locks or static data of others, as
/// compiling does.
class ForkDelay {
 public:
  ForkDelay();
  ForkDelay(const ForkDelay&) = delete;
  ForkDelay& operator=(const ForkDelay&) = delete;
  ~ForkDelay();
};

/// A fork waits until none is held. Its holder may wait for nothing but another of its kind.
class BriefMutex {
 public:
  void lock();
  void unlock();

 private:
  std::mutex mutex_;
};

/// A fork does not wait for it, and the child finds it free. So it only makes threads take turns at work that
/// can be abandoned at any point, and guards no data.
class TurnMutex {
 public:
  void lock();
  void unlock();

 private:
  /// Zero, or one more than the generation of the holder.
  std::atomic<int> holder_ = 0;
};

}  // namespace ferrule
