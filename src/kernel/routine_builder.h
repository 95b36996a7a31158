// Builds a routine. Equal instructions are made once, each outside every loop that it does not depend on.
#pragma once

#include <unordered_map>
#include <vector>

#include "kernel/routine.h"

namespace ferrule::kernel {

class RoutineBuilder {
 public:
  /// A loop, or a stretch of code that runs once.
  struct Level {
    int loop = -1;
    std::vector<int> carries;
    std::vector<int> code;
  };

  explicit RoutineBuilder(const Target& target) : target_(target), levels_(1) {}

  const Instruction& operator[](int id) const { return made_[id]; }
  /// The number of open levels around the top one.
  int depth() const { return static_cast<int>(levels_.size()) - 1; }
  int depth_of(int id) const { return depths_[id]; }

  int add(Instruction instruction);
  /// Appends to the innermost level, whatever the instruction depends on.
  int add_here(Instruction instruction);
  int constant(Scalar type, int64_t bits, int lanes = 1);
  /// Scalar operands are splat to the lanes of the others.
  int compute(Op op, Scalar type, std::array<int, 4> operands, int64_t payload = 0);
  int binary(Op op, int a, int b) { return compute(op, made_[a].type, {a, b, -1, -1}); }
  int select(int condition, int a, int b) {
    return compute(Op::Select, made_[a].type, {condition, a, b, -1});
  }
  /// Integer arithmetic, without the steps that change nothing.
  int scaled(int value, int64_t scale);
  int sum(int a, int b);
  /// Sign-extends or truncates.
  int resized(int value, Scalar type);
  int ramp(Scalar type, int lanes, int64_t step);
  int splat(int value, int lanes);
  /// Lanes first, first + step, ...
  int pick_lanes(int value, int count, int first, int step = 1);
  int shuffle(int value, std::vector<int> pattern, int second = -1);
  int concat(int a, int b);

  /// Returns the counter. One trip makes a level without a loop. `fewer` is a value that gives the real
  /// number.
  int open_loop(int64_t trips, bool is_task, int fewer = -1);
  int add_carry(int first);
  /// Ends the innermost level, unrolling it if that takes at most `unroll_size` instructions. `next` has
  /// a value for each carry, and their last values are returned.
  std::vector<int> close_loop(const std::vector<int>& next, double unroll_size);

  /// Sets aside the levels deeper than `depth`, so that a loop can be built ahead of them.
  std::vector<Level> suspend(int depth);
  void resume(std::vector<Level> levels);

  /// Drops what no store depends on.
  Routine finish() const;

 private:
  int place(Instruction instruction, int depth);
  bool is_constant(int id, int64_t bits) const;
  /// The instruction's copy, for values that have left their loop.
  int origin(int id) const { return origins_[id]; }

  Target target_;
  std::vector<Instruction> made_;
  std::vector<int> depths_;
  std::vector<int> origins_;
  /// How many times each instruction is repeated by unrolling.
  std::vector<double> copies_;
  std::vector<Level> levels_;
  std::unordered_map<Instruction, int, RoutineHash> ids_;
};

}  // namespace ferrule::kernel
