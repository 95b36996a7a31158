// The counter-based generators Threefry-2x32-20 and Philox-4x32-10 (Salmon et al., 2011), with counters and
// outputs laid out as XLA lays them out.
#include <algorithm>
#include <bit>
#include <cmath>
#include <numbers>

#include "eval/ops.h"

namespace ferrule::eval {
namespace {

uint64_t three_fry(uint64_t key, uint64_t counter) {
  constexpr int kRotations[2][4] = {{13, 15, 26, 6}, {17, 29, 16, 24}};
  const uint32_t low = key;
  const uint32_t high = key >> 32;
  const uint32_t schedule[3] = {low, high, low ^ high ^ 0x1BD11BDA};
  uint32_t x = counter + low;
  uint32_t y = (counter >> 32) + high;
  for (int group = 1; group <= 5; ++group) {
    for (int rotation : kRotations[(group - 1) % 2]) {
      x += y;
      y = std::rotl(y, rotation) ^ x;
    }
    x += schedule[group % 3];
    y += schedule[(group + 1) % 3] + group;
  }
  return uint64_t{y} << 32 | x;
}

__uint128_t philox(uint64_t key, __uint128_t counter) {
  auto x = std::bit_cast<std::array<uint32_t, 4>>(counter);
  auto k = std::bit_cast<std::array<uint32_t, 2>>(key);
  for (int round = 0; round < 10; ++round) {
    const auto first = std::bit_cast<std::array<uint32_t, 2>>(uint64_t{0xD2511F53} * x[0]);
    const auto second = std::bit_cast<std::array<uint32_t, 2>>(uint64_t{0xCD9E8D57} * x[2]);
    x = {second[1] ^ x[1] ^ k[0], second[0], first[1] ^ x[3] ^ k[1], first[0]};
    k = {k[0] + 0x9E3779B9, k[1] + 0xBB67AE85};
  }
  return std::bit_cast<__uint128_t>(x);
}

/// Returns how many counters it used.
int64_t fill_three_fry(uint64_t key, uint64_t counter, Tensor& output) {
  const Type& type = output.type();
  const int64_t size = type.size();
  if (bit_width(type.element) == 64 || size <= 1) {
    for (int64_t i = 0; i < size; ++i) output.set_bits(i, three_fry(key, counter + i));
    return size;
  }
  // The two halves of a block go to neighbours along the first even axis, or else the longest.
  auto axis = std::ranges::find_if(type.dims, [](int64_t length) { return length % 2 == 0; });
  if (axis == type.dims.end()) axis = std::ranges::max_element(type.dims);
  const int64_t inner = product(Dims(axis + 1, type.dims.end()));
  const int64_t pairs = ceil_div(*axis, 2);
  for (int64_t i = 0; i < size; ++i) {
    const int64_t index = i / inner % *axis;
    const int64_t block = (i / inner / *axis * pairs + index / 2) * inner + i % inner;
    output.set_bits(i, three_fry(key, counter + block) >> index % 2 * 32);
  }
  return size / *axis * pairs;
}

int64_t fill_philox(uint64_t key, __uint128_t counter, Tensor& output) {
  const int width = std::max(bit_width(output.type().element), 32);
  const int per_block = 128 / width;
  const int64_t size = output.type().size();
  for (int64_t i = 0; i < size; ++i)
    output.set_bits(i, philox(key, counter + i / per_block) >> i % per_block * width);
  return ceil_div(size, per_block);
}

}  // namespace

Tensors evaluate_rng_bit_generator(const Attributes& attributes, const Tensor& state, const Type& type) {
  Tensor output(type);
  Tensor next(state.type(), state.data());
  const uint64_t key = state.bits(0);
  // In a state of two words, the key is also the upper half of Philox's counter.
  const bool is_long = state.type().size() == 3;
  __uint128_t counter = __uint128_t{state.bits(is_long ? 2 : 0)} << 64 | state.bits(1);
  counter += attributes[attr::algorithm] == "THREE_FRY" ? fill_three_fry(key, counter, output)
                                                        : fill_philox(key, counter, output);
  next.set_bits(1, counter);
  if (is_long) next.set_bits(2, counter >> 64);
  return {next, output};
}

Tensor evaluate_rng(const Attributes& attributes, const Tensors& operands, const Type& type) {
  Tensor result(type);
  const ElementType element = type.element;
  const bool normal = attributes[attr::distribution] == "NORMAL";
  const double a = load_real(element, operands[0].data());
  const double b = load_real(element, operands[1].data());
  const auto unit = [](uint64_t bits) { return std::ldexp(static_cast<double>(bits >> 11), -53); };
  for (int64_t i = 0, size = type.size(); i < size; ++i) {
    const auto [first, second] = std::bit_cast<std::array<uint64_t, 2>>(philox(0, i));
    std::byte* target = element_at(result, i);
    if (normal) {
      const double radius = std::sqrt(-2 * std::log(1 - unit(first)));
      store_real(element, target, a + b * radius * std::cos(2 * std::numbers::pi * unit(second)));
    } else if (is_float(element)) {
      store_real(element, target, a + (b - a) * unit(first));
      if (load_real(element, target) >= b) store_real(element, target, a);  // Rounding reached the open end.
    } else {
      const uint64_t low = operands[0].integer(0);
      const uint64_t range = operands[1].integer(0) - low;
      store_bits(element, target, low + (range == 0 ? 0 : first % range));
    }
  }
  return result;
}

}  // namespace ferrule::eval
