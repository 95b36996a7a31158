// How much stack the engine's work gets, whatever the host gave its thread.
#pragma once

#include <optional>

#include "base/fork.h"
#include "base/stack.h"

namespace ferrule::engine {

/// For walks of values and of JSON, whose depths are limited.
inline constexpr size_t kCallStackBytes = 512 << 10;
/// For PyTorch's operators, which expect the stack of an ordinary thread.
inline constexpr size_t kOperatorStackBytes = 3 << 20;

/// As `with_stack`, but returns what the work does.
template <typename Work>
auto on_stack(size_t bytes, const Work& work) {
  if constexpr (std::is_void_v<decltype(work())>) {
    with_stack(bytes, work);
  } else {
    if (has_stack(bytes)) return work();
    std::optional<decltype(work())> result;
    run_on_side_stack(bytes, [&] { result.emplace(work()); });
    return std::move(*result);  // NOLINT(bugprone-unchecked-optional-access): the work has returned
  }
}

/// For partitioning, converting and refining, which recurse over a program and build tables on first use. The
/// work must not call the plugin or the host (base/fork.h).
template <typename Work>
auto analyse(const Work& work) {
  return on_stack(kCompilerStackBytes, [&] {
    const ForkDelay delay;
    return work();
  });
}

}  // namespace ferrule::engine
