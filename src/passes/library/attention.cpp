#include "base/calls/attention.h"

#include <algorithm>

#include "passes/library/lowerings.h"
#include "passes/library/narrow_operand.h"
#include "passes/library/views.h"
#include "passes/query.h"

namespace ferrule::passes::library {
namespace {

using namespace ir;

/// Whether the types are those that base/calls/attention.h gives.
bool has_types(const Types& operands, const Types& results) {
  if (operands.size() <= kKeyCountOperand || operands.size() > AttentionSpec::Bias + 1 ||
      results.size() != 2 || operands[0].rank() != 4 || operands[2].rank() != 4 || operands[0].size() == 0 ||
      operands[2].size() == 0)
    return false;
  const Dims& query = operands[0].dims;
  const Dims& value = operands[2].dims;
  const Dims rows{query[0], query[1], query[2]};
  return query[0] == value[0] && query[1] % value[1] == 0 &&
         operands[1].dims == Dims{value[0], value[1], value[2], query[3]} &&
         results[0].dims == join(rows, {value[3]}) && results[1].dims == rows &&
         std::all_of(operands.begin() + AttentionSpec::Mask, operands.end(),
                     [&](const Type& mask) { return mask.dims == join(rows, {value[2]}); });
}

/// Of a value as if it had these dims, without the stride of the last axis, which is 1.
View rows_of(const Region& region, Value value, const Dims& dims) {
  Value source = value;
  while (const Op* reshape = region.producer(source, Opcode::Reshape)) source = reshape->operands[0];
  View view = deep_view(region, source);
  const std::optional<Dims> strides = reshaped_strides(region.type(source).dims, view.strides, dims);
  view = strides && (dims.back() == 1 || strides->back() == 1) ? View{view.base, view.offset, *strides}
                                                               : View{value, 0, strides_of(dims)};
  view.strides.pop_back();
  for (size_t axis = 0; axis < view.strides.size(); ++axis) view.strides[axis] *= dims[axis] > 1;
  return view;
}

/// How many neighbouring heads of the key and the value are copies of one.
int64_t repeated_heads(const Region& region, const Values& arrays) {
  const int64_t heads = region.type(arrays[1]).dims[1];
  for (int64_t count = heads; count > 1; --count) {
    const auto repeats = [&](Value value) {
      const Dims& dims = region.type(value).dims;
      return rows_of(region, value, {dims[0], heads / count, count, dims[2], dims[3]}).strides[2] == 0;
    };
    if (heads % count == 0 && repeats(arrays[1]) && repeats(arrays[2])) return count;
  }
  return 1;
}

}  // namespace

Values lower_attention(Builder& builder, const Op& op, const Types& types) {
  const Types operands = builder.region().types(op.operands);
  if (!has_types(operands, types))
    fail(Code::InvalidArgument, describe(op), ": the types ", operands, " and ", types, " do not suit it");
  const Dims& query = operands[0].dims;
  const Dims& value = operands[2].dims;
  Values arrays = op.operands;
  const std::optional<Value> narrow_key = before_widening(builder, arrays[1]);
  const std::optional<Value> narrow_value = before_widening(builder, arrays[2]);
  if (narrow_key && narrow_value &&
      builder.type(*narrow_key).element == builder.type(*narrow_value).element) {
    arrays[1] = *narrow_key;
    arrays[2] = *narrow_value;
  }
  const int64_t repeats = repeated_heads(builder.region(), arrays);
  const int64_t heads = value[1] / repeats;
  AttentionSpec spec{{query[0], heads, query[1] / heads, query[2]},
                     value[2],
                     query[3],
                     value[3],
                     op.attributes[attr::target] == kCausalAttention};
  for (const auto array : {AttentionSpec::Query, AttentionSpec::Key, AttentionSpec::Value,
                           AttentionSpec::Mask, AttentionSpec::Bias}) {
    if (array >= arrays.size()) continue;
    Dims dims = spec.sizes(array);
    if (array == AttentionSpec::Key || array == AttentionSpec::Value) dims[2] = repeats;
    const View view = rows_of(builder.region(), arrays[array], dims);
    arrays[array] = view.base;
    spec.arrays[array] = {view.offset, view.strides};
  }
  // Where the heads come from splitting a query's features, they will be joined again.
  const Dims& read = spec.arrays[AttentionSpec::Query].strides;
  const Dims order = read[3] > std::max(read[1], read[2]) ? Dims{0, 2, 1, 3} : Dims{0, 1, 2, 3};
  const Type stored = types[0].with_dims(pick(types[0].dims, order));
  const Dims written = pick(strides_of(stored.dims), order);
  spec.arrays[AttentionSpec::Output].strides = {written[0], written[1] * spec.rows[2], written[1],
                                                written[2]};
  Attributes config = spec.config();
  for (const Key<double> key : {kMaskedScore, kTanhScale}) {
    if (op.attributes.has(attr::config) && op.attributes[attr::config].has(key))
      config.set(key, op.attributes[attr::config][key]);
  }
  const Values results = builder.custom_call(AttentionSpec::kTarget, arrays, {stored, types[1]}, config);
  return {builder.transpose(results[0], order), results[1]};
}

}  // namespace ferrule::passes::library
