// The graph IR: pure, statically shaped tensor ops in closed, single-block regions.
//
// A region is a plain value that refers to nothing outside itself, so it can be copied, compared and
// moved. Passes read one region and build another. There are no tuples. Ops with effects run in the order
// in which they stand; the others may be reordered, merged and removed.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "base/attributes.h"
#include "base/error.h"
#include "ir/opcode.h"

namespace ferrule::ir {

/// A dense index into its region's values.
using Value = int32_t;
using Values = std::vector<Value>;

/// The user's source line, such as "model.py:12:8". Null where unknown.
using Location = std::shared_ptr<const std::string>;

class Region;

struct Op {
  Opcode opcode{};
  Values operands;
  Values results;
  Attributes attributes;
  std::vector<Region> regions;
  Location location;

  Value result() const { return results.front(); }
};

class Region {
 public:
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
  const Op* producer(Value value, Opcode opcode) const;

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

struct Function {
  std::string name;
  Region body;
};

/// What the caller allows the program to do with the buffer of an argument.
struct Donation {
  int parameter = 0;
  /// The result that must take the buffer, or -1 where any result of its size may.
  int result = -1;
};

struct Module {
  std::string name;
  /// The first is the entry point.
  std::vector<Function> functions;
  std::vector<Donation> donations;
  /// For each result of the entry point, the kind of memory asked for; empty strings or an empty list
  /// mean the default.
  std::vector<std::string> result_memory_kinds;

  const Region& main() const { return functions.front().body; }
  /// Throws InvalidArgument where there is none.
  const Function& function(std::string_view function_name) const;
};

/// Whether the op, or any op inside it, does more than compute its results. A call counts as an effect.
bool has_effects(const Op& op);

/// For messages: the op's name, with " at FILE:LINE" where that is known.
std::string describe(const Op& op);

}  // namespace ferrule::ir
