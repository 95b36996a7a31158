// Compiling, storing and describing executables.
#include "base/hash.h"
#include "compiler/gpu/for_gpus.h"
#include "compiler/serialise.h"
#include "compiler/version.h"
#include "pjrt/compile_options.h"
#include "pjrt/entry.h"
#include "pjrt/gpu.h"
#include "pjrt/handles.h"
#include "pjrt/host_services.h"

namespace ferrule::pjrt {
namespace {

constexpr std::string_view kProgramFormat = "mlir";

/// Returns the id of each rank's device.
Dims check_assignment(Client& client, const std::vector<Dims>& assignment) {
  Dims ids;
  for (const Dims& replica : assignment) {
    for (const int64_t id : replica) {
      client.device(id);
      if (contains(ids, id))
        fail(Code::InvalidArgument, "the device assignment ", assignment, " names device ", id, " twice");
      ids.push_back(id);
    }
  }
  return ids;
}

void check_size(const Client& client, const std::vector<Dims>& assignment, const ir::Grid& grid) {
  if (!assignment.empty() && ir::Grid{std::ssize(assignment), std::ssize(assignment[0])} != grid) {
    fail(Code::InvalidArgument, "the program has ", grid.replicas, " replicas of ", grid.partitions,
         " partitions, but the device assignment is ", assignment);
  }
  if (grid.size() > std::ssize(client.devices)) {
    fail(Code::InvalidArgument, "the program has ", grid.replicas, " replicas of ", grid.partitions,
         " partitions, but the client has ", client.devices.size(), " devices");
  }
}

std::shared_ptr<ExecutableInfo> describe(compiler::Compiled compiled, const Options& options,
                                         std::string_view message) {
  return std::make_shared<ExecutableInfo>(std::make_shared<compiler::Compiled>(std::move(compiled)), options,
                                          nullptr, std::string(message));
}

std::shared_ptr<ExecutableInfo> compile_for(Client& client, std::string_view source,
                                            std::string_view message) {
  const CompileOptions parsed = parse_compile_options(message);
  Options options = Options::from_environment();
  options.numerics = client.options.numerics;
  options.numerics.keeps_denormals |= parsed.keeps_denormals;
  // What is wrong whatever the program says is refused before the work of compiling.
  const Dims ids = check_assignment(client, parsed.assignment);
  if (client.options.gpus.empty()) {
    check_size(client, {}, parsed.devices.grid);
    return describe(compiler::compile(source, options, parsed.devices), options, message);
  }
  runtime::gpu::Gpu& gpu = *client.device(ids.empty() ? parsed.device_ordinal : ids[0]).gpu;
  return std::make_shared<ExecutableInfo>(
      nullptr, options,
      std::make_shared<compiler::gpu::CompiledForGpus>(source, parsed.devices.grid, gpu, options,
                                                       parse_partition_options(message)),
      std::string(message));
}

LoadedExecutable* load(Client& client, std::shared_ptr<const ExecutableInfo> info) {
  const CompileOptions parsed = parse_compile_options(info->compile_options);
  const ir::Grid grid = info->compiled().devices.grid;
  auto loaded = std::make_unique<LoadedExecutable>();
  loaded->client = &client;
  loaded->assignment = check_assignment(client, parsed.assignment);
  check_size(client, parsed.assignment, grid);
  Dims ids = loaded->assignment;
  if (ids.empty() && grid.size() == 1) ids = {client.local_device(parsed.device_ordinal).description.id};
  for (int64_t rank = 0; rank < std::ssize(ids); ++rank) {
    Device& device = client.device(ids[rank]);
    if (!device.is_addressable()) continue;
    loaded->devices.push_back(&device);
    loaded->logical_devices.push_back(
        {static_cast<int>(rank / grid.partitions), static_cast<int>(rank % grid.partitions)});
  }
  loaded->serialised_assignment = serialise_device_assignment(parsed.assignment);
  loaded->group_key = parsed.group_key;
  loaded->timeout = parsed.timeout;
  loaded->info = std::move(info);
  return loaded.release();
}

void compile(CompileArgs& args) {
  const Program program = widen(required(args.program, "its program"));
  if (view(program.format) != kProgramFormat) {
    fail(Code::Unimplemented, "the program's format is '", view(program.format), "'; Ferrule reads '",
         kProgramFormat, "'");
  }
  auto info = compile_for(*args.self, {program.code, program.code_size}, view(args.options));
  for (const compiler::Inspection& inspection : info->compiled().inspections) report(inspection);
  args.result = load(*args.self, std::move(info));
}

void deserialise(DeserialiseArgs& args) {
  const Options options = Options::from_environment();
  auto [compiled, compile_options] = compiler::deserialise(view(args.bytes), options);
  if (args.options.data && args.options.size > 0) compile_options = view(args.options);
  // A program for a GPU is stored as its source. The driver keeps the binaries in a cache of its own.
  const bool has_code = args.self->options.gpus.empty() && !compiled.code.objects.empty();
  args.result = load(*args.self, has_code ? describe(std::move(compiled), options, compile_options)
                                          : compile_for(*args.self, compiled.source, compile_options));
}

/// Ferrule's own IR is in no format that a host reads, so this is the program as it came, or else one
/// device's share of it.
const std::string& program_for_host(const ExecutableInfo& info) {
  if (info.compiled().devices.grid.partitions == 1) return info.compiled().source;
  const std::lock_guard lock(info.mutex);
  if (info.partitioned_program.empty())
    info.partitioned_program = compiler::write_partitioned(info.compiled());
  return info.partitioned_program;
}

/// The host asks twice: for the size, and then for the bytes.
void optimised_program(Get<Executable, Program*>& args) {
  Program& program = required(args.result, "its program");
  widen(program);
  const std::string& source = program_for_host(*args.self->info);
  if (program.code) {
    if (program.code_size < source.size()) {
      fail(Code::InvalidArgument, "the program needs ", source.size(), " bytes, but got ", program.code_size);
    }
    source.copy(program.code, source.size());
  }
  program.code_size = source.size();
  program.format = text(kProgramFormat);
}

int64_t code_size(const compiler::Compiled& compiled) {
  int64_t bytes = 0;
  for (const std::string& object : compiled.code.objects) bytes += std::ssize(object);
  return bytes;
}

void memory_stats(MemoryStatsArgs& args) {
  const compiler::Compiled& compiled = args.self->info->compiled();
  MemoryStatsArgs::Sizes sizes{.code = code_size(compiled), .temporary = compiled.code.arena_bytes};
  for (const Type& type : compiled.parameters) sizes.arguments += type.bytes();
  for (size_t i = 0; i < compiled.results.size(); ++i) {
    sizes.outputs += compiled.results[i].bytes();
    if (compiled.code.result_aliases[i] >= 0) sizes.aliased += compiled.results[i].bytes();
  }
  args.device = sizes;
  args.host = {};
  args.peak = sizes.arguments + sizes.outputs - sizes.aliased + sizes.temporary;
  args.total = args.peak;
  for (const Tensor& constant : compiled.code.constants) args.total += constant.type().bytes();
}

NamedValue cost_property(std::string_view name, double cost) {
  NamedValue value{{sizeof value}, text(name), NamedValue::Type::Float};
  value.real = static_cast<float>(cost);
  value.size = 1;
  return value;
}

/// Hosts expect the empty tuple of a program without results to have a sharding too.
std::vector<compiler::Tiling> reported_result_tilings(const compiler::Compiled& compiled) {
  const int64_t partitions = compiled.devices.grid.partitions;
  if (partitions == 1 || !compiled.results.empty()) return compiled.result_tilings;
  return {compiler::tiling_of({}, partitions)};
}

void define_queries(Api& api) {
  define(api.executable_replica_count,
         [](auto& args) { args.result = args.self->info->compiled().devices.grid.replicas; });
  define(api.executable_partition_count,
         [](auto& args) { args.result = args.self->info->compiled().devices.grid.partitions; });
  define(api.executable_name, [](auto& args) { args.result = text(args.self->info->compiled().name); });
  const auto fingerprint = [](auto& args) { args.result = text(args.self->info->fingerprint); };
  define(api.executable_fingerprint, fingerprint);
  define(api.loaded_fingerprint, fingerprint);
  define(api.executable_compile_options,
         [](auto& args) { args.result = hand_over(args.self->info->compile_options); });
  define(api.executable_optimised_program, [](auto& args) { optimised_program(args); });

  define(api.executable_output_count, [](auto& args) { args.result = args.self->info->result_types.size(); });
  define(api.executable_output_types,
         [](auto& args) { args.result = span(args.self->info->result_elements); });
  define(api.executable_output_dims, [](auto& args) {
    const ExecutableInfo& info = *args.self->info;
    args.result = {info.result_ranks.size(), info.result_dims.data(), info.result_ranks.data()};
  });
  define(api.executable_output_memory_kinds,
         [](auto& args) { args.result = args.self->info->result_kinds.view(); });
  define(api.executable_parameter_memory_kinds,
         [](auto& args) { args.result = args.self->info->parameter_kinds.view(); });

  define(api.executable_code_size, [](auto& args) { args.result = code_size(args.self->info->compiled()); });
  define(api.executable_memory_stats, [](auto& args) { memory_stats(args); });
  define(api.executable_cost_analysis,
         [](auto& args) { args.result = {args.self->info->costs.size(), args.self->info->costs.data()}; });
}

}  // namespace

void TextList::add(std::string_view text) {
  data.push_back(text.data());
  sizes.push_back(text.size());
}

const compiler::Compiled& ExecutableInfo::compiled() const {
  return cpu_program ? *cpu_program : gpu_program->compiled();
}

ExecutableInfo::ExecutableInfo(std::shared_ptr<const compiler::Compiled> for_cpu, const Options& options,
                               std::shared_ptr<const compiler::gpu::CompiledForGpus> for_gpu,
                               std::string compile_options)
    : cpu_program(std::move(for_cpu)),
      executable(cpu_program ? compiler::load(cpu_program, options) : nullptr),
      gpu_program(std::move(for_gpu)),
      compile_options(std::move(compile_options)),
      result_layouts(compiled().results),
      parameter_layouts(compiled().parameters),
      result_shardings(reported_result_tilings(compiled())),
      parameter_shardings(compiled().parameter_tilings) {
  const compiler::Compiled& loaded = compiled();
  uint64_t hash = hash_bytes(loaded.source.data(), loaded.source.size());
  for (const std::string& object : loaded.code.objects) hash = hash_bytes(object.data(), object.size(), hash);
  if (gpu_program) hash = hash_bytes(this->compile_options.data(), this->compile_options.size(), hash);
  fingerprint = compiler::to_hex(hash);
  costs = {cost_property("flops", loaded.cost.flops),
           cost_property("transcendentals", loaded.cost.transcendentals),
           cost_property("bytes accessed", loaded.cost.bytes_accessed)};
  if (gpu_program) {
    report = to_json(gpu_program->report()).dump();
    costs.push_back(text_value("ferrule_report", report));
  }

  for (size_t i = 0; i < loaded.results.size(); ++i) {
    const Type& type = loaded.results[i];
    result_types.push_back(std::make_shared<Type>(type));
    result_elements.push_back(buffer_type(type.element));
    result_dims.insert(result_dims.end(), type.dims.begin(), type.dims.end());
    result_ranks.push_back(type.dims.size());
    result_kind_ids.push_back(memory_kind_id(loaded.result_memory_kinds[i]));
    result_kinds.add(kMemoryKinds[result_kind_ids.back()]);
  }
  for (size_t i = 0; i < loaded.parameters.size(); ++i) parameter_kinds.add(kMemoryKinds[0]);
}

void define_executable_functions(Api& api) {
  define(api.client_compile, [](auto& args) { compile(args); });
  define(api.client_deserialise, [](auto& args) { deserialise(args); });
  define(api.executable_serialise, [](auto& args) {
    args.result =
        hand_over(compiler::serialise(args.self->info->compiled(), args.self->info->compile_options));
  });
  define_release(api.executable_destroy);
  define_queries(api);

  define_release(api.loaded_destroy);
  define(api.loaded_executable, [](auto& args) { args.result = new Executable{args.self->info}; });
  define(api.loaded_delete, [](auto& args) { args.self->deleted = true; });
  define(api.loaded_is_deleted, [](auto& args) { args.result = args.self->deleted; });
  define(api.loaded_devices, [](auto& args) { args.result = span(args.self->devices); });
  define(api.loaded_logical_devices, [](auto& args) { args.result = span(args.self->logical_devices); });
  define(api.loaded_device_assignment,
         [](auto& args) { args.result = hand_over(args.self->serialised_assignment); });
}

}  // namespace ferrule::pjrt
