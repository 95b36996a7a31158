#include "stablehlo/read.h"

#include "stablehlo/bytecode/read_bytecode.h"
#include "stablehlo/import/import.h"

namespace ferrule::stablehlo {

ir::Module read(std::string_view bytes) { return import_program(read_bytecode(bytes)); }

}  // namespace ferrule::stablehlo
