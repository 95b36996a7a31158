// What a scan computes only to stack it, such as a log-likelihood or all that a gradient saves, is computed
// after the loop, for all trips at once. The loop stacks what that is made from, but for the inputs and
// counters and what elementwise ops make of them, which can be computed again with the same bits.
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

class Postponer {
 public:
  Postponer(Builder& b, const Op& loop, const LoopCounters& found)
      : b_(b),
        loop_(loop),
        body_(loop.regions[1]),
        trips_(*found.trip_count),
        lines_(find_lines(b.region(), loop, found)),
        all_(b, loop, trips_, lines_),
        known_(all_.find_known({}, false)),
        is_postponed_(body_.value_count()) {}

  Replacement run() {
    for (int64_t position : find_filled(loop_, trips_, lines_)) {
      const Type& row = body_.type(update_of(position).operands[1]);
      if (row.size() < kLanes && row.dims[0] == 1 && b_.type(loop_.operands[position]).dims[0] == trips_)
        outputs_.push_back(position);
    }
    if (outputs_.empty() || !choose()) return std::nullopt;

    const Values stacked = append_stacking(b_, loop_, trips_, inputs_);
    for (size_t i = 0; i < inputs_.size(); ++i) all_.set(inputs_[i], stacked[i]);
    for (const Op& op : body_.ops()) {
      if (!op.results.empty() && (known_.is_known[op.result()] || is_postponed_[op.result()]))
        all_.add(op, known_.varies[op.result()]);
    }
    Values results = subrange(stacked, inputs_.size(), body_.results().size());
    for (int64_t position : outputs_) {
      const Op& update = update_of(position);
      const Value rows = b_.reshape(all_.stack_of(update.operands[1]), body_.type(update.result()).dims);
      results[position] = lines_[update.operands[2]]->step < 0 ? b_.reverse(rows, {0}) : rows;
    }
    return results;
  }

 private:
  const Op& update_of(int64_t position) const { return *body_.producer(body_.results()[position]); }

  /// Finds the ops that only the outputs need, and their inputs. Returns whether postponing them pays.
  bool choose() {
    std::vector<bool> is_needed(body_.value_count());
    std::vector<bool> is_wanted(body_.value_count());
    for (int64_t i = 0; i < std::ssize(body_.results()); ++i) {
      if (!std::ranges::binary_search(outputs_, i)) is_needed[body_.results()[i]] = true;
    }
    for (int64_t position : outputs_) is_wanted[update_of(position).operands[1]] = true;
    const auto is_small = [&](Value value) {
      return known_.is_known[value] || body_.type(value).size() < kLanes;
    };
    int64_t saving = 0;
    int64_t remaining = 0;
    int64_t bytes = 0;
    for (auto op = body_.ops().rbegin(); op != body_.ops().rend(); ++op) {
      const auto marks = [&](const std::vector<bool>& flags) {
        return std::ranges::any_of(op->results, [&](Value value) -> bool { return flags[value]; });
      };
      if (marks(known_.is_known) || !(marks(is_wanted) || marks(is_needed) || has_effects(*op))) continue;
      const bool postpones =
          !marks(is_needed) && all_.suits(*op, known_.varies) && std::ranges::all_of(op->operands, is_small);
      for (Value operand : op->operands) (postpones ? is_wanted : is_needed)[operand] = true;
      for (Value result : op->results) is_postponed_[result] = postpones;
      if (postpones) bytes += all_.product_bytes(*op, known_.varies);
      if (op->results.empty()) continue;
      const int64_t vectors = ceil_div(body_.type(op->result()).size(), kLanes);
      (postpones ? saving : remaining) += all_.cost_of(*op) * vectors;
    }
    for (Value value = 0; value < body_.value_count(); ++value) {
      if (!is_wanted[value] || known_.is_known[value] || is_postponed_[value]) continue;
      inputs_.push_back(value);
      bytes += body_.type(value).bytes();
    }
    // Each stack is a stream of stores, and the cache follows only so many.
    constexpr int64_t kStackCost = 4;
    saving += kStackCost * (std::ssize(outputs_) - std::ssize(inputs_));
    // A little work fits in the gaps of a long trip.
    return saving >= std::max<int64_t>(kWorthStoring, remaining / 3) && bytes <= kMaxStoredBytes / trips_;
  }

  Builder& b_;
  const Op& loop_;
  const Region& body_;
  const int64_t trips_;
  const Lines lines_;
  AllTrips all_;
  const Known known_;
  /// Positions among the carried values, ascending.
  Dims outputs_;
  std::vector<bool> is_postponed_;
  Values inputs_;
};

}  // namespace

Region postpone_outputs(Region region) {
  return rewrite_scans(std::move(region), [](Builder& b, const Op& loop, const LoopCounters& found) {
    return Postponer(b, loop, found).run();
  });
}

}  // namespace ferrule::passes
