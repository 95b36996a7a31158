// Static tensor types. Data is dense and row-major everywhere.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/element_type.h"

namespace ferrule {

using Dims = std::vector<int64_t>;

/// Throws ResourceExhausted where the product does not fit 63 bits.
int64_t product(const Dims& dims);
/// Row-major strides, in elements.
Dims strides_of(const Dims& dims);
/// begin, begin + 1, ..., end - 1.
Dims sequence(int64_t begin, int64_t end);
bool contains(const Dims& dims, int64_t value);
/// values[positions[0]], values[positions[1]], ...
Dims pick(const Dims& values, const Dims& positions);
/// The axes below `rank` that are not in `axes`, ascending.
Dims other_axes(int64_t rank, const Dims& axes);
Dims join(Dims front, const Dims& back);

constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }

/// A token has rank 0 and takes no bytes.
struct Type {
  ElementType element = ElementType::F32;
  Dims dims;

  int64_t rank() const { return static_cast<int64_t>(dims.size()); }
  int64_t size() const { return product(dims); }
  int64_t bytes() const;
  Type with_element(ElementType other) const { return {other, dims}; }
  Type with_dims(Dims other) const { return {element, std::move(other)}; }
  bool operator==(const Type&) const = default;
};

/// For example "f32[2,3]".
std::string to_string(const Type& type);

}  // namespace ferrule
