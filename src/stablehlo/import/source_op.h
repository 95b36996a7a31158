// What the rule for one op works with.
#pragma once

#include <span>

#include "ir/builder.h"
#include "stablehlo/bounds.h"
#include "stablehlo/syntax.h"

namespace ferrule::stablehlo {

class Devices;

/// Reads the attributes of an op. Whatever is missing or malformed throws an error that names the op.
class OpReader {
 public:
  /// `location` stands in where the op has none.
  OpReader(const syntax::Op& op, const ir::Location& location, Budget& budget)
      : op_(op), location_(op.location ? op.location : location), budget_(budget) {}

  const syntax::Op& syntax() const { return op_; }
  std::string_view name() const { return op_.name; }
  const ir::Location& location() const { return location_; }

  template <typename... Parts>
  void require(bool holds, const Parts&... message) const {
    if (!holds) fail(Code::InvalidArgument, describe(), ": ", message...);
  }
  template <typename... Parts>
  [[noreturn]] void unsupported(const Parts&... message) const {
    fail(Code::Unimplemented, describe(), ": ", message...);
  }

  /// Puts the op's name and place in front of an Error that `work` throws without them.
  template <typename Work>
  auto naming_op(const Work& work) const {
    try {
      return work();
    } catch (const Error& error) {
      const std::string name = describe();
      if (std::string_view(error.what()).starts_with(name)) throw;
      fail(error.code(), name, ": ", error.what());
    }
  }

  const syntax::Attribute* find(std::string_view attribute) const { return op_.find(attribute); }
  int64_t integer(std::string_view attribute) const;
  int64_t integer_or(std::string_view attribute, int64_t otherwise) const;
  /// False where absent.
  bool flag(std::string_view attribute) const;
  double real(std::string_view attribute) const;
  std::string text(std::string_view attribute) const;
  std::string text_or(std::string_view attribute, std::string_view otherwise) const;
  /// Integers of any shape, flattened. Empty where absent.
  Dims dims(std::string_view attribute) const;
  /// `count` copies of `fill` where absent or empty.
  Dims dims_or(std::string_view attribute, size_t count, int64_t fill) const;
  /// Empty where absent.
  std::span<const syntax::Entry> array(std::string_view attribute) const;
  /// Keeps the type of each number, as a tensor. Leaves out what has no such form, as types have not.
  Attributes dictionary(std::string_view attribute) const;

  // The same for values within attributes. They may be null; `what` names them in messages.
  int64_t to_integer(const syntax::Attribute* value, std::string_view what) const;
  std::string to_text(const syntax::Attribute* value, std::string_view what) const;
  Dims to_dims(const syntax::Attribute* value, std::string_view what) const;

  /// Appends the tensors and tokens that a type consists of.
  void flatten(const syntax::Type& type, std::vector<Type>& leaves, int depth = 0) const;
  /// Where a member, named by its position in each tuple on the way, starts among the leaves of a type.
  size_t leaf_offset(const syntax::Type& type, std::span<const int64_t> path) const;

 private:
  std::string describe() const;
  Tensor expand(const syntax::Attribute& numbers) const;
  std::optional<Attributes::Value> convert(const syntax::Attribute& value, int depth) const;

  const syntax::Op& op_;
  const ir::Location& location_;
  Budget& budget_;
};

/// An op whose operands, result types and regions are already in the graph's terms, with tuples flattened.
/// Nothing about it is checked yet, so a rule checks whatever it relies on; the verifier does the rest.
class SourceOp : public OpReader {
 public:
  SourceOp(const OpReader& reader, const syntax::Program& program, Devices& devices, ir::Builder& builder)
      : OpReader(reader), program(program), devices(devices), builder(builder) {}

  const syntax::Program& program;
  Devices& devices;
  ir::Builder& builder;
  ir::Values operands;
  std::vector<Type> result_types;
  std::vector<ir::Region> regions;

  void require_operands(size_t count) const;
  ir::Value operand(size_t position) const;
  Type operand_type(size_t position) const { return builder.type(operand(position)); }
  const Type& result_type() const;
  /// The integers of an operand that must be a constant.
  Dims constant_operand(size_t position) const;

  /// Adds one op with these operands, result types and regions.
  ir::Values emit(ir::Opcode opcode, Attributes attributes = {});
};

/// Builds the graph ops for a source op, and returns its results.
using ImportRule = ir::Values (*)(SourceOp& op);

/// For an op without attributes.
template <ir::Opcode opcode>
ir::Values plain(SourceOp& op) {
  return op.emit(opcode);
}

struct NamedRule {
  std::string_view name;
  ImportRule rule;
};

/// Ops that have a counterpart in the graph.
std::span<const NamedRule> tensor_rules();
/// Ops that become several: batch normalisation, and legacy and dynamic forms.
std::span<const NamedRule> expansion_rules();
/// Those ops of CHLO that take few graph ops. JAX expands CHLO itself, so they come from text alone.
std::span<const NamedRule> chlo_rules();
/// Ops that reach beyond the computation: custom calls and host transfers.
std::span<const NamedRule> external_rules();
/// Collectives and the ids of devices.
std::span<const NamedRule> collective_rules();

// Rules that others build on.
ir::Values import_gather(SourceOp& op, Dims slice_sizes);
ir::Values import_convolution(SourceOp& op, const Dims& padding);
/// An op of StableHLO's `check` dialect becomes a custom call of its name, as in that project's test data.
ir::Values import_check(SourceOp& op);

/// Inserts the entries in order, since any other takes quadratic time.
Attributes to_attributes(std::vector<NamedAttribute> entries);

/// Builds the value of a `constant`, without expanding one that is the same everywhere.
ir::Value build_constant(const OpReader& op, ir::Builder& builder);

}  // namespace ferrule::stablehlo
