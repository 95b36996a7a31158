// Walks each region in order, giving every stored value a buffer. A value takes over the buffer of an
// operand that dies, or goes straight to where the region's result must end up; only real interference
// costs a copy.
#include <algorithm>
#include <limits>
#include <unordered_map>

#include "plan/epilogue.h"
#include "plan/fuse.h"
#include "plan/lower.h"
#include "plan/moves.h"
#include "plan/plan.h"
#include "plan/storage.h"
#include "plan/strips.h"

namespace ferrule::plan {
namespace {

using ir::Opcode;
using ir::Value;
using Buffers = std::vector<BufferId>;

constexpr BufferId kNone = -1;
/// In a program that has run-time sizes, they are the first argument.
constexpr BufferId kSizesBuffer = 0;
constexpr int kForever = std::numeric_limits<int>::max();
/// Above this size a loop trades two buffers' addresses instead of copying one to the other.
constexpr int64_t kSwappedBytes = 2048;

Buffers joined(Buffers front, const Buffers& back) {
  front.insert(front.end(), back.begin(), back.end());
  return front;
}

bool has(const std::vector<int>& ids, int id) { return std::ranges::count(ids, id) > 0; }

/// What the planning of all regions shares.
struct Shared {
  const Target& target;
  Options options;
  const std::vector<bool>& is_stable;
  /// Where temporaries go.
  PlannedBuffer::Space space = PlannedBuffer::Arena;
  Plan plan;
  std::unordered_map<kernel::Routine, int, kernel::RoutineHash> kernel_ids;
  std::unordered_multimap<uint64_t, BufferId> constant_buffers;

  bool is_constant(BufferId id) const {
    const PlannedBuffer& buffer = plan.buffers[id];
    return buffer.space == PlannedBuffer::Constant ||
           (buffer.space == PlannedBuffer::Argument && buffer.index < is_stable.size() &&
            is_stable[buffer.index]);
  }

  BufferId add_buffer(PlannedBuffer buffer) {
    plan.buffers.push_back(buffer);
    return static_cast<int>(plan.buffers.size()) - 1;
  }

  BufferId add_temporary(int64_t bytes) { return add_buffer({space, bytes}); }

  BufferId constant_buffer(const Tensor& tensor) {
    const uint64_t hash = hash_of(tensor);
    for (auto [known, end] = constant_buffers.equal_range(hash); known != end; ++known) {
      if (plan.constants[plan.buffers[known->second].index] == tensor) return known->second;
    }
    plan.constants.push_back(tensor);
    const PlannedBuffer buffer{PlannedBuffer::Constant, tensor.type().bytes(),
                               static_cast<int64_t>(plan.constants.size()) - 1};
    return constant_buffers.emplace(hash, add_buffer(buffer))->second;
  }

  int add_kernel(kernel::Scheduled scheduled) {
    const auto [entry, added] = kernel_ids.try_emplace(scheduled.routine, plan.kernels.size());
    if (added) plan.kernels.push_back({std::move(scheduled.routine), scheduled.estimate});
    return entry->second;
  }
};

/// How a region meets the code around it.
struct Frame {
  Buffers parameters;
  /// Where the results must end up.
  Buffers results;
  /// Those of the parameters' buffers that the region may write over, besides the results'.
  Buffers writable;
  bool is_hot = false;
  /// A loop body's step, which takes the pairs of buffers that trade places.
  Step* loop = nullptr;
};

class RegionPlanner {
 public:
  RegionPlanner(Shared& shared, ir::Region region, const Frame& frame)
      : shared_(shared),
        region_(order_reads_first(std::move(region))),
        frame_(frame),
        storage_(find_storage(region_)),
        buffers_(region_.value_count(), kNone),
        wanted_(region_.value_count(), kNone),
        last_use_(region_.value_count(), -1),
        first_own_buffer_(shared.plan.buffers.size()),
        in_place_(shared.options.enabled(Optimisation::InPlace)) {}

  Steps run() {
    const Fusion fusion = fuse(region_, shared_.target.caches, shared_.options);
    const LoweringContext context{region_, fusion, storage_, shared_.target, shared_.options, frame_.is_hot};
    std::vector<LoweredGroup> lowered;
    for (const Group& group : fusion.groups) lowered.push_back(lower(context, group));
    find_last_uses(fusion, lowered);
    find_wanted_buffers();

    for (BufferId buffer : frame_.results) busy_until_[buffer] = -1;
    for (BufferId buffer : frame_.writable) busy_until_[buffer] = -1;
    for (size_t i = 0; i < frame_.parameters.size(); ++i)
      assign(region_.parameters()[i], frame_.parameters[i]);
    size_t next_group = 0;
    for (now_ = 0; now_ < region_.ops().size(); ++now_) {
      const ir::Op& op = region_.ops()[now_];
      for (; next_group < lowered.size() && fusion.groups[next_group].root == now_; ++next_group) {
        const Group& group = fusion.groups[next_group];
        std::optional<LoweredEpilogue> epilogue = as_epilogue(context, group, lowered[next_group]);
        if (epilogue) {
          plan_epilogue(op, group, std::move(*epilogue));
        } else {
          plan_launch(op, group, std::move(lowered[next_group]));
        }
      }
      if (op.opcode == Opcode::While) plan_while(op);
      if (op.opcode == Opcode::Case) plan_case(op);
      if (op.opcode == Opcode::Strips) plan_strips(op);
      if (op.opcode == Opcode::CustomCall) plan_call(op);
      if (op.opcode == Opcode::AfterAll) assign(op.result(), fresh_buffer(op.result()));
    }
    move_results();
    return std::move(steps_);
  }

 private:
  static bool reads_buffers(const ir::Op& op) {
    return op.opcode == Opcode::While || op.opcode == Opcode::Case || op.opcode == Opcode::Strips ||
           op.opcode == Opcode::CustomCall;
  }

  void find_last_uses(const Fusion& fusion, const std::vector<LoweredGroup>& lowered) {
    const auto use = [&](Value value, int position) {
      last_use_[storage_[value]] = std::max(last_use_[storage_[value]], position);
    };
    for (size_t i = 0; i < lowered.size(); ++i) {
      const Group& group = fusion.groups[i];
      for (Value array : lowered[i].arrays) {
        if (array != kSizesArray) use(array, group.root);
      }
      for (size_t k = 0; updates(group) && k < group.outputs.size(); ++k)
        use(region_.ops()[group.root].operands[k], group.root);
    }
    for (int position = 0; position < region_.ops().size(); ++position) {
      const ir::Op& op = region_.ops()[position];
      if (!reads_buffers(op)) continue;
      for (Value operand : op.operands) use(operand, position);
      for (Value result : op.results) use(result, position);
    }
    for (Value result : region_.results()) use(result, kForever);
  }

  static bool updates(const Group& group) {
    return group.kind == Group::Update || group.kind == Group::Scatter;
  }

  /// A value that is updated into a result is best made in the result's buffer.
  void find_wanted_buffers() {
    for (size_t i = frame_.results.size(); i-- > 0;)
      wanted_[storage_[region_.results()[i]]] = frame_.results[i];
    for (int position = region_.ops().size(); position-- > 0;) {
      const ir::Op& op = region_.ops()[position];
      for (size_t i = 0; i < op.results.size(); ++i) {
        const int operand = wanted_[op.results[i]] == kNone ? -1 : overwritten_operand(region_, op, i);
        if (operand < 0) continue;
        const Value array = storage_[op.operands[operand]];
        if (last_use_[array] == position) wanted_[array] = wanted_[op.results[i]];
      }
    }
  }

  // Buffers.

  int64_t bytes(BufferId buffer) const { return shared_.plan.buffers[buffer].bytes; }

  BufferId buffer_of(Value value) {
    const Value array = storage_[value];
    if (buffers_[array] == kNone) {
      const ir::Op* op = region_.producer(array, Opcode::Constant);
      ensure(op != nullptr, "a value is stored before it is read");
      buffers_[array] = shared_.constant_buffer(op->attributes[attr::value]);
    }
    return buffers_[array];
  }

  Buffers buffers_of(const ir::Values& values) {
    Buffers buffers;
    for (Value value : values) buffers.push_back(buffer_of(value));
    return buffers;
  }

  BufferId assign(Value value, BufferId buffer) {
    if (const auto own = busy_until_.find(buffer); own != busy_until_.end()) {
      own->second = std::max(own->second, last_use_[value]);
      claimed_at_[buffer] = now_;
    }
    return buffers_[value] = buffer;
  }

  /// Whether the region may write the buffer, and nothing needs what is in it after this op.
  bool dies_now(BufferId buffer) const {
    const auto own = busy_until_.find(buffer);
    return own != busy_until_.end() && own->second == now_ && claimed_at_.at(buffer) != now_;
  }

  bool is_free(BufferId buffer) const { return buffer != kNone && busy_until_.at(buffer) < now_; }

  BufferId temporary(int64_t size) {
    const BufferId buffer = shared_.add_temporary(size);
    busy_until_[buffer] = -1;
    return buffer;
  }

  BufferId fresh_buffer(Value value) {
    return is_free(wanted_[value]) ? wanted_[value] : temporary(region_.type(value).bytes());
  }

  void copy(BufferId from, BufferId to) {
    if (from != to && bytes(from) > 0)
      steps_.push_back({.kind = Step::Copy, .buffers = {from, to}, .name = "copy"});
  }

  /// Gives a result the buffer of the operand that it updates, or else a copy of that.
  BufferId take_over(Value result, Value operand, bool is_safe) {
    const BufferId from = buffer_of(operand);
    if (in_place_ && is_safe && dies_now(from)) return assign(result, from);
    const BufferId to = assign(result, fresh_buffer(result));
    copy(from, to);
    return to;
  }

  static std::unordered_map<BufferId, int> count_each(const Buffers& buffers) {
    std::unordered_map<BufferId, int> counts;
    for (BufferId buffer : buffers) ++counts[buffer];
    return counts;
  }

  // Steps.

  void plan_launch(const ir::Op& root, const Group& group, LoweredGroup lowered) {
    Step launch = make_launch(root, group, std::move(lowered));
    for (size_t i = 0; open_call_ && i < launch.buffers.size(); ++i) {
      const Buffers& used = steps_[open_call_->step].buffers;
      if (i < group.outputs.size() ? has(used, launch.buffers[i]) : launch.buffers[i] == used.back())
        open_call_.reset();
    }
    steps_.push_back(std::move(launch));
  }

  /// `reusable` is the only input that a temporary may be written over, unless it is kNone.
  Step make_launch(const ir::Op& root, const Group& group, LoweredGroup lowered, BufferId reusable = kNone) {
    const kernel::Kernel& kernel = *lowered.kernel;
    const int output_count = static_cast<int>(group.outputs.size());
    Buffers buffers(output_count, kNone);
    for (size_t i = output_count; i < lowered.arrays.size(); ++i)
      buffers.push_back(lowered.arrays[i] == kSizesArray ? kSizesBuffer : buffer_of(lowered.arrays[i]));
    const auto can_overwrite = [&](int output, BufferId buffer) {
      for (size_t input = output_count; input < buffers.size(); ++input) {
        if (buffers[input] == buffer && !kernel.can_overwrite(output, input)) return false;
      }
      return true;
    };
    bool overwrites = group.kind == Group::Scatter;
    for (int i = 0; i < output_count; ++i) {
      const Value output = group.outputs[i];
      const auto is_reusable = [&](BufferId buffer) {
        return in_place_ && group.kind == Group::Map && dies_now(buffer) &&
               bytes(buffer) == region_.type(output).bytes() && can_overwrite(i, buffer);
      };
      if (updates(group)) {
        take_over(output, root.operands[i], can_overwrite(i, buffer_of(root.operands[i])));
      } else if (wanted_[output] != kNone && is_reusable(wanted_[output])) {
        assign(output, wanted_[output]);
      } else if (buffers_[output] == kNone) {
        // A large temporary is written over an input that dies, which is already in the cache.
        const auto is_spare = [&](BufferId buffer) {
          const bool may_rotate = frame_.loop && !shared_.target.is_gpu;
          return (buffer >= first_own_buffer_ || may_rotate) && bytes(buffer) > kSwappedBytes &&
                 (reusable == kNone || buffer == reusable) && is_reusable(buffer);
        };
        const auto spare = is_free(wanted_[output])
                               ? buffers.end()
                               : std::find_if(buffers.begin() + output_count, buffers.end(), is_spare);
        assign(output, spare == buffers.end() ? fresh_buffer(output) : *spare);
      }
      buffers[i] = buffers_[output];
      overwrites |= std::count(buffers.begin(), buffers.end(), buffers[i]) > 1;
    }
    if (overwrites && !shared_.target.is_gpu && !lowered.scheduled.schedule.overwrites_input) {
      lowered.scheduled.schedule.overwrites_input = true;
      lowered.scheduled.routine = kernel::widen(kernel, lowered.scheduled.schedule);
    }
    return {.kind = Step::Launch,
            .index = shared_.add_kernel(std::move(lowered.scheduled)),
            .buffers = std::move(buffers),
            .name = name_of(root)};
  }

  std::optional<LoweredEpilogue> as_epilogue(const LoweringContext& context, const Group& group,
                                             const LoweredGroup& plain) const {
    if (!open_call_ || !has(plain.arrays, open_call_->result)) return std::nullopt;
    const auto call = steps_.begin() + open_call_->step;
    // Other threads still read these, so an output that belongs in one of them would cost a copy.
    const auto is_read = [&](BufferId buffer) {
      const auto holds = [&](Value array) { return array != kSizesArray && buffers_[array] == buffer; };
      return buffer != kNone && buffer != call->buffers.back() &&
             (has(call->buffers, buffer) || std::ranges::any_of(plain.arrays, holds));
    };
    if (std::ranges::any_of(group.outputs, [&](Value output) { return is_read(wanted_[output]); }) ||
        !std::all_of(call + 1, steps_.end(), [](const Step& step) { return step.kind == Step::Launch; }))
      return std::nullopt;
    return lower_as_epilogue(context, group, plain, shared_.plan.calls[call->index], open_call_->result);
  }

  void plan_epilogue(const ir::Op& root, const Group& group, LoweredEpilogue epilogue) {
    const auto [position, result] = *std::exchange(open_call_, std::nullopt);
    Step call = std::move(steps_[position]);
    steps_.erase(steps_.begin() + position);
    const BufferId made = call.buffers.back();
    const bool may_replace =
        in_place_ && dies_now(made) && region_.type(group.outputs[0]).element == region_.type(result).element;
    Step launch = make_launch(root, group, std::move(epilogue.group), made);
    // The call may as well write where the first output goes.
    if (may_replace && std::ranges::count(launch.buffers, made) == 1) {
      std::ranges::replace(launch.buffers, made, call.buffers.back() = launch.buffers[0]);
    }
    call.name += cat(", then ", launch.name);
    call.epilogue = epilogue.shape;
    call.epilogue->kernel = launch.index;
    call.epilogue->first_buffer = static_cast<int>(call.buffers.size());
    call.buffers = joined(std::move(call.buffers), launch.buffers);
    steps_.push_back(std::move(call));
  }

  void plan_call(const ir::Op& op) {
    CallSpec spec{.target = op.attributes[attr::target],
                  .operands = region_.types(op.operands),
                  .results = region_.types(op.results),
                  .description = ir::describe(op)};
    if (op.attributes.has(attr::config)) spec.config = op.attributes[attr::config];
    if (op.attributes.has(attr::opaque)) spec.opaque = op.attributes[attr::opaque];
    Buffers buffers = buffers_of(op.operands);
    auto counts = count_each(buffers);
    for (size_t i = 0; i < op.results.size(); ++i) {
      const int operand = overwritten_operand(region_, op, i);
      if (operand < 0) {
        assign(op.results[i], fresh_buffer(op.results[i]));
      } else {
        buffers[operand] = take_over(op.results[i], op.operands[operand], counts[buffers[operand]] == 1);
      }
    }
    if (op.attributes.has(attr::needed)) {
      buffers.push_back(kSizesBuffer);
      spec.operands.push_back({ElementType::I32, {bytes(kSizesBuffer) / byte_width(ElementType::I32)}});
    }
    for (BufferId buffer : buffers) spec.constant_operands.push_back(shared_.is_constant(buffer));
    for (Value result : op.results) buffers.push_back(buffer_of(result));
    shared_.plan.calls.push_back(std::move(spec));
    if (op.results.size() == 1 && !shared_.target.is_gpu) open_call_ = {steps_.size(), op.result()};
    steps_.push_back({.kind = Step::Call,
                      .index = static_cast<int>(shared_.plan.calls.size()) - 1,
                      .buffers = std::move(buffers),
                      .name = name_of(op)});
  }

  void plan_while(const ir::Op& op) {
    Frame frame{.is_hot = true};
    for (size_t i = 0; i < op.operands.size(); ++i)
      frame.parameters.push_back(reads_operand(op, i) ? buffer_of(op.operands[i]) : kNone);
    auto counts = count_each(frame.parameters);
    for (size_t i = 0; i < op.results.size(); ++i) {
      BufferId& buffer = frame.parameters[i];
      // Of several carried values that start alike, all but the last are copies.
      buffer = buffer == kNone ? assign(op.results[i], fresh_buffer(op.results[i]))
                               : take_over(op.results[i], op.operands[i], --counts[buffer] == 0);
    }
    Step loop{.kind = Step::While, .buffers = {shared_.add_temporary(1)}, .name = name_of(op)};
    if (op.attributes.has(attr::trips)) loop.trips = op.attributes[attr::trips];
    for (size_t i = 0; i < op.results.size(); ++i) {
      if (!reads_operand(op, i)) loop.filled.push_back(frame.parameters[i]);
    }
    frame.results = {loop.buffers[0]};
    Steps condition = RegionPlanner(shared_, op.regions[0], frame).run();
    frame.results = buffers_of(op.results);
    frame.loop = &loop;
    Steps body = RegionPlanner(shared_, op.regions[1], frame).run();
    loop.bodies.push_back(std::move(condition));
    loop.bodies.push_back(std::move(body));
    steps_.push_back(std::move(loop));
  }

  void plan_case(const ir::Op& op) {
    Frame frame{.parameters = buffers_of({op.operands.begin() + 1, op.operands.end()}),
                .is_hot = frame_.is_hot};
    for (BufferId buffer : frame.parameters) {
      if (in_place_ && dies_now(buffer)) frame.writable.push_back(buffer);
    }
    for (size_t i = 0; i < op.results.size(); ++i) {
      const int operand = overwritten_operand(region_, op, i);
      const bool takes_over = in_place_ && operand >= 0 && dies_now(buffer_of(op.operands[operand]));
      frame.results.push_back(
          assign(op.results[i], takes_over ? buffer_of(op.operands[operand]) : fresh_buffer(op.results[i])));
    }
    Step choice{.kind = Step::Case, .buffers = {buffer_of(op.operands[0])}, .name = name_of(op)};
    for (const ir::Region& branch : op.regions)
      choice.bodies.push_back(RegionPlanner(shared_, branch, frame).run());
    steps_.push_back(std::move(choice));
  }

  void plan_strips(const ir::Op& op) {
    const ir::Region& region = op.regions[0];
    const Dims& axes = op.attributes[attr::axes];
    const Strips strips{region_.type(op.result()).dims[axes[0]],
                        region.type(region.results()[0]).dims[axes[0]]};
    const Buffers captures = buffers_of(op.operands);
    Buffers results;
    for (Value result : op.results) results.push_back(assign(result, fresh_buffer(result)));

    const Options options = shared_.options;
    shared_.options.disable(Optimisation::Threads);
    shared_.space = PlannedBuffer::Scratch;
    const BufferId number = shared_.add_temporary(sizeof(int32_t));
    Frame computing{.parameters = joined({number}, captures)};
    for (Value piece : region.results())
      computing.results.push_back(shared_.add_temporary(region.type(piece).bytes()));
    Steps steps = RegionPlanner(shared_, strips.numbered(region), computing).run();
    // Each thread must write its own part of the results and no more, as a plain update in place does.
    shared_.options.disable(Optimisation::Fusion);
    shared_.options.enable(Optimisation::InPlace);
    const Frame storing{.parameters = joined(joined({number}, computing.results), results),
                        .results = results};
    std::ranges::move(RegionPlanner(shared_, strips.stores(region_, op), storing).run(),
                      std::back_inserter(steps));
    shared_.options = options;
    shared_.space = PlannedBuffer::Arena;

    steps_.push_back({.kind = Step::Strips,
                      .index = strips.count(),
                      .buffers = joined(computing.parameters, results),
                      .bodies = {std::move(steps)},
                      .name = name_of(op)});
  }

  std::string name_of(const ir::Op& op) const {
    return op.results.empty() ? ir::describe(op) : cat(region_.type(op.result()), ' ', ir::describe(op));
  }

  void move_results() {
    const auto can_trade = [&](BufferId buffer) {
      return frame_.loop && in_place_ && bytes(buffer) > kSwappedBytes;
    };
    const Moves moves = order_moves(
        buffers_of(region_.results()), frame_.results,
        {.is_spare =
             [&](BufferId buffer) {
               return can_trade(buffer) && buffer >= first_own_buffer_ &&
                      shared_.plan.buffers[buffer].is_temporary();
             },
         .can_rotate = [&](BufferId buffer) { return can_trade(buffer) && !shared_.target.is_gpu; },
         .add_twin = [&](BufferId buffer) { return temporary(bytes(buffer)); }});
    for (const auto& [to, from] : moves.copies) copy(from, to);
    for (const auto& [to, from] : moves.trades) {
      if (from >= first_own_buffer_) frame_.loop->spares.push_back(from);
      for (BufferId buffer : {to, from}) {
        frame_.loop->buffers.push_back(buffer);
        if (shared_.plan.buffers[buffer].address_cell != kNone) continue;
        const BufferId cell = shared_.add_temporary(sizeof(void*));
        shared_.plan.buffers[buffer].address_cell = cell;
      }
    }
  }

  /// The latest call, while the launches since could as well run before it.
  struct OpenCall {
    size_t step = 0;
    Value result = 0;
  };

  Shared& shared_;
  const ir::Region region_;
  const Frame& frame_;
  const ir::Values storage_;
  /// These three are by value.
  Buffers buffers_;
  Buffers wanted_;
  std::vector<int> last_use_;
  /// For each buffer that the region may write: the last op that needs its contents, and the op that made
  /// them.
  std::unordered_map<BufferId, int> busy_until_;
  std::unordered_map<BufferId, int> claimed_at_;
  const BufferId first_own_buffer_;
  const bool in_place_;
  /// The position of the op being planned.
  int now_ = -1;
  Steps steps_;
  std::optional<OpenCall> open_call_;
};

}  // namespace

Plan make_plan(ir::Region main, const std::vector<ir::Donation>& donations, const Target& target,
               const Options& options, const std::vector<bool>& is_stable) {
  Shared shared{target, options, is_stable};
  shared.plan.target = target;
  shared.plan.argument_count = static_cast<int>(main.parameters().size());
  shared.plan.result_aliases = match_donations(main, donations);
  Frame frame;
  for (int i = 0; i < shared.plan.argument_count; ++i) {
    frame.parameters.push_back(
        shared.add_buffer({PlannedBuffer::Argument, main.type(main.parameters()[i]).bytes(), i}));
  }
  for (int i = 0; i < main.results().size(); ++i) {
    const int alias = shared.plan.result_aliases[i];
    frame.results.push_back(
        alias >= 0 ? frame.parameters[alias]
                   : shared.add_buffer({PlannedBuffer::Result, main.type(main.results()[i]).bytes(), i}));
  }
  shared.plan.steps = RegionPlanner(shared, std::move(main), frame).run();
  assign_offsets(shared.plan);
  return std::move(shared.plan);
}

}  // namespace ferrule::plan
