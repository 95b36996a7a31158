#include "sizes/pattern.h"

#include <algorithm>
#include <map>
#include <set>
#include <unordered_map>

#include "base/stack.h"

namespace ferrule::sizes {
namespace {

using namespace ir;

/// Whether an attribute holds extents or offsets.
bool may_vary(Opcode opcode, std::string_view name) {
  const bool is_padding = name == attr::low.name || name == attr::high.name;
  switch (opcode) {
    case Opcode::Convolution:
    case Opcode::Pad: return is_padding;
    case Opcode::Gather: return name == attr::slice_sizes.name;
    case Opcode::ReduceWindow: return is_padding || name == attr::window_dimensions.name;
    case Opcode::Slice: return name == attr::starts.name;
    default: return false;
  }
}

/// One item from each sample.
template <typename T>
using Each = std::vector<const T*>;

template <typename T, typename Part>
auto parts(const Each<T>& wholes, const Part& part) {
  Each<std::remove_cvref_t<std::invoke_result_t<Part, const T&>>> result;
  for (const T* whole : wholes) result.push_back(&std::invoke(part, *whole));
  return result;
}

template <typename T, typename Part>
bool agree(const Each<T>& wholes, const Part& part) {
  return std::ranges::all_of(
      wholes, [&](const T* whole) { return std::invoke(part, *whole) == std::invoke(part, *wholes[0]); });
}

class Unifier {
 public:
  explicit Unifier(Each<Module> samples) : samples_(std::move(samples)) {}

  Pattern run() && {
    pattern_.sample_count = samples_.size();
    const Module& first = *samples_[0];
    require_same(agree(samples_, &Module::stable_parameters) && agree(samples_, &Module::is_eager));
    pattern_.module = {.name = first.name,
                       .functions = {{"main"}},
                       .stable_parameters = first.stable_parameters,
                       .is_eager = first.is_eager};
    Region main = unify(parts(samples_, &Module::main));
    pattern_.module.functions[0].body = std::move(main);
    return std::move(pattern_);
  }

 private:
  void require_same(bool holds) const {
    if (holds) return;
    fail(Code::Unimplemented, "its operations depend on the sizes", location_ ? " at " + *location_ : "");
  }

  /// Calls that share a function at some sizes may not at others, so only the bodies count.
  std::string unify_callees(const Each<Op>& calls) {
    Each<Region> bodies;
    for (size_t i = 0; i < calls.size(); ++i)
      bodies.push_back(&samples_[i]->function(calls[i]->attributes[attr::callee]).body);
    if (const auto known = callees_.find(bodies); known != callees_.end() && !is_in_combiner_)
      return known->second;
    Region body = unify(bodies);
    const std::string name = cat('f', pattern_.module.functions.size());
    pattern_.module.functions.push_back({name, std::move(body)});
    return callees_[bodies] = name;
  }

  Dims unify(const Each<Dims>& lists) {
    require_same(agree(lists, [](const Dims& list) { return list.size(); }));
    Dims result = *lists[0];
    for (size_t i = 0; i < result.size(); ++i) {
      if (agree(lists, [&](const Dims& list) { return list[i]; })) continue;
      require_same(!is_in_combiner_);
      Dims values;
      for (const Dims* list : lists) values.push_back((*list)[i]);
      const auto [entry, added] = symbols_.try_emplace(values, symbol_at(symbols_.size()));
      if (added) pattern_.symbols.push_back(values);
      result[i] = entry->second;
    }
    return result;
  }

  Type unify(const Each<Region>& regions, Value value) {
    const auto types = parts(regions, [&](const Region& region) -> auto& { return region.type(value); });
    require_same(agree(types, &Type::element));
    return {types[0]->element, unify(parts(types, &Type::dims))};
  }

  Attributes unify_constants(const Each<Op>& ops, const Type& type) {
    if (agree(ops, &Op::attributes)) return ops[0]->attributes;
    require_same(!is_in_combiner_);
    std::vector<Tensor> values;
    for (const Op* op : ops) values.push_back(op->attributes[attr::value]);
    const int64_t position = std::ranges::find(constants_, values) - constants_.begin();
    if (position == std::ssize(constants_)) {
      constants_.push_back(std::move(values));
      pattern_.constants.push_back(type);
    }
    return {{kVaryingConstant, position}};
  }

  Attributes unify_attributes(const Each<Op>& ops) {
    Attributes result = ops[0]->attributes;
    require_same(agree(ops, [](const Op& op) { return op.attributes.entries().size(); }));
    for (size_t i = 0; i < result.entries().size(); ++i) {
      const auto entries = parts(ops, [&](const Op& op) -> auto& { return op.attributes.entries()[i]; });
      require_same(agree(entries, &NamedAttribute::name));
      if (entries[0]->name == attr::callee.name) result.set(attr::callee, unify_callees(ops));
      if (entries[0]->name == attr::callee.name || agree(entries, &NamedAttribute::value)) continue;
      require_same(may_vary(ops[0]->opcode, entries[0]->name));
      const Key<Dims> key(entries[0]->name);
      result.set(key, unify(parts(ops, [&](const Op& op) -> auto& { return op.attributes[key]; })));
    }
    return result;
  }

  Region unify(const Each<Region>& regions) {
    check_stack();
    const Region& first = *regions[0];
    require_same(agree(regions, [](const Region& region) { return region.parameters(); }));
    Region result;
    // Values keep their ids, and a parameter may have been added after an op.
    const auto add_parameters = [&] {
      while (result.parameters().size() < first.parameters().size() &&
             first.parameters()[result.parameters().size()] == result.value_count())
        result.add_parameter(unify(regions, result.value_count()));
    };
    for (size_t i = 0; i < first.ops().size(); ++i) {
      add_parameters();
      if (first.ops()[i].location) location_ = first.ops()[i].location.get();
      require_same(agree(regions, [&](const Region& region) { return i < region.ops().size(); }));
      const auto ops = parts(regions, [&](const Region& region) -> auto& { return region.ops()[i]; });
      require_same(agree(ops, &Op::opcode) && agree(ops, &Op::operands) && agree(ops, &Op::results) &&
                   agree(ops, [](const Op& op) { return op.regions.size(); }));
      std::vector<Type> types;
      for (const Value value : ops[0]->results) types.push_back(unify(regions, value));
      Op op{ops[0]->opcode, ops[0]->operands, {}, {}, {}, ops[0]->location};
      op.attributes = op.opcode == Opcode::Constant ? unify_constants(ops, types[0]) : unify_attributes(ops);
      const bool was_in_combiner = is_in_combiner_;
      is_in_combiner_ |= class_of(op.opcode) != OpClass::Control;
      for (size_t k = 0; k < ops[0]->regions.size(); ++k)
        op.regions.push_back(unify(parts(ops, [&](const Op& each) -> auto& { return each.regions[k]; })));
      is_in_combiner_ = was_in_combiner;
      result.append(std::move(op), std::move(types));
    }
    add_parameters();
    require_same(agree(regions, [](const Region& region) { return region.ops().size(); }) &&
                 agree(regions, [](const Region& region) { return region.results(); }));
    result.set_results(first.results());
    return result;
  }

  const Each<Module> samples_;
  Pattern pattern_;
  std::map<Each<Region>, std::string> callees_;
  std::map<Dims, int64_t> symbols_;
  /// For each varying constant, its value in each sample.
  std::vector<std::vector<Tensor>> constants_;
  const std::string* location_ = nullptr;
  /// Such a region cannot be given the sizes.
  bool is_in_combiner_ = false;
};

class Matcher {
 public:
  Matcher(const Pattern& pattern, const Module& program)
      : own_functions_(bodies_of(pattern.module)),
        functions_(bodies_of(program)),
        match_{Dims(pattern.symbols.size(), kUnknown), std::vector<Tensor>(pattern.constants.size())},
        has_constant_(pattern.constants.size()) {}

  bool matches(const Region& pattern, const Region& region) {
    check_stack();
    if (pattern.parameters().size() != region.parameters().size()) return false;
    // For each value of the pattern, that of the region.
    Values values(pattern.value_count());
    const auto pair_up = [&](const Values& own, const Values& others) {
      return std::ranges::equal(own, others, [&](Value value, Value other) {
        values[value] = other;
        return matches(pattern.type(value), region.type(other));
      });
    };
    const auto are_paired = [&](const Values& own, const Values& others) {
      return std::ranges::equal(own, others,
                                [&](Value value, Value other) { return values[value] == other; });
    };
    if (!pair_up(pattern.parameters(), region.parameters())) return false;
    auto next = region.ops().begin();
    for (const Op& op : pattern.ops()) {
      const size_t known = learnt_.size();
      if (next != region.ops().end() && op.opcode == next->opcode &&
          are_paired(op.operands, next->operands) && pair_up(op.results, next->results) &&
          matches(op, *next)) {
        ++next;
        continue;
      }
      for (; learnt_.size() > known; learnt_.pop_back()) match_.symbols[learnt_.back()] = kUnknown;
      if (!may_change_nothing(op) || !pair_up(op.results, {values[op.operands[0]]})) return false;
    }
    return next == region.ops().end() && are_paired(pattern.results(), region.results());
  }

  Match take() && { return std::move(match_); }

 private:
  static constexpr int64_t kUnknown = INT64_MIN;
  using Bodies = std::unordered_map<std::string_view, const Region*>;

  static Bodies bodies_of(const Module& module) {
    Bodies bodies;
    for (const Function& function : module.functions) bodies[function.name] = &function.body;
    return bodies;
  }

  /// A failure here is final, as no call is left out.
  bool callees_match(const Op& pattern, const Op& call) {
    const Region* own = own_functions_.at(pattern.attributes[attr::callee]);
    const Region* other = functions_.at(call.attributes[attr::callee]);
    return !matched_.emplace(own, other).second || matches(*own, *other);
  }

  bool matches(int64_t number, int64_t value) {
    if (!is_symbol(number)) return number == value;
    int64_t& known = match_.symbols[index_of(number)];
    if (known != kUnknown) return known == value;
    learnt_.push_back(index_of(number));
    known = value;
    return true;
  }

  bool matches(const Dims& numbers, const Dims& values) {
    return std::ranges::equal(numbers, values, [&](int64_t a, int64_t b) { return matches(a, b); });
  }

  bool matches(const Type& pattern, const Type& type) {
    return pattern.element == type.element && matches(pattern.dims, type.dims);
  }

  /// But for the values.
  bool matches(const Op& pattern, const Op& op) {
    if (op.opcode == Opcode::Constant && pattern.attributes.has(kVaryingConstant)) {
      const int64_t position = pattern.attributes[kVaryingConstant];
      if (has_constant_[position]) return match_.constants[position] == op.attributes[attr::value];
      match_.constants[position] = op.attributes[attr::value];
      return has_constant_[position] = true;
    }
    const auto same_entry = [&](const NamedAttribute& own, const NamedAttribute& other) {
      if (own.name != other.name) return false;
      if (own.name == attr::callee.name) return callees_match(pattern, op);
      return may_vary(op.opcode, own.name) ? matches(std::get<Dims>(own.value), std::get<Dims>(other.value))
                                           : own.value == other.value;
    };
    return std::ranges::equal(pattern.attributes.entries(), op.attributes.entries(), same_entry) &&
           std::ranges::equal(pattern.regions, op.regions,
                              [&](const Region& a, const Region& b) { return matches(a, b); });
  }

  /// Whether the op gives its operand, provided that its result has that type.
  bool may_change_nothing(const Op& op) {
    const auto is_zero = [&](Key<Dims> key) {
      return matches(op.attributes[key], Dims(op.attributes[key].size()));
    };
    switch (op.opcode) {
      case Opcode::Broadcast: return std::ranges::is_sorted(op.attributes[attr::dimensions]);
      case Opcode::Pad: return is_zero(attr::low) && is_zero(attr::high) && is_zero(attr::interior);
      case Opcode::Reshape: return true;
      case Opcode::Slice: return is_zero(attr::starts);
      default: return false;
    }
  }

  const Bodies own_functions_;
  const Bodies functions_;
  std::set<std::pair<const Region*, const Region*>> matched_;
  Match match_;
  std::vector<bool> has_constant_;
  /// The symbols that have values, in the order in which they got them.
  std::vector<size_t> learnt_;
};

}  // namespace

bool has_symbols(const Dims& numbers) { return std::ranges::any_of(numbers, is_symbol); }

Dims Pattern::in_samples(int64_t number) const {
  return is_symbol(number) ? symbols[index_of(number)] : Dims(sample_count, number);
}

Pattern find_pattern(std::span<const Module* const> samples) {
  return Unifier({samples.begin(), samples.end()}).run();
}

std::optional<Match> match(const Pattern& pattern, const Module& program) {
  Matcher matcher(pattern, program);
  const bool matches =
      pattern.module.is_eager == program.is_eager && matcher.matches(pattern.module.main(), program.main());
  return matches ? std::optional(std::move(matcher).take()) : std::nullopt;
}

}  // namespace ferrule::sizes
