// Whether a product is rounded before it is added is decided here, once, and written into the graph. Later
// passes and fusion may then compute an elementwise op twice, and both copies give the same bits.
#include <algorithm>
#include <unordered_set>

#include "base/hash.h"
#include "passes/passes.h"
#include "passes/query.h"
#include "passes/rewrite.h"

namespace ferrule::passes {
namespace {

using namespace ir;

/// What a value is made of, as far as a sum that it enters could cancel.
struct Makeup {
  /// A rounded product, perhaps moved, chosen or added to others.
  bool has_product = false;
  /// The same for a float that the loop around carries, which may be a sum of earlier trips' products.
  bool has_state = false;
  /// Whether it depends on such a float in any way.
  bool needs_state = false;
};

bool keeps_terms(Opcode opcode) {
  using enum Opcode;
  constexpr Opcode kKeeping[] = {Abs, Add, Clamp, Convert, Maximum, Minimum, Negate, Select, Subtract, TopK};
  const OpClass kind = class_of(opcode);
  return kind == OpClass::Movement || kind == OpClass::Combining || kind == OpClass::Control ||
         std::ranges::count(kKeeping, opcode) > 0;
}

bool is_product(const Op& op) { return op.opcode == Opcode::Multiply || op.opcode == Opcode::Fma; }

/// By value. Equal in two regions with the same parameters where equal ops make the values.
std::vector<uint64_t> hash_expressions(const Region& region) {
  std::vector<uint64_t> hashes(region.value_count());
  for (size_t i = 0; i < region.parameters().size(); ++i) hashes[region.parameters()[i]] = i;
  for (const Op& op : region.ops()) {
    // A sum, since the simplifier orders the operands of commutative ops by their places in the region.
    uint64_t operands = 0;
    for (const Value operand : op.operands) operands += hash_combine(hashes[operand], 1);
    uint64_t hash = hash_combine(hash_of(op.attributes) + static_cast<int>(op.opcode), operands);
    for (const Value result : op.results) hashes[result] = ++hash;
  }
  return hashes;
}

class Contractor {
 public:
  /// `any_product` is false where only those with the flag `contracts` may fuse.
  Contractor(Region source, bool any_product)
      : source_(std::move(source)),
        any_product_(any_product),
        uses_(count_uses(source_)),
        makeups_(source_.value_count()),
        is_fixed_(source_.value_count()) {}

  Region run() && {
    Successor next(source_);
    for (Op& op : ops_ = source_.take_ops()) {
      if (class_of(op.opcode) == OpClass::Control) contract_regions(op);
      describe_results(op);
      // Products are copied, since their users look back at them.
      if (op.opcode == Opcode::Multiply) {
        next.append(op);
      } else {
        std::optional<Op> fused = fuse(op);
        next.append(std::move(fused ? *fused : op));
      }
    }
    return std::move(next).finish();
  }

 private:
  void describe_results(const Op& op) {
    const auto multiplies = [&](const Region& region) { return any_op(region, is_product); };
    Makeup made{.has_product = is_product(op) || std::ranges::any_of(op.regions, multiplies)};
    for (const Value operand : op.operands) {
      const Makeup& part = makeups_[operand];
      const bool keeps = keeps_terms(op.opcode) && is_float(source_.type(operand).element);
      made.has_product |= keeps && part.has_product;
      made.has_state |= keeps && part.has_state;
      made.needs_state |= part.needs_state;
    }
    for (const Value result : op.results) makeups_[result] = made;
  }

  bool may_fuse(const Op& product, Value addend) const {
    if (uses_[product.result()] != 1 || is_fixed_[product.result()]) return false;
    if (product.attributes[attr::contracts]) return true;
    // Equal and opposite products must cancel, also where a loop adds up one in each trip.
    const Makeup& other = makeups_[addend];
    return any_product_ && !other.has_product && (!other.has_state || makeups_[product.result()].needs_state);
  }

  std::optional<Op> fuse(const Op& op) const {
    const bool subtracts = op.opcode == Opcode::Subtract;
    if (!subtracts && op.opcode != Opcode::Add) return std::nullopt;
    const ElementType element = source_.type(op.result()).element;
    if (element != ElementType::F32 && element != ElementType::F64) return std::nullopt;
    for (const int side : {0, 1}) {
      const int position = source_.position(op.operands[side]);
      const Value addend = op.operands[1 - side];
      if (position < 0 || ops_[position].opcode != Opcode::Multiply || !may_fuse(ops_[position], addend))
        continue;
      Op fused{Opcode::Fma, join(ops_[position].operands, {addend}), op.results, {}, {}, op.location};
      if (subtracts) fused.attributes.set(side == 0 ? attr::negates_addend : attr::negates_product, true);
      return fused;
    }
    return std::nullopt;
  }

  void contract_regions(Op& op) const {
    const bool is_loop = op.opcode == Opcode::While;
    for (size_t which = is_loop; which < op.regions.size(); ++which) {
      Contractor inner(std::move(op.regions[which]), any_product_);
      const Values& parameters = inner.source_.parameters();
      // The last parameters are the op's last operands.
      for (size_t back = 1; back <= std::min(parameters.size(), op.operands.size()); ++back) {
        const Value parameter = parameters.end()[-back];
        const bool is_carried = is_loop && parameters.size() - back < op.results.size();
        const bool is_state = is_carried && is_float(part_type(inner.source_.type(parameter).element));
        inner.makeups_[parameter] = is_carried ? Makeup{.has_state = is_state, .needs_state = is_state}
                                               : makeups_[op.operands.end()[-back]];
      }
      if (is_loop) inner.fix_products_of(op.regions[0]);
      op.regions[which] = std::move(inner).run();
    }
  }

  /// A loop's condition stays as it is, and so does all that the body repeats of it, which `share_conditions`
  /// must find equal.
  void fix_products_of(const Region& condition) {
    if (std::ranges::count(condition.ops(), Opcode::Multiply, &Op::opcode) == 0) return;
    const std::vector<uint64_t> listed = hash_expressions(condition);
    const std::unordered_set<uint64_t> in_condition(listed.begin(), listed.end());
    const std::vector<uint64_t> own = hash_expressions(source_);
    for (Value value = 0; value < source_.value_count(); ++value)
      is_fixed_[value] = in_condition.contains(own[value]);
  }

  Region source_;
  std::vector<Op> ops_;
  const bool any_product_;
  /// These three are by value.
  const std::vector<int> uses_;
  std::vector<Makeup> makeups_;
  std::vector<bool> is_fixed_;
};

}  // namespace

Region contract_products(Region region) { return Contractor(std::move(region), true).run(); }

Region contract_terms(Region region) { return Contractor(std::move(region), false).run(); }

}  // namespace ferrule::passes
