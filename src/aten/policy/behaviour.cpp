#include "aten/policy/behaviour.h"

#include <algorithm>

#include "aten/convert.h"

namespace ferrule::aten {
namespace {

using enum Type::Kind;

/// Operators whose results may be or view an operand, though their schemas deny it.
constexpr std::string_view kSecretViews[] = {
    "aten::_unsafe_view",    "aten::alpha_dropout", "aten::atleast_1d",
    "aten::atleast_2d",      "aten::atleast_3d",    "aten::broadcast_tensors",
    "aten::cartesian_prod",  "aten::conj_physical", "aten::dequantize",
    "aten::dropout",         "aten::einsum",        "aten::feature_alpha_dropout",
    "aten::feature_dropout", "aten::lift",          "aten::meshgrid",
    "aten::sum_to_size",     "aten::to_dense",      "aten::type_as",
    "aten::unsafe_chunk",    "aten::unsafe_split",  "aten::unsafe_split_with_sizes"};
/// Operators that update running statistics, though their schemas deny it.
constexpr std::string_view kSecretWriters[] = {
    "aten::_batch_norm_impl_index",   "aten::_batch_norm_with_update",
    "aten::_native_batch_norm_legit", "aten::batch_norm",
    "aten::batch_norm_update_stats",  "aten::instance_norm",
    "aten::native_batch_norm"};
constexpr std::string_view kLayoutObservers[] = {"aten::_reshape_alias",
                                                 "aten::as_strided",
                                                 "aten::as_strided_copy",
                                                 "aten::as_strided_scatter",
                                                 "aten::is_contiguous",
                                                 "aten::is_set_to",
                                                 "aten::storage_offset",
                                                 "aten::stride",
                                                 "aten::sym_storage_offset",
                                                 "aten::sym_stride",
                                                 "prim::id"};
/// In-place operators that change a tensor's shape or memory rather than its elements.
constexpr std::string_view kRemodellers[] = {"aten::resize_", "aten::resize_as_", "aten::set_"};

template <size_t N>
bool is_among(std::string_view name, const std::string_view (&names)[N]) {
  return std::ranges::find(names, name) != std::end(names);
}

bool is_container(const Type& type) {
  if (type.kind == Optional) return std::ranges::any_of(type.members, is_container);
  return type.kind == List || type.kind == Tuple || type.kind == Dict;
}

bool is_opaque(const Type& type) {
  return type.kind == Any || type.kind == Object ||
         (type.members.empty() && (type.kind == Optional || is_container(type)));
}

void add_secret_writes(const Region& region, const Op& op, Behaviour& behaviour) {
  for (const char* flag : {"training", "use_input_stats"}) {
    const Literal* literal = constant_argument(region, op, flag);
    if (literal && *literal == Literal{false}) return;
  }
  const std::vector<std::string>& names = op.attributes.argument_names;
  for (size_t i = 0; i < names.size(); ++i) {
    if (names[i].starts_with("running_")) behaviour.written.push_back(static_cast<int64_t>(i));
  }
}

Behaviour behaviour_of_call(const Region& region, const Op& op, const Dims& all) {
  const Attributes& attributes = op.attributes;
  const std::string_view base = without_overload(attributes.name);
  const OperatorInfo* info = find_operator(attributes.name);
  const bool is_in_place = can_be_functional(region, op);
  if (!info && !is_in_place && !attributes.aliasing)
    return {.sources = all, .written = all, .reshuffled = all, .is_barrier = true, .has_side_effects = true};

  Behaviour behaviour;
  const auto type_of = [&](int64_t position) -> const Type& { return region.type(op.operands[position]); };
  if (attributes.aliasing) {
    behaviour.has_side_effects = attributes.aliasing->has_side_effects;
    for (const Dims& sources : attributes.aliasing->sources)
      behaviour.sources = join(std::move(behaviour.sources), sources);
    // `append` changes a list, and `_foreach_add_` or `split_copy.out` the tensors in it.
    const bool writes_items = base.starts_with("aten::_f") || base.starts_with("aten::_amp") ||
                              !base.starts_with("aten::") || attributes.name.ends_with("out");
    for (int64_t position : attributes.aliasing->written) {
      const Type& type = type_of(position);
      if (may_hold_containers(type)) behaviour.reshuffled.push_back(position);
      if (!is_container(type) || writes_items) behaviour.written.push_back(position);
    }
  }
  if (is_in_place) {
    behaviour.consumes_self = attributes.aliasing && attributes.aliasing->written.empty();
    behaviour.sources = behaviour.written = behaviour.consumes_self ? Dims{} : Dims{0};
    return behaviour;
  }

  const bool returns_container =
      std::ranges::any_of(op.results, [&](Value result) { return is_container(region.type(result)); });
  if (is_among(base, kSecretViews) || base.starts_with("prim::") ||
      (info && (info->is_free || returns_container))) {
    behaviour.sources = all;
  } else if (info && info->may_alias_self && !all.empty()) {
    behaviour.sources.push_back(0);
  } else if (!info) {
    // The schemas of what takes a list apart, or makes one from another, say nothing of its items.
    std::ranges::copy_if(all, std::back_inserter(behaviour.sources), [&](int64_t i) {
      return may_hold_containers(type_of(i)) || is_container(type_of(i));
    });
  }
  if (is_among(base, kSecretWriters)) add_secret_writes(region, op, behaviour);
  const bool compares_identity =
      (base == "aten::__is__" || base == "aten::__isnot__") &&
      std::ranges::all_of(all, [&](int64_t i) { return may_hold_tensors(type_of(i)); });
  behaviour.observes_layout = compares_identity || is_among(base, kLayoutObservers);
  return behaviour;
}

}  // namespace

Behaviour behaviour_of(const Region& region, const Op& op) {
  const Dims all = sequence(0, std::ssize(op.operands));
  Behaviour behaviour;
  if (op.opcode == Opcode::Call) behaviour = behaviour_of_call(region, op, all);
  if (makes_sequence(op) || op.opcode == Opcode::MakeDict || op.opcode == Opcode::Unpack)
    behaviour.sources = all;
  behaviour.has_side_effects |= op.opcode == Opcode::Raise;

  const auto type_of = [&](int64_t position) -> const Type& { return region.type(op.operands[position]); };
  const auto any_result = [&](bool (*holds)(const Type&)) {
    return std::ranges::any_of(op.results, [&](Value result) { return holds(region.type(result)); });
  };
  const bool returns_tensors = any_result(may_hold_tensors);
  const bool returns_containers = any_result(may_hold_containers);
  std::ranges::sort(behaviour.sources);
  behaviour.sources.erase(std::ranges::unique(behaviour.sources).begin(), behaviour.sources.end());
  std::erase_if(behaviour.sources, [&](int64_t i) {
    return !(returns_tensors && may_hold_tensors(type_of(i))) &&
           !(returns_containers && may_hold_containers(type_of(i)));
  });
  std::erase_if(behaviour.written, [&](int64_t i) { return !may_hold_tensors(type_of(i)); });
  std::erase_if(behaviour.reshuffled, [&](int64_t i) { return !may_hold_containers(type_of(i)); });
  return behaviour;
}

bool can_be_functional(const Region& region, const Op& op) {
  if (op.opcode != Opcode::Call || op.operands.empty() || op.results.size() > 1 ||
      region.type(op.operands[0]).kind != Tensor)
    return false;
  const std::string name = functional_name(op.attributes.name);
  const OperatorInfo* info = name.empty() ? nullptr : find_operator(name);
  return info && !info->may_alias_self && !is_among(without_overload(op.attributes.name), kRemodellers);
}

std::string why_no_converter(const Region& region, const Op& call) {
  if (!can_be_functional(region, call)) return why_unsupported(region, call);
  Op functional = call;
  functional.attributes.name = functional_name(call.attributes.name);
  return why_unsupported(region, functional);
}

bool may_hold_tensors(const Type& type) {
  return type.kind == Tensor || is_opaque(type) || std::ranges::any_of(type.members, may_hold_tensors);
}

bool may_hold_containers(const Type& type) {
  return type.kind == List || type.kind == Dict || is_opaque(type) ||
         std::ranges::any_of(type.members, may_hold_containers);
}

RegionBehaviour::RegionBehaviour(const Region& region, bool is_outermost)
    : is_bundle(region.value_count(), false) {
  for (const Op& op : region.ops()) {
    ops.push_back(behaviour_of(region, op));
    if (makes_sequence(op)) is_bundle[op.result()] = true;
  }
  if (!is_outermost) {
    for (Value result : region.results()) is_bundle[result] = false;
  }
  for (size_t position = ops.size(); position-- > 0;) {
    const Op& op = region.ops()[position];
    if (makes_sequence(op) && is_bundle[op.result()]) continue;
    const Behaviour& behaviour = ops[position];
    const bool may_keep_any =
        op.opcode != Opcode::Call || behaviour.is_barrier || !behaviour.reshuffled.empty();
    for (int64_t i :
         may_keep_any ? sequence(0, std::ssize(op.operands)) : join(behaviour.sources, behaviour.written))
      is_bundle[op.operands[i]] = false;
  }
}

}  // namespace ferrule::aten
