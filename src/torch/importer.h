// Imports the methods of a TorchScript module into the host graph.
//
// It reads the module's graphs and changes nothing. Calls are inlined and fixed attributes become constants
// and weights. It evaluates only what depends on nothing but those constants, never on a tensor, and so takes
// the one branch of `if self.training`; every branch that a call could take is kept.
#pragma once

#include <ATen/core/function_schema.h>

#include "torch/operators.h"
#include "torch/state.h"

namespace ferrule::bridge {

struct Imported {
  aten::Program program;
  /// For each method, with `self`.
  std::vector<c10::FunctionSchema> schemas;
  /// The module's own tensors.
  std::vector<at::Tensor> weights;
  /// By `index`, the ops that work on the module itself or on its classes.
  std::vector<Operation> bound;
  /// The first thing that cannot be done without the module; empty if there is none.
  std::string obstacle_to_storing;
  Assumptions assumptions;
  std::vector<std::pair<std::string, std::string>> modules;
};

Imported import_module(const c10::intrusive_ptr<c10::ivalue::Object>& module);

}  // namespace ferrule::bridge
