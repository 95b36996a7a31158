#include "passes/decompose/decompose.h"

namespace ferrule::passes {
namespace {

using namespace ir;

/// The unsigned type with as many bits as one part of an element; bool for a single bit.
ElementType word_type(ElementType element) {
  if (element == ElementType::Bool) return element;
  const std::optional<ElementType> word = find_element_type(Kind::Unsigned, bit_width(part_type(element)));
  if (!word) fail(Code::Unimplemented, "bitcast_convert between ", element, " and a type of another width");
  return *word;
}

/// These two change the last axis.
Value split_words(Builder& b, Value words, ElementType narrow) {
  const Type wide = b.type(words);
  const Type parts = wide.with_dims(join(wide.dims, {bit_width(wide.element) / bit_width(narrow)}));
  const Value shifts =
      b.apply(Opcode::Multiply, {b.iota(parts, wide.rank()), b.full_integer(parts, bit_width(narrow))});
  Value shifted =
      b.apply(Opcode::ShiftRightLogical, {b.broadcast(words, parts.dims, sequence(0, wide.rank())), shifts});
  if (narrow == ElementType::Bool) shifted = b.apply(Opcode::And, {shifted, b.full_integer(parts, 1)});
  return b.convert(shifted, narrow);
}

Value merge_words(Builder& b, Value words, ElementType wide) {
  const Type narrow = b.type(words);
  const int64_t ratio = bit_width(wide) / bit_width(narrow.element);
  Type merged = narrow.with_element(wide);
  merged.dims.back() /= ratio;
  const Value parts = b.reshape(words, join(merged.dims, {ratio}));
  Value result = -1;
  for (int64_t i = 0; i < ratio; ++i) {
    const Value part = b.convert(b.reshape(b.slice_axis(parts, merged.rank(), i, 1), merged.dims), wide);
    const Value shift = b.full_integer(merged, i * bit_width(narrow.element));
    result = i == 0 ? part : b.apply(Opcode::Or, {result, b.apply(Opcode::ShiftLeft, {part, shift})});
  }
  return result;
}

}  // namespace

Value repack(Builder& b, Value value, const Type& type) {
  const Type from = b.type(value);
  if (from == type) return value;
  const Dims& outer = from.rank() < type.rank() ? from.dims : type.dims;
  Value words = b.reshape(value, join(outer, {from.size() / product(outer)}));
  if (is_complex(from.element)) {
    const Dims single = join(b.type(words).dims, {1});
    const Values parts{b.reshape(b.apply(Opcode::Real, {words}), single),
                       b.reshape(b.apply(Opcode::Imag, {words}), single)};
    words =
        b.reshape(b.concatenate(parts, single.size() - 1), join(outer, {2 * from.size() / product(outer)}));
  }
  const ElementType source = word_type(from.element);
  const ElementType target = word_type(type.element);
  words = b.bitcast(words, source);
  if (bit_width(source) > bit_width(target)) words = split_words(b, words, target);
  if (bit_width(source) < bit_width(target)) words = merge_words(b, words, target);
  words = b.bitcast(words, part_type(type.element));
  if (!is_complex(type.element)) return b.reshape(words, type.dims);
  words = b.reshape(words, join(type.dims, {2}));
  const auto part = [&](int64_t i) { return b.reshape(b.slice_axis(words, type.rank(), i, 1), type.dims); };
  return b.apply(Opcode::Complex, {part(0), part(1)});
}

}  // namespace ferrule::passes
