// How a segment's arguments become arrays, and its results become the host's data.
#pragma once

#include <vector>

#include "engine/specialisation.h"
#include "ferrule/value.h"

namespace ferrule::engine {

/// A tensor that only has a type. Its first element reads as zero, and no other may be read.
Tensor without_data(Type type);
bool has_data(const Tensor& tensor);
/// That of a tensor or a placeholder.
Tensor tensor_of(const Value& value);

/// A tensor's memory, or a view of a number.
Tensor array_of(const aten::Datum& leaf);

/// For each, those of its tensors, numbers and strings.
Dims bytes_of_each(std::span<const aten::Datum> data);

/// A segment's results, from those of its program.
std::vector<aten::Datum> gather_results(const Specialisation& specialisation, std::vector<Tensor> tensors);
/// Their types alone. A number that only running gives is zero.
std::vector<aten::Datum> results_without_data(const Specialisation& specialisation);

}  // namespace ferrule::engine
