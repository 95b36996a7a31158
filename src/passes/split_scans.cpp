#include "passes/combiners.h"
#include "passes/passes.h"
#include "passes/query.h"
#include "passes/rewrite.h"

namespace ferrule::passes {
namespace {

using namespace ir;

struct Cut {
  int64_t chunk;
  int64_t least_chunks;
  /// A scan of so many rows stays whole.
  int64_t ample_rows;
  bool prefers_divisor = false;
};

constexpr Cut kForGpus{256, 8, 2048};
/// The second pass repays only where the first takes long.
constexpr Cut kForProcessors{1 << 14, 64, 16, true};

template <typename Function>
Values each(Values values, const Function& function) {
  for (size_t i = 0; i < values.size(); ++i) values[i] = function(values[i], i);
  return values;
}

/// A divisor of `length` near `wanted` if there is one, which needs no padding.
int64_t chunk_length(int64_t length, int64_t wanted) {
  for (int64_t chunk = wanted; 8 * chunk >= wanted; chunk -= kLanes) {
    if (length % chunk == 0) return chunk;
  }
  return wanted;
}

Replacement split(Builder& b, const Op& op, const Values& inputs, const Values& inits, int64_t axis,
                  const Cut& how);

Values scan(Builder& b, const Op& like, const Values& inputs, const Values& inits, int64_t axis,
            const Cut& how) {
  if (Replacement results = split(b, like, inputs, inits, axis, how)) return *results;
  return b.append(
      {Opcode::Scan, join(inputs, inits), {}, {{attr::dimension, axis}}, like.regions, like.location},
      b.region().types(inputs));
}

/// For a forward scan.
Replacement split(Builder& b, const Op& op, const Values& inputs, const Values& inits, int64_t axis,
                  const Cut& how) {
  const Dims dims = b.type(inputs[0]).dims;
  const int64_t length = dims[axis];
  if (length < how.chunk * how.least_chunks || product(dims) / length >= how.ample_rows) return std::nullopt;
  const std::optional<Values> neutral = neutral_inits(b, op.regions[0], inits);
  if (!neutral) return std::nullopt;

  const int64_t chunk = how.prefers_divisor ? chunk_length(length, how.chunk) : how.chunk;
  const int64_t chunks = ceil_div(length, chunk);
  const auto with_extent = [&](Dims others, int64_t extent) {
    others[axis] = extent;
    return others;
  };
  const Dims none(dims.size());
  Dims chunked = with_extent(dims, chunk);
  chunked.insert(chunked.begin() + axis, chunks);
  const Values cut = each(inputs, [&](Value input, size_t i) {
    return b.reshape(b.pad(input, (*neutral)[i], none, with_extent(none, chunks * chunk - length)), chunked);
  });
  const Values within = scan(b, op, cut, *neutral, axis + 1, how);
  // Each chunk gets the total of the one before it.
  const Values totals = each(within, [&](Value running, size_t i) {
    const Value last = b.reshape(b.slice_axis(running, axis + 1, chunk - 1, 1), with_extent(dims, chunks));
    return b.pad(last, (*neutral)[i], with_extent(none, 1), with_extent(none, -1));
  });
  const Values before = each(scan(b, op, totals, inits, axis, how), [&](Value running, size_t) {
    return b.broadcast(running, chunked, other_axes(chunked.size(), {axis + 1}));
  });
  return each(b.map_region(op.regions[0], join(before, within)), [&](Value result, size_t) {
    return b.slice_axis(b.reshape(result, with_extent(dims, chunks * chunk)), axis, 0, length);
  });
}

}  // namespace

Region split_scans(Region region, bool is_gpu) {
  const Cut& how = is_gpu ? kForGpus : kForProcessors;
  return rewrite(std::move(region), [&](Builder& b, Op& op, const Types& types) -> Replacement {
    if (op.opcode != Opcode::Scan) return std::nullopt;
    // A chunk's own product may overflow or vanish where no running product does.
    if (!is_gpu && binary_combiner(op.regions[0]) == Opcode::Multiply && combiner_rounds(op))
      return std::nullopt;
    const int64_t axis = op.attributes[attr::dimension];
    const auto oriented = [&](const Values& values) {
      return each(values, [&](Value value, size_t) {
        return op.attributes[attr::reverse] ? b.reverse(value, {axis}) : value;
      });
    };
    const size_t count = types.size();
    const Replacement results = split(b, op, oriented(subrange(op.operands, 0, count)),
                                      subrange(op.operands, count, count), axis, how);
    return results ? oriented(*results) : results;
  });
}

}  // namespace ferrule::passes
