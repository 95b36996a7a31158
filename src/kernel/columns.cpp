#include "kernel/columns.h"

#include <algorithm>
#include <bit>

namespace ferrule::kernel {
namespace {

using Ids = std::vector<int>;

constexpr int kMaxColumns = 16;

/// The vectors, read one after another, make one list. This puts its even elements before its odd ones,
/// or undoes that. As many rounds as a row's length has bits turn rows into columns.
Ids deal(RoutineBuilder& out, const Ids& vectors, bool undo) {
  const int lanes = out[vectors[0]].lanes;
  const size_t half = vectors.size() / 2;
  Ids dealt(vectors.size());
  for (int side = 0; side < 2; ++side) {
    std::vector<int> pattern(lanes);
    for (int i = 0; i < lanes; ++i) pattern[i] = undo ? i % 2 * lanes + (side * lanes + i) / 2 : 2 * i + side;
    for (size_t pair = 0; pair < half; ++pair) {
      if (undo) {
        dealt[2 * pair + side] = out.shuffle(vectors[pair], pattern, vectors[half + pair]);
      } else {
        dealt[side * half + pair] = out.shuffle(vectors[2 * pair], pattern, vectors[2 * pair + 1]);
      }
    }
  }
  return dealt;
}

/// The lanes in which rows are turned. Those beyond the last row mean nothing.
int padded_lanes(const StridedRows& rows) { return std::bit_ceil(static_cast<unsigned>(rows.lanes)); }

/// Rows without gaps move a vector at a time.
int piece_length(const StridedRows& rows, int count) {
  return rows.step == count && rows.lanes == padded_lanes(rows) ? rows.lanes : count;
}

Instruction access(RoutineBuilder& out, const StridedRows& rows, int count, int piece, int data) {
  const int length = piece_length(rows, count);
  const int offset = out.sum(rows.offset, out.constant(Scalar::I64, piece * length / count * rows.step));
  return {.kind = data < 0 ? Instruction::Load : Instruction::Store,
          .type = rows.type,
          .lanes = length,
          .operands = {offset, -1, -1, data},
          .payload = rows.buffer};
}

}  // namespace

int column_count(const StridedRows& rows, int count) {
  if (rows.step < 2) return 1;
  return std::bit_floor<unsigned>(std::min<int64_t>({count, rows.step, padded_lanes(rows), kMaxColumns}));
}

std::vector<int> load_columns(RoutineBuilder& out, const StridedRows& rows, int count) {
  Ids vectors;
  for (int piece = 0; piece < rows.lanes * count / piece_length(rows, count); ++piece) {
    vectors.push_back(out.add(access(out, rows, count, piece, -1)));
  }
  vectors.resize(std::bit_ceil(vectors.size()), vectors.back());
  while (vectors.size() > count) {
    for (size_t i = 0; i < vectors.size() / 2; ++i)
      vectors[i] = out.concat(vectors[2 * i], vectors[2 * i + 1]);
    vectors.resize(vectors.size() / 2);
  }
  for (int done = 1; done < count; done *= 2) vectors = deal(out, vectors, false);
  for (int& vector : vectors) vector = out.pick_lanes(vector, rows.lanes, 0);
  return vectors;
}

void prefetch_rows(RoutineBuilder& out, const StridedRows& rows) {
  for (int row = 2 * rows.lanes; row < 3 * rows.lanes; ++row) {
    const int offset = out.sum(rows.offset, out.constant(Scalar::I64, row * rows.step));
    out.add({.kind = Instruction::Prefetch,
             .type = rows.type,
             .operands = {offset, -1, -1, -1},
             .payload = rows.buffer});
  }
}

void store_columns(RoutineBuilder& out, const StridedRows& rows, std::vector<int> columns) {
  const int count = static_cast<int>(columns.size());
  const int lanes = padded_lanes(rows);
  std::vector<int> padding(lanes);
  for (int i = 0; i < lanes; ++i) padding[i] = std::min(i, rows.lanes - 1);
  for (int& column : columns) column = lanes == rows.lanes ? column : out.shuffle(column, padding);
  for (int done = 1; done < count; done *= 2) columns = deal(out, columns, true);
  const int length = piece_length(rows, count);
  for (int piece = 0; piece < rows.lanes * count / length; ++piece) {
    const int data = out.pick_lanes(columns[piece * length / lanes], length, piece * length % lanes);
    out.add_here(access(out, rows, count, piece, data));
  }
}

}  // namespace ferrule::kernel
