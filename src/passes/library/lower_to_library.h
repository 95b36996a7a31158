#pragma once

#include "base/options.h"
#include "base/target.h"
#include "ir/graph.h"

namespace ferrule::passes {

/// Replaces with custom calls into the runtime, in nested regions too:
///  - every sort, top_k and fft, and the custom calls ApproxTopK, Qr and
///    ProductOfElementaryHouseholderReflectors;
///  - unless Optimisation::Libraries is off, the dots, convolutions, Cholesky factorisations and triangular
///    solves that a library runs faster than generated loops would.
/// For a GPU only dots and convolutions become calls, and sorts become networks; the region holds no other op
/// that needs a call. Takes a region without calls. Running it again changes nothing.
ir::Region lower_to_library(ir::Region region, const Options& options, const Target& target = {});

/// Gives the products in loops their unchanging matrices in the panels that the library reads.
ir::Region pack_invariants(ir::Region region, int vector_bytes);

/// For a GPU's tensor cores: gives dots and convolutions the 16-bit arrays that their operands are widened
/// from, and a 16-bit result where it is rounded to that anyway.
ir::Region unwiden_products(ir::Region region, const Options& options, const Target& target);

}  // namespace ferrule::passes
