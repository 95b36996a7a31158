// Cuts a plan into functions of bounded size, and decides what each keeps in registers.
//
// A loop's small kernels are inlined, and the small buffers that only they touch become local variables,
// which LLVM keeps in registers. Everything else is a call to a kernel that is compiled once.
#pragma once

#include <span>
#include <unordered_map>
#include <vector>

#include "plan/plan.h"

namespace ferrule::codegen {

struct Local {
  plan::BufferId buffer = 0;
  /// Whether the function fills it from the buffer's memory first, and writes it back last.
  bool copies_in = false;
  bool copies_out = false;
};

/// A function of the driver.
struct Part {
  std::span<const plan::Step> steps;
  bool in_loop = false;
  /// Whether it is, or is inside, a loop.
  bool is_hot = false;
  double size = 0;
  /// The step whose whole body this is, if that is a Strips.
  const plan::Step* strips = nullptr;
  std::vector<Local> locals;
};

struct FunctionLayout {
  /// The first is the entry point.
  std::vector<Part> parts;
  /// For a step that begins a part, the parts that begin with it, outermost first.
  std::unordered_map<const plan::Step*, std::vector<int>> part_starts;
  /// For each Strips, the part that is its body.
  std::unordered_map<const plan::Step*, int> strip_parts;
  /// For each kernel: whether it is inlined in loops; whether anything calls it; whether a loop or a
  /// strip does.
  std::vector<bool> is_inlined;
  std::vector<bool> is_called;
  std::vector<bool> is_called_in_loop;

  /// The part that a function for `part` calls instead of running this step, or -1.
  int callee_at(const plan::Step& step, int part) const;
};

FunctionLayout lay_out(const plan::Plan& plan, const Options& options);

}  // namespace ferrule::codegen
