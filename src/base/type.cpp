#include "base/type.h"

#include <algorithm>

#include "base/error.h"

namespace ferrule {

int64_t product(const Dims& dims) {
  int64_t result = 1;
  bool overflowed = false;
  for (int64_t dim : dims) {
    if (dim == 0) return 0;
    overflowed |= __builtin_mul_overflow(result, dim, &result);
  }
  if (overflowed) fail(Code::ResourceExhausted, "the size of an array of shape ", dims, " overflows 64 bits");
  return result;
}

Dims strides_of(const Dims& dims) {
  Dims strides(dims.size(), 1);
  // Unsigned, because the other extents of an empty array may have any product.
  for (size_t i = dims.size(); i-- > 1;) strides[i - 1] = static_cast<uint64_t>(strides[i]) * dims[i];
  return strides;
}

Dims sequence(int64_t begin, int64_t end) {
  Dims result;
  for (int64_t i = begin; i < end; ++i) result.push_back(i);
  return result;
}

bool contains(const Dims& dims, int64_t value) {
  return std::find(dims.begin(), dims.end(), value) != dims.end();
}

Dims pick(const Dims& values, const Dims& positions) {
  Dims result;
  for (int64_t position : positions) result.push_back(values.at(position));
  return result;
}

Dims other_axes(int64_t rank, const Dims& axes) {
  Dims result;
  for (int64_t axis = 0; axis < rank; ++axis) {
    if (!contains(axes, axis)) result.push_back(axis);
  }
  return result;
}

Dims join(Dims front, const Dims& back) {
  front.insert(front.end(), back.begin(), back.end());
  return front;
}

int64_t Type::size() const { return product(dims); }

int64_t Type::bytes() const {
  int64_t result = 0;
  if (__builtin_mul_overflow(size(), byte_width(element), &result)) {
    fail(Code::ResourceExhausted, "the size in bytes of ", *this, " overflows 64 bits");
  }
  return result;
}

std::string to_string(const Type& type) {
  std::string text = cat(type.element, '[');
  for (size_t i = 0; i < type.dims.size(); ++i) text += cat(i ? "," : "", type.dims[i]);
  return text + ']';
}

}  // namespace ferrule
