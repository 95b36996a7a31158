// How the variants of a segment are told apart.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "engine/specialisation.h"

namespace ferrule::engine {

/// The arguments of one call, which must outlive it.
struct VariantKey {
  explicit VariantKey(SegmentArguments arguments);

  /// The positions of the leaves that are numbers.
  Dims numbers() const;

  /// All but the values of numbers and the elements of tensors.
  Dims form;
  uint64_t hash = 0;
  /// As `aten::leaves_of` gives them.
  std::vector<const aten::Datum*> leaves;
};

/// The arguments that a variant serves: those of the key's form, with its values at `leaves_read`.
class VariantGuard {
 public:
  VariantGuard(const VariantKey& key, const Dims& leaves_read);

  bool admits(const VariantKey& key) const;

 private:
  uint64_t hash_;
  Dims form_;
  std::vector<std::pair<int64_t, std::string>> values_;
};

}  // namespace ferrule::engine
