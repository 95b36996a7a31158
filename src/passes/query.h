// Questions that several passes ask about ops and values.
#pragma once

#include <functional>
#include <optional>

#include "ir/graph.h"

namespace ferrule::passes {

/// Arithmetic on this many elements fills a vector as it is.
inline constexpr int64_t kLanes = 16;

/// These two look into nested regions as well.
bool any_op(const ir::Region& region, const std::function<bool(const ir::Op&)>& predicate);
bool has_empty_arrays(const ir::Region& region);

/// For each value, how many operands and results of the region name it.
std::vector<int> count_uses(const ir::Region& region);
/// Whether an elementwise op costs about as much as an addition.
bool is_elementary(ir::Opcode opcode);

/// The one element of a constant of size 1 or of a broadcast of one; otherwise null.
const Tensor* splat_of(const ir::Region& region, ir::Value value);
/// The same as a real number. Integers of more than 53 bits are rounded.
std::optional<double> number_of(const ir::Region& region, ir::Value value);

/// Whether a region holds only scalar constants and elementwise ops on scalars.
bool is_scalar_region(const ir::Region& region);
/// Whether the op is a reduce or a scatter whose region is not such a one.
bool has_general_combiner(const ir::Op& op);

/// The axes of an operand or result of a custom call, from major to minor.
Dims physical_order(const ir::Op& call, Key<Attributes> layouts, size_t position, int64_t rank);

/// Whether two copies of the op may round differently: it, or an op inside it, combines floats in an order
/// that the schedule or a library chooses. No pass may compute such a value twice.
bool depends_on_order(const ir::Region& region, const ir::Op& op);

/// values[begin], ..., values[begin + count - 1].
ir::Values subrange(const ir::Values& values, size_t begin, size_t count);
ir::Values join(ir::Values front, const ir::Values& back);
using ferrule::join;

/// The position of a value in a list, or the list's length where it is absent.
int64_t index_of(const Dims& list, int64_t value);
/// The permutation that undoes another.
Dims inverse(const Dims& permutation);

}  // namespace ferrule::passes
