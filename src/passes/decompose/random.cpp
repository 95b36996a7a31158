// Threefry-2x32 and Philox-4x32 (Salmon et al., "Parallel random numbers: as easy as 1, 2, 3"), with counters
// and outputs laid out as XLA lays them out.
#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

#include "base/calls/simple.h"
#include "base/float_format.h"
#include "passes/decompose/decompose.h"
#include "passes/passes.h"

namespace ferrule::passes {
namespace {

using namespace ir;

constexpr ElementType kU32 = ElementType::U32;
constexpr ElementType kU64 = ElementType::U64;

/// The low and the high half of 64 bits.
using Halves = std::array<Value, 2>;

/// Applies an op to a value and a constant.
Value with(Builder& b, Opcode opcode, Value x, int64_t constant) {
  return b.apply(opcode, {x, b.full_integer(b.type(x).with_dims({}), constant)});
}

Halves split(Builder& b, Value x) {
  return {b.convert(x, kU32), b.convert(with(b, Opcode::ShiftRightLogical, x, 32), kU32)};
}

Value merge(Builder& b, Value low, Value high) {
  return b.apply(Opcode::Or, {b.convert(low, kU64), with(b, Opcode::ShiftLeft, b.convert(high, kU64), 32)});
}

Halves threefry(Builder& b, Halves x, const Halves& key) {
  constexpr int kRotations[2][4] = {{13, 15, 26, 6}, {17, 29, 16, 24}};
  const Value keys[] = {key[0], key[1],
                        with(b, Opcode::Xor, b.apply(Opcode::Xor, {key[0], key[1]}), 0x1BD11BDA)};
  for (int group = 0;; ++group) {
    x = {b.apply(Opcode::Add, {x[0], keys[group % 3]}),
         b.apply(Opcode::Add, {x[1], with(b, Opcode::Add, keys[(group + 1) % 3], group)})};
    if (group == 5) return x;
    for (int bits : kRotations[group % 2]) {
      x[0] = b.apply(Opcode::Add, {x[0], x[1]});
      const Value rotated = b.apply(Opcode::Or, {with(b, Opcode::ShiftLeft, x[1], bits),
                                                 with(b, Opcode::ShiftRightLogical, x[1], 32 - bits)});
      x[1] = b.apply(Opcode::Xor, {x[0], rotated});
    }
  }
}

Values philox(Builder& b, Values x, Halves key) {
  const auto times = [&](Value word, int64_t factor) {
    return split(b, with(b, Opcode::Multiply, b.convert(word, kU64), factor));
  };
  const auto mix = [&](Value p, Value q, Value r) {
    return b.apply(Opcode::Xor, {b.apply(Opcode::Xor, {p, q}), r});
  };
  for (int round = 0; round < 10; ++round) {
    const Halves first = times(x[0], 0xD2511F53);
    const Halves second = times(x[2], 0xCD9E8D57);
    x = {mix(second[1], x[1], key[0]), second[0], mix(first[1], x[3], key[1]), first[0]};
    key = {with(b, Opcode::Add, key[0], 0x9E3779B9), with(b, Opcode::Add, key[1], 0xBB67AE85)};
  }
  return x;
}

/// Takes from each array in turn along an axis, until that has `size` elements.
Value interleave(Builder& b, Values arrays, int64_t axis, int64_t size) {
  Dims dims = b.type(arrays[0]).dims;
  Dims apart = dims;
  apart.insert(apart.begin() + axis + 1, 1);
  for (Value& array : arrays) array = b.reshape(array, apart);
  dims[axis] *= arrays.size();
  return b.slice_axis(b.reshape(b.concatenate(arrays, axis + 1), dims), axis, 0, size);
}

/// start, start + 1, ... in row-major order.
Value count_from(Builder& b, Value start, const Dims& dims) {
  return b.reshape(b.apply(Opcode::Add, {b.iota({kU64, {product(dims)}}, 0), start}), dims);
}

/// The generators take the 64-bit words of a state, advance it, and return u64 or u32 bits of this shape.
Value threefry_bits(Builder& b, Values& state, const Dims& shape, bool wide) {
  Dims dims = shape.empty() ? Dims{1} : shape;
  // The two halves of a block are neighbours along the first even axis, or else along the longest.
  auto paired = std::ranges::find_if(dims, [](int64_t dim) { return dim % 2 == 0; });
  if (paired == dims.end()) paired = std::ranges::max_element(dims);
  const int64_t size = *paired;
  if (!wide) *paired = ceil_div(size, 2);
  const Halves counters = split(b, count_from(b, state[1], dims));
  const Halves x = threefry(b, counters, split(b, state[0]));
  state[1] = with(b, Opcode::Add, state[1], product(dims));
  return b.reshape(wide ? merge(b, x[0], x[1]) : interleave(b, {x[0], x[1]}, paired - dims.begin(), size),
                   shape);
}

Value philox_bits(Builder& b, Values& state, const Dims& shape, bool wide) {
  // A state of two words has the key as the high half of its counter.
  const Value low = state[1];
  const Value high = state[state.size() > 2 ? 2 : 0];
  const auto carried = [&](Value sum) {
    return b.apply(Opcode::Add, {b.convert(b.compare("LT", sum, low), kU64), high});
  };
  const int64_t blocks = ceil_div(product(shape), wide ? 2 : 4);
  const Value counters = count_from(b, low, {blocks});
  const Halves first = split(b, counters);
  const Halves second = split(b, carried(counters));
  Values x = philox(b, {first[0], first[1], second[0], second[1]}, split(b, state[0]));
  if (wide) x = {merge(b, x[0], x[1]), merge(b, x[2], x[3])};
  state[1] = with(b, Opcode::Add, low, blocks);
  if (state.size() > 2) state[2] = carried(state[1]);
  return b.reshape(interleave(b, x, 0, product(shape)), shape);
}

/// In [0, 1), with as many random bits as `element`, which is f32 or f64, holds exactly.
Value unit_interval(Builder& b, Value bits, ElementType element, int precision) {
  const Value integer = b.convert(with(b, Opcode::ShiftRightLogical, bits, 64 - precision), element);
  return b.apply(Opcode::Multiply, {integer, b.full({element, {}}, std::ldexp(1.0, -precision))});
}

Value uniform_integers(Builder& b, Value bits, Value low, Value high) {
  const Value span = b.apply(Opcode::Subtract, {b.convert(high, kU64), b.convert(low, kU64)});
  const Value offset = b.apply(Opcode::Remainder, {bits, with(b, Opcode::Maximum, span, 1)});
  return b.convert(b.apply(Opcode::Add, {offset, b.convert(low, kU64)}), b.type(low).element);
}

Replacement expand(Builder& b, Op& op, const Types& types) {
  if (op.opcode != Opcode::Rng) return std::nullopt;
  const Type& type = types[0];
  const Attributes seed{{attr::target, std::string(kRngSeedTarget)}, {attr::has_side_effect, true}};
  Values state{b.add(Opcode::CustomCall, {}, {kU64, {}}, seed), b.full_integer({kU64, {}}, 0)};
  const Value bits = threefry_bits(b, state, type.dims, true);
  if (!is_float(type.element)) return Values{uniform_integers(b, bits, op.operands[0], op.operands[1])};

  const ElementType working = type.element == ElementType::F64 ? ElementType::F64 : ElementType::F32;
  const int precision = float_format(working).mantissa_bits + 1;
  const auto number = [&](double value) { return b.full({working, {}}, value); };
  const auto times = [&](Value x, Value y) { return b.apply(Opcode::Multiply, {x, y}); };
  const Value first = b.convert(op.operands[0], working);
  const Value second = b.convert(op.operands[1], working);
  const Value unit = unit_interval(b, bits, working, precision);
  if (op.attributes[attr::distribution] == "UNIFORM") {
    const Value scaled = times(unit, b.apply(Opcode::Subtract, {second, first}));
    const Value sample = b.convert(b.apply(Opcode::Add, {scaled, first}), type.element);
    // Rounding may reach the upper bound, which is excluded.
    return Values{b.select(b.compare("LT", sample, op.operands[1]), sample, op.operands[0])};
  }
  // Box and Muller's transform.
  const Value turn = unit_interval(b, threefry_bits(b, state, type.dims, true), working, precision);
  const Value logarithm = b.apply(Opcode::Log1p, {b.apply(Opcode::Negate, {unit})});
  const Value radius = b.apply(Opcode::Sqrt, {times(logarithm, number(-2))});
  const Value normal = times(radius, b.apply(Opcode::Cos, {times(turn, number(2 * std::numbers::pi))}));
  return Values{b.convert(b.apply(Opcode::Add, {times(normal, second), first}), type.element)};
}

}  // namespace

Values decompose_rng_bit_generator(Builder& b, const Op& op, const Types& types) {
  const int64_t count = types[0].size() * bit_width(types[0].element) / 64;
  const ElementType element = types[1].element;
  const std::optional<ElementType> word = find_element_type(Kind::Unsigned, bit_width(element));
  if (count < 2 || types[0].bytes() != 8 * count || is_complex(element) || !word) {
    fail(Code::Unimplemented, describe(op), " cannot make ", types[1], " from a state of type ", types[0]);
  }
  const int64_t parts = types[0].size() / count;
  const Dims grouped = parts == 1 ? Dims{count} : Dims{count, parts};
  const Value words = b.reshape(op.operands[0], grouped);
  const Value packed = parts == 1 ? b.bitcast(words, kU64) : repack(b, words, {kU64, {count}});
  Values state;
  for (int64_t i = 0; i < count; ++i) state.push_back(b.reshape(b.slice_axis(packed, 0, i, 1), {}));

  const auto generate = op.attributes[attr::algorithm] == "THREE_FRY" ? threefry_bits : philox_bits;
  const Value bits = generate(b, state, types[1].dims, bit_width(element) == 64);
  for (Value& value : state) value = b.reshape(value, {1});
  const Value next = repack(b, b.concatenate(state, 0), types[0].with_dims(grouped));
  return {b.reshape(next, types[0].dims), b.bitcast(b.convert(bits, *word), element)};
}

Region expand_rng(Region region) { return rewrite(std::move(region), expand); }

}  // namespace ferrule::passes
