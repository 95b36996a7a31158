// A product with few rows spends much of its time in packing the other operand. Where a loop never changes
// that, as a recurrent layer's weights, it is put in panels once, before the loop.
#include <algorithm>
#include <map>

#include "base/calls/matmul.h"
#include "passes/library/lower_to_library.h"
#include "passes/query.h"
#include "passes/rewrite.h"

namespace ferrule::passes {
namespace {

using namespace ir;

/// A smaller matrix is read where it lies, and more rows repay the packing.
constexpr int64_t kLeastBytes = 256 << 10;
constexpr int64_t kMostRows = 192;
/// With one row, a product reads the matrix once in any case.
constexpr int64_t kLeastRows = 2;

/// The position of the loop's operand and its axis that is summed over.
using Use = std::pair<int64_t, int64_t>;

std::optional<Use> invariant_of(const Op& loop, const Op& op, int64_t width) {
  const Region& body = loop.regions[1];
  if (op.opcode != Opcode::Dot || body.producer(op.operands[1]) || !op.attributes[attr::rhs_batch].empty())
    return std::nullopt;
  const Type& matrix = body.type(op.operands[1]);
  const Dims& summed = op.attributes[attr::rhs_contracting];
  const int64_t position = std::ranges::find(body.parameters(), op.operands[1]) - body.parameters().begin();
  if (position < std::ssize(body.results()) || matrix.rank() != 2 || summed.size() != 1 ||
      matrix.element != ElementType::F32 || body.type(op.operands[0]).element != ElementType::F32 ||
      body.type(op.result()).element != ElementType::F32 || matrix.bytes() < kLeastBytes ||
      matrix.dims[1 - summed[0]] % width != 0)
    return std::nullopt;
  const int64_t rows = body.type(op.result()).size() / matrix.dims[1 - summed[0]];
  return rows >= kLeastRows && rows <= kMostRows ? std::optional(Use(position, summed[0])) : std::nullopt;
}

void pack_for(Builder& builder, Op& loop, int64_t width) {
  // The new operands, by their positions.
  std::map<Use, size_t> packed;
  for (const Op& op : loop.regions[1].ops()) {
    const std::optional<Use> use = invariant_of(loop, op, width);
    if (!use || !packed.try_emplace(*use, loop.operands.size()).second) continue;
    const Value matrix = builder.transpose(loop.operands[use->first], {use->second, 1 - use->second});
    const Dims dims = builder.type(matrix).dims;
    loop.operands.push_back(
        builder.transpose(builder.reshape(matrix, {dims[0], dims[1] / width, width}), {1, 0, 2}));
  }
  if (packed.empty()) return;
  for (Region& region : loop.regions) {
    while (region.parameters().size() < loop.operands.size())
      region.add_parameter(builder.type(loop.operands[region.parameters().size()]));
  }
  const Region& body = loop.regions[1];
  Successor next(body);
  for (const Op& op : body.ops()) {
    const std::optional<Use> use = invariant_of(loop, op, width);
    if (!use) {
      next.append(op);
      continue;
    }
    next.builder().set_location(op.location);
    const Value product = next.builder().dot(next[op.operands[0]], next[body.parameters()[packed.at(*use)]],
                                             {}, {}, op.attributes[attr::lhs_contracting], {1});
    next[op.result()] = next.builder().reshape(product, body.type(op.result()).dims);
  }
  loop.regions[1] = std::move(next).finish();
}

}  // namespace

Region pack_invariants(Region region, int vector_bytes) {
  const int64_t width = product_panel_bytes(vector_bytes) / int64_t{sizeof(float)};
  return rewrite(std::move(region), [&](Builder& builder, Op& op, const Types&) -> Replacement {
    if (op.opcode == Opcode::While) pack_for(builder, op, width);
    return std::nullopt;
  });
}

}  // namespace ferrule::passes
