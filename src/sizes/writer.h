// Writes the ops of a pattern at capacity.
#pragma once

#include "ir/builder.h"
#include "sizes/capacities.h"

namespace ferrule::sizes {

/// A value at capacity, with the extents of the part that matters.
struct Padded {
  ir::Value value = 0;
  /// They may be symbols.
  Dims dims;
};

/// What the writers of all regions share.
struct Writing {
  const Pattern& pattern;
  Capacities capacities;
  Device device = Device::Processor;
  /// Whether some op does the work of its whole capacity, whatever the sizes.
  bool has_full_work = false;
  const ir::Region* main = nullptr;
  /// Booleans of rank 0 in `main`, each true if the padding may have reached a result.
  ir::Values doubts;
};

/// Adds to one region. All arrays with a symbol for an axis have that symbol's capacity there.
class Writer : public ir::Builder {
 public:
  /// `shared` are the sizes and then the varying constants, as values of the region.
  Writer(ir::Region& region, Writing& writing, ir::Values shared)
      : Builder(region), writing_(writing), shared_(std::move(shared)) {}

  /// Writes the ops of a region of the pattern, and returns its results.
  ir::Values write(const ir::Region& source, const ir::Values& arguments);

  /// Whether the op is attention that stays one op, which stops at its number of keys by itself.
  static bool is_attention(const ir::Region& source, const ir::Op& op, Device device);

  Writing& writing() { return writing_; }
  Capacities& capacities() { return writing_.capacities; }
  Dims extents(ir::Value value) const { return type(value).dims; }

  /// An i32 of rank 0.
  ir::Value number(int64_t symbol_or_constant);
  /// Crops a value, or pads it with anything.
  ir::Value fit(ir::Value value, const Dims& dims);
  ir::Value fit(ir::Value value, int64_t axis, int64_t extent);
  /// Whether each element at capacity lies within the dims along all of these axes, one of which must vary.
  ir::Value inside(const Dims& dims, const Dims& axes);
  /// Replaces the padding along these axes. `fill` is a scalar or like the array. Multiplying by a mask would
  /// not do, since padding may hold NaN.
  ir::Value masked(const Padded& x, const Dims& axes, ir::Value fill);
  ir::Value zeroed(const Padded& x, const Dims& axes);
  /// The same array, for an op whose needs the compiler could not follow.
  ir::Value boxed(const Padded& x);
  /// `length` elements along an axis. Those beyond the array's end are anything.
  ir::Value stretch(ir::Value value, int64_t axis, ir::Value start, int64_t length);
  /// The first `length` elements along an axis, once `low` of `fill` stand before the array, `interior`
  /// between its elements, and any number after. `x` is masked already.
  ir::Value placed(ir::Value x, int64_t axis, ir::Value fill, int64_t low, int64_t interior, int64_t length);

 private:
  ir::Values write(const ir::Region& source, const ir::Op& op, const ir::Values& operands);
  ir::Values write_control(const ir::Region& source, const ir::Op& op, ir::Values operands);
  ir::Values write_attention(const ir::Region& source, const ir::Op& op, ir::Values operands);

  Writing& writing_;
  const ir::Values shared_;
};

/// An op of a pattern that involves a symbol.
struct VaryingOp {
  /// The op as it is, at capacity, with `operands` and `attributes` as they are now.
  ir::Values copy() const;
  [[noreturn]] void refuse() const;
  /// For the rare values that masks cannot handle: if any of these is true, the call's results are void.
  void doubt_if(ir::Value flags) const;
  const Dims& result_dims() const { return results[0].dims; }

  Writer& writer;
  const ir::Op& op;
  ir::Opcode opcode;
  Attributes attributes;
  std::vector<Padded> operands;
  std::vector<Type> results;
};

/// From an array at capacity that has its elements dense at its start to one that has them at its origin, and
/// back. The second gives a box of any shape.
ir::Value spread_out(Writer& writer, const Padded& dense);
ir::Value close_up(Writer& writer, const Padded& x);

/// By the op's class. The second also takes compound ops.
ir::Value write_movement(VaryingOp& op);
ir::Values write_combining(VaryingOp& op);

}  // namespace ferrule::sizes
