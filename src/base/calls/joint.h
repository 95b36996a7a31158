#pragma once

#include "base/calls/spec.h"

namespace ferrule {

/// Independent calls of LAPACK, which may run side by side. Its operands and its results are theirs, one call
/// after another. Its config has a dictionary for each, under its decimal position.
struct JointSpec {
  static constexpr std::string_view kTarget = "ferrule.joint";
  static constexpr Key<std::string> kCallee{"target"};
  static constexpr Key<Attributes> kConfig{"config"};
  static constexpr Key<int64_t> kOperandCount{"operands"};
  static constexpr Key<int64_t> kResultCount{"results"};

  struct Part {
    std::string target;
    Attributes config;
    int64_t operand_count = 0;
    int64_t result_count = 0;
  };

  Attributes config() const {
    Attributes all;
    for (size_t i = 0; i < parts.size(); ++i) {
      const auto& [target, own, operands, results] = parts[i];
      all.set(Key<Attributes>(cat(i)),
              {{kCallee, target}, {kConfig, own}, {kOperandCount, operands}, {kResultCount, results}});
    }
    return all;
  }

  static JointSpec read(const CallSpec& spec) {
    JointSpec joint;
    for (size_t i = 0; i < spec.config.entries().size(); ++i) {
      const Attributes& part = spec.config[Key<Attributes>(cat(i))];
      joint.parts.push_back({part[kCallee], part[kConfig], part[kOperandCount], part[kResultCount]});
    }
    return joint;
  }

  /// Each with its own operands and results.
  static std::vector<CallSpec> calls_of(const CallSpec& spec) {
    int64_t operand = 0;
    int64_t result = 0;
    const auto take = [](const std::vector<Type>& types, int64_t& first, int64_t count) {
      require(count >= 0 && count <= std::ssize(types) - first,
              "its calls have more operands or results than it has");
      first += count;
      return std::vector(types.begin() + first - count, types.begin() + first);
    };
    std::vector<CallSpec> calls;
    for (const auto& [target, config, operands, results] : read(spec).parts)
      calls.push_back(
          {target, take(spec.operands, operand, operands), take(spec.results, result, results), config});
    require_counts(spec, operand, result);
    return calls;
  }

  std::vector<Part> parts;
};

}  // namespace ferrule
