// Shape refinement of text or bytecode, and the printer. The length of the input chooses the sizes.
// Seeds: tests/stablehlo/fixtures
#include "stablehlo/refine.h"

#include "target.h"

namespace {

using namespace ferrule;
using namespace ferrule::stablehlo;

void add_arguments(const std::vector<const syntax::Type*>& types, const Tensor& size,
                   std::vector<Argument>& arguments) {
  for (const syntax::Type* type : types) {
    add_arguments(type->members, size, arguments);
    if (!type->element || type->element == ElementType::Token) continue;
    Type chosen{*type->element, type->dims};
    for (int64_t& dim : chosen.dims) dim = dim == syntax::kDynamic ? size.integer(0) : dim;
    arguments.push_back({chosen, chosen == size.type() ? &size : nullptr});
  }
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  return feed(data, size, [](std::string_view input) {
    Refinable program(input, input.size() % 2 ? Refinable::Use::Standalone : Refinable::Use::WithWeights);
    Tensor extent(Type{ElementType::I64, {}});
    extent.set_bits(0, input.size() % 5);
    std::vector<Argument> arguments;
    add_arguments(program.parameter_types(), extent, arguments);
    try {
      program.refine(arguments, {program.take_weights()});
    } catch (const NeedsValue&) {
      return;
    }
  });
}
