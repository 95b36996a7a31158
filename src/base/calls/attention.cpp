#include "base/calls/attention.h"

#include <algorithm>

namespace ferrule {
namespace {

constexpr Key<Dims> kSizes{"sizes"};
constexpr Key<bool> kCausal{"causal"};
constexpr Key<Dims> kMask{"mask"};
constexpr Key<Dims> kBias{"bias"};
/// Each holds the offset and then the strides.
constexpr std::pair<AttentionSpec::Array, Key<Dims>> kArrays[] = {
    {AttentionSpec::Query, Key<Dims>("query")},
    {AttentionSpec::Key, Key<Dims>("key")},
    {AttentionSpec::Value, Key<Dims>("value")},
    {AttentionSpec::Output, Key<Dims>("output")},
    {AttentionSpec::Mask, kMask},
    {AttentionSpec::Bias, kBias}};
constexpr size_t kRowAxes = 4;

}  // namespace

Attributes AttentionSpec::config() const {
  Attributes all{{kSizes, join(rows, {keys, depth, width})}, {kCausal, is_causal}};
  for (const auto& [array, name] : kArrays) {
    if (!arrays[array].strides.empty()) all.set(name, join({arrays[array].offset}, arrays[array].strides));
  }
  return all;
}

Dims AttentionSpec::sizes(Array array) const {
  Dims all = join(rows, {array >= Mask ? keys : array == Query || array == Key ? depth : width});
  if (array == Key || array == Value) all[kRowAxes - 1] = keys;
  return all;
}

AttentionSpec read_attention(const CallSpec& spec) {
  const bool has_bias = spec.config.has(kBias);
  require_counts(spec, AttentionSpec::Mask + (has_bias ? 2 : spec.config.has(kMask)), 2);
  require(!has_bias || spec.operands[AttentionSpec::Mask].element == ElementType::Bool,
          "a bias follows only a mask of bools");
  const Dims& sizes = spec.config[kSizes];
  require(sizes.size() == kRowAxes + 3 && std::ranges::min(sizes) > 0, "expected 7 positive sizes, found ",
          sizes);
  AttentionSpec attention{{sizes.begin(), sizes.begin() + kRowAxes},
                          sizes.end()[-3],
                          sizes.end()[-2],
                          sizes.back(),
                          spec.config[kCausal]};
  require(spec.operands[kKeyCountOperand - 1] == Type{ElementType::F32, {}} &&
              spec.operands[kKeyCountOperand] == Type{ElementType::I32, {}} &&
              spec.results[1].element == ElementType::F32 &&
              spec.results[1].size() == product(attention.rows),
          "expected a scale, a number of keys and a sum for each row, found ", spec.operands, " and ",
          spec.results);
  for (const auto& [array, name] : kArrays) {
    if (array >= spec.operands.size()) continue;
    const Type& type = array == AttentionSpec::Output ? spec.results[0] : spec.operands[array];
    const Dims& numbers = spec.config[name];
    const bool is_stored = array == AttentionSpec::Key || array == AttentionSpec::Value;
    const bool is_half = type.element == ElementType::BF16 || type.element == ElementType::F16;
    require(!is_stored || type.element == spec.operands[AttentionSpec::Key].element,
            "the key and the value differ in type");
    require(!numbers.empty() && (type.element == ElementType::F32 || (is_stored && is_half) ||
                                 (array == AttentionSpec::Mask && type.element == ElementType::Bool)),
            "expected an offset into f32 for ", name, ", found ", numbers, " and ", type);
    attention.arrays[array] = {numbers[0], {numbers.begin() + 1, numbers.end()}};
    require_inside({numbers[0], join(attention.arrays[array].strides, {1})}, attention.sizes(array),
                   name.name, type);
  }
  return attention;
}

}  // namespace ferrule
