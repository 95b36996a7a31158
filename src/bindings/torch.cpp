#include "bindings/torch.h"

#include <bit>
#include <memory>
#include <optional>

#include "aten/policy/gradients.h"
#include "bindings/torch_values.h"
#include "engine/torch/compiled_segments.h"
#include "engine/torch/fallback.h"

namespace ferrule::bindings {

struct TorchProgram {
  std::shared_ptr<engine::CompiledSegments> segments;
  std::optional<int> gpu;
  /// Null for an FX graph.
  std::unique_ptr<engine::ScriptModule> script;
};

namespace {

TorchProgram make_program(const aten::Program& program, const Json& options,
                          const aten::Surroundings& surroundings, std::optional<int> gpu = {}) {
  const aten::PartitionOptions parsed = aten::partition_options_from_json(options);
  engine::SegmentOptions settings{
      .client = engine::client_options({.device = gpu ? cat("gpu:", *gpu) : ""}, /*shares_threads=*/true),
      .requires_full_compilation = parsed.require_full_compilation,
      .uses_device_memory = gpu.has_value(),
      .warn = queue_warning};
  return {std::make_shared<engine::CompiledSegments>(engine::partition_safely(program, parsed, surroundings),
                                                     std::move(settings)),
          gpu};
}

}  // namespace
}  // namespace ferrule::bindings

using namespace ferrule;
using bindings::guarded;
using bindings::keep_text;
using bindings::TorchProgram;

int32_t ferrule_torch_tables(const char** json) noexcept {
  return guarded([&] {
    Json::Array operators;
    for (std::string_view name : aten::operator_names()) operators.emplace_back(std::string(name));
    *json = keep_text(Json(Json::Object{{"operators", operators}}).dump());
  });
}

int32_t ferrule_torch_partition(const char* request, TorchProgram** program) noexcept {
  return guarded([&] {
    const Json json = Json::parse(request);
    aten::Surroundings surroundings{.sees_aliasing = json["sees_aliasing"].boolean()};
    for (const Json& op : json["ops"].array()) surroundings.ops.push_back(op.text());
    for (const Json& module : json["modules"].array())
      surroundings.modules.emplace_back(module.at(0).text(), module.at(1).text());
    const auto gpu = json["gpu"].is_null() ? std::nullopt : std::optional<int>(json["gpu"].integer());
    TorchProgram made =
        bindings::make_program(aten::program_from_json(json["program"]), json["options"], surroundings, gpu);
    *program = std::make_unique<TorchProgram>(std::move(made)).release();
  });
}

void ferrule_torch_destroy(TorchProgram* program) noexcept { delete program; }

int32_t ferrule_torch_program(const TorchProgram* program, const char** json) noexcept {
  return guarded([&] { *json = keep_text(to_json(program->segments->program()).dump()); });
}

int32_t ferrule_torch_report(const TorchProgram* program, const char** json) noexcept {
  return guarded([&] { *json = keep_text(to_json(program->segments->report()).dump()); });
}

int32_t ferrule_torch_run(TorchProgram* program, int64_t segment, const int64_t* arguments, int64_t size,
                          int64_t* reply) noexcept {
  return guarded([&] {
    try {
      const std::span<const int64_t> words = bindings::write_results(
          program->segments->run(segment, bindings::read_arguments({arguments, arguments + size})),
          program->gpu);
      reply[1] = std::bit_cast<int64_t>(words.data());
      reply[2] = static_cast<int64_t>(words.size_bytes());
    } catch (const engine::Refusal& refusal) {
      reply[0] = std::bit_cast<int64_t>(keep_text(refusal.what()));
    }
  });
}

int32_t ferrule_torch_note_host_run(TorchProgram* program, int64_t segment, const char* refusal) noexcept {
  return guarded([&] { program->segments->note_host_run(segment, refusal); });
}

int32_t ferrule_torch_gradient_sources(const TorchProgram* program, int64_t segment,
                                       const char** json) noexcept {
  return guarded([&] {
    Json::Array lists;
    for (const Dims& sources : aten::gradient_sources(program->segments->region(segment)))
      lists.emplace_back(Json::array_of(sources));
    *json = keep_text(Json(std::move(lists)).dump());
  });
}

int32_t ferrule_script_load() noexcept {
  return guarded([] { engine::load_fallback(); });
}

int32_t ferrule_script_compile(const char* options, TorchProgram** program) noexcept {
  return guarded([&] {
    const engine::Fallback& fallback = engine::load_fallback();
    auto script = engine::on_stack(kCompilerStackBytes, [&] { return fallback.take_script(); });
    TorchProgram made =
        bindings::make_program(script->program(), Json::parse(options), script->surroundings());
    fallback.leave_methods(*script, script->interpret(made.segments));
    made.script = std::move(script);
    *program = std::make_unique<TorchProgram>(std::move(made)).release();
  });
}

bool ferrule_script_is_current(const TorchProgram* program) noexcept { return program->script->is_current(); }

int32_t ferrule_script_require_storable(const TorchProgram* program) noexcept {
  return guarded([&] { program->script->require_storable(); });
}

int32_t ferrule_torch_save(const char* archive, int64_t size, const char* options,
                           const char* path) noexcept {
  return guarded([&] {
    const auto given = aten::partition_options_from_json(Json::parse(options));
    const PartitionOptions partition{given.fallback_ops, given.fallback_modules, given.min_block_size,
                                     given.require_full_compilation, given.dry_run};
    Model::from_bytes(std::as_bytes(std::span(archive, size)), {.partition = partition, .trusted = true})
        .save(path);
  });
}

int32_t ferrule_report_text(const char* report, const char** text) noexcept {
  return guarded([&] { *text = keep_text(to_string(partition::report_from_json(Json::parse(report)))); });
}

int32_t ferrule_report_svg(const char* report, const char** svg) noexcept {
  return guarded([&] { *svg = keep_text(to_svg(partition::report_from_json(Json::parse(report)))); });
}
