#include <algorithm>

#include "codegen/emit_module.h"
#include "codegen/generate.h"
#include "codegen/targets.h"

namespace ferrule::codegen {
namespace {

/// Optimising takes about a millisecond, which a kernel that runs once for less work cannot win back.
constexpr double kQuickWork = 4000;
/// Each module has a fixed cost, so there is one for every so many instructions, up to a number that suits a
/// small machine. Beyond it modules grow, to a size that bounds LLVM's memory and keeps many threads busy.
constexpr double kSmallModule = 250;
constexpr double kFewModules = 16;
constexpr double kLargeModule = 2500;
/// What a function costs LLVM beyond its instructions.
constexpr double kFunctionSize = 25;

/// The largest come first, so that threads that take them in order end together.
std::vector<ModuleContents> group_into_modules(const plan::Plan& plan, const FunctionLayout& layout,
                                               const Options& options) {
  struct Function {
    double size;
    bool is_part;
    int index;
  };
  std::vector<Function> functions[2];
  const auto add = [&](bool is_worth_it, Function function) {
    function.size += kFunctionSize;
    functions[is_worth_it && options.enabled(Optimisation::LlvmPasses)].push_back(function);
  };
  for (int i = 0; i < layout.parts.size(); ++i) add(layout.parts[i].is_hot, {layout.parts[i].size, true, i});
  for (int i = 0; i < plan.kernels.size(); ++i) {
    const kernel::Estimate& estimate = plan.kernels[i].estimate;
    if (layout.is_called[i])
      add(layout.is_called_in_loop[i] || estimate.work > kQuickWork, {estimate.size, false, i});
  }
  std::vector<ModuleContents> modules;
  for (const Effort effort : {Effort::Full, Effort::Quick}) {
    std::vector<Function>& some = functions[effort == Effort::Full];
    std::ranges::stable_sort(some, std::greater{}, &Function::size);
    double left = 0;
    for (const Function& function : some) left += function.size;
    const double scale = effort == Effort::Quick ? 4 : 1;
    const double room = std::clamp(left / kFewModules, scale * kSmallModule, scale * kLargeModule);
    double filled = 0;
    for (const Function& function : some) {
      // A small remainder is not worth a module.
      if (&function == &some[0] || (filled >= room && left >= room / 2)) {
        modules.push_back({effort});
        filled = 0;
      }
      (function.is_part ? modules.back().parts : modules.back().kernels).push_back(function.index);
      filled += function.size;
      left -= function.size;
    }
  }
  return modules;
}

/// Inlined kernels take less time than reading a clock, so they count towards their loop.
void number_steps(const plan::Steps& steps, const FunctionLayout& layout, int loop_depth, TracedSteps& traced,
                  std::vector<std::string>& names) {
  for (const plan::Step& step : steps) {
    const bool is_call = step.kind == plan::Step::Call || step.kind == plan::Step::Strips ||
                         (step.kind == plan::Step::Launch && !layout.is_inlined[step.index]);
    if (loop_depth == 0 || is_call) {
      traced[&step] = static_cast<int>(names.size());
      names.push_back(step.kind == plan::Step::Launch ? cat("kernel", step.index, ' ', step.name)
                                                      : step.name);
    }
    // A profile follows one thread.
    if (step.kind == plan::Step::Strips) continue;
    for (const plan::Steps& body : step.bodies)
      number_steps(body, layout, loop_depth + (step.kind == plan::Step::While), traced, names);
  }
}

}  // namespace

exec::NativeCode generate(const ir::Region& main, const std::vector<ir::Donation>& donations,
                          const std::vector<bool>& is_stable, const Target& target, const Options& options,
                          Dump& dump, const JobRunner& run_jobs) {
  plan::Plan plan = plan::make_plan(main, donations, target, options, is_stable);
  dump.stage("plan", [&] { return to_string(plan); });

  exec::NativeCode code{.target = instruction_set(target),
                        .arena_bytes = plan.arena_bytes,
                        .scratch_bytes = plan.scratch_bytes,
                        .keeps_denormals = target.keeps_denormals,
                        .result_aliases = plan.result_aliases};
  const FunctionLayout layout = lay_out(plan, options);
  TracedSteps traced;
  number_steps(plan.steps, layout, 0, traced, code.step_names);
  const std::vector<ModuleContents> modules = group_into_modules(plan, layout, options);
  std::vector<std::string> listings(modules.size());
  code.objects.resize(modules.size());
  run_jobs(static_cast<int>(modules.size()), [&](int i) {
    code.objects[i] = emit_module(plan, layout, traced, modules[i], dump.enabled() ? &listings[i] : nullptr);
  });
  dump.stage("llvm", [&] {
    std::string text;
    for (const std::string& listing : listings) text += listing;
    return text;
  });
  code.constants = std::move(plan.constants);
  code.calls = std::move(plan.calls);
  return code;
}

}  // namespace ferrule::codegen
