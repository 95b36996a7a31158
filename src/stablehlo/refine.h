// Specialises programs with dynamic shapes, as jax.export writes them, to the shapes of their arguments.
//
// This works on the syntax tree and ends in text, so it serves any plugin and keeps ops that Ferrule's own
// compiler lacks. The result is for one device. Its entry point takes and returns arrays only: tuples are
// flattened, and tokens are made and dropped inside.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/size_step.h"
#include "stablehlo/syntax.h"

namespace ferrule::stablehlo {

/// What is known of one array that the entry point takes.
struct Argument {
  Type type;
  /// Read only where a shape depends on it. It may be null otherwise.
  const Tensor* value = nullptr;
  /// The value is built into the program, which then does not take this argument.
  bool is_constant = false;
};

struct Weights {
  /// Only their types are read.
  std::span<const Tensor> typed;
  /// Gives the elements of one, for the rare place where no parameter is in reach.
  std::function<Tensor(size_t)> read = [typed = typed](size_t position) { return typed[position]; };
};

struct Refined {
  std::string text;
  std::vector<Type> results;
  /// The program holds only for the values that the arguments at these positions had.
  std::vector<size_t> fixed;
  /// The positions of the weights that the program takes after its arguments, as stable parameters.
  std::vector<size_t> weights;
  /// Only with `keeps_arithmetic`.
  std::vector<SizeStep> size_steps;
};

/// Thrown where a shape depends on an argument that has no value.
struct NeedsValue : Error {
  NeedsValue(size_t position, const std::string& message)
      : Error(Code::FailedPrecondition, message), position(position) {}

  size_t position;
};

/// A program that has been read but not imported. Any number of threads may refine it at once.
class Refinable {
 public:
  enum class Use : uint8_t {
    /// The refined text stands alone, and keeps annotations such as donations.
    Standalone,
    /// Large constants become weights, so that no specialisation prints, parses or copies them.
    WithWeights,
  };

  /// Reads text or bytecode, and keeps no reference to it.
  Refinable(std::string_view bytes, Use use);
  /// Takes what `text` gave.
  static Refinable restore(std::string text);

  /// The program, still dynamic. A weight is a custom call of "ferrule.weight", with its position as the
  /// configuration.
  const std::string& text() const { return *text_; }
  /// The constants that were taken out. Whoever restores a program keeps them instead.
  std::vector<Tensor> take_weights() { return std::move(weights_); }

  const syntax::Program& program() const { return program_; }
  const syntax::Op& entry() const;
  /// The types of the entry point's parameters and results, with their tuples and tokens.
  std::vector<const syntax::Type*> parameter_types() const;
  std::vector<const syntax::Type*> result_types() const;
  /// For each parameter, what the source calls it, or nothing.
  const std::vector<std::string>& parameter_names() const { return parameter_names_; }

  /// Throws InvalidArgument where the arguments do not fit or a shape assertion fails, with its message, and
  /// Unimplemented where a shape depends on computed data.
  /// With `keeps_arithmetic`, a scalar that is computed from sizes does not become a constant.
  Refined refine(std::span<const Argument> arguments, const Weights& weights = {},
                 bool keeps_arithmetic = false) const;

 private:
  Refinable() = default;
  void adopt(std::string text);

  /// The tree points into the text.
  std::unique_ptr<const std::string> text_;
  syntax::Program program_{0};
  std::vector<Tensor> weights_;
  std::vector<std::string> parameter_names_;
};

}  // namespace ferrule::stablehlo
