// The chain of extensions. Without Layouts and Shardings, hosts parse the whole program back to learn the
// same.
#include "pjrt/compile_options.h"
#include "pjrt/direct.h"
#include "pjrt/entry.h"
#include "pjrt/handles.h"

namespace ferrule::pjrt {
namespace {

/// In XLA's notation, such as "{1,0}".
std::string minor_to_major(int64_t rank) {
  std::string order = "{";
  for (int64_t axis = rank; axis-- > 0;) order += cat(axis, axis > 0 ? "," : "");
  return order + '}';
}

Counted<Layout*> counted(const LayoutList& list) { return {list.handles.size(), list.handles.data()}; }

LayoutsExtension make_layouts(const Extension* next) {
  LayoutsExtension layouts{{sizeof layouts, ExtensionType::Layouts, next}};
  define_release(layouts.destroy);
  define(layouts.serialise, [](auto& args) { args.result = hand_over(minor_to_major(args.self->rank)); });
  define(layouts.client_default,
         [](auto& args) { args.result = new Layout{static_cast<int64_t>(args.dims.size)}; });
  define(layouts.of_buffer, [](auto& args) { args.result = new Layout{args.self->type().rank()}; });
  define(layouts.topology_default, [](auto&) { fail(Code::Unimplemented, "Ferrule has no topologies"); });
  define(layouts.of_outputs, [](auto& args) { args.result = counted(args.self->info->result_layouts); });
  define(layouts.of_parameters,
         [](auto& args) { args.result = counted(args.self->info->parameter_layouts); });
  return layouts;
}

ShardingsExtension make_shardings() {
  ShardingsExtension shardings{{sizeof shardings, ExtensionType::Shardings, nullptr}};
  define(shardings.of_parameters,
         [](auto& args) { args.result = args.self->info->parameter_shardings.texts.view(); });
  define(shardings.of_outputs,
         [](auto& args) { args.result = args.self->info->result_shardings.texts.view(); });
  return shardings;
}

}  // namespace

LayoutList::LayoutList(const std::vector<Type>& types) {
  for (const Type& type : types) layouts.push_back({type.rank()});
  for (Layout& layout : layouts) handles.push_back(&layout);
}

ShardingList::ShardingList(const std::vector<compiler::Tiling>& tilings) {
  for (const compiler::Tiling& tiling : tilings) messages.push_back(serialise_sharding(tiling));
  for (const std::string& message : messages) texts.add(message);
}

const Extension* extensions() {
  static const ShardingsExtension shardings = make_shardings();
  static const LayoutsExtension layouts = make_layouts(&shardings);
  static const ProfilerExtension profiler{{sizeof profiler, ExtensionType::Profiler, &layouts},
                                          profiler_api()};
  return direct_extension(&profiler);
}

}  // namespace ferrule::pjrt
