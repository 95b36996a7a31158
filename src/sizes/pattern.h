// What the programs for several sizes have in common.
//
// Converters only write programs for concrete shapes. So a general one is inferred from a few *samples*,
// which proves nothing: the program for each further size must then match the pattern.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "ir/graph.h"

namespace ferrule::sizes {

/// In a pattern, an extent or an offset that differs among the samples is a *symbol*. Two places have the
/// same one if they agree in every sample.
constexpr bool is_symbol(int64_t number) { return number < INT64_MIN / 2; }
constexpr int64_t symbol_at(size_t index) { return INT64_MIN + static_cast<int64_t>(index); }
constexpr size_t index_of(int64_t symbol) { return symbol - INT64_MIN; }
bool has_symbols(const Dims& numbers);

/// In the place of `value`, for a constant that differs among the samples: its position in `constants`.
inline constexpr Key<int64_t> kVaryingConstant{"varying"};

struct Pattern {
  /// The values of an extent or an offset.
  Dims in_samples(int64_t number) const;

  /// With symbols in its types and attributes, and so not valid.
  ir::Module module;
  size_t sample_count = 0;
  /// For each symbol, its value in each sample.
  std::vector<Dims> symbols;
  std::vector<Type> constants;
};

/// Throws Unimplemented, naming the place, where the samples differ in more than sizes and constants.
Pattern find_pattern(std::span<const ir::Module* const> samples);

/// What turns a pattern into one program.
struct Match {
  int64_t operator[](int64_t number) const { return is_symbol(number) ? symbols[index_of(number)] : number; }

  Dims symbols;
  std::vector<Tensor> constants;
};

/// The program may lack ops that would change nothing at its sizes, as a broadcast to a size of 1.
std::optional<Match> match(const Pattern& pattern, const ir::Module& program);

}  // namespace ferrule::sizes
