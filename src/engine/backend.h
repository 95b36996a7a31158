// What each kind of model implements. Binding and checking arguments, and nesting results, are done for it.
//
// A back end sees values as leaves: the places of a Spec that have neither `items` nor a `constant`, depth
// first, in the order of the signature. A parameter that has only a type, as in TorchScript, is one leaf.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "engine/specialisation.h"
#include "engine/state.h"
#include "ferrule/model.h"
#include "formats/read_model.h"
#include "partition/report.h"

namespace ferrule::engine {

/// Each has exactly its spec's type, down to the types of empty lists unless the spec says Any. Only
/// `specialise` and `whole` meet placeholders.
using ArgumentLeaves = std::span<const Value* const>;

struct SpecialisedMethod {
  std::string stablehlo;
  /// The leaves of the result, with placeholders for tensors; none where they are not all known.
  std::vector<Value> results;
};

/// A method as one program.
struct WholeMethod {
  /// Its leaves are the tensors and numbers in the arguments, depth first and with the keys of dicts,
  /// followed by the state. Its last results are the new contents of what it writes.
  Specialisation program;
  /// For each of the other results, the leaf of the signature that it is in, and where in that, such as
  /// "[0]".
  std::vector<std::pair<size_t, std::string>> result_places;
  /// Positions among the program's leaves.
  Dims writes;
};

/// Any number of threads may call it at once. Methods are numbered as in `signatures`.
class Backend {
 public:
  virtual ~Backend() = default;

  /// Asked once.
  virtual std::vector<Signature> signatures() const = 0;
  /// Returns the leaves of the result.
  virtual std::vector<Value> call(size_t method, ArgumentLeaves arguments, State& state) = 0;
  /// Executes nothing. It either compiles, which needs the plugin, or gives the text.
  virtual SpecialisedMethod specialise(size_t method, ArgumentLeaves arguments, bool compiles) = 0;
  /// Executes nothing. Throws Unimplemented, naming them, where some operators fall back.
  virtual WholeMethod whole(size_t method, ArgumentLeaves arguments) = 0;
  /// Constraints on the sizes that the program checks itself, and its signature does not have.
  virtual std::vector<std::string> own_constraints() const { return {}; }
  /// One that a program's parameter names, as it was loaded.
  virtual Tensor weight(size_t index) const = 0;
  virtual partition::Report report() const = 0;
  virtual bool needs_libtorch() const { return false; }
  virtual formats::Saved save(const State& state) const = 0;
  /// What the buffers that calls change held when the model was loaded.
  virtual std::span<const Tensor> initial_state() const { return {}; }
  /// Whether calls may also change something that only libtorch holds.
  virtual bool has_hidden_state() const { return false; }
};

/// One for each kind of file. They throw DataLoss where its parts do not belong together. The plugin is
/// loaded when a call first needs it, and so is libtorch, unless only that can read the file.
std::unique_ptr<Backend> make_backend(formats::StableHloModel model, const LoadOptions& options);
std::unique_ptr<Backend> make_backend(formats::ExportedModel file, const LoadOptions& options);
std::unique_ptr<Backend> make_backend(formats::StoredTorchModel stored, const LoadOptions& options);
std::unique_ptr<Backend> make_backend(const formats::ScriptArchive& archive, const LoadOptions& options);

}  // namespace ferrule::engine
