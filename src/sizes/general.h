// One program for many sizes: a static one at some capacity, whose masks keep the padding out of its results.
#pragma once

#include <map>
#include <set>

#include "sizes/pattern.h"

namespace ferrule::sizes {

/// What the general program takes for granted of the symbols.
struct Premises {
  bool hold_for(const Match& match) const;

  /// The least and the greatest value of those that have a capacity.
  std::map<int64_t, std::pair<int64_t, int64_t>> ranges;
  /// Lists of extents that have one product.
  std::set<std::pair<Dims, Dims>> equal_products;
};

struct GeneralProgram {
  /// It takes the sizes (base/bound.h), then the pattern's parameters and then its varying constants. Each
  /// array lies at the origin of a larger one, and so does each result. What is around it may be anything.
  /// Any further results are *doubts*: if one is true, only code for the exact shape gives the answer.
  ir::Module module;
  Premises premises;
};

/// For a GPU, the elements of the pattern's parameters and results are not at the origin but dense, at the
/// start of their arrays. Attention is then written out, as it has no library call there.
enum class Device : uint8_t { Processor, Gpu };

/// Leaves room for sizes some times those of the first `seen_count` samples, as far as that costs little
/// memory. Throws Unimplemented, naming the op, where one cannot work along an axis that varies.
GeneralProgram generalise(const Pattern& pattern, size_t seen_count, Device device = Device::Processor);
/// The same for a processor, with no more room than the samples need.
GeneralProgram generalise_within(const Pattern& pattern);

/// The first argument of a general program.
Tensor sizes_of(const Match& match);

}  // namespace ferrule::sizes
