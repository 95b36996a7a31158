// Appends ops to a region, working out their result types.
#pragma once

#include <functional>

#include "ir/graph.h"

namespace ferrule::ir {

/// Shortcuts return their operand where the op would change nothing.
class Builder {
 public:
  explicit Builder(Region& region) : region_(region) {}
  virtual ~Builder() = default;

  Region& region() { return region_; }
  /// A copy, because adding an op invalidates references into the region.
  Type type(Value value) const { return region_.type(value); }
  /// New ops take this location.
  void set_location(Location location) { location_ = std::move(location); }
  const Location& location() const { return location_; }

  /// Every other method ends here, so a subclass can simplify ops as they are built.
  virtual Values append(Op op, std::vector<Type> result_types);
  Value add(Opcode opcode, Values operands, Type type, Attributes attributes = {});

  /// Copies a region's ops, with `arguments` for its parameters, and returns its results.
  Values inline_region(const Region& source, const Values& arguments);
  /// Applies a region over scalars to each element of arguments of one shape.
  Values map_region(const Region& source, const Values& arguments);

  Value constant(Tensor value);
  /// A constant that holds `value`, converted to the element type, everywhere.
  Value full(const Type& type, double value);
  /// The same, exact for all 64 bits of an integer type.
  Value full_integer(const Type& type, int64_t value);
  Value iota(Type type, int64_t dimension);

  /// Any elementwise op without attributes whose result type follows from its operands. Operands of
  /// rank 0 are broadcast to the shape of the others, here and in `compare` and `select`.
  Value apply(Opcode opcode, Values operands);
  /// A product of operands of one type that may be rounded together with the sum that it is a term of.
  Value product_term(Value a, Value b);
  Value compare(std::string_view direction, Value a, Value b, bool total_order = false);
  Value select(Value condition, Value on_true, Value on_false);
  Value convert(Value value, ElementType element);
  /// A Bitcast or a Repack.
  Value bitcast(Value value, ElementType element);

  Value broadcast(Value value, Dims result_dims, Dims dimensions = {});
  Value reshape(Value value, Dims dims);
  Value transpose(Value value, Dims permutation);
  Value reverse(Value value, Dims dimensions);
  Value slice(Value value, Dims starts, Dims sizes, Dims strides = {});
  Value slice_axis(Value value, int64_t axis, int64_t start, int64_t size);
  Value concatenate(Values values, int64_t dimension);
  Value pad(Value value, Value padding, Dims low, Dims high, Dims interior = {});
  Value dynamic_slice(Value value, const Values& starts, Dims sizes);
  Value dynamic_update_slice(Value value, Value update, const Values& starts);
  /// Every window of `window_dims` that fits.
  Value window(Value value, const Dims& window_dims, Dims strides, Dims dilations);

  Values reduce(const Values& inputs, const Values& inits, Dims dimensions, Region combiner);
  /// Reduces with one binary op.
  Value reduce(Opcode combiner, Value input, Value init, Dims dimensions);
  Value dot(Value lhs, Value rhs, Dims lhs_batch, Dims rhs_batch, Dims lhs_contracting, Dims rhs_contracting);
  Values custom_call(std::string_view target, Values operands, std::vector<Type> result_types,
                     Attributes config = {}, Dims aliases = {});

  /// Builds a region's ops from its parameters and returns its results.
  using Body = std::function<Values(Builder&, const Values& parameters)>;
  Region make_region(const std::vector<Type>& parameter_types, const Body& body) const;
  /// Runs `body` `count` times and returns the carried values. Its parameters are an i32 counter, the
  /// carried values and the invariants; it returns the next carried values.
  Values counted_loop(int64_t count, const Values& carried, const Values& invariants, const Body& body);

 private:
  Region& region_;
  Location location_;
};

}  // namespace ferrule::ir
