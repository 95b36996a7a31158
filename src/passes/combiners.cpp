#include "passes/combiners.h"

#include <algorithm>

#include "eval/evaluate.h"
#include "passes/passes.h"
#include "passes/query.h"
#include "passes/rewrite.h"

namespace ferrule::passes {
namespace {

using namespace ir;

/// Rebuilds a region with one scalar value for each element of each of its small arrays.
class Flattener {
 public:
  /// For each of several arrays, its elements.
  using Arrays = std::vector<Values>;

  explicit Flattener(Region& target) : b_(target) {}

  /// Nothing where an op has no scalar form.
  std::optional<Arrays> flatten(const Region& source, const Arrays& arguments) {
    Arrays elements(source.value_count());
    const auto elements_of = [&](const Values& values) {
      Arrays arrays;
      for (Value value : values) arrays.push_back(elements[value]);
      return arrays;
    };
    for (size_t i = 0; i < arguments.size(); ++i) elements[source.parameters()[i]] = arguments[i];
    for (const Op& op : source.ops()) {
      const auto too_large = [&](Value value) { return source.type(value).size() > kMaxElements; };
      if (std::ranges::any_of(op.results, too_large)) return std::nullopt;
      if (op.location) b_.set_location(op.location);
      std::optional<Arrays> results = flatten(source, op, elements_of(op.operands));
      if (!results) return std::nullopt;
      for (size_t i = 0; i < results->size(); ++i) elements[op.results[i]] = std::move((*results)[i]);
    }
    return elements_of(source.results());
  }

 private:
  static constexpr int64_t kMaxElements = 64;

  std::optional<Arrays> flatten(const Region& source, const Op& op, const Arrays& operands) {
    if (is_elementwise(op.opcode)) return Arrays{map(op, operands, source.type(op.result()))};
    switch (op.opcode) {
      case Opcode::Constant:
      case Opcode::Iota: return Arrays{split(eval::evaluate(op, {}, source.types(op.results))[0])};
      case Opcode::Broadcast:
      case Opcode::Concatenate:
      case Opcode::Pad:
      case Opcode::Reshape:
      case Opcode::Reverse:
      case Opcode::Slice:
      case Opcode::Transpose: return Arrays{move(source, op, operands)};
      case Opcode::Barrier: return operands;
      case Opcode::Case: return choose(op, operands);
      case Opcode::Reduce:
        if (source.type(op.result()).size() != 1) return std::nullopt;
        return fold(op.regions[0], operands);
      default: return std::nullopt;
    }
  }

  Values map(const Op& op, const Arrays& operands, const Type& type) {
    Values results;
    for (int64_t i = 0; i < type.size(); ++i) {
      Values scalars;
      for (const Values& operand : operands) scalars.push_back(operand[i]);
      results.push_back(b_.add(op.opcode, std::move(scalars), type.with_dims({}), op.attributes));
    }
    return results;
  }

  Values split(const Tensor& tensor) {
    const Type scalar = tensor.type().with_dims({});
    Values results;
    for (int64_t i = 0; i < tensor.type().size(); ++i) {
      results.push_back(b_.constant(Tensor(scalar, tensor.data() + i * scalar.bytes())));
    }
    return results;
  }

  /// Finds where elements go by running the op on their ids.
  static Values move(const Region& source, const Op& op, const Arrays& operands) {
    eval::Tensors ids;
    for (size_t i = 0; i < operands.size(); ++i) {
      ids.emplace_back(source.type(op.operands[i]).with_element(ElementType::I32), operands[i].data());
    }
    const Tensor moved =
        eval::evaluate(op, ids, {source.type(op.result()).with_element(ElementType::I32)})[0];
    Values results;
    for (int64_t i = 0; i < moved.type().size(); ++i) results.push_back(moved.integer(i));
    return results;
  }

  std::optional<Arrays> choose(const Op& op, const Arrays& operands) {
    const Value index = operands[0][0];
    const Arrays captures(operands.begin() + 1, operands.end());
    std::optional<Arrays> chosen = flatten(op.regions.back(), captures);
    for (size_t branch = 0; chosen && branch + 1 < op.regions.size(); ++branch) {
      const std::optional<Arrays> results = flatten(op.regions[branch], captures);
      if (!results) return std::nullopt;
      const Value taken = b_.compare("EQ", index, b_.full_integer(b_.type(index), branch));
      for (size_t i = 0; i < results->size(); ++i) {
        Values& elements = (*chosen)[i];
        for (size_t j = 0; j < elements.size(); ++j)
          elements[j] = b_.select(taken, (*results)[i][j], elements[j]);
      }
    }
    return chosen;
  }

  std::optional<Arrays> fold(const Region& combiner, const Arrays& operands) {
    const size_t count = operands.size() / 2;
    std::optional<Arrays> totals = Arrays(operands.begin() + count, operands.end());
    for (size_t position = 0; totals && position < operands[0].size(); ++position) {
      for (size_t i = 0; i < count; ++i) totals->push_back({operands[i][position]});
      totals = flatten(combiner, *totals);
    }
    return totals;
  }

  Builder b_;
};

void flatten(Region& region) {
  if (is_scalar_region(region)) return;
  Region flat;
  Flattener::Arrays arguments;
  for (Value parameter : region.parameters())
    arguments.push_back({flat.add_parameter(region.type(parameter))});
  const std::optional<Flattener::Arrays> arrays = Flattener(flat).flatten(region, arguments);
  if (!arrays) return;
  Values results;
  for (const Values& elements : *arrays) results.push_back(elements[0]);
  flat.set_results(std::move(results));
  region = remove_dead_code(std::move(flat));
}

/// Converts every operand that the op's last region combines to that region's types.
void promote_operands(Builder& b, Op& op) {
  const Types types = op.regions.back().types(op.regions.back().results());
  const size_t count = types.size();
  const size_t first = op.opcode == Opcode::SelectAndScatter ? 1 : 0;
  for (size_t i = 0; i < count; ++i) {
    for (const size_t operand : {first + i, op.operands.size() - count + i}) {
      op.operands[operand] = b.convert(op.operands[operand], types[i].element);
    }
  }
}

bool accumulates_narrow_floats(const Op& op, const Type& type) {
  if (op.opcode != Opcode::Reduce && op.opcode != Opcode::ReduceWindow) return false;
  const std::optional<Opcode> combiner = binary_combiner(op.regions[0]);
  return (combiner == Opcode::Add || combiner == Opcode::Multiply) && is_float(type.element) &&
         bit_width(type.element) < 32;
}

/// The combiner of JAX's argmax and argmin keeps its first argument wherever that is NaN, which finds the
/// first NaN only if the elements come in order. This lets the indices decide between two NaNs.
void order_nans_by_index(Region& combiner) {
  if (combiner.results().size() != 2) return;
  const Values pairs = combiner.parameters();
  const auto operands_of = [&](Value value, Opcode opcode) {
    const Op* op = combiner.producer(value, opcode);
    return op ? op->operands : Values{};
  };
  const auto compares = [&](Value value, std::string_view direction, const Values& operands) {
    return operands_of(value, Opcode::Compare) == operands &&
           combiner.producer(value)->attributes[attr::direction] == direction;
  };
  const Values choice = operands_of(combiner.results()[1], Opcode::Select);
  if (choice.empty() || choice[1] != pairs[1] || choice[2] != pairs[3]) return;
  const Values reasons = operands_of(choice[0], Opcode::Or);
  if (reasons.empty()) return;
  const Values wins = operands_of(reasons[0], Opcode::Or);
  const Values ties = operands_of(reasons[1], Opcode::And);
  if (wins.empty() || ties.empty() || !is_float(combiner.type(pairs[0]).element) ||
      !compares(wins[1], "NE", {pairs[0], pairs[0]}) || !compares(ties[1], "LT", {pairs[1], pairs[3]}))
    return;
  Builder b(combiner);
  const Value may_win = b.apply(Opcode::Or, {b.compare("EQ", pairs[2], pairs[2]), ties[1]});
  const Value index = b.select(b.apply(Opcode::And, {choice[0], may_win}), pairs[1], pairs[3]);
  combiner.set_results({combiner.results()[0], index});
  combiner = remove_dead_code(std::move(combiner));
}

Replacement normalise(Builder& b, Op& op, const Types& types) {
  if (class_of(op.opcode) != OpClass::Combining) return std::nullopt;
  for (Region& region : op.regions) flatten(region);
  if (op.opcode == Opcode::Sort) return std::nullopt;
  if (op.opcode == Opcode::Reduce) order_nans_by_index(op.regions[0]);
  if (!accumulates_narrow_floats(op, types[0])) {
    promote_operands(b, op);
    return std::nullopt;
  }
  const Type wide{ElementType::F32, {}};
  const Opcode combiner = op.regions[0].ops()[0].opcode;
  op.regions[0] = b.make_region(
      {wide, wide}, [&](Builder& inner, const Values& pair) { return Values{inner.apply(combiner, pair)}; });
  promote_operands(b, op);
  return Values{
      b.convert(b.append(std::move(op), {types[0].with_element(wide.element)})[0], types[0].element)};
}

}  // namespace

std::optional<Values> neutral_inits(Builder& b, const Region& combiner, const Values& inits) {
  eval::Tensors constants;
  for (Value init : inits) {
    if (const Tensor* constant = splat_of(b.region(), init)) constants.push_back(*constant);
  }
  const Type type = b.type(inits[0]);
  switch (binary_combiner(combiner).value_or(Opcode::Constant)) {
    case Opcode::Add: return Values{b.full(type, -0.0)};
    case Opcode::Xor: return Values{b.full(type, 0)};
    case Opcode::Multiply: return Values{b.full(type, 1)};
    case Opcode::And:
    case Opcode::Maximum:
    case Opcode::Minimum:
    case Opcode::Or: return inits;
    default: break;
  }
  if (constants.size() != inits.size() || !is_scalar_region(combiner)) return std::nullopt;
  eval::Tensors twice = constants;
  twice.insert(twice.end(), constants.begin(), constants.end());
  if (eval::evaluate(combiner, twice) != constants) return std::nullopt;
  return inits;
}

Region normalise_combiners(Region region) { return rewrite(std::move(region), normalise); }

}  // namespace ferrule::passes
