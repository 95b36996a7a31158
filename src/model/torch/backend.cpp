#include <algorithm>
#include <atomic>
#include <mutex>

#include "base/error.h"
#include "model/torch/runner.h"
#include "model/torch/torch.h"
#include "values/conform.h"
#include "values/signatures.h"

namespace ferrule::model {
namespace {

/// A package could say anything.
void check_convention(const formats::TorchModel& model) {
  const std::vector<aten::Method>& methods = model.program.methods;
  if (methods.size() != model.signatures.size())
    fail(Code::InvalidArgument, "the model has ", methods.size(), " methods for ", model.signatures.size(),
         " signatures");
  for (size_t i = 0; i < methods.size(); ++i) {
    const Signature& signature = model.signatures[i];
    size_t count = model.state.size();
    for (const Parameter& parameter : signature.parameters) count += values::count_leaves(parameter.spec);
    if (methods[i].body.parameters().size() != count ||
        methods[i].body.results().size() != values::count_leaves(signature.result) + model.writes.size() ||
        std::ranges::any_of(model.writes, [&](size_t position) { return position >= count; }))
      fail(Code::InvalidArgument, "the method ", signature.name, " does not fit its signature");
  }
}

bool overlap(const Tensor& a, const Tensor& b) {
  return a.data() < b.data() + b.type().bytes() && b.data() < a.data() + a.type().bytes();
}

class TorchBackend final : public Backend {
 public:
  TorchBackend(formats::TorchModel model, std::shared_ptr<const Script> script,
               aten::PartitionOptions options, ClientOptions client)
      : model_(std::move(model)),
        script_(std::move(script)),
        options_(std::move(options)),
        client_options_(std::move(client)) {
    check_convention(model_);
    // Values are immutable, so callers cannot tell a view from a copy.
    model_.surroundings.sees_aliasing = false;
    partitioned_ = std::make_shared<const aten::Partitioned>(
        partition_program(model_.program, options_, model_.surroundings));
    runs_alone_ = runs_alone(partitioned_->program);
    uses_libtorch_ = !runs_alone_ || script_;
    state_.assign(model_.state.begin(), model_.state.end());
  }

  std::vector<Signature> signatures() const override { return model_.signatures; }
  bool needs_libtorch() const override { return !runs_alone_; }

  std::vector<Value> call(size_t method, const Arguments& arguments) override {
    if (model_.writes.empty() && state_.empty()) return run(method, arguments.leaves);
    check_written_are_distinct(arguments.leaves);
    std::unique_lock lock(state_mutex_, std::defer_lock);
    if (!state_.empty()) lock.lock();
    const std::vector<const Value*> parameters = with_state(arguments);
    std::vector<Value> results = run(method, parameters);
    write_back(parameters, results);
    return results;
  }

  Specialised specialise(size_t method, const Arguments& arguments, Goal goal) override {
    Specialised specialised =
        model::specialise(partitioned_->program.methods[method].body, with_state(arguments),
                          *engine(uses_libtorch_).segments, goal);
    if (!specialised.results.empty())
      specialised.results.resize(specialised.results.size() - model_.writes.size());
    return specialised;
  }

  partition::Report report() const override {
    const Engine& current = engines_[uses_libtorch_];
    return current.is_ready ? current.segments->report() : partitioned_->report;
  }

  formats::Saved save() const override {
    const std::lock_guard lock(state_mutex_);
    aten::PartitionOptions options = options_;
    options.dry_run = false;
    formats::TorchModel model = model_;
    if (script_) model.weights = script_->weights_to_store();
    return store(model, options);
  }

 private:
  /// A way to run the program.
  struct Engine {
    std::atomic<bool> is_ready = false;
    std::shared_ptr<CompiledSegments> segments;
    std::shared_ptr<Interpreter> interpreter;
  };

  const Engine& engine(bool with_libtorch) {
    Engine& engine = engines_[with_libtorch];
    if (engine.is_ready) return engine;
    const std::lock_guard lock(engine_mutex_);
    if (engine.is_ready) return engine;
    // libtorch comes first, since the plugin shares its OpenMP threads.
    const Fallback* fallback = with_libtorch ? &load_fallback() : nullptr;
    ClientOptions client = client_options_;
    if (with_libtorch) client.ferrule_options.emplace_back("openmp", int64_t{1});
    engine.segments = std::make_shared<CompiledSegments>(
        partitioned_, Client(client),
        SegmentOptions{.has_host = with_libtorch, .most_variants = kMostVariants});
    if (script_) {
      engine.interpreter = script_->interpret(partitioned_->program, engine.segments);
    } else if (fallback) {
      engine.interpreter = fallback->interpret(partitioned_->program, model_.weights, engine.segments);
    } else {
      engine.interpreter = make_runner(partitioned_, model_.weights, engine.segments);
    }
    engine.is_ready = true;
    return engine;
  }

  static bool finds_libtorch() {
    try {
      load_fallback();
      return true;
    } catch (const Error&) {
      return false;
    }
  }

  std::vector<Value> run(size_t method, std::span<const Value* const> parameters) {
    if (!uses_libtorch_) {
      Interpreter& runner = *engine(false).interpreter;
      try {
        return runner.call(method, parameters);
      } catch (const Error& error) {
        // A segment could not be compiled after all. The attempt had no effects, so PyTorch can start over.
        if ((error.code() != Code::Unimplemented && error.code() != Code::Internal) || !finds_libtorch())
          throw;
        uses_libtorch_ = true;
      }
    }
    return engine(true).interpreter->call(method, parameters);
  }

  std::vector<const Value*> with_state(const Arguments& arguments) const {
    std::vector<const Value*> parameters(arguments.leaves.begin(), arguments.leaves.end());
    for (const Value& buffer : state_) parameters.push_back(&buffer);
    return parameters;
  }

  /// Writes reach an argument only as the call ends, so another that shares its memory would miss them.
  void check_written_are_distinct(std::span<const Value* const> leaves) const {
    for (const size_t written : model_.writes) {
      for (size_t other = 0; written < leaves.size() && other < leaves.size(); ++other) {
        if (other != written && leaves[other]->kind() == ValueType::Tensor &&
            overlap(leaves[written]->as_tensor(), leaves[other]->as_tensor()))
          fail(Code::InvalidArgument, "the model writes to its input ", written,
               ", which shares memory with input ", other, "; pass a copy of one");
      }
    }
  }

  /// Takes the last results, and copies them over the parameters that they replace.
  void write_back(std::span<const Value* const> parameters, std::vector<Value>& results) const {
    const Dims& writes = model_.writes;
    for (Value& result : results) {
      if (result.kind() != ValueType::Tensor) continue;
      const Tensor& tensor = result.as_tensor();
      if (std::ranges::any_of(writes,
                              [&](int64_t at) { return overlap(tensor, parameters[at]->as_tensor()); }))
        result = Tensor(tensor.type(), tensor.data());
    }
    const size_t count = results.size() - writes.size();
    for (size_t i = 0; i < writes.size(); ++i) {
      Tensor target = parameters[writes[i]]->as_tensor();
      const Tensor& source = results[count + i].as_tensor();
      if (source.type() != target.type())
        fail(Code::InvalidArgument, "the model writes ", values::describe(source.type()), " over ",
             values::describe(target.type()));
      std::copy_n(source.data(), source.type().bytes(), target.data());
    }
    results.resize(count);
  }

  formats::TorchModel model_;
  std::shared_ptr<const Script> script_;
  aten::PartitionOptions options_;
  ClientOptions client_options_;
  std::shared_ptr<const aten::Partitioned> partitioned_;
  bool runs_alone_ = false;
  std::atomic<bool> uses_libtorch_ = false;
  /// Without libtorch, and with it.
  Engine engines_[2];
  std::mutex engine_mutex_;
  /// It shares the memory of `model_.state`. Calls that change it take turns.
  std::vector<Value> state_;
  mutable std::mutex state_mutex_;
};

}  // namespace

aten::PartitionOptions to_aten(const PartitionOptions& options) {
  return {options.fallback_ops, options.fallback_modules, options.min_block_size,
          options.require_full_compilation, options.dry_run};
}

std::unique_ptr<Backend> make_backend(formats::TorchModel model, std::shared_ptr<const Script> script,
                                      aten::PartitionOptions options, ClientOptions client) {
  return std::make_unique<TorchBackend>(std::move(model), std::move(script), std::move(options),
                                        std::move(client));
}

}  // namespace ferrule::model
