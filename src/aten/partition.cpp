// The PyTorch policy of the partitioner. Segments are pure and return new tensors, so an op stays on the host
// if it writes, or if anyone could tell its result from a copy.
#include "aten/partition.h"

#include <algorithm>
#include <map>
#include <ranges>
#include <set>

#include "aten/convert.h"
#include "aten/names.h"
#include "aten/policy/aliases.h"
#include "aten/policy/forced.h"
#include "aten/policy/rewrites.h"
#include "partition/partition.h"

namespace ferrule::aten {
namespace {

using partition::Crossing;
using partition::PlacedOp;
using partition::Report;
using enum Type::Kind;

// The cost model, in microseconds. They are estimates of PyTorch's cost of dispatching an op and of ours of
// calling a segment, which make one light op not worth a segment, and two worth it.
constexpr double kViewGain = 1;
constexpr double kLightGain = 2;
constexpr double kHeavyGain = 10;
constexpr double kLaunchCost = 1.7;
constexpr double kSetupCost = 1;
constexpr double kCrossingCost = 0.2;
constexpr double kBytesPerMicrosecond = 10000;

/// How many ops are searched for the origin of a condition.
constexpr int kSearchBudget = 64;

bool is_number(const Type& type) {
  return type.kind == Bool || type.kind == Int || type.kind == Float || type.kind == Number;
}
bool can_leave(const Type& type) { return type.kind == Tensor || is_number(type); }

bool can_enter(const Type& type) {
  if (type.kind == Optional || type.kind == List || type.kind == Tuple)
    return (type.kind == Tuple || !type.members.empty()) && std::ranges::all_of(type.members, can_enter);
  return can_leave(type) || type.kind == None || type.kind == String || type.kind == Device;
}

int64_t static_bytes(const Type& type) {
  if (is_number(type)) return type.kind == Bool ? 1 : 8;
  if (type.kind == None || type.kind == Device) return 0;
  if (type.kind != Tensor || !type.element || !type.dims) return -1;
  int64_t bytes = byte_width(*type.element);
  for (int64_t extent : *type.dims) {
    if (extent < 0 || __builtin_mul_overflow(bytes, extent, &bytes)) return -1;
  }
  return bytes;
}

/// Whether a tensor is known to hold bools, if that can be told.
std::optional<bool> is_mask(const Region& region, Value value) {
  constexpr std::string_view kPredicates[] = {"aten::eq",          "aten::ne",         "aten::lt",
                                              "aten::le",          "aten::gt",         "aten::ge",
                                              "aten::isnan",       "aten::isinf",      "aten::isfinite",
                                              "aten::logical_and", "aten::logical_or", "aten::logical_not"};
  const Type& type = region.type(value);
  if (type.kind == None) return false;
  if (type.element) return type.element == ElementType::Bool;
  const Op* maker = region.producer(value);
  const std::string_view name = maker ? without_overload(maker->attributes.name) : "";
  if (name == "aten::arange" || name == "aten::argmax" || name == "aten::argsort") return false;
  return std::ranges::find(kPredicates, name) == std::end(kPredicates) ? std::nullopt : std::optional(true);
}

/// Indexing by a mask gives a shape that depends on data, and TorchScript does not say which tensors are
/// masks.
void assess_indices(const Region& region, const Op& op, PlacedOp& node) {
  if (without_overload(op.attributes.name) != "aten::index" || op.operands.size() != 2) return;
  const Op* list = region.producer(op.operands[1], Opcode::MakeList);
  node.is_doubtful = !list;
  for (Value index : list ? list->operands : Values()) {
    const std::optional<bool> mask = is_mask(region, index);
    node.is_doubtful |= !mask.has_value();
    if (mask == true) node.refusal = "an index is a mask, so a shape depends on data";
  }
}

/// Whether the types of tensors decide a value, so that a segment knows it without another variant.
bool follows_from_types(const Region& region, Value value, int& budget) {
  if (region.type(value).kind == Tensor) return true;
  const Op* maker = region.producer(value);
  if (!maker || --budget < 0) return false;
  const OperatorInfo* info = find_operator(maker->attributes.name);
  if (maker->opcode != Opcode::Constant && maker->opcode != Opcode::Unpack && !makes_sequence(*maker) &&
      !(info && info->is_free))
    return false;
  return std::ranges::all_of(maker->operands,
                             [&](Value operand) { return follows_from_types(region, operand, budget); });
}

/// By value, whether it may decide a branch or a shape. One that only goes into checks and into the places of
/// views, perhaps after arithmetic, does not.
std::vector<bool> find_deciding_values(const Region& region) {
  constexpr std::string_view kPlacing[] = {"aten::narrow", "aten::select.int", "aten::select_scatter",
                                           "aten::slice_scatter"};
  std::vector<bool> decides(region.value_count());
  for (const Value result : region.results()) decides[result] = true;
  for (const Op& op : region.ops() | std::views::reverse) {
    const OperatorInfo* info = find_operator(op.attributes.name);
    const bool passes_on = info && info->is_free && std::ranges::none_of(op.results, [&](Value result) {
                             return decides[result] || has_memory(region.type(result));
                           });
    if ((passes_on || std::ranges::count(kPlacing, op.attributes.name) > 0) &&
        why_no_converter(region, op).empty())
      continue;
    for (const Value operand : op.operands) decides[operand] = true;
  }
  return decides;
}

class HostPolicy final : public partition::Policy<HostDialect> {
 public:
  HostPolicy(const Program& program, const Forced& forced, bool sees_aliasing)
      : aliases_(program), forced_(forced), sees_aliasing_(sees_aliasing) {}

  PlacedOp assess(const Region& region, const Op& op) const override {
    PlacedOp node{.name = name_of(op), .effects = effects_of(region, op), .is_bookkeeping = true};
    switch (op.opcode) {
      case Opcode::Constant:
      case Opcode::Undef:
      case Opcode::Weight:
      case Opcode::MakeList:
      case Opcode::MakeTuple:
        node.is_remade = is_same_each_time(region, op);
        node.is_notable = op.opcode == Opcode::Undef;
        [[fallthrough]];
      case Opcode::MakeDict:
        if (!node.is_remade) node.refusal = "it makes something that the program may change";
        node.is_counted = node.effects.can_fail = false;
        return node;
      case Opcode::Unpack: node.is_counted = false; break;
      case Opcode::Call: assess_call(region, op, node); break;
      case Opcode::If:
      case Opcode::Loop:
      case Opcode::While:
        node.repeats = op.opcode != Opcode::If;
        // Unlike `torch.while_loop`, TorchScript's `while` may change the shapes that it carries.
        node.is_doubtful = op.opcode == Opcode::Loop &&
                           !op.regions[0].producer(op.regions[0].results()[0], Opcode::Constant) &&
                           !region.producer(op.operands[1], Opcode::Constant);
        node.refusal = why_control_stays(region, op);
        node.abandoned_block = raising_branch_of_guard(region, op);
        break;
      case Opcode::Raise: node.refusal = "it raises an exception"; return node;
      case Opcode::Segment: fail(Code::InvalidArgument, "the program is already partitioned");
    }
    if (node.refusal.empty()) node.refusal = why_copy_would_show(region, op);
    if (!op.attributes.host_reason.empty()) node.refusal = op.attributes.host_reason;
    if (std::string reason = forced_.reason(op); node.is_counted && !reason.empty())
      node.refusal = std::move(reason);
    return node;
  }

  Crossing assess(const Region& region, Value value) const override {
    const Type& type = region.type(value);
    const int64_t bytes = static_bytes(type);
    const Op* maker = region.producer(value);
    const OperatorInfo* info = maker ? find_operator(maker->attributes.name) : nullptr;
    const double traffic = static_cast<double>(std::max<int64_t>(bytes, 0)) / kBytesPerMicrosecond;
    return {.type = describe(type),
            .bytes = bytes,
            .can_enter = can_enter(type),
            .can_leave = can_leave(type),
            // A segment must know its branches and shapes before it is compiled.
            .ends_segment =
                info && !info->is_free && is_number(type) && type.kind != Float && decides(region, value),
            .cost = kCrossingCost,
            .gain = info && !info->may_alias_self ? traffic : 0};
  }

  std::string name_region(const Op& op, size_t position) const override {
    if (op.opcode == Opcode::If) return position == 0 ? "then" : "else";
    return position + 1 == op.regions.size() ? "body" : "condition";
  }

  Op call_segment(int64_t index) const override {
    return {.opcode = Opcode::Segment, .attributes = {.index = index}};
  }

 private:
  bool decides(const Region& region, Value value) const {
    const auto [entry, is_new] = deciding_values_.try_emplace(&region);
    if (is_new) entry->second = find_deciding_values(region);
    return entry->second[value];
  }

  partition::Effects effects_of(const Region& region, const Op& op) const {
    const Behaviour& does = aliases_.behaviour(region, op);
    partition::Effects effects{.is_fence = does.has_side_effects};
    for (Value operand : op.operands) {
      if (aliases_.about(region, operand).changes())
        effects.reads.push_back(aliases_.class_of(region, operand));
    }
    for (int64_t position : does.consumes_self ? Dims{0} : join(does.written, does.reshuffled)) {
      effects.writes.push_back(aliases_.class_of(region, op.operands[position]));
      effects.is_fence |= aliases_.about(region, op.operands[position]).is_outside;
    }
    return effects;
  }

  bool is_same_each_time(const Region& region, const Op& op) const {
    const Aliases::Class& memory = aliases_.about(region, op.result());
    if (op.opcode == Opcode::Weight) return !memory.has_written_tensors;
    return op.opcode == Opcode::Undef || region.type(op.result()).kind != List ||
           !memory.has_reshuffled_containers;
  }

  void assess_call(const Region& region, const Op& op, PlacedOp& node) const {
    const Behaviour& does = aliases_.behaviour(region, op);
    const OperatorInfo* info = find_operator(
        can_be_functional(region, op) ? functional_name(op.attributes.name) : op.attributes.name);
    node.is_bookkeeping = info && info->is_free;
    node.gain = !info || info->is_free ? 0
                : info->is_heavy       ? kHeavyGain
                : info->may_alias_self ? kViewGain
                                       : kLightGain;
    if (!does.is_barrier && !does.reshuffled.empty()) {
      node.refusal = "it changes a list or dict";
    } else if (!does.is_barrier && !does.written.empty()) {
      const bool is_outside = aliases_.about(region, op.operands[does.written[0]]).is_outside;
      node.refusal = is_outside ? "it writes to what may be an argument or a buffer"
                     : info     ? "it writes to a tensor that is also in use elsewhere"
                                : "it writes in place, and there is no converter for it";
    } else {
      node.refusal = ask_converters(region, op);
    }
    // Without a schema, an op that the converters refuse may be one that draws random numbers.
    if (!node.refusal.empty() && !op.attributes.aliasing) node.effects.is_fence = true;
    if (node.refusal.empty()) assess_indices(region, op, node);
  }

  /// The converters would take a list for what it held when it was made, so one that changes is hidden.
  std::string ask_converters(const Region& region, const Op& call) const {
    const auto may_change = [&](Value value) {
      return may_hold_containers(region.type(value)) &&
             aliases_.about(region, value).has_reshuffled_containers;
    };
    if (std::ranges::none_of(call.operands, may_change)) return why_no_converter(region, call);
    Region alone;
    Op copy = call;
    for (Value& operand : copy.operands) {
      const Op* constant = may_change(operand) ? nullptr : region.producer(operand, Opcode::Constant);
      operand = constant ? alone.append(*constant, {region.type(operand)}).result()
                         : alone.add_parameter(region.type(operand));
    }
    return why_no_converter(alone, alone.append(std::move(copy), region.types(call.results)));
  }

  /// A guard, such as `if x.dim() != 4: raise ...`, has no results and a branch that only raises. Arguments
  /// that take that branch are declined, so the host raises. Returns -1 for any other op.
  int raising_branch_of_guard(const Region& region, const Op& op) const {
    int budget = kSearchBudget;
    if (op.opcode != Opcode::If || !op.results.empty() || region.type(op.operands[0]).kind != Bool ||
        !follows_from_types(region, op.operands[0], budget))
      return -1;
    const auto found = std::ranges::find_if(op.regions, [&](const Region& branch) {
      const auto is_harmless = [&](const Op& inner) {
        const Behaviour& does = aliases_.behaviour(branch, inner);
        return inner.opcode == Opcode::Raise || (inner.regions.empty() && !does.has_side_effects &&
                                                 does.written.empty() && does.reshuffled.empty());
      };
      return std::ranges::count(branch.ops(), Opcode::Raise, &Op::opcode) > 0 &&
             std::ranges::all_of(branch.ops(), is_harmless);
    });
    return found == op.regions.end() ? -1 : static_cast<int>(found - op.regions.begin());
  }

  std::string why_control_stays(const Region& region, const Op& op) const {
    const auto any_undefined = [&](const Region& owner, const Values& values) {
      return std::ranges::any_of(values,
                                 [&](Value value) { return aliases_.may_be_undefined(owner, value); });
    };
    if (any_undefined(region, op.operands) || any_undefined(region, op.results))
      return "it carries a value that may be undefined";
    if (op.opcode == Opcode::If) return "";
    for (Value result : op.results) {
      if (!can_leave(region.type(result))) return cat("it carries a ", region.type(result));
    }
    const Region& body = op.regions.back();
    for (Value result : body.results()) {
      const Op* maker = body.producer(result);
      if (op.opcode == Opcode::Loop && maker && without_overload(maker->attributes.name) == "aten::cat")
        return "the shape of a tensor that it carries may grow";
    }
    return "";
  }

  /// Whether a result may be, view or hold an operand or another result.
  bool may_alias(const Region& region, const Op& op) const {
    if (op.regions.empty()) return !aliases_.behaviour(region, op).sources.empty();
    if (op.opcode == Opcode::Loop && !runs_at_least_once(region, op)) return true;
    return std::ranges::any_of(op.regions, [&](const Region& nested) {
      std::set<Value> results;
      std::set<int> makers;
      for (Value result : nested.results()) {
        if (!may_hold_tensors(nested.type(result))) continue;
        const Op* maker = nested.producer(result);
        if (!results.insert(result).second || !maker || maker->opcode == Opcode::Weight) return true;
        if (makers.insert(nested.position(result)).second && may_alias(nested, *maker)) return true;
      }
      return false;
    });
  }

  std::string why_copy_would_show(const Region& region, const Op& op) const {
    // `torch.cond` and `torch.while_loop` promise their callers no aliasing.
    const bool is_higher_order =
        op.opcode == Opcode::While || (op.opcode == Opcode::If && region.type(op.operands[0]).kind == Tensor);
    const char* reason = nullptr;
    for (Value result : op.results) {
      if (!may_hold_tensors(region.type(result))) continue;
      const Aliases::Class& memory = aliases_.about(region, result);
      if (sees_aliasing_ && !is_higher_order && aliases_.caller_sees_aliasing(region, result))
        reason =
            "the caller may be given its result, which may share memory with an argument, a weight or "
            "another result";
      if (memory.has_observed_layout)
        reason = "its result may be a view, and the program looks at its strides or identity";
      if (memory.has_written_tensors) reason = "its result may be a view of a tensor that is written";
    }
    return reason && may_alias(region, op) ? reason : "";
  }

  const Aliases aliases_;
  const Forced& forced_;
  const bool sees_aliasing_;
  mutable std::map<const Region*, std::vector<bool>> deciding_values_;
};

void collect_segments(const Region& region, std::vector<const Op*>& segments) {
  for (const Op& op : region.ops()) {
    if (op.opcode == Opcode::Segment) segments.push_back(&op);
    for (const Region& nested : op.regions) collect_segments(nested, segments);
  }
}

}  // namespace

Partitioned partition_program(Program program, const PartitionOptions& options,
                              const Surroundings& surroundings) {
  verify(program);
  if (!segments_of(program).empty()) fail(Code::InvalidArgument, "the program is already partitioned");
  const Forced forced(program, options, surroundings);
  Program original = options.dry_run ? program : Program();
  flatten(program);
  make_functional(program, [&](const Op& op) {
    return !op.attributes.host_reason.empty() || !forced.reason(op).empty();
  });

  const HostPolicy policy(program, forced, surroundings.sees_aliasing);
  std::vector<partition::Block> blocks;
  for (const Method& method : program.methods)
    blocks.push_back(partition::survey(method.body, method.name, policy));
  // Where nothing may fall back, only the ops that must are worth listing.
  const std::optional<int64_t> least = options.require_full_compilation ? 1 : options.min_block_size;
  Report report = partition::place(blocks, {least, kLaunchCost, kSetupCost});
  if (options.require_full_compilation) partition::require_no_fallback(report);
  if (options.dry_run) return {std::move(original), std::move(report)};

  for (size_t i = 0; i < blocks.size(); ++i)
    program.methods[i].body = partition::outline(program.methods[i].body, blocks[i], policy);
  verify(program);
  return {std::move(program), std::move(report)};
}

std::vector<const Op*> segments_of(const Program& program) {
  std::vector<const Op*> segments;
  for (const Method& method : program.methods) collect_segments(method.body, segments);
  std::ranges::sort(segments, {}, [](const Op* op) { return op->attributes.index; });
  for (size_t i = 0; i < segments.size(); ++i) {
    if (segments[i]->attributes.index != static_cast<int64_t>(i))
      fail(Code::InvalidArgument, "expected segment ", i, ", but found segment ",
           segments[i]->attributes.index);
  }
  return segments;
}

}  // namespace ferrule::aten
