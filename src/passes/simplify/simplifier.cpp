#include "passes/simplify/simplifier.h"

#include <algorithm>

#include "base/hash.h"
#include "eval/evaluate.h"
#include "passes/passes.h"
#include "passes/query.h"

namespace ferrule::passes {
namespace {

using namespace ir;

/// Deeper than this, ops are appended as they are, which keeps each op's cost bounded.
constexpr int kMaxRuleDepth = 24;
/// Folding makes no constant larger than this, or than the largest that it reads.
constexpr int64_t kSmallConstant = 256;
/// In elements computed: by one op, and by one run of the pass.
constexpr int64_t kMaxFoldWork = 4096;
constexpr int64_t kFoldBudget = 1 << 18;

bool same_op(const Op& a, const Op& b);

bool same_region(const Region& a, const Region& b) {
  if (a.value_count() != b.value_count() || a.parameters() != b.parameters() || a.results() != b.results()) {
    return false;
  }
  for (Value value = 0; value < a.value_count(); ++value) {
    if (a.type(value) != b.type(value)) return false;
  }
  return std::ranges::equal(a.ops(), b.ops(), same_op);
}

bool same_op(const Op& a, const Op& b) {
  return a.opcode == b.opcode && a.operands == b.operands && a.attributes == b.attributes &&
         std::ranges::equal(a.regions, b.regions, same_region);
}

uint64_t hash_of_op(const Op& op, const Types& types) {
  uint64_t hash =
      hash_bytes(op.operands.data(), op.operands.size() * sizeof(Value), static_cast<int>(op.opcode));
  if (!types.empty()) hash = hash_combine(hash, hash_of(types[0]));
  for (const Region& region : op.regions) {
    for (const Op& inner : region.ops()) {
      hash = hash_combine(hash, hash_of(inner.attributes) + static_cast<int>(inner.opcode));
    }
  }
  return hash_combine(hash, hash_of(op.attributes));
}

/// Tokens order effects, so ops that make them are never merged.
bool may_merge(const Op& op, const Types& types) {
  return op.opcode != Opcode::Barrier && !has_effects(op) &&
         std::ranges::none_of(types, [](const Type& type) { return type.element == ElementType::Token; });
}

/// Whether a value is a constant, an iota, or a broadcast of a constant.
bool is_known(const Region& region, Value value) {
  const Op* op = region.producer(value);
  if (op && op->opcode == Opcode::Broadcast) op = region.producer(op->operands[0], Opcode::Constant);
  return op && class_of(op->opcode) == OpClass::Source;
}

Tensor known_value(const Region& region, Value value) {
  const Op& op = *region.producer(value);
  if (op.opcode == Opcode::Constant) return op.attributes[attr::value];
  eval::Tensors operands;
  for (Value operand : op.operands) operands.push_back(known_value(region, operand));
  return eval::evaluate(op, operands, {region.type(value)})[0];
}

bool is_foldable(const Op& op) {
  switch (op.opcode) {
    case Opcode::Broadcast: return false;
    case Opcode::Dot:
    case Opcode::Repack: return true;
    case Opcode::Reduce:
    case Opcode::Scatter: return is_scalar_region(op.regions[0]);
    default: return is_elementwise(op.opcode) || class_of(op.opcode) == OpClass::Movement;
  }
}

/// Whether the evaluator and generated code may give other bits.
bool is_approximate(const Op& op, ElementType element) {
  using enum Opcode;
  constexpr Opcode kFunctions[] = {Atan2, Cbrt,  Cos,  Cosh,     Digamma, Erf,   Exp, Exp2, Expm1, Lgamma,
                                   Log,   Log1p, Log2, Logistic, Power,   Rsqrt, Sin, Sinh, Tan,   Tanh};
  constexpr Opcode kIfComplex[] = {Abs, Divide, Sign, Sqrt};
  return (is_float(part_type(element)) && std::ranges::count(kFunctions, op.opcode) > 0) ||
         (is_complex(element) && std::ranges::count(kIfComplex, op.opcode) > 0);
}

Simplified simplify_constant(Simplifier& s, const Op& op, const Type& type) {
  const Tensor& tensor = op.attributes[attr::value];
  if (type.size() <= 1 || !tensor.is_splat()) return std::nullopt;
  return s.broadcast(s.constant(Tensor(type.with_dims({}), tensor.data())), type.dims);
}

/// Reads through transposes, where that keeps the order of the result's axes.
void absorb_transposes(Simplifier& s, Op& dot) {
  for (const int side : {0, 1}) {
    const std::optional<Op> transpose = s.made_by(dot.operands[side], Opcode::Transpose);
    if (!transpose) continue;
    const Dims& permutation = transpose->attributes[attr::permutation];
    const Key<Dims> batch_name = side == 0 ? attr::lhs_batch : attr::rhs_batch;
    const Key<Dims> contracting_name = side == 0 ? attr::lhs_contracting : attr::rhs_contracting;
    const Dims batch = dot.attributes[batch_name];
    const Dims contracting = dot.attributes[contracting_name];
    const Dims free = other_axes(permutation.size(), join(batch, contracting));
    if (!std::ranges::is_sorted(pick(permutation, free))) continue;
    dot.operands[side] = transpose->operands[0];
    dot.attributes.set(batch_name, pick(permutation, batch));
    dot.attributes.set(contracting_name, pick(permutation, contracting));
  }
}

/// A reduction of one input for each result is one step of its combiner.
Replacement simplify_reduce(Simplifier& s, const Op& op, const Types& types) {
  if (s.size(op.operands[0]) != types[0].size() || !is_scalar_region(op.regions[0])) return std::nullopt;
  const size_t count = types.size();
  Values arguments;
  for (size_t i = 0; i < count; ++i) arguments.push_back(s.broadcast(op.operands[count + i], types[i].dims));
  for (size_t i = 0; i < count; ++i) arguments.push_back(s.reshape(op.operands[i], types[i].dims));
  return s.map_region(op.regions[0], arguments);
}

Region simplify_region(Region source, SimplifyContext& context) {
  Region result;
  Simplifier s(result, context);
  Values parameters;
  for (Value parameter : source.parameters()) {
    const Type& type = source.type(parameter);
    parameters.push_back(s.add_parameter(type, ValueRange::of(type.element)));
  }
  result.set_results(s.run(std::move(source), parameters));
  return result;
}

Replacement one(Simplified value) { return value ? Replacement(Values{*value}) : std::nullopt; }

}  // namespace

SimplifyContext::SimplifyContext(const Options& options)
    : fold_budget(options.enabled(Optimisation::FoldConstants) ? kFoldBudget : 0),
      numerics(options.numerics) {}

Values Simplifier::append(Op op, Types types) {
  if (depth_ < kMaxRuleDepth) {
    ++depth_;
    Replacement replacement = apply_rules(op, types);
    --depth_;
    if (replacement) return std::move(*replacement);
  }
  return emit(std::move(op), std::move(types));
}

Replacement Simplifier::apply_rules(Op& op, const Types& types) {
  if (op.opcode == Opcode::Case) return simplify_case(*this, op, types);
  if (op.opcode == Opcode::Strips) return simplify_strips(*this, op, types);
  if (op.opcode == Opcode::While) return simplify_while(*this, op, types);
  if (class_of(op.opcode) == OpClass::Control || class_of(op.opcode) == OpClass::External)
    return std::nullopt;
  const Type& type = types[0];
  if (op.opcode == Opcode::Constant) return one(simplify_constant(*this, op, type));
  for (Region& region : op.regions) region = remove_dead_code(simplify_region(std::move(region), context_));

  // A splat is built from a broadcast or a reshape, so those must not turn into splats here.
  const bool builds_splats = op.opcode == Opcode::Broadcast || op.opcode == Opcode::Reshape;
  if (types.size() == 1 && !builds_splats && is_exact(type.element)) {
    const ValueRange range = infer_range(*this, op, 0, type);
    if (range.is_point()) return Values{full_integer(type, static_cast<int64_t>(range.low))};
  }

  Replacement replacement;
  switch (op.opcode) {
    case Opcode::Dot: absorb_transposes(*this, op); break;
    case Opcode::DynamicSlice: replacement = one(simplify_dynamic_slice(*this, op, type)); break;
    case Opcode::DynamicUpdateSlice: replacement = one(simplify_dynamic_update_slice(*this, op, type)); break;
    case Opcode::Gather: replacement = one(simplify_gather(*this, op, type)); break;
    case Opcode::Reduce: replacement = simplify_reduce(*this, op, types); break;
    case Opcode::Scatter: replacement = simplify_scatter(*this, op, types); break;
    default:
      if (class_of(op.opcode) == OpClass::Movement) replacement = one(simplify_movement(*this, op, type));
      if (!is_elementwise(op.opcode)) break;
      replacement = one(simplify_elementwise(*this, op, type));
      if (!replacement) replacement = one(apply_before_broadcast(*this, op, type));
  }
  return replacement ? replacement : fold(op, types);
}

Replacement Simplifier::fold(const Op& op, const Types& types) {
  if (!is_foldable(op) || (!context_.may_approximate && is_approximate(op, element(op.operands[0]))))
    return std::nullopt;
  int64_t largest_constant = kSmallConstant;
  int64_t work = types[0].size();
  for (Value operand : op.operands) {
    if (!is_known(region(), operand)) return std::nullopt;
    if (region().producer(operand, Opcode::Constant))
      largest_constant = std::max(largest_constant, size(operand));
    work = std::max(work, size(operand));
  }
  if (types[0].size() > largest_constant || work > kMaxFoldWork) return std::nullopt;
  if (op.opcode == Opcode::Dot) {
    work = types[0].size() * product(pick(dims(op.operands[0]), op.attributes[attr::lhs_contracting]));
  }
  if (work > std::min(kMaxFoldWork, context_.fold_budget)) return std::nullopt;
  if (work > 1) context_.fold_budget = std::max<int64_t>(context_.fold_budget - work, 1);

  eval::Tensors operands;
  for (Value operand : op.operands) operands.push_back(known_value(region(), operand));
  Values results;
  for (Tensor& tensor : eval::evaluate(op, operands, types)) results.push_back(constant(std::move(tensor)));
  return results;
}

Values Simplifier::emit(Op op, Types types) {
  if (may_merge(op, types)) {
    const uint64_t hash = hash_of_op(op, types);
    for (auto [entry, end] = known_ops_.equal_range(hash); entry != end; ++entry) {
      const Op& known = region().ops()[entry->second];
      const auto has_type = [&](Value value, const Type& type) { return region().type(value) == type; };
      if (same_op(known, op) && std::ranges::equal(known.results, types, has_type)) return known.results;
    }
    known_ops_.emplace(hash, static_cast<int>(region().ops().size()));
  }
  for (size_t i = 0; i < types.size(); ++i) facts_.push_back({infer_range(*this, op, i, types[i])});
  return Builder::append(std::move(op), std::move(types));
}

Values Simplifier::run(Region source, const Values& arguments) {
  const std::vector<int> uses = count_uses(source);
  // The ids of the first results, which `replay` does not pass on.
  Values first_results;
  for (const Op& op : source.ops()) first_results.push_back(op.results.empty() ? -1 : op.result());

  const int outer_depth = std::exchange(depth_, 0);
  size_t position = 0;
  Values results = replay(std::move(source), *this, arguments, [&](Op op, Types types) {
    Values values = append(std::move(op), std::move(types));
    for (size_t i = 0; i < values.size(); ++i) facts_[values[i]].uses += uses[first_results[position] + i];
    ++position;
    return values;
  });
  depth_ = outer_depth;
  return results;
}

Value Simplifier::add_parameter(const Type& type, ValueRange range) {
  facts_.push_back({range});
  return region().add_parameter(type);
}

std::optional<Op> Simplifier::made_by(Value value, Opcode opcode) {
  const Op* op = region().producer(value, opcode);
  return op ? std::optional(*op) : std::nullopt;
}

bool Simplifier::equals(Value value, double number) { return number_of(region(), value) == number; }

Region simplify(Region region, const Options& options) {
  SimplifyContext context(options);
  context.may_approximate = true;
  return simplify_region(std::move(region), context);
}

Region simplify_exactly(Region region, const Options& options) {
  SimplifyContext context(options);
  return simplify_region(std::move(region), context);
}

}  // namespace ferrule::passes
