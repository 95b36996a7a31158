// What the mocks of the driver and of the libraries share. Work on a stream is put off until someone waits
// for it, so a missing wait shows as wrong data.
#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <source_location>
#include <vector>

#include "mock_cuda/memory.h"

#define MOCK_EXPORT extern "C" __attribute__((visibility("default")))
#define REQUIRE(condition) mock::require(condition, #condition)

namespace mock {

using Work = std::function<void()>;
using Graph = std::vector<Work>;

struct Stream {
  void enqueue(Work work);
  /// Until so much of all that it has been given is done.
  void run_until(size_t position);

  int device = 0;
  std::deque<Work> queue;
  size_t given = 0;
  std::unique_ptr<Graph> capture;
};

/// An integer in the environment.
int setting(const char* name, int absent);
int capability();
/// Those of the contexts that this thread has pushed.
std::vector<int>& current_devices();

/// Throws Fault.
void require(bool holds, const char* condition);
/// Requires that it is of the current context.
Stream& checked(Stream* stream);

/// Runs the body of a function that needs a context, and returns its status. Calls take turns, and are
/// counted. A fault is printed, and fails the call.
int serve(const Work& body, std::source_location caller = std::source_location::current());

}  // namespace mock
