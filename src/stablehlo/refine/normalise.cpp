#include "stablehlo/refine/normalise.h"

#include <algorithm>
#include <numeric>
#include <unordered_map>

#include "base/nibbles.h"
#include "stablehlo/import/source_op.h"
#include "stablehlo/refine/target.h"

namespace ferrule::stablehlo {
namespace {

using syntax::Attribute;

/// Smaller constants stay where compilers can fold them.
constexpr int64_t kSmallestWeight = 4096;

constexpr std::string_view kShardingCalls[] = {"Sharding", "xla.sdy.FuncResultSharding",
                                               "xla.sdy.PropagationBarrier", "xla.sdy.ShardingGroup"};
/// Between these, a program works on the part of an array that one device has.
constexpr std::string_view kManualCalls[] = {"SPMDFullToShardShape", "SPMDShardToFullShape",
                                             "xla.sdy.GlobalToLocalShape", "xla.sdy.LocalToGlobalShape"};

bool calls_any(const OpReader& op, std::span<const std::string_view> targets) {
  return op.name() == "custom_call" && std::ranges::count(targets, op.text("call_target_name")) > 0;
}

void list_collectives(const syntax::Region& region, std::string& lines) {
  for (const syntax::Op& op : region.ops) {
    if (op.name.starts_with("all_") || op.name.starts_with("collective_") || op.name == "reduce_scatter")
      lines += cat("\n  ", op.name, op.location ? " at " + *op.location : "");
    for (const syntax::Region& inner : op.regions) list_collectives(inner, lines);
  }
}

class Normaliser {
 public:
  Normaliser(syntax::Program& program, std::vector<Tensor>* weights)
      : program_(program), weights_(weights), replacements_(program.value_types.size()) {
    std::iota(replacements_.begin(), replacements_.end(), 0);
  }

  void run() {
    list_collectives(program_.module.regions[0], collectives_);
    const OpReader module(program_.module, nowhere_, budget_);
    if (const int64_t replicas = module.integer_or("mhlo.num_replicas", 1); replicas > 1)
      refuse(module, replicas);
    partitions_ = module.integer_or("mhlo.num_partitions", 1);
    set_attributes(program_.module, make_, {}, {"mhlo.num_partitions", "mhlo.num_replicas"});
    std::vector<syntax::Op>& functions = program_.module.regions[0].ops;
    std::erase_if(functions, [](const syntax::Op& op) { return op.name == "sdy.mesh"; });
    check_functions(program_);
    for (syntax::Op& function : functions) {
      if (weights_) set_attributes(function, make_, {}, {"arg_attrs", "res_attrs"});
      rewrite(function.regions[0]);
    }
  }

 private:
  void rewrite(syntax::Region& region) { append(std::exchange(region.ops, {}), region.ops); }

  void refuse(const OpReader& op, int64_t devices) const {
    op.unsupported("the program needs ", devices, " devices, and a model runs on one",
                   collectives_.empty() ? "" : "; its collectives are", collectives_);
  }

  void replace(const OpReader& op, const TreeValues& values, const TreeValues& by) {
    op.require(values.size() == by.size(), "its operands, parameters and results do not correspond");
    for (size_t i = 0; i < values.size(); ++i) replacements_[values[i]] = by[i];
  }

  void append(std::vector<syntax::Op> ops, std::vector<syntax::Op>& out) {
    const Nesting nesting(depth_);
    for (syntax::Op& op : ops) {
      for (syntax::Value& operand : op.operands) operand = replacements_[operand];
      if (op.name == "sdy.constant" || op.name == "chlo.constant") op.name = "constant";
      if (op.name == "sdy.return") op.name = "return";
      const OpReader reader(op, nowhere_, budget_);
      const bool is_manual = op.name == "sdy.manual_computation" || calls_any(reader, kManualCalls);
      if (is_manual && partitions_ > 1) refuse(reader, partitions_);
      if (op.name == "sdy.manual_computation" || op.name == "sdy.named_computation") {
        inline_body(op, reader, out);
      } else if (is_manual || op.name.starts_with("sdy.") || calls_any(reader, kShardingCalls) ||
                 op.name == "builtin.unrealized_conversion_cast") {
        if (!op.results.empty()) replace(reader, op.results, op.operands);
      } else {
        if (op.name == "constant" && weights_ && lift(op, out)) continue;
        for (syntax::Region& region : op.regions) rewrite(region);
        out.push_back(std::move(op));
      }
    }
  }

  void inline_body(syntax::Op& op, const OpReader& reader, std::vector<syntax::Op>& out) {
    reader.require(op.regions.size() == 1 && !op.regions[0].ops.empty() &&
                       op.regions[0].ops.back().name.ends_with("return"),
                   "expected one region that ends in a return");
    replace(reader, op.regions[0].parameters, op.operands);
    TreeValues results = op.regions[0].ops.back().operands;
    op.regions[0].ops.pop_back();
    append(std::move(op.regions[0].ops), out);
    for (syntax::Value& result : results) result = replacements_[result];
    replace(reader, op.results, results);
  }

  /// Appends what takes the place of a large constant, and says whether it was one. Integers of four bits are
  /// kept two to a byte.
  bool lift(syntax::Op& op, std::vector<syntax::Op>& out) {
    const Attribute* value = op.find("value");
    if (!value || value->numbers.type().bytes() < kSmallestWeight || value->numbers.is_splat()) return false;
    const Type& type = value->numbers.type();
    const bool packs = is_integer(type.element) && bit_width(type.element) == 4 && type.size() % 2 == 0 &&
                       op.results.size() == 1;
    const auto [entry, is_new] = positions_.try_emplace(value, weights_->size());
    if (is_new) {
      const Type rows = type.dims.back() % 2 == 0 ? type : type.with_dims({type.size()});
      weights_->push_back(packs ? pack_nibbles(value->numbers.viewed_as(rows), arena_) : value->numbers);
    }
    op.name = "custom_call";
    set_attributes(op, make_,
                   {{"call_target_name", make_.text(std::string(kWeightTarget))},
                    {"backend_config", make_.text(cat(entry->second))}},
                   {"value"});
    out.push_back(op);
    if (!packs) return true;
    const Type& stored = (*weights_)[entry->second].type();
    const syntax::Value bytes = out.back().results[0] = program_.add_value(make_.type(stored));
    const syntax::Value pairs = program_.add_value(make_.type({type.element, join(stored.dims, {2})}));
    out.push_back(
        {.name = "bitcast_convert", .operands = {bytes}, .results = {pairs}, .location = op.location});
    out.push_back({.name = "reshape", .operands = {pairs}, .results = op.results, .location = op.location});
    return true;
  }

  syntax::Program& program_;
  std::vector<Tensor>* weights_;
  TreeBuilder make_{program_};
  Budget budget_{program_.input_size()};
  const ir::Location nowhere_;
  PageArena arena_;
  TreeValues replacements_;
  std::unordered_map<const Attribute*, size_t> positions_;
  std::string collectives_;
  int64_t partitions_ = 1;
  int depth_ = 0;
};

}  // namespace

void normalise(syntax::Program& program, std::vector<Tensor>* weights) { Normaliser(program, weights).run(); }

void check_functions(const syntax::Program& program) {
  Budget budget(program.input_size());
  const ir::Location nowhere;
  for (const syntax::Op& op : program.module.regions[0].ops) {
    const OpReader function(op, nowhere, budget);
    if (op.name != "func") function.unsupported("this op is not supported at the top of a module");
    const Attribute* type = op.find("function_type");
    function.require(type && type->kind == Attribute::Kind::Type, "expected a function_type");
    function.require(op.regions.size() == 1 && !op.regions[0].ops.empty(), "the function '",
                     function.text("sym_name"), "' has no body");
  }
  find_entry(program);
}

const syntax::Op& find_entry(const syntax::Program& program) {
  const syntax::Op* first_public = nullptr;
  for (const syntax::Op& function : program.module.regions[0].ops) {
    if (function.find("sym_name")->text == "main") return function;
    const Attribute* visibility = function.find("sym_visibility");
    if (!first_public && !(visibility && visibility->text == "private")) first_public = &function;
  }
  if (!first_public) fail(Code::InvalidArgument, "the program has no function 'main', nor any public one");
  return *first_public;
}

}  // namespace ferrule::stablehlo
