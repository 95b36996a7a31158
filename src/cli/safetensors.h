// Reads .safetensors files: the size of a JSON header, the header, and then the tensors' bytes.
#pragma once

#include "cli/npy.h"

namespace ferrule::cli {

/// There is no magic number, so this goes by the start of the header.
bool is_safetensors(std::string_view bytes);
/// In the order of the header.
NamedArrays read_safetensors(const formats::Bytes& file);

}  // namespace ferrule::cli
