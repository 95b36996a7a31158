// The arguments of a C library, as functions of its sizes.
#pragma once

#include <functional>

#include "embedded/description.h"
#include "values/binder.h"

namespace ferrule::emit {

/// A tensor or a number in the arguments. They are listed as `engine::WholeMethod` counts them.
struct Input {
  embedded::Argument argument;
  Tensor array;
  /// Whether no caller chooses it: it is a key, or follows from the sizes.
  bool is_implied = false;
};

class OpenArguments {
 public:
  /// Throws InvalidArgument where the options do not fit the signature.
  OpenArguments(const Signature& signature, const EmitOptions& options);

  const Signature& signature() const { return binder_.signature(); }
  /// The greatest value of one that has no bound is `kUnbounded`.
  const std::vector<embedded::SizeRange>& sizes() const { return sizes_; }
  static constexpr int64_t kUnbounded = INT64_MAX;

  /// Calls `use` with the leaves of the arguments, whose tensors may be placeholders.
  void at(const Dims& sizes,
          const std::function<void(std::span<const Value* const>, std::vector<Input>)>& use) const;

 private:
  void choose_ranges(const EmitOptions& options);

  Keywords given_;
  /// Each free extent of an argument that is not given has become a symbol.
  values::Binder binder_;
  /// Without the parameters that are given.
  Signature missing_;
  std::vector<embedded::SizeRange> sizes_;
};

}  // namespace ferrule::emit
