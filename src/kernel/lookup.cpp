#include "kernel/lookup.h"

#include <algorithm>
#include <bit>

namespace ferrule::kernel {
namespace {

/// Only AVX-512 picks from two registers at once.
constexpr int kRegisterBytes = 64;
constexpr int kMaxRegisters = 8;

/// Picks from the `count` elements from `first` on, by the low bits of one register of positions.
int pick(RoutineBuilder& out, int table, int positions, int first, int count) {
  const int lanes = out[positions].lanes;
  const int size = out[table].lanes;
  if (count > 2 * lanes) {
    const int low = pick(out, table, positions, first, count / 2);
    if (first + count / 2 >= size) return low;
    const int high = pick(out, table, positions, first + count / 2, count / 2);
    const int middle = out.constant(out[positions].type, first + count / 2);
    return out.select(out.compute(Op::Lt, Scalar::Bool, {positions, middle, -1, -1}), low, high);
  }
  const auto part = [&](int begin) {
    std::vector<int> pattern(lanes);
    for (int i = 0; i < lanes; ++i) pattern[i] = std::min(begin + i, size - 1);
    return out.shuffle(table, std::move(pattern));
  };
  return out.add({.kind = Instruction::Shuffle,
                  .type = out[table].type,
                  .lanes = lanes,
                  .operands = {part(first), part(first + lanes), positions, -1}});
}

}  // namespace

bool fits_registers(const Target& target, Scalar type, int64_t size, int lanes) {
  const int width = byte_width(type);
  return target.vector_bytes == kRegisterBytes && width >= 4 && size > 1 &&
         size * width <= kMaxRegisters * kRegisterBytes && lanes * width % kRegisterBytes == 0;
}

int look_up(RoutineBuilder& out, int table, int positions) {
  const int width = byte_width(out[table].type);
  const int lanes = kRegisterBytes / width;
  const int count = std::bit_ceil(static_cast<unsigned>(out[table].lanes));
  int found = -1;
  for (int first = 0; first < out[positions].lanes; first += lanes) {
    const int some =
        out.resized(out.pick_lanes(positions, lanes, first), width == 4 ? Scalar::I32 : Scalar::I64);
    const int picked = pick(out, table, some, 0, count);
    found = found < 0 ? picked : out.concat(found, picked);
  }
  return found;
}

}  // namespace ferrule::kernel
