// The host graph: a PyTorch program, from FX, a .pt2 archive or TorchScript, in closed regions.
//
// Its values are dynamically typed and have identity, and ops run in the order in which they stand.
#pragma once

#include <complex>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "base/error.h"
#include "base/json.h"
#include "base/type.h"
#include "ir/region.h"

namespace ferrule::aten {

using ir::Location;
using ir::Value;
using ir::Values;

/// An extent that is not known before the program runs.
inline constexpr int64_t kUnknownExtent = -1;

/// What is known of a value before the program runs.
struct Type {
  enum class Kind : uint8_t {
    Any,
    None,
    Bool,
    Int,
    Float,
    Complex,
    /// A bool, int, float or complex.
    Number,
    String,
    Device,
    Tensor,
    Optional,
    List,
    Tuple,
    Dict,
    /// Anything that only the host understands.
    Object,
  };

  Kind kind = Kind::Any;
  /// What an optional, list or tuple holds, or a dict's key and value.
  std::vector<Type> members;
  /// The rest describes a tensor, as far as the importer knows.
  std::optional<ElementType> element;
  std::optional<Dims> dims;
  /// Its axes from the outermost in memory to the innermost.
  std::optional<Dims> order;

  bool operator==(const Type&) const = default;
};

/// Types, layouts and memory formats are integers, numbered as in c10. A device is its name.
struct Literal {
  using List = std::vector<Literal>;
  std::variant<std::monostate, bool, int64_t, double, std::complex<double>, std::string, List> value;

  bool operator==(const Literal&) const = default;
};

enum class Opcode : uint8_t {
  /// `literal`. The result's type tells a tuple from a list; a list is a new one each time.
  Constant,
  /// A value of the result's type that is never read.
  Undef,
  /// The tensor that `Program::weights[index]` describes.
  Weight,
  /// The operator `name`.
  Call,
  MakeList,
  MakeTuple,
  /// Keys and values, alternating.
  MakeDict,
  /// One result for each item of a list or tuple.
  Unpack,
  /// (condition, captures...), where the condition is a bool or a tensor of one element. Regions: true,
  /// false. Both take the captures.
  If,
  /// TorchScript's loop: (most trips, condition, carried..., invariants...), with a result for each carried
  /// value. The region takes (trip, carried..., invariants...) and returns (condition, carried...).
  Loop,
  /// `torch.while_loop`: (carried..., invariants...), with a result for each carried value. Regions:
  /// condition and body. Both take all operands; the body returns the carried.
  While,
  /// (message, name of the exception's class or None).
  Raise,
  /// Segment `index`. Its region takes the operands and holds the ops that were outlined, which run on the
  /// host where no compiled variant does.
  Segment,
};

/// What an operator's schema says beyond types. Operands are named by position.
struct Aliasing {
  Dims written;
  /// For each result, the operands that it may be, view or contain; a missing entry means none.
  std::vector<Dims> sources;
  /// It draws random numbers, prints, checks or otherwise must run, in its order among such ops.
  bool has_side_effects = false;

  bool operator==(const Aliasing&) const = default;
};

/// The modules that an op runs inside, outermost first, each as its path and its class:
/// {"encoder.layers.0", "torch.nn.modules.linear.Linear"}. Copies share the names, which are most of an op.
class ModuleStack {
 public:
  using Entries = std::vector<std::pair<std::string, std::string>>;

  ModuleStack() = default;
  explicit ModuleStack(Entries entries) : entries_(std::make_shared<const Entries>(std::move(entries))) {}

  const Entries& entries() const {
    static const Entries none;
    return entries_ ? *entries_ : none;
  }

 private:
  std::shared_ptr<const Entries> entries_;
};

struct Attributes {
  /// With the overload unless that is the default: "aten::add.Tensor", "aten::relu", "prim::dtype". Python's
  /// own functions are named like "_operator.mul", "math.trunc" and "torch.sym_max".
  std::string name;
  /// For each operand, the name of its argument in the schema. Arguments left at their default may be absent.
  /// Empty for an operator without a schema.
  std::vector<std::string> argument_names;
  /// Absent where the importer had no schema.
  std::optional<Aliasing> aliasing;
  ModuleStack modules;
  Literal literal;
  /// For ops that define no meaning for it, the importer's own number, which rewrites keep.
  int64_t index = -1;
  /// Unless this is empty, the importer keeps the op on the host, for this reason.
  std::string host_reason;
};

struct HostDialect {
  using Opcode = aten::Opcode;
  using Type = aten::Type;
  using Attributes = aten::Attributes;
};

/// A call that returns several values has a result for each; one that returns a list has one result.
using Op = ir::BasicOp<HostDialect>;
using Region = ir::BasicRegion<HostDialect>;

/// A parameter, buffer or tensor constant. The data is given when the program runs.
struct Weight {
  std::string name;
  Type type;
  /// Weights with the same number, other than -1, share memory.
  int64_t storage = -1;
};

struct Method {
  std::string name;
  Region body;
};

struct Program {
  std::vector<Method> methods;
  std::vector<Weight> weights;
};

/// For example "Dict[str, List[Tensor]]".
std::string to_string(const Type& type);
/// For people and tests.
std::string to_string(const Program& program);

/// The form in which programs pass to and from Python and are stored in packages.
Json to_json(const Program& program);
/// Throws InvalidArgument unless the program is well formed.
Program program_from_json(const Json& json);
/// Throws InvalidArgument where an op has the wrong number of operands, results or regions.
void verify(const Program& program);

}  // namespace ferrule::aten

extern template class ferrule::ir::BasicRegion<ferrule::aten::HostDialect>;
