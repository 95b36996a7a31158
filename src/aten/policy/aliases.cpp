#include "aten/policy/aliases.h"

#include <algorithm>
#include <set>

namespace ferrule::aten {
namespace {

/// The node that stands for all that the caller has.
constexpr int kOutside = 0;

void spread(const std::vector<std::vector<int>>& edges, std::vector<bool>& marks) {
  std::vector<int> pending;
  for (size_t node = 0; node < marks.size(); ++node) {
    if (marks[node]) pending.push_back(static_cast<int>(node));
  }
  while (!pending.empty()) {
    const int node = pending.back();
    pending.pop_back();
    for (int next : edges[node]) {
      if (!marks[next]) pending.push_back(next);
      marks[next] = true;
    }
  }
}

bool always_raises(const Region& region) {
  return std::ranges::any_of(region.ops(), [](const Op& op) {
    return op.opcode == Opcode::Raise ||
           (op.opcode == Opcode::If && std::ranges::all_of(op.regions, always_raises));
  });
}

}  // namespace

bool runs_at_least_once(const Region& region, const Op& loop) {
  const Op* trips = region.producer(loop.operands[0], Opcode::Constant);
  const Op* condition = region.producer(loop.operands[1], Opcode::Constant);
  const int64_t* count = trips ? std::get_if<int64_t>(&trips->attributes.literal.value) : nullptr;
  return count && *count > 0 && condition && condition->attributes.literal == Literal{true};
}

Aliases::Aliases(const Program& program) : program_(program) {
  // After the outside comes a node for each weight.
  add_nodes(1 + static_cast<int>(program.weights.size()));
  classes_[kOutside].is_outside = comes_from_outside_[kOutside] = true;
  for (int weight = 1; weight <= std::ssize(program.weights); ++weight) {
    classes_[weight].holds_weights = comes_from_outside_[weight] = true;
    const int64_t storage = program.weights[weight - 1].storage;
    if (storage != -1) unite(weight, storage_nodes_.try_emplace(storage, weight).first->second);
  }
  for (const Method& method : program.methods) {
    const Region& body = method.body;
    visit(body, true);
    for (Value parameter : body.parameters()) {
      if (has_memory(body.type(parameter))) flow(kOutside, node(body, parameter));
    }
    for (Value result : body.results()) is_returned_[node(body, result)] = true;
  }
  for (int weight = 1; weight <= std::ssize(program.weights); ++weight) {
    if (classes_[find(weight)].has_written_tensors) unite(weight, kOutside);
  }
  for (const Method& method : program.methods) count_returned(method.body);
  spread(derived_, comes_from_outside_);
  spread(origins_, is_returned_);
  spread(copies_, is_undefined_);
}

const Behaviour& Aliases::behaviour(const Region& region, const Op& op) const {
  return regions_.at(&region).behaviour.ops[&op - region.ops().data()];
}

bool Aliases::caller_sees_aliasing(const Region& region, Value value) const {
  const Class& facts = about(region, value);
  // What is put in a container is there for every alias of the container, wherever that was made.
  if (facts.has_reshuffled_containers) return facts.is_outside || facts.returned > 0;
  return is_returned_[node(region, value)] &&
         (comes_from_outside_[node(region, value)] || facts.returned > 1);
}

int Aliases::add_nodes(int count) {
  const int first = static_cast<int>(parents_.size());
  for (int node = first; node < first + count; ++node) parents_.push_back(node);
  classes_.resize(parents_.size());
  for (Edges* edges : {&derived_, &origins_, &copies_}) edges->resize(parents_.size());
  for (auto* marks : {&is_undefined_, &comes_from_outside_, &is_returned_}) marks->resize(parents_.size());
  return first;
}

int Aliases::find(int node) const {
  while (parents_[node] != node) node = parents_[node] = parents_[parents_[node]];
  return node;
}

void Aliases::unite(int first, int second) {
  const auto [kept, merged] = std::minmax({find(first), find(second)});
  parents_[merged] = kept;
  for (bool Class::* flag :
       {&Class::has_written_tensors, &Class::has_reshuffled_containers, &Class::is_consumed,
        &Class::has_observed_layout, &Class::holds_weights, &Class::is_outside}) {
    classes_[kept].*flag |= classes_[merged].*flag;
  }
}

void Aliases::flow(int from, int to) {
  derived_[from].push_back(to);
  origins_[to].push_back(from);
  unite(from, to);
}

void Aliases::pass(const Region& source, Value from, const Region& target, Value to) {
  copies_[node(source, from)].push_back(node(target, to));
  // One Undef may stand for many unrelated values.
  if (has_memory(source.type(from)) && !source.producer(from, Opcode::Undef))
    flow(node(source, from), node(target, to));
}

void Aliases::visit(const Region& region, bool is_outermost) {
  regions_.emplace(&region,
                   RegionFacts{add_nodes(region.value_count()), RegionBehaviour(region, is_outermost)});
  for (const Op& op : region.ops()) {
    for (const Region& nested : op.regions) visit(nested, false);
    if (op.regions.empty()) {
      visit_simple(region, op);
    } else {
      visit_control(region, op);
    }
  }
}

void Aliases::visit_simple(const Region& region, const Op& op) {
  const Behaviour& does = behaviour(region, op);
  const auto operand = [&](int64_t position) { return node(region, op.operands[position]); };
  const auto class_at = [&](int64_t position) -> Class& { return classes_[find(operand(position))]; };
  if (op.opcode == Opcode::Weight) flow(1 + static_cast<int>(op.attributes.index), node(region, op.result()));
  if (op.opcode == Opcode::Undef) is_undefined_[node(region, op.result())] = true;
  if (makes_sequence(op)) {
    for (Value item : op.operands) copies_[node(region, item)].push_back(node(region, op.result()));
  }

  if (makes_sequence(op) && regions_.at(&region).behaviour.is_bundle[op.result()]) {
    for (int64_t source : does.sources) origins_[node(region, op.result())].push_back(operand(source));
  } else if (!does.sources.empty()) {
    const int meeting = add_nodes(1);
    for (int64_t source : does.sources) flow(operand(source), meeting);
    for (Value result : op.results) {
      if (has_memory(region.type(result))) flow(meeting, node(region, result));
    }
  }

  for (int64_t position : does.written) class_at(position).has_written_tensors = true;
  for (int64_t position : does.reshuffled) class_at(position).has_reshuffled_containers = true;
  if (does.consumes_self) class_at(0).is_consumed = true;
  const int keeper = does.is_barrier ? kOutside : does.reshuffled.empty() ? -1 : operand(does.reshuffled[0]);
  for (Value value : op.operands) {
    if (!has_memory(region.type(value))) continue;
    if (keeper >= 0) flow(node(region, value), keeper);
    // The converters know the layout of an argument, and of a tensor that has just been made.
    const Op* maker = region.producer(value);
    const bool is_as_given = maker ? maker->regions.empty() && behaviour(region, *maker).sources.empty()
                                   : std::ranges::any_of(program_.methods, [&](const Method& method) {
                                       return &method.body == &region;
                                     });
    if (does.observes_layout && !is_as_given) classes_[find(node(region, value))].has_observed_layout = true;
  }
  if (!does.is_barrier) return;
  for (Value result : op.results) {
    if (has_memory(region.type(result))) flow(kOutside, node(region, result));
  }
  classes_[kOutside].has_written_tensors = classes_[kOutside].has_reshuffled_containers = true;
}

void Aliases::visit_control(const Region& region, const Op& op) {
  const size_t carried = op.results.size();
  // How many operands come before those that the regions take, and how many parameters and results of the
  // last region come before the carried.
  const size_t controls = op.opcode == Opcode::Loop ? 2 : op.opcode == Opcode::If ? 1 : 0;
  const size_t extras = op.opcode == Opcode::Loop ? 1 : 0;
  for (const Region& nested : op.regions) {
    for (size_t i = controls; i < op.operands.size(); ++i)
      pass(region, op.operands[i], nested, nested.parameters()[i - controls + extras]);
    if (always_raises(nested) || (op.opcode == Opcode::While && &nested == &op.regions.front())) continue;
    for (size_t i = 0; i < carried; ++i) {
      const Value result = nested.results()[i + extras];
      pass(nested, result, region, op.results[i]);
      if (op.opcode == Opcode::If) continue;
      for (const Region& next : op.regions) pass(nested, result, next, next.parameters()[i + extras]);
    }
  }
  if (op.opcode == Opcode::If || (op.opcode == Opcode::Loop && runs_at_least_once(region, op))) return;
  for (size_t i = 0; i < carried; ++i) {
    // `torch.while_loop` promises its caller no aliasing, but a host may return the very operand.
    if (op.opcode == Opcode::Loop) {
      pass(region, op.operands[controls + i], region, op.results[i]);
    } else if (has_memory(region.type(op.results[i]))) {
      unite(node(region, op.operands[i]), node(region, op.results[i]));
    }
  }
}

void Aliases::count_returned(const Region& body) {
  const std::vector<bool>& is_bundle = regions_.at(&body).behaviour.is_bundle;
  std::unordered_map<int, int> counts;
  std::set<Value> seen;
  Values pending = body.results();
  while (!pending.empty()) {
    const Value value = pending.back();
    pending.pop_back();
    if (!seen.insert(value).second) continue;
    if (is_bundle[value]) {
      pending.insert(pending.end(), body.producer(value)->operands.begin(),
                     body.producer(value)->operands.end());
      continue;
    }
    const int id = class_of(body, value);
    const Type& type = body.type(value);
    const bool is_single =
        (type.kind == Type::Kind::Optional && !type.members.empty() ? type.members[0] : type).kind ==
        Type::Kind::Tensor;
    classes_[id].returned = std::max(classes_[id].returned, counts[id] += is_single ? 1 : 2);
  }
}

}  // namespace ferrule::aten
