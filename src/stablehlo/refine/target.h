// The refined program as it is built, and the rules that refine one op.
#pragma once

#include <unordered_map>

#include "base/size_step.h"
#include "stablehlo/import/source_op.h"
#include "stablehlo/write/tree_builder.h"

namespace ferrule::stablehlo {

/// Adds or replaces some attributes of an op, and removes others.
void set_attributes(syntax::Op& op, TreeBuilder& make, Entries entries,
                    std::initializer_list<std::string_view> removed = {});

/// Whether arrays of this type are small lists of integers, such as shapes are computed from.
bool is_foldable(const Type& type);

/// What is known of a value of the refined program.
struct Facts {
  /// Of a foldable constant.
  std::optional<Tensor> value;
  /// Its entry among the program's size steps.
  std::optional<int64_t> entry;
  /// An argument of the entry point whose value would help to make this one known.
  std::optional<size_t> awaits;
  /// The operands of the addition that makes it.
  std::optional<std::pair<syntax::Value, syntax::Value>> terms;
};

class RefinedProgram {
 public:
  RefinedProgram(std::string name, size_t input_size) : program(empty_program(std::move(name), input_size)) {}

  syntax::Program program;
  TreeBuilder make{program};
  SizeStepLog size_steps;

  syntax::Value add_value(const syntax::Type* type);
  const syntax::Type& type(syntax::Value value) const { return *program.value_types[value]; }
  /// The reference lasts until a value is added.
  Facts& facts(syntax::Value value) { return facts_[value]; }

  /// Appends an op with one result.
  syntax::Value emit(syntax::Region& region, std::string_view name, TreeValues operands,
                     const syntax::Type* type, Entries attributes = {});
  syntax::Value constant(syntax::Region& region, const Tensor& value);

 private:
  std::vector<Facts> facts_;
};

/// An op on its way into the refined program. Its operands are there already, with static types, and it has
/// no results yet. Nothing else about it is checked, so a rule checks whatever it relies on; the plugin does
/// the rest.
class PendingOp : public OpReader {
 public:
  PendingOp(syntax::Op& op, std::vector<const syntax::Type*> declared, RefinedProgram& target,
            syntax::Region& region, Budget& budget)
      : OpReader(op, op.location, budget),
        op(op),
        declared(std::move(declared)),
        target(target),
        region(region) {}

  syntax::Op& op;
  /// The types that the source gives its results.
  const std::vector<const syntax::Type*> declared;
  RefinedProgram& target;
  /// Where it will be appended.
  syntax::Region& region;

  syntax::Value operand(size_t position) const;
  const Dims& shape(size_t position) const { return target.type(operand(position)).dims; }
  /// The integers of a value that a shape depends on. Throws NeedsValue or Unimplemented where they are not
  /// known.
  Dims need(syntax::Value value) const;
  Dims need_operand(size_t position) const { return need(operand(position)); }

  /// An item of a list that should have it.
  int64_t at(const Dims& list, int64_t position) const;
  Dims pick(const Dims& list, const Dims& positions) const;
  /// Checks that a computed extent is one.
  int64_t extent(__int128_t value) const;
};

using Shapes = std::vector<Dims>;

/// Turns a dynamic op into its static form, and returns the shapes of the results where its operands gave
/// them. Any other op is left as it is.
std::optional<Shapes> make_static(PendingOp& step);

/// The shape of each result of an op that has a static form and no control flow.
Shapes infer_shapes(const PendingOp& step);

/// Whether `fold` can compute such an op.
bool can_fold(const PendingOp& step, const Type& result);
/// For an op whose operands are all known. Nothing where its result is not defined. Its arithmetic is
/// appended to `steps`.
std::optional<Tensor> fold(const PendingOp& step, const Type& result, std::vector<SizeStep>& steps);

}  // namespace ferrule::stablehlo
