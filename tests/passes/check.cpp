#include "check.h"

#include <gtest/gtest.h>

#include <cmath>
#include <random>

#include "base/float_format.h"
#include "eval/evaluate.h"
#include "ir/text.h"
#include "ir/verify.h"
#include "passes/passes.h"
#include "passes/pipeline.h"
#include "passes/query.h"

namespace ferrule::passes {
namespace {

using namespace ir;

/// Complex numbers count as two elements.
Tensor parts_of(const Tensor& tensor) {
  const ElementType part = part_type(tensor.type().element);
  return tensor.viewed_as({part, {tensor.type().bytes() / byte_width(part)}});
}

Tensor random_tensor(const Type& type, std::mt19937_64& random) {
  Tensor tensor(type);
  if (type.element == ElementType::Token) return tensor;
  Tensor parts = parts_of(tensor);
  const ElementType element = parts.type().element;
  for (int64_t i = 0; i < parts.type().size(); ++i) {
    // Multiples of 1/64 sum exactly in any order.
    const double real = (static_cast<int>(random() % 129) - 64) / 64.0;
    parts.set_bits(i, is_float(element) ? encode(element, real) : random() % 12 - 2);
  }
  return tensor;
}

bool agree(const Tensor& expected, const Tensor& found) {
  if (expected == found) return true;
  const ElementType element = part_type(expected.type().element);
  if (expected.type() != found.type() || !is_float(element)) return false;
  const double tolerance =
      std::ldexp(bit_width(element) < 32 ? 2.0 : 256.0, -float_format(element).mantissa_bits);
  const Tensor left = parts_of(expected);
  const Tensor right = parts_of(found);
  for (int64_t i = 0; i < left.type().size(); ++i) {
    const double a = decode(element, left.bits(i));
    const double b = decode(element, right.bits(i));
    if (a == b || (std::isnan(a) && std::isnan(b))) continue;
    if (!std::isfinite(a) || !(std::abs(a - b) <= tolerance * (1 + std::abs(a)))) return false;
  }
  return true;
}

void expect_contract(const Region& region) {
  for (const Op& op : region.ops()) {
    SCOPED_TRACE(describe(op));
    const OpClass op_class = class_of(op.opcode);
    EXPECT_NE(op_class, OpClass::Compound);
    for (Opcode opcode : {Opcode::Call, Opcode::Barrier, Opcode::Send, Opcode::Recv, Opcode::ReduceWindow,
                          Opcode::Sort, Opcode::SelectAndScatter}) {
      EXPECT_NE(op.opcode, opcode);
    }
    EXPECT_FALSE(op.attributes.has(attr::operand_layouts) || op.attributes.has(attr::result_layouts));
    if (op_class != OpClass::Control && op_class != OpClass::External && op.opcode != Opcode::Constant) {
      for (const Type& type : region.types(join(op.operands, op.results))) {
        EXPECT_GT(type.bytes(), 0) << to_string(type);
      }
    }
    if (op_class == OpClass::Combining) {
      EXPECT_TRUE(is_scalar_region(op.regions[0]));
      for (size_t i = 0; i < op.results.size(); ++i) {
        EXPECT_EQ(region.type(op.operands[i]).element, region.type(op.results[i]).element);
      }
    }
    for (const Region& inner : op.regions) expect_contract(inner);
  }
}

}  // namespace

Options optimised() {
  Options options{.verifies = true};
  options.disable(Optimisation::Libraries);
  return options;
}

Options unoptimised() { return {.disabled = ~0U, .verifies = true}; }

Region lower(const Module& module, const Options& options) {
  Dump dump;
  Region region = lower(inline_calls(module), kTestTarget, options, dump);
  expect_contract(region);
  EXPECT_EQ(count_ops(region, "ops"), count_ops(remove_dead_code(region), "ops"));
  return region;
}

void expect_same_results(const Module& module) {
  for (const Options& options : {optimised(), unoptimised()})
    expect_same_results(module, lower(module, options));
}

void expect_same_results(const Module& module, const Region& changed) {
  int64_t elements = 0;
  for (uint64_t seed = 0; seed < 12 && elements < 5000; ++seed) {
    std::mt19937_64 random(seed);
    eval::Tensors arguments;
    for (const Type& type : module.main().types(module.main().parameters())) {
      arguments.push_back(random_tensor(type, random));
      elements += type.size();
    }
    const eval::Tensors expected = eval::evaluate(module, arguments);
    const eval::Tensors found = eval::evaluate(changed, arguments);
    ASSERT_EQ(found.size(), expected.size());
    for (size_t i = 0; i < found.size(); ++i) {
      ASSERT_TRUE(agree(expected[i], found[i])) << "result " << i << " with seed " << seed << " of\n"
                                                << print(changed);
    }
  }
}

int count_ops(const Region& region, std::string_view name) {
  int count = 0;
  for (const Op& op : region.ops()) {
    count += name == "ops" || name == to_string(op.opcode);
    for (const Region& inner : op.regions) count += count_ops(inner, name);
  }
  return count;
}

}  // namespace ferrule::passes
