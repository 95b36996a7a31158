// The archive that `torch.export.save` writes.
#pragma once

#include "aten/convert.h"
#include "aten/exported.h"
#include "ferrule/signature.h"
#include "formats/zip.h"

namespace ferrule::formats {

struct ExportedModel {
  aten::Exported exported;
  Signature signature;
  /// For each of the program's.
  std::vector<aten::Strided> weights;
};

/// `folder` is the archive's top one, with its slash.
ExportedModel read_pt2(const ZipReader& zip, const std::string& folder, int64_t max_bytes);

}  // namespace ferrule::formats
