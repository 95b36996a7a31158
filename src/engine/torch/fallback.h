// What libferrule_torch.so offers: the TorchScript importer, and an interpreter whose operators are
// PyTorch's.
//
// That library is the only one that uses libtorch, and is loaded on first need. It shares no symbol with this
// one, so only abstract classes and plain data pass between them, and every failure is an Error.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "aten/partition.h"
#include "engine/torch/segments.h"
#include "ferrule/signature.h"

namespace ferrule::engine {

/// Runs a partitioned program. Any number of threads may call it at once.
class Host {
 public:
  virtual ~Host() = default;

  /// Takes a value for each parameter of the method's region and returns one for each result. Tensors are
  /// used in place. An exception of the model's own, or of an operator, becomes InvalidArgument.
  virtual std::vector<Value> call(size_t method, std::span<const Value* const> arguments) = 0;
};

/// An imported TorchScript module. Each method's region takes the arguments after `self` and has one result.
class ScriptModule {
 public:
  virtual ~ScriptModule() = default;

  virtual const aten::Program& program() const = 0;
  virtual const aten::Surroundings& surroundings() const = 0;
  /// False once an attribute that the program takes as fixed has been assigned from outside.
  virtual bool is_current() const = 0;
  /// One for each method.
  virtual std::vector<Signature> signatures() const = 0;
  /// In the module's own memory; none for a tensor that is no plain array.
  virtual OwnWeights weights() const = 0;
  /// Throws Unimplemented, naming the cause and its line, where the program and its weights would not run
  /// without the module.
  virtual void require_storable() const = 0;
  /// The result keeps the module alive, and shares its tensors and attributes.
  virtual std::shared_ptr<Host> interpret(std::shared_ptr<Segments> segments) const = 0;
};

class Fallback {
 public:
  /// From the bytes of a .pt file, which need not outlive the call. This runs any `__setstate__` in it.
  virtual std::unique_ptr<ScriptModule> load_script(std::string_view archive) const = 0;
  /// For a program from a .pt2 file or a package. The weights are used in place, so those that the program
  /// writes must be writable. Throws NotFound for an operator that PyTorch lacks.
  virtual std::shared_ptr<Host> interpret(std::shared_ptr<Segments> segments,
                                          std::vector<aten::Strided> weights) const = 0;

  // Python's objects pass through `torch.ops.ferrule.exchange(object)`, which swaps its argument with what
  // the calling thread left there before. So no library depends on a version of Python.

  /// Imports the module that was left.
  virtual std::unique_ptr<ScriptModule> take_script() const = 0;
  /// Leaves a TorchScript object whose methods have the module's schemas and call `host`, which is
  /// from `script.interpret`.
  virtual void leave_methods(const ScriptModule& script, std::shared_ptr<Host> host) const = 0;

 protected:
  ~Fallback() = default;
};

/// Loads libferrule_torch.so from beside this library, or from $FERRULE_TORCH_LIBRARY. It uses the libtorch
/// that the process holds; failing that, the one at $FERRULE_LIBTORCH, or one that the loader finds, or that
/// of the Python environment in which Ferrule is installed. Throws FailedPrecondition where there is none, or
/// it is not the version that the library was built for.
const Fallback& load_fallback();

}  // namespace ferrule::engine
