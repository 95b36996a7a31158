// The weights of a `torch.export` archive.
#pragma once

#include "aten/convert.h"
#include "aten/exported.h"
#include "formats/zip.h"

namespace ferrule::formats {

/// Reads one entry at a time, and checks all the others. It rewrites the program to take its weights in the
/// least memory: subclasses as the tensors that they hold, quantised values that fit four bits packed, one of
/// several that are equal and never written, and none that it does not use.
std::vector<aten::Strided> read_weights(const ZipReader& zip, const std::string& folder,
                                        aten::Exported& exported, int64_t max_bytes);

}  // namespace ferrule::formats
