// The reader of StableHLO text, and the importer and verifier behind it.
// Seeds: tests/stablehlo/fixtures
// Seeds: tests/fuzz/seeds/quantised
#include "stablehlo/import/import.h"
#include "stablehlo/quantised.h"
#include "stablehlo/text/read_text.h"
#include "target.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace ferrule::stablehlo;
  return ferrule::feed(data, size, [](std::string_view input) {
    syntax::Program program = read_text(input);
    expand_quantised(program);
    import_program(program);
  });
}
