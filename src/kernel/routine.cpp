#include "kernel/routine.h"

#include <algorithm>
#include <bit>

#include "base/hash.h"
#include "base/text.h"
#include "base/type.h"

namespace ferrule::kernel {
namespace {

constexpr std::string_view kKindNames[] = {
#define X(id) #id,
    FERRULE_INSTRUCTIONS(X)
#undef X
};

/// A trip that waits for the one before cannot be shorter than one floating-point latency.
constexpr double kCarryLatency = 8;
constexpr double kLoopOverhead = 2;

/// One machine shuffle makes a register from two others.
int shuffle_count(const Instruction& shuffle, const Target& target) {
  const size_t native = target.vector_bytes / byte_width(shuffle.type);
  int count = 0;
  for (size_t begin = 0; begin < shuffle.pattern.size(); begin += native) {
    uint64_t sources = 0;
    for (size_t i = begin; i < std::min(begin + native, shuffle.pattern.size()); ++i)
      sources |= uint64_t{1} << shuffle.pattern[i] / native % 64;
    count += std::max(std::popcount(sources) - 1, 1);
  }
  return count;
}

Estimate estimate_one(const Instruction& instruction, const Target& target) {
  const double registers = register_count(instruction, target);
  const double lanes = instruction.lanes;
  // A width that is no power of two is loaded and stored in pieces.
  const double pieces = std::max<double>(registers, std::popcount(static_cast<unsigned>(instruction.lanes)));
  switch (instruction.kind) {
    case Instruction::Compute:
      if (instruction.op == Op::Constant) return {};
      // Scalar index arithmetic mostly folds into addresses.
      if (instruction.type == Scalar::I64 && instruction.lanes == 1)
        return {0.3, 0.3 * info(instruction.op).cost};
      return {instruction.op == Op::Libm ? 10 : registers, registers * info(instruction.op).cost};
    case Instruction::Prefetch:
    case Instruction::Splat: return {1, 0.5};
    case Instruction::Shuffle: {
      const double moves = std::max(shuffle_count(instruction, target), 1);
      return {moves, 2 * moves};
    }
    case Instruction::Concat: return {1, 1};
    case Instruction::Load: return {pieces, pieces};
    case Instruction::Store: return {pieces, 2 * pieces};
    case Instruction::Gather: return {target.has_masks ? 3 * registers : 2 * lanes, 8 + 2.5 * lanes};
    case Instruction::Scatter: return {target.has_masks ? 3 * registers : 2 * lanes, 8 + 4 * lanes};
    case Instruction::Exchange: return {1, 4};
    case Instruction::Atomic:
    case Instruction::Barrier: return {1, 20};
    case Instruction::Thread:
    case Instruction::Ramp:
    case Instruction::Loop:
    case Instruction::UnrolledLoop:
    case Instruction::TaskLoop:
    case Instruction::Carry:
    case Instruction::End: break;
  }
  return {};
}

}  // namespace

const Instruction* Routine::task_loop() const {
  const auto loop = std::ranges::find(code, Instruction::TaskLoop, &Instruction::kind);
  return loop == code.end() ? nullptr : &*loop;
}

bool Routine::has_gathers() const {
  return std::ranges::any_of(code, [](const Instruction& instruction) {
    return instruction.kind == Instruction::Gather || instruction.kind == Instruction::Scatter;
  });
}

size_t RoutineHash::operator()(const Instruction& instruction) const {
  const uint64_t head = instruction.kind | static_cast<uint64_t>(instruction.op) << 8 |
                        static_cast<uint64_t>(instruction.type) << 16 |
                        static_cast<uint64_t>(instruction.lanes) << 24;
  return hash_bytes(instruction.operands.data(), sizeof instruction.operands,
                    hash_combine(hash_combine(0, head), instruction.payload));
}

size_t RoutineHash::operator()(const Routine& routine) const {
  uint64_t hash = 0;
  for (const Instruction& instruction : routine.code) hash = hash_combine(hash, (*this)(instruction));
  return hash;
}

int register_count(const Instruction& instruction, const Target& target) {
  return ceil_div(instruction.lanes * byte_width(instruction.type), target.vector_bytes);
}

Estimate estimate(const Routine& routine, const Target& target) {
  struct Level {
    Estimate body;
    bool carries = false;
  };
  std::vector<Level> levels(1);
  for (const Instruction& instruction : routine.code) {
    Estimate part = estimate_one(instruction, target);
    if (instruction.is_loop()) levels.emplace_back();
    if (instruction.kind == Instruction::Carry) levels.back().carries = true;
    if (instruction.kind == Instruction::End) {
      const Instruction& loop = routine.code[instruction.operands[0]];
      const auto [body, carries] = levels.back();
      levels.pop_back();
      if (loop.kind == Instruction::UnrolledLoop) {
        part = {body.size * loop.payload, body.work * loop.payload};
      } else {
        part = {body.size + 6,
                std::max(body.work + kLoopOverhead, carries ? kCarryLatency : 0) * loop.usual_trips()};
      }
    }
    levels.back().body.size += part.size;
    levels.back().body.work += part.work;
  }
  return levels[0].body;
}

std::string to_string(const Routine& routine) {
  std::string text;
  int depth = 1;
  for (size_t i = 0; i < routine.code.size(); ++i) {
    const Instruction& instruction = routine.code[i];
    const bool computes = instruction.kind == Instruction::Compute;
    if (instruction.kind == Instruction::End) --depth;
    text += cat(std::string(2 * depth, ' '), '%', i, " = ",
                computes ? info(instruction.op).name : kKindNames[instruction.kind], ' ', instruction.type);
    if (instruction.lanes > 1) text += cat('x', instruction.lanes);
    if (instruction.kind == Instruction::Atomic) text += cat(" op", static_cast<int>(instruction.atomic));
    for (int operand : instruction.operands) {
      if (operand >= 0) text += cat(" %", operand);
    }
    if (instruction.payload != 0 || (computes && instruction.op == Op::Constant))
      text += cat(" #", instruction.payload);
    if (!instruction.pattern.empty()) text += cat(' ', instruction.pattern);
    text += '\n';
    if (instruction.is_loop()) ++depth;
  }
  return text;
}

}  // namespace ferrule::kernel
