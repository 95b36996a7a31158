// Whether two views of one tensor share elements, as far as the ops that take them tell.
#pragma once

#include "aten/graph.h"

namespace ferrule::aten {

enum class Overlap : uint8_t {
  None,
  /// They are disjoint, or else the same elements in the same order.
  NoneOrAll,
  Unknown,
};

/// Whether the op gives a list of views that follow each other along an axis, and share no element.
bool cuts_apart(const Op& op);

/// Each list holds the views that lead from a tensor that both share, and that does not overlap itself, to
/// one of the two. Every view is taken of the one before it.
Overlap overlap_of(const Region& region, Values first, Values second);

}  // namespace ferrule::aten
