#include "aten/sketch.h"

namespace ferrule::aten {
namespace {

using testing::IsSubstring;

/// Packages hold text like this, so it must be read for ever.
Json version1() { return Json::parse(read_file("tests/aten/programs/version1.json")); }

std::string refusal(const std::string& ops) {
  return error_of(Code::InvalidArgument, [&] {
    program_from_json(
        Json::parse(R"({"version": 1, "methods": [{"name": "f", "body": {"parameters": ["Bool"], "ops": [)" +
                    ops + "]}}]}"));
  });
}

TEST(HostGraph, WritesWhatItReads) {
  const Json json = version1();
  EXPECT_EQ(Json::parse(to_json(program_from_json(json)).dump()), json);
}

TEST(HostGraph, PrintsAsText) {
  EXPECT_EQ(to_string(program_from_json(version1())), R"(weight 0 fc.bias: f32[3]
forward(%0: f32[?,3], %1: Dict[str, List[int]]) {
  %2: Any = constant [None, True, 1, 1.0, "NaN", -inf, complex(0.5, 2.0)]
  %3: Tensor = segment 0(%0) (%0: Tensor) {
    %1: Tensor = weight 0
    %2: Tensor = aten::add.Tensor(%0, %1)  # model.py:3
    return %2
  }
  %4: Tensor = aten::uniform_(%3)
  return %4, %2
}
)");
}

TEST(HostGraph, ReadsControlFlow) {
  const Program program = program_from_json(Json::parse(read_file("tests/aten/programs/control.json")));
  EXPECT_EQ(outline_of(partition_program(program, {.min_block_size = 1}).report),
            "[neg select clone add_ select_scatter] loop if >[relu] >append >raise [cat while gt neg]");
}

TEST(HostGraph, RefusesMalformedPrograms) {
  const std::pair<const char*, const char*> cases[] = {
      {R"({"op": "jump"})", R"(unknown op "jump")"},
      {R"({"op": "unpack", "operands": [1], "results": ["Int"]})", "value 1 is used before it is defined"},
      {R"({"op": "weight", "results": ["Tensor"], "index": 0})", "no weight 0"},
      {R"({"op": "if", "operands": [0], "location": "m.py:2"})",
       "if at m.py:2: expected 2 regions, but found 0"},
      {R"({"op": "if", "operands": [0], "results": ["Int"], "regions": [{}, {}]})",
       "expected 1 results of a region"},
      {R"({"op": "loop", "operands": [0], "regions": [{}]})", "expected 2 operands or more"},
      {R"({"op": "call", "name": "f", "aliasing": {"written": [0]}})", "names operand 0, which it lacks"},
      {R"({"op": "call", "name": "f", "arguments": ["self"]})", "0 operands but 1 argument names"},
      {R"({"op": "undef", "results": [{"kind": "Tensor", "dims": [2], "order": [1]}]})", "is no order"},
      {R"({"op": "undef", "results": [{"kind": "Dict", "members": ["Int"]}]})", "has 1 members"},
  };
  for (const auto& [ops, message] : cases) EXPECT_PRED_FORMAT2(IsSubstring, message, refusal(ops));
  EXPECT_PRED_FORMAT2(IsSubstring, "format version 2", error_of(Code::InvalidArgument, [] {
                        program_from_json(Json::parse(R"({"version": 2})"));
                      }));
}

}  // namespace
}  // namespace ferrule::aten
