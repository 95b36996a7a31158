// How the variants of a segment are told apart.
#pragma once

#include <span>
#include <utility>
#include <vector>

#include "aten/convert.h"

namespace ferrule::model {

/// The arguments of one call, which must outlive it.
struct Key {
  explicit Key(std::span<const aten::Datum> arguments);

  /// All but the values of numbers.
  Dims form;
  /// As `aten::leaves_of` gives them.
  std::vector<const aten::Datum*> leaves;
};

/// The arguments that a variant serves: those of the key's form, with its numbers at `leaves_read`.
class Guard {
 public:
  Guard(const Key& key, const Dims& leaves_read);

  bool admits(const Key& key) const;

 private:
  Dims form_;
  std::vector<std::pair<int64_t, int64_t>> numbers_;
};

}  // namespace ferrule::model
