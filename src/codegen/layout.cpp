#include "codegen/layout.h"

#include <algorithm>
#include <map>
#include <utility>

namespace ferrule::codegen {
namespace {

using plan::BufferId;
using plan::Step;
using Steps = std::span<const Step>;

/// LLVM's time grows faster than the size of a function.
constexpr double kMaxPartSize = 2000;
constexpr double kMaxInlinedSize = 600;
/// Beside more work than this a call costs nothing.
constexpr double kMaxInlinedWork = 3000;
constexpr double kPartCallSize = 4;
constexpr int64_t kMaxLocalBytes = 256;
/// Larger arrays that a loop only reads are as well read from where they are.
constexpr int64_t kMaxReadOnlyBytes = 8;

class Cutter {
 public:
  Cutter(const plan::Plan& plan, const Options& options) : plan_(plan), users_(plan.buffers.size()) {
    for (const auto& [routine, estimate] : plan.kernels) {
      layout_.is_inlined.push_back(options.enabled(Optimisation::InlineKernels) &&
                                   routine.task_count() == 0 && estimate.size <= kMaxInlinedSize &&
                                   estimate.work <= kMaxInlinedWork);
    }
    layout_.is_called.resize(plan.kernels.size());
    layout_.is_called_in_loop.resize(plan.kernels.size());
  }

  FunctionLayout run() {
    layout_.parts.push_back({.steps = plan_.steps});
    const double size = cut(plan_.steps, false, kMaxPartSize);
    layout_.parts[0].size = size;
    // Inner parts are made first.
    for (auto& [step, parts] : layout_.part_starts) std::ranges::reverse(parts);
    uses_.resize(layout_.parts.size());
    note_uses(plan_.steps, 0, false, -1);
    for (size_t part = 0; part < layout_.parts.size(); ++part) choose_locals(part);
    return std::move(layout_);
  }

 private:
  struct Use {
    bool is_used = false;
    bool is_written = false;
    /// Whether anything but the part's own inlined code gets at the buffer while the part runs.
    bool escapes = false;
  };

  double add_part(Steps steps, bool in_loop, double size) {
    layout_.part_starts[steps.data()].push_back(layout_.parts.size());
    const bool is_loop = steps.size() == 1 && steps[0].kind == Step::While;
    layout_.parts.push_back({steps, in_loop, in_loop || is_loop, size});
    return kPartCallSize;
  }

  /// Both of these return the size that is left in the enclosing function.
  double cut(const Step& step, bool in_loop) {
    if (step.kind == Step::Launch && in_loop && layout_.is_inlined[step.index])
      return plan_.kernels[step.index].estimate.size + 1;
    if (step.kind == Step::Strips) {
      const double size = cut(step.bodies[0], false, kMaxPartSize);
      layout_.strip_parts[&step] = static_cast<int>(layout_.parts.size());
      layout_.parts.push_back({.steps = step.bodies[0], .size = size, .strips = &step});
      return kPartCallSize;
    }
    double size = 4 + 2.0 * step.buffers.size();
    const double room =
        step.kind == Step::While ? kMaxPartSize : kMaxPartSize / std::max<size_t>(step.bodies.size(), 1);
    for (const plan::Steps& body : step.bodies) size += cut(body, in_loop || step.kind == Step::While, room);
    return step.kind == Step::While && !in_loop ? add_part({&step, 1}, false, size) : size;
  }

  double cut(Steps steps, bool in_loop, double room) {
    std::vector<double> sizes;
    double total = 0;
    for (const Step& step : steps) total += sizes.emplace_back(cut(step, in_loop));
    if (total <= room) return total;
    total = 0;
    for (size_t begin = 0, end = 0; begin < steps.size(); begin = end) {
      double size = 0;
      while (end < steps.size() && (end == begin || size + sizes[end] <= kMaxPartSize)) size += sizes[end++];
      total += add_part(steps.subspan(begin, end - begin), in_loop, size);
    }
    return total;
  }

  /// `loop_part` is the part of the outermost loop around the steps, or -1.
  void note_uses(Steps steps, int part, bool in_loop, int loop_part) {
    for (size_t i = 0; i < steps.size(); ++i) {
      const Step& step = steps[i];
      if (const int callee = layout_.callee_at(step, part); callee >= 0) {
        const Part& called = layout_.parts[callee];
        note_uses(called.steps, callee, in_loop, called.is_hot && !in_loop ? callee : loop_part);
        i += called.steps.size() - 1;
        continue;
      }
      const bool is_call = step.kind == Step::Call || step.kind == Step::Strips ||
                           (step.kind == Step::Launch && !(in_loop && layout_.is_inlined[step.index]));
      if (step.epilogue || (is_call && step.kind == Step::Launch)) {
        const int kernel = step.epilogue ? step.epilogue->kernel : step.index;
        layout_.is_called[kernel] = true;
        if (in_loop || in_strip_) layout_.is_called_in_loop[kernel] = true;
      }
      for (BufferId buffer : step.buffers) {
        if (!std::exchange(uses_[part][buffer].is_used, true)) ++users_[buffer];
        uses_[part][buffer].escapes |= is_call;
        if (loop_part >= 0 && loop_part != part) uses_[loop_part][buffer].escapes = true;
      }
      if (step.kind == Step::Copy) uses_[part][step.buffers[1]].is_written = true;
      if (step.kind == Step::Launch) note_stores(step, uses_[part]);
      if (step.kind == Step::Strips) {
        in_strip_ = true;
        note_uses(step.bodies[0], layout_.strip_parts.at(&step), false, -1);
        in_strip_ = false;
        continue;
      }
      for (const plan::Steps& body : step.bodies)
        note_uses(body, part, in_loop || step.kind == Step::While, loop_part);
    }
  }

  void note_stores(const Step& launch, std::map<BufferId, Use>& uses) const {
    for (const kernel::Instruction& instruction : plan_.kernels[launch.index].routine.code) {
      if (instruction.is_store() && instruction.payload != kernel::kScratchBuffer)
        uses[launch.buffers[instruction.payload]].is_written = true;
    }
  }

  void choose_locals(int index) {
    Part& part = layout_.parts[index];
    if (!part.is_hot) return;
    for (const auto& [id, use] : uses_[index]) {
      const plan::PlannedBuffer& buffer = plan_.buffers[id];
      if (use.escapes || buffer.bytes == 0 ||
          buffer.bytes > (use.is_written ? kMaxLocalBytes : kMaxReadOnlyBytes))
        continue;
      const bool is_shared = users_[id] > 1 || !buffer.is_temporary();
      // Copying in and out pays only around a whole loop.
      if (!is_shared || !part.in_loop) part.locals.push_back({id, is_shared, is_shared && use.is_written});
    }
  }

  const plan::Plan& plan_;
  FunctionLayout layout_;
  std::vector<std::map<BufferId, Use>> uses_;
  /// For each buffer, how many parts use it.
  std::vector<int> users_;
  bool in_strip_ = false;
};

}  // namespace

int FunctionLayout::callee_at(const plan::Step& step, int part) const {
  const auto starts = part_starts.find(&step);
  if (starts == part_starts.end()) return -1;
  const std::vector<int>& chain = starts->second;
  const auto own = std::ranges::find(chain, part);
  if (own == chain.end()) return chain.front();
  return own + 1 == chain.end() ? -1 : own[1];
}

FunctionLayout lay_out(const plan::Plan& plan, const Options& options) { return Cutter(plan, options).run(); }

}  // namespace ferrule::codegen
