#include <algorithm>
#include <set>

#include "aten/convert.h"
#include "aten/policy/behaviour.h"
#include "aten/policy/forced.h"

namespace ferrule::aten {
namespace {

using Module = std::pair<std::string, std::string>;
using partition::Names;
using partition::suggest;

/// An operator that users know from profiles and decomposed graphs, and one that a program may show in its
/// place. Tracing records every convolution as `_convolution`.
constexpr std::pair<std::string_view, std::string_view> kHiddenIn[] = {
    {"aten::convolution", "aten::_convolution"},
    {"aten::convolution", "aten::conv1d"},
    {"aten::convolution", "aten::conv2d"},
    {"aten::convolution", "aten::conv3d"},
    {"aten::convolution", "aten::conv_transpose1d"},
    {"aten::convolution", "aten::conv_transpose2d"},
    {"aten::convolution", "aten::conv_transpose3d"},
    {"aten::conv1d", "aten::_convolution"},
    {"aten::conv2d", "aten::_convolution"},
    {"aten::conv3d", "aten::_convolution"},
    {"aten::addmm", "aten::linear"},
    {"aten::mm", "aten::matmul"},
    {"aten::bmm", "aten::matmul"},
    {"aten::_softmax", "aten::softmax"},
    {"aten::_log_softmax", "aten::log_softmax"},
    {"aten::native_layer_norm", "aten::layer_norm"},
    {"aten::native_group_norm", "aten::group_norm"},
    {"aten::native_batch_norm", "aten::batch_norm"},
    {"aten::_native_batch_norm_legit_no_training", "aten::batch_norm"},
    {"aten::max_pool2d_with_indices", "aten::max_pool2d"},
    {"aten::_adaptive_avg_pool2d", "aten::adaptive_avg_pool2d"},
    {"aten::_to_copy", "aten::to"}};

/// What options call an op; empty for one that they cannot name.
std::string_view option_name(const Op& op) {
  if (op.opcode == Opcode::If) return "prim::If";
  if (op.opcode == Opcode::Loop || op.opcode == Opcode::While) return "prim::Loop";
  return op.opcode == Opcode::Call ? std::string_view(op.attributes.name) : std::string_view();
}

bool names_op(std::string_view option, std::string_view name) {
  const auto matches = [&](std::string_view candidate) {
    return option == candidate || option == without_overload(candidate) ||
           (option.ends_with(".default") && option.substr(0, option.rfind('.')) == candidate);
  };
  const std::string functional = functional_name(name);
  return !name.empty() && (matches(name) || (!functional.empty() && matches(functional)));
}

/// "aten::add.Tensor" for "add.Tensor", "aten.add.Tensor" and "torch.ops.aten.add.Tensor".
std::string with_namespace(std::string name) {
  if (name.find("::") != std::string::npos) return name;
  const bool is_qualified = name.starts_with("torch.ops.");
  if (is_qualified) name.erase(0, std::string_view("torch.ops.").size());
  const size_t dot = name.find('.');
  if (dot != std::string::npos && (is_qualified || name.starts_with("aten.") || name.starts_with("prim.")))
    return name.replace(dot, 1, "::");
  return "aten::" + name;
}

std::string_view take_last_part(std::string_view& dotted) {
  const size_t dot = dotted.rfind('.');
  const std::string_view part = dotted.substr(dot + 1);
  dotted = dotted.substr(0, dot == std::string_view::npos ? 0 : dot);
  return part;
}

/// Any of the packages may be left out, so "torch.nn.Linear" names torch.nn.modules.linear.Linear.
bool names_class(std::string_view option, std::string_view name) {
  if (option.empty() || take_last_part(option) != take_last_part(name)) return false;
  while (!option.empty()) {
    const std::string_view package = take_last_part(option);
    do {
      if (name.empty()) return false;
    } while (take_last_part(name) != package);
  }
  return true;
}

/// A path names the modules below it too, as a container such as a ModuleList is never itself called.
bool names_module(const std::string& option, const Module& module) {
  const std::string& path = module.first;
  return (path.starts_with(option) && (path.size() == option.size() || path[option.size()] == '.')) ||
         names_class(option, module.second);
}

void collect(const Region& region, Names& ops, std::set<Module>& modules) {
  for (const Op& op : region.ops()) {
    ops.emplace(option_name(op));
    const ModuleStack::Entries& own = op.attributes.modules.entries();
    modules.insert(own.begin(), own.end());
    for (const Region& nested : op.regions) collect(nested, ops, modules);
  }
}

Names with_bases(Names names) {
  for (const std::string& name : Names(names)) names.emplace(without_overload(name));
  return names;
}

std::string resolve_op(const std::string& option, const Names& used, const Names& known) {
  const std::string qualified = with_namespace(option);
  for (const std::string& spelling : {option, qualified}) {
    const auto is_named = [&](const std::string& name) { return names_op(spelling, name); };
    if (std::ranges::any_of(used, is_named) || std::ranges::any_of(known, is_named)) return spelling;
  }
  fail(Code::InvalidArgument, "fallback_ops names the unknown operator \"", option, '"',
       suggest(qualified, with_bases(used), with_bases(known)));
}

void check_module(const std::string& option, const std::set<Module>& modules) {
  if (std::ranges::any_of(modules, [&](const Module& module) { return names_module(option, module); }))
    return;
  Names names;
  for (const auto& [path, class_name] : modules) {
    names.insert({class_name, class_name.substr(class_name.rfind('.') + 1)});
    for (std::string_view prefix = path; !prefix.empty(); take_last_part(prefix)) names.emplace(prefix);
  }
  const std::string suggestion = suggest(option, names);
  fail(Code::InvalidArgument, "fallback_modules names the unknown module \"", option, '"',
       suggestion.empty() ? "; the program records no modules" : suggestion);
}

}  // namespace

Forced::Forced(const Program& program, const PartitionOptions& options, const Surroundings& surroundings)
    : modules_(options.fallback_modules) {
  if (options.fallback_ops.empty() && modules_.empty()) return;
  Names used;
  std::set<Module> modules(surroundings.modules.begin(), surroundings.modules.end());
  for (const Method& method : program.methods) collect(method.body, used, modules);
  Names known(surroundings.ops.begin(), surroundings.ops.end());
  known.insert({"prim::If", "prim::Loop"});
  for (std::string_view name : operator_names()) known.emplace(name);
  for (const auto& [hidden, shown] : kHiddenIn) known.emplace(hidden);
  for (const std::string& option : options.fallback_ops) {
    // The table has no in-place operators, but knows them by their functional forms.
    if (find_operator(functional_name(with_namespace(option)))) known.insert(with_namespace(option));
    const std::string name = resolve_op(option, used, known);
    ops_.emplace_back(name, cat("fallback_ops names ", name));
    if (std::ranges::any_of(used, [&](const std::string& op) { return names_op(name, op); })) continue;
    for (const auto& [hidden, shown] : kHiddenIn) {
      if (hidden == without_overload(name))
        ops_.emplace_back(shown, cat("it stands for ", hidden, ", which fallback_ops names"));
    }
  }
  for (const std::string& option : modules_) check_module(option, modules);
}

std::string Forced::reason(const Op& op) const {
  for (const auto& [name, why] : ops_) {
    if (names_op(name, option_name(op))) return why;
  }
  for (const std::string& option : modules_) {
    if (std::ranges::any_of(op.attributes.modules.entries(),
                            [&](const Module& module) { return names_module(option, module); }))
      return cat("fallback_modules names ", option);
  }
  return "";
}

}  // namespace ferrule::aten
