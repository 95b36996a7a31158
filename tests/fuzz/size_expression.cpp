// The expressions of signatures, and the two notations of a .pt2 archive that become them: guards and
// SymPy's.
// Seeds: tests/fuzz/seeds/size_expression
#include "values/size_expression.h"

#include "aten/exported/sympy.h"
#include "formats/pt2/guards.h"
#include "target.h"

namespace {

void evaluate(std::string_view text) {
  const ferrule::values::SizeExpression expression(text,
                                                   [](std::string_view name) { return name.size() % 2; });
  for (const int64_t size : {int64_t{0}, int64_t{-7}, INT64_MAX}) expression.evaluate(ferrule::Dims{3, size});
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace ferrule;
  feed(data, size, evaluate);
  feed(data, size,
       [](std::string_view input) { evaluate(aten::exported::size_from_srepr(input).value_or("0")); });
  return feed(data, size, [](std::string_view input) {
    Signature signature{.symbols = {{"a"}, {"bb"}}};
    formats::add_guards({std::string(input)},
                        {{{"x"}, Spec::tensor(ElementType::F32, {{-1, "2*a"}, {3}})},
                         {{"xs_0", "n"}, {.type = ValueType::Int, .expression = "bb"}},
                         {{"k"}, Spec::fixed(0.5)}},
                        signature);
    for (const std::string& constraint : signature.constraints) evaluate(constraint);
  });
}
