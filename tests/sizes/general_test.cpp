// tests/python/test_sizes.py checks the results of general programs. These look at their form.
#include "sizes/general.h"

#include <gtest/gtest.h>

#include "base/bound.h"
#include "ir/builder.h"
#include "ir/text.h"
#include "passes/passes.h"
#include "passes/pipeline.h"
#include "passes/query.h"

namespace ferrule::sizes {
namespace {

using namespace ir;

constexpr ElementType F32 = ElementType::F32;

Module program(const Dims& dims, const std::function<Value(Builder&, Value)>& body) {
  Region main;
  Builder b(main);
  main.set_results({body(b, main.add_parameter({F32, dims}))});
  return {.functions = {{"main", std::move(main)}}};
}

/// A merged product, a mean, a longer array and a softmax's sum.
Module layers(int64_t batch, int64_t length) {
  return program({batch, length, 40}, [&](Builder& b, Value x) {
    const Value zero = b.full({F32, {}}, 0);
    const Value rows =
        b.dot(b.reshape(x, {batch * length, 40}), b.iota({F32, {40, 40}}, 0), {}, {}, {1}, {0});
    const Value y = b.reshape(b.apply(Opcode::Tanh, {rows}), {batch, length, 40});
    const Value mean =
        b.apply(Opcode::Divide, {b.reduce(Opcode::Add, y, zero, {0}), b.full({F32, {}}, batch)});
    const Value longer = b.concatenate({b.broadcast(mean, {batch, length, 40}, {1, 2}), x}, 1);
    const Value scores = b.apply(Opcode::Exp, {b.dot(y, longer, {0}, {0}, {2}, {2})});
    return b.dot(scores, longer, {0}, {0}, {2}, {1});
  });
}

Pattern pattern_of(const Module& a, const Module& b) { return find_pattern(std::array{&a, &b}); }

bool serves(const Pattern& pattern, const Module& module) {
  const std::optional<Match> found = match(pattern, module);
  return found && generalise(pattern, 2).premises.hold_for(*found);
}

TEST(General, ServesTheSizesWithinItsCapacity) {
  const Pattern pattern = pattern_of(layers(3, 11), layers(5, 17));
  EXPECT_TRUE(serves(pattern, layers(7, 30)));
  EXPECT_TRUE(serves(pattern, layers(1, 1)));
  EXPECT_FALSE(serves(pattern, layers(2, 100'000)));
  EXPECT_FALSE(serves(pattern, layers(0, 5)));
}

TEST(General, TakesNoSizesForEqualThatWereSoByChance) {
  const Pattern pattern = pattern_of(layers(3, 3), layers(5, 5));
  EXPECT_TRUE(serves(pattern, layers(4, 4)));
  EXPECT_FALSE(serves(pattern, layers(4, 6)));
}

TEST(General, ChecksEachConstantAndEachOp) {
  const auto scaled = [](int64_t length, double factor, Opcode opcode = Opcode::Multiply) {
    return program({length},
                   [&](Builder& b, Value x) { return b.apply(opcode, {x, b.full({F32, {}}, factor)}); });
  };
  const Pattern pattern = pattern_of(scaled(4, 2), scaled(6, 2));
  EXPECT_TRUE(serves(pattern, scaled(5, 2)));
  EXPECT_FALSE(serves(pattern, scaled(5, 3)));
  EXPECT_FALSE(serves(pattern, scaled(5, 2, Opcode::Add)));
  EXPECT_THROW(pattern_of(scaled(4, 2), scaled(6, 2, Opcode::Add)), Error);
}

TEST(General, RunsNothingToItsCapacity) {
  const GeneralProgram general = generalise(pattern_of(layers(3, 11), layers(5, 17)), 2);
  Dump dump;
  const Region lowered =
      passes::shorten_loops(passes::lower(general.module.main(), {}, {.verifies = true}, dump));
  int large_ops = 0;
  for (const Op& op : lowered.ops()) {
    const Type& type = lowered.type(op.result());
    if (type.size() <= 40 * 40 || op.opcode == Opcode::Reshape) continue;
    ++large_ops;
    ASSERT_TRUE(op.attributes.has(attr::needed)) << describe(op) << print(lowered);
    if (op.opcode == Opcode::Reduce) EXPECT_TRUE(op.attributes.has(attr::terms));
    if (op.opcode == Opcode::CustomCall) continue;
    const Bounds bounds = read_bounds(op.attributes[attr::needed], type.rank());
    for (int64_t axis = 0; axis < type.rank(); ++axis)
      EXPECT_TRUE(type.dims[axis] == 40 || !bounds[axis].is_whole()) << describe(op) << print(lowered);
  }
  EXPECT_GT(large_ops, 10);
}

}  // namespace
}  // namespace ferrule::sizes
