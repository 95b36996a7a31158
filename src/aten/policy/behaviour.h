// What one op does with the memory of its operands.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "aten/query.h"

namespace ferrule::aten {

/// Operands are named by position. For a control op this leaves out what its regions do.
struct Behaviour {
  /// The operands that a result may be, view or contain.
  Dims sources;
  /// Those whose tensors it changes.
  Dims written;
  /// Those that are lists or dicts whose items it changes. They may then hold any other operand.
  Dims reshuffled;
  /// Nothing is known of it: it may write, keep or return any operand, and anything that the caller has.
  bool is_barrier = false;
  bool has_side_effects = false;
  /// It is an in-place operator whose first operand, with all its aliases, is never used again. It is
  /// therefore pure, and its result new. `make_functional` marks these by leaving `Aliasing::written` empty.
  bool consumes_self = false;
  /// It can tell a view of its operands from a copy, like `stride` and `is`.
  bool observes_layout = false;
};

/// The table of converters is the authority, since schemas understate aliasing; then `Attributes::aliasing`.
Behaviour behaviour_of(const Region& region, const Op& op);

/// Whether this is an in-place operator on a tensor that has a converter and changes only elements.
bool can_be_functional(const Region& region, const Op& op);
/// `why_unsupported`, for which such an in-place operator counts as its functional form.
std::string why_no_converter(const Region& region, const Op& call);

bool may_hold_tensors(const Type& type);
bool may_hold_containers(const Type& type);
/// Whether it may be or hold anything that can be changed.
inline bool has_memory(const Type& type) { return may_hold_tensors(type) || may_hold_containers(type); }

inline bool makes_sequence(const Op& op) {
  return op.opcode == Opcode::MakeList || op.opcode == Opcode::MakeTuple;
}

/// A region's ops' behaviours, and which of its values are bundles: lists and tuples that it builds only to
/// hand their items to a call, or back to the program's caller. A bundle is never changed or kept.
struct RegionBehaviour {
  RegionBehaviour(const Region& region, bool is_outermost);

  std::vector<Behaviour> ops;
  std::vector<bool> is_bundle;
};

}  // namespace ferrule::aten
