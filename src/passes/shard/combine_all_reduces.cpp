// A small sum is put off, and with it all that depends on it, until another collective or an effect needs its
// result. The sums that have gathered by then become one op. Every device has the same program, so all still
// meet in the same order.
#include <algorithm>
#include <utility>

#include "passes/query.h"
#include "passes/rewrite.h"
#include "passes/shard/shard.h"

namespace ferrule::passes {
namespace {

using namespace ir;

/// Past this, moving the data takes far longer than meeting, and waiting only keeps memory in use.
constexpr int64_t kMostPendingBytes = 4 << 20;

class Combiner {
 public:
  explicit Combiner(Region source) : source_(std::move(source)), next_(source_), ops_(source_.take_ops()) {}

  Region run() && {
    for (Op& op : ops_) visit(op);
    flush();
    return std::move(next_).finish();
  }

 private:
  void visit(Op& op) {
    const bool is_control = class_of(op.opcode) == OpClass::Control;
    for (Region& inner : op.regions) {
      if (is_control) inner = combine_all_reduces(std::move(inner));
    }
    const bool is_blocked = std::ranges::any_of(op.operands, [&](Value value) { return next_[value] < 0; });
    const bool is_collective = class_of(op.opcode) == OpClass::Distributed && !op.operands.empty();
    if (is_blocked && !is_collective && !is_control && !has_effects(op)) return blocked_.push_back(&op);
    if (is_blocked || has_effects(op)) flush();
    if (op.opcode != Opcode::AllReduce || binary_combiner(op.regions[0]) != Opcode::Add)
      return next_.append(std::move(op));

    for (const Value operand : op.operands) pending_bytes_ += source_.type(operand).bytes();
    const auto like = std::ranges::find_if(sums_, [&](const Op* sum) {
      return sum->attributes == op.attributes &&
             source_.type(sum->result()).element == source_.type(op.result()).element;
    });
    if (like == sums_.end()) {
      sums_.push_back(&op);
    } else {
      (*like)->operands = join(std::move((*like)->operands), op.operands);
      (*like)->results = join(std::move((*like)->results), op.results);
    }
    if (pending_bytes_ > kMostPendingBytes) flush();
  }

  void flush() {
    for (Op* op : std::exchange(sums_, {})) next_.append(std::move(*op));
    for (Op* op : std::exchange(blocked_, {})) next_.append(std::move(*op));
    pending_bytes_ = 0;
  }

  Region source_;
  /// -1 for what has been put off.
  Successor next_;
  std::vector<Op> ops_;
  std::vector<Op*> sums_;
  std::vector<Op*> blocked_;
  int64_t pending_bytes_ = 0;
};

}  // namespace

Region combine_all_reduces(Region region) { return Combiner(std::move(region)).run(); }

}  // namespace ferrule::passes
