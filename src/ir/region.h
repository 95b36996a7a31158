// The container that tensor programs and host programs share. A dialect names its Opcode, Type and
// Attributes.
//
// A region is a plain value that refers to nothing outside itself, so it can be copied, compared and
// moved. Passes read one region and build another.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

namespace ferrule::ir {

/// A dense index into its region's values.
using Value = int32_t;
using Values = std::vector<Value>;

/// The user's source line, such as "model.py:12:8". Null where unknown.
using Location = std::shared_ptr<const std::string>;

template <typename Dialect>
class BasicRegion;

template <typename Dialect>
struct BasicOp {
  Dialect::Opcode opcode{};
  Values operands;
  Values results;
  Dialect::Attributes attributes;
  std::vector<BasicRegion<Dialect>> regions;
  Location location;

  Value result() const { return results.front(); }
};

template <typename Dialect>
class BasicRegion {
 public:
  using Op = BasicOp<Dialect>;
  using Type = Dialect::Type;

  Value add_parameter(Type type);
  /// Appends an op, giving it new results of these types. References to ops and types stay valid only
  /// until the next value is added.
  const Op& append(Op op, std::vector<Type> result_types);
  void set_results(Values results) { results_ = std::move(results); }

  const Values& parameters() const { return parameters_; }
  const std::vector<Op>& ops() const { return ops_; }
  const Values& results() const { return results_; }

  int value_count() const { return static_cast<int>(types_.size()); }
  const Type& type(Value value) const { return types_[value]; }
  std::vector<Type> types(const Values& values) const;
  /// The position in `ops()` of the op that makes a value, or -1 for a parameter.
  int position(Value value) const { return positions_[value]; }
  /// Null for a parameter.
  const Op* producer(Value value) const { return position(value) < 0 ? nullptr : &ops_[position(value)]; }
  /// Null unless the value is made by an op with this opcode.
  const Op* producer(Value value, Dialect::Opcode opcode) const;

  /// Gives up the ops, so that a pass can move their regions and attributes. Types stay readable.
  std::vector<Op> take_ops() { return std::move(ops_); }

 private:
  Value add_value(Type type, int position);

  Values parameters_;
  std::vector<Op> ops_;
  Values results_;
  std::vector<Type> types_;
  std::vector<int> positions_;
};

template <typename Dialect>
Value BasicRegion<Dialect>::add_value(Type type, int position) {
  types_.push_back(std::move(type));
  positions_.push_back(position);
  return value_count() - 1;
}

template <typename Dialect>
Value BasicRegion<Dialect>::add_parameter(Type type) {
  return parameters_.emplace_back(add_value(std::move(type), -1));
}

template <typename Dialect>
const BasicOp<Dialect>& BasicRegion<Dialect>::append(Op op, std::vector<Type> result_types) {
  op.results.clear();
  for (Type& type : result_types)
    op.results.push_back(add_value(std::move(type), static_cast<int>(ops_.size())));
  return ops_.emplace_back(std::move(op));
}

template <typename Dialect>
auto BasicRegion<Dialect>::types(const Values& values) const -> std::vector<Type> {
  std::vector<Type> result;
  result.reserve(values.size());
  for (Value value : values) result.push_back(type(value));
  return result;
}

template <typename Dialect>
const BasicOp<Dialect>* BasicRegion<Dialect>::producer(Value value, Dialect::Opcode opcode) const {
  const Op* op = producer(value);
  return op && op->opcode == opcode ? op : nullptr;
}

}  // namespace ferrule::ir
