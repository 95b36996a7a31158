// The structure of regions, calls and modules. The rules for single ops are in rules/.
#include "ir/verify.h"

#include <algorithm>
#include <unordered_map>

#include "ir/distribution.h"
#include "ir/rules/rules.h"

namespace ferrule::ir {
namespace {

/// The size of a region once its calls are inlined.
struct Extent {
  int depth = 1;
  int64_t ops = 0;
};

void check_nesting(int depth) {
  if (depth > kMaxNesting) {
    fail(Code::ResourceExhausted, "regions and calls are nested more than ", kMaxNesting, " deep");
  }
}

bool all_defined(const Region& region, const Values& values, int before) {
  return std::ranges::all_of(values, [&](Value value) {
    return value >= 0 && value < region.value_count() && region.position(value) < before;
  });
}

class Verifier {
 public:
  explicit Verifier(int64_t devices = 1) : devices_(devices) {}

  void check_functions(const std::vector<Function>& functions) {
    for (const Function& function : functions) {
      require(callees_.try_emplace(function.name, &function.body).second, "two functions are named '",
              function.name, "'");
    }
    for (const Function& function : functions) check_function(callees_.at(function.name), 0);
  }

  /// `depth` counts the regions and calls around this one.
  Extent check_region(const Region& region, int depth) {
    check_nesting(depth + 1);
    for (Value parameter : region.parameters()) rules::check_type(region.type(parameter));
    Extent extent;
    const auto include = [&](Extent inner) {
      extent.depth = std::max(extent.depth, inner.depth + 1);
      extent.ops += inner.ops;
    };
    int position = 0;
    for (const Op& op : region.ops()) {
      if (!all_defined(region, op.operands, position++)) {
        fail(Code::InvalidArgument, describe(op), ": an operand is not defined before it");
      }
      for (const Region& inner : op.regions) include(check_region(inner, depth + 1));
      rules::check_op(region, op, devices_);
      if (op.opcode == Opcode::Call) include(check_call(region, op, depth + 1));
      if (++extent.ops > kMaxOps) {
        fail(Code::ResourceExhausted, "the program has more than ", kMaxOps,
             " ops once its calls are inlined");
      }
    }
    require(all_defined(region, region.results(), position),
            "a region returns a value that it does not define");
    return extent;
  }

 private:
  struct Callee {
    explicit Callee(const Region* region) : body(region) {}

    const Region* body;
    bool entered = false;
    /// Set once the body has passed.
    std::optional<Extent> extent;
  };

  Extent check_function(Callee& callee, int depth) {
    callee.entered = true;
    if (!callee.extent) callee.extent = check_region(*callee.body, depth);
    check_nesting(depth + callee.extent->depth);
    return *callee.extent;
  }

  Extent check_call(const Region& region, const Op& op, int depth) {
    const std::string& name = op.attributes[attr::callee];
    const std::string call = describe(op);
    const auto found = callees_.find(name);
    require(found != callees_.end(), call, ": the program has no function '", name, "'");
    Callee& callee = found->second;
    require(!callee.entered || callee.extent, call, ": the function '", name, "' is recursive");
    const Extent extent = check_function(callee, depth);
    const auto compare = [&](const char* what, const Values& used, const Values& declared) {
      const std::vector<Type> types = region.types(used);
      const std::vector<Type> expected = callee.body->types(declared);
      require(types == expected, call, ": expected the ", what, " of '", name, "' to be ", expected,
              ", found ", types);
    };
    compare("operands", op.operands, callee.body->parameters());
    compare("results", op.results, callee.body->results());
    return extent;
  }

  int64_t devices_;
  std::unordered_map<std::string_view, Callee> callees_;
};

void check_donations(const Module& module) {
  const Region& main = module.main();
  std::vector<bool> donated(main.parameters().size());
  std::vector<bool> taken(main.results().size());
  for (const auto [parameter, result] : module.donations) {
    require(parameter >= 0 && parameter < std::ssize(donated), "argument ", parameter,
            " is donated, but there are only ", donated.size());
    require(!donated[parameter], "argument ", parameter, " is donated twice");
    donated[parameter] = true;
    if (result == -1) continue;
    require(result >= 0 && result < std::ssize(taken), "result ", result,
            " takes a donation, but there are only ", taken.size());
    require(!taken[result], "result ", result, " takes two donations");
    taken[result] = true;
    const Type& from = main.type(main.parameters()[parameter]);
    const Type& to = main.type(main.results()[result]);
    require(from.bytes() == to.bytes(), "argument ", parameter, " of type ", from, " is donated to result ",
            result, " of type ", to, ", which has another size");
  }
}

}  // namespace

void verify(const Module& module) {
  require(!module.functions.empty(), "the program has no function");
  // The distribution describes the entry point's results, which must therefore exist.
  const Region& main = module.main();
  require(all_defined(main, main.results(), static_cast<int>(main.ops().size())),
          "a region returns a value that it does not define");
  const bool is_distributed = !module.distribution.entries().empty();
  Verifier(is_distributed ? Distribution(module).grid.size() : 1).check_functions(module.functions);
  check_donations(module);
  if (!module.result_memory_kinds.empty()) {
    rules::require_equal("the number of memory kinds", module.result_memory_kinds.size(),
                         module.main().results().size());
  }
}

void verify(const Region& region) { Verifier().check_region(region, 0); }

}  // namespace ferrule::ir
