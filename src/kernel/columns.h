// Strided vectors without gathers. Where a kernel needs neighbouring elements of each lane's row, it
// moves whole rows, and transposes them in registers.
#pragma once

#include <vector>

#include "kernel/routine_builder.h"

namespace ferrule::kernel {

/// Lane i's row starts at `offset + i * step`.
struct StridedRows {
  int buffer = 0;
  Scalar type{};
  /// An instruction.
  int offset = -1;
  int64_t step = 0;
  int lanes = 0;
};

/// The widest power of two, up to `count`, that these functions take as a number of columns; 1 where they
/// cannot work on these rows.
int column_count(const StridedRows& rows, int count);

/// One vector for each of the first `count` elements of the rows.
std::vector<int> load_columns(RoutineBuilder& out, const StridedRows& rows, int count);
/// Asks for the rows that a loop along the lanes needs two trips later.
void prefetch_rows(RoutineBuilder& out, const StridedRows& rows);
void store_columns(RoutineBuilder& out, const StridedRows& rows, std::vector<int> columns);

}  // namespace ferrule::kernel
