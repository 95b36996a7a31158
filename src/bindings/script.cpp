// What python/ferrule/torch/_script.py calls. Modules pass as model/fallback.h describes.
#include "bindings/torch.h"
#include "model/compiled_segments.h"
#include "model/fallback.h"

namespace ferrule::bindings {

struct CompiledScript {
  std::unique_ptr<model::Script> script;
  std::shared_ptr<model::CompiledSegments> segments;
};

}  // namespace ferrule::bindings

using ferrule::bindings::CompiledScript;
using ferrule::bindings::guarded;

extern "C" {

/// Makes `torch.ops.ferrule.exchange` available.
FERRULE_API int32_t ferrule_script_load() noexcept {
  return guarded([] { ferrule::model::load_fallback(); });
}

/// Takes the module that this thread left, and leaves an object that has its methods, compiled.
FERRULE_API int32_t ferrule_script_compile(const char* options, CompiledScript** compiled) noexcept {
  using namespace ferrule;
  return guarded([&] {
    const model::Fallback& fallback = model::load_fallback();
    std::unique_ptr<model::Script> script = fallback.take_script();
    const auto partitioned = std::make_shared<const aten::Partitioned>(aten::partition_program(
        script->program(), aten::partition_options_from_json(Json::parse(options)), script->surroundings()));
    auto segments =
        std::make_shared<model::CompiledSegments>(partitioned, bindings::client_under_pytorch(),
                                                  model::SegmentOptions{.warn = bindings::queue_warning});
    fallback.leave_methods(*script, script->interpret(partitioned->program, segments));
    *compiled = std::make_unique<CompiledScript>(std::move(script), std::move(segments)).release();
  });
}

FERRULE_API void ferrule_script_destroy(CompiledScript* compiled) noexcept { delete compiled; }

FERRULE_API bool ferrule_script_is_current(const CompiledScript* compiled) noexcept {
  return compiled->script->is_current();
}

FERRULE_API int32_t ferrule_script_report(const CompiledScript* compiled, const char** json) noexcept {
  return guarded([&] { *json = ferrule::bindings::keep_text(to_json(compiled->segments->report()).dump()); });
}

/// Fails, naming the cause, where a package could not hold the module.
FERRULE_API int32_t ferrule_script_check_storable(const CompiledScript* compiled) noexcept {
  return guarded([&] { compiled->script->weights_to_store(); });
}
}
