// Programs that come in too many variants, or are too large, to write out.
#include <gtest/gtest.h>

#include "check.h"
#include "eval/evaluate.h"
#include "ir/builder.h"
#include "ir/text.h"
#include "passes/passes.h"

namespace ferrule::passes {
namespace {

using namespace ir;

const Type kScalar{ElementType::F32, {}};

Module module_of(const std::vector<Type>& parameters, const Builder::Body& body) {
  Region unused;
  return {.functions = {{"main", Builder(unused).make_region(parameters, body)}}};
}

/// Makes the diagonal of a batch of matrices dominant.
Value well_conditioned(Builder& b, Value a) {
  const Type type = b.type(a);
  const Type index = type.with_element(ElementType::I32);
  const Value diagonal = b.compare("EQ", b.iota(index, 1), b.iota(index, 2));
  return b.select(diagonal, b.full(type, 2.0 * type.dims.back()), a);
}

TEST(Decompose, TriangularSolvesWithEveryFlag) {
  for (const int64_t n : {1, 3, 13}) {
    for (const char* transpose : {"NO_TRANSPOSE", "TRANSPOSE", "ADJOINT"}) {
      for (int64_t flags = 0; flags < 8; ++flags) {
        SCOPED_TRACE(cat(n, ' ', transpose, ' ', flags));
        const ElementType element = transpose[0] == 'A' || n == 3 ? ElementType::C128 : ElementType::F64;
        const Type rhs{element, flags & 1 ? Dims{2, n, 2} : Dims{2, 2, n}};
        expect_same_results(module_of({{element, {2, n, n}}, rhs}, [&](Builder& b, const Values& x) {
          return Values{b.add(Opcode::TriangularSolve, {well_conditioned(b, x[0]), x[1]}, rhs,
                              {{attr::left_side, (flags & 1) != 0},
                               {attr::lower, (flags & 2) != 0},
                               {attr::unit_diagonal, (flags & 4) != 0},
                               {attr::transpose_a, std::string(transpose)}})};
        }));
      }
    }
  }
}

TEST(Decompose, CholeskyReadsOneTriangleAndFailsWithNaN) {
  for (const int64_t n : {1, 2, 5, 10}) {
    for (const ElementType element : {ElementType::BF16, ElementType::F32, ElementType::C64}) {
      for (const int64_t lower : {0, 1}) {
        SCOPED_TRACE(cat(n, ' ', element, ' ', lower));
        const Type type{element, {2, n, n}};
        expect_same_results(module_of({type}, [&](Builder& b, const Values& x) {
          const Value definite = well_conditioned(b, x[0]);
          return Values{b.add(Opcode::Cholesky, {definite}, type, {{attr::lower, lower != 0}}),
                        b.add(Opcode::Cholesky, {b.apply(Opcode::Negate, {definite})}, type,
                              {{attr::lower, lower != 0}})};
        }));
      }
    }
  }
}

TEST(Decompose, RandomBitsOfEveryWidthAndShape) {
  for (const char* algorithm : {"DEFAULT", "THREE_FRY", "PHILOX"}) {
    for (const ElementType element : {ElementType::U8, ElementType::U32, ElementType::I64}) {
      for (const Dims& dims : {Dims{}, Dims{0}, Dims{3, 5}, Dims{3, 4, 2}}) {
        SCOPED_TRACE(cat(algorithm, ' ', element, ' ', dims));
        const Type state{ElementType::U64, {algorithm[0] == 'P' ? 3 : 2}};
        expect_same_results(module_of({state}, [&](Builder& b, const Values& x) {
          return b.append({Opcode::RngBitGenerator, x, {}, {{attr::algorithm, std::string(algorithm)}}},
                          {state, {element, dims}});
        }));
      }
    }
  }
}

TEST(Decompose, RepacksBetweenAllWidths) {
  constexpr ElementType kTypes[] = {ElementType::I4,  ElementType::U8,  ElementType::F16, ElementType::I32,
                                    ElementType::U64, ElementType::C64, ElementType::C128};
  for (const ElementType from : kTypes) {
    for (const ElementType to : kTypes) {
      SCOPED_TRACE(cat(from, ' ', to));
      const Dims dims = bit_width(from) < bit_width(to) ? Dims{3, bit_width(to) / bit_width(from)} : Dims{3};
      expect_same_results(module_of(
          {{from, dims}}, [&](Builder& b, const Values& x) { return Values{b.bitcast(x[0], to)}; }));
    }
  }
}

TEST(InlineCalls, RefusesExponentialGrowthAtOnce) {
  Module module;
  for (int level = 0; level < 80; ++level) {
    module.functions.push_back(module_of({kScalar}, [&](Builder& b, const Values& x) {
                                 const Attributes callee{{attr::callee, cat('f', level + 1)}};
                                 return level == 79 ? x
                                                    : Values{b.add(Opcode::Call,
                                                                   {b.add(Opcode::Call, x, kScalar, callee)},
                                                                   kScalar, callee)};
                               }).functions[0]);
    module.functions.back().name = cat('f', level);
  }
  try {
    inline_calls(module);
    FAIL();
  } catch (const Error& error) {
    EXPECT_EQ(error.code(), Code::ResourceExhausted);
  }
}

TEST(Pipeline, TakesLongChains) {
  const Module module = module_of({{ElementType::F32, {4}}}, [](Builder& b, const Values& x) {
    Value value = x[0];
    for (int i = 0; i < 5000; ++i) {
      value = b.apply(Opcode::Sin,
                      {b.concatenate({b.slice_axis(value, 0, 0, 1), b.slice_axis(value, 0, 1, 3)}, 0)});
    }
    return Values{value};
  });
  EXPECT_EQ(count_ops(lower(module, optimised()), "ops"), 5000);
}

/// Carries one value that changes, one that does not, and one that nothing needs.
Values nest_loops(Builder& outer, const Values& carried, int depth) {
  if (depth == 0) {
    return {outer.apply(Opcode::Add, {carried[0], carried[1]}), carried[1],
            outer.apply(Opcode::Cos, {carried[2]})};
  }
  return outer.counted_loop(2, carried, {}, [&](Builder& b, const Values& state) {
    return nest_loops(b, {state.begin() + 1, state.end()}, depth - 1);
  });
}

TEST(Pipeline, TakesDeepNests) {
  const Region lowered =
      lower(module_of({kScalar, kScalar, kScalar},
                      [](Builder& b, const Values& x) { return Values{nest_loops(b, x, 100)[0]}; }),
            optimised());
  EXPECT_EQ(count_ops(lowered, "cos"), 0);
  const Op& loop = lowered.ops().back();
  EXPECT_EQ(loop.operands.size(), 3);
  EXPECT_EQ(loop.results.size(), 2);
}

TEST(HoistInvariants, MovesCostlyWorkAndLeavesBroadcasts) {
  const Region lowered = lower(parse_module(R"(
    func main(x: f32[64,64], w: f32[64], n: i32[]) {
      zero = i32[]{0}
      i, y = while(zero, x, w, n) (i: i32[], x: f32[64,64], w: f32[64], n: i32[]) {
        more = compare(i, n) {direction = LT}
        return more
      } (i: i32[], x: f32[64,64], w: f32[64], n: i32[]) {
        one = i32[]{1}
        e = exp(w)
        rows: f32[64,64] = broadcast(e) {dimensions = [0]}
        columns: f32[64,64] = broadcast(e) {dimensions = [1]}
        outer = multiply(rows, columns)
        y = add(x, outer)
        next = add(i, one)
        return next, y
      }
      return y
    })"),
                               optimised());
  const Region& body = lowered.ops().back().regions.at(1);
  EXPECT_EQ(count_ops(lowered, "exp"), 1);
  EXPECT_EQ(count_ops(body, "exp"), 0);
  EXPECT_EQ(count_ops(body, "multiply"), 1);
}

TEST(HoistInvariants, LaysMatricesOutForVectors) {
  const Module module =
      module_of({{ElementType::F32, {20}}, {ElementType::F32, {20, 2}}}, [](Builder& outer, const Values& x) {
        return outer.counted_loop(2, {x[0]}, {x[1]}, [](Builder& b, const Values& state) {
          const Value hidden = b.dot(state[1], state[2], {}, {}, {0}, {0});
          return Values{b.dot(state[2], hidden, {}, {}, {1}, {0})};
        });
      });
  expect_same_results(module);
  const Region lowered = lower(module, optimised());
  const Op& loop = lowered.ops().back();
  ASSERT_EQ(loop.operands.size(), 3);
  EXPECT_EQ(lowered.type(loop.operands[2]).dims, (Dims{2, 20}));
}

TEST(UnrollSmallLu, PivotsAndReportsZerosAsLapackDoes) {
  const Region lowered = lower(parse_module(R"(
    func main(a: f32[2,3,3]) {
      lu: f32[2,3,3], pivots: i32[2,3], info: i32[2] = custom_call(a) {target = "lapack_sgetrf_ffi",
          operand_layouts = {"0" = [1, 2, 0]}, result_layouts = {"0" = [1, 2, 0]}}
      return lu, pivots, info
    })"),
                               optimised());
  const eval::Tensors data = eval::evaluate(parse_region(R"(() {
      a = f32[2,3,3]{1, 2, 2,  2, 0, 1,  -4, 4, 8,    1, 2, 3,  -1, -2, 0,  0.5, 1, 1}
      lu = f32[2,3,3]{-4, 4, 8,  -0.25, 3, 4,  -0.5, 0.6666667, 2.3333333,    1, 2, 3,  -1, 0, 3,  0.5, 0, -0.5}
      pivots = i32[2,3]{3, 3, 3,  1, 2, 3}
      info = i32[2]{0, 2}
      return a, lu, pivots, info
    })"),
                                            {});
  EXPECT_EQ(eval::evaluate(lowered, {data[0]}), eval::Tensors(data.begin() + 1, data.end()));
}

TEST(Pipeline, SwitchesTurnTheirPassesOff) {
  const Module module = parse_module(R"(
    func main(x: f32[100000]) {
      two = f32[]{2}
      root = sqrt(two)
      sum: f32[] = reduce(x, root) {dimensions = [0]} (a: f32[], b: f32[]) {
        c = add(a, b)
        return c
      }
      return sum
    })");
  const auto count_without = [&](Optimisation optimisation, std::string_view name) {
    Options options = optimised();
    options.disable(optimisation);
    return count_ops(lower(module, options), name);
  };
  EXPECT_EQ(count_without(Optimisation::FoldConstants, "sqrt"), 1);
  EXPECT_EQ(count_without(Optimisation::FoldConstants, "reduce"), 2);
  EXPECT_EQ(count_without(Optimisation::SplitReductions, "sqrt"), 0);
  EXPECT_EQ(count_without(Optimisation::SplitReductions, "reduce"), 1);
}

}  // namespace
}  // namespace ferrule::passes
