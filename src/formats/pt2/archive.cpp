#include "formats/pt2/archive.h"

#include <map>

#include "base/error.h"
#include "formats/pt2/signature.h"
#include "formats/strided.h"

namespace ferrule::formats {
namespace {

/// A tree takes many times the room of its text.
constexpr uint64_t kMostJsonBytes = uint64_t{1} << 30;

/// Null where there is no such entry.
Json read_json(const ZipReader& zip, const std::string& name) {
  const ZipEntry* entry = zip.find(name);
  if (!entry) return {};
  if (entry->size > kMostJsonBytes)
    fail(Code::ResourceExhausted, name, " is larger than the limit of ", kMostJsonBytes, " bytes");
  return Json::parse(ZipReader::read(*entry).view);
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

/// Reads each file once, so that tied weights stay tied.
class WeightReader {
 public:
  WeightReader(const ZipReader& zip, std::string folder, int64_t max_bytes)
      : zip_(zip), folder_(std::move(folder)), allowance_(max_bytes) {}

  aten::Strided read(const aten::Weight& weight, const aten::Exported::WeightLocation& storage) {
    const aten::Type& known = weight.type;
    const ZipEntry* entry = zip_.find(folder_ + storage.file);
    if (!entry) fail(Code::DataLoss, "the archive lacks ", storage.file, ", which holds ", weight.name);
    if (!known.element || !known.dims || known.dims->size() != storage.strides.size())
      fail(Code::InvalidArgument, "the weight ", weight.name, " has no complete type");
    const auto [file, is_new] = files_.try_emplace(storage.file);
    if (is_new) file->second = ZipReader::read(*entry);

    const Dims order = known.order.value_or(sequence(0, std::ssize(*known.dims)));
    const Type type{*known.element, pick(*known.dims, order)};
    // A stride of zero makes a large weight of a small file.
    if (type.bytes() > allowance_)
      fail(Code::ResourceExhausted, "the weight ", weight.name, " is past the size limit");
    allowance_ -= type.bytes();
    return {gather(file->second, type, pick(storage.strides, order), storage.offset), order};
  }

 private:
  const ZipReader& zip_;
  std::string folder_;
  int64_t allowance_;
  std::map<std::string, Bytes> files_;
};

}  // namespace

ExportedModel read_pt2(const ZipReader& zip, const std::string& folder, int64_t max_bytes) {
  const auto text_of = [&](const char* name) {
    const ZipEntry* entry = zip.find(folder + name);
    return entry && entry->size < 100 ? std::string(ZipReader::read(*entry).view) : "";
  };
  if (const std::string version = text_of("archive_version"); version != "0")
    fail(Code::Unimplemented, "the archive has format version ", Json(version).dump(),
         ", which is newer than the 0 that Ferrule reads");
  if (text_of("byteorder") == "big")
    fail(Code::Unimplemented, "the archive was written on a big-endian machine");

  const std::string name = program_name(zip, folder);
  if (zip.find(cat(folder, "data/weights/", name, ".pt")))
    fail(Code::Unimplemented, "the archive's weights are pickled; export it again with PyTorch 2.9 or later");
  const Json json = read_json(zip, cat(folder, "models/", name, ".json"));
  aten::Exported exported =
      aten::read_exported(json, read_json(zip, cat(folder, "data/weights/", name, "_weights_config.json")),
                          read_json(zip, cat(folder, "data/constants/", name, "_constants_config.json")));
  Signature signature = signature_of(exported);
  WeightReader reader(zip, folder, max_bytes);
  std::vector<aten::Strided> weights;
  for (size_t i = 0; i < exported.program.weights.size(); ++i)
    weights.push_back(reader.read(exported.program.weights[i], exported.storages[i]));
  return {std::move(exported), std::move(signature), std::move(weights)};
}

}  // namespace ferrule::formats
