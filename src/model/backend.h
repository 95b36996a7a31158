// What each kind of model implements. Binding and checking arguments, and nesting results, are done for it.
//
// A back end sees values as leaves: the places of a Spec that have neither `items` nor a `constant`, depth
// first, in the order of the signature. A parameter that has only a type, as in TorchScript, is one leaf.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "ferrule/model.h"
#include "formats/package.h"
#include "partition/report.h"

namespace ferrule::model {

/// How many specialisations of a program or segment a model keeps. A server meets many batch sizes.
inline constexpr size_t kMostVariants = 64;

/// Arguments that fit a signature.
struct Arguments {
  /// Each has exactly its spec's type, down to the types of empty lists unless the spec says Any. Only
  /// `specialise` meets placeholders.
  std::span<const Value* const> leaves;
  /// One for each of the signature's symbols.
  std::span<const int64_t> sizes;
};

struct Specialised {
  std::string stablehlo;
  /// The leaves of the result, with placeholders for tensors; none where they are not all known.
  std::vector<Value> results;
};

/// Any number of threads may call it at once. Methods are numbered as in `signatures`.
class Backend {
 public:
  enum class Goal : uint8_t { Print, Compile };

  virtual ~Backend() = default;

  /// Asked once.
  virtual std::vector<Signature> signatures() const = 0;
  /// Returns the leaves of the result.
  virtual std::vector<Value> call(size_t method, const Arguments& arguments) = 0;
  /// Executes nothing. Only printing needs the text, and only compiling needs the plugin.
  virtual Specialised specialise(size_t method, const Arguments& arguments, Goal goal) = 0;
  virtual partition::Report report() const = 0;
  virtual bool needs_libtorch() const { return false; }
  virtual formats::Saved save() const = 0;
};

}  // namespace ferrule::model
