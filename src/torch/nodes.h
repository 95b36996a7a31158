// What a node of a TorchScript graph says beyond its operator and operands.
#pragma once

#include <torch/csrc/jit/ir/ir.h>

#include "torch/operators.h"

namespace ferrule::bridge {

namespace jit = torch::jit;

/// For example "aten::add.Tensor".
std::string name_of(const c10::FunctionSchema& schema);

/// Where ops come from.
struct Origin {
  /// The innermost line of the user's own; failing that, of PyTorch's.
  ir::Location location;
  bool is_users = false;
  /// As in aten::Attributes.
  std::vector<std::pair<std::string, std::string>> modules;
};

/// Of a node in a function that was called from `caller`. It sees through calls that freezing has inlined.
Origin origin_of(const jit::Node& node, Origin caller);

/// `known` has each input's value where that is fixed, and otherwise null. Absent where the operator may do
/// anything. It corrects the schemas that omit a write or an alias.
std::optional<aten::Aliasing> aliasing_of(const jit::Node& node, const jit::Operator& callee,
                                          const std::vector<const IValue*>& known);

/// Whether the operator neither changes nor keeps the list or dict that is its argument at `position`.
bool only_reads(const jit::Operator& callee, size_t position);

/// Whether it goes only to operators that neither write nor view it.
bool is_only_read(const jit::Value& tensor);

/// Runs a copy of the node in TorchScript's own interpreter. It takes the inputs that are not functions.
Operation run_alone(jit::Node& node);

}  // namespace ferrule::bridge
