#include <algorithm>

#include "aten/interpreter.h"
#include "aten/sketch.h"

namespace ferrule::aten {
namespace {

using partition::Report;
using testing::IsSubstring;

const PartitionOptions kEagerly{.min_block_size = 1};

/// Of a program that takes two tensors.
Program program_of(const std::function<Values(Sketch&, Value, Value)>& body, int weights = 0) {
  return Sketch::program(
      {kTensor, kTensor}, [&](Sketch& s, const Values& p) { return body(s, p[0], p[1]); }, weights);
}

std::string split(const Program& program, const PartitionOptions& options = kEagerly,
                  const Surroundings& surroundings = {}) {
  return outline_of(partition_program(program, options, surroundings).report);
}

Value row(Sketch& s, Value x) { return s.call("aten::select.int", {x, s.integer(0), s.integer(1)}); }

int64_t count_named(const Report::Segment& segment, const char* name) {
  return std::ranges::count(segment.ops, name, &Report::Op::name);
}

TEST(Partition, GathersIndependentOpsIntoOneSegment) {
  const Program program = program_of([](Sketch& s, Value x, Value y) {
    const Value a = s.call("aten::neg", {x});
    const Value b = s.call("test::double", {y});
    return Values{s.call("aten::add.Tensor", {a, b})};
  });
  EXPECT_EQ(split(program), "double [neg add]");
}

TEST(Partition, EachUserMakesItsOwnUndefinedValue) {
  for (const Type& type : {kBool, kTensor}) {
    const Program program = Sketch::program({kTensor, kBool, kBool, type}, [&](Sketch& s, const Values& p) {
      const Value undefined = s.undef(type);
      const auto guard = [&](Value condition, Value value, const char* message) {
        return s.branch(
            condition, {value, undefined}, [](Sketch&, const Values& q) { return Values{q[0]}; },
            [&](Sketch& inner, const Values& q) {
              inner.raise(message);
              return Values{q[1]};
            })[0];
      };
      const Value first = guard(p[1], p[3], "first");
      const Value y = s.call("aten::relu", {s.call("aten::neg", {type == kTensor ? first : p[0]})});
      return Values{y, guard(p[2], first, "second")};
    });
    const auto [partitioned, report] = partition_program(program, kEagerly);
    EXPECT_EQ(outline_of(report), "if >raise [neg relu] if >raise");
    ASSERT_EQ(report.segments.size(), 5);
    for (const Report::Segment& segment : report.segments) {
      EXPECT_EQ(count_named(segment, "undef"), count_named(segment, "raise"));
      for (const auto* boundaries : {&segment.inputs, &segment.outputs}) {
        for (const Report::Boundary& value : *boundaries) EXPECT_NE(value.source, "undef");
      }
    }
    const auto run = [&](int64_t first, int64_t second) {
      const toy::Item x{toy::tensor({2}, {1, -2})};
      return toy::observe(partitioned, {x, {first}, {second}, type == kTensor ? x : toy::Item{int64_t{1}}},
                          {}, toy::Segments::Compiled);
    };
    EXPECT_PRED_FORMAT2(IsSubstring, "return [[2][0, 2]", run(1, 1));
    EXPECT_PRED_FORMAT2(IsSubstring, "raise first", run(0, 0));
    EXPECT_PRED_FORMAT2(IsSubstring, "raise second", run(1, 0));
  }
}

/// Takes (x, early, condition). Only the innermost level uses `early`.
Values nest(Sketch& s, const Values& p, int levels) {
  const Value x = s.call("aten::neg", {s.call("test::double", {p[0]})});
  if (levels == 0) return {s.call("aten::add.Tensor", {x, p[1]})};
  return s.branch(
      p[2], {x, p[1], p[2]}, [&](Sketch& inner, const Values& q) { return nest(inner, q, levels - 1); },
      [](Sketch&, const Values& q) { return Values{q[0]}; });
}

Program nested_program(int levels) {
  return Sketch::program({kTensor, kBool}, [&](Sketch& s, const Values& p) {
    return s.loop(s.integer(2), {p[0]}, {s.call("aten::relu", {p[0]}), p[1]},
                  [&](Sketch& body, const Values& q) { return nest(body, {q[1], q[2], q[3]}, levels); });
  });
}

TEST(Partition, CompilesAtEveryDepthOfIfsInALoop) {
  const Program program = nested_program(3);
  const auto [partitioned, report] = partition_program(program, kEagerly);
  EXPECT_EQ(outline_of(report),
            "[relu] loop >double >[neg] >if >>double >>[neg] >>if >>>double >>>[neg] >>>if >>>>double "
            ">>>>[neg add]");
  EXPECT_EQ(segments_of(partitioned).size(), 5);
  for (int64_t condition : {0, 1}) {
    const std::vector<toy::Item> arguments{{toy::tensor({2}, {1, -2})}, {condition}};
    EXPECT_EQ(toy::observe(partitioned, arguments, {}, toy::Segments::Compiled),
              toy::observe(program, arguments, {}, toy::Segments::OnHost));
  }
}

TEST(Partition, CopesWithLongAndDeepPrograms) {
  const Program chain = program_of([](Sketch& s, Value x, Value) {
    for (int i = 0; i < 20000; ++i)
      x = s.call(i % 4 == 0 ? "test::double" : i % 2 == 0 ? "aten::neg" : "aten::relu_", {x});
    return Values{x};
  });
  EXPECT_EQ(partition_program(chain, {}).report.compiled_ops(), 15000);
  const Program deep = partition_program(nested_program(100), kEagerly).program;
  EXPECT_EQ(segments_of(program_from_json(Json::parse(to_json(deep).dump()))).size(), 102);
}

TEST(Partition, CompilesControlFlowWholeWithItsWeights) {
  const Program program = Sketch::program(
      {kTensor, kBool},
      [](Sketch& s, const Values& p) {
        return s.branch(
            p[1], {p[0], s.weight(0)},
            [](Sketch& inner, const Values& q) { return Values{inner.call("aten::add.Tensor", q)}; },
            [](Sketch& inner, const Values& q) { return Values{inner.call("aten::mul.Tensor", q)}; });
      },
      1);
  const Report report = partition_program(program, {}).report;
  EXPECT_EQ(outline_of(report), "[if add mul]");
  EXPECT_EQ(report.segments[0].inputs.size(), 2);
}

TEST(Partition, EndsASegmentAtANumberThatDecidesABranch) {
  const Program program = program_of([](Sketch& s, Value x, Value y) {
    const Value condition = s.call("aten::lt.int", {s.call("aten::Int.Tensor", {x}), s.integer(0)});
    const Sketch::Body body = [](Sketch& inner, const Values& q) {
      return Values{inner.call("aten::neg", q)};
    };
    return s.branch(condition, {y}, body, body);
  });
  EXPECT_EQ(split(program, {}), "[Int] [lt if neg neg]");
}

TEST(Partition, CompilesOnlyGuardsOnShapes) {
  const auto guarding = [](bool is_on_shape) {
    return Sketch::program({kTensor, kInt}, [&](Sketch& s, const Values& p) {
      const Value y = s.call("aten::neg", {p[0]});
      s.guard(s.call("aten::lt.int", {is_on_shape ? s.call("aten::dim", {y}) : p[1], s.integer(2)}),
              "too small");
      return Values{s.call("aten::relu_", {y})};
    });
  };
  EXPECT_EQ(split(guarding(true)), "[neg dim lt if relu_]");
  EXPECT_EQ(split(guarding(false)), "lt [neg] if >raise [relu_]");
}

TEST(Partition, LeavesALoopsCounterToTheHost) {
  const Program program = Sketch::program({kTensor, kInt}, [](Sketch& s, const Values& p) {
    return s.loop(p[1], p, {}, [](Sketch& body, const Values& q) {
      return Values{body.call("aten::neg", {body.call("test::double", {q[1]})}),
                    body.call("aten::add.int", {q[0], q[2]})};
    });
  });
  EXPECT_EQ(split(program), "loop >double add >[neg]");
}

TEST(Partition, CompilesWritesToLocalTensors) {
  const Program residual = program_of([](Sketch& s, Value x, Value) {
    const Value y = s.call("aten::neg", {x});
    s.call("aten::add_.Tensor", {y, x});
    return Values{s.call("aten::relu_", {y})};
  });
  EXPECT_EQ(split(residual), "[neg add_ relu_]");
  const Program masked = program_of([](Sketch& s, Value x, Value y) {
    const Value mask = s.call("aten::neg", {x});
    s.call("aten::copy_", {row(s, mask), y});
    return Values{mask};
  });
  EXPECT_EQ(split(masked), "[neg select clone copy_ select_scatter]");
}

TEST(Partition, TakesAViewInsteadOfReshapingALocalTensorInPlace) {
  const auto transposing = [](bool is_local) {
    return program_of([&](Sketch& s, Value x, Value) {
      if (is_local) x = s.call("aten::neg", {x});
      s.call("aten::t_", {x});
      return Values{s.call("aten::relu", {x})};
    });
  };
  EXPECT_EQ(split(transposing(true)), "[neg t relu]");
  EXPECT_EQ(split(transposing(false)), "t_ [relu]");
}

TEST(Partition, CompilesWritesToWhatEitherBranchMakes) {
  const Program program = Sketch::program({kTensor, kBool}, [](Sketch& s, const Values& p) {
    const Sketch::Body body = [](Sketch& inner, const Values& q) {
      return Values{inner.call("aten::neg", q)};
    };
    const Value y = s.branch(p[1], {p[0]}, body, body)[0];
    s.call("aten::dropout_", {y, s.constant({0.5}, {Type::Kind::Float}), s.constant({false}, kBool)});
    return Values{s.call("aten::relu_", {y})};
  });
  EXPECT_EQ(split(program), "[if neg neg dropout relu_]");
}

TEST(Partition, KeepsAnIndexThatMayBeAMaskApart) {
  const auto indexing = [](bool compares) {
    return program_of([&](Sketch& s, Value x, Value y) {
      const Value z = s.call("aten::neg", {x});
      const Value index = compares ? s.call("aten::gt.Tensor", {x, y}) : y;
      return Values{s.call("aten::relu", {s.call("aten::index.Tensor", {z, s.list({index})})})};
    });
  };
  EXPECT_EQ(split(indexing(true)), "[neg gt] index [relu]");
  EXPECT_EQ(split(indexing(false), {}), "[neg] [index] [relu]");
}

TEST(Partition, CompilesAReaderOfAListThatBeganEmpty) {
  const Program program = program_of([](Sketch& s, Value x, Value) {
    const Value list = s.list({});
    s.call("aten::append.t", {list, x});
    return Values{s.call("aten::stack", {list})};
  });
  EXPECT_EQ(split(program), "append [stack]");
}

TEST(Partition, KeepsWritesThatOthersSeeOnTheHost) {
  const Program argument = program_of([](Sketch& s, Value x, Value y) {
    const Value before = s.call("aten::neg", {y});
    s.call("aten::relu_", {row(s, x)});
    return Values{s.call("aten::add.Tensor", {before, y})};
  });
  EXPECT_EQ(split(argument), "select [neg] relu_ [add]");
  const Program expanded = program_of([](Sketch& s, Value x, Value y) {
    return Values{s.call("aten::relu_", {s.call("aten::expand_as", {s.call("aten::neg", {x}), y})})};
  });
  EXPECT_EQ(split(expanded), "[neg] expand_as relu_");
}

TEST(Partition, PassesOnlyWrittenWeights) {
  const Program program = program_of(
      [](Sketch& s, Value x, Value) {
        s.call("aten::add_.Tensor", {s.weight(0), x});
        return Values{s.call("aten::mul.Tensor", {s.weight(0), s.weight(1)})};
      },
      2);
  const Report report = partition_program(program, kEagerly).report;
  ASSERT_EQ(outline_of(report), "add_ [mul]");
  EXPECT_EQ(report.segments[1].inputs.size(), 1);
  EXPECT_EQ(count_named(report.segments[1], "weight"), 1);

  Program tied = program;
  tied.weights[0].storage = tied.weights[1].storage = 7;
  EXPECT_EQ(partition_program(tied, kEagerly).report.segments[1].inputs.size(), 2);
}

TEST(Partition, KnowsThatTrainingUpdatesRunningStatistics) {
  for (bool training : {false, true}) {
    const Program program = program_of(
        [&](Sketch& s, Value x, Value) {
          const Value none = s.constant({}, {Type::Kind::None});
          const Value small = s.constant({0.1}, {Type::Kind::Float});
          const Value flag = s.constant({training}, kBool);
          return Values{s.call("aten::batch_norm",
                               {x, none, none, s.weight(0), s.weight(1), flag, small, small, flag})};
        },
        2);
    EXPECT_EQ(split(program), training ? "batch_norm" : "[batch_norm]");
  }
}

TEST(Partition, KeepsViewsThatCanBeToldFromCopiesOnTheHost) {
  const Program returned = program_of([](Sketch& s, Value x, Value y) {
    const Value same =
        s.call("aten::dropout", {x, s.constant({0.5}, {Type::Kind::Float}), s.constant({false}, kBool)});
    const Value z = s.call("aten::neg", {row(s, y)});
    return Values{same, z, s.call("aten::t", {z}), s.call("aten::t", {s.call("aten::relu", {y})})};
  });
  EXPECT_EQ(split(returned), "dropout [select neg relu t] t");
  EXPECT_EQ(split(returned, kEagerly, {.sees_aliasing = false}), "[dropout select neg t relu t]");
  const Program strided = program_of([](Sketch& s, Value x, Value) {
    return Values{s.call("aten::stride.int", {row(s, s.call("aten::neg", {x})), s.integer(0)})};
  });
  EXPECT_EQ(split(strided), "[neg] select stride");
}

TEST(Partition, KeepsAnUnusedOpThatMayFailBeforeAWrite) {
  const Program program = program_of(
      [](Sketch& s, Value x, Value y) {
        s.call("aten::add.Tensor", {s.weight(0), s.weight(1)});
        s.call("aten::neg_", {x});
        return Values{y};
      },
      2);
  EXPECT_EQ(split(program), "[add] neg_");
}

TEST(Partition, FlattensListsThatAreNotChanged) {
  const auto stacked = [](bool appends) {
    return program_of([&](Sketch& s, Value x, Value y) {
      const Value list = s.list({s.call("aten::neg", {x}), y});
      if (appends) s.call("aten::append.t", {list, x});
      const Value first = s.call("aten::__getitem__.t", {list, s.integer(0)});
      return Values{s.call("test::double", {first}), s.call("aten::stack", {list})};
    });
  };
  EXPECT_EQ(split(stacked(false)), "[neg stack] double");
  EXPECT_EQ(split(stacked(true)), "[neg] append __getitem__ double [stack]");
}

Program two_modules() {
  return program_of([](Sketch& s, Value x, Value) {
    s.modules = {{"", "Net"}, {"layers.0", "torch.nn.modules.linear.Linear"}};
    x = s.call("aten::neg", {x});
    s.modules[1] = {"layers.1", "torch.nn.modules.activation.ReLU"};
    x = s.call("aten::relu_", {x});
    s.modules.pop_back();
    return Values{s.call("aten::mul.Tensor", {s.call("aten::add.Tensor", {x, x}), x})};
  });
}

TEST(PartitionOptions, NameOps) {
  const auto forcing = [](const char* name) {
    return split(two_modules(), {{name}, {}, 1}, {.ops = {"aten::rare.out"}});
  };
  for (const char* name : {"aten::add", "aten::add.Tensor", "add", "aten.add.Tensor", "torch.ops.aten.add"})
    EXPECT_EQ(forcing(name), "[neg relu_] add [mul]") << name;
  for (const char* name : {"aten::relu", "aten::relu_", "aten.relu.default"})
    EXPECT_EQ(forcing(name), "[neg] relu_ [add mul]") << name;
  for (const char* name : {"aten::add.Scalar", "aten::add_", "aten::tanh", "aten::rare"})
    EXPECT_EQ(forcing(name), "[neg relu_ add mul]") << name;
  EXPECT_EQ(error_of(Code::InvalidArgument, [&] { forcing("aten::relv"); }),
            R"(fallback_ops names the unknown operator "aten::relv"; did you mean "aten::relu"?)");
  EXPECT_PRED_FORMAT2(IsSubstring, R"(did you mean "aten::add.Tensor")",
                      error_of(Code::InvalidArgument, [&] { forcing("aten::add.Tensr"); }));
}

TEST(PartitionOptions, NameModules) {
  const auto forcing = [](const char* name) { return split(two_modules(), {{}, {name}, 1}); };
  for (const char* name :
       {"layers.0", "Linear", "nn.Linear", "torch.nn.Linear", "torch.nn.modules.linear.Linear"})
    EXPECT_EQ(forcing(name), "neg [relu_ add mul]") << name;
  EXPECT_EQ(forcing("layers"), "neg relu_ [add mul]");
  EXPECT_EQ(error_of(Code::InvalidArgument, [&] { forcing("layer"); }),
            R"(fallback_modules names the unknown module "layer"; did you mean "layers"?)");
  EXPECT_PRED_FORMAT2(IsSubstring, "did you mean",
                      error_of(Code::InvalidArgument, [&] { forcing("other.Linear"); }));
}

TEST(PartitionOptions, MinBlockSizeOverridesTheCostModel) {
  EXPECT_EQ(split(two_modules(), {{"aten::add"}}), "[neg relu_] add mul");
  EXPECT_EQ(split(two_modules(), {{"aten::add"}, {}, 1}), "[neg relu_] add [mul]");
  EXPECT_EQ(split(two_modules(), {.min_block_size = 4}), "[neg relu_ add mul]");
  EXPECT_EQ(split(two_modules(), {.min_block_size = 5}), "neg relu_ add mul");
  EXPECT_EQ(split(program_of([](Sketch& s, Value x, Value) { return Values{s.call("aten::neg", {x})}; }), {}),
            "[neg]");
}

TEST(PartitionOptions, RequireFullCompilationListsTheOffenders) {
  EXPECT_EQ(split(two_modules(), {.require_full_compilation = true}), "[neg relu_ add mul]");
  EXPECT_EQ(error_of(Code::FailedPrecondition, [] { split(two_modules(), {{"add"}, {"Linear"}, {}, true}); }),
            "require_full_compilation is set, but 2 ops would fall back:\n"
            "  aten::neg at test.py:1: fallback_modules names Linear\n"
            "  aten::add.Tensor at test.py:3: fallback_ops names aten::add");
}

TEST(PartitionOptions, DryRunOnlyReports) {
  const auto [program, report] = partition_program(two_modules(), {.dry_run = true});
  EXPECT_EQ(to_json(program), to_json(two_modules()));
  EXPECT_EQ(report.compiled_ops(), 4);
}

TEST(PartitionOptions, AreReadFromJson) {
  const Json all = to_json(PartitionOptions{{"aten::add"}, {"fc"}, 3, true, true});
  EXPECT_EQ(to_json(partition_options_from_json(all)), all);
  const auto refusal = [](const char* text) {
    return error_of(Code::InvalidArgument, [&] { partition_options_from_json(Json::parse(text)); });
  };
  EXPECT_EQ(refusal(R"({"dryrun": true})"), R"(unknown option "dryrun"; did you mean "dry_run"?)");
  EXPECT_PRED_FORMAT2(IsSubstring, "must be a list of names", refusal(R"({"fallback_ops": "aten::add"})"));
  EXPECT_PRED_FORMAT2(IsSubstring, "must be a positive integer", refusal(R"({"min_block_size": 0})"));
  EXPECT_PRED_FORMAT2(IsSubstring, "must be true or false", refusal(R"({"dry_run": 1})"));
}

}  // namespace
}  // namespace ferrule::aten
