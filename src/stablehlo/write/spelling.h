// The names and attributes that graph ops have in StableHLO.
#pragma once

#include "ir/distribution.h"
#include "stablehlo/write/tree_builder.h"

namespace ferrule::stablehlo {

/// With a prefix only where the dialect is not StableHLO itself.
std::string_view name_of(ir::Opcode opcode);

struct Spelling {
  std::string_view name;
  Entries attributes;
};

/// For an op that has a counterpart; the caller adds the attributes that name functions.
Spelling spell(const ir::Op& op, const ir::Region& owner, TreeBuilder& make);
/// For an op of class Distributed.
Spelling spell_collective(const ir::Op& op, const ir::Grid& grid, TreeBuilder& make);

/// With numbers of rank 0 as scalars, which is how the importer reads them.
const syntax::Attribute* to_dictionary(const Attributes& attributes, TreeBuilder& make);

}  // namespace ferrule::stablehlo
