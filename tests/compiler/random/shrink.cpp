// Shrinking. Each edit keeps the program valid, finite and exact.
#include <algorithm>
#include <optional>

#include "compiler/random/program.h"
#include "eval/evaluate.h"
#include "ir/builder.h"

namespace ferrule::testing {
namespace {

using ir::Region;
using ir::Value;
using ir::Values;

/// Says what stands for a value in a copy of its region, or nothing to keep it. `renamed` maps earlier
/// values.
using Replace = std::function<std::optional<Value>(const Region& source, Value value, const Values& renamed,
                                                   Region& copy)>;

Region edited(const Region& source, const Replace& replace) {
  Region copy;
  Values renamed(source.value_count());
  for (Value parameter : source.parameters()) renamed[parameter] = copy.add_parameter(source.type(parameter));
  for (const ir::Op& op : source.ops()) {
    ir::Op clone{op.opcode, op.operands, {}, op.attributes, {}, op.location};
    for (Value& operand : clone.operands) operand = renamed[operand];
    for (const Region& inner : op.regions) {
      clone.regions.push_back(class_of(op.opcode) == ir::OpClass::Control ? edited(inner, replace) : inner);
    }
    const Values results = copy.append(std::move(clone), source.types(op.results)).results;
    for (size_t i = 0; i < results.size(); ++i) {
      renamed[op.results[i]] = replace(source, op.results[i], renamed, copy).value_or(results[i]);
    }
  }
  Values results = source.results();
  for (Value& result : results) result = renamed[result];
  copy.set_results(results);
  return copy;
}

/// Drops dead ops. Given `kept`, it also drops dead parameters, and lists the positions of the others.
Region pruned(const Region& source, std::vector<int>* kept = nullptr) {
  std::vector<bool> live(source.value_count());
  const auto is_live = [&](const ir::Op& op) {
    return std::ranges::any_of(op.results, [&](Value v) { return live[v]; });
  };
  for (Value result : source.results()) live[result] = true;
  for (auto op = source.ops().rbegin(); op != source.ops().rend(); ++op) {
    if (!is_live(*op)) continue;
    for (Value operand : op->operands) live[operand] = true;
  }
  Region copy;
  Values renamed(source.value_count());
  for (int i = 0; i < std::ssize(source.parameters()); ++i) {
    const Value parameter = source.parameters()[i];
    if (kept && !live[parameter]) continue;
    if (kept) kept->push_back(i);
    renamed[parameter] = copy.add_parameter(source.type(parameter));
  }
  for (ir::Op op : source.ops()) {
    if (!is_live(op)) continue;
    for (Value& operand : op.operands) operand = renamed[operand];
    for (Region& inner : op.regions) inner = pruned(inner);
    const Values results = copy.append(op, source.types(op.results)).results;
    for (size_t i = 0; i < results.size(); ++i) renamed[op.results[i]] = results[i];
  }
  Values results = source.results();
  for (Value& result : results) result = renamed[result];
  copy.set_results(results);
  return copy;
}

int64_t weight(const Region& region) {
  int64_t total = std::ssize(region.results());
  for (const ir::Op& op : region.ops()) {
    total += 1 + 2 * std::ssize(op.operands);
    for (const Region& inner : op.regions) total += weight(inner);
  }
  return total;
}

class Shrinker {
 public:
  Shrinker(Example example, const std::function<bool(const Example&)>& fails)
      : best_(std::move(example)), fails_(fails) {}

  Example run() {
    for (int64_t before = -1; before != score(best_);) {
      before = score(best_);
      drop_donations();
      keep_one_value();
      drop_results();
      for (Value value = main().value_count(); value-- > 0;) turn_into_argument(value);
      for (int choice = 0; choice < 3; ++choice) {
        for (int position = 0; bypass(position, choice);) ++position;
      }
    }
    return best_;
  }

 private:
  const Region& main() const { return best_.module.main(); }
  static int64_t score(const Example& example) {
    return weight(example.module.main()) + std::ssize(example.module.donations);
  }

  bool attempt(const Example& edit) {
    Example candidate;
    std::vector<int> kept;
    candidate.module.functions.push_back({"main", pruned(edit.module.main(), &kept)});
    for (int i = 0; i < std::ssize(kept); ++i) {
      candidate.arguments.push_back(edit.arguments[kept[i]]);
      for (const ir::Donation& donation : edit.module.donations) {
        if (donation.parameter == kept[i]) candidate.module.donations.push_back({i, donation.result});
      }
    }
    if (score(candidate) >= score(best_) || !fails_(candidate)) return false;
    best_ = std::move(candidate);
    return true;
  }

  void drop_donations() {
    for (size_t i = best_.module.donations.size(); i-- > 0;) {
      if (i >= best_.module.donations.size()) continue;
      Example edit = best_;
      edit.module.donations.erase(edit.module.donations.begin() + i);
      attempt(edit);
    }
  }

  /// Looks for the earliest value that goes wrong by itself.
  void keep_one_value() {
    for (size_t position = 0; position < main().ops().size(); ++position) {
      const ir::Op& op = main().ops()[position];
      if (op.operands.empty() || op.location) continue;
      for (Value result : op.results) {
        Example edit = best_;
        edit.module.functions[0].body.set_results({result});
        edit.module.donations.clear();
        if (attempt(edit)) return;
      }
    }
  }

  void drop_results() {
    for (int i = static_cast<int>(main().results().size()); i-- > 0;) {
      Example edit = best_;
      Values results = main().results();
      results.erase(results.begin() + i);
      edit.module.functions[0].body.set_results(results);
      for (ir::Donation& donation : edit.module.donations) {
        if (donation.result >= i) donation.result = donation.result == i ? -1 : donation.result - 1;
      }
      attempt(edit);
    }
  }

  void turn_into_argument(Value target) {
    if (target >= main().value_count() || !main().producer(target) ||
        main().producer(target)->operands.empty())
      return;
    Region probe = main();
    probe.set_results({target});
    Example edit = best_;
    edit.arguments.push_back(eval::evaluate(pruned(probe), best_.arguments)[0]);
    edit.module.functions[0].body =
        edited(main(), [&](const Region& source, Value value, const Values&, Region& copy) {
          return &source == &main() && value == target ? std::optional(copy.add_parameter(source.type(value)))
                                                       : std::nullopt;
        });
    attempt(edit);
  }

  /// Replaces the value at a position, counted through all regions, with its first or last operand of the
  /// same type, or with a constant. Returns whether there is such a position.
  bool bypass(int position, int choice) {
    Example edit = best_;
    edit.module.functions[0].body = edited(
        main(),
        [&](const Region& source, Value value, const Values& renamed, Region& copy) -> std::optional<Value> {
          const ir::Op& op = *source.producer(value);
          if (position-- != 0 || op.location || op.operands.empty()) return std::nullopt;
          if (choice == 2) return ir::Builder(copy).full(source.type(value), 1);
          Values alike = op.operands;
          // The inits of a reduction may be infinite.
          if (class_of(op.opcode) == ir::OpClass::Combining) alike.resize(1);
          std::erase_if(alike, [&](Value operand) { return source.type(operand) != source.type(value); });
          if (std::ssize(alike) <= choice) return std::nullopt;
          return renamed[choice == 0 ? alike.front() : alike.back()];
        });
    attempt(edit);
    return position < 0;
  }

  Example best_;
  const std::function<bool(const Example&)>& fails_;
};

}  // namespace

Example shrink(Example example, const std::function<bool(const Example&)>& fails) {
  return Shrinker(std::move(example), fails).run();
}

}  // namespace ferrule::testing
