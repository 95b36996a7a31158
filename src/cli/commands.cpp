#include "cli/commands.h"

#include <algorithm>
#include <chrono>
#include <cstdio>

#include "base/error.h"
#include "cli/inputs.h"
#include "cli/json_values.h"
#include "cli/outputs.h"
#include "engine/accelerator.h"
#include "ferrule/client.h"
#include "formats/bytes.h"
#include "formats/package.h"
#include "values/signatures.h"

namespace ferrule::cli {
namespace {

using Clock = std::chrono::steady_clock;

struct Answer {
  std::string text;
  Json::Object json;
};

double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

std::string duration_text(double seconds) {
  const auto [scale, unit] = seconds < 1e-3 ? std::pair(1e6, "us")
                             : seconds < 1  ? std::pair(1e3, "ms")
                                            : std::pair(1.0, "s");
  char text[32];
  std::snprintf(text, sizeof text, "%.2f %s", seconds * scale, unit);
  return text;
}

std::string with_newline(const std::string& text) {
  return text.empty() || text.ends_with('\n') ? text : text + '\n';
}

bool has_placeholder(const Value& value) {
  return value.is_placeholder() ||
         (value.kind() > ValueType::Tensor && std::ranges::any_of(value.items(), has_placeholder));
}

class Session {
 public:
  explicit Session(const CommandLine& request) : request_(request) {}

  Answer answer() {
    switch (request_.command) {
      case CommandLine::Command::Run: return run();
      case CommandLine::Command::Compile: return request_.emit == "c" ? emit_c() : compile();
      case CommandLine::Command::Inspect: return inspect();
      case CommandLine::Command::Bench: return bench();
      case CommandLine::Command::Info: break;
    }
    return info();
  }

  /// What was being done, and the code, tell whose fault an error is.
  Exit exit_for(Code code) const {
    // Loading has two preconditions: the libtorch that reads TorchScript, and full compilation.
    if (stage_ == Exit::Model && code == Code::FailedPrecondition &&
        !request_.options.partition.require_full_compilation)
      return Exit::Runtime;
    if (stage_ != Exit::Failure) return stage_;
    if (code == Code::InvalidArgument) return Exit::Input;
    if (code == Code::AlreadyExists || code == Code::PermissionDenied) return Exit::Output;
    return code == Code::FailedPrecondition || code == Code::NotFound ? Exit::Runtime : Exit::Failure;
  }

 private:
  Model load() {
    stage_ = Exit::Runtime;
    if (!request_.options.plugin.empty() || !request_.options.device.empty())
      engine::open_client(request_.options);
    stage_ = Exit::Model;
    return Model::load(request_.model, request_.options);
  }

  Method choose_method(const Model& model) {
    stage_ = Exit::Input;
    return request_.method.empty() ? Method(model) : model.method(request_.method);
  }

  Keywords arguments_for(const Method& method, bool adds_placeholders) {
    Keywords arguments = read_inputs(method.signature(), request_.inputs, request_.options.max_bytes);
    if (adds_placeholders) add_placeholders(method.signature(), request_.sizes, arguments);
    stage_ = Exit::Failure;
    return arguments;
  }

  static Keywords with_all_data(Keywords arguments) {
    for (auto& [name, value] : arguments) value = with_data(value);
    return arguments;
  }

  bool has_shapes() const { return !request_.inputs.empty() || !request_.sizes.empty(); }

  Answer run() {
    stage_ = Exit::Output;
    check_extension(request_.output, {".npz", ".npy", ".json"});
    const Method method = choose_method(load());
    const Keywords arguments = arguments_for(method, false);
    // A placeholder is the input's fault, though its error has the code of a missing library.
    if (std::ranges::any_of(arguments, has_placeholder, &Keywords::value_type::second)) stage_ = Exit::Input;
    const Value result = method.call({}, arguments);
    stage_ = Exit::Output;
    const bool writes = !request_.output.empty();
    if (writes) write_result(request_.output, result);
    if (!request_.as_json) return {summarise(result)};
    return {{}, {{"result", value_to_json(result, writes ? 0 : INT64_MAX)}}};
  }

  Answer compile() {
    stage_ = Exit::Output;
    check_extension(request_.output, {".ferrule"});
    const Model model = load();
    const Method method = choose_method(model);
    Answer answer;
    if (has_shapes() && !request_.options.partition.dry_run) {
      const std::string result = to_string(method.compile({}, arguments_for(method, true)));
      answer = {cat("compiled: ", method.signature().name, " -> ", result, '\n'), {{"result", result}}};
    }
    const Report report = model.report();
    answer.json.emplace_back("needs_libtorch", model.needs_libtorch());
    answer.json.emplace_back("report", Json::parse(report.json));
    if (request_.options.partition.dry_run) return {with_newline(report.text), answer.json};
    stage_ = Exit::Output;
    model.save(request_.output);
    answer.json.emplace_back("output", request_.output);
    answer.text += cat("wrote ", request_.output, ": ", report.compiled_ops, " operators to compile, ",
                       report.fallback_ops, " to fall back; ",
                       model.needs_libtorch() ? "needs" : "does not need", " libtorch\n");
    return answer;
  }

  Answer emit_c() {
    const Method method = choose_method(load());
    EmitOptions options = request_.library;
    options.sizes = read_sizes(request_.sizes);
    options.max_sizes = read_sizes(request_.max_sizes);
    options.arguments = arguments_for(method, false);
    Answer answer{cat("wrote ", options.name, ".h, lib", options.name, ".a, ", options.name,
                      ".weights, example.c and CMakeLists.txt in ", request_.output, '\n'),
                  {{"output", request_.output}}};
    Json::Object sizes;
    for (const Symbol& size : method.emit_c(request_.output, options)) {
      answer.text +=
          cat(size.min == size.max ? cat(size.name, " = ", size.min) : values::range_text(size), '\n');
      sizes.emplace_back(size.name, Json::Object{{"min", size.min}, {"max", size.max}});
    }
    answer.json.emplace_back("sizes", std::move(sizes));
    return answer;
  }

  Answer inspect() {
    const Model model = load();
    const Method chosen = choose_method(model);
    if (request_.shows_stablehlo) {
      const std::string text = chosen.stablehlo({}, arguments_for(chosen, true));
      return {with_newline(text), {{"stablehlo", text}}};
    }
    Answer answer{
        cat("format: ", model.format(), "\nneeds libtorch: ", model.needs_libtorch() ? "yes" : "no", '\n'),
        {{"format", to_string(model.format())}, {"needs_libtorch", model.needs_libtorch()}}};
    Json::Array methods;
    for (const Method& method : request_.method.empty() ? model.methods() : std::vector{chosen}) {
      Json::Object members = values::to_json(method.signature()).object();
      members.emplace_back("text", to_string(method.signature()));
      methods.emplace_back(std::move(members));
      answer.text += cat("method: ", method.signature(), '\n');
    }
    answer.json.emplace_back("methods", std::move(methods));
    if (has_shapes()) {
      const std::string result = to_string(chosen.compile({}, arguments_for(chosen, true)));
      answer.text += cat("result: ", result, '\n');
      answer.json.emplace_back("result", result);
    }
    const Report report = model.report();
    answer.text += '\n' + with_newline(report.text);
    answer.json.emplace_back("report", Json::parse(report.json));
    stage_ = Exit::Output;
    if (!request_.svg.empty()) formats::write_file(request_.svg, std::vector<std::string_view>{report.svg});
    return answer;
  }

  Answer bench() {
    const Clock::time_point start = Clock::now();
    const Method method = choose_method(load());
    const double loading = seconds_since(start);
    const Keywords arguments = with_all_data(arguments_for(method, true));
    const auto time_call = [&] {
      const Clock::time_point before = Clock::now();
      method.call({}, arguments);
      return seconds_since(before);
    };
    const double first = time_call();
    for (int64_t i = 0; i < request_.warmup; ++i) time_call();
    std::vector<double> times;
    for (double total = 0;
         request_.iterations > 0 ? std::ssize(times) < request_.iterations : total < 1 || times.size() < 5;)
      total += times.emplace_back(time_call());
    std::ranges::sort(times);

    Answer answer;
    for (const auto& [name, value] : arguments) answer.text += cat(name, ": ", value, '\n');
    answer.text += cat("calls: ", times.size(), '\n');
    answer.json.emplace_back("calls", times.size());
    const std::pair<const char*, double> figures[] = {{"load", loading},
                                                      {"first_call", first},
                                                      {"min", times.front()},
                                                      {"median", times[times.size() / 2]},
                                                      {"p90", times[times.size() * 9 / 10]},
                                                      {"max", times.back()}};
    for (const auto& [name, seconds] : figures) {
      answer.text += cat(name, ": ", duration_text(seconds), '\n');
      answer.json.emplace_back(cat(name, "_seconds"), seconds);
    }
    return answer;
  }

  Answer info() {
    stage_ = Exit::Runtime;
    const Client client = engine::open_client(request_.options);
    Answer answer{{},
                  {{"version", version()},
                   {"package_version", formats::kPackageVersion},
                   {"plugin", client.plugin_path()},
                   {"pjrt_api", cat(client.api_version().first, '.', client.api_version().second)},
                   {"platform", client.platform()},
                   {"platform_version", client.platform_version()}}};
    for (const auto& [name, value] : answer.json)
      answer.text += cat(name, ": ", value.is_text() ? value.text() : value.dump(), '\n');
    Json::Array devices;
    for (const DeviceInfo& device : client.devices()) {
      devices.emplace_back(Json::Object{{"id", device.id}, {"kind", device.kind}});
      answer.text += cat("device ", device.id, ": ", device.kind, '\n');
    }
    answer.json.emplace_back("devices", std::move(devices));
    return answer;
  }

  const CommandLine& request_;
  /// The status that a failure would now have; Failure while the model runs.
  Exit stage_ = Exit::Failure;
};

bool print(const std::string& text) {
  return std::fwrite(text.data(), 1, text.size(), stdout) == text.size() && std::fflush(stdout) == 0;
}

}  // namespace

const char* version() { return FERRULE_VERSION; }

Exit execute(const CommandLine& request) noexcept {
  Session session(request);
  try {
    const Answer answer = session.answer();
    // A result written to standard output must stay the only thing there.
    if (request.output == "/dev/stdout" ||
        print(request.as_json ? Json(answer.json).dump() + '\n' : answer.text))
      return Exit::Success;
    std::perror("ferrule: cannot write to standard output");
    return Exit::Output;
  } catch (...) {
    const Error error = current_error();
    std::fprintf(stderr, "ferrule: %s: %s\n", to_string(error.code()), error.what());
    const Json details = Json::Object{{"code", to_string(error.code())}, {"message", error.what()}};
    if (request.as_json) print(Json(Json::Object{{"error", details}}).dump() + '\n');
    return session.exit_for(error.code());
  }
}

}  // namespace ferrule::cli
