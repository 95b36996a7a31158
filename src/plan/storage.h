// Which values share memory, and which ops write over their operands.
#pragma once

#include <vector>

#include "ir/graph.h"

namespace ferrule::plan {

/// Copying an array up to this size costs less than any effort to avoid the copy.
inline constexpr int64_t kSmallBytes = 128;

/// For each value, the one whose memory it uses: a reshape shares its operand's.
ir::Values find_storage(const ir::Region& region);

/// The position of the operand whose memory a result takes over where nothing else needs it, or -1.
int overwritten_operand(const ir::Region& region, const ir::Op& op, int result);

/// Whether an op needs the contents of an operand: a loop does not for the arrays that it fills.
bool reads_operand(const ir::Op& op, size_t operand);

/// For each result of a program, the donated argument whose buffer it takes over, or -1.
std::vector<int> match_donations(const ir::Region& main, const std::vector<ir::Donation>& donations);

/// Reorders ops so that, wherever dependences allow, an array is read before it is written over.
ir::Region order_reads_first(ir::Region region);

}  // namespace ferrule::plan
