#include <algorithm>
#include <bit>

#include "passes/passes.h"
#include "passes/query.h"
#include "passes/rewrite.h"

namespace ferrule::passes {
namespace {

using namespace ir;

constexpr int64_t kMaxChunks = 16;
constexpr int64_t kLeastChunkUpdates = 1 << 15;
/// Filling and reducing the copies of the target must cost little beside the updates.
constexpr int64_t kUpdatesPerCopiedElement = 4;
/// Neighbouring updates often hit one element and wait for each other, so a chunk takes turns among its
/// parts.
constexpr int64_t kStrands = 3;

Dims shifted(Dims axes, int64_t by = 1) {
  for (int64_t& axis : axes) axis += by;
  return axes;
}

Replacement split(Builder& b, Op& op, const Types& types) {
  if (op.opcode != Opcode::Scatter || types.size() != 1) return std::nullopt;
  const Attributes& attributes = op.attributes;
  const Type updates = b.type(op.operands[2]);
  const std::optional<Opcode> combiner = binary_combiner(op.regions[0]);
  // The first axes of the indices and of the updates must be the same one, and no batch.
  if (updates.rank() == 0 || contains(attributes[attr::update_window_dims], 0) ||
      attributes[attr::index_vector_dim] == 0 || !attributes[attr::input_batching_dims].empty())
    return std::nullopt;
  const int64_t count = updates.dims[0];
  const int64_t chunks =
      std::bit_floor<uint64_t>(std::min({kMaxChunks, count, updates.size() / kLeastChunkUpdates,
                                         updates.size() / (kUpdatesPerCopiedElement * types[0].size())}));
  // Copies of the target itself may start the chunks where repeating an input changes nothing.
  const bool is_idempotent = combiner == Opcode::Maximum || combiner == Opcode::Minimum ||
                             combiner == Opcode::And || combiner == Opcode::Or;
  const bool adds =
      combiner == Opcode::Add && (!is_float(updates.element) || bit_width(updates.element) >= 32);
  if (chunks < 2 || (!adds && !is_idempotent)) return std::nullopt;

  const int64_t strands = updates.size() == count ? kStrands : 1;
  const int64_t length = count / (chunks * strands);
  const int64_t rest = count % (chunks * strands);
  const auto cut = [&](Value array) {
    const Dims dims = b.type(array).dims;
    const Dims inner(dims.begin() + 1, dims.end());
    const Value parts =
        b.reshape(b.slice_axis(array, 0, 0, count - rest), join({chunks, strands, length}, inner));
    return b.transpose(parts, join({0, 2, 1}, sequence(3, 3 + inner.size())));
  };
  const Type copies = types[0].with_dims(join({chunks}, types[0].dims));
  const Value start =
      adds ? b.full(copies, -0.0) : b.broadcast(op.operands[0], copies.dims, sequence(1, copies.rank()));
  const Value partial = b.append(
      {Opcode::Scatter,
       {start, cut(op.operands[1]), cut(op.operands[2])},
       {},
       {{attr::update_window_dims, shifted(attributes[attr::update_window_dims], 2)},
        {attr::inserted_window_dims, shifted(attributes[attr::inserted_window_dims])},
        {attr::input_batching_dims, Dims{0}},
        {attr::scatter_indices_batching_dims, Dims{0}},
        {attr::scatter_dims_to_operand_dims, shifted(attributes[attr::scatter_dims_to_operand_dims])},
        {attr::index_vector_dim, attributes[attr::index_vector_dim] + 2}},
       op.regions,
       op.location},
      {copies})[0];
  Values totals;
  for (int64_t chunk = 0; chunk < chunks; ++chunk)
    totals.push_back(b.reshape(b.slice_axis(partial, 0, chunk, 1), types[0].dims));
  if (adds) totals.insert(totals.begin(), op.operands[0]);
  Value total = totals[0];
  for (size_t i = 1; i < totals.size(); ++i) total = b.apply(*combiner, {total, totals[i]});
  if (rest == 0) return Values{total};
  op.operands = {total, b.slice_axis(op.operands[1], 0, count - rest, rest),
                 b.slice_axis(op.operands[2], 0, count - rest, rest)};
  return std::nullopt;
}

}  // namespace

Region split_scatters(Region region) { return rewrite(std::move(region), split); }

}  // namespace ferrule::passes
