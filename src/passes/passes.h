// The passes that `lower` strings together. Each also works on nested regions. All but
// `inline_calls` take a region without calls, and all but `remove_dead_code` may leave dead ops behind.
//
// One value has one rounding. So from `contract_products` on, no pass changes how an elementwise op rounds,
// and none computes twice an op for which `depends_on_order` holds.
#pragma once

#include "base/options.h"
#include "ir/graph.h"

namespace ferrule::passes {

/// The entry point with every call replaced by its callee. Throws ResourceExhausted, before doing any work,
/// where the result would be too large or too deep. With `keeps_attention`, that composite op becomes a
/// custom call.
ir::Region inline_calls(const ir::Module& module, bool keeps_attention = false);

/// Also removes the carried values, invariants, captures and variadic operands that nothing needs.
ir::Region remove_dead_code(ir::Region region);

/// Afterwards only control flow and external ops use arrays without elements, and only they and constants
/// make them.
ir::Region remove_empty_arrays(ir::Region region);

ir::Region remove_barriers(ir::Region region);

/// Makes the regions of combining ops scalar and elementwise where possible, and moves the promotion of
/// their operands outside. Sums and products of narrow floats accumulate in f32.
ir::Region normalise_combiners(ir::Region region);

/// Value numbering, constant folding, algebraic identities and range analysis, in one forward sweep.
ir::Region simplify(ir::Region region, const Options& options);
/// The same without folding or expanding the functions that are not correctly rounded. A pass may have copied
/// such an op, and only one of the copies may have constant operands.
ir::Region simplify_exactly(ir::Region region, const Options& options);

/// Makes an `fma` of each sum with a product that has no other use, unless the other term could cancel it.
ir::Region contract_products(ir::Region region);
/// The same only for the products that have the flag `contracts`, whatever the other term.
ir::Region contract_terms(ir::Region region);

/// Unrolls short counted loops whose counters index into tiny axes, so that the indices become constants.
ir::Region unroll_loops(ir::Region region);

/// Moves work that is the same in every iteration in front of its loop, and lays out the invariant
/// matrices of small matrix-vector products as suits vectors best.
ir::Region hoist_invariants(ir::Region region);

/// Makes one vector of the scalars that a loop carries and advances alike.
ir::Region pack_scalars(ir::Region region);
bool carries_many_scalars(const ir::Op& op);

/// Computes in front of a counted loop, for all its trips at once, the costly small values that do not depend
/// on its state.
ir::Region precompute_trips(ir::Region region);

/// Computes after a counted loop, for all its trips at once, the costly small values that it only stacks.
ir::Region postpone_outputs(ir::Region region);

/// Finds the batches of loops, such as `vmap` makes. Where the members are independent, the loop becomes
/// strips of them. Where their arrays have short rows, the batch becomes the last axis, which vectors run
/// along.
ir::Region arrange_batches(ir::Region region, const Options& options);
bool may_have_batches(const ir::Region& region);

/// Makes a loop carry the costly values that both its condition and its body compute.
ir::Region share_conditions(ir::Region region, const Options& options);
bool has_costly_condition(const ir::Op& op);

/// Gives each `rng` a source of fresh bits, which is an effect, so that no pass merges or moves two of them.
ir::Region expand_rng(ir::Region region);

/// Replaces the calls of LAPACK's getrf on tiny real matrices with elementwise ops.
ir::Region unroll_small_lu(ir::Region region);

/// Moves the transposes that follow a library's convolutions past elementwise ops, pooling, padding, slices
/// and concatenations, so that a network in any layout stays in the library's from one convolution to the
/// next.
ir::Region sink_transposes(ir::Region region);

/// Replaces convolutions with dots over windows.
ir::Region expand_convolutions(ir::Region region);

/// Replaces what the back end does not know, convolutions and the ops of `lower_to_library` aside, with
/// what it does. Takes normalised combiners and no empty arrays.
ir::Region decompose(ir::Region region);

/// Replaces each reduce and scatter whose region is not scalar and elementwise with a sequential loop.
ir::Region serialise_combiners(ir::Region region);

/// Turns arithmetic on a batch of small vectors or matrices into arithmetic on one array for each of their
/// elements. It changes nothing unless `has_tiny_axes`.
ir::Region unroll_tiny_axes(ir::Region region, const Options& options);
bool has_tiny_axes(const ir::Region& region);

/// Makes a long scan of few rows into scans of its chunks and of their totals, so that all threads have rows.
ir::Region split_scans(ir::Region region, bool is_gpu);

/// Runs in strips each chain of elementwise ops on large arrays that is too long for one kernel.
ir::Region strip_chains(ir::Region region);
bool may_have_long_chains(const ir::Region& region);

/// Makes one call of independent factorisations, which threads then take side by side.
ir::Region join_factorisations(ir::Region region);
bool is_factorisation(const ir::Op& op);

/// Replaces large scatters of whole rows, and the gathers and factors that feed them, with library calls.
ir::Region lower_scatters(ir::Region region);

/// Gives each loop whose number of trips is known the attribute `trips`, and `filled`: the positions of the
/// carried arrays whose first contents do not matter, since the loop only writes them, and all of them.
ir::Region describe_loops(ir::Region region);

/// Makes two stages of each reduction with few results and many inputs. The split depends on shapes alone.
ir::Region split_reductions(ir::Region region);

/// Makes a scatter that combines many updates into a small target into a batch of scatters, each of a chunk
/// of the updates into a target of its own, so that threads can share them. This too depends on shapes alone.
ir::Region split_scatters(ir::Region region);

/// Whether the program has run-time sizes (base/bound.h), which its boxes show.
bool has_sizes(const ir::Region& region);
/// Comes last, and removes the boxes. It gives ops the attribute `needed`: the bounds of the part of their
/// results that matters, or for a call those in its config. A reduce also gets `terms`, by its reduced axes,
/// and an op that writes into an array gets it by the axes of its updates. What lies beyond those changes
/// nothing.
ir::Region shorten_loops(ir::Region region);

/// Makes attention that is written out the one op of base/calls/attention.h.
ir::Region find_attention(ir::Region region);

}  // namespace ferrule::passes
