// How a segment's arguments become buffers, and its results become the host's data.
#pragma once

#include <span>
#include <vector>

#include "aten/convert.h"
#include "ferrule/client.h"

namespace ferrule::model {

/// Takes a tensor or a number. With `uses_device_memory`, a tensor holds an address on the device.
Buffer upload(const Client& client, const aten::Datum& leaf, bool uses_device_memory);
/// As Executable::run, but only numbers and the check come to the host.
std::vector<Tensor> run_in_device_memory(const Executable& executable, const aten::Conversion& conversion,
                                         std::span<const Buffer* const> arguments);

/// A tensor that only has a type. Its first element reads as zero, and no other may be read.
Tensor without_data(Type type);

/// A segment's results, from those of its module.
std::vector<aten::Datum> gather_results(const aten::Conversion& conversion, std::vector<Tensor> tensors);
/// Their types alone.
std::vector<aten::Datum> results_without_data(const aten::Conversion& conversion);

/// What the report says crosses a boundary.
Dims bytes_of_each(std::span<const aten::Datum> data);

}  // namespace ferrule::model
