#include "plan/storage.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <set>

namespace ferrule::plan {
namespace {

using ir::Opcode;

/// The position of the parameter that a value is an updated form of, or -1.
int updated_parameter(const ir::Region& region, ir::Value value) {
  while (const ir::Op* op = region.producer(value)) {
    const int operand =
        op->opcode == Opcode::Reshape ? 0 : overwritten_operand(region, *op, value - op->result());
    if (operand < 0) return -1;
    value = op->operands[operand];
  }
  return std::ranges::find(region.parameters(), value) - region.parameters().begin();
}

ir::Region reordered(ir::Region region, const std::vector<int>& order) {
  ir::Region result;
  ir::Values renamed(region.value_count());
  const auto rename = [&](ir::Values values) {
    for (ir::Value& value : values) value = renamed[value];
    return values;
  };
  for (ir::Value parameter : region.parameters())
    renamed[parameter] = result.add_parameter(region.type(parameter));
  std::vector<ir::Op> ops = region.take_ops();
  for (int position : order) {
    const ir::Values old = ops[position].results;
    ops[position].operands = rename(std::move(ops[position].operands));
    const ir::Op& op = result.append(std::move(ops[position]), region.types(old));
    for (size_t i = 0; i < old.size(); ++i) renamed[old[i]] = op.results[i];
  }
  result.set_results(rename(region.results()));
  return result;
}

}  // namespace

ir::Values find_storage(const ir::Region& region) {
  ir::Values storage(region.value_count());
  std::iota(storage.begin(), storage.end(), 0);
  for (const ir::Op& op : region.ops()) {
    if (op.opcode == Opcode::Reshape) storage[op.result()] = storage[op.operands[0]];
  }
  return storage;
}

bool reads_operand(const ir::Op& op, size_t operand) {
  return op.opcode != Opcode::While || !op.attributes.has(attr::filled) ||
         !std::ranges::binary_search(op.attributes[attr::filled], static_cast<int64_t>(operand));
}

int overwritten_operand(const ir::Region& region, const ir::Op& op, int result) {
  if (!reads_operand(op, result)) return -1;
  if (op.opcode == Opcode::DynamicUpdateSlice || op.opcode == Opcode::Scatter || op.opcode == Opcode::While)
    return result;
  if (op.opcode == Opcode::CustomCall)
    return op.attributes.has(attr::aliases) ? op.attributes[attr::aliases].at(result) : -1;
  if (op.opcode != Opcode::Case || region.type(op.results[result]).bytes() <= kSmallBytes) return -1;
  for (const ir::Region& branch : op.regions) {
    if (const int parameter = updated_parameter(branch, branch.results()[result]); parameter >= 0)
      return parameter + 1;
  }
  return -1;
}

std::vector<int> match_donations(const ir::Region& main, const std::vector<ir::Donation>& donations) {
  std::vector<int> aliases(main.results().size(), -1);
  std::vector<bool> is_taken(main.parameters().size());
  const auto bytes = [&](ir::Value value) { return main.type(value).bytes(); };
  const auto give = [&](int parameter, int result) {
    aliases[result] = parameter;
    is_taken[parameter] = true;
  };
  for (const auto& [parameter, result] : donations) {
    if (result >= 0 && aliases[result] < 0 && !is_taken[parameter] &&
        bytes(main.parameters()[parameter]) == bytes(main.results()[result]))
      give(parameter, result);
  }
  // The other donations go to the first result of their size.
  std::map<int64_t, std::vector<int>> open_results;
  for (int result = aliases.size(); result-- > 0;) {
    if (aliases[result] < 0) open_results[bytes(main.results()[result])].push_back(result);
  }
  for (const ir::Donation& donation : donations) {
    std::vector<int>& results = open_results[bytes(main.parameters()[donation.parameter])];
    if (is_taken[donation.parameter] || results.empty()) continue;
    give(donation.parameter, results.back());
    results.pop_back();
  }
  return aliases;
}

ir::Region order_reads_first(ir::Region region) {
  const std::vector<ir::Op>& ops = region.ops();
  const int count = static_cast<int>(ops.size());
  const ir::Values storage = find_storage(region);
  std::vector<std::vector<int>> followers(count);
  std::vector<int> waits(count);
  // For each op the arrays that it uses and those that it writes over, and for each array the reverse.
  std::vector<ir::Values> uses(count);
  std::vector<ir::Values> overwrites(count);
  std::vector<int> users_left(region.value_count());
  std::vector<std::vector<int>> writers(region.value_count());
  bool has_writers = false;
  for (int i = 0, last_effect = -1; i < count; ++i) {
    const auto follow = [&](int earlier) {
      if (earlier < 0) return;
      followers[earlier].push_back(i);
      ++waits[i];
    };
    for (ir::Value operand : ops[i].operands) {
      follow(region.position(operand));
      uses[i].push_back(storage[operand]);
    }
    if (ir::has_effects(ops[i])) follow(std::exchange(last_effect, i));
    std::ranges::sort(uses[i]);
    uses[i].erase(std::ranges::unique(uses[i]).begin(), uses[i].end());
    for (ir::Value array : uses[i]) ++users_left[array];
    for (size_t result = 0; result < ops[i].results.size(); ++result) {
      const int operand = overwritten_operand(region, ops[i], result);
      if (operand < 0 || region.type(ops[i].operands[operand]).bytes() <= kSmallBytes) continue;
      writers[overwrites[i].emplace_back(storage[ops[i].operands[operand]])].push_back(i);
      has_writers = true;
    }
  }
  if (!has_writers) return region;

  std::set<int> ready;
  std::set<int> held_back;
  const auto offer = [&](int op) {
    const bool is_last =
        std::ranges::all_of(overwrites[op], [&](ir::Value array) { return users_left[array] == 1; });
    (is_last ? ready : held_back).insert(op);
  };
  for (int i = 0; i < count; ++i) {
    if (waits[i] == 0) offer(i);
  }
  std::vector<int> order;
  while (order.size() < count) {
    std::set<int>& from = ready.empty() ? held_back : ready;
    const int op = order.emplace_back(from.extract(from.begin()).value());
    for (ir::Value array : uses[op]) {
      if (--users_left[array] != 1) continue;
      for (int writer : writers[array]) {
        if (held_back.erase(writer) > 0) offer(writer);
      }
    }
    for (int follower : followers[op]) {
      if (--waits[follower] == 0) offer(follower);
    }
  }
  return reordered(std::move(region), order);
}

}  // namespace ferrule::plan
