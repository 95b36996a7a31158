#include "pjrt/direct.h"

#include "codegen/targets.h"
#include "compiler/library.h"
#include "exec/arguments.h"
#include "pjrt/entry.h"
#include "pjrt/handles.h"
#include "runtime/gpu/transfer.h"
#include "runtime/openmp.h"

namespace ferrule::pjrt {

struct DirectCall {
  std::shared_ptr<const ExecutableInfo> info;
  Device* device = nullptr;
  bool uses_openmp = false;
  /// These two are by parameter, and empty where a call gives the address.
  std::vector<runtime::Contents> contents;
  std::vector<void*> addresses;
  std::vector<size_t> open;
};

namespace {

void bind(DirectBindArgs& args) {
  const LoadedExecutable& loaded = *args.self;
  const compiler::Compiled& program = loaded.info->compiled();
  if (!loaded.info->executable || program.devices.grid.size() != 1)
    fail(Code::InvalidArgument, program.name, " is not a program for one processor");
  exec::check_argument_count(program, args.kept.size);
  auto call = std::make_unique<DirectCall>(loaded.info, loaded.devices.at(0), loaded.client->options.openmp);
  for (Buffer* buffer : args.kept) {
    const size_t position = call->contents.size();
    const runtime::Contents& contents =
        call->contents.emplace_back(buffer ? buffer->read(runtime::Event::done()) : runtime::Contents());
    call->addresses.push_back(buffer ? contents.storage->data() : nullptr);
    const std::vector<bool>& is_stable = program.preparation.is_stable;
    if (buffer ? program.donated[position] : !is_stable.empty() && is_stable[position])
      fail(Code::InvalidArgument, "argument ", position, " of ", program.name,
           buffer ? " is donated" : " is stable, but not kept");
    if (!buffer) {
      call->open.push_back(position);
      continue;
    }
    exec::check_argument(program, position, buffer->type());
    if (const runtime::Outcome& outcome = contents.defined->wait()) throw Error(*outcome);
  }
  args.result = call.release();
}

void run(DirectRunArgs& args) {
  const DirectCall& call = *args.self;
  const ExecutableInfo& info = *call.info;
  const exec::Program& program = info.executable->program();
  if (args.addresses.size != call.open.size())
    fail(Code::InvalidArgument, program.name, " takes ", call.open.size(), " addresses, but got ",
         args.addresses.size);
  std::vector<void*> buffers;
  buffers.reserve(info.executable->buffer_count());
  buffers = call.addresses;
  for (size_t i = 0; i < call.open.size(); ++i) buffers[call.open[i]] = args.addresses.data[i];
  std::vector<std::unique_ptr<Buffer>> results(program.results.size());
  for (size_t i = 0; i < results.size(); ++i) {
    if (const int parameter = program.code.result_aliases[i]; parameter >= 0) {
      buffers.push_back(buffers[parameter]);
      continue;
    }
    auto storage = std::make_shared<runtime::Storage>(program.results[i].bytes());
    buffers.push_back(storage->data());
    results[i] =
        std::make_unique<Buffer>(call.device->memories[info.result_kind_ids[i]], info.result_types[i],
                                 runtime::Contents{std::move(storage), runtime::Event::done()});
  }
  const runtime::ScopedOpenMp threads(call.uses_openmp);
  info.executable->run(std::move(buffers), nullptr, call.contents, {}, args.has_begun);
  for (size_t i = 0; i < results.size(); ++i) args.results[i] = results[i].release();
}

void resize(DirectResizeArgs& args) {
  DeviceMemory& memory = *args.self->memory;
  auto type = std::make_shared<const Type>(args.self->type().with_dims({args.dims.begin(), args.dims.end()}));
  runtime::Contents contents =
      resize_array(required(memory.device->gpu.get(), "its GPU"), *args.self, type->bytes());
  args.result = new Buffer(memory, std::move(type), std::move(contents));
}

void library_target(LibraryTargetArgs& args) {
  const Target target = codegen::library_target(view(args.triple), view(args.cpu));
  args.chosen_triple = text(target.triple);
  args.chosen_cpu = text(target.cpu);
  args.panel_width = compiler::panel_width(target);
}

void make_library(MakeLibraryArgs& args) {
  std::vector<std::string_view> programs;
  for (const Text program : args.programs) programs.push_back(view(program));
  args.result = hand_over(compiler::make_library(
      std::string(view(args.name)), RecordReader(view(args.interface)).next<embedded::Interface>(), programs,
      codegen::library_target(view(args.triple), view(args.cpu))));
}

}  // namespace

const Extension* direct_extension(const Extension* next) {
  static const DirectExtension extension = [&] {
    DirectExtension made{{sizeof made, DirectExtension::kType, next}, runtime::product_panel_width()};
    define(made.bind, [](auto& args) { bind(args); });
    define(made.run, [](auto& args) { run(args); });
    define_release(made.destroy);
    define(made.resize, [](auto& args) { resize(args); });
    define(made.library_target, [](auto& args) { library_target(args); });
    define(made.make_library, [](auto& args) { make_library(args); });
    return made;
  }();
  return &extension;
}

}  // namespace ferrule::pjrt
