#include <algorithm>

#include "base/calls/convolution.h"
#include "passes/passes.h"
#include "passes/query.h"
#include "passes/rewrite.h"

namespace ferrule::passes {
namespace {

using namespace ir;

using Names = std::vector<Key<Dims>>;

/// The attributes of an op that have an entry for each axis; nothing where the op cannot be turned.
std::optional<Names> settings_by_axis(const Op& op) {
  if (is_elementwise(op.opcode)) return Names{};
  switch (op.opcode) {
    case Opcode::Concatenate: return Names{};
    case Opcode::Pad: return Names{attr::low, attr::high, attr::interior};
    case Opcode::Slice: return Names{attr::starts, attr::strides};
    case Opcode::ReduceWindow:
      return Names{attr::window_dimensions,
                   attr::window_strides,
                   attr::base_dilations,
                   attr::window_dilations,
                   attr::low,
                   attr::high};
    case Opcode::SelectAndScatter:
      return Names{attr::window_dimensions, attr::window_strides, attr::low, attr::high};
    default: return std::nullopt;
  }
}

/// Whether the op, with its axes in this order, would go through each window in another order, and so could
/// pick another of several equal elements.
bool reorders_choices(const Op& op, const Dims& order) {
  const bool chooses = op.opcode == Opcode::SelectAndScatter ||
                       (op.opcode == Opcode::ReduceWindow && !binary_combiner(op.regions[0]));
  if (!chooses) return false;
  Dims windowed = order;
  std::erase_if(windowed, [&](int64_t axis) { return op.attributes[attr::window_dimensions][axis] == 1; });
  return !std::ranges::is_sorted(windowed);
}

class Sinker {
 public:
  explicit Sinker(Region& region) : b_(region) {}

  Values run(Region source) {
    const Values parameters = add_parameters(b_.region(), source.types(source.parameters()));
    return replay(std::move(source), b_, parameters, [&](Op op, Types types) {
      if (class_of(op.opcode) == OpClass::Control) {
        for (Region& inner : op.regions) inner = sink_transposes(std::move(inner));
      }
      if (Replacement turned = turn(op, types)) return *turned;
      const bool convolves =
          op.opcode == Opcode::CustomCall && (op.attributes[attr::target] == ConvolutionSpec::kTarget ||
                                              op.attributes[attr::target] == ConvolutionSpec::kGpuTarget);
      const Values results = b_.append(std::move(op), std::move(types));
      if (convolves) mark(results[0]);
      return results;
    });
  }

 private:
  void mark(Value value) {
    has_library_layout_.resize(b_.region().value_count());
    has_library_layout_[value] = true;
  }

  /// The transpose that makes a value from an array in the library's layout, or null.
  const Op* pending_transpose(Value value) {
    const Op* op = b_.region().producer(value, Opcode::Transpose);
    return op && op->operands[0] < has_library_layout_.size() && has_library_layout_[op->operands[0]]
               ? op
               : nullptr;
  }

  Replacement turn(Op op, Types types) {
    const auto pending =
        std::ranges::find_if(op.operands, [&](Value operand) { return pending_transpose(operand); });
    const auto settings = pending == op.operands.end() ? std::nullopt : settings_by_axis(op);
    if (!settings) return std::nullopt;
    const Dims permutation = pending_transpose(*pending)->attributes[attr::permutation];
    const Dims back = inverse(permutation);
    if (reorders_choices(op, back)) return std::nullopt;
    // The simplifier cancels these against the transposes, and merges them into broadcasts.
    for (Value& operand : op.operands) {
      if (b_.type(operand).rank() > 0) operand = b_.transpose(operand, back);
    }
    for (const Key<Dims> name : *settings) op.attributes.set(name, pick(op.attributes[name], back));
    if (op.opcode == Opcode::Concatenate)
      op.attributes.set(attr::dimension, permutation[op.attributes[attr::dimension]]);
    for (Type& type : types) type.dims = pick(type.dims, back);
    Values results = b_.append(std::move(op), std::move(types));
    for (Value& result : results) {
      mark(result);
      result = b_.transpose(result, permutation);
    }
    return results;
  }

  Builder b_;
  /// By value; as long as was needed last.
  std::vector<bool> has_library_layout_;
};

}  // namespace

Region sink_transposes(Region region) {
  Region result;
  result.set_results(Sinker(result).run(std::move(region)));
  return result;
}

}  // namespace ferrule::passes
