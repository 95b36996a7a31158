// The options that choose GPUs, and that place a program's ops on them.
#pragma once

#include <string_view>

#include "partition/options.h"
#include "pjrt/handles.h"

namespace ferrule::pjrt {

/// From the client options `device`, which is "cpu", "gpu" or as in "gpu:1", and `library_path`, which has
/// folders between colons. None for "cpu".
std::vector<std::shared_ptr<runtime::gpu::Gpu>> choose_gpus(Span<NamedValue> options);

void attach_gpu(Device& device, std::shared_ptr<runtime::gpu::Gpu> gpu);

/// From the overrides in a CompileOptionsProto. These cannot be lists, so names stand between commas.
partition::PartitionOptions parse_partition_options(std::string_view message);

}  // namespace ferrule::pjrt
