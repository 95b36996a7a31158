// A product that makes far more than it reads, such as attention's scores or a wide hidden layer, is often
// digested again by other products. All ops from the one to the others then run strip by strip, so that the
// large arrays never exist whole, and a bias, an activation or a softmax finds its input in the cache.
#include "passes/batch/chain_products.h"

#include <algorithm>
#include <set>

#include "passes/batch/strips_builder.h"
#include "passes/query.h"
#include "passes/rewrite.h"

namespace ferrule::passes {
namespace {

using namespace ir;
using namespace batch;

/// Each strip runs on one thread.
constexpr int64_t kLeastStrips = 16;
/// An operand that all strips share is packed by each, which only so many rows repay.
constexpr int64_t kLeastSharingRows = 64;
constexpr int64_t kAmpleSharingRows = 256;
/// The ops of a chain lie within this distance, which keeps the search linear.
constexpr int kReach = 256;

/// The size from which an array counts as large beside the product's operands.
int64_t large_size(const Region& region, const Op& dot) {
  return 2 * std::max(region.type(dot.operands[0]).size(), region.type(dot.operands[1]).size());
}

/// An array that fits the shared cache stays there anyway.
bool expands(const Region& region, const Op& op, const Caches& caches) {
  return op.opcode == Opcode::Dot && region.type(op.result()).bytes() >= caches.shared &&
         region.type(op.result()).size() >= large_size(region, op);
}

/// Ops are known by their positions.
struct Chain {
  /// The first product, and what follows from it.
  std::set<int> members;
  /// Those, and the ops before that make large operands for them.
  std::set<int> computed;
  /// Other ops between the members that need their results.
  std::set<int> delayed;
  Batch batch;
};

class Chainer {
 public:
  Chainer(const Region& source, const Caches& caches)
      : caches_(caches),
        source_(source),
        ops_(source.ops()),
        classes_(source),
        users_(source.value_count()),
        next_(source),
        is_in_strips_(ops_.size()) {
    for (int position = 0; position < ops_.size(); ++position) {
      for (const Value operand : ops_[position].operands) users_[operand].push_back(position);
    }
    for (const Value result : source.results()) users_[result].push_back(INT32_MAX);
  }

  Region run() && {
    for (int position = 0; position < ops_.size(); ++position) {
      const std::optional<Chain> chain =
          expands(source_, ops_[position], caches_) ? find_chain(position) : std::nullopt;
      if (!chain) {
        next_.append(ops_[position]);
        continue;
      }
      for (; position < *chain->members.rbegin(); ++position) {
        if (!chain->members.contains(position) && !chain->delayed.contains(position))
          next_.append(ops_[position]);
      }
      append_strips(*chain);
      for (const int member : chain->members) is_in_strips_[member] = true;
      for (const int delayed : chain->delayed) next_.append(ops_[delayed]);
    }
    return std::move(next_).finish();
  }

 private:
  /// Every op that reads a large array of the chain must join it, and so must all that lie between.
  std::optional<Chain> find_chain(int first) const {
    const int64_t large = large_size(source_, ops_[first]);
    const auto is_large = [&](Value value) { return source_.type(value).size() >= large; };
    Chain chain{{first}};
    for (const int position : chain.members) {
      for (const Value result : ops_[position].results) {
        if (!is_large(result) || users_[result].empty()) continue;
        if (users_[result].back() - first > kReach) return std::nullopt;
        chain.members.insert(users_[result].begin(), users_[result].end());
      }
    }
    const int last = *chain.members.rbegin();
    std::set<int> dependent{first};
    for (int position = first; position <= last; ++position) {
      if (has_effects(ops_[position])) return std::nullopt;
      for (const Value operand : ops_[position].operands) {
        if (dependent.contains(source_.position(operand))) dependent.insert(position);
      }
    }
    int digesting_products = 0;
    for (auto position = dependent.rbegin(); position != dependent.rend(); ++position) {
      const Op& op = ops_[*position];
      if (!chain.members.contains(*position)) {
        chain.delayed.insert(*position);
        continue;
      }
      const bool reads_large = std::ranges::any_of(op.operands, is_large);
      if (op.opcode == Opcode::Dot && !reads_large && !is_large(op.result())) return std::nullopt;
      digesting_products += op.opcode == Opcode::Dot && reads_large;
      for (const Value operand : op.operands) {
        if (dependent.contains(source_.position(operand))) chain.members.insert(source_.position(operand));
      }
    }
    if (digesting_products == 0 || !choose_batch(chain, ops_[first].result())) return std::nullopt;
    add_feeders(chain, large);
    return chain;
  }

  bool can_split(int position, int axis_class) const {
    const Op& op = ops_[position];
    const bool is_plain = is_elementwise(op.opcode) || op.opcode == Opcode::Dot ||
                          op.opcode == Opcode::Reduce || op.opcode == Opcode::Iota ||
                          op.opcode == Opcode::Broadcast || op.opcode == Opcode::Reshape ||
                          op.opcode == Opcode::Transpose;
    return is_plain && classes_.axis_in(axis_class, source_, op.result()) >= 0 &&
           classes_.coupling(axis_class, position) == Coupling::None;
  }

  /// Takes the first axis of the large array that gives enough strips.
  bool choose_batch(Chain& chain, Value array) const {
    const Type& type = source_.type(array);
    for (int64_t axis = 0; axis < type.rank(); ++axis) {
      const int axis_class = classes_.class_of(source_, array, axis);
      const int64_t size = type.dims[axis];
      if (size < kLeastStrips || size > INT32_MAX || !std::ranges::all_of(chain.members, [&](int position) {
            return can_split(position, axis_class);
          })) {
        continue;
      }
      const bool shares = std::ranges::any_of(chain.members, [&](int position) {
        return ops_[position].opcode == Opcode::Dot &&
               std::ranges::any_of(ops_[position].operands, [&](Value operand) {
                 return classes_.axis_in(axis_class, source_, operand) < 0;
               });
      });
      const int64_t wanted =
          std::max(caches_.level2 / 2 / (type.bytes() / size), shares ? kAmpleSharingRows : 1);
      const int64_t width = std::min(wanted, size / kLeastStrips);
      if (shares && width < kLeastSharingRows) continue;
      // The last strip overlaps the one before, by as little as can be.
      chain.batch = {axis_class, size, ceil_div(size, ceil_div(size, width))};
      return true;
    }
    return false;
  }

  /// Those that cost nothing are repeated, even where others need them too.
  void add_feeders(Chain& chain, int64_t large) const {
    chain.computed = chain.members;
    const auto is_computed = [&](int position) { return chain.computed.contains(position); };
    for (auto position = chain.computed.end(); position != chain.computed.begin();) {
      for (const Value operand : ops_[*--position].operands) {
        const Op* op = source_.producer(operand);
        if (!op || op->results.size() > 1 || is_in_strips_[source_.position(operand)] ||
            !can_split(source_.position(operand), chain.batch.axis_class))
          continue;
        const bool is_free = op->opcode == Opcode::Iota || op->opcode == Opcode::Broadcast ||
                             op->opcode == Opcode::Reshape || op->opcode == Opcode::Compare;
        if (source_.type(operand).size() >= large &&
            (is_free || std::ranges::all_of(users_[operand], is_computed)))
          chain.computed.insert(source_.position(operand));
      }
    }
  }

  void append_strips(const Chain& chain) {
    StripsBuilder strips(classes_, chain.batch, source_, next_, ops_[*chain.members.begin()].location);
    const auto is_member = [&](int position) { return chain.members.contains(position); };
    for (const int position : chain.computed) {
      strips.add(ops_[position]);
      for (const Value result : ops_[position].results) {
        if (is_member(position) && !std::ranges::all_of(users_[result], is_member))
          strips.add_output(result, false);
      }
    }
    std::move(strips).finish();
  }

  const Caches& caches_;
  const Region& source_;
  const std::vector<Op>& ops_;
  const AxisClasses classes_;
  /// For each value, in order. The region itself comes after all ops.
  std::vector<std::vector<int>> users_;
  Successor next_;
  /// By position: the members of earlier chains, whose operands may exist nowhere else.
  std::vector<bool> is_in_strips_;
};

}  // namespace

bool may_have_chains(const Region& region, const Caches& caches) {
  return std::ranges::any_of(region.ops(), [&](const Op& op) {
    return expands(region, op, caches) || std::ranges::any_of(op.regions, [&](const Region& inner) {
             return may_have_chains(inner, caches);
           });
  });
}

Region chain_products(Region region, const Caches& caches) {
  region = rewrite_bodies(std::move(region), [&](Opcode owner, Region body) {
    return owner == Opcode::Strips ? std::move(body) : chain_products(std::move(body), caches);
  });
  const bool has_start =
      std::ranges::any_of(region.ops(), [&](const Op& op) { return expands(region, op, caches); });
  return has_start ? Chainer(region, caches).run() : std::move(region);
}

}  // namespace ferrule::passes
