#include "aten/exported/editor.h"

#include <algorithm>
#include <utility>

#include "aten/convert.h"
#include "aten/exported/schema.h"
#include "aten/policy/aliases.h"

namespace ferrule::aten::exported {
namespace {

using Kind = Type::Kind;

/// Moves the ops of `source` to `target`, but for those that `place` gives no values for. `place` takes an op
/// whose operands are the target's, and whose results are still the source's.
void rebuild(Region& source, Region& target, const std::function<Values(Op&, size_t position)>& place) {
  Values values(source.value_count());
  for (const Value parameter : source.parameters())
    values[parameter] = target.add_parameter(source.type(parameter));
  std::vector<Op> ops = source.take_ops();
  for (size_t position = 0; position < ops.size(); ++position) {
    Op& op = ops[position];
    for (Value& operand : op.operands) operand = values[operand];
    const Values results = op.results;
    const Values placed = place(op, position);
    for (size_t i = 0; i < placed.size(); ++i) values[results[i]] = placed[i];
  }
  Values results = source.results();
  for (Value& result : results) result = values[result];
  target.set_results(std::move(results));
  source = std::move(target);
}

/// Removes the ops that `may_go` marks, unless one that stays uses them. `change` sees the others.
void sweep(Region& body, std::vector<bool> may_go, const std::function<void(Op&)>& change) {
  const auto keep = [&](const Values& values) {
    for (const Value value : values) {
      if (body.position(value) >= 0) may_go[body.position(value)] = false;
    }
  };
  keep(body.results());
  for (size_t position = may_go.size(); position-- > 0;) {
    if (!may_go[position]) keep(body.ops()[position].operands);
  }
  Region kept;
  rebuild(body, kept, [&](Op& op, size_t position) {
    if (may_go[position]) return Values();
    change(op);
    std::vector<Type> types = body.types(op.results);
    return kept.append(std::move(op), std::move(types)).results;
  });
}

}  // namespace

void Editor::apply(Program& program, const Rule& rule) {
  const std::vector<bool> is_written = find_written(program);
  Region& body = program.methods.at(0).body;
  Editor editor;
  std::vector<size_t> replaced;
  // Parameters keep their numbers.
  editor.is_written_.assign(is_written.begin(), is_written.begin() + std::ssize(body.parameters()));
  rebuild(body, editor.region_, [&](Op& op, size_t) {
    const Values old = op.results;
    editor.current_ = editor.region_.ops().size();
    Values results = editor.region_.append(std::move(op), body.types(old)).results;
    const auto note_writes = [&] {
      editor.is_written_.resize(editor.region_.value_count());
      for (size_t i = 0; i < old.size(); ++i) {
        if (is_written[old[i]]) editor.is_written_[results[i]] = true;
      }
    };
    note_writes();
    if (results.size() != 1) return results;
    const Value copied = std::exchange(results[0], rule(editor, results[0]));
    if (copied != results[0]) replaced.push_back(editor.current_);
    note_writes();
    return results;
  });
  std::vector<bool> may_go(body.ops().size());
  for (const size_t position : replaced) may_go[position] = true;
  sweep(body, std::move(may_go), [](Op&) {});
}

int64_t Editor::steady_weight(Value value) const {
  const Op* op = value == kAbsent ? nullptr : region_.producer(value, Opcode::Weight);
  return op && is_steady(value) ? op->attributes.index : -1;
}

bool Editor::is_made_by(Value value, std::initializer_list<std::string_view> names) const {
  const Op* op = value == kAbsent ? nullptr : region_.producer(value, Opcode::Call);
  return op && op->result() == value && std::ranges::count(names, op->attributes.name) > 0;
}

Value Editor::argument(Value result, std::string_view name) const {
  const Op& op = *region_.producer(result);
  const std::vector<std::string>& names = op.attributes.argument_names;
  const auto found = std::ranges::find(names, name);
  const Value value = found == names.end() ? kAbsent : op.operands[found - names.begin()];
  return value == kAbsent || type(value).kind == Kind::None ? kAbsent : value;
}

Value Editor::call(std::string_view name, const Arguments& arguments, Type type) {
  const Op& current = region_.ops()[current_];
  Op op{.opcode = Opcode::Call,
        .attributes = {.name = std::string(name), .modules = current.attributes.modules},
        .location = current.location};
  for (const auto& [argument, value] : arguments) {
    op.attributes.argument_names.push_back(argument);
    op.operands.push_back(value == kAbsent ? constant({}, {Kind::None}) : value);
  }
  return region_.append(std::move(op), {std::move(type)}).result();
}

Value Editor::repeat(Value result, const Arguments& changes, Type type) {
  const Op op = *region_.producer(result);
  Arguments arguments;
  for (const std::string& name : op.attributes.argument_names) {
    const auto change = std::ranges::find(changes, name, &Arguments::value_type::first);
    arguments.emplace_back(name, change == changes.end() ? op.operands[arguments.size()] : change->second);
  }
  return call(op.attributes.name, arguments, std::move(type));
}

Value Editor::weight(int64_t index, Type type) {
  return region_.append({.opcode = Opcode::Weight, .attributes = {.index = index}}, {std::move(type)})
      .result();
}

Value Editor::constant(Literal literal, Type type) {
  return region_
      .append({.opcode = Opcode::Constant, .attributes = {.literal = std::move(literal)}}, {std::move(type)})
      .result();
}

Value Editor::integer(int64_t value) { return constant({value}, {Kind::Int}); }

Value Editor::integers(const Dims& values) {
  Literal::List items;
  for (const int64_t value : values) items.push_back({value});
  return constant({std::move(items)}, {Kind::List, {{Kind::Int}}});
}

Value Editor::dtype(ElementType element) { return integer(scalar_type_number(element)); }

std::vector<bool> find_written(const Program& program) {
  const Aliases aliases(program);
  const Region& body = program.methods.at(0).body;
  std::vector<bool> is_written(body.value_count());
  for (Value value = 0; value < body.value_count(); ++value)
    is_written[value] = aliases.about(body, value).has_written_tensors;
  return is_written;
}

void drop_unused_constants(Program& program) {
  Region& body = program.methods.at(0).body;
  std::vector<bool> is_constant;
  for (const Op& op : body.ops()) {
    const bool is_pure = op.opcode == Opcode::Call
                             ? find_operator(op.attributes.name) && !op.attributes.aliasing
                             : op.regions.empty();
    is_constant.push_back(is_pure && std::ranges::all_of(op.operands, [&](Value operand) {
                            return body.position(operand) >= 0 && is_constant[body.position(operand)];
                          }));
  }
  sweep(body, std::move(is_constant), [](Op&) {});
}

Dims drop_unused_weights(Exported& exported) {
  std::vector<Weight>& weights = exported.program.weights;
  Dims kept;
  Dims numbers(weights.size(), -1);
  const auto renumber = [&](int64_t& index) {
    if (numbers[index] < 0) {
      numbers[index] = std::ssize(kept);
      kept.push_back(index);
    }
    index = numbers[index];
  };
  Region& body = exported.program.methods.at(0).body;
  std::vector<bool> is_weight;
  for (const Op& op : body.ops()) is_weight.push_back(op.opcode == Opcode::Weight);
  sweep(body, std::move(is_weight), [&](Op& op) {
    if (op.opcode == Opcode::Weight) renumber(op.attributes.index);
  });
  for (Exported::Mutation& mutation : exported.mutations) {
    if (mutation.is_weight) renumber(mutation.index);
  }
  std::vector<Weight> old_weights = std::exchange(weights, {});
  std::vector<Exported::WeightLocation> old_storages = std::exchange(exported.storages, {});
  for (const int64_t index : kept) {
    weights.push_back(std::move(old_weights[index]));
    exported.storages.push_back(std::move(old_storages[index]));
  }
  return kept;
}

}  // namespace ferrule::aten::exported
