#include "formats/pt2/archive.h"

#include "base/error.h"
#include "formats/pt2/signature.h"
#include "formats/pt2/weights.h"

namespace ferrule::formats {
namespace {

/// A tree takes many times the room of its text.
constexpr uint64_t kMostJsonBytes = uint64_t{1} << 30;
constexpr uint64_t kLargeJsonBytes = 1 << 20;

/// Null where there is no such entry.
Json read_json(const ZipReader& zip, const std::string& name) {
  const ZipEntry* entry = zip.find(name);
  if (!entry) return {};
  if (entry->size > kMostJsonBytes)
    fail(Code::ResourceExhausted, name, " is larger than the limit of ", kMostJsonBytes, " bytes");
  return Json::parse(zip.read(*entry).view);
}

std::string program_name(const ZipReader& zip, const std::string& folder) {
  const std::string models = folder + "models/";
  if (zip.find(models + "model.json")) return "model";
  for (const ZipEntry& entry : zip.entries()) {
    if (entry.name.starts_with(models) && entry.name.ends_with(".json"))
      return entry.name.substr(models.size(), entry.name.size() - models.size() - 5);
  }
  fail(Code::Unimplemented,
       "the archive holds no exported program, and Ferrule runs no code that AOTInductor ",
       "compiled; write it with torch.export.save");
}

aten::Exported read_program(const ZipReader& zip, const std::string& folder, const std::string& name) {
  const Json json = read_json(zip, cat(folder, "models/", name, ".json"));
  return aten::read_exported(json, read_json(zip, cat(folder, "data/weights/", name, "_weights_config.json")),
                             read_json(zip, cat(folder, "data/constants/", name, "_constants_config.json")));
}

}  // namespace

ExportedModel read_pt2(const ZipReader& zip, const std::string& folder, int64_t max_bytes) {
  const auto text_of = [&](const char* name) {
    const ZipEntry* entry = zip.find(folder + name);
    return entry && entry->size < 100 ? std::string(zip.read(*entry).view) : "";
  };
  if (const std::string version = text_of("archive_version"); version != "0")
    fail(Code::Unimplemented, "the archive has format version ", Json(version).dump(),
         ", which is newer than the 0 that Ferrule reads");
  if (text_of("byteorder") == "big")
    fail(Code::Unimplemented, "the archive was written on a big-endian machine");

  const std::string name = program_name(zip, folder);
  if (zip.find(cat(folder, "data/weights/", name, ".pt")))
    fail(Code::Unimplemented, "the archive's weights are pickled; export it again with PyTorch 2.9 or later");
  aten::Exported exported = read_program(zip, folder, name);
  // The trees of JSON are gone, and weights will not take their place.
  if (zip.find(cat(folder, "models/", name, ".json"))->size > kLargeJsonBytes) trim_heap();
  Signature signature = signature_of(exported);
  std::vector<aten::Strided> weights = read_weights(zip, folder, exported, max_bytes);
  return {std::move(exported), std::move(signature), std::move(weights)};
}

}  // namespace ferrule::formats
