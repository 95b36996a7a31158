// Sparse products, segment sums and the gradients of embeddings are all scatters of whole rows, often of rows
// that a gather has picked and a factor has scaled. The library shares the target's rows among threads.
#include "base/calls/scatter.h"

#include <algorithm>

#include "passes/indexing.h"
#include "passes/induction.h"
#include "passes/passes.h"
#include "passes/query.h"
#include "passes/rewrite.h"

namespace ferrule::passes {
namespace {

using namespace ir;

constexpr int64_t kLeastUpdates = 1 << 16;
/// Fewer are shared out unevenly.
constexpr int64_t kLeastRows = 1024;
/// With so many updates for each element of a target that stays in the cache, `split_scatters` does better.
constexpr int64_t kDenseUpdates = 8;
constexpr int64_t kCachedBytes = 512 << 10;
/// Wide updates that a kernel would never have stored are stored up to this size.
constexpr int64_t kMostStoredBytes = 8 << 20;

/// The number of rows, where the indices address the first axes, each window is all of the others, and the
/// data are one window after another. Otherwise 0.
int64_t row_count(const Indexing& indexing) {
  const int64_t indexed = std::ssize(indexing.indexed_axes);
  if (indexed == 0 || indexing.indexed_axes != sequence(0, indexed) || !indexing.batching_axes.empty() ||
      indexing.data_batch_axes() != sequence(0, std::ssize(indexing.batch_dims)))
    return 0;
  for (int64_t axis = 0; axis < indexing.window.size(); ++axis) {
    if (indexing.window[axis] != (axis < indexed ? 1 : indexing.operand_dims[axis])) return 0;
  }
  const int64_t count = product(pick(indexing.operand_dims, indexing.indexed_axes));
  return count <= INT32_MAX ? count : 0;
}

/// The i32 number of each row, with each component clamped.
Value clamped_rows(Builder& b, const Indexing& indexing) {
  const Type type = b.type(indexing.indices).with_dims(indexing.batch_dims);
  Value row = -1;
  for (const int64_t axis : indexing.indexed_axes) {
    const int64_t extent = indexing.operand_dims[axis];
    const Value last = b.full_integer(type, std::min<Wide>(extent - 1, ValueRange::of(type.element).high));
    const Value part =
        b.convert(b.apply(Opcode::Clamp, {b.full_integer(type, 0), indexing.component(b, axis), last}),
                  ElementType::I32);
    row = axis == 0 ? part
                    : b.apply(Opcode::Add,
                              {b.apply(Opcode::Multiply, {row, b.full_integer(b.type(part), extent)}), part});
  }
  return row;
}

/// Rows for the library, which itself clamps those that it reads and drops those that it would write.
Value rows_of(Builder& b, const Indexing& indexing, bool drops) {
  Value rows = indexing.indices;
  if (indexing.indexed_axes.size() > 1 || b.type(rows).element != ElementType::I32) {
    rows = clamped_rows(b, indexing);
    if (drops) rows = b.select(indexing.in_bounds(b), rows, b.full_integer(b.type(rows), -1));
  }
  return b.reshape(rows, {product(indexing.batch_dims)});
}

/// The updates of a scatter, taken apart. A part that they lack is -1.
class Updates {
 public:
  Updates(Builder& b, const Indexing& scatter, Value updates, bool may_scale)
      : source(updates), b_(b), batch_dims_(scatter.batch_dims) {
    if (take_gather(updates) || !may_scale) return;
    const Op* product = b.region().producer(updates, Opcode::Multiply);
    const Values operands = product ? product->operands : Values{};
    for (size_t i = 0; i < operands.size(); ++i) {
      if (!is_same_along_rows(operands[i]) || !take_gather(operands[1 - i])) continue;
      factors = first_column(operands[i]);
      return;
    }
  }

  Value source;
  Value picks = -1;
  Value kept = -1;
  Value fill = -1;
  Value factors = -1;

 private:
  int64_t width_of(Value value) const { return b_.type(value).size() / product(batch_dims_); }

  bool is_same_along_rows(Value value) const {
    const Op* op = b_.region().producer(value, Opcode::Broadcast);
    if (!op) return width_of(value) == 1;
    const Dims& dims = b_.region().type(op->operands[0]).dims;
    for (size_t i = 0; i < dims.size(); ++i) {
      if (dims[i] > 1 && op->attributes[attr::dimensions][i] >= batch_dims_.size()) return false;
    }
    return true;
  }

  Value first_column(Value value) {
    const int64_t rank = b_.type(value).rank();
    const Dims sizes = join(batch_dims_, Dims(rank - batch_dims_.size(), 1));
    return b_.reshape(b_.slice(value, Dims(rank), sizes), {product(batch_dims_)});
  }

  /// Also one whose rows are replaced by a constant where its indices are out of range.
  bool take_gather(Value value) {
    const Op* select = b_.region().producer(value, Opcode::Select);
    const Values choice = select ? select->operands : Values{};
    if (select && (!is_same_along_rows(choice[0]) || !splat_of(b_.region(), choice[2]))) return false;
    const Op* gather = b_.region().producer(select ? choice[1] : value, Opcode::Gather);
    if (!gather) return false;
    const Indexing indexing(b_.region(), *gather, b_.type(value));
    if (row_count(indexing) == 0 || indexing.batch_dims != batch_dims_) return false;
    source = gather->operands[0];
    picks = rows_of(b_, indexing, false);
    if (choice.empty()) return true;
    kept = first_column(choice[0]);
    fill = b_.constant(splat_of(b_.region(), choice[2])->viewed_as(b_.type(value).with_dims({})));
    return true;
  }

  Builder& b_;
  Dims batch_dims_;
};

std::optional<ScatterSpec::Kind> kind_of(const Region& combiner, ElementType element) {
  if (bit_width(element) < 32 || is_complex(element)) return std::nullopt;
  if (combiner.results()[0] == combiner.parameters()[1]) return ScatterSpec::Replace;
  const std::optional<Opcode> opcode = binary_combiner(combiner);
  if (opcode == Opcode::Add) return ScatterSpec::Add;
  if (opcode == Opcode::Maximum) return ScatterSpec::Maximum;
  if (opcode == Opcode::Minimum) return ScatterSpec::Minimum;
  return std::nullopt;
}

/// Whether the value is in memory whatever becomes of its users.
bool is_stored(const Region& region, Value value) {
  const Op* op = region.producer(value);
  if (op && op->opcode == Opcode::Reshape) return is_stored(region, op->operands[0]);
  return !op || op->opcode == Opcode::CustomCall || class_of(op->opcode) == OpClass::Control;
}

Replacement lower(Builder& b, Op& op, const Types& types) {
  if (op.opcode != Opcode::Scatter || types.size() != 1) return std::nullopt;
  const Type& target = types[0];
  const Type data = b.type(op.operands[2]);
  const Indexing indexing(b.region(), op, target);
  const int64_t rows = row_count(indexing);
  const std::optional<ScatterSpec::Kind> kind = kind_of(op.regions[0], target.element);
  if (!kind || data.size() < kLeastUpdates || rows < kLeastRows || data.element != target.element ||
      b.type(op.operands[0]) != target)
    return std::nullopt;
  const int64_t width = target.size() / rows;
  const Updates updates(b, indexing, op.operands[2], kind == ScatterSpec::Add && is_float(target.element));
  if (updates.picks < 0) {
    const bool is_dense = data.size() >= kDenseUpdates * target.size() && target.bytes() <= kCachedBytes;
    if (is_dense && kind != ScatterSpec::Replace) return std::nullopt;
    if (width > 1 && data.bytes() > kMostStoredBytes && !is_stored(b.region(), updates.source))
      return std::nullopt;
  }
  const Value source = b.reshape(updates.source, {b.type(updates.source).size() / width, width});
  Values operands{b.reshape(op.operands[0], {rows, width}),
                  rows_of(b, indexing, true),
                  source,
                  updates.picks,
                  updates.kept,
                  updates.fill,
                  updates.factors};
  std::erase(operands, -1);
  const ScatterSpec spec{*kind, updates.picks >= 0, updates.fill >= 0, updates.factors >= 0};
  const Value result =
      b.custom_call(ScatterSpec::kTarget, operands, {target.with_dims({rows, width})}, spec.config(), {0})[0];
  return Values{b.reshape(result, target.dims)};
}

}  // namespace

Region lower_scatters(Region region) { return rewrite(std::move(region), lower); }

}  // namespace ferrule::passes
