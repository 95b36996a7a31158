#include "plan/simulate.h"

#include <algorithm>
#include <cstring>

#include "base/float_format.h"
#include "kernel/dag.h"

namespace ferrule::plan {
namespace {

using kernel::Instruction;
using kernel::kWarpThreads;
using Memory = std::span<std::byte>;

uint64_t combine_atomically(const Instruction& instruction, uint64_t found, uint64_t data) {
  using kernel::AtomicOp;
  using kernel::Op;
  const auto with = [&](Op op) {
    return kernel::evaluate({.op = op, .type = instruction.type}, instruction.type, {found, data});
  };
  const auto sum = [&](ElementType type) { return encode(type, decode(type, found) + decode(type, data)); };
  switch (instruction.atomic) {
    case AtomicOp::None: break;
    case AtomicOp::Add: return with(Op::Add);
    case AtomicOp::AddF16: return sum(ElementType::F16);
    case AtomicOp::AddBF16: return sum(ElementType::BF16);
    case AtomicOp::SMin: return with(Op::SMin);
    case AtomicOp::SMax: return with(Op::SMax);
    case AtomicOp::UMin: return with(Op::UMin);
    case AtomicOp::UMax: return with(Op::UMax);
    case AtomicOp::And: return with(Op::And);
    case AtomicOp::Or: return with(Op::Or);
    case AtomicOp::Xor: return with(Op::Xor);
  }
  return data;
}

/// One block's run of one routine.
class RoutineRun {
 public:
  RoutineRun(const kernel::Routine& routine, std::vector<Memory> buffers, Memory scratch, int64_t block,
             int64_t blocks)
      : code_(routine.code),
        buffers_(std::move(buffers)),
        scratch_(scratch),
        block_(block),
        blocks_(blocks),
        positions_(routine.threads),
        values_(routine.threads * code_.size()) {}

  void run(bool backwards) {
    const int threads = static_cast<int>(positions_.size());
    while (positions_[0] < code_.size()) {
      for (int turn = 0; turn < threads; turn += kWarpThreads)
        run_warp(backwards ? threads - kWarpThreads - turn : turn, backwards);
      ensure(std::ranges::count(positions_, positions_[0]) == threads, "all threads reach the same barrier");
      for (size_t& position : positions_) ++position;
    }
  }

 private:
  uint64_t* values_of(int thread) { return &values_[thread * code_.size()]; }

  /// Up to a barrier or the end.
  void run_warp(int first, bool backwards) {
    for (;;) {
      for (int turn = 0; turn < kWarpThreads; ++turn)
        run_thread(first + (backwards ? kWarpThreads - 1 - turn : turn));
      const size_t at = positions_[first];
      if (at == code_.size() || code_[at].kind != Instruction::Exchange) return;
      for (int thread = first; thread < first + kWarpThreads; ++thread) {
        const uint64_t lane = values_of(thread)[code_[at].operands[1]];
        ensure(positions_[thread]++ == at && lane < kWarpThreads, "a whole warp takes part in an exchange");
        values_of(thread)[at] = values_of(first + static_cast<int>(lane))[code_[at].operands[0]];
      }
    }
  }

  void run_thread(int thread) {
    uint64_t* values = values_of(thread);
    for (size_t& at = positions_[thread]; at < code_.size(); ++at) {
      const Instruction& instruction = code_[at];
      const auto operand = [&](int i) {
        return instruction.operands[i] < 0 ? 0 : values[instruction.operands[i]];
      };
      switch (instruction.kind) {
        case Instruction::Compute:
          // A GPU always fuses, and the math functions count on that.
          values[at] = kernel::evaluate({.op = instruction.op,
                                         .type = instruction.type,
                                         .payload = static_cast<uint64_t>(instruction.payload)},
                                        code_[std::max(instruction.operands[0], 0)].type,
                                        {operand(0), operand(1), operand(2), operand(3)});
          break;
        case Instruction::Load:
        case Instruction::Store:
        case Instruction::Atomic:
          values[at] = instruction.operands[1] < 0 || operand(1) != 0
                           ? access(instruction, operand(0), operand(3))
                           : 0;
          break;
        case Instruction::Thread: values[at] = thread; break;
        case Instruction::Exchange:
        case Instruction::Barrier: return;
        case Instruction::Loop:
        case Instruction::UnrolledLoop: values[at] = 0; break;
        case Instruction::TaskLoop: {
          const int64_t trips = trips_of(instruction, values);
          const int64_t begin = block_ * ceil_div(trips, blocks_);
          task_end_ = std::min(begin + ceil_div(trips, blocks_), trips);
          values[at] = begin;
          if (begin >= trips) at = code_.size() - 1;
          break;
        }
        case Instruction::Carry: values[at] = operand(1); break;
        case Instruction::End: at = after_trip(at, values); break;
        case Instruction::Ramp:
        case Instruction::Splat:
        case Instruction::Shuffle:
        case Instruction::Concat:
        case Instruction::Gather:
        case Instruction::Scatter:
        case Instruction::Prefetch:
          fail(Code::Internal, "internal error: a GPU routine has a vector instruction");
      }
    }
  }

  static int64_t trips_of(const Instruction& loop, const uint64_t* values) {
    return loop.operands[0] < 0 ? loop.payload : static_cast<int64_t>(values[loop.operands[0]]);
  }

  /// The position before the next instruction to run.
  size_t after_trip(size_t end, uint64_t* values) {
    const size_t loop = code_[end].operands[0];
    if (values[loop] + 1 ==
        (code_[loop].kind == Instruction::TaskLoop ? task_end_ : trips_of(code_[loop], values)))
      return end;
    ++values[loop];
    next_.clear();
    for (size_t at = loop + 1; code_[at].kind == Instruction::Carry; ++at)
      next_.push_back(values[code_[at].operands[2]]);
    std::ranges::copy(next_, values + loop + 1);
    return loop + next_.size();
  }

  uint64_t access(const Instruction& instruction, uint64_t offset, uint64_t data) const {
    const Memory memory =
        instruction.payload == kernel::kScratchBuffer ? scratch_ : buffers_[instruction.payload];
    const size_t width = byte_width(instruction.type);
    ensure(offset < memory.size() / width, "a thread stays inside its buffer");
    std::byte* element = &memory[offset * width];
    uint64_t found = 0;
    std::memcpy(&found, element, width);
    if (instruction.kind == Instruction::Load)
      return instruction.type == kernel::Scalar::Bool ? found != 0 : found;
    data = combine_atomically(instruction, found, data);
    std::memcpy(element, &data, width);
    return 0;
  }

  const std::vector<Instruction>& code_;
  const std::vector<Memory> buffers_;
  const Memory scratch_;
  const int64_t block_;
  const int64_t blocks_;
  int64_t task_end_ = 0;
  std::vector<size_t> positions_;
  std::vector<uint64_t> values_;
  std::vector<uint64_t> next_;
};

class BlockRun {
 public:
  BlockRun(const Plan& plan, const DeviceKernel& kernel, int64_t block, bool backwards)
      : plan_(plan),
        kernel_(kernel),
        block_(block),
        backwards_(backwards),
        shared_(kernel.shared_bytes, std::byte{0xa5}) {}

  void run(std::span<void* const> parameters) {
    const auto in_device = [&](const DeviceKernel::Slot& slot) {
      return static_cast<std::byte*>(parameters[slot.parameter]) + slot.offset;
    };
    for (const DeviceKernel::Slot& slot : kernel_.slots) {
      std::byte* address = slot.shared_offset < 0 ? in_device(slot) : shared_.data() + slot.shared_offset;
      if (slot.shared_offset >= 0 && slot.parameter >= 0) std::copy_n(in_device(slot), slot.bytes, address);
      slots_.emplace_back(address, slot.bytes);
    }
    run(kernel_.steps);
    for (const DeviceKernel::Slot& slot : kernel_.slots) {
      if (slot.shared_offset >= 0 && slot.parameter >= 0 && slot.is_written)
        std::copy_n(shared_.data() + slot.shared_offset, slot.bytes, in_device(slot));
    }
  }

 private:
  void run(const Steps& steps) {
    for (const Step& step : steps) {
      switch (step.kind) {
        case Step::Launch: launch(step); break;
        case Step::Copy: std::ranges::copy(slots_[step.buffers[0]], slots_[step.buffers[1]].begin()); break;
        case Step::While:
          for (run(step.bodies[0]); slots_[step.buffers[0]][0] != std::byte{0}; run(step.bodies[0])) {
            run(step.bodies[1]);
          }
          break;
        case Step::Case: {
          uint32_t index = 0;
          std::memcpy(&index, slots_[step.buffers[0]].data(), sizeof index);
          run(step.bodies[std::min<size_t>(index, step.bodies.size() - 1)]);
          break;
        }
        case Step::Call:
        case Step::Strips: fail(Code::Internal, "internal error: a GPU kernel has a step for the host");
      }
    }
  }

  void launch(const Step& step) {
    const kernel::Routine& routine = plan_.kernels[step.index].routine;
    std::vector<Memory> buffers;
    for (const int slot : step.buffers) buffers.push_back(slots_[slot]);
    RoutineRun(routine, std::move(buffers), Memory(shared_).first(routine.scratch_bytes), block_,
               kernel_.blocks)
        .run(backwards_);
  }

  const Plan& plan_;
  const DeviceKernel& kernel_;
  const int64_t block_;
  const bool backwards_;

  std::vector<std::byte> shared_;
  std::vector<Memory> slots_;
};

}  // namespace

void simulate(const GpuPlan& plan, int kernel, std::span<void* const> parameters, bool backwards) {
  const DeviceKernel& launched = plan.kernels[kernel];
  for (int64_t turn = 0; turn < launched.blocks; ++turn)
    BlockRun(plan.plan, launched, backwards ? launched.blocks - 1 - turn : turn, backwards).run(parameters);
}

}  // namespace ferrule::plan
