// The archives' JSON comes from PyTorch, through exported/write.py.
#include "aten/exported.h"

#include "aten/exported/sympy.h"
#include "aten/sketch.h"

namespace ferrule::aten {
namespace {

using testing::IsSubstring;

/// With the first occurrence of `from` changed to `to`.
Exported read(const std::string& name, const std::string& from = "", const std::string& to = "") {
  std::string text = read_file("tests/aten/exported/" + name + ".json");
  const Json files = Json::parse(text.replace(text.find(from), from.size(), to));
  return read_exported(files.at(0), files.at(1), files.at(2));
}

std::string spell(const Pytree& tree) {
  if (tree.kind == Pytree::Kind::Leaf) return "*";
  std::vector<std::string> items;
  for (const Pytree& child : tree.children)
    items.push_back((tree.keys.empty() ? "" : std::get<std::string>(tree.keys[items.size()].value) + "=") +
                    spell(child));
  return cat(tree.kind == Pytree::Kind::Dict   ? "dict"
             : tree.kind == Pytree::Kind::List ? "list"
                                               : "tuple",
             items);
}

TEST(Exported, DescribesArgumentsAndResults) {
  const Exported exported = read("control");
  EXPECT_EQ(spell(exported.input_tree), "tuple[tuple[*, tuple[*, *]], dict[scale=*, mask=*]]");
  EXPECT_EQ(spell(exported.output_tree), "dict[y=*, rest=list[*, *]]");
  EXPECT_EQ(cat(exported.argument_names), "[x, pair, scale, mask]");
  ASSERT_EQ(exported.inputs.size(), 5);
  const std::string batch = exported.inputs[0].sizes[0];
  EXPECT_EQ(cat(exported.inputs[0].sizes, exported.inputs[1].sizes),
            cat('[', batch, ", 4][2*", batch, " + 1]"));
  EXPECT_FALSE(exported.inputs[0].fixed);
  EXPECT_EQ(exported.inputs[2].fixed, Literal{"text"});
  EXPECT_EQ(exported.inputs[3].fixed, Literal{int64_t{2}});
  EXPECT_EQ(exported.inputs[4].fixed, Literal{});
  EXPECT_EQ(exported.outputs[0].type.element, ElementType::F64);
  std::vector<std::string> ranges;
  for (const auto& [expression, least, most] : exported.ranges)
    ranges.push_back(cat(*least, " <= ", expression, most ? cat(" <= ", *most) : ""));
  EXPECT_EQ(cat(ranges), cat("[1 <= u0, 1 <= ", batch, " <= 64, 3 <= 2*", batch, " + 1 <= 129]"));
}

TEST(Exported, LocatesTiedWeightsAndViews) {
  const Exported exported = read("control");
  const std::vector<Weight>& weights = exported.program.weights;
  ASSERT_EQ(weights.size(), 4);
  EXPECT_EQ(weights[0].storage, weights[1].storage);
  EXPECT_EQ(exported.storages[0].file, "data/weights/weight_0");
  EXPECT_EQ(weights[3].name, "table");
  EXPECT_EQ(weights[3].type.order, Dims({1, 0}));
  EXPECT_TRUE(exported.storages[3].file.starts_with("data/constants/"));
  EXPECT_EQ(exported.storages[3].offset, 1);
  EXPECT_EQ(exported.storages[3].strides, Dims({1, 4}));
}

TEST(Exported, CompilesCondAndWhileLoopInOneSegment) {
  const Program program = read("control").program;
  EXPECT_EQ(outline_of(partition_program(program, {}).report),
            "[linear linear mul split sum gt if cos clamp lift_fresh_copy detach mul while lt add mul "
            "_assert_tensor_metadata to sum add]");
  EXPECT_PRED_FORMAT2(IsSubstring, "aten::linear at write.py:25: fallback_modules names second",
                      error_of(Code::FailedPrecondition, [&] {
                        partition_program(program,
                                          {.fallback_modules = {"second"}, .require_full_compilation = true});
                      }));
}

TEST(Exported, ReturnsMutationsAfterTheResults) {
  const Exported exported = read("counter");
  ASSERT_EQ(exported.mutations.size(), 2);
  EXPECT_TRUE(exported.mutations[0].is_weight);
  EXPECT_FALSE(exported.mutations[1].is_weight);
  const Region& body = exported.program.methods[0].body;
  ASSERT_EQ(body.parameters().size(), 2);
  ASSERT_EQ(body.results().size(), 3);
  EXPECT_EQ(body.producer(body.results()[1])->operands[0], body.parameters()[1]);
  EXPECT_EQ(body.producer(body.results()[2])->operands[0], body.parameters()[0]);
}

TEST(Exported, RefusesWhatItCannotTrust) {
  const auto refusal = [](Code code, const char* from, const char* to) {
    return error_of(code, [&] { read("control", from, to); });
  };
  EXPECT_PRED_FORMAT2(IsSubstring, "newer than the version 8",
                      refusal(Code::Unimplemented, R"("major":8)", R"("major":9)"));
  EXPECT_PRED_FORMAT2(IsSubstring, "higher_order::scan",
                      refusal(Code::Unimplemented, "higher_order.cond", "higher_order.scan"));
  EXPECT_PRED_FORMAT2(IsSubstring, "uses other before it is defined",
                      refusal(Code::InvalidArgument, R"("arg":{"as_tensor":{"name":"x"}})",
                              R"("arg":{"as_tensor":{"name":"other"}})"));
}

TEST(Sympy, BecomesAnExpression) {
  using exported::size_from_srepr;
  const std::string s = "Symbol('s', positive=True, integer=True)";
  EXPECT_EQ(size_from_srepr("12"), "12");
  EXPECT_EQ(size_from_srepr("Add(Mul(Integer(2), " + s + "), Integer(-1))"), "2*s - 1");
  EXPECT_EQ(size_from_srepr("FloorDiv(Add(" + s + ", Integer(1)), Mul(Integer(2), " + s + "))"),
            "(s + 1)//(2*s)");
  EXPECT_EQ(size_from_srepr("Add(" + s + ", FloorDiv(Integer(-1), " + s + "))"), "s + (-1)//s");
  EXPECT_EQ(size_from_srepr("Mul(Integer(3), FloorDiv(" + s + ", Integer(2)))"), "3*(s//2)");
  EXPECT_EQ(size_from_srepr("Max(Integer(1), Pow(" + s + ", Integer(2)))"), "max(1, s**2)");
  for (const char* text : {"", "Add(", "Symbol('s", "Integer(1))", "Sine(1)"})
    EXPECT_EQ(size_from_srepr(text), std::nullopt) << text;
}

}  // namespace
}  // namespace ferrule::aten
