#include "ir/text.h"

#include <gtest/gtest.h>

namespace ferrule::ir {
namespace {

std::string error_of(std::string_view text) try {
  return print(parse_region(text));
} catch (const Error& error) {
  return error.what();
}

TEST(Text, PrintsWhatItReads) {
  const std::string text = R"(module "a\22b\0a"
donate 0 to 0
donate 1
memory "pinned_host"
func main(%0: f32[2], %1: token[]) {
  %2 = f32[6]{0.1, -0, inf, -nan, 0x7fc00001, 1e-45} @"model.py:12:8"
  %3 = complex<f64>[2]{(1, -2), (0x7ff8000000000000, 1e+300)}
  %4 = i4[2,2]{-8}
  %5 = ui64[]{18446744073709551615}
  %6 = f8E4M3FN[2]{448, nan}
  %7 = i1[0]{}
  custom_call(%1) {config = {"0" = [], mode = FAST, scale = 2.0, table = bf16[1]{1.5}}, target = "log"} () {
    return
  }
  %8: f32[2] = call(%0) {callee = "Other one"}
  return %8
}
func "Other one"(%0: f32[2]) {
  return %0
}
)";
  EXPECT_EQ(print(parse_module(text)), text);
}

TEST(Text, FillsInWhatIsLeftOut) {
  EXPECT_EQ(print(parse_region(R"((x: complex<f32>[2]) {  // A comment.
    size = abs(x)
    same = compare(size, size) {direction = EQ, total_order}
    return same })")),
            R"((%0: complex<f32>[2]) {
  %1: f32[2] = abs(%0)
  %2: i1[2] = compare(%1, %1) {direction = EQ, total_order = 1}
  return %2
}
)");
}

TEST(Text, SaysWhereItGoesWrong) {
  EXPECT_EQ(error_of("() {\n  y = negate(x)"), "line 2, column 14: 'x' is not defined in this region");
  EXPECT_EQ(error_of("() { x = i4[]{8}"), "line 1, column 15: 8 does not fit i4");
  EXPECT_EQ(error_of("(x: f33[])"), "line 1, column 5: expected a type such as f32[2,3], found 'f33'");
  EXPECT_EQ(error_of("(x: i1[]) {\n y = exp(x) @\"a.py:3\" return }"),
            "line 2, column 2: exp at a.py:3: expected an operand of float or complex type, found i1[]");
}

TEST(Text, RefusesEveryPrefix) {
  const std::string text =
      R"(() { x = complex<f32>[1]{(1, 2)} @"a\41" custom_call(x) {target = T} return x })";
  EXPECT_NO_THROW(parse_region(text));
  for (size_t size = 0; size < text.size(); ++size) EXPECT_THROW(parse_region(text.substr(0, size)), Error);
}

}  // namespace
}  // namespace ferrule::ir
