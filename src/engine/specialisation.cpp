#include "engine/specialisation.h"

#include "engine/stacks.h"
#include "stablehlo/read.h"
#include "stablehlo/write.h"

namespace ferrule::engine {

const std::string& Specialisation::text() {
  if (stablehlo.empty())
    stablehlo = analyse([&] { return stablehlo::write(aten::flattened(module.value())); });
  return stablehlo;
}

const ir::Module& Specialisation::graph() {
  if (!module) module = analyse([&] { return stablehlo::read(stablehlo); });
  return *module;
}

}  // namespace ferrule::engine
