// The host chooses the stacks of its threads, and may make them tiny. Work that needs more runs on a *side
// stack*: the same thread, with its stack pointer in memory that Ferrule has mapped.
#pragma once

#include <cstddef>
#include <functional>

namespace ferrule {

/// For work that recurses over a program. Only the pages that are used are real, and under
/// `ulimit -v` it gets less.
inline constexpr size_t kCompilerStackBytes = size_t{256} << 20;

/// Whether this much of the current stack is known to be left.
bool has_stack(size_t bytes);
/// What `work` throws is thrown here. Throws ResourceExhausted where there is no memory for the stack.
void run_on_side_stack(size_t bytes, const std::function<void()>& work);

/// Runs `work` with at least this much stack.
template <typename Work>
void with_stack(size_t bytes, const Work& work) {
  has_stack(bytes) ? work() : run_on_side_stack(bytes, std::cref(work));
}

/// Runs `work` on the stack that the host gave this thread. Interpreters and virtual machines check where the
/// stack pointer is, so all calls back into the host need this.
void on_hosts_stack(const std::function<void()>& work);

/// For recursion whose depth the input decides: throws ResourceExhausted where the stack is nearly used up.
void check_stack();

}  // namespace ferrule
