// Writes the ops of an imported program. Constants, weights, tuples and undefined values get theirs only
// where they are used, so each region makes its own.
#pragma once

#include "torch/importer.h"
#include "torch/region_writer.h"

namespace ferrule::bridge {

/// What the importer knows of a TorchScript value.
struct ScriptValue {
  enum class Kind : uint8_t {
    Undefined,
    Known,
    Computed,
    Tuple,
    /// A tensor of rank 0 that holds the one integer among `items` and is never written. Tracing records
    /// arithmetic on sizes so, and a segment must know the integer itself.
    Size,
  };

  Kind kind = Kind::Undefined;
  /// Of one that is undefined or a tuple.
  c10::TypePtr type;
  IValue known;
  RegionWriter* scope = nullptr;
  aten::Value computed = -1;
  std::vector<ScriptValue> items;

  static ScriptValue of(IValue value) { return {.kind = Kind::Known, .known = std::move(value)}; }
  static ScriptValue of(RegionWriter& scope, aten::Value value) {
    return {.kind = Kind::Computed, .scope = &scope, .computed = value};
  }
  static ScriptValue size(ScriptValue integer) { return {.kind = Kind::Size, .items = {std::move(integer)}}; }
  const IValue* if_known() const { return kind == Kind::Known ? &known : nullptr; }
};

using ScriptValues = std::vector<ScriptValue>;

class Emitter {
 public:
  Emitter(Imported& imported, ModuleState& state) : imported_(imported), state_(state) {}

  /// For an op that may change or keep the value.
  aten::Value use(RegionWriter& scope, const ScriptValue& item);
  /// For an op that only reads a list or dict, though it may pass its items on.
  aten::Value borrow(RegionWriter& scope, const ScriptValue& item);
  /// For one that changes nothing, at any depth.
  aten::Value read(RegionWriter& scope, const ScriptValue& item);

  aten::Value make_container(RegionWriter& scope, const c10::TypePtr& type, aten::Values operands);

  /// `call` gives the location and modules.
  aten::Value get_state(RegionWriter& scope, const AttributeSlot& slot, aten::Op call);
  void set_state(RegionWriter& scope, const AttributeSlot& slot, const ScriptValue& item, aten::Op call);

  /// Makes `operation` run the op for as long as the module is at hand.
  void bind(aten::Op& op, Operation operation);
  void forbid_storing(std::string cause);

 private:
  aten::Value make_known(RegionWriter& scope, const IValue& value);
  int64_t weight_index(const at::Tensor& tensor);

  Imported& imported_;
  ModuleState& state_;
  std::unordered_map<const void*, int64_t> weights_;
  std::unordered_map<const void*, int64_t> storages_;
};

}  // namespace ferrule::bridge
