// Finds the narrow array that an operand of a product is made from.
#pragma once

#include "base/calls/matmul.h"
#include "ir/builder.h"
#include "passes/library/views.h"

namespace ferrule::passes::library {

/// Where the elements of an array are in the dense value `base`. Each axis is some nested runs, the outermost
/// first, so that a scale which a group shares has a stride too.
struct Runs {
  struct Run {
    int64_t size = 1;
    int64_t stride = 0;

    bool operator==(const Run&) const = default;
  };

  /// Those of some axes together, with none that could be merged or left out.
  std::vector<Run> along(const Dims& axes) const;

  ir::Value base = 0;
  std::vector<std::vector<Run>> axes;
};

/// Looks through ops that only move data, and conversions that are exact.
Runs runs_of(const ir::Region& region, ir::Value value, int depth = 16);

/// An array that is (elements - zero points) * scales + offsets, as the format says.
struct NarrowOperand {
  /// Nothing unless each axis of the elements has one stride.
  std::optional<View> view() const;
  /// Sets the format's group, for a product that sums over `terms`, and gives its further operands. Nothing
  /// where the scales are not by column and group.
  std::optional<ir::Values> group(ir::Builder& builder, const Dims& columns, const Dims& terms);

  WeightFormat format;
  Runs elements;
  std::optional<Runs> scales;
  std::optional<Runs> zero_points;
  std::optional<Runs> offsets;
  bool subtracts_offsets = false;
};

/// Looks through conversions that are exact, a subtraction, a multiplication, an addition, the roundings that
/// a format can hold, and ops that only move data.
std::optional<NarrowOperand> find_narrow_operand(const ir::Region& region, ir::Value value);

/// The 16-bit array that an f32 value is converted from, with the moves and the masks of zeros that follow
/// the conversion.
std::optional<ir::Value> before_widening(ir::Builder& builder, ir::Value value, int depth = 8);

}  // namespace ferrule::passes::library
