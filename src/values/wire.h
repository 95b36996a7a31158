// Values as 64-bit words, so that Python and Java pass all the arguments of a model or a segment in one step.
// Both ends are always of one build, and nothing of this is stored.
//
// Text is its length and then UTF-8, padded to whole words. A value is its ValueType::Kind, and then:
//
//   None            nothing
//   Bool, Int       a word
//   Float           a double
//   String          text
//   Tensor          the address, the origin, the dtype's name, the rank and each extent, the number of
//   strides
//                   and each stride
//   Tuple           the count, the items
//   List, Dict      the type as text, the count, the items (of a dict, each after its key)
//
// An empty type is inferred from the items. So is the type "*", which makes a mixed list one of Any.
//
// A tensor that goes in is borrowed, and its origin is its offset in PyTorch's storage, or 0. Without strides
// it is row-major. One that comes out has none, and its origin is a DLPack tensor, which the receiver owns.
#pragma once

#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "ferrule/value.h"

namespace ferrule::values {

/// The spans are within the words. Strides count elements.
struct WireTensor {
  const std::byte* data;
  int64_t origin;
  ElementType element;
  std::span<const int64_t> sizes;
  std::span<const int64_t> strides;
};

/// Throws InvalidArgument where the words are malformed.
class WireReader {
 public:
  explicit WireReader(std::span<const int64_t> words) : rest_(words) {}

  int64_t word() { return take(1)[0]; }
  std::string_view text();
  /// After its kind.
  WireTensor tensor();

 private:
  std::span<const int64_t> take(uint64_t count);

  std::span<const int64_t> rest_;
};

class WireWriter {
 public:
  WireWriter();
  ~WireWriter();

  void word(int64_t value) { words_.push_back(value); }
  void text(std::string_view value);
  /// Axis i of `memory` is the tensor's axis order[i]. `gpu` is the number of the one that holds it, if any
  /// does.
  void tensor(Tensor memory, const Dims& order, std::optional<int> gpu = {});
  /// Copies the tensors that lie in `borrowed` memory, which may be gone before they are.
  void value(const Value& value, std::span<const std::span<const std::byte>> borrowed = {});
  /// From here on the words own the tensors. They are valid until this thread finishes others.
  std::span<const int64_t> finish();

  static void free_tensor(int64_t origin);

 private:
  struct LentTensor;

  std::vector<int64_t> words_;
  std::vector<std::unique_ptr<LentTensor>> lent_;
};

using BorrowedMemory = std::vector<std::span<const std::byte>>;

/// Its tensors must be row-major. Adds the memory of each to `borrowed`.
Value read_value(WireReader& reader, BorrowedMemory& borrowed, int depth = 0);

}  // namespace ferrule::values
