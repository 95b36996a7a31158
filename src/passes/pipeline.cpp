#include "passes/pipeline.h"

#include <algorithm>

#include "ir/text.h"
#include "ir/verify.h"
#include "passes/batch/chain_products.h"
#include "passes/library/lower_to_library.h"
#include "passes/passes.h"
#include "passes/query.h"

namespace ferrule::passes {

using namespace ir;

namespace {

struct Pass {
  std::string_view name;
  Region (*run)(Region, const Target&, const Options&);
  /// Whether its dead ops are removed at once, since they would mislead the next pass.
  bool is_swept = false;
};

template <Region (*pass)(Region)>
Region plain(Region region, const Target&, const Options&) {
  return pass(std::move(region));
}

template <Region (*pass)(Region, const Options&)>
Region with_options(Region region, const Target&, const Options& options) {
  return pass(std::move(region), options);
}

constexpr Pass kPasses[] = {
    {"arrange-batches", with_options<arrange_batches>},
    {"chain-products", [](Region region, const Target& target,
                          const Options&) { return chain_products(std::move(region), target.caches); }},
    {"chain-sums", [](Region region, const Target& target,
                      const Options&) { return chain_sums(std::move(region), target.caches); }},
    {"contract-products", plain<contract_products>, true},
    {"contract-terms", plain<contract_terms>, true},
    {"decompose", plain<decompose>},
    {"describe-loops", plain<describe_loops>},
    {"expand-convolutions", plain<expand_convolutions>},
    {"expand-rng", plain<expand_rng>},
    {"find-attention", plain<find_attention>, true},
    {"hoist-invariants", plain<hoist_invariants>},
    {"join-factorisations", plain<join_factorisations>},
    {"lower-scatters", plain<lower_scatters>},
    {"lower-to-library",
     [](Region region, const Target& target, const Options& options) {
       return lower_to_library(std::move(region), options, target);
     }},
    {"normalise-combiners", plain<normalise_combiners>},
    {"pack-invariants",
     [](Region region, const Target& target, const Options&) {
       return pack_invariants(std::move(region), target.vector_bytes);
     }},
    {"pack-scalars", plain<pack_scalars>, true},
    {"postpone-outputs", plain<postpone_outputs>, true},
    {"precompute-trips", plain<precompute_trips>, true},
    {"remove-barriers", plain<remove_barriers>, true},
    {"remove-dead-code", plain<remove_dead_code>},
    {"remove-empty-arrays", plain<remove_empty_arrays>},
    {"serialise-combiners", plain<serialise_combiners>},
    {"share-conditions", with_options<share_conditions>, true},
    {"shorten-loops", plain<shorten_loops>},
    {"simplify", with_options<simplify>, true},
    {"simplify-exactly", with_options<simplify_exactly>, true},
    {"sink-transposes", plain<sink_transposes>},
    {"split-reductions", plain<split_reductions>},
    {"split-scans", [](Region region, const Target& target,
                       const Options&) { return split_scans(std::move(region), target.is_gpu); }},
    {"split-scatters", plain<split_scatters>},
    {"strip-chains", plain<strip_chains>},
    {"unroll-loops", plain<unroll_loops>},
    {"unroll-small-lu", plain<unroll_small_lu>},
    {"unroll-tiny-axes", with_options<unroll_tiny_axes>, true},
    {"unwiden-products",
     [](Region region, const Target& target, const Options& options) {
       return unwiden_products(std::move(region), options, target);
     },
     true},
};

/// A name that is not in the table does not compile.
struct KnownName {
  consteval KnownName(const char* text)
      : name(std::ranges::find(kPasses, std::string_view(text), &Pass::name)->name) {}

  std::string_view name;
};

template <typename Graph>
void dump_and_verify(std::string_view name, const Graph& graph, const Options& options, Dump& dump) {
  dump.stage(name, [&] { return print(graph); });
  if (!options.verifies) return;
  try {
    verify(graph);
  } catch (const Error& error) {
    // A pass may take a program past a limit, which is no fault of the pass.
    if (error.code() == Code::ResourceExhausted) throw;
    fail(Code::Internal, "internal error: after ", name, ": ", error.what());
  }
}

class Pipeline {
 public:
  Pipeline(Region region, const Target& target, const Options& options, Dump& dump)
      : region_(std::move(region)), target_(target), options_(options), dump_(dump) {}

  Region lower() && {
    settle_roundings();
    rearrange();
    reduce_to_kernel_ops();
    return std::move(region_);
  }

 private:
  /// Until this ends no value is computed twice, so passes are free to choose how each is rounded.
  void settle_roundings() {
    if (has_empty_arrays(region_)) run("remove-empty-arrays");
    if (has(Opcode::Rng)) run("expand-rng");
    if (enabled(Optimisation::UnrollAxes) && has(Opcode::CustomCall)) run("unroll-small-lu");
    run("normalise-combiners");
    clean_up("simplify");
    if (enabled(Optimisation::Vectorise) && enabled(Optimisation::Simplify) &&
        any_op(region_, carries_many_scalars)) {
      run("pack-scalars");
      clean_up("simplify");
    }
    if (const int loops = count(Opcode::While); loops > 0 && enabled(Optimisation::UnrollLoops)) {
      run("unroll-loops");
      if (count(Opcode::While) != loops) clean_up("simplify");
    }
    if (options_.numerics.rounds_each_op) return contract_terms();
    if (!target_.is_gpu && enabled(Optimisation::Libraries) && count(Opcode::Dot) > 1 && has(Opcode::Exp))
      run("find-attention");
    if (may_contract() && has(Opcode::Multiply)) run("contract-products");
  }

  void rearrange() {
    if (has(Opcode::While) && enabled(Optimisation::HoistInvariants)) {
      run("hoist-invariants");
      run("postpone-outputs");
      run("precompute-trips");
      clean_up();
    }
    // Strips have a fixed width and number.
    const bool may_make_strips = !target_.is_gpu && !has_sizes(region_);
    if (may_make_strips && may_have_batches(region_)) {
      run("arrange-batches");
      clean_up();
    }
    if (may_make_strips && enabled(Optimisation::SplitBatches) && may_have_chains(region_, target_.caches)) {
      run("chain-products");
      clean_up();
    }
    if (may_make_strips && enabled(Optimisation::SplitBatches) &&
        may_have_chained_sums(region_, target_.caches)) {
      run("chain-sums");
      clean_up();
    }
    if (may_make_strips && enabled(Optimisation::SplitBatches) && may_have_long_chains(region_)) {
      run("strip-chains");
      clean_up();
    }
    if (enabled(Optimisation::Simplify) && any_op(region_, has_costly_condition)) run("share-conditions");
  }

  void reduce_to_kernel_ops() {
    const bool convolves = has(Opcode::Convolution);
    if (target_.is_gpu && enabled(Optimisation::Libraries) && (convolves || has(Opcode::Dot)))
      run("unwiden-products");
    if (!target_.is_gpu && enabled(Optimisation::Libraries) && has(Opcode::While) && has(Opcode::Dot))
      run("pack-invariants");
    run("lower-to-library");
    if (convolves && enabled(Optimisation::Simplify)) run("sink-transposes");
    if (has(Opcode::Convolution)) {
      run("expand-convolutions");
      run("lower-to-library");
    }
    run("decompose");
    if (any_op(region_, has_general_combiner)) run("serialise-combiners");
    if (has_empty_arrays(region_)) run("remove-empty-arrays");
    if (enabled(Optimisation::SplitReductions)) run("split-reductions");
    // What these make would run to its capacity, whatever the sizes.
    const bool shares_work = !target_.is_gpu && !has_sizes(region_);
    const bool splits = shares_work && enabled(Optimisation::SplitReductions);
    if (shares_work && enabled(Optimisation::Libraries) && has(Opcode::Scatter)) run("lower-scatters");
    if (splits && has(Opcode::Scatter)) run("split-scatters");
    if ((splits || target_.is_gpu) && has(Opcode::Scan)) run("split-scans");
    clean_up();
    if (shares_work && enabled(Optimisation::Threads) && any_op(region_, is_factorisation))
      run("join-factorisations");
    if (enabled(Optimisation::UnrollAxes) && has_tiny_axes(region_)) run("unroll-tiny-axes");
    contract_terms();
    if (has(Opcode::Barrier)) run("remove-barriers");
    if (has(Opcode::While)) run("describe-loops");
  }

  void run(KnownName pass) { region_ = run_pass(pass.name, std::move(region_), target_, options_, dump_); }

  void clean_up(KnownName simplifier = "simplify-exactly") {
    enabled(Optimisation::Simplify) ? run(simplifier) : run("remove-dead-code");
  }

  void contract_terms() {
    if (may_contract() && any_op(region_, [](const Op& op) { return op.attributes[attr::contracts]; }))
      run("contract-terms");
  }

  bool enabled(Optimisation optimisation) const { return options_.enabled(optimisation); }
  bool may_contract() const { return target_.has_fma && enabled(Optimisation::Contraction); }

  bool has(Opcode opcode) const {
    return any_op(region_, [&](const Op& op) { return op.opcode == opcode; });
  }

  int count(Opcode opcode) const {
    int found = 0;
    any_op(region_, [&](const Op& op) {
      found += op.opcode == opcode;
      return false;
    });
    return found;
  }

  Region region_;
  const Target& target_;
  const Options& options_;
  Dump& dump_;
};

}  // namespace

Region lower(Region region, const Target& target, const Options& options, Dump& dump) {
  return Pipeline(std::move(region), target, options, dump).lower();
}

std::vector<std::string_view> pass_names() {
  std::vector<std::string_view> names;
  for (const Pass& pass : kPasses) names.push_back(pass.name);
  return names;
}

Region run_pass(std::string_view name, Region region, const Target& target, const Options& options,
                Dump& dump) {
  const Pass* pass = std::ranges::find(kPasses, name, &Pass::name);
  if (pass == std::end(kPasses))
    fail(Code::InvalidArgument, "there is no pass '", name, "'; there are ", pass_names());
  region = pass->run(std::move(region), target, options);
  if (pass->is_swept) region = remove_dead_code(std::move(region));
  end_stage(name, region, options, dump);
  return region;
}

void end_stage(std::string_view name, const Region& region, const Options& options, Dump& dump) {
  dump_and_verify(name, region, options, dump);
}

void end_stage(std::string_view name, const Module& module, const Options& options, Dump& dump) {
  dump_and_verify(name, module, options, dump);
}

}  // namespace ferrule::passes
