#include "codegen/targets.h"

#include <llvm/ADT/StringMap.h>
#include <llvm/TargetParser/Host.h>
#include <llvm/TargetParser/Triple.h>

#include <algorithm>
#include <map>

#include "base/error.h"

namespace ferrule::codegen {
namespace {

struct Host {
  Host() {
    const llvm::StringMap<bool> has = llvm::sys::getHostCPUFeatures();
    std::vector<std::string> flags;
    for (const auto& feature : has) flags.push_back(cat(feature.second ? '+' : '-', feature.first().str()));
    std::ranges::sort(flags);
    for (const std::string& flag : flags) features += cat(features.empty() ? "" : ",", flag);

    const bool is_x86 = llvm::Triple(triple).isX86();
    Target level{.triple = triple,
                 .cpu = is_x86 ? "x86-64" : "generic",
                 .has_fma = !is_x86,
                 .converts_half = !is_x86,
                 .has_slow_gathers = cpu.starts_with("znver")};
    targets["portable"] = level;
    if (has.lookup("avx2") && has.lookup("fma") && has.lookup("f16c") && has.lookup("bmi2")) {
      level.cpu = "x86-64-v3";
      level.vector_bytes = 32;
      level.has_fma = level.converts_half = true;
      targets["avx2"] = level;
      if (has.lookup("avx512f") && has.lookup("avx512vl") && has.lookup("avx512bw") &&
          has.lookup("avx512dq")) {
        level.cpu = "x86-64-v4";
        level.vector_bytes = 64;
        level.has_masks = true;
        targets["avx512"] = level;
      }
    }
    level.cpu = cpu;
    level.features = features;
    targets[""] = level;
  }

  const std::string triple = llvm::sys::getProcessTriple();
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
