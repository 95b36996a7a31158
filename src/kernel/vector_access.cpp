#include "kernel/vector_access.h"

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "kernel/columns.h"
#include "kernel/lookup.h"

namespace ferrule::kernel {
namespace {

/// Up to this stride, loading everything between the lanes and shuffling beats a gather.
constexpr int64_t kMaxShuffledStride = 4;
/// The processor does not prefetch from row to row at this distance, which matters for large arrays.
constexpr int64_t kFarRowBytes = 1024;
constexpr int kCacheLineBytes = 64;

bool is_uncached(const KernelBuffer& buffer, const Target& target) {
  return buffer.size * byte_width(buffer.type) >= 2 * target.caches.level2;
}

}  // namespace

const Unfolder::OpenLoop* VectorAccess::vector_scope() const {
  const auto found = std::ranges::find_if(scopes_, [](const OpenLoop& scope) { return scope.lanes > 1; });
  return found == scopes_.end() ? nullptr : &*found;
}

int VectorAccess::vector_lanes() const { return vector_scope() ? vector_scope()->lanes : 1; }
bool VectorAccess::varies(AxisSet axes) const { return vector_scope() && (axes & vector_scope()->axes) != 0; }

int VectorAccess::fresh_lanes() const { return vector_scope() ? vector_scope()->active : -1; }

// Indices.

VectorAccess::Parts VectorAccess::take_apart(const Index& index, Scalar uniform_type, Scalar varying_type) {
  Parts parts;
  Ids uniform;
  Ids varying;
  for (const auto& [id, scale] : index.terms) {
    const Atom& atom = kernel_.indexer.atom(id);
    if (varies(atom.axes) && atom.kind != Atom::Axis) {
      varying.push_back(out_.scaled(atom_value(atom, varying_type), scale));
      continue;
    }
    if (varies(atom.axes)) parts.step = scale;
    uniform.push_back(out_.scaled(atom_value(atom, uniform_type), scale));
  }
  parts.uniform = out_.sum(total(uniform, uniform_type), out_.constant(uniform_type, index.constant));
  if (!varying.empty()) parts.varying = out_.splat(total(varying, varying_type), vector_lanes());
  return parts;
}

/// step * lane + varying, or -1 where that is zero.
int VectorAccess::lane_offsets(const Parts& parts, Scalar type) {
  if (parts.step == 0) return parts.varying;
  const int ramp = out_.ramp(type, vector_lanes(), parts.step);
  return parts.varying < 0 ? ramp : out_.sum(ramp, parts.varying);
}

int VectorAccess::index_value(const Index& index, Scalar type) {
  const Parts parts = take_apart(index, type, type);
  const int lanes = lane_offsets(parts, type);
  return lanes < 0 ? parts.uniform : out_.sum(lanes, parts.uniform);
}

// Memory.

int VectorAccess::moved(int offset, int64_t by) { return out_.sum(offset, out_.constant(Scalar::I64, by)); }

int VectorAccess::load(const Access& access) {
  const KernelBuffer& buffer = kernel_.buffers[access.buffer];
  const Range range = kernel_.indexer.range(access.offset);
  const Scalar index_type = buffer.size < (1 << 30) ? type_for(access.offset) : Scalar::I64;
  const Parts parts = take_apart(access.offset, Scalar::I64, index_type);
  const int lanes = parts.step == 0 && parts.varying < 0 ? 1 : vector_lanes();
  int mask = -1;
  if (!range.within(0, buffer.size)) {
    mask = out_.compute(
        Op::ULt, Scalar::Bool,
        {index_value(access.offset, index_type), out_.constant(index_type, buffer.size), -1, -1});
  }
  const auto read = [&](Instruction::Kind kind, int count, int offset, int offsets = -1) {
    Instruction instruction{.kind = kind,
                            .type = buffer.type,
                            .lanes = count,
                            .operands = {offset, mask, offsets, -1},
                            .payload = access.buffer};
    return buffer.is_output ? out_.add_here(std::move(instruction)) : out_.add(std::move(instruction));
  };
  const int64_t step = parts.step;
  if (parts.varying < 0 && step == 1 && !range.within(-lanes, buffer.size + lanes))
    return read(Instruction::Load, lanes, near_buffer(parts.uniform, lanes, buffer.size));
  if (parts.varying < 0 && (step == 0 || step == 1)) return read(Instruction::Load, lanes, parts.uniform);
  if (parts.varying >= 0 && mask < 0 && !buffer.is_output) {
    // What differs between the lanes may stay within a small table.
    Index within;
    for (const Term& term : access.offset.terms) {
      if (varies(kernel_.indexer.atom(term.atom).axes)) within.terms.push_back(term);
    }
    const Range span = kernel_.indexer.range(within);
    if (step == 0 && span.low == 0 &&
        fits_registers(kernel_.dag.target(), buffer.type, span.high + 1, lanes)) {
      return look_up(out_, read(Instruction::Load, span.high + 1, parts.uniform), parts.varying);
    }
  }
  if (parts.varying < 0 && mask < 0 && !buffer.is_output && step > kMaxShuffledStride) {
    if (const int column = load_column(access, step); column >= 0) return column;
  }
  if (parts.varying >= 0 || mask >= 0 || std::abs(step) > kMaxShuffledStride) {
    return read(Instruction::Gather, lanes, parts.uniform, lane_offsets(parts, index_type));
  }
  // Whole groups of `step` elements where possible, so that the loads of a group's members are one.
  const int64_t member = step > 0 ? floor_mod(access.offset.constant, step) : 0;
  if (step > 0 && range.low >= member && range.high - member + step <= buffer.size) {
    const int start = take_apart(access.offset + -member, Scalar::I64, index_type).uniform;
    return out_.pick_lanes(read(Instruction::Load, lanes * step, start), lanes, member, step);
  }
  const int64_t before = step < 0 ? (lanes - 1) * -step : 0;
  const int span = read(Instruction::Load, (lanes - 1) * std::abs(step) + 1, moved(parts.uniform, -before));
  return out_.pick_lanes(span, lanes, before, step);
}

/// Replaces the offset of a vector that lies wholly outside a buffer. A masked load from a page that is not
/// mapped takes hundreds of cycles, even with all its lanes off.
int VectorAccess::near_buffer(int offset, int lanes, int64_t size) {
  const int overlaps =
      out_.compute(Op::ULt, Scalar::Bool,
                   {moved(offset, lanes - 1), out_.constant(Scalar::I64, size + lanes - 1), -1, -1});
  return out_.select(overlaps, offset, out_.constant(Scalar::I64, 0));
}

/// The load as one of several columns, where the kernel loads its neighbours too; else -1.
int VectorAccess::load_column(const Access& access, int64_t step) {
  const KernelBuffer& buffer = kernel_.buffers[access.buffer];
  const auto is_loaded = [&](int64_t distance) {
    const Access neighbour{access.buffer, access.offset + distance};
    return kernel_.has_load(neighbour) && kernel_.indexer.range(neighbour.offset).within(0, buffer.size);
  };
  int before = 0;
  while (is_loaded(-before - 1)) ++before;
  int length = before + 1;
  while (is_loaded(length - before)) ++length;
  StridedRows rows{.buffer = access.buffer, .type = buffer.type, .step = step, .lanes = vector_lanes()};
  const int count = column_count(rows, length);
  if (count == 1) return -1;
  // The last block of columns overlaps the one before.
  const int column = before - std::min(before / count * count, length - count);
  rows.offset = take_apart(access.offset + -column, Scalar::I64, Scalar::I64).uniform;
  const int width = byte_width(buffer.type);
  if (step * width >= kFarRowBytes && is_uncached(buffer, kernel_.dag.target())) prefetch_rows(out_, rows);
  return load_columns(out_, rows, count)[column];
}

void VectorAccess::prefetch_lanes(const Access& access, const Index& offset) {
  const Scalar type = kernel_.buffers[access.buffer].type;
  const int first = take_apart(offset, Scalar::I64, Scalar::I64).uniform;
  for (int lane = 0; lane < vector_lanes(); lane += kCacheLineBytes / byte_width(type)) {
    out_.add({.kind = Instruction::Prefetch,
              .type = type,
              .operands = {moved(first, lane), -1, -1, -1},
              .payload = access.buffer});
  }
}

void VectorAccess::prefetch_short_rows(const Loop& loop, AxisSet bound) {
  constexpr int64_t kDistanceBytes = 4096;
  const Indexer& indexer = kernel_.indexer;
  for (NodeId id = 0; id < kernel_.dag.size() && !kernel_.nests[0].empty(); ++id) {
    if (kernel_.dag[id].op != Op::Load) continue;
    const Access& access = kernel_.access_of(id);
    const KernelBuffer& buffer = kernel_.buffers[access.buffer];
    const int64_t distance = kDistanceBytes / byte_width(buffer.type);
    const Index row = access.offset - indexer.axis(loop.axis);
    const int64_t step = row.scale_of(indexer.axis_atom(kernel_.nests[0].back().axis));
    if (is_uncached(buffer, kernel_.dag.target()) && loop.extent < distance && step >= loop.extent &&
        step % loop.extent == 0 && step <= 4 * distance && (indexer.axes(row) & ~bound) == 0 &&
        kernel_.dependence(row).stage == 0)
      prefetch_lanes(access, access.offset + ceil_div(distance, step) * step);
  }
}

void VectorAccess::prefetch_from_fold(const Loop& loop, AxisSet bound) {
  const Nest& outer = kernel_.nests[0];
  if (outer.size() < 2 || outer.back().extent != loop.extent) return prefetch_short_rows(loop, bound);
  const Indexer& indexer = kernel_.indexer;
  const auto prefetch = [&](const Access& access) {
    const KernelBuffer& buffer = kernel_.buffers[access.buffer];
    const Index row = access.offset - indexer.axis(outer.back().axis);
    const int64_t row_step = row.scale_of(indexer.axis_atom(outer.end()[-2].axis));
    if (!is_uncached(buffer, kernel_.dag.target()) || row_step == 0 || (indexer.axes(row) & ~bound) != 0)
      return;
    // An address that comes from a fold is not known until that has run.
    if (kernel_.dependence(row).stage > 0) return;
    prefetch_lanes(access, row + indexer.axis(loop.axis) + (buffer.is_output ? 0 : row_step));
  };
  for (const Store& store : kernel_.stores) prefetch(store.access);
  for (NodeId id = 0; id < kernel_.dag.size(); ++id) {
    if (kernel_.dag[id].op == Op::Load) prefetch(kernel_.access_of(id));
  }
}

void VectorAccess::store_all() {
  const std::vector<Store>& stores = kernel_.stores;
  // Everything is read before anything is written.
  Ids stored;
  Ids masks;
  std::vector<Parts> addresses;
  for (const Store& store : stores) {
    int& data = stored.emplace_back(value(store.value));
    int& mask = masks.emplace_back(store.mask == kNoNode ? -1 : value(store.mask));
    // A mask that all lanes share becomes a branch. Where they differ, the others store back what they find.
    if (mask >= 0 && (out_[mask].lanes > 1 || fresh_lanes() >= 0))
      data = out_.select(std::exchange(mask, -1), data, load(store.access));
    addresses.push_back(take_apart(store.access.offset, Scalar::I64, type_for(store.access.offset)));
  }
  for (size_t i = 0, count = 0; i < stores.size(); i += count) {
    const Access& access = stores[i].access;
    const int64_t gap = addresses[i].varying < 0 ? addresses[i].step : 0;
    count = 1;
    while (count < gap && i + count < stores.size() &&
           stores[i + count].access == Access{access.buffer, access.offset + count})
      ++count;
    store_neighbours(access, addresses[i], Ids(stored.begin() + i, stored.begin() + i + count), masks[i]);
  }
}

/// Stores values at an offset and at the elements after it.
void VectorAccess::store_neighbours(const Access& access, const Parts& address, Ids columns, int mask) {
  const int lanes = address.step == 0 && address.varying < 0 ? 1 : vector_lanes();
  const int length = static_cast<int>(columns.size());
  for (int& column : columns) column = out_.splat(column, lanes);
  if (overwrites_input_ && lanes > 1 && mask < 0) mask = fresh_lanes();
  const auto write = [&](int offset, int data, int offsets = -1) {
    Instruction instruction{.kind = offsets < 0 ? Instruction::Store : Instruction::Scatter,
                            .type = out_[data].type,
                            .lanes = out_[data].lanes,
                            .operands = {offset, mask, offsets, data},
                            .payload = access.buffer};
    const bool is_ordered = !std::ranges::all_of(kernel_.nests[0], &Loop::may_split);
    is_ordered ? out_.add_here(std::move(instruction)) : out_.add(std::move(instruction));
  };
  if (lanes == 1 || (address.varying < 0 && address.step == 1)) return write(address.uniform, columns[0]);
  if (address.varying < 0 && address.step == -1) {
    if (mask >= 0 && out_[mask].lanes > 1) mask = out_.pick_lanes(mask, lanes, lanes - 1, -1);
    return write(moved(address.uniform, 1 - lanes), out_.pick_lanes(columns[0], lanes, lanes - 1, -1));
  }

  StridedRows rows{access.buffer, out_[columns[0]].type, address.uniform, address.step, lanes};
  const int count = mask < 0 ? column_count(rows, length) : 1;
  if (address.varying < 0 && length == address.step && (length <= kMaxShuffledStride || count == 1)) {
    std::vector<int> data_pattern;
    std::vector<int> mask_pattern;
    for (int k = 0; k < lanes * length; ++k) {
      data_pattern.push_back(k % length * lanes + k / length);
      mask_pattern.push_back(k / length);
    }
    int data = columns[0];
    for (int k = 1; k < length; ++k) data = out_.concat(data, columns[k]);
    if (mask >= 0 && out_[mask].lanes > 1) mask = out_.shuffle(mask, mask_pattern);
    return write(address.uniform, out_.shuffle(data, data_pattern));
  }
  for (int next = 0; next < length; next += count) {
    const int first = std::min(next, length - count);
    rows.offset = moved(address.uniform, first);
    if (count > 1) {
      store_columns(out_, rows, Ids(columns.begin() + first, columns.begin() + first + count));
    } else {
      write(rows.offset, columns[first], lane_offsets(address, type_for(access.offset)));
    }
  }
}

}  // namespace ferrule::kernel
