// The parser of the graph IR's text. Whatever it accepts must print as text that parses back to the same.
// Seeds: tests/compiler/programs
#include "ir/text.h"
#include "target.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace ferrule;
  std::string printed;
  feed(data, size, [&](std::string_view input) { printed = ir::print(ir::parse_module(input)); });
  ensure(printed.empty() || ir::print(ir::parse_module(printed)) == printed, "printed text parses back");
  return 0;
}
