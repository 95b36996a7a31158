#include "formats/read_model.h"

#include <algorithm>

#include "base/error.h"

namespace ferrule::formats {
namespace {

constexpr std::string_view kFormats =
    "Ferrule reads the files of jax.export, torch.export.save and torch.jit.save, StableHLO, and its own "
    "packages";

ModelFile open_package(const InputFile& file, int64_t max_bytes) {
  Package package = read_package(file, max_bytes);
  const Saved& saved = package.saved;
  if (saved.kind == "stablehlo")
    return {Model::Format::Package, restore_stablehlo(saved, std::move(package.signatures))};
  if (saved.kind == "aten")
    return {Model::Format::Package, restore_torch(saved, std::move(package.signatures))};
  fail(Code::Unimplemented, "the package holds a program of the unknown kind ", Json(saved.kind).dump());
}

void refuse_code_that_runs_on_loading(const ZipReader& zip, const std::string& folder) {
  for (const ZipEntry& entry : zip.entries()) {
    // libtorch finds entries whatever their case, so every one that could hold source is searched.
    if (extension_of('_' + entry.name.substr(entry.name.rfind('/') + 1)) == ".py" &&
        zip.read(entry).view.find("__setstate__") != std::string_view::npos) {
      fail(Code::PermissionDenied, entry.name.substr(std::min(folder.size(), entry.name.size())),
           " defines __setstate__, which would run while the model loads; load it as trusted to allow that");
    }
  }
}

ModelFile open_archive(const InputFile& file, const LoadOptions& options) {
  // libtorch takes an archive in one piece, which must be the very bytes that were checked.
  const bool may_be_script = zip_directory_mentions(file, "constants.pkl");
  const Bytes whole = may_be_script ? file.all() : Bytes();
  const ZipReader zip(may_be_script ? whole : file, options.max_bytes);
  const std::string first = zip.entries().empty() ? "" : zip.entries()[0].name;
  const std::string folder = first.substr(0, first.find('/') + 1);
  if (zip.find(folder + "archive_format"))
    return {Model::Format::TorchExport, read_pt2(zip, folder, options.max_bytes)};
  if (may_be_script && zip.find(folder + "constants.pkl")) {
    for (const ZipEntry& entry : zip.entries()) zip.check(entry);
    if (!options.trusted) refuse_code_that_runs_on_loading(zip, folder);
    return {Model::Format::TorchScript, ScriptArchive{whole}};
  }
  if (zip.find(folder + "data.pkl"))
    fail(Code::InvalidArgument, "not a model, but a pickle from torch.save, which Ferrule never loads; ",
         kFormats);
  if (zip.find("serialized_exported_program.json"))
    fail(Code::Unimplemented, "the archive's weights are pickled; export it again with PyTorch 2.9 or later");
  fail(Code::InvalidArgument, "a zip archive, but not a model; ", kFormats);
}

}  // namespace

ModelFile read_model(const InputFile& file, const LoadOptions& options) {
  if (file.size() == 0) fail(Code::DataLoss, "the file is empty");
  const Bytes start = file.start(8);
  if (is_package(start.view)) return open_package(file, options.max_bytes);
  if (is_zip(start.view)) return open_archive(file, options);
  const Bytes contents = without_byte_order_mark(file.all());
  const std::string_view bytes = contents.view;
  if (is_stablehlo(bytes)) return {Model::Format::StableHlo, read_stablehlo(bytes)};
  if (is_jax_export(bytes)) return {Model::Format::JaxExport, read_jax_export(bytes)};
  if (bytes.starts_with("version https://git-lfs"))
    fail(Code::InvalidArgument, "not a model, but a Git LFS pointer to one");
  fail(Code::InvalidArgument, "not a model, or one that is truncated or damaged at its start; ", kFormats);
}

}  // namespace ferrule::formats
