// One factorisation of a few hundred rows keeps few threads busy, but an optimiser or a tensor network has
// many that do not depend on each other.
#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "base/calls/joint.h"
#include "passes/passes.h"
#include "passes/query.h"
#include "passes/rewrite.h"

namespace ferrule::passes {
namespace {

using namespace ir;

/// In elements of a matrix. Smaller ones are not worth a thread.
constexpr int64_t kLeastSize = 1024;
/// A larger one shares its own work well, so it must not wait for one thread beside a much smaller one.
constexpr int64_t kLargeSize = 1 << 16;
/// A batch of so many has tasks enough.
constexpr int64_t kAmpleBatch = 16;
/// All their operands and results exist at once.
constexpr size_t kMostCalls = 64;
constexpr int64_t kMostBytes = 256 << 20;
/// The calls lie within this distance, which keeps the search linear.
constexpr size_t kReach = 4096;

/// The size of the matrices of a call that may be joined with others, or else 0.
int64_t matrix_size(const Region& region, const Op& op) {
  if (!is_factorisation(op) || op.operands.empty()) return 0;
  const Type& type = region.type(op.operands[0]);
  const int64_t size = type.rank() < 2 ? 0 : type.dims.back() * type.dims.end()[-2];
  return size >= kLeastSize && type.size() < kAmpleBatch * size ? size : 0;
}

/// Ops are known by their positions.
class Joiner {
 public:
  explicit Joiner(const Region& source)
      : source_(source), ops_(source.ops()), order_(sequence(0, std::ssize(ops_))), next_(source) {}

  Region run() && {
    for (size_t at = 0; at < order_.size(); ++at) {
      while (!calls_.contains(order_[at]) && matrix_size(source_, ops_[order_[at]]) > 0) gather_calls(at);
      const auto found = calls_.find(order_[at]);
      if (found == calls_.end() || found->second.size() == 1) {
        next_.append(ops_[order_[at]]);
      } else if (!found->second.empty()) {
        append_joint(found->second);
      }
    }
    return std::move(next_).finish();
  }

 private:
  bool are_alike(const Op& a, const Op& b) const {
    const int64_t size = matrix_size(source_, b);
    if (size == 0 || a.attributes[attr::target] != b.attributes[attr::target]) return false;
    return std::max(size, matrix_size(source_, a)) <= kLargeSize ||
           source_.types(a.operands) == source_.types(b.operands);
  }

  /// Finds the calls that can join the one at this place of the order, and makes them neighbours: what they
  /// need comes before them, and what needs them after.
  void gather_calls(size_t first) {
    const Op& leader = ops_[order_[first]];
    Dims before;
    Dims calls;
    Dims after;
    std::unordered_set<int64_t> waiting;
    int64_t bytes = 0;
    size_t end = first;
    for (size_t at = first;
         at < std::min(order_.size(), first + kReach) && calls.size() < kMostCalls && bytes < kMostBytes;
         ++at) {
      const Op& op = ops_[order_[at]];
      if (has_effects(op) || calls_.contains(order_[at])) break;
      const bool depends = std::ranges::any_of(
          op.operands, [&](Value operand) { return waiting.contains(source_.position(operand)); });
      if (!depends && !are_alike(leader, op)) continue;
      waiting.insert(order_[at]);
      if (depends) continue;
      calls.push_back(order_[at]);
      bytes += source_.type(op.operands[0]).bytes();
      end = at + 1;
    }
    for (size_t at = first; at < end; ++at) {
      if (!contains(calls, order_[at])) (waiting.contains(order_[at]) ? after : before).push_back(order_[at]);
    }
    std::ranges::copy(join(join(before, calls), after), order_.begin() + first);
    for (const int64_t call : calls) calls_[call] = call == calls[0] ? calls : Dims{};
  }

  void append_joint(const Dims& calls) {
    Op joint{.opcode = Opcode::CustomCall, .location = ops_[calls[0]].location};
    JointSpec spec;
    for (const int64_t position : calls) {
      const Op& call = ops_[position];
      joint.operands = join(std::move(joint.operands), call.operands);
      joint.results = join(std::move(joint.results), call.results);
      spec.parts.push_back({call.attributes[attr::target],
                            call.attributes.has(attr::config) ? call.attributes[attr::config] : Attributes{},
                            std::ssize(call.operands), std::ssize(call.results)});
    }
    joint.attributes = {{attr::target, std::string(JointSpec::kTarget)}, {attr::config, spec.config()}};
    next_.append(std::move(joint));
  }

  const Region& source_;
  const std::vector<Op>& ops_;
  Dims order_;
  /// For the first of some calls, all of them; for the others, none.
  std::unordered_map<int64_t, Dims> calls_;
  Successor next_;
};

}  // namespace

bool is_factorisation(const Op& op) {
  constexpr std::string_view kRoutines[] = {"geev",  "gees",  "geqp3", "geqrf", "gesdd", "gesvd", "getrf",
                                            "heevd", "orgqr", "potrf", "syevd", "trsm",  "ungqr"};
  if (op.opcode != Opcode::CustomCall || has_effects(op)) return false;
  const std::string& target = op.attributes[attr::target];
  return target.starts_with("lapack_") && std::ranges::any_of(kRoutines, [&](std::string_view routine) {
           return std::ranges::any_of(std::string_view("sdcz"), [&](char letter) {
             return target == cat("lapack_", letter, routine, "_ffi");
           });
         });
}

Region join_factorisations(Region region) {
  region = rewrite_bodies(std::move(region), [](Opcode owner, Region body) {
    return owner == Opcode::Strips ? std::move(body) : join_factorisations(std::move(body));
  });
  const auto count =
      std::ranges::count_if(region.ops(), [&](const Op& op) { return matrix_size(region, op) > 0; });
  return count < 2 ? std::move(region) : Joiner(region).run();
}

}  // namespace ferrule::passes
