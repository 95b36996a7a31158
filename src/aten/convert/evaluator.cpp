#include "aten/convert/evaluator.h"

#include <algorithm>

#include "aten/convert/table.h"
#include "aten/convert/writes.h"
#include "aten/query.h"
#include "base/stack.h"

namespace ferrule::aten::converters {
namespace {

/// Loops of up to this many trips are unrolled, so that what they compute from sizes stays known.
constexpr int64_t kShortLoop = 8;

Items part(const Items& items, size_t first, size_t end = SIZE_MAX) {
  end = std::min(end, items.size());
  return {items.begin() + std::min(first, end), items.begin() + end};
}

Items joined(Items front, const Items& back) {
  front.insert(front.end(), back.begin(), back.end());
  return front;
}

/// Replaces the tensors and numbers among `items`, depth first.
Items map_leaves(const Items& items, const std::function<Item(const Item&)>& change) {
  Items result;
  for (const Item& item : items) {
    if (item.is_list()) {
      result.emplace_back(map_leaves(item.list(), change));
    } else {
      result.push_back(item.is_tensor() || item.is_number() ? change(item) : item);
    }
  }
  return result;
}

/// An item like `leaf` whose value is not known.
Item varying(const Item& leaf, Array array) { return leaf.is_tensor() ? Item(array) : Item::computed(array); }

/// Whether two values differ at most in their numbers and the elements of their tensors.
bool have_one_form(const Item& a, const Item& b) {
  if (a.kind() != b.kind()) return false;
  if (a.is_list()) return std::ranges::equal(a.list(), b.list(), have_one_form);
  if (a.is_tensor()) return a.tensor().type() == b.tensor().type();
  if (a.is_number()) return a.element() == b.element();
  return !a.is_text() || a.text() == b.text();
}

/// The values that stay as they are in the regions of a control op, and the arrays that pass them in.
class Captures {
 public:
  Captures(Frame& outer, const Op& op, const Items& items) {
    for (const Region& region : op.regions) {
      for (const int64_t index : weights_of(region)) weights_.insert(index);
    }
    for (const int64_t index : weights_) arrays_.push_back(outer.weights.at(index));
    items_ = map_leaves(items, [&](const Item& leaf) {
      if (leaf.is_number() && leaf.is_constant()) return leaf.peek();
      arrays_.push_back(leaf.array(outer.scope));
      return leaf;
    });
  }

  const Arrays& arrays() const { return arrays_; }

  /// The last of `parameters` stand for `arrays()`.
  Items enter(Frame& inner, const Arrays& parameters) const {
    auto next = parameters.end() - std::ssize(arrays_);
    for (const int64_t index : weights_) inner.weights[index] = *next++;
    // A number that has been read since still has its parameter.
    return map_leaves(items_, [&](const Item& leaf) {
      return leaf.is_number() && !leaf.has_array() ? leaf : leaf.with_array(*next++);
    });
  }

 private:
  std::set<int64_t> weights_;
  Items items_;
  Arrays arrays_;
};

Arrays arrays_of(ArrayScope& scope, const Items& items) {
  Arrays arrays;
  map_leaves(items, [&](const Item& leaf) {
    arrays.push_back(leaf.array(scope));
    return leaf;
  });
  return arrays;
}

/// Undoes `arrays_of`, with the first of other arrays.
Items with_arrays(const Items& items, const Arrays& arrays) {
  size_t next = 0;
  return map_leaves(items, [&](const Item& leaf) {
    const Array array = arrays.at(next++);
    return varying(leaf, array.with_strides(array.strides()));
  });
}

using Step = std::function<Items(Frame&, const Items& carried, const Items& invariants)>;

/// `condition` returns one item.
Items carry(Frame& frame, const Op& op, const Items& carried, const Items& invariants, const Step& condition,
            const Step& body) {
  const Captures captures(frame, op, invariants);
  const auto run = [&](const Step& step, ArrayScope& scope, const Arrays& parameters) {
    Frame inner{scope};
    const Items captured = captures.enter(inner, parameters);
    return step(inner, with_arrays(carried, parameters), captured);
  };
  const Declined self = frame.scope.ledger().current;
  const Arrays results = while_loop(
      frame.scope, arrays_of(frame.scope, carried), captures.arrays(),
      [&](ArrayScope& scope, const Arrays& parameters) {
        return truth_of(scope, run(condition, scope, parameters).at(0)).array(scope);
      },
      [&](ArrayScope& scope, const Arrays& parameters) {
        const Items next = run(body, scope, parameters);
        scope.ledger().current = self;
        require(have_one_form(next, carried), "a carried value changes its type or shape");
        return arrays_of(scope, next);
      });
  return with_arrays(carried, results);
}

/// Tracing turns `reshape` into `view` where the strides that it predicts allow one. The real ones may not.
bool is_traced_view(const Region& region, const Op& op) {
  const std::string& name = op.attributes.name;
  return (name == "aten::view" || name == "aten::_unsafe_view") && op.results.size() == 1 &&
         region.type(op.results[0]).dims;
}

std::string_view name_of(const Op& op) {
  switch (op.opcode) {
    case aten::Opcode::Constant: return "prim::Constant";
    case aten::Opcode::Undef: return "prim::Uninitialized";
    case aten::Opcode::Weight: return "prim::GetAttr";
    case aten::Opcode::Call: return op.attributes.name;
    case aten::Opcode::MakeList: return "prim::ListConstruct";
    case aten::Opcode::MakeTuple: return "prim::TupleConstruct";
    case aten::Opcode::MakeDict: return "prim::DictConstruct";
    case aten::Opcode::Unpack: return "prim::ListUnpack";
    case aten::Opcode::If: return "prim::If";
    case aten::Opcode::Loop: return "prim::Loop";
    case aten::Opcode::While: return "while_loop";
    case aten::Opcode::Raise: return "prim::RaiseException";
    case aten::Opcode::Segment: return "segment";
  }
  return {};
}

}  // namespace

Item item_of(const Literal& literal) {
  if (const auto* flag = std::get_if<bool>(&literal.value)) return *flag;
  if (const auto* integer = std::get_if<int64_t>(&literal.value)) return *integer;
  if (const auto* real = std::get_if<double>(&literal.value)) return *real;
  if (const auto* text = std::get_if<std::string>(&literal.value)) return *text;
  if (const auto* list = std::get_if<Literal::List>(&literal.value)) {
    Items items;
    for (const Literal& member : *list) items.push_back(item_of(member));
    return items;
  }
  require(std::holds_alternative<std::monostate>(literal.value), "complex numbers are not supported");
  return {};
}

Item truth_of(ArrayScope& scope, const Item& condition) {
  const Item number = condition.unboxed();
  if (number.is_constant()) return number.flag();
  const Array truth = number.array(scope, Bool);
  return number.has_value() ? Item(number.peek().flag()).as_function_of(truth, {number})
                            : Item::computed(truth);
}

std::optional<Items> Evaluator::evaluate(Frame& frame, const Region& region, const Items& arguments) {
  check_stack();
  if (!visited_.insert(&region).second) repeats_left_ -= std::ssize(region.ops()) + 1;
  require(repeats_left_ >= 0, "it would have to be unrolled too far");
  if (arguments.size() != region.parameters().size())
    decline("expected ", region.parameters().size(), " arguments, found ", arguments.size());
  Items values(region.value_count());
  Items operands;
  const auto look_up = [&](const Values& names) -> const Items& {
    operands.clear();
    for (const Value name : names) operands.push_back(values[name]);
    return operands;
  };
  for (size_t i = 0; i < arguments.size(); ++i) values[region.parameters()[i]] = arguments[i];
  Declined& current = frame.scope.ledger().current;
  const std::vector<bool> is_write_step = find_write_steps(region);
  for (const Op& op : region.ops()) {
    current.op = name_of(op);
    // Most ops are these, and each unseen shape comes this way.
    if (op.opcode == aten::Opcode::Constant && op.results.size() == 1) {
      values[op.result()] = item_of(op.attributes.literal);
      continue;
    }
    current.location = op.location;
    frame.scope.builder().set_location(op.location);
    look_up(op.operands);
    std::optional<Items> results =
        op.opcode == aten::Opcode::Call
            ? call(frame.scope, region, op, operands, is_write_step[&op - region.ops().data()])
            : evaluate(frame, op, operands);
    if (!results) return std::nullopt;
    if (results->size() != op.results.size())
      decline("expected ", op.results.size(), " results, found ", results->size());
    for (size_t i = 0; i < results->size(); ++i) values[op.results[i]] = std::move((*results)[i]);
  }
  return look_up(region.results());
}

Items Evaluator::evaluate_returning(Frame& frame, const Region& region, const Items& arguments) {
  std::optional<Items> results = evaluate(frame, region, arguments);
  require(results.has_value(), "it always raises");
  return std::move(*results);
}

Items Evaluator::call(ArrayScope& scope, const Region& region, const Op& op, const Items& operands,
                      bool is_write_step) {
  const OperatorInfo* info = find_operator(op.attributes.name);
  const auto convert = [&](const aten::Attributes& attributes) {
    return is_write_step || (info && info->is_free) ? convert_call(scope, attributes, operands)
                                                    : calls_.convert(scope, attributes, operands);
  };
  const Item result = is_traced_view(region, op) ? convert({"aten::reshape"}) : convert(op.attributes);
  return op.results.size() > 1 ? result.list() : Items(op.results.size(), result);
}

std::optional<Items> Evaluator::evaluate(Frame& frame, const Op& op, const Items& operands) {
  switch (op.opcode) {
    case aten::Opcode::Constant: return Items(1, item_of(op.attributes.literal));
    case aten::Opcode::Undef: return Items(1, Item(Item::Kind::Undefined));
    case aten::Opcode::Weight: return Items(1, frame.weights.at(op.attributes.index));
    case aten::Opcode::Call: break;
    case aten::Opcode::MakeList:
    case aten::Opcode::MakeTuple: return Items(1, Item(operands));
    case aten::Opcode::MakeDict: decline("dicts are not supported");
    case aten::Opcode::Unpack: return operands.at(0).list();
    case aten::Opcode::If: return conditional(frame, op, operands);
    case aten::Opcode::Loop: return loop(frame, op, operands);
    case aten::Opcode::While: return build_while(frame, op, operands);
    case aten::Opcode::Raise:
      frame.scope.check(frame.scope.full(Bool, {}, 0),
                        operands.at(0).is_text() ? operands[0].text() : "it raises");
      return std::nullopt;
    case aten::Opcode::Segment: return evaluate(frame, op.regions.at(0), operands);
  }
  return std::nullopt;
}

std::optional<Items> Evaluator::conditional(Frame& frame, const Op& op, const Items& operands) {
  const Item condition = truth_of(frame.scope, operands.at(0));
  const Items captures = part(operands, 1);
  if (!condition.is_constant()) {
    try {
      return build_case(frame, op, condition.array(frame.scope), captures);
    } catch (const Error& error) {
      if (error.code() == Code::Internal || !condition.has_value()) throw;
    }
  }
  return evaluate(frame, op.regions.at(condition.flag() ? 0 : 1), captures);
}

std::optional<Items> Evaluator::build_case(Frame& frame, const Op& op, Array condition,
                                           const Items& captures) {
  Ledger& ledger = frame.scope.ledger();
  const Declined self = ledger.current;
  const Captures captured(frame, op, captures);
  ArrayScope scopes[] = {ArrayScope(ledger), ArrayScope(ledger)};
  std::optional<Items> returned[2];
  for (int side = 0; side < 2; ++side) {
    Arrays parameters;
    for (const Array array : captured.arrays()) parameters.push_back(scopes[side].parameter_like(array));
    Frame inner{scopes[side]};
    returned[side] = evaluate(inner, op.regions.at(side), captured.enter(inner, parameters));
  }
  ledger.current = self;

  // What the branches agree on stays known. The rest passes through the op's results.
  Arrays outputs[2];
  const Item undefined(Item::Kind::Undefined);
  Items merged;
  for (size_t i = 0; i < op.results.size(); ++i) {
    const Item sides[] = {returned[0] ? returned[0]->at(i) : undefined,
                          returned[1] ? returned[1]->at(i) : undefined};
    const int lead = sides[0].kind() == Item::Kind::Undefined ? 1 : 0;
    const bool is_alone = sides[1 - lead].kind() == Item::Kind::Undefined;
    require(is_alone || have_one_form(sides[0], sides[1]), "its branches give different types or shapes");
    Items others;
    map_leaves({sides[1 - lead]}, [&](const Item& leaf) { return others.emplace_back(leaf); });
    size_t next = 0;
    merged.push_back(map_leaves({sides[lead]}, [&](const Item& leaf) {
      const Item& other = is_alone ? leaf : others[next++];
      if (leaf.is_number() && leaf.is_constant() && other.is_constant() &&
          (is_alone || (leaf.element() != F64 && leaf.integer() == other.integer()))) {
        return leaf.peek();
      }
      const Array array = leaf.array(scopes[lead]);
      ArrayScope& scope = scopes[1 - lead];
      outputs[lead].push_back(array);
      outputs[1 - lead].push_back(is_alone ? scope.full(array.element(), array.dims(), 0)
                                           : other.array(scope));
      return varying(leaf, array);
    })[0]);
  }
  const bool may_fail = scopes[0].status() || scopes[1].status();
  ir::Op branch{Opcode::Case};
  for (const int side : {1, 0}) {
    ArrayScope& scope = scopes[side];
    if (may_fail) outputs[side].push_back(scope.status() ? scope.status() : scope.integer(I32, 0));
    branch.regions.push_back(scope.finish(outputs[side]));
  }
  std::vector<Type> types;
  for (const Array output : outputs[0]) types.push_back(output.type());
  Arrays operands = captured.arrays();
  operands.insert(operands.begin(), cast(condition, I32));
  const Arrays results = types.empty() ? Arrays{} : frame.scope.append(std::move(branch), operands, types);
  if (may_fail) frame.scope.merge_status(results.back());
  if (!returned[0] && !returned[1]) return std::nullopt;
  size_t next = 0;
  return map_leaves(merged, [&](const Item& leaf) {
    if (leaf.is_number()) return leaf.has_array() ? Item::computed(results[next++]) : leaf;
    return Item(results[next++].with_strides(leaf.tensor().strides()));
  });
}

std::optional<Items> Evaluator::loop(Frame& frame, const Op& op, const Items& operands) {
  const Item& trips = operands.at(0);
  const bool is_short = trips.is_constant() && trips.integer() <= kShortLoop;
  const Declined self = frame.scope.ledger().current;
  try {
    if (is_short) return unroll(frame, op, operands);
    return build_loop(frame, op, operands);
  } catch (const Error& error) {
    if (error.code() == Code::Internal || !trips.has_value() || !operands.at(1).has_value()) throw;
  }
  frame.scope.ledger().current = self;
  if (is_short) return build_loop(frame, op, operands);
  return unroll(frame, op, operands);
}

std::optional<Items> Evaluator::unroll(Frame& frame, const Op& op, const Items& operands) {
  const Items invariants = part(operands, 2 + op.results.size());
  const Declined self = frame.scope.ledger().current;
  // The condition, then the carried values.
  std::optional<Items> state = part(operands, 1, 2 + op.results.size());
  for (int64_t trip = 0; state && trip < operands[0].integer() && state->at(0).flag(); ++trip) {
    state->front() = trip;
    state = evaluate(frame, op.regions.at(0), joined(*state, invariants));
    frame.scope.ledger().current = self;
  }
  if (state) state = part(*state, 1);
  return state;
}

Items Evaluator::build_loop(Frame& frame, const Op& op, const Items& operands) {
  const size_t end = 2 + op.results.size();
  // A plain `for` gets a condition on its counter alone, which back ends know as a counted loop.
  bool is_counted = false;
  const Items results = carry(
      frame, op, joined({0}, part(operands, 1, end)), joined({operands[0]}, part(operands, end)),
      [&](Frame& inner, const Items& carried, const Items& invariants) {
        const Array more = carried[0].array(inner.scope) < invariants[0].array(inner.scope);
        return Items(1, is_counted ? more : more & carried[1].array(inner.scope));
      },
      [&](Frame& inner, const Items& carried, const Items& invariants) {
        const Items arguments = joined(joined({carried[0]}, part(carried, 2)), part(invariants, 1));
        const Items next = evaluate_returning(inner, op.regions.at(0), arguments);
        is_counted = operands[1].is(1) && next.at(0).is(1);
        return joined({Item::computed(carried[0].array(inner.scope) + 1)}, next);
      });
  return part(results, 2);
}

Items Evaluator::build_while(Frame& frame, const Op& op, const Items& operands) {
  const auto step = [&](int index) {
    return [&, index](Frame& inner, const Items& carried, const Items& invariants) {
      return evaluate_returning(inner, op.regions.at(index), joined(carried, invariants));
    };
  };
  return carry(frame, op, part(operands, 0, op.results.size()), part(operands, op.results.size()), step(0),
               step(1));
}

}  // namespace ferrule::aten::converters
