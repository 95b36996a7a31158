// Recognises sort comparators that order by keys.
#pragma once

#include <vector>

#include "ir/graph.h"

namespace ferrule::passes::library {

struct SortKey {
  /// A value of the comparator that depends on only one of the two elements.
  ir::Value value = 0;
  bool descending = false;
  /// For floats: whether the zeros differ and NaNs have a place.
  bool total_order = false;
};

/// The keys by which a comparator orders lexicographically, or none where it has another form. Its parameters
/// come in pairs, one for each operand of the sort.
std::vector<SortKey> find_sort_keys(const ir::Region& comparator);

}  // namespace ferrule::passes::library
