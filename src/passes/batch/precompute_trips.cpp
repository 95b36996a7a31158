// Much of what a scan computes does not depend on its state: random numbers from each trip's key, or the
// product of each input with a matrix. One trip's share cannot fill a vector, but all trips together can. A
// key that the loop splits as it goes depends on nothing else, so a loop of its own makes all the keys first.
#include <algorithm>

#include "passes/batch/all_trips.h"
#include "passes/passes.h"
#include "passes/query.h"
#include "passes/rewrite.h"

namespace ferrule::passes {
namespace {

using namespace ir;

constexpr int64_t kMinTrips = 32;
/// Arithmetic on this many elements fills a vector as it is.
constexpr int64_t kLanes = 16;
constexpr int64_t kMaxRow = 4096;
constexpr int64_t kMaxStoredBytes = 32 << 20;
/// In additions: what a value must cost for reading it to be cheaper.
constexpr int kWorthStoring = 16;
const Type kIndex{ElementType::I32, {}};

/// Reading a matrix that crowds the first-level cache once for all trips pays, whatever the rows' length.
bool is_large_product(const Region& body, const Op& op) {
  return op.opcode == Opcode::Dot &&
         body.type(op.operands[0]).bytes() + body.type(op.operands[1]).bytes() > 16 << 10;
}

int cost_of(const Region& body, const Op& op) {
  if (op.opcode == Opcode::Dot) return is_large_product(body, op) ? kWorthStoring : 4;
  if (class_of(op.opcode) == OpClass::Source || class_of(op.opcode) == OpClass::Movement) return 0;
  if (op.opcode == Opcode::Divide || op.opcode == Opcode::Remainder || op.opcode == Opcode::Reduce) return 4;
  return is_elementary(op.opcode) ? 1 : kWorthStoring;
}

Values row_starts(Builder& b, Value trip, int64_t rank) {
  return join({trip}, Values(rank, b.full_integer(kIndex, 0)));
}

/// Gives a loop further carried values in front, of which the first counts the trips. `body` takes those
/// and then the old operands, and returns the others of those and then the old results.
Values extend_loop(Builder& b, const Op& loop, const Values& carried, const Values& invariants,
                   const Builder::Body& body) {
  const Values added = join({b.full_integer(kIndex, 0)}, carried);
  Op longer{Opcode::While, join(join(added, loop.operands), invariants), {}, {}, {}, loop.location};
  Types types = b.region().types(longer.operands);
  longer.regions.push_back(b.make_region(types, [&](Builder& inside, const Values& all) {
    return inside.inline_region(loop.regions[0], subrange(all, added.size(), loop.operands.size()));
  }));
  longer.regions.push_back(b.make_region(types, [&](Builder& inside, const Values& all) {
    return join({inside.apply(Opcode::Add, {all[0], inside.full_integer(kIndex, 1)})}, body(inside, all));
  }));
  types.resize(added.size() + loop.regions[1].results().size());
  return subrange(b.append(std::move(longer), types), 1, types.size() - 1);
}

class Precomputer {
 public:
  Precomputer(Builder& b, const Op& loop, const LoopCounters& found)
      : b_(b),
        loop_(loop),
        body_(loop.regions[1]),
        trips_(*found.trip_count),
        lines_(find_lines(b.region(), loop, found)),
        all_(b, loop, trips_, lines_) {}

  Replacement run() {
    find_keys();
    find_stored();
    int64_t bytes = 0;
    for (Value value : stored_) bytes += body_.type(value).bytes();
    for (size_t key : keys_) bytes += body_.type(body_.parameters()[key]).bytes();
    if (stored_.empty() || bytes > kMaxStoredBytes / trips_) return std::nullopt;

    const Values last_keys = stack_keys();
    for (const Op& op : body_.ops()) {
      if (!op.results.empty() && is_known_[op.result()]) all_.add(op, varies_[op.result()]);
    }
    Values stacks;
    for (Value value : stored_) stacks.push_back(all_.stack_of(value));
    Values results = extend_loop(
        b_, loop_, {}, stacks, [&](Builder& inside, const Values& all) { return read_stacks(inside, all); });
    for (size_t i = 0; i < keys_.size(); ++i) results[keys_[i]] = last_keys[i];
    return results;
  }

 private:
  /// Finds the values that are known before the loop runs, given the keys.
  void find_known() {
    is_known_.assign(body_.value_count(), false);
    varies_.assign(body_.value_count(), true);
    costs_.assign(body_.value_count(), 0);
    for (size_t i = 0; i < body_.parameters().size(); ++i) {
      const Value parameter = body_.parameters()[i];
      varies_[parameter] = i < body_.results().size();
      is_known_[parameter] = !varies_[parameter] || lines_[parameter];
    }
    for (size_t key : keys_) is_known_[body_.parameters()[key]] = true;
    for (const Op& op : body_.ops()) {
      if (op.results.empty() ||
          !std::ranges::all_of(op.operands, [&](Value v) -> bool { return is_known_[v]; }) ||
          !all_.accepts(op, varies_))
        continue;
      const bool varies = std::ranges::any_of(op.operands, [&](Value v) -> bool { return varies_[v]; });
      int cost = cost_of(body_, op);
      const int64_t size = body_.type(op.opcode == Opcode::Reduce ? op.operands[0] : op.result()).size();
      if (varies && size > (cost == 0 || is_large_product(body_, op) ? kMaxRow : kLanes - 1)) continue;
      for (Value operand : op.operands) cost = std::min(cost + costs_[operand], kWorthStoring);
      for (Value result : op.results) {
        is_known_[result] = true;
        varies_[result] = varies;
        costs_[result] = varies ? cost : 0;
      }
    }
  }

  /// The carried values that are costly to advance, and depend on no others.
  void find_keys() {
    constexpr int kMaxRounds = 4;
    for (size_t i = 0; i < body_.results().size() && !has_effects(loop_); ++i) {
      const Value parameter = body_.parameters()[i];
      const Type& type = body_.type(parameter);
      if (is_integer(type.element) && !is_signed(type.element) && type.size() < kLanes && !lines_[parameter])
        keys_.push_back(i);
    }
    for (int round = 1;; ++round) {
      find_known();
      if (std::erase_if(keys_, [&](size_t key) { return costs_[body_.results()[key]] < kWorthStoring; }) == 0)
        return;
      if (round == kMaxRounds) keys_.clear();
    }
  }

  /// The last known values that the rest of the body needs, where they are costly or come from a key.
  void find_stored() {
    std::vector<bool> is_needed(body_.value_count());
    for (size_t i = 0; i < body_.results().size(); ++i) {
      if (!std::ranges::binary_search(keys_, i)) is_needed[body_.results()[i]] = true;
    }
    for (auto op = body_.ops().rbegin(); op != body_.ops().rend(); ++op) {
      bool is_computed = has_effects(*op);
      for (Value result : op->results) {
        const bool is_stored = costs_[result] >= kWorthStoring && op->opcode != Opcode::Broadcast;
        if (is_needed[result] && is_stored) stored_.push_back(result);
        is_computed |= is_needed[result] && !is_stored;
      }
      for (Value operand : op->operands) is_needed[operand] = is_needed[operand] || is_computed;
    }
    for (size_t key : keys_) {
      if (is_needed[body_.parameters()[key]] && !stored_.empty()) stored_.push_back(body_.parameters()[key]);
    }
  }

  /// Returns the keys as the loop leaves them. All else in this copy of the loop is dead.
  Values stack_keys() {
    if (keys_.empty()) return {};
    Values empty;
    for (size_t key : keys_) {
      const Type type = b_.type(loop_.operands[key]);
      empty.push_back(b_.full_integer(type.with_dims(join({trips_}, type.dims)), 0));
    }
    const Values results = extend_loop(b_, loop_, empty, {}, [&](Builder& inside, const Values& all) {
      const Values state = subrange(all, 1 + keys_.size(), loop_.operands.size());
      Values stacks;
      for (size_t i = 0; i < keys_.size(); ++i) {
        const Dims dims = inside.type(state[keys_[i]]).dims;
        stacks.push_back(inside.dynamic_update_slice(all[1 + i],
                                                     inside.reshape(state[keys_[i]], join({1}, dims)),
                                                     row_starts(inside, all[0], std::ssize(dims))));
      }
      return join(stacks, inside.inline_region(body_, state));
    });
    Values last;
    for (size_t i = 0; i < keys_.size(); ++i) {
      all_.set(body_.parameters()[keys_[i]], results[i]);
      last.push_back(results[keys_.size() + keys_[i]]);
    }
    return last;
  }

  Values read_stacks(Builder& inside, const Values& all) const {
    Values renamed(body_.value_count(), -1);
    for (size_t i = 0; i < stored_.size(); ++i) {
      const Dims& dims = body_.type(stored_[i]).dims;
      const Value stack = all[1 + loop_.operands.size() + i];
      renamed[stored_[i]] = inside.reshape(
          inside.dynamic_slice(stack, row_starts(inside, all[0], std::ssize(dims)), join({1}, dims)), dims);
    }
    return copy_ops(body_, inside, subrange(all, 1, loop_.operands.size()), std::move(renamed),
                    body_.results());
  }

  Builder& b_;
  const Op& loop_;
  const Region& body_;
  const int64_t trips_;
  const Lines lines_;
  batch::AllTrips all_;
  /// Positions among the carried values, ascending.
  std::vector<size_t> keys_;
  /// These three are by value of the body.
  std::vector<bool> is_known_;
  std::vector<bool> varies_;
  std::vector<int> costs_;
  Values stored_;
};

}  // namespace

Region precompute_trips(Region region) {
  return rewrite(std::move(region), [](Builder& b, Op& op, const Types&) -> Replacement {
    if (op.opcode != Opcode::While) return std::nullopt;
    const LoopCounters found = find_counters(b.region(), op);
    if (found.trip_count.value_or(0) < kMinTrips) return std::nullopt;
    return Precomputer(b, op, found).run();
  });
}

}  // namespace ferrule::passes
