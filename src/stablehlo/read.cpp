#include "stablehlo/read.h"

#include "stablehlo/bytecode/read_bytecode.h"
#include "stablehlo/import/import.h"
#include "stablehlo/printable.h"
#include "stablehlo/quantised.h"
#include "stablehlo/text/read_text.h"

namespace ferrule::stablehlo {

ir::Module read(std::string_view bytes, const ir::Grid& grid) {
  try {
    syntax::Program program = is_bytecode(bytes) ? read_bytecode(bytes) : read_text(bytes);
    expand_quantised(program);
    return import_program(program, grid);
  } catch (const Error& error) {
    throw Error(error.code(), printable(error.what()));
  }
}

}  // namespace ferrule::stablehlo
