#include "plan/gpu_plan.h"
#include "plan/plan.h"

namespace ferrule::plan {
namespace {

constexpr const char* kKinds[] = {"launch", "call", "copy", "while", "case", "strips"};

std::string buffer_name(const Plan& plan, BufferId id) {
  constexpr const char* kPrefixes[] = {"arg", "result", "const", "t", "s"};
  const PlannedBuffer& buffer = plan.buffers[id];
  return cat(kPrefixes[buffer.space], buffer.is_temporary() ? id : buffer.index);
}

void print_steps(const Plan& plan, const Steps& steps, int depth, bool in_loop, std::string& text) {
  const std::string indent(2 * depth, ' ');
  for (const Step& step : steps) {
    text += indent + kKinds[step.kind];
    if (step.kind == Step::Launch) text += cat(" kernel", step.index);
    if (step.kind == Step::Strips) text += cat(' ', step.index, " of ", plan.scratch_bytes, " bytes");
    if (step.kind == Step::Call) text += cat(' ', plan.calls[step.index].target);
    for (int i = 0; i < std::ssize(step.buffers); ++i) {
      if (step.epilogue && i == step.epilogue->first_buffer)
        text += cat(", epilogue kernel", step.epilogue->kernel);
      text += cat(' ', buffer_name(plan, step.buffers[i]));
    }
    if (step.kind == Step::Copy) {
      text +=
          cat("  // ", plan.buffers[step.buffers[0]].bytes, " bytes", in_loop ? " in every trip\n" : "\n");
    } else {
      text += cat("  // ", step.name, '\n');
    }
    for (const Steps& body : step.bodies) {
      text += indent + "{\n";
      print_steps(plan, body, depth + 1, in_loop || step.kind == Step::While, text);
      text += indent + "}\n";
    }
  }
}

void list_routines(const Steps& steps, std::string& text) {
  for (const Step& step : steps) {
    text += step.kind == Step::Launch ? cat(" kernel", step.index) : cat(' ', kKinds[step.kind]);
    for (const Steps& body : step.bodies) {
      text += " {";
      list_routines(body, text);
      text += " }";
    }
  }
}

}  // namespace

std::string to_string(const Plan& plan) {
  std::string text = cat("arena of ", plan.arena_bytes, " bytes\n");
  print_steps(plan, plan.steps, 0, false, text);
  for (size_t i = 0; i < plan.kernels.size(); ++i) {
    const auto& [routine, estimate] = plan.kernels[i];
    text += cat("\nkernel", i, ": size ", static_cast<int64_t>(estimate.size), ", work ",
                static_cast<int64_t>(estimate.work), '\n', routine);
  }
  return text;
}

std::string to_string(const GpuPlan& plan) {
  std::string text;
  print_steps(plan.plan, plan.plan.steps, 0, false, text);
  for (size_t i = 0; i < plan.kernels.size(); ++i) {
    const DeviceKernel& kernel = plan.kernels[i];
    text += cat("\nkernel", i, ": ", kernel.blocks, " blocks of ", kernel.threads, " threads, ",
                kernel.shared_bytes, " shared bytes. It runs the plan's");
    list_routines(kernel.steps, text);
    text += '\n';
  }
  return text;
}

}  // namespace ferrule::plan
