// Much of what a scan computes does not depend on its state: random numbers from each trip's key, or the
// product of each input with a matrix. One trip's share cannot fill a vector, but all trips together can. A
// key that the loop splits as it goes depends on nothing else, so a loop of its own makes all the keys first.
#include <algorithm>

#include "passes/batch/all_trips.h"
#include "passes/batch/stacks.h"
#include "passes/passes.h"
#include "passes/query.h"
#include "passes/rewrite.h"

namespace ferrule::passes {
namespace {

using namespace ir;
using namespace batch;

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
    int64_t bytes = find_stored();
    for (Value value : stored_) bytes += body_.type(value).bytes();
    for (size_t key : keys_) bytes += body_.type(body_.parameters()[key]).bytes();
    if (stored_.empty() || bytes > kMaxStoredBytes / trips_) return std::nullopt;

    const Values last_keys = stack_keys();
    for (const Op& op : body_.ops()) {
      if (!op.results.empty() && known_.is_known[op.result()]) all_.add(op, known_.varies[op.result()]);
    }
    Values stacks;
    for (Value value : stored_) stacks.push_back(all_.stack_of(value));
    Values results = append_reading(b_, loop_, stored_, stacks);
    for (size_t i = 0; i < keys_.size(); ++i) results[keys_[i]] = last_keys[i];
    return results;
  }

 private:
  /// The carried values that are costly to advance, and depend on no others.
  void find_keys() {
    constexpr int kMaxRounds = 4;
    // The keys come from a second copy of the loop, which would repeat its effects.
    const size_t candidates = has_effects(loop_) ? 0 : body_.results().size();
    for (size_t i = 0; i < candidates; ++i) {
      const Value parameter = body_.parameters()[i];
      const Type& type = body_.type(parameter);
      if (is_integer(type.element) && !is_signed(type.element) && type.size() < kLanes && !lines_[parameter])
        keys_.push_back(i);
    }
    for (int round = 1;; ++round) {
      known_ = all_.find_known(keys_, true);
      const auto is_no_key = [&](size_t key) {
        const Value next = body_.results()[key];
        return known_.costs[next] < kWorthStoring || known_.is_delicate[next];
      };
      if (std::erase_if(keys_, is_no_key) == 0) return;
      if (round == kMaxRounds) keys_.clear();
    }
  }

  /// The last known values that the rest of the body needs, where they are costly or come from a key, and
  /// those that would otherwise be rounded in one way inside the loop and in another outside. Returns the
  /// bytes for each trip of the products outside.
  int64_t find_stored() {
    int64_t bytes = 0;
    std::vector<bool> is_outside(body_.value_count());
    std::vector<bool> is_needed(body_.value_count());
    for (size_t i = 0; i < body_.results().size(); ++i) {
      if (!std::ranges::binary_search(keys_, i)) is_needed[body_.results()[i]] = true;
    }
    for (auto op = body_.ops().rbegin(); op != body_.ops().rend(); ++op) {
      bool is_computed = has_effects(*op);
      const bool is_costly = !op->results.empty() && known_.costs[op->result()] >= kWorthStoring &&
                             op->opcode != Opcode::Broadcast;
      const bool goes_outside = std::ranges::any_of(
          op->results, [&](Value v) { return is_outside[v] || (is_needed[v] && is_costly); });
      const bool is_stored = is_costly || (goes_outside && depends_on_order(body_, *op));
      for (Value result : op->results) {
        if (is_needed[result] && is_stored) stored_.push_back(result);
        is_computed |= is_needed[result] && !is_stored;
      }
      for (Value operand : op->operands) {
        is_needed[operand] = is_needed[operand] || is_computed;
        is_outside[operand] = is_outside[operand] || goes_outside;
      }
      if (goes_outside) bytes += all_.product_bytes(*op, known_.varies);
    }
    for (size_t key : keys_) {
      if (is_needed[body_.parameters()[key]] && !stored_.empty()) stored_.push_back(body_.parameters()[key]);
    }
    return bytes;
  }

  /// Returns the keys as the loop leaves them. All else in this copy of the loop is dead.
  Values stack_keys() {
    if (keys_.empty()) return {};
    Values keys;
    for (size_t key : keys_) keys.push_back(body_.parameters()[key]);
    const Values results = append_stacking(b_, loop_, trips_, keys);
    Values last;
    for (size_t i = 0; i < keys_.size(); ++i) {
      all_.set(body_.parameters()[keys_[i]], results[i]);
      last.push_back(results[keys_.size() + keys_[i]]);
    }
    return last;
  }

  Builder& b_;
  const Op& loop_;
  const Region& body_;
  const int64_t trips_;
  const Lines lines_;
  AllTrips all_;
  /// Positions among the carried values, ascending.
  std::vector<size_t> keys_;
  Known known_;
  Values stored_;
};

}  // namespace

Region precompute_trips(Region region) {
  return rewrite_scans(std::move(region), [](Builder& b, const Op& loop, const LoopCounters& found) {
    return Precomputer(b, loop, found).run();
  });
}

}  // namespace ferrule::passes
