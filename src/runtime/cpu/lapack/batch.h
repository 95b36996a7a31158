// What all LAPACK calls share: reading the spec, and running over a batch of matrices in parallel.
#pragma once

#include <algorithm>
#include <complex>
#include <cstddef>
#include <functional>
#include <limits>
#include <string_view>

#include "runtime/cpu/calls.h"

namespace ferrule::runtime::cpu {

/// One member of a batch: its part of each operand and then of each result.
struct BatchMember {
  void* const* buffers;
  const int64_t* bytes;
  int64_t index;

  template <typename T>
  T* at(int buffer) const {
    return reinterpret_cast<T*>(static_cast<std::byte*>(buffers[buffer]) + index * bytes[buffer]);
  }
};

/// Working memory for one thread's run of items, which all need the same amounts.
class Workspace {
 public:
  /// One of a few independent arrays. It is zero at first.
  template <typename T>
  T* array(int slot, int64_t count) {
    std::vector<std::complex<double>>& memory = arrays_[slot];
    memory.resize(std::max<size_t>(memory.size(), count * sizeof(T) / sizeof(memory[0]) + 1));
    return reinterpret_cast<T*>(memory.data());
  }

  /// Calls `routine(work, lwork)`; the first time, also with -1, which asks for the best size.
  template <typename T, typename Routine>
  void run(const Routine& routine) {
    if (work_size_ == 0) {
      T answer{};
      routine(&answer, -1);
      work_size_ = checked_size(std::real(answer));
    }
    routine(array<T>(kSlots, work_size_), work_size_);
  }

  /// Rounds up a size that LAPACK gave as a float. Throws where 32 bits cannot hold it.
  static int checked_size(double size);

 private:
  static constexpr int kSlots = 3;
  std::vector<std::complex<double>> arrays_[kSlots + 1];
  int work_size_ = 0;
};

/// A spec whose operand `matrix` gives the batch, the numbers of rows and columns, and the element type.
class MatrixBatch {
 public:
  MatrixBatch(const CallSpec& spec, ElementType element, size_t matrix = 0);

  const CallSpec& spec() const { return spec_; }
  int rows() const { return rows_; }
  int columns() const { return columns_; }
  /// Whether the matrices are many, real and small enough for `Tiny`.
  bool is_tiny() const;
  /// Throws unless the matrix is square.
  int order() const;
  /// Counts from the end of an operand's dimensions: 1 is the last.
  int operand_size(size_t operand, int from_end) const;

  /// Types of the batch's shape followed by `dims`.
  Type elements(const Dims& dims) const { return {element_, join(dims_, dims)}; }
  Type reals(const Dims& dims) const { return elements(dims).with_element(part_type(element_)); }
  Type complexes(const Dims& dims) const;
  Type integers(const Dims& dims = {}) const { return elements(dims).with_element(ElementType::I32); }
  Type matrices(int64_t rows, int64_t columns) const { return elements({rows, columns}); }
  Type matrices() const { return matrices(rows_, columns_); }

  int64_t integer(std::string_view name) const;
  /// A setting that holds one of the `allowed` characters.
  char letter(std::string_view name, std::string_view allowed) const;

  struct Signature {
    std::vector<Type> operands;
    std::vector<Type> results;
    /// For the first few results, the operand that each starts as a copy of.
    std::vector<int> copies;
    /// A rough count for one item.
    double operations;
    /// A range begins at a multiple of this.
    int64_t group = 1;
  };
  using RangeBody = std::function<void(BatchMember first, int64_t count)>;
  /// Throws where the spec has other types.
  CallPointer over_ranges(const Signature& signature, RangeBody body) const;

  /// The same for a body that is `Tiny`'s, whose ranges are whole groups of lanes.
  CallPointer over_groups(Signature signature, RangeBody body) const;

  /// The same for a `body(const BatchMember&, Workspace&)`.
  template <typename Body>
  CallPointer over_items(const Signature& signature, Body body) const {
    return over_ranges(signature, [body](BatchMember item, int64_t count) {
      Workspace workspace;
      for (; count > 0; --count, ++item.index) body(item, workspace);
    });
  }

 private:
  const CallSpec& spec_;
  ElementType element_;
  Dims dims_;
  int rows_ = 0;
  int columns_ = 0;
};

/// A leading dimension, which must be positive even for an empty matrix.
inline int leading(int rows) { return std::max(rows, 1); }

/// The routines of each family, by their real name without its type letter; null for any other name. T is the
/// C++ type of `element`.
template <typename T>
CallPointer make_factorisation(std::string_view routine, const CallSpec& spec, ElementType element);
template <typename T>
CallPointer make_orthogonal(std::string_view routine, const CallSpec& spec, ElementType element);
template <typename T>
CallPointer make_spectral(std::string_view routine, const CallSpec& spec, ElementType element);

#define FERRULE_INSTANTIATE_FAMILY(make)                                                          \
  template CallPointer make<float>(std::string_view, const CallSpec&, ElementType);               \
  template CallPointer make<double>(std::string_view, const CallSpec&, ElementType);              \
  template CallPointer make<std::complex<float>>(std::string_view, const CallSpec&, ElementType); \
  template CallPointer make<std::complex<double>>(std::string_view, const CallSpec&, ElementType)

}  // namespace ferrule::runtime::cpu
