// Arrays in host memory. Data is dense and row-major everywhere.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "ferrule/element_type.h"
#include "ferrule/export.h"

namespace ferrule {

using Dims = std::vector<int64_t>;

/// A token has rank 0 and takes no bytes.
struct FERRULE_API Type {
  ElementType element = ElementType::F32;
  Dims dims;

  int64_t rank() const { return static_cast<int64_t>(dims.size()); }
  /// These throw ResourceExhausted where the answer does not fit 63 bits.
  int64_t size() const;
  int64_t bytes() const;
  Type with_element(ElementType other) const { return {other, dims}; }
  Type with_dims(Dims other) const { return {element, std::move(other)}; }
  bool operator==(const Type&) const = default;
};

/// For example "f32[2,3]".
FERRULE_API std::string to_string(const Type& type);

/// Copies share their bytes, so write only to a tensor that you have just made.
/// Memory that a tensor allocates is 64-byte aligned.
class FERRULE_API Tensor {
 public:
  Tensor() = default;
  /// Filled with zero bytes.
  explicit Tensor(Type type);
  /// Copies `type.bytes()` bytes.
  Tensor(Type type, const void* bytes);
  /// Uses `data` in place, and keeps `owner`, which may be null, for as long as any copy lives.
  static Tensor view(Type type, const void* data, const std::shared_ptr<const void>& owner = nullptr);

  const Type& type() const { return type_; }
  const std::byte* data() const { return bytes_.get(); }
  std::byte* data() { return bytes_.get(); }
  /// Throws InvalidArgument unless T is as wide as an element.
  template <typename T>
  std::span<const T> elements() const {
    return {reinterpret_cast<const T*>(data()), count_elements(sizeof(T))};
  }
  template <typename T>
  std::span<T> elements() {
    return {reinterpret_cast<T*>(data()), count_elements(sizeof(T))};
  }

  /// The same bytes under another type of the same size.
  Tensor viewed_as(Type type) const;
  /// The bits of the element at a flat position, zero-extended. Not for complex<f64>.
  uint64_t bits(int64_t position) const;
  void set_bits(int64_t position, uint64_t bits);
  /// An element of a bool or integer tensor.
  int64_t integer(int64_t position) const;
  /// Whether there are elements and all have the same bits.
  bool is_splat() const;

  /// Compares types and bits.
  bool operator==(const Tensor& other) const;

 private:
  size_t count_elements(size_t width) const;

  Type type_{ElementType::F32, {0}};
  std::shared_ptr<std::byte> bytes_;
};

}  // namespace ferrule
