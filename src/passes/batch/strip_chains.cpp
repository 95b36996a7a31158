// Fusion cuts a long chain of elementwise ops into several kernels. In strips, what passes between those
// stays in the cache.
#include <algorithm>
#include <map>
#include <set>

#include "passes/batch/strips_builder.h"
#include "passes/passes.h"
#include "passes/query.h"

namespace ferrule::passes {
namespace {

using namespace ir;
using namespace batch;

/// About as much work as one kernel holds, in additions.
constexpr int64_t kLongChain = 900;
/// A strip of each of a dozen arrays fits the level-2 cache, and a kernel this long hides latency with
/// several vectors.
constexpr int64_t kStripElements = 4096;
constexpr int64_t kLeastStrips = 16;

/// Zero for an op that cannot be in a chain.
int64_t work_of(const Region& region, const Op& op) {
  if (!is_elementwise(op.opcode) || region.type(op.result()).size() < kLeastStrips * kStripElements) return 0;
  return is_elementary(op.opcode) ? 1 : 20;
}

bool has_long_work(const Region& region) {
  int64_t work = 0;
  for (const Op& op : region.ops()) work += work_of(region, op);
  return work > kLongChain;
}

/// The positions of each long chain's ops, by that of its last. No other op reads from a chain before that.
std::map<int, std::set<int>> find_chains(const Region& region) {
  const std::vector<Op>& ops = region.ops();
  // Each op of a chain leads towards its last. The rest holds for last ops only.
  Dims next = sequence(0, std::ssize(ops));
  Dims work(ops.size());
  std::vector<bool> may_grow(ops.size());
  const auto last_of = [&](int64_t position) {
    while (next[position] != position) position = next[position] = next[next[position]];
    return static_cast<int>(position);
  };
  for (int position = 0; position < ops.size(); ++position) {
    work[position] = work_of(region, ops[position]);
    may_grow[position] = work[position] > 0;
    for (const Value operand : ops[position].operands) {
      const int last = region.position(operand) < 0 ? position : last_of(region.position(operand));
      if (last == position || !may_grow[last]) continue;
      may_grow[last] = false;
      if (!may_grow[position]) continue;
      next[last] = position;
      work[position] += work[last];
    }
  }
  std::map<int, std::set<int>> chains;
  for (int position = 0; position < ops.size(); ++position) {
    if (work[last_of(position)] > kLongChain) chains[last_of(position)].insert(position);
  }
  return chains;
}

class Stripper {
 public:
  explicit Stripper(const Region& source)
      : source_(source), ops_(source.ops()), classes_(source), uses_(count_uses(source)), next_(source) {}

  Region run(const std::map<int, std::set<int>>& chains) && {
    std::map<int, Batch> batches;
    std::vector<bool> is_in_strips(ops_.size());
    for (const auto& [last, members] : chains) {
      const std::optional<Batch> batch = choose_batch(members, ops_[last].result());
      if (!batch) continue;
      batches[last] = *batch;
      for (const int member : members) is_in_strips[member] = true;
    }
    for (int position = 0; position < ops_.size(); ++position) {
      if (!is_in_strips[position]) next_.append(ops_[position]);
      if (batches.contains(position)) append_strips(chains.at(position), batches.at(position));
    }
    return std::move(next_).finish();
  }

 private:
  bool can_split(int position, int axis_class) const {
    return classes_.axis_in(axis_class, source_, ops_[position].result()) >= 0 &&
           classes_.coupling(axis_class, position) == Coupling::None;
  }

  /// Takes the first axis that gives enough strips.
  std::optional<Batch> choose_batch(const std::set<int>& members, Value array) const {
    const Type& type = source_.type(array);
    for (int64_t axis = 0; axis < type.rank(); ++axis) {
      const int axis_class = classes_.class_of(source_, array, axis);
      const int64_t size = type.dims[axis];
      if (size < kLeastStrips || size > INT32_MAX ||
          !std::ranges::all_of(members, [&](int position) { return can_split(position, axis_class); }))
        continue;
      return Batch{axis_class, size, ceil_div(kStripElements, type.size() / size)};
    }
    return std::nullopt;
  }

  void append_strips(const std::set<int>& members, const Batch& batch) {
    std::set<int> computed = members;
    std::map<Value, int> inner_uses;
    for (const int member : members) {
      for (const Value operand : ops_[member].operands) {
        ++inner_uses[operand];
        const bool is_free =
            source_.producer(operand, Opcode::Broadcast) || source_.producer(operand, Opcode::Iota);
        if (is_free && can_split(source_.position(operand), batch.axis_class))
          computed.insert(source_.position(operand));
      }
    }
    StripsBuilder strips(classes_, batch, source_, next_, ops_[*members.begin()].location);
    for (const int position : computed) {
      strips.add(ops_[position]);
      const Value result = ops_[position].result();
      if (members.contains(position) && inner_uses[result] < uses_[result]) strips.add_output(result, false);
    }
    std::move(strips).finish();
  }

  const Region& source_;
  const std::vector<Op>& ops_;
  const AxisClasses classes_;
  const std::vector<int> uses_;
  Successor next_;
};

}  // namespace

bool may_have_long_chains(const Region& region) {
  return has_long_work(region) ||
         any_op(region, [](const Op& op) { return std::ranges::any_of(op.regions, has_long_work); });
}

Region strip_chains(Region region) {
  region = rewrite_bodies(std::move(region), [](Opcode owner, Region body) {
    return owner == Opcode::Strips ? std::move(body) : strip_chains(std::move(body));
  });
  const std::map<int, std::set<int>> chains = find_chains(region);
  return chains.empty() ? std::move(region) : Stripper(region).run(chains);
}

}  // namespace ferrule::passes
