#include "codegen/targets.h"

#include <llvm/ADT/StringMap.h>
#include <llvm/TargetParser/AArch64TargetParser.h>
#include <llvm/TargetParser/Host.h>
#include <llvm/TargetParser/Triple.h>
#include <llvm/TargetParser/X86TargetParser.h>

#include <algorithm>
#include <map>

#include "base/error.h"

namespace ferrule::codegen {
namespace {

/// The levels of x86-64 that a processor with these features has, the lowest first, by their names in
/// Options::cpu.
std::vector<std::pair<std::string, Target>> levels_of(const llvm::StringMap<bool>& has,
                                                      bool has_slow_gathers) {
  Target level{.triple = "x86_64-unknown-linux-gnu", .cpu = "x86-64", .has_slow_gathers = has_slow_gathers};
  std::vector<std::pair<std::string, Target>> levels{{"portable", level}};
  if (!has.lookup("avx2") || !has.lookup("fma") || !has.lookup("f16c") || !has.lookup("bmi2")) return levels;
  level.cpu = "x86-64-v3";
  level.vector_bytes = 32;
  level.has_fma = level.converts_half = true;
  levels.emplace_back("avx2", level);
  if (!has.lookup("avx512f") || !has.lookup("avx512vl") || !has.lookup("avx512bw") || !has.lookup("avx512dq"))
    return levels;
  level.cpu = "x86-64-v4";
  level.vector_bytes = 64;
  level.has_masks = true;
  levels.emplace_back("avx512", level);
  return levels;
}

struct Host {
  Host() {
    const llvm::StringMap<bool> has = llvm::sys::getHostCPUFeatures();
    std::vector<std::string> flags;
    for (const auto& feature : has) flags.push_back(cat(feature.second ? '+' : '-', feature.first().str()));
    std::ranges::sort(flags);
    for (const std::string& flag : flags) features += cat(features.empty() ? "" : ",", flag);

    const auto levels = levels_of(has, cpu.starts_with("znver"));
    targets.insert(levels.begin(), levels.end());
    Target level = levels.back().second;
    level.cpu = cpu;
    level.features = features;
    targets[""] = level;
  }

  const std::string cpu = llvm::sys::getHostCPUName().str();
  std::string features;
  /// The choices of Options::cpu that this processor can run; the empty name is its best.
  std::map<std::string, Target> targets;
};

}  // namespace

Target host_target(const Options& options) {
  // Never destroyed: targets refer to its texts.
  static const Host& host = *new Host;
  const auto found = host.targets.find(options.cpu);
  if (found == host.targets.end()) {
    std::vector<std::string> names;
    for (const auto& [name, target] : host.targets) {
      if (!name.empty()) names.push_back(name);
    }
    fail(Code::InvalidArgument, "FERRULE_CPU is '", options.cpu, "', but this processor offers only ", names);
  }
  Target target = found->second;
  target.keeps_denormals = options.numerics.keeps_denormals;
  return target;
}

Target library_target(std::string_view triple, std::string_view cpu) {
  const llvm::Triple parsed(llvm::Triple::normalize(triple.empty() ? "x86_64" : triple));
  const bool is_arm = parsed.getArch() == llvm::Triple::aarch64;
  if ((!is_arm && parsed.getArch() != llvm::Triple::x86_64) ||
      (parsed.hasEnvironment() && parsed.getEnvironment() != llvm::Triple::GNU) ||
      (!parsed.isOSLinux() && triple.find('-') != std::string_view::npos))
    fail(Code::InvalidArgument, "expected the target x86_64-linux-gnu or aarch64-linux-gnu, found '", triple,
         '\'');
  if (is_arm) {
    require(cpu.empty() || cpu == "armv8-a" || cpu == "portable" || llvm::AArch64::parseCpu(cpu).has_value(),
            "'", cpu, "' is not an AArch64 processor; the default is armv8-a");
    return {.triple = "aarch64-unknown-linux-gnu", .cpu = "generic", .has_fma = true, .converts_half = true};
  }
  if (cpu == "native") {
    return levels_of(llvm::sys::getHostCPUFeatures(), llvm::sys::getHostCPUName().starts_with("znver"))
        .back()
        .second;
  }
  const std::string_view model = cpu.empty() || cpu == "avx2" ? "x86-64-v3"
                                 : cpu == "avx512"            ? "x86-64-v4"
                                 : cpu == "portable"          ? "x86-64"
                                                              : cpu;
  require(llvm::X86::parseArchX86(model, /*Only64Bit=*/true) != llvm::X86::CK_None, "'", cpu,
          "' is not an x86-64 processor; the levels are x86-64, x86-64-v3 and x86-64-v4");
  llvm::SmallVector<llvm::StringRef> features;
  llvm::X86::getFeaturesForCPU(model, features);
  llvm::StringMap<bool> has;
  for (const llvm::StringRef feature : features) has[feature] = true;
  return levels_of(has, model.starts_with("znver") || model.starts_with("x86-64")).back().second;
}

Target gpu_target(int capability, const Options& options) {
  // The driver compiles PTX for any later GPU too. Version 8.1, which needs the driver of CUDA 12.1, is the
  // first in which a kernel may take more than about 500 buffers.
  constexpr std::pair<int, std::string_view> kModels[] = {{90, "sm_90"}, {89, "sm_89"}, {86, "sm_86"},
                                                          {80, "sm_80"}, {75, "sm_75"}, {70, "sm_70"}};
  for (const auto& [least, model] : kModels) {
    if (capability < least) continue;
    return {.triple = "nvptx64-nvidia-cuda",
            .cpu = model,
            .features = "+ptx81",
            .has_fma = true,
            .converts_half = true,
            .is_gpu = true,
            .keeps_denormals = options.numerics.keeps_denormals};
  }
  fail(Code::Unimplemented, "Ferrule needs a GPU of compute capability 7.0 or more, but this one has ",
       capability / 10, '.', capability % 10);
}

std::string instruction_set(const Target& target) { return cat(target.cpu, ' ', target.features); }

}  // namespace ferrule::codegen
