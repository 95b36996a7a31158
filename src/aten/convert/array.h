// The language in which converters are written: handles on values of the tensor IR, with NumPy's
// broadcasting but no type promotion. Every function here gives a contiguous result.
#pragma once

#include <concepts>
#include <deque>
#include <functional>
#include <limits>
#include <optional>
#include <set>
#include <utility>

#include "aten/convert.h"
#include "ir/builder.h"
#include "ir/shapes.h"

namespace ferrule::aten::converters {

using ferrule::Type;
using ir::Opcode;
using enum ElementType;

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();
inline constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

/// Gives up on the current op: PyTorch would raise, or its result cannot be matched.
template <typename... Parts>
[[noreturn]] void decline(const Parts&... parts) {
  fail(Code::Unimplemented, parts...);
}

void require(bool holds, const char* reason);

/// The reason given where a converter indexes past the end of a shape or a list.
inline constexpr const char* kBadShapes = "its arguments have too few dimensions or items";

class ArrayScope;

/// A tensor. The IR holds its axes in their logical order; the strides only say how PyTorch would lay it out.
class Array {
 public:
  struct Node {
    ArrayScope* scope;
    Value value;
    Type type;
    Dims strides;
    bool is_whole;
  };

  /// An absent tensor, on which everything but the test for presence declines.
  Array() = default;
  explicit Array(const Node& node) : node_(&node) {}
  explicit operator bool() const { return node_ != nullptr; }

  ArrayScope& scope() const { return *node().scope; }
  Value value() const { return node().value; }
  const Type& type() const { return node().type; }
  ElementType element() const { return type().element; }
  const Dims& dims() const { return type().dims; }
  int64_t rank() const { return type().rank(); }
  /// A negative axis counts from the end.
  int64_t size(int64_t axis) const;
  int64_t count() const { return type().size(); }
  const Dims& strides() const { return node().strides; }
  /// Whether PyTorch's tensor is known to be dense, with just these strides, from the start of its storage.
  bool is_whole() const { return node().is_whole; }

  Array with_strides(Dims strides, bool is_whole = false) const;

 private:
  const Node& node() const;

  const Node* node_ = nullptr;
};

using Arrays = std::vector<Array>;

/// What all the scopes of one conversion share.
struct Ledger {
  /// The op being converted.
  Declined current;
  std::vector<Declined> checks;
  std::set<int64_t> numbers_read;
  /// The functions that the program calls. That of a composite op has its name beside it.
  std::vector<std::pair<std::string_view, ir::Function>> functions;
  bool keeps_arithmetic = false;
  SizeStepLog size_steps;
};

/// A region under construction. It owns its arrays.
class ArrayScope {
 public:
  explicit ArrayScope(Ledger& ledger);
  ArrayScope(const ArrayScope&) = delete;
  ArrayScope& operator=(const ArrayScope&) = delete;
  ~ArrayScope();

  Ledger& ledger() { return ledger_; }
  ir::Builder& builder() { return builder_; }

  Array wrap(Value value);
  Array wrap(Value value, Dims strides, bool is_whole);
  Array parameter(const Type& type);
  /// A parameter with the type and strides of an array of another scope.
  Array parameter_like(Array outer);
  Arrays append(ir::Op op, const Arrays& operands, std::vector<Type> result_types);
  ir::Region finish(const Arrays& results);

  Array full(ElementType element, const Dims& dims, double value);
  Array integer(ElementType element, int64_t value);
  Array iota(ElementType element, const Dims& dims, int64_t axis = 0);
  Array integers(const Dims& values);
  Array reals(ElementType element, const std::vector<double>& values);

  /// Makes a run count only where all of `holds` is true.
  void check(Array holds, std::string reason);
  /// Takes on the status of a nested region.
  void merge_status(Array status);
  /// Absent until there is a check; see Conversion::checks.
  Array status() const { return status_; }

 private:
  Ledger& ledger_;
  ir::Region region_;
  ir::Builder builder_{region_};
  std::deque<Array::Node> nodes_;
  Array status_;
};

/// An array, or a literal that takes the element type of the array beside it.
class ArrayLike {
 public:
  ArrayLike(Array array) : array_(array) {}
  ArrayLike(double real) : real_(real) {}
  ArrayLike(std::integral auto integer) : integer_(integer) {}

  Array array() const { return array_; }
  Array beside(Array other) const;

 private:
  Array array_;
  std::optional<double> real_;
  std::optional<int64_t> integer_;
};

// Elementwise.

Array apply(Opcode opcode, Array x);
Array apply(Opcode opcode, ArrayLike a, ArrayLike b);
Array compare(std::string_view direction, ArrayLike a, ArrayLike b);
Array where(Array condition, ArrayLike on_true, ArrayLike on_false);
/// a * b + c, rounded once, for real floats. Nothing else is ever fused.
Array fma(Array a, ArrayLike b, ArrayLike c);
/// Rounds and wraps as PyTorch does.
Array cast(Array x, ElementType element);
Array bitcast(Array x, ElementType element);

Array operator+(ArrayLike a, ArrayLike b);
Array operator-(ArrayLike a, ArrayLike b);
Array operator*(ArrayLike a, ArrayLike b);
Array operator/(ArrayLike a, ArrayLike b);
Array operator%(ArrayLike a, ArrayLike b);
Array operator&(ArrayLike a, ArrayLike b);
Array operator|(ArrayLike a, ArrayLike b);
Array operator<(ArrayLike a, ArrayLike b);
Array operator<=(ArrayLike a, ArrayLike b);
Array operator>(ArrayLike a, ArrayLike b);
Array operator>=(ArrayLike a, ArrayLike b);
Array eq(ArrayLike a, ArrayLike b);
Array ne(ArrayLike a, ArrayLike b);
Array maximum(ArrayLike a, ArrayLike b);
Array minimum(ArrayLike a, ArrayLike b);
Array clamp(Array x, ArrayLike low, ArrayLike high);
inline Array operator-(Array x) { return apply(Opcode::Negate, x); }
inline Array operator~(Array x) { return apply(Opcode::Not, x); }
inline Array exp(Array x) { return apply(Opcode::Exp, x); }
inline Array expm1(Array x) { return apply(Opcode::Expm1, x); }
inline Array floor(Array x) { return apply(Opcode::Floor, x); }
inline Array log(Array x) { return apply(Opcode::Log, x); }
inline Array log1p(Array x) { return apply(Opcode::Log1p, x); }
inline Array rsqrt(Array x) { return apply(Opcode::Rsqrt, x); }
inline Array sigmoid(Array x) { return apply(Opcode::Logistic, x); }
inline Array sqrt(Array x) { return apply(Opcode::Sqrt, x); }
inline Array tanh(Array x) { return apply(Opcode::Tanh, x); }
inline Array square(Array x) { return x * x; }
inline Array is_nan(Array x) { return ne(x, x); }
Array abs(Array x);
Array full_like(Array x, double value);

// Movement. Axes are not negative.

using ir::broadcast_dims;
Array expand(Array x, const Dims& dims);
/// Axis i of `x` becomes axis `axes[i]`.
Array broadcast(Array x, const Dims& dims, const Dims& axes);
Array reshape(Array x, const Dims& dims);
Array unsqueeze(Array x, int64_t axis);
Array squeeze(Array x, int64_t axis);
/// Merges the axes from `first` on.
Array flatten(Array x, int64_t first = 0);
Array permute(Array x, const Dims& permutation);
Array move_axis(Array x, int64_t from, int64_t to);
Array reverse(Array x, const Dims& axes);
Array slice(Array x, int64_t axis, int64_t start, int64_t size, int64_t step = 1);
/// The slab at a run-time position, without its axis, and `x` with that slab replaced.
Array slab(Array x, int64_t axis, Array position);
Array with_slab(Array x, int64_t axis, Array position, Array update);
Array concatenate(const Arrays& parts, int64_t axis);
Array stack(const Arrays& parts, int64_t axis);
Array pad(Array x, ArrayLike value, const Dims& low, const Dims& high, const Dims& interior = {});
Array pad_axis(Array x, ArrayLike value, int64_t axis, int64_t low, int64_t high, int64_t interior = 0);

// Indexing. A gather clamps its indices and a scatter drops those out of range.

/// How a scatter merges an update with what is there. Without one, it replaces it.
using Combiner = std::optional<Opcode>;

/// The axes of `index` take the place of `axis`.
Array take(Array x, int64_t axis, Array index);
Array put(Array x, int64_t axis, Array index, Array updates, Combiner combiner);
/// One index for each of `axes`, all of one shape, which stands at `position` among the other axes.
Array take(Array x, const Dims& axes, const Arrays& indices, int64_t position);
Array put(Array x, const Dims& axes, const Arrays& indices, int64_t position, Array updates,
          Combiner combiner);
/// `index` has the shape of `x` but along `axis`.
Array take_along(Array x, int64_t axis, Array index);
Array put_along(Array x, int64_t axis, Array index, Array updates, Combiner combiner);

// Reductions, by Add, Multiply, Maximum, Minimum, And or Or.

Array identity(ArrayScope& scope, Opcode combiner, ElementType element);
ir::Region combiner_region(ArrayScope& scope, Combiner combiner, ElementType element);
Array reduce(Opcode combiner, Array x, const Dims& axes, bool keep = false);
Array sum(Array x, const Dims& axes, bool keep = false);
Array sum(Array x);
Array mean(Array x, const Dims& axes, bool keep = false);
/// The running reduction along an axis.
Array scan(Opcode combiner, Array x, int64_t axis);
Array dot(Array a, Array b, const Dims& a_summed, const Dims& b_summed, const Dims& a_batch = {},
          const Dims& b_batch = {});

/// The windows slide over the last axes of an array, which has no base dilation.
Arrays reduce_windows(const Arrays& inputs, const Arrays& inits, ir::Region combiner,
                      const ir::WindowGeometry& windows);
Array reduce_windows(Opcode combiner, Array x, const ir::WindowGeometry& windows);

/// An op that a compiler may know by its name. `decompose` says what it means, and must go by the name and
/// the types alone. It can have no checks.
Arrays composite(std::string_view name, const Arrays& operands,
                 const std::function<Arrays(const Arrays&)>& decompose);

/// Both functions take the carried arrays and then the invariant ones. A failed check ends the loop.
Arrays while_loop(ArrayScope& scope, const Arrays& carried, const Arrays& invariants,
                  const std::function<Array(ArrayScope&, const Arrays&)>& condition,
                  const std::function<Arrays(ArrayScope&, const Arrays&)>& body);

}  // namespace ferrule::aten::converters
