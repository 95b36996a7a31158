#include "plan/access.h"

namespace ferrule::plan {

using ir::Opcode;

Dims scatter_window_targets(const ir::Region& region, const ir::Op& op) {
  return other_axes(region.type(op.result()).rank(), join(op.attributes[attr::inserted_window_dims],
                                                          op.attributes[attr::input_batching_dims]));
}

PositionId AccessMap::intern(Position position, const Dims& dims) {
  for (size_t i = 0; i < dims.size(); ++i) {
    if (dims[i] == 1) position[i] = {};
  }
  const auto [entry, added] = ids_.try_emplace(std::move(position), positions_.size());
  if (added) positions_.push_back(&entry->first);
  return entry->second;
}

Position AccessMap::reduced_position(const ir::Op& op, const Position& at, const Position& reduced) {
  const Dims& dimensions = op.attributes[attr::dimensions];
  Position result = at;
  for (size_t i = 0; i < dimensions.size(); ++i) result.insert(result.begin() + dimensions[i], reduced[i]);
  return result;
}

Position AccessMap::slice_start(const ir::Op& op) {
  const bool updates = op.opcode == Opcode::DynamicUpdateSlice;
  const Dims& whole = dims(op.operands[0]);
  const Dims& part = dims(updates ? op.operands[1] : op.result());
  Position start(whole.size());
  for (size_t i = 0; i < whole.size(); ++i) {
    if (whole[i] > part[i])
      start[i] = start_index(op.operands[1 + updates + i], intern({}, {}), whole[i] - part[i]);
  }
  return start;
}

Position AccessMap::indexed_position(const ir::Op& op, const Indexing& indexing, const Position& at) {
  const Dims& operand = dims(op.operands[0]);
  const int64_t vector_dim = op.attributes[attr::index_vector_dim];
  Position in_indices;
  for (int64_t dim : other_axes(at.size(), indexing.window_dims)) in_indices.push_back(at[dim]);
  const bool has_vectors = in_indices.size() < dims(indexing.indices).size();
  if (has_vectors) in_indices.emplace(in_indices.begin() + vector_dim);

  Position result(operand.size());
  const Dims targets =
      other_axes(operand.size(), join(indexing.collapsed_dims, indexing.operand_batching_dims));
  for (size_t i = 0; i < targets.size(); ++i) result[targets[i]] = at[indexing.window_dims[i]];
  for (size_t i = 0; i < indexing.operand_batching_dims.size(); ++i) {
    result[indexing.operand_batching_dims[i]] = in_indices[indexing.indices_batching_dims[i]];
  }
  for (size_t i = 0; i < indexing.index_map.size(); ++i) {
    const int64_t dim = indexing.index_map[i];
    if (has_vectors) in_indices[vector_dim] = {static_cast<int64_t>(i)};
    result[dim] = result[dim] + start_index(indexing.indices, intern(in_indices, dims(indexing.indices)),
                                            operand[dim] - std::max<int64_t>(indexing.window_sizes[dim], 1));
  }
  return result;
}

Position AccessMap::scatter_target(const ir::Op& op, const Position& at) {
  const Attributes& attributes = op.attributes;
  const Dims& window_dims = attributes[attr::update_window_dims];
  const Dims targets = scatter_window_targets(region_, op);
  Dims sizes(dims(op.result()).size(), 1);
  for (size_t i = 0; i < targets.size(); ++i) sizes[targets[i]] = dims(op.operands.back())[window_dims[i]];
  return indexed_position(
      op,
      {op.operands[op.results.size()], window_dims, attributes[attr::inserted_window_dims],
       attributes[attr::input_batching_dims], attributes[attr::scatter_indices_batching_dims],
       attributes[attr::scatter_dims_to_operand_dims], sizes},
      at);
}

Position AccessMap::operand_position(const ir::Op& op, int operand, const Position& at) {
  const Attributes& attributes = op.attributes;
  const Dims& from = dims(op.operands[operand]);
  const size_t rank = from.size();
  const auto each = [&](const auto& index_of) {
    Position result;
    for (size_t i = 0; i < rank; ++i) result.push_back(index_of(i));
    return result;
  };
  const auto list = [&](Key<Dims> name, size_t i) { return attributes[name][i]; };
  switch (op.opcode) {
    case Opcode::Broadcast: return each([&](size_t i) { return at[list(attr::dimensions, i)]; });
    case Opcode::Reshape: return indexer_.unflatten(indexer_.flatten(at, dims(op.result())), from);
    case Opcode::Slice:
      return each([&](size_t i) { return at[i] * list(attr::strides, i) + list(attr::starts, i); });
    case Opcode::Window:
      return each(
          [&](size_t i) { return at[i] * list(attr::strides, i) + at[rank + i] * list(attr::dilations, i); });
    case Opcode::Pad:
      return each([&](size_t i) {
        return indexer_.quotient(at[i] + -list(attr::low, i), list(attr::interior, i) + 1);
      });
    case Opcode::Reverse:
      return each([&](size_t i) {
        return contains(attributes[attr::dimensions], i) ? at[i] * -1 + (from[i] - 1) : at[i];
      });
    case Opcode::Transpose: {
      Position result(rank);
      for (size_t i = 0; i < rank; ++i) result[list(attr::permutation, i)] = at[i];
      return result;
    }
    case Opcode::Concatenate: {
      const int64_t dim = attributes[attr::dimension];
      Position result = at;
      for (int i = 0; i < operand; ++i) result[dim].constant -= dims(op.operands[i])[dim];
      return result;
    }
    case Opcode::DynamicSlice: {
      const Position start = slice_start(op);
      return each([&](size_t i) { return at[i] + start[i]; });
    }
    case Opcode::DynamicUpdateSlice: {
      if (operand == 0) return at;
      const Position start = slice_start(op);
      return each([&](size_t i) { return at[i] - start[i]; });
    }
    case Opcode::Gather:
      return indexed_position(
          op,
          {op.operands[1], attributes[attr::offset_dims], attributes[attr::collapsed_slice_dims],
           attributes[attr::operand_batching_dims], attributes[attr::start_indices_batching_dims],
           attributes[attr::start_index_map], attributes[attr::slice_sizes]},
          at);
    default: fail(Code::Internal, "internal error: ", ir::describe(op), " does not move data");
  }
}

}  // namespace ferrule::plan
