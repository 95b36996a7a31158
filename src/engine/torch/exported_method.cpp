#include "engine/torch/exported_method.h"

#include <algorithm>
#include <map>

#include "aten/convert.h"
#include "aten/query.h"
#include "base/error.h"
#include "formats/strided.h"

namespace ferrule::engine {
namespace {

using aten::Opcode;

class MethodRewriter {
 public:
  MethodRewriter(const aten::Exported& exported, formats::TorchModel& model)
      : exported_(exported),
        model_(model),
        old_(exported.program.methods.at(0).body),
        values_(old_.value_count(), -1) {}

  aten::Region rewrite() {
    find_writes();
    add_parameters();
    for (aten::Op op : old_.ops()) {
      if (op.opcode == Opcode::Weight && clones_.contains(op.attributes.index)) {
        values_[op.result()] = clones_[op.attributes.index];
        continue;
      }
      if (returns_its_operand(op)) {
        values_[op.result()] = values_[op.operands[0]];
        continue;
      }
      const aten::Values results = op.results;
      for (aten::Value& operand : op.operands) operand = values_[operand];
      const aten::Op& added = new_.append(std::move(op), old_.types(results));
      for (size_t i = 0; i < results.size(); ++i) values_[results[i]] = added.results[i];
    }
    aten::Values results;
    for (aten::Value result : old_.results()) results.push_back(values_[result]);
    results.insert(results.end(), final_values_.begin(), final_values_.end());
    new_.set_results(std::move(results));
    return std::move(new_);
  }

 private:
  static bool is_in_place(const aten::Op& op) {
    if (op.opcode != Opcode::Call || op.operands.empty()) return false;
    if (op.attributes.aliasing) return contains(op.attributes.aliasing->written, 0);
    const std::string_view name = aten::without_overload(op.attributes.name);
    return name.ends_with('_') && (!name.ends_with("__") || name.starts_with("aten::__i"));
  }

  /// Whether it is a `to` that has nothing to do. A write to its result is then plainly one to its operand.
  bool returns_its_operand(const aten::Op& op) const {
    if (op.opcode != Opcode::Call || aten::without_overload(op.attributes.name) != "aten::to" ||
        op.operands.empty() || op.results.size() != 1)
      return false;
    const auto is_unset = [&](const char* name, const aten::Literal& unset) {
      const aten::Literal* given = aten::constant_argument(old_, op, name);
      return given ? *given == unset || *given == aten::Literal{}
                   : std::ranges::count(op.attributes.argument_names, name) == 0;
    };
    const aten::Type& type = old_.type(op.result());
    return type.element && type == old_.type(op.operands[0]) && is_unset("copy", {false}) &&
           is_unset("memory_format", {}) && is_unset("pin_memory", {false});
  }

  void find_writes() {
    aten::Values roots(old_.value_count());
    for (aten::Value value = 0; value < old_.value_count(); ++value) roots[value] = value;
    is_written_.resize(roots.size());
    is_used_.resize(roots.size());
    for (const aten::Value result : old_.results()) is_used_[result] = true;
    for (const aten::Op& op : old_.ops()) {
      for (const aten::Value operand : op.operands) is_used_[operand] = true;
      if (op.operands.empty() || (op.opcode != Opcode::Call && op.opcode != Opcode::Unpack)) continue;
      const aten::OperatorInfo* info = aten::find_operator(op.attributes.name);
      const aten::Value root = roots[op.operands[0]];
      if (is_in_place(op)) is_written_[root] = true;
      if (is_in_place(op) || op.opcode == Opcode::Unpack || (info && info->may_alias_self)) {
        for (aten::Value result : op.results) roots[result] = root;
      }
    }
  }

  void add_parameters() {
    const size_t input_count = exported_.inputs.size();
    const aten::Values& parameters = old_.parameters();
    if (parameters.size() !=
        input_count + std::ranges::count(exported_.mutations, true, &aten::Exported::Mutation::is_weight))
      fail(Code::InvalidArgument, "the program's parameters are not its inputs");
    for (size_t i = 0; i < parameters.size(); ++i) {
      if (i >= input_count || !exported_.inputs[i].fixed)
        values_[parameters[i]] = new_.add_parameter(old_.type(parameters[i]));
    }
    // As parameters come first, the value of each is its position.
    size_t next_state = input_count;
    for (const aten::Exported::Mutation& mutation : exported_.mutations) {
      if (mutation.is_weight) add_state(mutation.index);
      model_.writes.push_back(values_[parameters.at(mutation.is_weight ? next_state++ : mutation.index)]);
    }
    for (const aten::Op& op : old_.ops()) {
      if (op.opcode != Opcode::Weight || !is_written_[op.result()] || clones_.contains(op.attributes.index) ||
          is_shared(op.attributes.index))
        continue;
      add_state(op.attributes.index);
      clones_[op.attributes.index] = new_.add_parameter(row_major_type(old_.type(op.result())));
    }

    for (auto& [index, value] : clones_) value = clone_to_write_back(value);
    for (size_t i = 0; i < input_count; ++i) {
      aten::Value& value = values_[parameters[i]];
      if (const std::optional<aten::Literal>& fixed = exported_.inputs[i].fixed) {
        value = new_.append({.opcode = Opcode::Constant, .attributes = {.literal = *fixed}},
                            {old_.type(parameters[i])})
                    .result();
      } else if (is_written_[parameters[i]] && new_.type(value).kind == aten::Type::Kind::Tensor) {
        value = clone_to_write_back(value);
      }
    }
  }

  static aten::Type row_major_type(aten::Type type) {
    type.order.reset();
    return type;
  }

  /// A write to such a weight must show in the others, so it stays in place.
  bool is_shared(int64_t index) const {
    const std::vector<aten::Weight>& weights = exported_.program.weights;
    return weights[index].storage >= 0 && std::ranges::any_of(old_.ops(), [&](const aten::Op& op) {
             return op.opcode == Opcode::Weight && op.attributes.index != index && is_used_[op.result()] &&
                    weights[op.attributes.index].storage == weights[index].storage;
           });
  }

  void add_state(int64_t index) {
    const aten::Strided& weight = model_.weights.at(index);
    model_.state.push_back(formats::row_major(weight.memory, weight.order));
  }

  aten::Value clone_to_write_back(aten::Value parameter) {
    aten::Op clone{
        .opcode = Opcode::Call,
        .operands = {parameter},
        .attributes = {.name = "aten::clone", .argument_names = {"self"}, .aliasing = aten::Aliasing{}}};
    model_.writes.push_back(parameter);
    return final_values_.emplace_back(new_.append(std::move(clone), {new_.type(parameter)}).result());
  }

  const aten::Exported& exported_;
  formats::TorchModel& model_;
  const aten::Region& old_;
  aten::Region new_;
  /// For each old value.
  aten::Values values_;
  std::vector<bool> is_written_;
  std::vector<bool> is_used_;
  /// By weight.
  std::map<int64_t, aten::Value> clones_;
  aten::Values final_values_;
};

}  // namespace

aten::Region method_of(const aten::Exported& exported, formats::TorchModel& model) {
  return MethodRewriter(exported, model).rewrite();
}

}  // namespace ferrule::engine
