#include "formats/pt2/guards.h"
#include "values/support.h"

namespace ferrule::formats {
namespace {

/// The constraints that a guard becomes, or the error.
std::string constraints(const std::string& guard) {
  const auto matrix = [](const char* rows) { return Spec::tensor(ElementType::F32, {{-1, rows}, {3}}); };
  const std::vector<GuardedArgument> arguments{{{"fixed"}, Spec::fixed(-2)},
                                               {{"pair", "size"}, matrix("a")},
                                               {{"xs_0", "it's", "1"}, matrix("2*b")},
                                               {{"n"}, {.type = ValueType::Int, .expression = "c"}}};
  Signature signature{.symbols = {{"a"}, {"b"}, {"c"}}};
  const std::string error = error_of([&] { add_guards({guard, guard}, arguments, signature); });
  return error == "no error" ? cat(signature.constraints) : error;
}

TEST(Guards, NameArgumentsInEveryWay) {
  EXPECT_EQ(constraints("L['pair'].size.size()[0] > L['fixed']"), "[a > (-2)]");
  EXPECT_EQ(constraints("L['xs'][0][\"it's\"][1].size()[0] != 4"), "[(2*b) != 4]");
  EXPECT_EQ(constraints("L['flat_args'][3] < L['flat_args'][1].size()[1]"), "[c < 3]");
  EXPECT_EQ(constraints("(L['kwargs']['n'] ^ 1) == 3"), "[(c xor 1) == 3]");
}

TEST(Guards, AboutLayoutTakeArgumentsAsDense) {
  EXPECT_EQ(constraints("L['pair'].size.stride()[0] < L['n']"), "[(3*1) < c]");
  EXPECT_EQ(constraints("L['pair'].size.stride()[0] != L['n']"), "[]");
  EXPECT_EQ(constraints("L['n'] != L['pair'].size._base.size()[1]"), "[]");
}

TEST(Guards, ThatCannotBeCheckedAreNamed) {
  for (const std::string guard :
       {"L['absent'].size()[0] == 2", "G['limit'] > L['n']", "math.gamma(L['n']) > 2",
        "L['pair'].size.size()[2] == 2", "L['pair'].size.item() > 0", "L['pair'].size._base.size()[1] > 5",
        "L['pair'].size.storage_offset() > 2", "L['n"})
    EXPECT_TRUE(constraints(guard).starts_with("UNIMPLEMENTED: the program is right only where `" + guard))
        << constraints(guard);
}

}  // namespace
}  // namespace ferrule::formats
