// A builder that simplifies each op as it is appended. What a rule builds is simplified in turn.
#pragma once

#include <optional>
#include <unordered_map>

#include "base/options.h"
#include "passes/induction.h"
#include "passes/rewrite.h"

namespace ferrule::passes {

/// Such values never round, and have ranges.
inline bool is_exact(ElementType element) { return is_integer(element) || element == ElementType::Bool; }

/// What the simplifiers of a region and of those inside it share.
struct SimplifyContext {
  explicit SimplifyContext(const Options& options);

  /// How many more elements constant folding may compute.
  int64_t fold_budget;
  Numerics numerics;
  /// Whether a function that is not correctly rounded may be computed in another way.
  bool may_approximate = false;
};

class Simplifier : public ir::Builder {
 public:
  Simplifier(ir::Region& region, SimplifyContext& context) : Builder(region), context_(context) {}

  ir::Values append(ir::Op op, Types types) override;
  /// Appends an op as it is, unless an equal one is there already.
  ir::Values emit(ir::Op op, Types types);
  /// Appends the ops of `source`, with `arguments` for its parameters, and returns its results.
  ir::Values run(ir::Region source, const ir::Values& arguments);
  ir::Value add_parameter(const Type& type, ValueRange range);

  SimplifyContext& context() { return context_; }
  Dims dims(ir::Value value) { return region().type(value).dims; }
  ElementType element(ir::Value value) { return region().type(value).element; }
  int64_t size(ir::Value value) { return region().type(value).size(); }

  /// The op that makes a value, if it has this opcode. A copy, because building invalidates references.
  std::optional<ir::Op> made_by(ir::Value value, ir::Opcode opcode);
  /// For values of integer and bool types.
  ValueRange range(ir::Value value) const { return facts_[value].range; }
  /// Takes every element of a bool array to have this value, in all that is built from now on.
  void assume(ir::Value value, bool truth) { facts_[value].range = {truth, truth}; }
  /// Whether every element is known to equal this number.
  bool equals(ir::Value value, double number);
  /// An estimate, from the program before it was simplified: good for judging gain, not legality.
  bool used_once(ir::Value value) const { return facts_[value].uses <= 1; }

 private:
  struct Facts {
    ValueRange range;
    int uses = 0;
  };

  Replacement apply_rules(ir::Op& op, const Types& types);
  Replacement fold(const ir::Op& op, const Types& types);

  SimplifyContext& context_;
  std::vector<Facts> facts_;
  /// From the hash of an op to its position.
  std::unordered_multimap<uint64_t, int> known_ops_;
  /// How many rules are running, one inside another.
  int depth_ = 0;
};

/// The rules, by kind of op. Each returns what replaces the op, or nothing; it may then have changed the op.
using Simplified = std::optional<ir::Value>;
Simplified simplify_elementwise(Simplifier& s, ir::Op& op, const Type& type);
Simplified simplify_movement(Simplifier& s, ir::Op& op, const Type& type);
Simplified simplify_dynamic_slice(Simplifier& s, ir::Op& op, const Type& type);
Simplified simplify_dynamic_update_slice(Simplifier& s, ir::Op& op, const Type& type);
Simplified simplify_gather(Simplifier& s, const ir::Op& op, const Type& type);
Replacement simplify_scatter(Simplifier& s, const ir::Op& op, const Types& types);
Replacement simplify_case(Simplifier& s, ir::Op& op, const Types& types);
Replacement simplify_strips(Simplifier& s, ir::Op& op, const Types& types);
Replacement simplify_while(Simplifier& s, ir::Op& op, const Types& types);

/// Whether `updated` is `original` after a few updates of pieces.
bool is_update_of(Simplifier& s, ir::Value updated, ir::Value original);
/// Turns a choice between an array and an update of it into an update, which can run in place.
Simplified select_update(Simplifier& s, ir::Value condition, ir::Value on_true, ir::Value on_false);

/// Does an elementwise op before the broadcasts of its operands, on fewer elements.
Simplified apply_before_broadcast(Simplifier& s, const ir::Op& op, const Type& type);

/// The range of one of an op's results, from those of its operands.
ValueRange infer_range(Simplifier& s, const ir::Op& op, size_t result, const Type& type);

}  // namespace ferrule::passes
