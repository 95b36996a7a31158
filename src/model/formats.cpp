#include "model/formats.h"

#include "base/error.h"
#include "model/jax/jax.h"
#include "model/package.h"
#include "model/target.h"
#include "model/torch/torch.h"
#include "model/zip.h"

namespace ferrule::model {
namespace {

constexpr std::string_view kFormats =
    "Ferrule reads the files of jax.export, torch.export.save and torch.jit.save, StableHLO, and its own "
    "packages";

std::unique_ptr<Backend> open_package(const Bytes& file, const LoadOptions& options) {
  Package package = read_package(file);
  if (package.saved.kind == "stablehlo")
    return restore_stablehlo(package.saved, std::move(package.signatures), options);
  if (package.saved.kind != "aten")
    fail(Code::Unimplemented, "the package holds a program of the unknown kind ",
         Json(package.saved.kind).dump());
  auto [model, stored] = restore(package.saved, std::move(package.signatures));
  PartitionOptions given = options.partition;
  // These two only ask about a partition, and so apply to the stored one too.
  given.dry_run = given.require_full_compilation = false;
  if (given != PartitionOptions()) stored = to_aten(given);
  stored.dry_run = options.partition.dry_run;
  stored.require_full_compilation |= options.partition.require_full_compilation;
  return make_backend(std::move(model), std::move(stored), client_options(options));
}

Opened open_archive(const Bytes& file, const LoadOptions& options) {
  const ZipReader zip(file, options.max_bytes);
  const std::string first = zip.entries().empty() ? "" : zip.entries()[0].name;
  const std::string folder = first.substr(0, first.find('/') + 1);
  const auto backend = [&](TorchModel model) {
    return make_backend(std::move(model), to_aten(options.partition), client_options(options));
  };
  if (zip.find(folder + "archive_format"))
    return {Model::Format::TorchExport, backend(read_pt2(zip, folder, options.max_bytes))};
  if (zip.find(folder + "constants.pkl"))
    return {Model::Format::TorchScript, backend(read_torchscript(file, zip, folder, options.trusted))};
  if (zip.find(folder + "data.pkl"))
    fail(Code::InvalidArgument, "not a model, but a pickle from torch.save, which Ferrule never loads; ",
         kFormats);
  if (zip.find("serialized_exported_program.json"))
    fail(Code::Unimplemented, "the archive's weights are pickled; export it again with PyTorch 2.9 or later");
  fail(Code::InvalidArgument, "a zip archive, but not a model; ", kFormats);
}

}  // namespace

Opened open_model(const Bytes& file, const LoadOptions& options) {
  const std::string_view bytes = file.view;
  if (bytes.empty()) fail(Code::DataLoss, "the file is empty");
  if (is_package(bytes)) return {Model::Format::Package, open_package(file, options)};
  if (is_zip(bytes)) return open_archive(file, options);
  if (is_stablehlo(bytes)) return {Model::Format::StableHlo, load_stablehlo(file, options)};
  if (is_jax_export(bytes)) return {Model::Format::JaxExport, load_jax_export(file, options)};
  if (bytes.starts_with("version https://git-lfs"))
    fail(Code::InvalidArgument, "not a model, but a Git LFS pointer to one");
  fail(Code::InvalidArgument, "not a model, or one that is truncated or damaged at its start; ", kFormats);
}

}  // namespace ferrule::model
