#include "kernel/dag.h"

#include <gtest/gtest.h>

#include <random>

#include "base/error.h"
#include "kernel/dag_interpreter.h"
#include "kernel/math/expr.h"

namespace ferrule::kernel {
namespace {

TEST(Dag, EqualExpressionsAreOneNode) {
  Dag dag;
  const NodeId x = dag.parameter(Scalar::F32, 0);
  const NodeId y = dag.parameter(Scalar::F32, 1);
  EXPECT_EQ(dag.apply(Op::Add, x, y), dag.apply(Op::Add, y, x));
  EXPECT_NE(dag.apply(Op::Sub, x, y), dag.apply(Op::Sub, y, x));
}

TEST(Dag, FoldsMulAddAsTheTargetComputesIt) {
  for (const Target& target : kTestTargets) {
    Dag dag(target);
    const math::Expr x(dag, dag.real(Scalar::F32, 1 + 0x1p-13));
    const NodeId sum = math::mul_add(x, x, -1 - 0x1p-12).id();
    EXPECT_EQ(sum, dag.real(Scalar::F32, target.has_fma ? 0x1p-26 : 0));
  }
}

TEST(Dag, DropsIdentitiesOfIntegersOnly) {
  Dag dag;
  const NodeId n = dag.parameter(Scalar::I32, 0);
  const NodeId x = dag.parameter(Scalar::F32, 1);
  EXPECT_EQ(dag.apply(Op::Add, dag.integer(Scalar::I32, 0), n), n);
  EXPECT_EQ(dag.cast(Op::Truncate, Scalar::I32, dag.cast(Op::SignExtend, Scalar::I64, n)), n);
  EXPECT_NE(dag.apply(Op::Add, x, dag.real(Scalar::F32, 0)), x);
  EXPECT_FALSE(dag.constant_bits(dag.apply(Op::Eq, x, x)));
}

TEST(Dag, RefusesOperandsOfDifferentTypes) {
  Dag dag;
  EXPECT_THROW(dag.apply(Op::Add, dag.parameter(Scalar::I32, 0), dag.parameter(Scalar::I64, 1)), Error);
}

TEST(Dag, DivisionFoldsWithoutTrapping) {
  Dag dag;
  const NodeId lowest = dag.bits(Scalar::I64, sign_bit(Scalar::I64));
  for (const Op op : {Op::SDiv, Op::SRem, Op::UDiv, Op::URem}) {
    for (const int divisor : {0, -1})
      EXPECT_TRUE(dag.constant_bits(dag.apply(op, lowest, dag.integer(Scalar::I64, divisor))));
  }
}

TEST(Dag, SimplifyingKeepsValues) {
  constexpr Scalar kTypes[] = {Scalar::Bool, Scalar::I8, Scalar::I16, Scalar::I32};
  constexpr Op kChoices[] = {
      Op::Add, Op::Sub,  Op::Mul,  Op::Neg,    Op::Abs,        Op::And,        Op::Or,      Op::Xor, Op::Not,
      Op::Shl, Op::LShr, Op::AShr, Op::SMin,   Op::UMin,       Op::UMax,       Op::Eq,      Op::Ne,  Op::Lt,
      Op::Le,  Op::ULt,  Op::ULe,  Op::Select, Op::ZeroExtend, Op::SignExtend, Op::Truncate};
  std::mt19937_64 random(1);
  for (int round = 0; round < 300; ++round) {
    Dag dag;
    std::vector<uint64_t> parameters;
    std::vector<std::pair<NodeId, uint64_t>> known;
    for (const Scalar type : kTypes) {
      parameters.push_back(random() & all_ones(type));
      known.emplace_back(dag.parameter(type, parameters.size() - 1), parameters.back());
    }
    // Recent nodes and telling constants, so that patterns arise.
    const auto pick = [&](Scalar type, bool may_be_constant) {
      const uint64_t constant = std::array{0, 1, 8, 16, -1}[random() % 5] & all_ones(type);
      if (may_be_constant && random() % 2 == 0) return std::pair(dag.bits(type, constant), constant);
      for (size_t i = known.size() - 1;; i = (i + known.size() - 1) % known.size()) {
        if (dag.type(known[i].first) == type && !dag.constant_bits(known[i].first) && random() % 2 == 0)
          return known[i];
      }
    };
    for (int step = 0; step < 100; ++step) {
      const Scalar type = kTypes[random() % 4];
      Node node{.op = kChoices[random() % std::size(kChoices)], .type = type};
      if (node.op >= Op::Eq && node.op <= Op::ULe) node.type = Scalar::Bool;
      if (node.op >= Op::ZeroExtend) {
        node.type = kTypes[random() % 4];
        if (node.type == type || (node.type < type) != (node.op == Op::Truncate)) continue;
      }
      std::array<uint64_t, 4> values{};
      for (int i = 0; i < info(node.op).operand_count; ++i) {
        std::tie(node.operands[i], values[i]) =
            pick(node.op == Op::Select && i == 0 ? Scalar::Bool : type, i > 0);
      }
      known.emplace_back(dag.add(node), evaluate(node, type, values));
    }
    const std::vector<uint64_t> values = interpret(dag, parameters);
    for (const auto& [id, value] : known)
      ASSERT_EQ(values[id], value) << "round " << round << ", node " << id;
  }
}

}  // namespace
}  // namespace ferrule::kernel
