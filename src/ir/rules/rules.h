// The type rules of single ops. Their messages leave out the op, which `check_op` adds.
#pragma once

#include <initializer_list>

#include "ir/graph.h"
#include "ir/shapes.h"

namespace ferrule::ir::rules {

void check_type(const Type& type);
/// Checks an op whose operands exist and whose regions are valid. A call is not compared with its callee.
void check_op(const Region& region, const Op& op, int64_t devices = 1);
/// The element type that an elementwise op gives, where that follows from its first and last operands.
ElementType result_element(Opcode opcode, ElementType first, ElementType last);

template <typename T>
void require_equal(std::string_view what, const T& found, const T& expected) {
  require(found == expected, "expected ", what, " to be ", expected, ", found ", found);
}

/// Sets of element kinds.
enum Kinds : uint8_t {
  kBools = 1 << static_cast<int>(Kind::Bool),
  kSigned = 1 << static_cast<int>(Kind::Signed),
  kIntegers = kSigned | 1 << static_cast<int>(Kind::Unsigned),
  kFloats = 1 << static_cast<int>(Kind::Float),
  kComplex = 1 << static_cast<int>(Kind::Complex),
  kInexact = kFloats | kComplex,
  kNumbers = kIntegers | kInexact,
  kData = kBools | kNumbers,
};

void require_kind(std::string_view what, const Type& type, int kinds);

/// An op under test. Each accessor checks what it returns.
class Subject {
 public:
  Subject(const Region& region, const Op& op) : region_(region), op_(op) {}

  Opcode opcode() const { return op_.opcode; }
  const Attributes& attributes() const { return op_.attributes; }
  int64_t operand_count() const { return static_cast<int64_t>(op_.operands.size()); }
  int64_t result_count() const { return static_cast<int64_t>(op_.results.size()); }
  int64_t region_count() const { return static_cast<int64_t>(op_.regions.size()); }
  void require_counts(int64_t operands, int64_t results, int64_t regions = 0) const;

  const Type& operand(int64_t position) const;
  const Type& result(int64_t position = 0) const;
  std::vector<Type> operands() const { return region_.types(op_.operands); }
  std::vector<Type> results() const { return region_.types(op_.results); }
  const Region& region(int64_t position) const { return op_.regions[position]; }
  void require_result(const Type& expected, int64_t position = 0) const;
  void require_region(int64_t position, const std::vector<Type>& parameters,
                      const std::vector<Type>& results) const;

  int64_t integer(Key<int64_t> name, int64_t lowest, int64_t highest) const;
  int64_t axis(Key<int64_t> name, int64_t rank) const { return integer(name, 0, rank - 1); }
  const Dims& axes(Key<Dims> name, int64_t rank) const;
  const Dims& ascending_axes(Key<Dims> name, int64_t rank) const;
  const Dims& permutation(Key<Dims> name, int64_t rank) const;
  /// `count` integers from `lowest` up to kMaxExtent.
  const Dims& sizes(Key<Dims> name, int64_t count, int64_t lowest) const;
  /// The same, of either sign.
  const Dims& paddings(Key<Dims> name, int64_t count) const;
  const std::string& choice(Key<std::string> name, std::initializer_list<std::string_view> allowed) const;
  bool flag(Key<bool> name) const { return op_.attributes[name]; }

 private:
  const Region& region_;
  const Op& op_;
};

/// The rules for each OpClass.
void check_source(const Subject& op);
void check_elementwise(const Subject& op);
void check_movement(const Subject& op);
void check_combining(const Subject& op);
void check_compound(const Subject& op);
void check_control(const Subject& op);
void check_external(const Subject& op);
void check_distributed(const Subject& op, int64_t devices);

/// What gather and scatter share: how an array of indices selects windows of an operand.
struct IndexedShapes {
  /// The axes of the gathered result, or of the updates, that lie within a window.
  Dims window_dims;
  /// The operand's axes that correspond to them.
  Dims operand_window_dims;
  /// The sizes of the other axes, which enumerate the windows.
  Dims batch_sizes;
};

struct IndexingNames {
  Key<Dims> window, collapsed, operand_batching, indices_batching, index_map;
};

IndexedShapes check_indexing(const Subject& op, const Type& operand, const Type& indices,
                             const IndexingNames& names);

}  // namespace ferrule::ir::rules
