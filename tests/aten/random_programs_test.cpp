// Partitions seeded random programs, each with a random set of ops kept on the host, and compares what a
// caller sees with what the unsplit program gives. FERRULE_TEST_PROGRAMS sets how many.
#include <algorithm>
#include <cstdlib>
#include <random>

#include "aten/interpreter.h"
#include "aten/sketch.h"

namespace ferrule::aten {
namespace {

using partition::Report;

constexpr int kWeights = 3;
const char* const kForceable[] = {"aten::neg", "aten::add",   "aten::mul",    "aten::relu",    "aten::select",
                                  "aten::t",   "aten::stack", "aten::unbind", "aten::dropout", "aten::lt",
                                  "aten::Int", "aten::clone", "prim::If",     "prim::Loop"};

class Generator {
 public:
  explicit Generator(int seed) : random_(seed), writes_rarely_(seed % 3 == 0), is_flat_(seed % 4 == 0) {}

  Program program() {
    const Sketch::Body body = [&](Sketch& s, const Values& parameters) {
      Values values = fill(s, parameters, 0);
      Values results{pick(s, values, kTensor), pick(s, values, kTensor),
                     pick(s, values, one_in(4) ? kTensors : kInt)};
      return one_in(2) ? results : Values{s.tuple(results)};
    };
    return Sketch::program({kTensor, kTensor, kTensors, kInt}, body, kWeights);
  }

  PartitionOptions options() {
    PartitionOptions options;
    const int rarity = 2 + below(12);
    for (const char* name : kForceable) {
      if (one_in(rarity)) options.fallback_ops.emplace_back(name);
    }
    if (!one_in(3)) options.min_block_size = one_in(4) ? 3 : 1;
    return options;
  }

 private:
  int below(size_t limit) { return static_cast<int>(random_() % limit); }
  bool one_in(int count) { return below(count) == 0; }

  /// Prefers recent values, so that chains grow and old values die.
  Value pick(Sketch& s, const Values& values, const Type& type) {
    Values fitting;
    std::ranges::copy_if(values, std::back_inserter(fitting),
                         [&](Value value) { return s.type(value) == type; });
    if (fitting.empty())
      return type == kInt      ? s.integer(below(3))
             : type == kTensor ? s.weight(0)
                               : s.list({pick(s, values, kTensor)});
    return fitting[fitting.size() - 1 -
                   below(one_in(4) ? fitting.size() : std::min<size_t>(fitting.size(), 3))];
  }

  Values fill(Sketch& s, Values values, int depth) {
    for (int count = depth == 0 ? 6 + below(24) : below(7); count > 0; --count) {
      const Values made =
          depth < 4 && !is_flat_ && one_in(6) ? control(s, values, depth + 1) : Values{simple(s, values)};
      std::ranges::copy_if(made, std::back_inserter(values), [](Value value) { return value >= 0; });
    }
    return values;
  }

  Value simple(Sketch& s, const Values& values) {
    const Value x = pick(s, values, kTensor);
    const Value y = pick(s, values, kTensor);
    const auto bit = [&] { return s.integer(one_in(5)); };
    const int choice = below(writes_rarely_ && !one_in(8) ? 26 : 35);
    switch (choice) {
      case 0:
      case 1: return s.call("aten::neg", {x});
      case 2:
      case 3:
      case 4: return s.call("aten::add.Tensor", {x, y});
      case 5: return s.call("aten::mul.Tensor", {x, s.weight(below(kWeights))});
      case 6: return s.call("aten::relu", {x});
      case 7: return s.call("test::double", {x});
      case 8: return s.call("aten::t", {x});
      case 9: return s.call("aten::select.int", {x, s.integer(0), bit()});
      case 10: return s.call("aten::slice.Tensor", {x, s.integer(0), s.integer(0), s.integer(1)});
      case 11: return s.call("aten::unsqueeze", {x, s.integer(0)});
      case 12: return s.call("aten::contiguous", {x});
      case 13:
        return s.call(one_in(2) ? "aten::dropout" : "aten::dropout_",
                      {x, s.constant({0.5}, {Type::Kind::Float}), s.constant({false}, kBool)});
      case 14: return s.list({x, y});
      case 15: return s.call("aten::stack", {pick(s, values, kTensors)});
      case 16: return s.call("aten::__getitem__.t", {pick(s, values, kTensors), bit()});
      case 17: return s.call("aten::len.t", {pick(s, values, kTensors)});
      case 18: return s.add({Opcode::Unpack, {s.tuple({x, y})}}, {kTensor, kTensor})[below(2)];
      case 19: return s.call("aten::Int.Tensor", {s.call("aten::sum", {x})});
      case 20: return s.call("aten::add.int", {pick(s, values, kInt), s.call("aten::dim", {x})});
      case 21: return one_in(2) ? s.weight(below(kWeights)) : s.call("aten::unbind.int", {x});
      case 22: return s.call("aten::clone", {x});
      case 23: return s.call("aten::stack", {s.list({x, y})});
      case 24: return one_in(3) ? s.call("test::print", {x}) : -1;
      case 25: return s.call("aten::mul.Tensor", {x, y});
      case 26:
      case 27: return s.call("aten::neg_", {x});
      case 28: return s.call("aten::relu_", {x});
      case 29:
        return s.call(one_in(2) ? "aten::add_.Tensor" : "aten::copy_",
                      {x, one_in(4) ? y : s.call("aten::sum", {y})});
      case 30: return s.call("aten::append.t", {pick(s, values, kTensors), x});
      case 31: return one_in(4) ? s.call("test::unknown", {x}) : -1;
      default:
        // As `x[0] = ...` does, this writes through a view that it then forgets.
        s.call("aten::neg_",
               {choice == 32 ? s.call("aten::select.int", {x, s.integer(0), s.integer(0)}) : x});
        return -1;
    }
  }

  Values control(Sketch& s, const Values& values, int depth) {
    const Values captures{pick(s, values, kTensor), pick(s, values, kTensor),
                          pick(s, values, one_in(2) ? kTensors : kInt)};
    const std::vector<Type> types{kTensor, one_in(5) ? kTensors : one_in(2) ? kInt : kTensor};
    const Sketch::Body body = [&](Sketch& inner, const Values& parameters) {
      const Values all = fill(inner, parameters, depth);
      return Values{pick(inner, all, types[0]), pick(inner, all, types[1])};
    };
    if (one_in(3))
      return s.loop(s.integer(below(3)), {pick(s, values, types[0]), pick(s, values, types[1])}, captures,
                    body);
    const Value condition = s.call("aten::lt.int", {pick(s, values, kInt), s.integer(below(4))});
    if (one_in(6)) {
      s.guard(s.call("aten::lt.int", {s.call("aten::dim", {captures[0]}), s.integer(below(4))}),
              cat("exception ", below(1000)));
      return {};
    }
    if (one_in(4)) {
      const Sketch::Body simple_body = [&](Sketch& inner, const Values& parameters) {
        const Value last = simple(inner, parameters);
        return Values{last >= 0 && inner.type(last) == kTensor ? last : parameters[0]};
      };
      return s.branch(condition, captures, simple_body, simple_body);
    }
    if (!one_in(3)) return s.branch(condition, captures, body, body);

    // As TorchScript does for an early exit, one branch yields undefined values, which a second If avoids.
    const Values undefined{s.undef(types[0]), s.undef(types[1])};
    const bool raises = one_in(3);
    Values left = s.branch(
        condition, {undefined[0], undefined[1], captures[0]},
        [&](Sketch& inner, const Values& parameters) { return body(inner, {parameters[2]}); },
        [&](Sketch& inner, const Values& parameters) {
          fill(inner, {parameters[2]}, depth);
          if (raises) inner.raise(cat("exception ", below(1000)));
          return Values{parameters[0], parameters[1]};
        });
    if (raises) return left;
    return s.branch(condition, {left[0], left[1], captures[1]}, body,
                    [&](Sketch& inner, const Values& parameters) { return body(inner, {parameters[2]}); });
  }

  std::mt19937 random_;
  bool writes_rarely_;
  bool is_flat_;
};

/// The arguments are unrelated in call 0; in call 1 they share memory.
std::string observe(const Program& program, int call, toy::Segments segments) {
  const toy::View x = toy::tensor({2, 2, 2}, {1, -2, 3, 4, 5, 6, -7, 8});
  const toy::View y =
      call == 1 ? toy::select(x, 0, 1) : toy::tensor({2, 2, 2}, {2, 3, -5, 7, 11, -13, 17, 19});
  const auto list = std::make_shared<std::vector<toy::Item>>(
      std::vector<toy::Item>{{call == 1 ? x : toy::tensor({2, 2}, {9, 8, -7, 6})}, {y}});
  std::vector<toy::View> weights;
  for (int i = 0; i < kWeights; ++i) weights.push_back(toy::tensor({2, 2}, {i + 2, -3, 4, 1}));
  return toy::observe(program, {{x}, {y}, {list}, {int64_t{3} * call}}, weights, segments);
}

TEST(RandomPrograms, BehaveAsTheUnsplitProgramDoes) {
  const char* wanted = std::getenv("FERRULE_TEST_PROGRAMS");
  const int count = wanted ? static_cast<int>(std::strtol(wanted, nullptr, 10)) : 500;
  int returns = 0, own_exceptions = 0, failures = 0, nested_segments = 0, scatters = 0, consumed = 0;
  for (int seed = 0; seed < count; ++seed) {
    Generator generator(seed);
    const Program program = generator.program();
    const Partitioned split = partition_program(program, generator.options());
    for (int call = 0; call < 2; ++call) {
      const std::string expected = observe(program, call, toy::Segments::OnHost);
      for (toy::Segments segments : {toy::Segments::OnHost, toy::Segments::Compiled}) {
        ASSERT_EQ(observe(split.program, call, segments), expected)
            << "seed " << seed << '\n'
            << to_string(program) << to_string(split.program);
      }
      const auto says = [&](const char* text) { return expected.find(text) != std::string::npos; };
      returns += says("return");
      own_exceptions += says("raise exception");
      failures += says("operator failed");
    }
    for (const Report::Segment& segment : split.report.segments) {
      nested_segments += segment.is_compiled && segment.depth >= 2;
      for (const Report::Op& op : segment.ops) {
        ASSERT_EQ(op.reason.empty(), segment.is_compiled || !op.is_counted) << "seed " << seed;
        scatters += op.name.ends_with("_scatter");
        consumed += segment.is_compiled && op.name == "aten::neg_";
      }
      for (const auto* boundaries : {&segment.inputs, &segment.outputs}) {
        for (const Report::Boundary& value : *boundaries) ASSERT_NE(value.source, "undef") << "seed " << seed;
      }
    }
  }
  // The comparison means little unless the programs reach all of this.
  EXPECT_GT(returns, count);
  for (int reached : {own_exceptions, failures, nested_segments, scatters, consumed})
    EXPECT_GT(reached, count / 50);
}

}  // namespace
}  // namespace ferrule::aten
