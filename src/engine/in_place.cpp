// A choice between the old array and the new one would cost as much as a copy. So the checks are computed
// first, and each write to a part of the array is made only if they all hold. What reads such a write may
// then see the old elements, but its results are void anyway.
#include "engine/in_place.h"

#include "base/calls/box.h"
#include "ir/builder.h"

namespace ferrule::engine {
namespace {

using namespace ir;

class Guard {
 public:
  Guard(const Region& source, size_t first_flag)
      : source_(source),
        flags_(source.results().begin() + first_flag, source.results().end()),
        renamed_(source.value_count()),
        is_early_(source.ops().size()),
        is_guarded_(source.ops().size()) {}

  Region run(const std::vector<Donation>& updates) && {
    find_early_ops();
    for (const Value parameter : source_.parameters())
      renamed_[parameter] = main_.add_parameter(source_.type(parameter));
    std::vector<Donation> chosen_whole;
    for (const Donation& update : updates) {
      if (!guard_writes(source_.results()[update.result], source_.parameters()[update.parameter]))
        chosen_whole.push_back(update);
    }
    copy_ops(true);
    succeeds_ = builder_.full({ElementType::Bool, {}}, 1);
    for (const Value flag : flags_) {
      const Value is_clear = builder_.compare("EQ", renamed_[flag], builder_.full(source_.type(flag), 0));
      succeeds_ = builder_.apply(Opcode::And, {succeeds_, is_clear});
    }
    copy_ops(false);
    Values results = source_.results();
    for (Value& result : results) result = renamed_[result];
    for (const auto [parameter, result] : chosen_whole)
      results[result] = builder_.select(succeeds_, results[result], main_.parameters()[parameter]);
    main_.set_results(std::move(results));
    return std::move(main_);
  }

 private:
  void find_early_ops() {
    const auto mark = [&](const Values& values) {
      for (const Value value : values) {
        if (source_.position(value) >= 0) is_early_[source_.position(value)] = true;
      }
    };
    mark(flags_);
    for (size_t position = is_early_.size(); position-- > 0;) {
      if (is_early_[position]) mark(source_.ops()[position].operands);
    }
  }

  /// Marks the ops that lead from the parameter to the result, if all are writes that can be left out.
  bool guard_writes(Value result, Value parameter) {
    Dims chain;
    for (Value value = result; value != parameter;) {
      const Op* op = source_.producer(value);
      if (!op) return false;
      const bool scatters = op->opcode == Opcode::Scatter && op->results.size() == 1 &&
                            is_signed(source_.type(op->operands[1]).element) &&
                            !op->attributes[attr::scatter_dims_to_operand_dims].empty();
      if (scatters || op->opcode == Opcode::DynamicUpdateSlice) {
        if (is_early_[source_.position(value)]) return false;
        chain.push_back(source_.position(value));
      } else if (op->opcode != Opcode::Reshape &&
                 (op->opcode != Opcode::CustomCall || op->attributes[attr::target] != kBoxTarget)) {
        return false;
      }
      value = op->operands[0];
    }
    for (const int64_t position : chain) is_guarded_[position] = true;
    return true;
  }

  void copy_ops(bool early) {
    for (size_t position = 0; position < is_early_.size(); ++position) {
      if (is_early_[position] != early) continue;
      const Values& results = source_.ops()[position].results;
      Op op = source_.ops()[position];
      for (Value& operand : op.operands) operand = renamed_[operand];
      if (is_guarded_[position])
        op.operands[1] = builder_.select(succeeds_, op.operands[1], idle_operand(op));
      const Values made = builder_.append(std::move(op), source_.types(results));
      for (size_t i = 0; i < results.size(); ++i) renamed_[results[i]] = made[i];
    }
  }

  /// The second operand with which a write changes nothing: indices out of bounds, or what is there.
  Value idle_operand(const Op& write) {
    const Type type = builder_.type(write.operands[1]);
    if (write.opcode == Opcode::Scatter) return builder_.full_integer(type, -1);
    return builder_.dynamic_slice(write.operands[0], {write.operands.begin() + 2, write.operands.end()},
                                  type.dims);
  }

  const Region& source_;
  const Values flags_;
  Region main_;
  Builder builder_{main_};
  Values renamed_;
  Value succeeds_ = 0;
  /// These two are by position. The flags depend on the early ops.
  std::vector<bool> is_early_;
  std::vector<bool> is_guarded_;
};

}  // namespace

std::vector<Donation> update_in_place(Module& module, std::vector<Donation> updates, size_t first_flag) {
  Region& main = module.functions[0].body;
  std::erase_if(updates, [&](const Donation& update) {
    return main.type(main.parameters()[update.parameter]) != main.type(main.results()[update.result]);
  });
  if (!updates.empty() && first_flag < main.results().size()) main = Guard(main, first_flag).run(updates);
  return module.donations = std::move(updates);
}

}  // namespace ferrule::engine
