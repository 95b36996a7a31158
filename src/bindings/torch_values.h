// A segment's arguments and results, as tuples in the words of values/wire.h.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "aten/convert.h"

namespace ferrule::bindings {

/// Views a tensor's memory where it is dense in some order of its axes, and otherwise copies the elements.
std::vector<aten::Datum> read_arguments(std::span<const int64_t> words);
/// `gpu` is the number of the one that holds the tensors, if any does.
std::span<const int64_t> write_results(std::vector<aten::Datum> results, std::optional<int> gpu);

}  // namespace ferrule::bindings
