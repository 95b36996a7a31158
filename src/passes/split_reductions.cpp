#include <algorithm>

#include "passes/combiners.h"
#include "passes/passes.h"
#include "passes/query.h"
#include "passes/rewrite.h"

namespace ferrule::passes {
namespace {

using namespace ir;

/// With more results than this, the results alone give every thread work.
constexpr int64_t kMaxResults = 1024;
/// A chunk covers about this many neighbouring elements, and at least kMinChunk inputs of each result.
constexpr int64_t kChunkElements = 8192;
constexpr int64_t kMinChunk = 128;
constexpr int64_t kMinChunks = 8;
/// The processor prefetches along only so many rows that lie far apart, so the columns of an array that does
/// not fit the cache are reduced a band of rows at a time.
constexpr int64_t kFollowedRows = 16;
constexpr int64_t kFarRowBytes = 2048;
constexpr int64_t kUncachedElements = 1 << 19;

/// A divisor of `extent` near `wanted` if there is one, which spares the remainder a loop of its own.
int64_t chunk_length(int64_t extent, int64_t wanted) {
  if (wanted >= extent) return extent;
  for (int64_t length = wanted; length <= std::min(2 * wanted, extent); ++length) {
    if (extent % length == 0) return length;
  }
  for (int64_t length = wanted; 4 * length >= wanted && length > 0; --length) {
    if (extent % length == 0) return length;
  }
  return wanted;
}

Replacement split(Builder& b, Op& op, const Types& types) {
  if (op.opcode != Opcode::Reduce || op.attributes[attr::in_order]) return std::nullopt;
  const Dims dims = b.type(op.operands[0]).dims;
  const Dims axes = op.attributes[attr::dimensions];
  if (axes.empty()) return std::nullopt;
  int64_t interleaved = 1;
  for (int64_t axis : other_axes(dims.size(), axes)) interleaved *= axis > axes[0] ? dims[axis] : 1;
  const bool crosses_pages =
      interleaved * byte_width(types[0].element) >= kFarRowBytes && product(dims) >= kUncachedElements;
  if (types[0].size() > kMaxResults && !crosses_pages) return std::nullopt;
  int64_t wanted = crosses_pages ? kFollowedRows : std::max(kChunkElements / interleaved, kMinChunk);
  if (product(pick(dims, axes)) < kMinChunks * wanted) return std::nullopt;

  const size_t count = types.size();
  const Region& combiner = op.regions[0];
  const std::optional<Values> inits = neutral_inits(b, combiner, subrange(op.operands, count, count));
  if (!inits) return std::nullopt;

  // A chunk is all of the reduced axes after axes[cut], and `length` steps along that one.
  size_t cut = axes.size() - 1;
  for (; dims[axes[cut]] < wanted && cut > 0; --cut) wanted = ceil_div(wanted, dims[axes[cut]]);
  const int64_t axis = axes[cut];
  const int64_t length = chunk_length(dims[axis], wanted);
  Dims within_chunk(axes.begin() + cut, axes.end());
  for (int64_t& inner : within_chunk) ++inner;
  const auto reduce_chunks = [&](int64_t start, int64_t chunks, int64_t steps) {
    Dims chunked = dims;
    chunked[axis] = steps;
    chunked.insert(chunked.begin() + axis, chunks);
    Values inputs;
    for (size_t i = 0; i < count; ++i) {
      inputs.push_back(b.reshape(b.slice_axis(op.operands[i], axis, start, chunks * steps), chunked));
    }
    return b.reduce(inputs, *inits, within_chunk, combiner);
  };
  Values partial = reduce_chunks(0, dims[axis] / length, length);
  if (const int64_t left = dims[axis] % length; left > 0) {
    const Values rest = reduce_chunks(dims[axis] - left, 1, left);
    for (size_t i = 0; i < count; ++i) partial[i] = b.concatenate({partial[i], rest[i]}, axis);
  }
  std::ranges::copy(partial, op.operands.begin());
  op.attributes.set(attr::dimensions, Dims(axes.begin(), axes.begin() + cut + 1));
  return split(b, op, types);
}

}  // namespace

Region split_reductions(Region region) { return rewrite(std::move(region), split); }

}  // namespace ferrule::passes
