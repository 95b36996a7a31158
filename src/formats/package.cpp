#include "formats/package.h"

#include <algorithm>

#include "base/error.h"
#include "values/signatures.h"

namespace ferrule::formats {
namespace {

constexpr std::string_view kMagic =
    "\x89"
    "FERRULE";
constexpr uint64_t kAlignment = 64;
constexpr uint32_t kNeedsLibtorch = 1;

// The offsets of the header's fields.
constexpr size_t kVersionAt = 8;
constexpr size_t kFlagsAt = 12;
constexpr size_t kFileSizeAt = 16;
constexpr size_t kManifestSizeAt = 24;
constexpr size_t kManifestChecksumAt = 32;
constexpr size_t kDataChecksumAt = 36;
constexpr size_t kHeaderChecksumAt = 60;
constexpr size_t kHeaderSize = 64;

uint64_t padding_after(uint64_t size) { return -size % kAlignment; }

[[noreturn]] void fails_checksum(const char* part) {
  fail(Code::DataLoss, "the package is damaged: the checksum of its ", part, " is wrong");
}

void check_header(std::string_view file, uint64_t file_size) {
  if (file.size() < kHeaderSize) fail(Code::DataLoss, "the package is truncated: it ends within its header");
  const bool is_intact =
      checksum(file.substr(0, kHeaderChecksumAt)) == integer_at<uint32_t>(file, kHeaderChecksumAt);
  const auto version = integer_at<uint32_t>(file, kVersionAt);
  if (version > kPackageVersion) {
    fail(is_intact ? Code::Unimplemented : Code::DataLoss, "the package ", is_intact ? "" : "is damaged, or ",
         "has format version ", version, ", which is newer than the version ", kPackageVersion,
         " that this Ferrule reads");
  }
  if (!is_intact || version == 0 || !file.starts_with(kMagic)) fails_checksum("header");
  if (const auto size = integer_at<uint64_t>(file, kFileSizeAt); size != file_size) {
    fail(Code::DataLoss, "the package is ", file_size < size ? "truncated" : "damaged", ": it has ",
         file_size, " bytes, but was written with ", size);
  }
}

}  // namespace

bool is_package(std::string_view bytes) {
  const size_t count = std::min(bytes.size(), kMagic.size());
  int differences = 0;
  for (size_t i = 0; i < count; ++i) differences += bytes[i] != kMagic[i];
  return count > 0 && differences <= (count == kMagic.size() ? 1 : 0);
}

Package read_package(const InputFile& file, int64_t max_bytes) {
  const Bytes header = file.start(kHeaderSize);
  check_header(header.view, file.size());
  const Bytes text =
      file.part(kHeaderSize, integer_at<uint64_t>(header.view, kManifestSizeAt), "the manifest");
  if (checksum(text.view) != integer_at<uint32_t>(header.view, kManifestChecksumAt))
    fails_checksum("manifest");

  const Json manifest = Json::parse(text.view);
  Package package{.needs_libtorch = (integer_at<uint32_t>(header.view, kFlagsAt) & kNeedsLibtorch) != 0,
                  .saved = {manifest["kind"].text(), manifest["program"]}};
  for (const Json& signature : manifest["signatures"].array())
    package.signatures.push_back(values::signature_from_json(signature));

  const uint64_t data_at = kHeaderSize + text.view.size();
  uint64_t done = 0;
  uint32_t data_checksum = 0;
  PageArena arena;
  const auto read_next = [&](uint64_t size) {
    Bytes bytes = file.summed_part(data_at + done, size, "a blob", data_checksum, &arena);
    done += size;
    return bytes;
  };
  int64_t allowance = max_bytes - static_cast<int64_t>(file.size());
  for (const Json& blob : manifest["blobs"].array()) {
    if (const Json* zeros = blob.find("zeros")) {
      const int64_t size = zeros->integer();
      if (size < 0) fail(Code::DataLoss, "the package is damaged: a blob has ", size, " bytes");
      if (size > allowance)
        fail(Code::ResourceExhausted, "the package unpacks to more than the limit of ", max_bytes, " bytes");
      allowance -= size;
      package.saved.blobs.push_back(Bytes::of(untouched_zeros({ElementType::U8, {size}})));
      continue;
    }
    read_next(blob["offset"].integer() - done);
    package.saved.blobs.push_back(read_next(blob["size"].integer()));
  }
  read_next(file.size() - data_at - done);
  if (data_checksum != integer_at<uint32_t>(header.view, kDataChecksumAt)) fails_checksum("data");
  return package;
}

void write_package(const std::string& path, const Package& package) {
  static constexpr char kZeros[kAlignment] = {};
  std::vector<std::string_view> parts(2);
  Json::Array blobs;
  uint64_t data_size = 0;
  for (const Bytes& blob : package.saved.blobs) {
    if (!blob.view.empty() && is_all_zeros(blob.view)) {
      blobs.emplace_back(Json::Object{{"zeros", blob.view.size()}});
      continue;
    }
    parts.emplace_back(kZeros, padding_after(data_size));
    data_size += parts.back().size();
    blobs.emplace_back(Json::Object{{"offset", data_size}, {"size", blob.view.size()}});
    data_size += parts.emplace_back(blob.view).size();
  }
  uint32_t data_checksum = 0;
  for (std::string_view part : parts) data_checksum = checksum(part, data_checksum);

  Json::Array signatures;
  for (const Signature& signature : package.signatures) signatures.push_back(values::to_json(signature));
  std::string manifest = Json(Json::Object{{"kind", package.saved.kind},
                                           {"signatures", std::move(signatures)},
                                           {"blobs", std::move(blobs)},
                                           {"program", package.saved.program}})
                             .dump();
  manifest.append(padding_after(manifest.size()), ' ');

  std::string header(kMagic);
  append_integer<uint32_t>(header, kPackageVersion);
  append_integer<uint32_t>(header, package.needs_libtorch ? kNeedsLibtorch : 0);
  append_integer<uint64_t>(header, kHeaderSize + manifest.size() + data_size);
  append_integer<uint64_t>(header, manifest.size());
  append_integer<uint32_t>(header, checksum(manifest));
  append_integer<uint32_t>(header, data_checksum);
  header.resize(kHeaderChecksumAt);
  append_integer<uint32_t>(header, checksum(header));
  parts[0] = header;
  parts[1] = manifest;
  write_file(path, parts);
}

}  // namespace ferrule::formats
