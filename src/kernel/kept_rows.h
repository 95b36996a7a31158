// A kernel that sweeps a row several times, as a softmax does, may need the same costly values in more than
// one sweep. The first sweep can keep them in scratch memory for the others.
#pragma once

#include <vector>

#include "kernel/kernel.h"

namespace ferrule::kernel {

struct KeptRow {
  /// The fold whose loop computes and stores the node.
  int fold = 0;
  NodeId node = kNoNode;
  /// The node that has the same values along the last outer loop, if that needs them.
  NodeId twin = kNoNode;
  /// Its place in scratch memory.
  int64_t begin_byte = 0;
  int64_t end_byte = 0;
};

/// In the order of their places. Takes a kernel whose loops are merged.
std::vector<KeptRow> find_kept_rows(const Kernel& kernel);

}  // namespace ferrule::kernel
