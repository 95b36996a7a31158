#include "model/formats.h"

#include "formats/read_model.h"
#include "model/jax/runner.h"
#include "model/target.h"
#include "model/torch/exported_method.h"
#include "model/torch/torch.h"

namespace ferrule::model {
namespace {

std::unique_ptr<Backend> open(formats::StableHloModel model, const LoadOptions& options) {
  return make_runner(std::move(model), client_options(options));
}

std::unique_ptr<Backend> open(formats::ExportedModel file, const LoadOptions& options) {
  formats::TorchModel model{.program = {.weights = file.exported.program.weights},
                            .signatures = {std::move(file.signature)},
                            .weights = std::move(file.weights)};
  model.program.methods.push_back({"forward", method_of(file.exported, model)});
  return make_backend(std::move(model), nullptr, to_aten(options.partition), client_options(options));
}

std::unique_ptr<Backend> open(formats::StoredTorchModel stored, const LoadOptions& options) {
  PartitionOptions given = options.partition;
  // These two only ask about a partition, and so apply to the stored one too.
  given.dry_run = given.require_full_compilation = false;
  if (given != PartitionOptions()) stored.options = to_aten(given);
  stored.options.dry_run = options.partition.dry_run;
  stored.options.require_full_compilation |= options.partition.require_full_compilation;
  return make_backend(std::move(stored.model), nullptr, std::move(stored.options), client_options(options));
}

std::unique_ptr<Backend> open(const formats::ScriptArchive& archive, const LoadOptions& options) {
  const std::shared_ptr<const Script> script = load_fallback().load_script(archive.bytes.view);
  return make_backend({.program = script->program(),
                       .surroundings = script->surroundings(),
                       .signatures = script->signatures()},
                      script, to_aten(options.partition), client_options(options));
}

}  // namespace

Opened open_model(const formats::InputFile& file, const LoadOptions& options) {
  formats::ModelFile read = formats::read_model(file, options);
  return {read.format,
          std::visit([&](auto& contents) { return open(std::move(contents), options); }, read.contents)};
}

}  // namespace ferrule::model
