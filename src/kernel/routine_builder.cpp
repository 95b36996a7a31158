#include "kernel/routine_builder.h"

#include <algorithm>
#include <iterator>

namespace ferrule::kernel {

int RoutineBuilder::place(Instruction instruction, int depth) {
  const int id = static_cast<int>(made_.size());
  made_.push_back(std::move(instruction));
  depths_.push_back(depth);
  origins_.push_back(id);
  copies_.push_back(1);
  return id;
}

int RoutineBuilder::add_here(Instruction instruction) {
  return levels_.back().code.emplace_back(place(std::move(instruction), depth()));
}

int RoutineBuilder::add(Instruction instruction) {
  const auto [entry, added] = ids_.try_emplace(instruction, made_.size());
  if (!added) return entry->second;
  int depth = 0;
  for (int operand : instruction.operands) {
    if (operand >= 0) depth = std::max(depth, depths_[operand]);
  }
  return levels_[depth].code.emplace_back(place(std::move(instruction), depth));
}

int RoutineBuilder::constant(Scalar type, int64_t bits, int lanes) {
  if (bit_width(type) < 64) bits &= (int64_t{1} << bit_width(type)) - 1;
  return add({.type = type, .lanes = lanes, .payload = bits});
}

bool RoutineBuilder::is_constant(int id, int64_t bits) const {
  return made_[id].kind == Instruction::Compute && made_[id].op == Op::Constant && made_[id].payload == bits;
}

int RoutineBuilder::compute(Op op, Scalar type, std::array<int, 4> operands, int64_t payload) {
  int lanes = 1;
  for (int operand : operands) {
    if (operand >= 0) lanes = std::max(lanes, made_[operand].lanes);
  }
  for (int& operand : operands) {
    if (operand >= 0) operand = splat(operand, lanes);
  }
  return add({.op = op, .type = type, .lanes = lanes, .operands = operands, .payload = payload});
}

int RoutineBuilder::scaled(int value, int64_t scale) {
  if (scale == 1 || is_constant(value, 0)) return value;
  return binary(Op::Mul, value, constant(made_[value].type, scale));
}

int RoutineBuilder::sum(int a, int b) {
  if (is_constant(a, 0)) return b;
  return is_constant(b, 0) ? a : binary(Op::Add, a, b);
}

int RoutineBuilder::resized(int value, Scalar type) {
  if (made_[value].type == type) return value;
  if (is_constant(value, 0)) return constant(type, 0, made_[value].lanes);
  const bool widens = bit_width(type) > bit_width(made_[value].type);
  return compute(widens ? Op::SignExtend : Op::Truncate, type, {value, -1, -1, -1});
}

int RoutineBuilder::ramp(Scalar type, int lanes, int64_t step) {
  return add({.kind = Instruction::Ramp, .type = type, .lanes = lanes, .payload = step});
}

int RoutineBuilder::splat(int value, int lanes) {
  const Instruction& scalar = made_[value];
  if (scalar.lanes == lanes) return value;
  if (is_constant(value, scalar.payload)) return constant(scalar.type, scalar.payload, lanes);
  return add(
      {.kind = Instruction::Splat, .type = scalar.type, .lanes = lanes, .operands = {value, -1, -1, -1}});
}

int RoutineBuilder::shuffle(int value, std::vector<int> pattern, int second) {
  return add({.kind = Instruction::Shuffle,
              .type = made_[value].type,
              .lanes = static_cast<int>(pattern.size()),
              .operands = {value, second, -1, -1},
              .pattern = std::move(pattern)});
}

int RoutineBuilder::pick_lanes(int value, int count, int first, int step) {
  if (count == made_[value].lanes && step == 1) return value;
  std::vector<int> pattern(count);
  for (int i = 0; i < count; ++i) pattern[i] = first + i * step;
  return shuffle(value, std::move(pattern));
}

int RoutineBuilder::concat(int a, int b) {
  return add({.kind = Instruction::Concat,
              .type = made_[a].type,
              .lanes = made_[a].lanes + made_[b].lanes,
              .operands = {a, b, -1, -1}});
}

int RoutineBuilder::open_loop(int64_t trips, bool is_task, int fewer) {
  levels_.emplace_back();
  if (trips == 1) return constant(Scalar::I64, 0);
  return levels_.back().loop = place({.kind = is_task ? Instruction::TaskLoop : Instruction::Loop,
                                      .operands = {fewer, -1, -1, -1},
                                      .payload = trips},
                                     depth());
}

int RoutineBuilder::add_carry(int first) {
  Level& level = levels_.back();
  if (level.loop < 0) return first;
  return level.carries.emplace_back(place({.kind = Instruction::Carry,
                                           .type = made_[first].type,
                                           .lanes = made_[first].lanes,
                                           .operands = {level.loop, first, -1, -1}},
                                          depth()));
}

std::vector<int> RoutineBuilder::close_loop(const std::vector<int>& next, double unroll_size) {
  const Level level = std::move(levels_.back());
  levels_.pop_back();
  std::vector<int>& code = levels_.back().code;
  if (level.loop >= 0) code.push_back(level.loop);
  code.insert(code.end(), level.carries.begin(), level.carries.end());
  code.insert(code.end(), level.code.begin(), level.code.end());
  if (level.loop >= 0) {
    for (size_t i = 0; i < level.carries.size(); ++i) made_[level.carries[i]].operands[2] = next[i];
    code.push_back(place({.kind = Instruction::End, .operands = {level.loop, -1, -1, -1}}, depth()));
    double size = 0;
    for (int id : level.code) {
      const Instruction& instruction = made_[id];
      if (instruction.kind == Instruction::Loop || instruction.kind == Instruction::TaskLoop)
        size += unroll_size;
      if (instruction.type != Scalar::I64 || instruction.kind != Instruction::Compute) {
        size += copies_[id] * register_count(instruction, target_);
      }
    }
    Instruction& loop = made_[level.loop];
    if (loop.kind == Instruction::Loop && loop.operands[0] < 0 &&
        std::max(size, 1.0) * loop.payload <= unroll_size) {
      loop.kind = Instruction::UnrolledLoop;
      for (int id : level.code) copies_[id] *= loop.payload;
    }
  }
  std::vector<int> last;
  for (int value : next) {
    last.push_back(place(Instruction(made_[value]), depth()));
    origins_.back() = origin(value);
  }
  return last;
}

std::vector<RoutineBuilder::Level> RoutineBuilder::suspend(int depth) {
  std::vector<Level> deeper(std::make_move_iterator(levels_.begin() + depth + 1),
                            std::make_move_iterator(levels_.end()));
  levels_.resize(depth + 1);
  return deeper;
}

void RoutineBuilder::resume(std::vector<Level> levels) {
  std::ranges::move(levels, std::back_inserter(levels_));
}

Routine RoutineBuilder::finish() const {
  const std::vector<int>& code = levels_[0].code;
  std::vector<bool> live(made_.size());
  std::vector<int> pending;
  std::vector<int> open;
  for (int id : code) {
    const Instruction& instruction = made_[id];
    if (instruction.is_loop()) open.push_back(id);
    if (instruction.kind == Instruction::End) open.pop_back();
    if (!instruction.is_store() && instruction.kind != Instruction::Prefetch &&
        instruction.kind != Instruction::Barrier)
      continue;
    pending.push_back(id);
    pending.insert(pending.end(), open.begin(), open.end());
  }
  while (!pending.empty()) {
    const int id = origin(pending.back());
    pending.pop_back();
    if (live[id]) continue;
    live[id] = true;
    std::ranges::copy_if(made_[id].operands, std::back_inserter(pending),
                         [](int operand) { return operand >= 0; });
  }

  Routine routine;
  std::vector<int> positions(made_.size());
  for (int id : code) {
    if (!live[made_[id].kind == Instruction::End ? made_[id].operands[0] : id]) continue;
    positions[id] = static_cast<int>(routine.code.size());
    routine.code.push_back(made_[id]);
  }
  for (Instruction& instruction : routine.code) {
    for (int& operand : instruction.operands) {
      if (operand >= 0) operand = positions[origin(operand)];
    }
  }
  return routine;
}

}  // namespace ferrule::kernel
