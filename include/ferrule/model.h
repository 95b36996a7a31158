// Loads and calls exported models:
//
//   const ferrule::Model model = ferrule::Model::load("resnet18.pt2");
//   const ferrule::Tensor logits = model(images).as_tensor();
//
// Every failure is a ferrule::Error.
#pragma once

#include <array>
#include <concepts>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "ferrule/export.h"
#include "ferrule/signature.h"
#include "ferrule/value.h"

namespace ferrule {

namespace model {
class Loaded;
}

/// Chooses which operators of a PyTorch model are compiled, and which are left to PyTorch.
struct PartitionOptions {
  /// Such as "aten::lgamma".
  std::vector<std::string> fallback_ops;
  /// Paths or classes of modules.
  std::vector<std::string> fallback_modules;
  /// The fewest operators worth compiling together. It overrides the cost model.
  std::optional<int64_t> min_block_size;
  bool require_full_compilation = false;
  /// Partitions and reports, but compiles nothing.
  bool dry_run = false;

  bool operator==(const PartitionOptions&) const = default;
};

struct LoadOptions {
  /// The path of the PJRT plugin that compiles and runs the model. Empty for Ferrule's own.
  std::string plugin;
  /// A package keeps the options with which it was saved, unless others are given.
  PartitionOptions partition;
  /// Allows a file to run code of its own while it is loaded. See docs/models.md.
  bool trusted = false;
  /// The most that the contents of a file may take once they are unpacked.
  int64_t max_bytes = int64_t{64} << 30;
  /// Where Ferrule's plugin runs the model: "cpu", "gpu", or such as "gpu:1". Empty means "cpu". Arguments
  /// and results are in host memory either way.
  std::string device;
};

/// Where a model's operators run, and why.
struct Report {
  int64_t compiled_ops = 0;
  int64_t fallback_ops = 0;
  int64_t compiled_segments = 0;
  std::string text;
  std::string json;
  std::string svg;
};

using Keywords = std::vector<std::pair<std::string, Value>>;

/// For a model's C library, which docs/c.md describes.
struct EmitOptions {
  /// It names the files, and begins every name in the header.
  std::string name = "model";
  /// The sizes that do not vary.
  std::map<std::string, int64_t> sizes;
  /// Bounds for others, in place of the export's.
  std::map<std::string, int64_t> max_sizes;
  /// Examples, which may be placeholders, for what the signature leaves open. Their shapes are fixed.
  Keywords arguments;
  /// "x86_64-linux-gnu", which is the default, or "aarch64-linux-gnu".
  std::string target;
  /// Such as "x86-64", "x86-64-v4" or "native". By default "x86-64-v3", or "armv8-a".
  std::string cpu;
};

/// A function of a model, which it keeps alive. Copies are cheap, and any number of threads may use one at
/// once.
///
/// A parameter gets its argument by position, by keyword or from its default. Even those that are
/// keyword-only may be given by position, in the order of the signature.
class FERRULE_API Method {
 public:
  // There is no moved-from state: moving copies.
  Method(const Method&) = default;
  Method& operator=(const Method&) = default;

  const Signature& signature() const;

  /// Compiles on first meeting a shape. Tensors are read in place and not kept; one is changed only by a
  /// PyTorch model that writes to that argument. Tensors in the result never share memory with the model.
  Value call(std::span<const Value> arguments, const Keywords& keywords = {}) const;
  Value call(std::initializer_list<Value> arguments, const Keywords& keywords = {}) const {
    return call(std::span(arguments.begin(), arguments.size()), keywords);
  }
  template <std::convertible_to<Value>... Arguments>
  Value operator()(Arguments&&... arguments) const {
    const std::array<Value, sizeof...(Arguments)> values{Value(std::forward<Arguments>(arguments))...};
    return call(values);
  }

  /// Compiles for such arguments, which may be placeholders, and executes nothing. Returns what is then
  /// known of the result. Parts of a PyTorch model whose shapes only running can tell wait for a call.
  Spec compile(const std::vector<Value>& arguments, const Keywords& keywords = {}) const;
  /// The StableHLO that `compile` gives the plugin: a module for each segment.
  std::string stablehlo(const std::vector<Value>& arguments, const Keywords& keywords = {}) const;
  /// Writes a header, a static library, the weights and an example into the folder. An instance of the
  /// library starts with the state as it is now. Returns the bounds of the sizes.
  std::vector<Symbol> emit_c(const std::string& folder, const EmitOptions& options = {}) const;

 private:
  friend class Model;
  Method(std::shared_ptr<model::Loaded> loaded, size_t index);

  std::shared_ptr<model::Loaded> loaded_;
  size_t index_;
};

/// As a Method, a model is its main one: "forward" or "main" if it has that, otherwise its first.
class FERRULE_API Model : public Method {
 public:
  enum class Format : uint8_t { StableHlo, JaxExport, TorchExport, TorchScript, Package };

  /// Tells the format by content. Once loaded, the model does not depend on the file.
  static Model load(const std::string& path, const LoadOptions& options = {});
  /// Copies what would be the contents of a file.
  static Model from_bytes(std::span<const std::byte> bytes, const LoadOptions& options = {});

  Format format() const;
  /// Whether some operator falls back to PyTorch.
  bool needs_libtorch() const;
  std::vector<Method> methods() const;
  /// Throws NotFound, naming those that there are.
  Method method(std::string_view name) const;
  Report report() const;
  /// A model's *state* is the buffers that its calls change, such as a cache of keys and values. Copies of a
  /// Model share it. This makes it what it was when the model was loaded.
  void reset_state() const;
  /// A model that shares the weights and the compiled code, and has a copy of the state as it is now.
  Model fork() const;
  /// Writes a .ferrule package. Whatever happens, `path` is either as it was or the whole package.
  void save(const std::string& path) const;

 private:
  explicit Model(const std::shared_ptr<model::Loaded>& loaded);
};

/// For example "torch.export".
FERRULE_API const char* to_string(Model::Format format);

}  // namespace ferrule
