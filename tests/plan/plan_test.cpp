// What plans look like. That they compute the right values is tested in tests/compiler.
#include "plan/plan.h"

#include <gtest/gtest.h>

#include <algorithm>

#include "ir/text.h"

namespace ferrule::plan {
namespace {

constexpr Target kTarget{.vector_bytes = 32, .has_fma = true};

/// In the text, N stands for `size`, and ADD for a region that adds two f32.
Plan plan_of(std::string text, int64_t size = 4096, const std::vector<ir::Donation>& donations = {}) {
  const std::pair<std::string, std::string> replacements[] = {
      {"ADD", "(a: f32[], b: f32[]) { c = add(a, b) return c }"}, {"N", std::to_string(size)}};
  for (const auto& [from, to] : replacements) {
    for (size_t at = text.find(from); at != std::string::npos; at = text.find(from))
      text.replace(at, from.size(), to);
  }
  return make_plan(ir::parse_region(text), donations, kTarget, {});
}

/// The estimated time to run every step once.
double work_of(const Plan& plan, const Steps& steps) {
  double work = 0;
  for (const Step& step : steps) {
    if (step.kind == Step::Launch) work += plan.kernels[step.index].estimate.work;
    if (step.kind == Step::Copy) work += plan.buffers[step.buffers[0]].bytes;
    for (const Steps& body : step.bodies) work += work_of(plan, body);
  }
  return work;
}

const Step& loop_of(const Plan& plan) { return *std::ranges::find(plan.steps, Step::While, &Step::kind); }

/// A loop over `i`, `x` and `sum` whose body makes `y` and `next_sum`.
std::string loop_around(const std::string& body) {
  return R"((start: i32[], first: f32[N], first_sum: f32[]) {
    end, last, total = while(start, first, first_sum) (i: i32[], x: f32[N], sum: f32[]) {
      limit = i32[]{100}
      go = compare(i, limit) {direction = LT}
      return go
    } (i: i32[], x: f32[N], sum: f32[]) {
      one = i32[]{1}
      j = add(i, one)
      piece: f32[1] = reshape(sum)
      )" +
         body + R"(
      return j, y, next_sum
    }
    return last, total
  })";
}

TEST(Plan, AnUpdateInALoopCostsTheSameForAnyBuffer) {
  const char* const bodies[] = {
      // The old value is read after the update in the program, and used after it.
      R"(y = dynamic_update_slice(x, piece, i)
         old: f32[1] = dynamic_slice(x, i)
         new: f32[1] = dynamic_slice(y, j)
         both = add(old, new)
         next_sum: f32[] = reshape(both))",
      // The update reads a piece that overlaps the one it writes.
      R"(old: f32[40] = dynamic_slice(x, j)
         twice = add(old, old)
         y = dynamic_update_slice(x, twice, i)
         next_sum = negate(sum))",
      // The update reads the piece that it writes.
      R"(old: f32[37] = dynamic_slice(x, i)
         twice = add(old, old)
         y = dynamic_update_slice(x, twice, i)
         next_sum = negate(sum))",
      // Two updates, with a reshape between.
      R"(once = dynamic_update_slice(x, piece, i)
         column: f32[N,1] = reshape(once)
         cell: f32[1,1] = reshape(sum)
         again = dynamic_update_slice(column, cell, j, j)
         y: f32[N] = reshape(again)
         next_sum = negate(sum))",
      // A scatter whose indices and updates come from its target.
      R"(old: f32[8] = dynamic_slice(x, i)
         at: i32[8] = convert(old)
         y = scatter(x, at, old) {index_vector_dim = 1, input_batching_dims = [], inserted_window_dims = [0],
           scatter_dims_to_operand_dims = [0], scatter_indices_batching_dims = [], update_window_dims = []} ADD
         next_sum = negate(sum))",
      // Only one branch updates.
      R"(y: f32[N] = case(i, x, piece, j) (u: f32[N], p: f32[1], k: i32[]) { return u }
           (u: f32[N], p: f32[1], k: i32[]) { v = dynamic_update_slice(u, p, k) return v }
         old: f32[1] = dynamic_slice(x, i)
         next_sum: f32[] = reshape(old))",
  };
  for (const char* body : bodies) {
    const Plan small = plan_of(loop_around(body), 1000);
    const Plan large = plan_of(loop_around(body), 100'000);
    EXPECT_EQ(work_of(large, loop_of(large).bodies[1]), work_of(small, loop_of(small).bodies[1]))
        << to_string(large);
    EXPECT_LT(large.arena_bytes, 1000) << to_string(large);
  }
}

TEST(Plan, ALoopTradesBuffersWhereItCannotWorkInPlace) {
  const Plan plan = plan_of(loop_around("y = reverse(x) {dimensions = [0]} next_sum = negate(sum)"));
  EXPECT_EQ(loop_of(plan).buffers.size(), 3) << to_string(plan);
  EXPECT_EQ(std::ranges::count(loop_of(plan).bodies[1], Step::Copy, &Step::kind), 0) << to_string(plan);
}

TEST(Plan, CarriedArraysPassTheirValuesOnWithoutCopies) {
  for (const std::string next : {"reverse(a) {dimensions = [0]}", "dynamic_update_slice(a, piece, i)"}) {
    const Plan plan = plan_of(R"((x: f32[N], y: f32[N], i: i32[], piece: f32[1], go: i1[]) {
      p, q = while(x, y, i, piece, go) (a: f32[N], b: f32[N], i: i32[], piece: f32[1], go: i1[]) { return go }
        (a: f32[N], b: f32[N], i: i32[], piece: f32[1], go: i1[]) { c = )" +
                              next + R"( return b, c }
      return p, q
    })");
    EXPECT_EQ(std::ranges::count(loop_of(plan).bodies[1], Step::Copy, &Step::kind), 0) << to_string(plan);
  }
}

TEST(Plan, AnArrayThatALoopFillsIsNotClearedFirst) {
  const Plan plan = plan_of(R"((i: i32[], piece: f32[1], go: i1[]) {
    zero = f32[]{0}
    x: f32[N] = broadcast(zero) {dimensions = []}
    y = while(x, i, piece, go) {filled = [0]} (a: f32[N], i: i32[], piece: f32[1], go: i1[]) { return go }
      (a: f32[N], i: i32[], piece: f32[1], go: i1[]) { b = dynamic_update_slice(a, piece, i) return b }
    return y
  })");
  EXPECT_EQ(plan.steps.size(), 1) << to_string(plan);
}

TEST(Plan, NormalisingRowsIsOneThreadedKernelWithoutTemporaries) {
  const Plan plan = plan_of(R"((x: f32[N,512]) {
    zero = f32[]{0}
    e = exp(x)
    sum: f32[N] = reduce(e, zero) {dimensions = [1]} ADD
    wide: f32[N,512] = broadcast(sum) {dimensions = [0]}
    y = divide(e, wide)
    return y
  })");
  ASSERT_EQ(plan.steps.size(), 1) << to_string(plan);
  EXPECT_EQ(plan.arena_bytes, 0);
  EXPECT_EQ(plan.kernels[0].routine.task_count(), 4096);
}

TEST(Plan, ResultsThatShareWorkShareAKernel) {
  const Plan plan = plan_of("(x: f32[N]) { e = exp(x) a = tanh(e) b = negate(e) return a, b }");
  EXPECT_EQ(plan.steps.size(), 1) << to_string(plan);
}

TEST(Plan, ACostlyValueIsStoredRatherThanComputedForEveryRow) {
  const Plan plan = plan_of(R"((x: f32[N,64], bias: f32[64]) {
    e = exp(bias)
    wide: f32[N,64] = broadcast(e) {dimensions = [1]}
    y = add(x, wide)
    return y
  })");
  EXPECT_EQ(plan.steps.size(), 2) << to_string(plan);
  EXPECT_EQ(plan.arena_bytes, 256);
}

TEST(Plan, MovingDataNeedsNoGather) {
  for (const char* body :
       {"y: f32[100,N] = transpose(x) {permutation = [1, 0]}", "y = reverse(x) {dimensions = [1]}",
        "y: f32[N,50] = slice(x) {starts = [0, 1], strides = [1, 2]}",
        R"(a: f32[N,5,20] = reshape(x)
                              b: f32[5,N,20] = transpose(a) {permutation = [1, 0, 2]}
                              c: f32[409600] = reshape(b)
                              y = negate(c))"}) {
    const Plan plan = plan_of(cat("(x: f32[N,100]) {", body, " return y }"));
    ASSERT_EQ(plan.kernels.size(), 1);
    EXPECT_FALSE(plan.kernels[0].routine.has_gathers()) << to_string(plan);
  }
}

TEST(Plan, RepeatedWorkIsOneKernelAndReusesItsMemory) {
  std::string text = "(x0: f32[N,64]) { zero = f32[]{0}";
  for (int i = 0; i < 10; ++i) {
    text += cat(" x", i + 1, " = scan(x", i, ", zero) {dimension = 0} ADD");
  }
  const Plan plan = plan_of(text + " return x10 }");
  EXPECT_EQ(plan.steps.size(), 10);
  EXPECT_EQ(plan.kernels.size(), 1);
  EXPECT_EQ(plan.arena_bytes, 2 * 4096 * 64 * 4);
}

TEST(Plan, IndicesStaySmallThroughAnyChainOfShuffles) {
  std::string text = "(x0: f32[105]) {";
  for (int i = 0; i < 100; ++i) {
    text += cat(" a", i, ": f32[7,15] = reshape(x", i, ") b", i, ": f32[15,7] = transpose(a", i,
                ") {permutation = [1, 0]} x", i + 1, ": f32[105] = reshape(b", i, ")");
  }
  const Plan plan = plan_of(text + " return x100 }");
  EXPECT_GT(plan.steps.size(), 1);
  EXPECT_LT(plan.steps.size(), 50);
}

TEST(Plan, ADonatedArgumentIsUpdatedWhereItIs) {
  const char* text =
      "(x: f32[N], piece: f32[1], i: i32[]) { y = dynamic_update_slice(x, piece, i) return y }";
  EXPECT_EQ(plan_of(text).steps.size(), 2);
  const Plan donated = plan_of(text, 4096, {{.parameter = 0}});
  EXPECT_EQ(donated.steps.size(), 1);
  EXPECT_EQ(donated.result_aliases, std::vector{0});
}

}  // namespace
}  // namespace ferrule::plan
