#include "base/size_step.h"

#include <ranges>

namespace ferrule {

int64_t SizeStepLog::add(std::vector<SizeStep> steps, std::vector<int64_t> inputs) {
  entries_.push_back({std::move(steps), std::move(inputs)});
  return std::ssize(entries_) - 1;
}

std::vector<SizeStep> SizeStepLog::steps_read() && {
  for (const Entry& entry : std::views::reverse(entries_)) {
    if (!entry.is_read) continue;
    for (const int64_t input : entry.inputs) read(input);
  }
  std::vector<SizeStep> steps;
  for (const Entry& entry : entries_) {
    if (entry.is_read) steps.insert(steps.end(), entry.steps.begin(), entry.steps.end());
  }
  return steps;
}

}  // namespace ferrule
