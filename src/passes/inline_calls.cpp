#include <algorithm>
#include <unordered_map>

#include "base/calls/attention.h"
#include "passes/passes.h"
#include "passes/rewrite.h"

namespace ferrule::passes {
namespace {

using namespace ir;

/// Both limits are below the verifier's, which leaves passes room to add ops and regions.
constexpr int64_t kMaxInlinedOps = 4'000'000;
/// Of calls and regions together. Passes recurse over regions, so this bounds their use of the stack.
constexpr int kMaxInlinedDepth = 600;

class Inliner {
 public:
  Inliner(const Module& module, bool keeps_attention) : keeps_attention_(keeps_attention) {
    for (const Function& function : module.functions) callees_.emplace(function.name, Callee{&function.body});
  }

  Region run(const Region& main) {
    measure(main, 0);
    return copy(main);
  }

 private:
  /// Of a region once its calls are inlined.
  struct Size {
    int64_t ops = 0;
    int depth = 0;
  };
  struct Callee {
    const Region* body;
    std::optional<Size> size;
  };

  Callee& callee(const Op& call) {
    const auto found = callees_.find(call.attributes[attr::callee]);
    ensure(found != callees_.end(), "a verified call has a callee");
    return found->second;
  }

  static void check_depth(int depth) {
    if (depth > kMaxInlinedDepth) {
      fail(Code::ResourceExhausted, "calls and control flow are recursive, or nest more than ",
           kMaxInlinedDepth, " deep");
    }
  }

  Size measure(const Region& region, int depth) {
    check_depth(depth);
    Size size;
    const auto include = [&](Size inner) {
      size = {size.ops + inner.ops, std::max(size.depth, inner.depth + 1)};
      check_depth(depth + size.depth);
    };
    for (const Op& op : region.ops()) {
      ++size.ops;
      for (const Region& inner : op.regions) include(measure(inner, depth + 1));
      if (op.opcode == Opcode::Call) {
        Callee& target = callee(op);
        if (!target.size) target.size = measure(*target.body, depth + 1);
        include(*target.size);
      }
      if (size.ops > kMaxInlinedOps) {
        fail(Code::ResourceExhausted, "the program has more than ", kMaxInlinedOps,
             " ops once its calls are inlined");
      }
    }
    return size;
  }

  Region copy(const Region& source) {
    Region result;
    result.set_results(copy_into(result, source, add_parameters(result, source.types(source.parameters()))));
    return result;
  }

  Values copy_into(Region& target, const Region& source, const Values& arguments) {
    Values renamed(source.value_count());
    const auto rename = [&](Values values) {
      for (Value& value : values) value = renamed[value];
      return values;
    };
    for (size_t i = 0; i < arguments.size(); ++i) renamed[source.parameters()[i]] = arguments[i];
    for (const Op& op : source.ops()) {
      Values results;
      if (keeps_attention_ && op.attributes.has(attr::composite) &&
          is_attention(op.attributes[attr::composite])) {
        Op call{
            Opcode::CustomCall, rename(op.operands), {}, {{attr::target, op.attributes[attr::composite]}}, {},
            op.location};
        results = target.append(std::move(call), source.types(op.results)).results;
      } else if (op.opcode == Opcode::Call) {
        results = copy_into(target, *callee(op).body, rename(op.operands));
      } else {
        Op clone{op.opcode, rename(op.operands), {}, op.attributes, {}, op.location};
        for (const Region& inner : op.regions) clone.regions.push_back(copy(inner));
        results = target.append(std::move(clone), source.types(op.results)).results;
      }
      for (size_t i = 0; i < results.size(); ++i) renamed[op.results[i]] = results[i];
    }
    return rename(source.results());
  }

  const bool keeps_attention_;
  std::unordered_map<std::string_view, Callee> callees_;
};

}  // namespace

Region inline_calls(const Module& module, bool keeps_attention) {
  return Inliner(module, keeps_attention).run(module.main());
}

}  // namespace ferrule::passes
