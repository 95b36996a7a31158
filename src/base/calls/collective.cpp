#include "base/calls/collective.h"

namespace ferrule {
namespace {

constexpr std::string_view kKinds[] = {"ALL_REDUCE", "REDUCE_SCATTER", "ALL_GATHER", "ALL_TO_ALL", "PERMUTE"};
constexpr Key<std::string> kName{"name"};
constexpr Key<Dims> kGroups{"groups"};
constexpr Key<Dims> kPositions{"positions"};
constexpr Key<Dims> kSources{"sources"};

}  // namespace

Attributes CollectiveSpec::config() const {
  Attributes config{
      write_kind(kind, kKinds), {kName, name}, {kGroups, group_numbers}, {kPositions, positions}};
  if (kind == Kind::Permute) config.set(kSources, sources);
  return config;
}

CollectiveSpec read_collective(const CallSpec& spec) {
  const auto kind = read_kind<CollectiveSpec::Kind>(spec, kKinds);
  return {kind, spec.config[kName], spec.config[kGroups], spec.config[kPositions],
          kind == CollectiveSpec::Kind::Permute ? spec.config[kSources] : Dims{}};
}

}  // namespace ferrule
