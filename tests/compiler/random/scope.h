// The generator's parts: its random choices, and the values of a region under construction.
#pragma once

#include <random>

#include "compiler/random/program.h"
#include "ir/builder.h"

namespace ferrule::testing {

/// The choices for one program, which draws on a few sizes and types so that its values fit together.
class Dice {
 public:
  explicit Dice(uint64_t seed);

  int64_t below(int64_t count) { return static_cast<int64_t>(engine_() % count); }
  int64_t between(int64_t low, int64_t high) { return low + below(high - low + 1); }
  bool chance(int percent) { return below(100) < percent; }
  template <typename T>
  T one_of(const std::vector<T>& options) {
    return options[below(std::ssize(options))];
  }

  Dims shuffled(Dims values);
  /// In order.
  Dims some_of(const Dims& values, int percent);
  int64_t size() { return one_of(sizes_); }
  Dims shape();
  ElementType element() { return one_of(elements_); }
  ElementType index_element();
  /// Floats are whole numbers up to kDataBound. Integers are mostly small, and sometimes extreme.
  Tensor tensor(const Type& type);
  /// Whether an array of this shape is small enough for the program.
  bool affords(const Dims& dims) const { return product(dims) <= max_elements_ && dims.size() <= 5; }

  /// How much more often than usual the program takes a kind of step. Programs that lean on a few kinds reach
  /// deeper into how those combine.
  int emphasis(size_t kind);

  static constexpr int64_t kDataBound = 7;

 private:
  std::mt19937_64 engine_;
  Dims sizes_;
  std::vector<int> emphases_;
  std::vector<ElementType> elements_;
  int64_t max_elements_;
};

/// A value, with a bound on the magnitude of its parts if they are floats.
struct Term {
  ir::Value value;
  Type type;
  int64_t bound;
};
using Terms = std::vector<Term>;

/// Every whole number up to this is exact in the type.
int64_t exact_bound(ElementType element);
inline bool is_inexact(ElementType element) { return is_float(part_type(element)); }

class Scope : public ir::Builder {
 public:
  /// `arguments` receives the value of each parameter that the entry point turns out to need. Other regions
  /// pass null.
  Scope(ir::Region& region, Dice& dice, std::vector<Tensor>* arguments, int depth)
      : Builder(region), dice(dice), depth(depth), arguments_(arguments) {}

  Term term(ir::Value value, int64_t bound) const;
  /// Makes a value available to later ops.
  void keep(const Term& term) { pool_.push_back(term); }
  const Terms& pool() const { return pool_; }

  /// Mostly a recent value.
  Term any();
  /// A value of this type: one at hand, one adapted, or a new one.
  Term like(const Type& type);
  Term fresh(const Type& type);
  Term converted(const Term& term, ElementType element);
  /// The value, changed where need be so that its floats are within `bound`.
  Term limited(const Term& term, int64_t bound);
  /// Indices into an axis of `size`, some of them out of range.
  ir::Value indices(const Type& type, int64_t size);

  /// The ops that `build` adds get a location, which tells `shrink` to leave them.
  ir::Value essential(const std::function<ir::Value()>& build);

  Dice& dice;
  /// How many regions lie around this one.
  const int depth;
  /// The counters of the loops around.
  ir::Values counters;

 private:
  ir::Value fitted(ir::Value value, const Dims& dims);
  ir::Value wrapped(ir::Value value, int64_t bound);

  std::vector<Tensor>* arguments_;
  Terms pool_;
};

/// Each of these adds one op to the scope, with what it needs, applied to `x`. It returns the results, or
/// nothing where the op does not suit `x`.
using Step = Terms (*)(Scope& scope, const Term& x);

Terms add_arithmetic(Scope& scope, const Term& x);
Terms add_selection(Scope& scope, const Term& x);
Terms add_conversion(Scope& scope, const Term& x);
Terms add_function(Scope& scope, const Term& x);
Terms add_reduction(Scope& scope, const Term& x);
Terms add_arg_maximum(Scope& scope, const Term& x);
Terms add_scan(Scope& scope, const Term& x);
Terms add_pooling(Scope& scope, const Term& x);
Terms add_dot(Scope& scope, const Term& x);
Terms add_convolution(Scope& scope, const Term& x);
Terms add_sort(Scope& scope, const Term& x);

Terms add_broadcast(Scope& scope, const Term& x);
Terms add_reshape(Scope& scope, const Term& x);
Terms add_permutation(Scope& scope, const Term& x);
Terms add_slice(Scope& scope, const Term& x);
Terms add_pad(Scope& scope, const Term& x);
Terms add_concatenate(Scope& scope, const Term& x);
Terms add_dynamic_slice(Scope& scope, const Term& x);
Terms add_update(Scope& scope, const Term& x);
Terms add_gather(Scope& scope, const Term& x);
Terms add_scatter(Scope& scope, const Term& x);

/// An associative and commutative op for up to `count` elements of a type.
struct Combiner {
  Combiner(Dice& dice, ElementType element, int64_t count);

  ir::Region region(const Scope& scope) const;
  ir::Value identity(Scope& scope) const;

  ElementType element;
  ir::Opcode opcode;
  /// How many times larger than its inputs a result can be.
  int64_t growth = 1;
  int64_t input_bound;
};

}  // namespace ferrule::testing
