#include <algorithm>

#include "aten/policy/aliases.h"
#include "aten/policy/rewrites.h"

namespace ferrule::aten {
namespace {

class Flattener {
 public:
  Flattener(const Aliases& aliases, const Region& source)
      : aliases_(aliases), source_(source), copies_(source.value_count(), -1) {}

  /// A parameter for which `outer` has a value in `made` is made anew instead.
  Region run(const Flattener* outer = nullptr, const Values& made = {}) {
    const Values& parameters = source_.parameters();
    const auto is_made = [&](size_t i) { return i < made.size() && made[i] >= 0; };
    for (size_t i = 0; i < parameters.size(); ++i) {
      if (!is_made(i)) copies_[parameters[i]] = target_.add_parameter(source_.type(parameters[i]));
    }
    for (size_t i = 0; i < parameters.size(); ++i) {
      if (is_made(i))
        copies_[parameters[i]] = add_fixed(*outer->target_.producer(made[i]), outer->target_.type(made[i]));
    }
    for (const Op& op : source_.ops()) {
      if (!forward_items(op) && !fold_list(op)) copy(op);
    }
    target_.set_results(copies_of(source_.results()));
    return std::move(target_);
  }

 private:
  Values copies_of(Values values) const {
    for (Value& value : values) value = copies_[value];
    return values;
  }

  /// The op that makes a value of the target, if the value is the same wherever it is read.
  const Op* fixed_maker(Value value) const {
    return value < std::ssize(is_fixed_) && is_fixed_[value] ? target_.producer(value) : nullptr;
  }

  Value add_fixed(Op op, Type type) {
    const Value value = target_.append(std::move(op), {std::move(type)}).result();
    is_fixed_.resize(value + 1);
    is_fixed_[value] = true;
    return value;
  }

  bool stays_as_made(const Op& op) const {
    return source_.type(op.result()).kind != Type::Kind::List ||
           !aliases_.about(source_, op.result()).has_reshuffled_containers;
  }

  bool forward_items(const Op& op) {
    const Op* maker = op.operands.empty() ? nullptr : fixed_maker(copies_[op.operands[0]]);
    if (!maker || !makes_sequence(*maker)) return false;
    const Values& items = maker->operands;
    if (op.opcode == Opcode::Unpack && op.results.size() == items.size()) {
      for (size_t i = 0; i < items.size(); ++i) copies_[op.results[i]] = items[i];
      return true;
    }
    if (op.opcode != Opcode::Call || op.results.size() != 1) return false;
    const std::string_view name = without_overload(op.attributes.name);
    const int64_t count = std::ssize(items);
    if (name == "aten::len") {
      copies_[op.result()] =
          add_fixed({.opcode = Opcode::Constant, .attributes = {.literal = {count}}, .location = op.location},
                    {Type::Kind::Int});
      return true;
    }
    const bool picks =
        name == "aten::__getitem__" || name == "prim::TupleIndex" || name == "_operator.getitem";
    const Op* constant = picks && op.operands.size() == 2
                             ? target_.producer(copies_[op.operands[1]], Opcode::Constant)
                             : nullptr;
    const int64_t* index = constant ? std::get_if<int64_t>(&constant->attributes.literal.value) : nullptr;
    if (!index || *index < -count || *index >= count) return false;
    copies_[op.result()] = items[*index < 0 ? *index + count : *index];
    return true;
  }

  /// A list of constant integers, such as a stride, becomes a constant, which a nested region can make too.
  bool fold_list(const Op& op) {
    if (op.opcode != Opcode::MakeList || !stays_as_made(op)) return false;
    const Type& type = source_.type(op.result());
    if (type.members.empty() || type.members[0].kind != Type::Kind::Int) return false;
    Literal::List items;
    for (Value item : copies_of(op.operands)) {
      const Op* constant = target_.producer(item, Opcode::Constant);
      if (!constant) return false;
      items.push_back(constant->attributes.literal);
    }
    copies_[op.result()] = add_fixed(
        {.opcode = Opcode::Constant, .attributes = {.literal = {std::move(items)}}, .location = op.location},
        type);
    return true;
  }

  void copy(const Op& op) {
    Op added{op.opcode, copies_of(op.operands), {}, op.attributes, {}, op.location};
    const bool is_leaf =
        op.opcode == Opcode::Constant || op.opcode == Opcode::Undef || op.opcode == Opcode::Weight;
    if ((is_leaf || makes_sequence(op)) && stays_as_made(op)) {
      copies_[op.result()] = add_fixed(std::move(added), source_.type(op.result()));
      return;
    }
    if (!op.regions.empty()) {
      // A Loop's first parameter is the trip, so in both it and an If, operand i is parameter i - 1.
      const size_t shift = op.opcode == Opcode::While ? 0 : 1;
      const size_t first_capture = op.opcode == Opcode::If ? 1 : op.results.size() + 2 * shift;
      Values made(op.operands.size() - shift, -1);
      Values kept;
      for (size_t i = 0; i < op.operands.size(); ++i) {
        const Op* maker = i < first_capture ? nullptr : fixed_maker(added.operands[i]);
        (maker && maker->operands.empty() ? made[i - shift] : kept.emplace_back()) = added.operands[i];
      }
      added.operands = std::move(kept);
      for (const Region& nested : op.regions)
        added.regions.push_back(Flattener(aliases_, nested).run(this, made));
    }
    const Values& results = target_.append(std::move(added), source_.types(op.results)).results;
    for (size_t i = 0; i < results.size(); ++i) copies_[op.results[i]] = results[i];
  }

  const Aliases& aliases_;
  const Region& source_;
  Region target_;
  Values copies_;
  std::vector<bool> is_fixed_;
};

}  // namespace

void flatten(Program& program) {
  std::vector<Region> bodies;
  {
    const Aliases aliases(program);
    for (const Method& method : program.methods) bodies.push_back(Flattener(aliases, method.body).run());
  }
  for (size_t i = 0; i < bodies.size(); ++i) program.methods[i].body = std::move(bodies[i]);
}

}  // namespace ferrule::aten
