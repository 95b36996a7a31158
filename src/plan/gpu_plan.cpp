#include "plan/gpu_plan.h"

#include <algorithm>
#include <limits>
#include <map>

namespace ferrule::plan {
namespace {

/// Inside a loop, a step fits one block where that is quicker than a launch and a share of a wait for the
/// host.
constexpr int64_t kMostTiles = 64;
constexpr double kMostWork = 8000;
constexpr int64_t kMostCopiedInLoop = 64 << 10;
constexpr int64_t kMostCopiedInRun = 4 << 10;
/// The driver's compiler takes more than linear time, so a kernel has at most so many instructions.
constexpr double kLargestLoop = 40'000;
constexpr double kLargestRun = 2000;
/// What every GPU allows without being asked.
constexpr int64_t kSharedBytes = 48 << 10;
constexpr int kMostParameters = 500;
/// Where run-time sizes decide the trips, more blocks than fill a large GPU would mostly find nothing to do.
constexpr int64_t kMostBlocksWithSizes = 4096;

constexpr double kDoesNotFit = std::numeric_limits<double>::infinity();

void count_uses(const Steps& steps, std::map<BufferId, int>& uses) {
  for (const Step& step : steps) {
    for (const BufferId buffer : step.buffers) ++uses[buffer];
    for (const Steps& body : step.bodies) count_uses(body, uses);
  }
}

/// Makes one kernel of some steps.
class KernelBuilder {
 public:
  KernelBuilder(const Plan& plan, BufferId arena) : plan_(plan), arena_(arena) {}

  /// `all_uses` is given for a loop, whose small buffers then stay in shared memory.
  DeviceKernel build(const Steps& steps, const std::map<BufferId, int>* all_uses) {
    kernel_.steps = rename(steps);
    std::map<BufferId, int> uses;
    count_uses(steps, uses);
    std::vector<std::pair<BufferId, int>> by_size(slots_.begin(), slots_.end());
    std::ranges::stable_sort(by_size, {},
                             [&](const auto& entry) { return plan_.buffers[entry.first].bytes; });
    for (const auto& [id, position] : by_size) {
      const PlannedBuffer& buffer = plan_.buffers[id];
      DeviceKernel::Slot& slot = kernel_.slots[position];
      if (const int64_t end = kernel_.shared_bytes + ceil_div(buffer.bytes, 8) * 8;
          all_uses && end <= kSharedBytes) {
        slot.shared_offset = std::exchange(kernel_.shared_bytes, end);
        if (buffer.space == PlannedBuffer::Arena && uses[id] == all_uses->at(id)) continue;
      }
      const bool stays_in_arena = buffer.space == PlannedBuffer::Arena && buffer.address_cell < 0;
      slot.parameter = parameter_for(stays_in_arena ? arena_ : id);
      slot.offset = stays_in_arena ? buffer.index : 0;
    }
    kernel_.parameter_count = static_cast<int>(parameters_.size());
    return std::move(kernel_);
  }

  const std::vector<BufferId>& parameters() const { return parameters_; }

 private:
  int parameter_for(BufferId buffer) {
    if (buffer == arena_ && arena_parameter_ >= 0) return arena_parameter_;
    if (buffer == arena_) arena_parameter_ = static_cast<int>(parameters_.size());
    parameters_.push_back(buffer);
    return static_cast<int>(parameters_.size()) - 1;
  }

  Steps rename(const Steps& steps) {
    Steps renamed;
    for (const Step& step : steps) {
      Step& copy = renamed.emplace_back(Step{.kind = step.kind, .index = step.index, .name = step.name});
      for (const BufferId buffer : step.buffers) {
        const auto [entry, added] = slots_.try_emplace(buffer, kernel_.slots.size());
        if (added) kernel_.slots.push_back({plan_.buffers[buffer].bytes});
        copy.buffers.push_back(entry->second);
      }
      for (const Steps& body : step.bodies) copy.bodies.push_back(rename(body));
      if (step.kind == Step::While) copy_instead_of_trading(copy);
      if (step.kind == Step::Copy) kernel_.slots[copy.buffers[1]].is_written = true;
      if (step.kind == Step::Launch) make_room(plan_.kernels[step.index].routine, copy.buffers);
    }
    return renamed;
  }

  void copy_instead_of_trading(Step& loop) {
    for (size_t i = 1; i < loop.buffers.size(); i += 2) {
      loop.bodies[1].push_back(
          {.kind = Step::Copy, .buffers = {loop.buffers[i + 1], loop.buffers[i]}, .name = "copy"});
      kernel_.slots[loop.buffers[i]].is_written = true;
    }
    loop.buffers.resize(1);
  }

  void make_room(const kernel::Routine& routine, const std::vector<int>& slots) {
    kernel_.threads = std::max(kernel_.threads, routine.threads);
    kernel_.shared_bytes = std::max(kernel_.shared_bytes, routine.scratch_bytes);
    for (const kernel::Instruction& instruction : routine.code) {
      if (instruction.is_store() && instruction.payload != kernel::kScratchBuffer)
        kernel_.slots[slots[instruction.payload]].is_written = true;
    }
  }

  const Plan& plan_;
  const BufferId arena_;
  DeviceKernel kernel_;
  std::map<BufferId, int> slots_;
  std::vector<BufferId> parameters_;
  int arena_parameter_ = -1;
};

class GpuPlanner {
 public:
  GpuPlanner(Plan plan, const Options& options) : merges_(options.enabled(Optimisation::InlineKernels)) {
    result_.plan = std::move(plan);
    arena_ = static_cast<BufferId>(result_.plan.buffers.size());
    result_.plan.buffers.push_back({PlannedBuffer::Arena, result_.plan.arena_bytes, 0});
    count_uses(result_.plan.steps, uses_);
  }

  GpuPlan run() {
    result_.plan.steps = place(std::move(result_.plan.steps));
    return std::move(result_);
  }

 private:
  /// The instructions that a step would take in one block.
  double size_in_block(const Step& step, bool in_loop) const {
    const Plan& plan = result_.plan;
    switch (step.kind) {
      case Step::Call:
      case Step::Strips: return kDoesNotFit;
      case Step::Copy:
        return plan.buffers[step.buffers[0]].bytes <= (in_loop ? kMostCopiedInLoop : kMostCopiedInRun)
                   ? 10
                   : kDoesNotFit;
      case Step::Launch: {
        const auto& [routine, estimate] = plan.kernels[step.index];
        const int64_t tiles = routine.task_count();
        return tiles == 0 || (in_loop && tiles <= kMostTiles && estimate.work <= kMostWork) ? estimate.size
                                                                                            : kDoesNotFit;
      }
      case Step::While:
      case Step::Case: break;
    }
    double size = 10;
    for (const Steps& body : step.bodies) {
      for (size_t i = 0; i < body.size() && size <= kLargestLoop; ++i) size += size_in_block(body[i], true);
    }
    return size;
  }

  /// False, with nothing added, where the kernel would have too many parameters.
  bool add_block_kernel(const Steps& steps, Steps& placed) {
    KernelBuilder builder(result_.plan, arena_);
    const bool is_loop = steps[0].kind == Step::While;
    DeviceKernel kernel = builder.build(steps, is_loop ? &uses_ : nullptr);
    if (kernel.parameter_count > kMostParameters) return false;
    placed.push_back({.index = static_cast<int>(result_.kernels.size()),
                      .buffers = builder.parameters(),
                      .name = steps.size() == 1 ? steps[0].name : cat(steps.size(), " small steps")});
    result_.kernels.push_back(std::move(kernel));
    return true;
  }

  /// Equal launches share one kernel.
  void add_alone(Step step, Steps& placed) {
    for (Steps& body : step.bodies) body = place(std::move(body));
    if (step.kind == Step::Launch) {
      Dims key{step.index};
      for (const BufferId buffer : step.buffers) key.push_back(result_.plan.buffers[buffer].bytes);
      const auto [entry, added] = grid_kernels_.try_emplace(key, result_.kernels.size());
      if (added) result_.kernels.push_back(grid_kernel(step));
      step.index = entry->second;
    }
    placed.push_back(std::move(step));
  }

  DeviceKernel grid_kernel(const Step& launch) const {
    const kernel::Routine& routine = result_.plan.kernels[launch.index].routine;
    DeviceKernel kernel{.steps = {{.index = launch.index}},
                        .parameter_count = static_cast<int>(launch.buffers.size()),
                        .blocks = std::max<int64_t>(routine.task_count(), 1),
                        .threads = routine.threads,
                        .shared_bytes = routine.scratch_bytes};
    if (const kernel::Instruction* tasks = routine.task_loop(); tasks && tasks->operands[0] >= 0)
      kernel.blocks = std::min(kernel.blocks, kMostBlocksWithSizes);
    for (int i = 0; i < kernel.parameter_count; ++i) {
      kernel.steps[0].buffers.push_back(i);
      kernel.slots.push_back({result_.plan.buffers[launch.buffers[i]].bytes, i});
    }
    return kernel;
  }

  Steps place(Steps steps) {
    Steps placed;
    Steps run;
    double run_size = 0;
    const auto end_run = [&] {
      const bool is_worth = run.size() > 1 || (!run.empty() && !run[0].bodies.empty());
      if (!is_worth || !add_block_kernel(run, placed)) {
        for (Step& step : run) add_alone(std::move(step), placed);
      }
      run.clear();
      run_size = 0;
    };
    for (Step& step : steps) {
      const double size = merges_ ? size_in_block(step, false) : kDoesNotFit;
      if (size > kLargestLoop) {
        end_run();
        add_alone(std::move(step), placed);
        continue;
      }
      const bool is_loop = step.kind == Step::While;
      if (is_loop || run_size + size > kLargestRun) end_run();
      run.push_back(std::move(step));
      run_size += size;
      if (is_loop) end_run();
    }
    end_run();
    return placed;
  }

  const bool merges_;
  GpuPlan result_;
  /// Stands for the whole arena.
  BufferId arena_ = 0;
  std::map<BufferId, int> uses_;
  /// By routine and the sizes of its buffers.
  std::map<Dims, int> grid_kernels_;
};

}  // namespace

GpuPlan plan_for_gpu(Plan plan, const Options& options) { return GpuPlanner(std::move(plan), options).run(); }

}  // namespace ferrule::plan
