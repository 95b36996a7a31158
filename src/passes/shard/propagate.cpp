// Values of all regions are the nodes of one graph, and ops and control flow are links among them. A link
// offers each of its nodes the splits of the others. Shardings only ever grow, so that ends. As in XLA, links
// that lose no information go first, and of two splits that conflict, that of the larger array wins.
#include "passes/shard/propagate.h"

#include <algorithm>
#include <deque>
#include <utility>

#include "passes/query.h"
#include "passes/shard/factors.h"

namespace ferrule::passes::shard {
namespace {

using namespace ir;
using Nodes = std::vector<int>;

struct Node {
  const Type* type = nullptr;
  Constraint constraint;
  /// Of the replicas and the manual regions around the value.
  Split context;
  /// Any device can make any part of a constant or an iota, so its uses need not agree.
  bool is_generated = false;
  bool is_given = false;
  std::vector<int> links;
};

struct Link {
  Nodes nodes;
  Factoring factoring;
  bool is_lossless = true;
  /// The first node is where control flow merges the others, and stays unreduced where they are.
  bool merges = false;
  bool is_queued = false;
};

/// A RegionShardings, as nodes.
struct Scope {
  Nodes values;
  Nodes results;
  std::map<int, std::vector<Scope>> regions;
};

class Propagator {
 public:
  explicit Propagator(const Grid& grid) : grid_(grid) {}

  RegionShardings run(const Region& main, const std::vector<Constraint>& parameters,
                      const std::vector<Constraint>& results) {
    const Split replicas = replica_split(grid_);
    const auto add_given = [&](const Values& values, const std::vector<Constraint>& constraints) {
      Nodes nodes;
      for (size_t i = 0; i < values.size(); ++i)
        constrain(nodes.emplace_back(add_node(main.type(values[i]), replicas)), constraints[i]);
      return nodes;
    };
    Scope scope = add_region(main, add_given(main.parameters(), parameters), replicas);
    const size_t first_result_link = links_.size();
    deliver(main, scope, add_given(main.results(), results), false);
    for (const auto& [number, members] : groups_) add_alike(members, false);

    for (size_t link = first_result_link; link < links_.size(); ++link) enqueue(static_cast<int>(link));
    for (size_t link = 0; link < first_result_link; ++link) enqueue(static_cast<int>(link));
    while (!queues_[0].empty() || !queues_[1].empty()) {
      std::deque<int>& queue = queues_[queues_[0].empty()];
      Link& link = links_[queue.front()];
      queue.pop_front();
      link.is_queued = false;
      spread(link);
    }
    return layout_of(scope);
  }

 private:
  // The graph.

  int add_node(const Type& type, const Split& context) {
    nodes_.push_back({&type, Constraint::none(type.rank()), context});
    return static_cast<int>(nodes_.size()) - 1;
  }

  Nodes add_nodes(const Region& region, const Values& values, const Split& context) {
    Nodes nodes;
    for (const Value value : values) nodes.push_back(add_node(region.type(value), context));
    return nodes;
  }

  void constrain(int id, Constraint constraint) {
    Node& node = nodes_[id];
    Sharding& sharding = constraint.sharding;
    if (!sharding.unreduced.is_independent_of(node.context)) sharding = Sharding(node.type->rank());
    Split used = node.context * sharding.unreduced;
    for (int64_t axis = 0; axis < node.type->rank(); ++axis) {
      sharding.dims[axis] = even_prefix(sharding.dims[axis], node.type->dims[axis]).independent_prefix(used);
      used = used * sharding.dims[axis];
    }
    node.constraint = std::move(constraint);
    node.is_given = true;
  }

  void add_link(Link link) {
    for (const int node : link.nodes) nodes_[node].links.push_back(static_cast<int>(links_.size()));
    links_.push_back(std::move(link));
  }

  void add_alike(const Nodes& nodes, bool merges) {
    add_link({nodes, Factoring::alike(nodes_[nodes[0]].type->dims, nodes.size()), true, merges});
  }

  /// Makes `targets` what the region's results become.
  void deliver(const Region& region, Scope& scope, const Nodes& targets, bool merges) {
    scope.results = targets;
    for (size_t i = 0; i < targets.size(); ++i)
      add_alike({targets[i], scope.values[region.results()[i]]}, merges);
  }

  Scope add_region(const Region& region, const Nodes& parameters, const Split& context) {
    Scope scope{Nodes(region.value_count())};
    for (size_t i = 0; i < parameters.size(); ++i) scope.values[region.parameters()[i]] = parameters[i];
    for (int position = 0; position < std::ssize(region.ops()); ++position) {
      const Op& op = region.ops()[position];
      Nodes operands;
      for (const Value operand : op.operands) operands.push_back(scope.values[operand]);
      const Nodes results = add_nodes(region, op.results, context);
      for (size_t i = 0; i < results.size(); ++i) scope.values[op.results[i]] = results[i];
      if (op.opcode == Opcode::While || op.opcode == Opcode::Case) {
        scope.regions[position] = add_control(op, operands, results, context);
      } else if (op.opcode == Opcode::Manual) {
        scope.regions[position].push_back(add_manual(op, operands, results, context));
      } else {
        add_op(region, op, operands, results);
      }
    }
    return scope;
  }

  void add_op(const Region& region, const Op& op, const Nodes& operands, const Nodes& results) {
    if (op.opcode == Opcode::Shard) return add_shard(region, op, operands[0], results[0]);
    if (op.opcode == Opcode::Barrier) {
      for (size_t i = 0; i < results.size(); ++i) add_alike({results[i], operands[i]}, true);
    } else if (class_of(op.opcode) == OpClass::Source ||
               (op.opcode == Opcode::Broadcast && nodes_[operands[0]].is_generated)) {
      nodes_[results[0]].is_generated = true;
    } else if (Factoring factoring = factor(region, op); !factoring.factors.empty()) {
      const bool is_lossless =
          is_elementwise(op.opcode) || op.opcode == Opcode::Reshape || op.opcode == Opcode::Transpose;
      add_link({join(operands, results), std::move(factoring), is_lossless});
    }
  }

  void add_shard(const Region& region, const Op& op, int operand, int result) {
    add_alike({result, operand}, false);
    if (op.attributes.has(attr::group)) {
      nodes_[operand].is_generated = false;
      Nodes& members = groups_[op.attributes[attr::group]];
      if (members.empty() || nodes_[members[0]].type->dims == nodes_[operand].type->dims)
        members.push_back(operand);
    }
    if (!op.attributes.has(attr::sharding)) return;
    const Constraint constraint =
        to_constraint(op.attributes[attr::sharding], nodes_[result].type->rank(), grid_.size());
    constrain(result, constraint);
    // A constraint that leaves nothing open also says how its operand is best made.
    const Op* producer = region.producer(op.operands[0]);
    if (constraint.open.empty() && producer && class_of(producer->opcode) != OpClass::Control &&
        !nodes_[operand].is_given && !nodes_[operand].is_generated)
      constrain(operand, constraint);
  }

  std::vector<Scope> add_control(const Op& op, const Nodes& operands, const Nodes& results,
                                 const Split& context) {
    const bool is_loop = op.opcode == Opcode::While;
    Nodes parameters = is_loop ? results : Nodes{};
    const size_t first = is_loop ? 0 : 1;
    for (size_t i = first; i < operands.size(); ++i) {
      if (i - first == parameters.size()) parameters.push_back(add_node(*nodes_[operands[i]].type, context));
      add_alike({parameters[i - first], operands[i]}, true);
    }
    std::vector<Scope> scopes;
    for (const Region& region : op.regions) {
      const bool is_condition = is_loop && scopes.empty();
      Scope& scope = scopes.emplace_back(add_region(region, parameters, context));
      deliver(region, scope, is_condition ? add_nodes(region, region.results(), context) : results,
              !is_condition);
    }
    return scopes;
  }

  Scope add_manual(const Op& op, const Nodes& operands, const Nodes& results, const Split& context) {
    const Split manual = to_split(op.attributes[attr::split], grid_.size());
    if (!manual.is_independent_of(context))
      fail(Code::InvalidArgument, describe(op), ": its axes are manual already");
    const Split inside = context * manual;
    const Region& body = op.regions[0];
    const Nodes parameters = add_nodes(body, body.parameters(), inside);
    for (size_t i = 0; i < operands.size(); ++i) {
      const int outer = add_node(*nodes_[operands[i]].type, context);
      add_alike({outer, operands[i]}, false);
      add_edge(op, attr::inputs, i, outer, parameters[i]);
    }
    Scope scope = add_region(body, parameters, inside);
    deliver(body, scope, add_nodes(body, body.results(), inside), false);
    for (size_t i = 0; i < results.size(); ++i) add_edge(op, attr::outputs, i, results[i], scope.results[i]);
    return scope;
  }

  void add_edge(const Op& op, Key<Attributes> side, size_t position, int outer, int inner) {
    const Type& share = *nodes_[inner].type;
    Constraint constraint = boundary_of(op.attributes, side, position, share.rank(), grid_.size());
    constrain(outer, constraint);
    const Sharding manual = manual_part(constraint.sharding, *nodes_[outer].type, share);
    Factoring factoring = Factoring::alike(share.dims, 2);
    for (int64_t axis = 0; axis < share.rank(); ++axis) {
      Dims& factors = factoring.arrays[0][axis];
      factors.insert(factors.begin(), factoring.add(manual.dims[axis].count(), Factor::Parallel));
      Split& split = constraint.sharding.dims[axis];
      split = share.dims[axis] == 0 ? Split() : split.after(manual.dims[axis]);
    }
    constraint.sharding.unreduced = {};
    constraint.sharding.reduction = Opcode::Add;
    constrain(inner, constraint);
    add_link({{outer, inner}, std::move(factoring)});
  }

  // Spreading.

  void enqueue(int id) {
    Link& link = links_[id];
    if (!std::exchange(link.is_queued, true)) queues_[!link.is_lossless].push_back(id);
  }

  /// The longest split of a factor that every array's starts or is the start of.
  struct Offer {
    Split split;
    bool is_final = false;
    /// The size of the largest array that has any of it.
    int64_t weight = 0;

    void add(const Split& other, int64_t size) {
      if (other.is_whole()) return;
      weight = std::max(weight, size);
      if (split.starts_with(other)) return;
      if (other.starts_with(split)) {
        if (!is_final) split = other;
      } else {
        split = split.common_prefix(other);
        is_final = true;
      }
    }
  };

  void spread(const Link& link) {
    if (link.merges) keep_unreduced(nodes_[link.nodes[0]], nodes_[link.nodes[1]].constraint.sharding);
    std::vector<Offer> offers;
    for (size_t array = 0; array < link.nodes.size(); ++array) {
      const Node& node = nodes_[link.nodes[array]];
      if (node.constraint.sharding.is_replicated()) continue;
      const Splits splits = link.factoring.project(array, node.constraint.sharding);
      offers.resize(splits.size());
      for (size_t factor = 0; factor < splits.size(); ++factor)
        offers[factor].add(splits[factor], node.type->size());
    }
    if (offers.empty()) return;
    Splits splits;
    for (const Offer& offer : offers) splits.push_back(offer.split);

    for (size_t array = 0; array < link.nodes.size(); ++array) {
      Node& node = nodes_[link.nodes[array]];
      if (node.is_generated) continue;
      const Axes& axes = link.factoring.arrays[array];
      Dims open = node.constraint.open;
      std::ranges::stable_sort(open, std::greater(), [&](int64_t axis) {
        int64_t weight = 0;
        for (const int64_t factor : axes[axis]) weight = std::max(weight, offers[factor].weight);
        return weight;
      });
      for (const int64_t axis : open) extend(node, axis, link.factoring.compose(axes[axis], splits));
    }
  }

  void extend(Node& node, int64_t axis, Split split) {
    Sharding& sharding = node.constraint.sharding;
    Split& current = sharding.dims[axis];
    if (split.count() <= current.count()) return;
    split = even_prefix(split, node.type->dims[axis])
                .independent_prefix(node.context * sharding.tiles(axis))
                .independent_prefix(node.constraint.replicated);
    if (split.count() <= current.count() || !split.starts_with(current)) return;
    current = std::move(split);
    for (const int link : node.links) enqueue(link);
  }

  void keep_unreduced(Node& node, const Sharding& source) {
    Sharding& sharding = node.constraint.sharding;
    if (source.unreduced.is_whole() || !sharding.unreduced.is_whole() ||
        !source.unreduced.is_independent_of(node.context * sharding.tiles()))
      return;
    sharding.unreduced = source.unreduced;
    sharding.reduction = source.reduction;
    for (const int link : node.links) enqueue(link);
  }

  RegionShardings layout_of(const Scope& scope) const {
    RegionShardings layout;
    for (const int node : scope.values) layout.values.push_back(nodes_[node].constraint.sharding);
    for (const int node : scope.results) layout.results.push_back(nodes_[node].constraint.sharding);
    for (const auto& [position, scopes] : scope.regions) {
      for (const Scope& inner : scopes) layout.regions[position].push_back(layout_of(inner));
    }
    return layout;
  }

  const Grid grid_;
  std::deque<Node> nodes_;
  std::vector<Link> links_;
  std::map<int64_t, Nodes> groups_;
  /// Of lossless links, and of the others.
  std::deque<int> queues_[2];
};

}  // namespace

RegionShardings propagate(const Region& main, const std::vector<Constraint>& parameters,
                          const std::vector<Constraint>& results, const Grid& grid) {
  return Propagator(grid).run(main, parameters, results);
}

Split replica_split(const Grid& grid) {
  Dims parts(grid.size());
  for (int64_t rank = 0; rank < grid.size(); ++rank) parts[rank] = rank / grid.partitions;
  return Split(std::move(parts));
}

Sharding manual_part(const Sharding& outer, const Type& whole, const Type& share) {
  Sharding manual = outer;
  for (int64_t axis = 0; axis < whole.rank(); ++axis)
    manual.dims[axis] =
        outer.dims[axis].major(share.dims[axis] == 0 ? 1 : whole.dims[axis] / share.dims[axis]);
  return manual;
}

}  // namespace ferrule::passes::shard
