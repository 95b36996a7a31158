// Checks that the pipeline keeps a program's meaning and meets its contract.
#pragma once

#include <string_view>

#include "base/options.h"
#include "base/target.h"
#include "ir/graph.h"

namespace ferrule::passes {

inline constexpr Target kTestTarget{.vector_bytes = 32, .has_fma = true};

/// Every optimisation but the libraries, whose calls the evaluator cannot run.
Options optimised();
Options unoptimised();

/// Runs the pipeline, and fails the test unless the result verifies and meets the contract.
ir::Region lower(const ir::Module& module, const Options& options);

/// Lowers a program with and without optimisations, and compares results on seeded arguments. Integer
/// arguments are small, so that they fall on both sides of the bounds of small arrays.
void expect_same_results(const ir::Module& module);

/// The same comparison for a region that some passes have made of the module.
void expect_same_results(const ir::Module& module, const ir::Region& changed);

/// How many ops, in nested regions too, have this name; "ops" counts all.
int count_ops(const ir::Region& region, std::string_view name);

}  // namespace ferrule::passes
