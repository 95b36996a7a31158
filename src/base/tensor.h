// Host arrays: constants in programs, and the values of the reference evaluator.
#pragma once

#include <cstddef>
#include <memory>

#include "base/type.h"

namespace ferrule {

/// Copies share their bytes, so write only to a tensor that you have just made. Data is 64-byte aligned.
class Tensor {
 public:
  Tensor() = default;
  /// Filled with zero bytes.
  explicit Tensor(Type type);
  /// Copies `type.bytes()` bytes.
  Tensor(Type type, const void* bytes);

  const Type& type() const { return type_; }
  const std::byte* data() const { return bytes_.get(); }
  std::byte* data() { return bytes_.get(); }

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
  Type type_{ElementType::F32, {0}};
  std::shared_ptr<std::byte> bytes_;
};

uint64_t hash_of(const Type& type);
uint64_t hash_of(const Tensor& tensor);

}  // namespace ferrule
