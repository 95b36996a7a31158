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
#include "ferrule/signature.h"
#include "model/segments.h"

namespace ferrule::model {

/// Runs a partitioned program. Any number of threads may call it at once.
class Interpreter {
 public:
  virtual ~Interpreter() = default;

  /// Takes a value for each parameter of the method's region and returns one for each result. Tensors are
  /// used in place. An exception of the model's own, or of an operator, becomes InvalidArgument.
  virtual std::vector<Value> call(size_t method, std::span<const Value* const> arguments) = 0;
};

/// An imported TorchScript module. Each method's region takes the arguments after `self` and has one result.
class Script {
 public:
  virtual ~Script() = default;

  virtual const aten::Program& program() const = 0;
  virtual const aten::Surroundings& surroundings() const = 0;
  /// False once an attribute that the program takes as fixed has been assigned from outside.
  virtual bool is_current() const = 0;
  /// One for each method.
  virtual std::vector<Signature> signatures() const = 0;
  /// What a package stores beside the program, in the module's own memory. Throws Unimplemented, naming the
  /// cause and its line, where the two would not run without the module.
  virtual std::vector<aten::Strided> weights_to_store() const = 0;
  /// Gives `segments` its weights. The result keeps the module alive, and shares its buffers and attributes.
  virtual std::shared_ptr<Interpreter> interpret(const aten::Program& partitioned,
                                                 std::shared_ptr<Segments> segments) const = 0;
};

class Fallback {
 public:
  /// From the bytes of a .pt file, which need not outlive the call. This runs any `__setstate__` in it.
  virtual std::unique_ptr<Script> load_script(std::string_view archive) const = 0;
  /// For a program from a .pt2 file or a package. Gives `segments` the weights, which are used in place, so
  /// those that the program writes must be writable. Throws NotFound for an operator that PyTorch lacks.
  virtual std::shared_ptr<Interpreter> interpret(const aten::Program& partitioned,
                                                 std::vector<aten::Strided> weights,
                                                 std::shared_ptr<Segments> segments) const = 0;

  // Python's objects pass through `torch.ops.ferrule.exchange(object)`, which swaps its argument with what
  // the calling thread left there before. So no library depends on a version of Python.

  /// Imports the module that was left.
  virtual std::unique_ptr<Script> take_script() const = 0;
  /// Leaves a TorchScript object whose methods have the module's schemas and call `interpreter`, which is
  /// from `script.interpret`.
  virtual void leave_methods(const Script& script, std::shared_ptr<Interpreter> interpreter) const = 0;

 protected:
  ~Fallback() = default;
};

/// Loads libferrule_torch.so from beside this library, or from $FERRULE_TORCH_LIBRARY. It uses the libtorch
/// that the process holds; failing that, the one at $FERRULE_LIBTORCH, or one that the loader finds, or that
/// of the Python environment in which Ferrule is installed. Throws FailedPrecondition where there is none, or
/// it is not the version that the library was built for.
const Fallback& load_fallback();

}  // namespace ferrule::model
