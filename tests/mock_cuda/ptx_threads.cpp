#include <cstring>
#include <deque>

#include "mock_cuda/ptx.h"

namespace mock::ptx {
namespace {

constexpr size_t kWarpThreads = 32;

class Thread {
 public:
  explicit Thread(const Function& function) : function_(function), registers_(function.register_count) {
    if (function.frame != Zero)
      frame_ = reserve(function.frame_bytes, Space::Local, function.frame_alignment);
  }
  Thread(const Thread&) = delete;
  Thread& operator=(const Thread&) = delete;
  ~Thread() {
    if (frame_ != 0) release(frame_);
  }

  void start(uint64_t thread, uint64_t block, std::span<const uint64_t> arguments) {
    std::ranges::fill(registers_, 0xcdcdcdcdcdcdcdcd);
    registers_[function_.frame] = frame_;
    registers_[Zero] = 0;
    registers_[ThreadNumber] = thread;
    registers_[BlockNumber] = block;
    for (size_t i = 0; i < arguments.size(); ++i) registers_[function_.parameters[i]] = arguments[i];
    position_ = 0;
  }

  /// Up to a barrier, a shuffle or the end.
  void run() try {
    for (;; ++position_) {
      const Instruction& instruction = current();
      if ((get(instruction.guard) & 1) == 0) continue;
      if (instruction.op == Op::Barrier || instruction.op == Op::Shuffle || instruction.op == Op::Return)
        return;
      execute(instruction);
    }
  } catch (const Fault& fault) {
    throw Fault(std::string(fault.what()) + " at " + current().name + " in " + function_.name);
  }

  const Instruction& current() const { return function_.code[position_]; }
  bool waits_with(const Thread& other) const {
    return position_ == other.position_ || (current().op == Op::Return && other.current().op == Op::Return);
  }
  void pass() { ++position_; }

  uint64_t get(const Operand& operand) const {
    const uint64_t value = registers_[operand.source];
    return operand.is_negated ? ~value & 1 : value + operand.number;
  }
  void set(const Operand& operand, uint64_t value) { registers_[operand.source] = value; }

 private:
  void execute(const Instruction& instruction) {
    const std::vector<Operand>& operands = instruction.operands;
    switch (instruction.op) {
      case Op::Load:
      case Op::Store: return access(instruction);
      case Op::Atomic: return update_atomically(instruction);
      case Op::Call: return call(instruction);
      case Op::Branch: position_ = instruction.targets[0] - 1; return;
      case Op::BranchTable: position_ = instruction.targets.at(cut(get(operands[0]), 32)) - 1; return;
      default: break;
    }
    if (!operands[0].items.empty() || !operands[1].items.empty()) return repack(instruction);
    std::array<uint64_t, 4> values{};
    for (size_t i = 1; i < operands.size(); ++i) values.at(i - 1) = get(operands[i]);
    set(operands[0], compute(instruction, values, carry_));
  }

  /// A move between a register and its parts.
  void repack(const Instruction& instruction) {
    const Operand& to = instruction.operands[0];
    const Operand& from = instruction.operands[1];
    const int bits = instruction.type.bits / static_cast<int>(to.items.size() + from.items.size());
    uint64_t whole = get(from);
    for (size_t i = 0; i < from.items.size(); ++i) whole |= cut(get(from.items[i]), bits) << i * bits;
    for (size_t i = 0; i < to.items.size(); ++i) set(to.items[i], cut(whole >> i * bits, bits));
    if (to.items.empty()) set(to, whole);
  }

  char* locate(const Operand& place, uint64_t bytes, Space space) {
    if (space == Space::Parameter) return reinterpret_cast<char*>(&registers_[place.source]) + place.number;
    if (get(place) % bytes != 0) throw Fault("a misaligned access");
    return on_host(get(place), bytes, space);
  }

  void access(const Instruction& instruction) {
    const bool loads = instruction.op == Op::Load;
    const Operand& data = instruction.operands[loads ? 0 : 1];
    const std::span<const Operand> items = data.items.empty() ? std::span(&data, 1) : std::span(data.items);
    const int width = instruction.type.bytes();
    char* at = locate(instruction.operands[loads ? 1 : 0], items.size() * width, instruction.space);
    for (const Operand& item : items) {
      uint64_t value = get(item);
      loads ? std::memcpy(&value, at, width) : std::memcpy(at, &value, width);
      if (loads) set(item, extend(value, instruction.type));
      at += width;
    }
  }

  void update_atomically(const Instruction& instruction) {
    const std::vector<Operand>& operands = instruction.operands;
    const int width = instruction.type.bytes();
    char* at = locate(operands[1], width, instruction.space);
    uint64_t before = 0;
    std::memcpy(&before, at, width);
    const uint64_t after = update(instruction, before, get(operands[2]), get(operands.back()));
    std::memcpy(at, &after, width);
    set(operands[0], before);
  }

  /// Its operands are the result, if there is one, the function and the arguments.
  void call(const Instruction& instruction) {
    const std::vector<Operand>& operands = instruction.operands;
    const Function& function = function_.module->functions.at(operands.end()[-2].name);
    std::vector<uint64_t> arguments;
    for (const Operand& argument : operands.back().items) arguments.push_back(get(argument));
    Thread callee(function);
    callee.start(registers_[ThreadNumber], registers_[BlockNumber], arguments);
    callee.run();
    if (!function.results.empty()) set(operands[0].items[0], callee.registers_[function.results[0]]);
  }

  const Function& function_;
  std::vector<uint64_t> registers_;
  Address frame_ = 0;
  size_t position_ = 0;
  bool carry_ = false;
};

using Block = std::deque<Thread>;

void require_together(const Block& block, size_t first, size_t count) {
  for (size_t i = first; i < first + count; ++i) {
    if (!block[i].waits_with(block[first]))
      throw Fault("not all threads reach " + block[first].current().name);
  }
}

/// Up to a barrier or the end.
void run_warp(Block& block, size_t first, bool backwards) {
  for (;;) {
    for (size_t i = 0; i < kWarpThreads; ++i) block.at(first + (backwards ? kWarpThreads - 1 - i : i)).run();
    require_together(block, first, kWarpThreads);
    const Instruction& shuffle = block[first].current();
    if (shuffle.op != Op::Shuffle) return;
    if (!shuffle.has("idx")) throw Fault("the instruction " + shuffle.name + " is not interpreted");
    std::array<uint64_t, kWarpThreads> values{};
    for (size_t i = 0; i < kWarpThreads; ++i) values[i] = block[first + i].get(shuffle.operands[1]);
    for (size_t i = 0; i < kWarpThreads; ++i) {
      Thread& thread = block[first + i];
      thread.set(shuffle.operands[0], values[thread.get(shuffle.operands[2]) % kWarpThreads]);
      thread.pass();
    }
  }
}

void run_block(Block& block, bool backwards) {
  for (;;) {
    for (size_t i = 0; i < block.size(); i += kWarpThreads)
      run_warp(block, backwards ? block.size() - kWarpThreads - i : i, backwards);
    require_together(block, 0, block.size());
    if (block[0].current().op == Op::Return) return;
    for (Thread& thread : block) thread.pass();
  }
}

}  // namespace

void run_kernel(const Function& kernel, unsigned blocks, std::span<const uint64_t> arguments,
                bool backwards) {
  Block block;
  while (block.size() < kernel.threads) block.emplace_back(kernel);
  for (unsigned turn = 0; turn < blocks; ++turn) {
    for (const Address variable : kernel.shared) spoil(variable);
    for (size_t i = 0; i < block.size(); ++i)
      block[i].start(i, backwards ? blocks - 1 - turn : turn, arguments);
    run_block(block, backwards);
  }
}

}  // namespace mock::ptx
