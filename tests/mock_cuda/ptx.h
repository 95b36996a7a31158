// An interpreter of as much PTX as Ferrule writes, so that the generated text itself is tested. It faults
// where a GPU would, on misaligned or wild accesses and on barriers and shuffles that not all threads reach.
// NaNs and denormals are treated as the PTX ISA says. An instruction that it does not know is a fault too.
#pragma once

#include <array>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "mock_cuda/memory.h"
#include "mock_cuda/numbers.h"

namespace mock::ptx {

// X(enumerator, name)
// clang-format off
#define MOCK_PTX_OPS(X)                                                                                      \
  X(Abs, abs) X(Add, add) X(AddCarry, addc) X(And, and) X(Atomic, atom) X(Barrier, bar) X(Extract, bfe)      \
  X(Insert, bfi) X(Branch, bra) X(BranchTable, brx) X(Call, call) X(LeadingZeros, clz)                       \
  X(CopySign, copysign) X(Convert, cvt) X(ConvertAddress, cvta) X(Divide, div) X(Fma, fma) X(Load, ld)       \
  X(MultiplyAdd, mad) X(Max, max) X(Min, min) X(Move, mov) X(Multiply, mul) X(Negate, neg) X(Not, not)       \
  X(Or, or) X(CountOnes, popc) X(Permute, prmt) X(Reciprocal, rcp) X(Remainder, rem) X(Return, ret)          \
  X(Select, selp) X(Compare, setp) X(FunnelShift, shf) X(Shuffle, shfl) X(ShiftLeft, shl)                    \
  X(ShiftRight, shr) X(Sqrt, sqrt) X(Store, st) X(Subtract, sub) X(SubtractCarry, subc) X(Extend, szext)     \
  X(Xor, xor)
// clang-format on

enum class Op : uint8_t {
#define X(id, name) id,
  MOCK_PTX_OPS(X)
#undef X
};

/// Each function's first registers. Its parameters, which are all scalars, are registers too.
enum : int { Zero, ThreadNumber, BlockNumber };

/// A register plus a number, a name, or a list.
struct Operand {
  int source = Zero;
  uint64_t number = 0;
  bool is_negated = false;
  std::string name;
  std::vector<Operand> items;
};

struct Instruction {
  bool has(std::string_view word) const { return std::ranges::count(words, word) > 0; }

  Op op{};
  /// For an atomic one, what it does. Move stands for compare-and-swap.
  Op update{};
  /// The first two types in its name.
  Type type;
  Type source_type;
  Space space = Space::Generic;
  bool flushes = false;
  bool sets_carry = false;
  bool takes_high_half = false;
  bool keeps_nan = false;
  /// By default it holds.
  Operand guard{.number = 1};
  std::vector<Operand> operands;
  /// The positions that a branch may go to.
  std::vector<size_t> targets;
  std::string name;
  /// The parts of the name after the first, and then an empty one.
  std::vector<std::string> words;
};

struct Module;

struct Function {
  const Module* module = nullptr;
  std::string name;
  std::vector<int> parameters;
  std::vector<int> results;
  size_t register_count = 0;
  std::vector<Instruction> code;
  /// Of each block, for a kernel.
  unsigned threads = 0;
  /// The register with the address of its local memory, or Zero.
  int frame = Zero;
  uint64_t frame_bytes = 0;
  uint64_t frame_alignment = 1;
  std::vector<Address> shared;
};

struct Module {
  /// Throws Fault.
  explicit Module(const char* text);
  Module(const Module&) = delete;
  Module& operator=(const Module&) = delete;
  ~Module();

  std::map<std::string, Function> functions;
  std::map<std::string, Address> variables;
};

/// The result of an instruction that only computes. `carry` is the thread's flag.
uint64_t compute(const Instruction& instruction, const std::array<uint64_t, 4>& operands, bool& carry);
/// What an atomic instruction leaves in an element.
uint64_t update(const Instruction& instruction, uint64_t element, uint64_t first, uint64_t second);

/// Runs its blocks, warps and threads one by one, in order or `backwards`. Throws Fault.
void run_kernel(const Function& kernel, unsigned blocks, std::span<const uint64_t> arguments, bool backwards);

}  // namespace mock::ptx
