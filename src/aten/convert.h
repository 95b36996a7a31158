// Turns a segment of the host graph into a tensor program, for the arguments that it was given.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "aten/graph.h"
#include "base/size_step.h"
#include "ir/graph.h"

namespace ferrule::aten {

/// A PyTorch tensor that is dense in some order of its axes.
struct Strided {
  /// The elements as they lie in memory: its axis i is the tensor's axis order[i].
  Tensor memory;
  Dims order;
  /// Whether PyTorch's tensor is this very array, from the start of its storage, and not one with gaps or an
  /// offset. Only then can `as_strided`, `stride` and their kin be compiled.
  bool is_whole = false;
  /// Empty unless `memory` is a copy of a tensor that is not dense; then its strides or their `outline_of`.
  Dims outline;
};

/// Strides with gaps and broadcast axes where `strides` has them, which decide how PyTorch lays out results.
/// All gaps have one width, so that slices of different tensors share a conversion.
Dims outline_of(const Strided& tensor, std::span<const int64_t> strides);

/// What enters or leaves a segment. A list or tuple only enters, as a snapshot.
struct Datum {
  using List = std::vector<Datum>;
  std::variant<std::monostate, bool, int64_t, double, std::string, Strided, List> value;
};

/// The numbers and tensors in `arguments`, depth first. A conversion names them by position here.
std::vector<const Datum*> leaves_of(std::span<const Datum> arguments);

/// Why a segment cannot be compiled for these arguments, or why a run of it does not count.
struct Declined {
  std::string op;
  Location location;
  std::string reason;
};

struct Conversion {
  struct Parameter {
    /// Whether `index` counts the program's weights rather than the leaves of the arguments.
    bool is_weight = false;
    int64_t index = 0;
  };
  struct Result {
    enum class Kind : uint8_t { Known, Scalar, Tensor };
    /// All but a known result take the next result of the module. A scalar has rank 0 there.
    Kind kind = Kind::Known;
    Datum known;
    /// The order of a tensor's axes in memory, which is the one that PyTorch would give it.
    Dims order;
    /// PyTorch's, if they have gaps or broadcast axes. The module returns the tensor dense all the same.
    Dims strides;
  };

  /// Takes and returns tensors as they lie in memory, and numbers as i1, i64 or f64 of rank 0. The weights
  /// are its stable parameters. It calls a function for each operator, and has not been verified.
  ir::Module module;
  std::vector<Parameter> parameters;
  std::vector<Result> results;
  /// The numbers among the leaves whose values the module depends on. It serves any arguments that agree
  /// on these, on strings, on the kinds of all values and on all of a tensor but its elements.
  Dims numbers_read;
  /// The errors that depend on data, such as an index out of range. Unless there are none, the module has one
  /// more result, the last: an i32 of rank 0, which is 0 or one more than the position here of a check that
  /// failed. The other results then mean nothing, and the segment must run on the host.
  std::vector<Declined> checks;
  /// Only with `keeps_arithmetic`.
  std::vector<SizeStep> size_steps;
};

/// Reads the types and orders of tensors, never their elements. Arguments on which PyTorch would raise are
/// declined, so that it does. Throws only for an internal error. With `keeps_arithmetic`, the module computes
/// what the segment derives from sizes, wherever an operator can take a number at run time.
std::variant<Conversion, Declined> convert(const Region& segment, std::span<const Datum> arguments,
                                           std::span<const Strided> weights, bool keeps_arithmetic = false);

/// A conversion's module as a compiler gets it: verified, with no calls but composite ops, and with each op
/// at its operator's source line.
ir::Module flattened(const ir::Module& module);

/// Ends an in-place operator that was made functional: `x.add_(y)` is `assign(x, add(x, y))`, with arguments
/// "self" and "src". The result is `src` with the type and order of `self`. Like PyTorch's in-place
/// operators, it refuses another shape, and a cast from a higher category such as float to integer.
inline constexpr std::string_view kAssign = "ferrule::assign";

/// What the table of converters says of an operator.
struct OperatorInfo {
  /// Its results may be or view its first argument: `view`, but also `contiguous`, `to` and `dropout`.
  bool may_alias_self = false;
  /// It computes no tensor: `size`, `dim`, arithmetic on numbers, checks of shapes.
  bool is_free = false;
  /// It may take far longer than reading its operands: products, convolutions, attention.
  bool is_heavy = false;
};

/// Null where there is no converter. In-place operators have none: they are first made functional.
const OperatorInfo* find_operator(std::string_view name);
/// Every name in the table, sorted.
std::vector<std::string_view> operator_names();
/// Why a call cannot be compiled, as far as its name, constant arguments and static types tell; otherwise
/// empty.
std::string why_unsupported(const Region& region, const Op& call);

}  // namespace ferrule::aten
