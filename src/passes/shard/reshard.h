// Builds the slices and collectives that move a value from one sharding to another.
#pragma once

#include "ir/distribution.h"

namespace ferrule::passes::shard {

/// One device's share of an array.
struct Share {
  ir::Value value = -1;
  ir::Sharding sharding;
};

/// Whether two splits group the ranks alike, however they number the parts.
bool is_equivalent(const ir::Split& a, const ir::Split& b);

/// Shardings must be even and independent of the context. Nothing passes between parts of the context.
class Resharder {
 public:
  Resharder(ir::Builder& builder, const ir::Grid& grid, ir::Split context)
      : b_(builder), grid_(grid), context_(std::move(context)) {}

  const ir::Grid& grid() const { return grid_; }
  const ir::Split& context() const { return context_; }

  /// Keeps the array's value, whatever is reduced on the way.
  ir::Value reshard(Share share, const ir::Sharding& target);

  /// The index at which the device's part of `size` elements starts; an i32 unless that could overflow.
  ir::Value offset(const ir::Split& split, int64_t size);
  /// A term of a reduction that is `value` over all: it is kept by one of the parts of `split` that lie
  /// within a part of `coarse`, and the others hold a neutral value.
  ir::Value count_once(ir::Value value, ir::Opcode reduction, const ir::Split& split,
                       const ir::Split& coarse = {});
  /// What `value` is in this partition, or else on the first device of the context.
  ir::Value broadcast(ir::Value value, int64_t partition = 0);

 private:
  /// Groups of ranks that share their part of `fixed`, in the order of their parts of `along`.
  ir::Groups groups(const ir::Split& along, const ir::Split& fixed) const;
  void collective(Share& share, ir::Opcode opcode, const ir::Split& along, const ir::Sharding& result,
                  Attributes attributes);

  // Each of these takes a step towards the target where it can, and says whether it did.
  bool slice(Share& share, const ir::Sharding& target);
  bool reduce(Share& share, const ir::Sharding& target);
  bool permute(Share& share, const ir::Sharding& target);
  bool exchange(Share& share, const ir::Sharding& target);
  bool gather(Share& share, const ir::Sharding& target);

  ir::Builder& b_;
  ir::Grid grid_;
  ir::Split context_;
};

}  // namespace ferrule::passes::shard
