// The partial evaluator. Single operators are checked against PyTorch by tests/python/test_opinfo.py.
#include "aten/convert.h"

#include <algorithm>

#include "aten/sketch.h"
#include "eval/evaluate.h"

namespace ferrule::aten {
namespace {

using Data = std::vector<Datum>;

/// With arguments by position.
Value call(Sketch& s, std::string name, Values operands, Type type = kTensor) {
  return s.add({Opcode::Call, std::move(operands), {}, {std::move(name)}}, {std::move(type)})[0];
}

Value integers(Sketch& s, const Dims& values) {
  Literal::List items;
  for (const int64_t value : values) items.push_back({value});
  return s.constant({items}, {Type::Kind::List, {kInt}});
}

Datum tensor(const Dims& dims, const Dims& elements, Dims order = {}) {
  if (order.empty()) order = sequence(0, std::ssize(dims));
  return {Strided{Tensor({ElementType::I64, pick(dims, order)}, elements.data()), order}};
}

Datum vector(const Dims& elements) { return tensor({std::ssize(elements)}, elements); }

Conversion converted(const Region& region, const Data& arguments, const std::vector<Strided>& weights = {}) {
  auto result = convert(region, arguments, weights);
  if (const auto* declined = std::get_if<Declined>(&result))
    fail(Code::Unimplemented, declined->op, ": ", declined->reason);
  Conversion conversion = std::get<Conversion>(std::move(result));
  conversion.module = flattened(conversion.module);
  return conversion;
}

std::string declined(const Region& region, const Data& arguments) {
  return error_of(Code::Unimplemented, [&] { converted(region, arguments); });
}

/// The elements of the module's results as they lie in memory, or the reason of the check that failed.
std::string run(const Conversion& conversion, const Data& arguments,
                const std::vector<Strided>& weights = {}) {
  const std::vector<const Datum*> leaves = leaves_of(arguments);
  eval::Tensors inputs;
  for (const auto& [is_weight, index] : conversion.parameters) {
    if (is_weight) {
      inputs.push_back(weights[index].memory);
    } else if (const auto* number = std::get_if<int64_t>(&leaves[index]->value)) {
      inputs.emplace_back(ferrule::Type{ElementType::I64, {}}, number);
    } else {
      inputs.push_back(std::get<Strided>(leaves[index]->value).memory);
    }
  }
  eval::Tensors outputs = eval::evaluate(conversion.module, inputs);
  if (!conversion.checks.empty()) {
    if (const int64_t status = outputs.back().integer(0)) return conversion.checks.at(status - 1).reason;
    outputs.pop_back();
  }
  std::string text;
  for (const Tensor& output : outputs) text += cat(output.elements<int64_t>());
  return text;
}

bool has_op(const Conversion& conversion, ir::Opcode opcode) {
  return std::ranges::count(conversion.module.main().ops(), opcode, &ir::Op::opcode) > 0;
}

TEST(Convert, LeavesNumbersToRunTimeUnlessItReadsThem) {
  const Region region = Sketch::region({kTensor, kInt, kInt, kInt}, [](Sketch& s, const Values& p) {
    const Value factor = call(s, "_operator.floordiv", {p[1], s.integer(2)}, kInt);
    const Value scaled = call(s, "aten::mul.Tensor", {p[0], factor});
    const Value rows = call(s, "_operator.add", {p[2], s.integer(1)}, kInt);
    const Value matrix = call(s, "aten::view", {scaled, s.list({rows, s.integer(-1)})});
    return Values{call(s, "aten::select.int", {matrix, s.integer(0), p[3]}), factor, rows};
  });
  const auto arguments = [](int64_t twice, int64_t row) {
    return Data{vector({1, 2, 3, 4}), {twice}, {1}, {row}};
  };
  const Conversion conversion = converted(region, arguments(4, 0));
  EXPECT_EQ(conversion.numbers_read, Dims{2});
  EXPECT_EQ(std::get<int64_t>(conversion.results[2].known.value), 2);
  EXPECT_EQ(run(conversion, arguments(4, 0)), "[2, 4][2]");
  EXPECT_EQ(run(conversion, arguments(-5, -1)), "[-9, -12][-3]");
  EXPECT_EQ(run(conversion, arguments(4, 2)), "an index is out of range for a size of 2");
}

TEST(Convert, ReportsTheFirstErrorThatDependsOnData) {
  const Region region = Sketch::region({kTensor, kTensor}, [](Sketch& s, const Values& p) {
    const Value picked = call(s, "aten::index_select", {p[0], s.integer(0), p[1]});
    return Values{call(s, "aten::floor_divide", {s.integer(-7), picked})};
  });
  const auto arguments = [](int64_t index) { return Data{vector({2, 0}), vector({index})}; };
  const Conversion conversion = converted(region, arguments(0));
  EXPECT_EQ(run(conversion, arguments(0)), "[-4]");
  EXPECT_EQ(run(conversion, arguments(1)), "ZeroDivisionError");
  EXPECT_EQ(run(conversion, arguments(2)), "an index is out of range for a size of 2");
  EXPECT_EQ(conversion.checks[0].op, "aten::index_select");
  EXPECT_EQ(*conversion.checks[0].location, "test.py:2");
}

TEST(Convert, KeepsTheOrderOfMemory) {
  const auto region = [](const char* name) {
    return Sketch::region({kTensor}, [&](Sketch& s, const Values& p) {
      const Value negated = call(s, "aten::neg", p);
      return Values{negated, call(s, name, {negated, integers(s, {6})})};
    });
  };
  const Data transposed{tensor({2, 3}, {1, 2, 3, 4, 5, 6}, {1, 0})};
  const Conversion conversion = converted(region("aten::reshape"), transposed);
  EXPECT_EQ(conversion.results[0].order, (Dims{1, 0}));
  EXPECT_EQ(run(conversion, transposed), "[-1, -2, -3, -4, -5, -6][-1, -3, -5, -2, -4, -6]");
  EXPECT_EQ(declined(region("aten::view"), transposed),
            "aten::view: the tensor's strides allow no view of that shape");
}

TEST(Convert, GivesAnInPlaceOperatorTheShapeAndTypeOfItsTarget) {
  const auto region = [](const char* name) {
    return Sketch::region({kTensor, kTensor},
                          [&](Sketch& s, const Values& p) { return Values{call(s, name, p)}; });
  };
  const Data arguments{vector({1, 2}), vector({3})};
  EXPECT_EQ(run(converted(region("aten::__ior__.Tensor"), arguments), arguments), "[3, 3]");
  EXPECT_EQ(declined(region("aten::add_.Tensor"), {vector({3}), vector({1, 2})}),
            "aten::add_.Tensor: i64[2] cannot be written to i64[1]");
  EXPECT_EQ(declined(region("aten::div_.Tensor"), arguments),
            "aten::div_.Tensor: f32[2] cannot be written to i64[2]");
}

TEST(Convert, ReadsStorageOnlyWhereItHasAllOfIt) {
  const auto region = [](int64_t start) {
    return Sketch::region({kTensor}, [&](Sketch& s, const Values& p) {
      const Value part =
          call(s, "aten::slice.Tensor", {call(s, "aten::clone", p), s.integer(0), s.integer(start)});
      return Values{call(s, "aten::as_strided",
                         {call(s, "aten::neg_", {part}), integers(s, {2}), integers(s, {2}), s.integer(0)})};
    });
  };
  const Data arguments{vector({1, 2, 3, 4})};
  EXPECT_EQ(run(converted(region(0), arguments), arguments), "[-1, -3]");
  EXPECT_EQ(declined(region(1), arguments), "aten::as_strided: the tensor may be a part of a larger storage");
}

TEST(Convert, BranchesOnDataWithWeightsAndARaiseInside) {
  const Region region = Sketch::region({kTensor, kTensor}, [](Sketch& s, const Values& p) {
    const auto inner = [](Sketch& t, const Values& q) {
      return t.branch(
          call(t, "aten::gt.Scalar", {q[0], t.integer(5)}), q,
          [](Sketch& u, const Values&) {
            u.raise("too large");
            return Values{u.undef(kTensor), u.undef(kInt)};
          },
          [](Sketch& u, const Values& r) {
            return Values{call(u, "aten::add.Tensor", {r[0], u.weight(0)}), u.integer(1)};
          });
    };
    return s.branch(p[0], {p[1]}, inner,
                    [](Sketch& t, const Values& q) { return Values{q[0], t.integer(2)}; });
  });
  const std::vector weights{std::get<Strided>(vector({100}).value)};
  const Conversion conversion = converted(region, {vector({1}), vector({1})}, weights);
  EXPECT_EQ(conversion.module.stable_parameters, std::vector{2});
  EXPECT_EQ(run(conversion, {vector({1}), vector({3})}, weights), "[103][1]");
  EXPECT_EQ(run(conversion, {vector({0}), vector({9})}, weights), "[9][2]");
  EXPECT_EQ(run(conversion, {vector({1}), vector({9})}, weights), "too large");
}

TEST(Convert, ReadsAConditionOnlyWhereBranchesDifferInShape) {
  const auto region = [](const char* name, const Type& condition) {
    return Sketch::region({condition, kTensor}, [&](Sketch& s, const Values& p) {
      return s.branch(
          p[0], {p[1]}, [&](Sketch& t, const Values& q) { return Values{call(t, name, q)}; },
          [](Sketch&, const Values& q) { return q; });
    });
  };
  const Data arguments{{1}, vector({1, 2})};
  const Conversion steady = converted(region("aten::neg", kInt), arguments);
  EXPECT_EQ(steady.numbers_read, Dims{});
  EXPECT_EQ(run(steady, {{0}, vector({1, 2})}), "[1, 2]");
  const Conversion changing = converted(region("aten::sum", kInt), arguments);
  EXPECT_EQ(changing.numbers_read, Dims{0});
  EXPECT_EQ(run(changing, arguments), "[3]");
  EXPECT_EQ(declined(region("aten::sum", kTensor), {vector({1}), vector({1, 2})}),
            "prim::If: its branches give different types or shapes");
}

TEST(Convert, BuildsALoopWhereShapesAreSteady) {
  const Region region = Sketch::region({kInt, kTensor}, [](Sketch& s, const Values& p) {
    return s.loop(p[0], {p[1], s.integer(0)}, {p[1]}, [](Sketch& t, const Values& q) {
      const Value item = call(t, "aten::select.int", {q[3], t.integer(0), q[0]});
      return Values{call(t, "aten::add.Tensor", {q[1], item}), call(t, "aten::add.int", {q[2], q[0]}, kInt)};
    });
  });
  const auto arguments = [](int64_t trips) { return Data{{trips}, vector({1, 10, 100})}; };
  const Conversion conversion = converted(region, arguments(1));
  EXPECT_TRUE(has_op(conversion, ir::Opcode::While));
  EXPECT_EQ(conversion.numbers_read, Dims{});
  EXPECT_EQ(run(conversion, arguments(0)), "[1, 10, 100][0]");
  EXPECT_EQ(run(conversion, arguments(3)), "[112, 121, 211][3]");
  EXPECT_EQ(run(conversion, arguments(INT64_MAX)), "an index is out of range for a size of 3");
}

TEST(Convert, UnrollsALoopWhoseShapesGrowButNotWithoutEnd) {
  const Region region = Sketch::region({kInt, kTensor}, [](Sketch& s, const Values& p) {
    return s.loop(p[0], {p[1]}, {p[1]}, [](Sketch& t, const Values& q) {
      return Values{call(t, "aten::cat", {t.list({q[1], q[2]})})};
    });
  });
  const Data arguments{{2}, vector({7})};
  const Conversion conversion = converted(region, arguments);
  EXPECT_EQ(conversion.numbers_read, Dims{0});
  EXPECT_EQ(run(conversion, arguments), "[7, 7, 7]");
  EXPECT_EQ(declined(region, {{INT64_MAX}, vector({7})}), "prim::Loop: it would have to be unrolled too far");
}

TEST(Convert, BuildsWhileLoops) {
  const Region region = Sketch::region({kTensor, kInt}, [](Sketch& s, const Values& p) {
    Op loop{Opcode::While, p};
    for (const char* name : {"aten::lt.Scalar", "aten::add.Tensor"})
      loop.regions.push_back(Sketch::region({kTensor, kInt}, [&](Sketch& t, const Values& q) {
        return Values{call(t, name, {q[0], loop.regions.empty() ? q[1] : q[0]})};
      }));
    return s.add(std::move(loop), {kTensor});
  });
  EXPECT_EQ(run(converted(region, {vector({1}), {0}}), {vector({3}), {100}}), "[192]");
}

TEST(Convert, TakesLinearTimeOnDeepAndLongPrograms) {
  int depth = 0;
  const Sketch::Body nested = [&](Sketch& s, const Values& p) {
    if (++depth <= 100) return s.branch(p[0], p, nested, [](Sketch&, const Values& q) { return q; });
    Values chain = p;
    for (int i = 0; i < 20'001; ++i) chain = {call(s, "aten::neg", chain)};
    return chain;
  };
  const Data arguments{vector({5})};
  EXPECT_EQ(run(converted(Sketch::region({kTensor}, nested), arguments), arguments), "[-5]");
}

TEST(Convert, SaysBeforehandWhatItCannotDo) {
  const auto reason = [](const Type& type, const std::function<Value(Sketch&, Value)>& build) {
    const Region region =
        Sketch::region({type}, [&](Sketch& s, const Values& p) { return Values{build(s, p[0])}; });
    return why_unsupported(region, region.ops().back());
  };
  const auto dropout = [](bool is_training) {
    return [=](Sketch& s, Value x) {
      return call(s, "aten::dropout",
                  {x, s.constant({0.5}, {Type::Kind::Float}), s.constant({is_training}, kBool)});
    };
  };
  const auto gelu = [](Sketch& s, Value x) { return call(s, "aten::gelu", {x}); };
  EXPECT_EQ(reason(kTensor, dropout(false)), "");
  EXPECT_EQ(reason(kTensor, dropout(true)), "it draws random numbers");
  EXPECT_EQ(reason(kTensor, gelu), "");
  EXPECT_EQ(reason({Type::Kind::Tensor, {}, ElementType::I64, Dims{2}}, gelu), "it is not defined for i64");
  EXPECT_EQ(reason({Type::Kind::Tensor, {}, ElementType::C64}, gelu), "complex<f32> is not supported");
  EXPECT_EQ(reason(kTensor, [](Sketch& s, Value x) { return call(s, "aten::nonzero", {x}); }),
            "there is no converter for it");
  EXPECT_EQ(reason(kTensor,
                   [](Sketch& s, Value x) {
                     return call(s, "aten::zeros", {s.list({call(s, "aten::item", {x}, kInt)})});
                   }),
            "it needs a number that depends on the elements of a tensor");
}

}  // namespace
}  // namespace ferrule::aten
