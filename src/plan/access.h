// Where an op reads its operands, given where its result is wanted. Fusion and lowering share this.
#pragma once

#include <map>

#include "ir/graph.h"
#include "kernel/index.h"

namespace ferrule::plan {

using kernel::Index;
using kernel::Position;

/// An interned Position.
using PositionId = int;

/// Positions may lie outside their array: pad and concatenate read everywhere and then select.
class AccessMap {
 public:
  AccessMap(const ir::Region& region, kernel::Indexer& indexer) : region_(region), indexer_(indexer) {}
  virtual ~AccessMap() = default;

  /// Indices into dimensions of extent 1 become 0.
  PositionId intern(Position position, const Dims& dims);
  const Position& position(PositionId id) const { return *positions_[id]; }

  /// For an operand that a movement op copies from: not for start indices, nor for the padding value.
  Position operand_position(const ir::Op& op, int operand, const Position& at);
  /// For the inputs of a reduce; `reduced` has an index for each dimension that is reduced.
  static Position reduced_position(const ir::Op& op, const Position& at, const Position& reduced);
  /// Where a dynamic_slice or dynamic_update_slice begins.
  Position slice_start(const ir::Op& op);
  /// The element of a scatter's result that the update at `at` goes to.
  Position scatter_target(const ir::Op& op, const Position& at);

 protected:
  /// An element of an integer array, clamped to between 0 and `high`.
  virtual Index start_index(ir::Value array, PositionId at, int64_t high) = 0;

  const Dims& dims(ir::Value value) const { return region_.type(value).dims; }

  const ir::Region& region_;
  kernel::Indexer& indexer_;

 private:
  /// The attributes of gather and scatter, which have the same meaning under different names.
  struct Indexing {
    ir::Value indices;
    const Dims& window_dims;
    const Dims& collapsed_dims;
    const Dims& operand_batching_dims;
    const Dims& indices_batching_dims;
    const Dims& index_map;
    Dims window_sizes;
  };

  Position indexed_position(const ir::Op& op, const Indexing& indexing, const Position& at);

  std::map<Position, PositionId> ids_;
  std::vector<const Position*> positions_;
};

/// The dimensions of a scatter's operand that its update's window dimensions run along.
Dims scatter_window_targets(const ir::Region& region, const ir::Op& op);

}  // namespace ferrule::plan
