// The back end for PyTorch's models.
#include "engine/backend.h"

#include <algorithm>
#include <ranges>
#include <set>

#include "aten/policy/aliases.h"
#include "base/error.h"
#include "engine/stacks.h"
#include "engine/torch/exported_method.h"
#include "engine/torch/fallback.h"
#include "engine/torch/walk.h"
#include "engine/torch/whole_method.h"
#include "values/conform.h"
#include "values/signatures.h"

namespace ferrule::engine {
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

aten::PartitionOptions to_aten(const PartitionOptions& options) {
  return {options.fallback_ops, options.fallback_modules, options.min_block_size,
          options.require_full_compilation, options.dry_run};
}

bool writes_weights(const aten::Program& program) {
  const aten::Aliases aliases = analyse([&] { return aten::Aliases(program); });
  return std::ranges::any_of(program.methods, [&](const aten::Method& method) {
    return std::ranges::any_of(method.body.ops(), [&](const aten::Op& op) {
      return op.opcode == aten::Opcode::Weight && aliases.about(method.body, op.result()).has_written_tensors;
    });
  });
}

using Updates = decltype(SegmentOptions::updates);

/// The writes that a segment may make itself. Nothing may fail after it, or read what it has overwritten.
/// `unseen` gains the parameters among them whose new values nothing else uses.
Updates find_updates(const std::vector<aten::Method>& methods, const Dims& writes, Dims& unseen) {
  const aten::Region& body = methods[0].body;
  const auto ops = body.ops() | std::views::reverse;
  const auto last = std::ranges::find(ops, aten::Opcode::Segment, &aten::Op::opcode);
  if (methods.size() > 1 || last == ops.end()) return {};
  std::vector<int> uses(body.value_count());
  for (const aten::Op& op : ops) {
    for (const aten::Value operand : op.operands) ++uses[operand];
  }
  for (const aten::Value result : body.results()) ++uses[result];
  Updates updates;
  std::set<aten::Value> taken;
  for (size_t i = 0; i < writes.size(); ++i) {
    const aten::Value written = body.results()[body.results().size() - writes.size() + i];
    const auto argument = std::ranges::find(last->operands, body.parameters()[writes[i]]);
    const auto result = std::ranges::find(last->results, written);
    if (argument == last->operands.end() || result == last->results.end() || uses[*argument] > 1 ||
        !taken.insert(written).second)
      continue;
    updates[last->attributes.index].emplace_back(argument - last->operands.begin(),
                                                 result - last->results.begin());
    if (uses[written] == 1) unseen.push_back(writes[i]);
  }
  return updates;
}

bool finds_libtorch() {
  try {
    load_fallback();
    return true;
  } catch (const Error&) {
    return false;
  }
}

class TorchBackend final : public Backend {
 public:
  /// `script` is null unless it holds the weights.
  TorchBackend(formats::TorchModel model, std::unique_ptr<const ScriptModule> script,
               aten::PartitionOptions partition, const LoadOptions& options)
      : model_(std::move(model)),
        script_(std::move(script)),
        options_(std::move(partition)),
        is_on_gpu_(!options.device.empty() && options.device != "cpu") {
    check_convention(model_);
    // Values are immutable, so callers cannot tell a view from a copy.
    model_.surroundings.sees_aliasing = false;
    aten::Partitioned partitioned = partition_safely(model_.program, options_, model_.surroundings);
    runs_alone_ = runs_alone(partitioned.program);
    Updates updates;
    has_hidden_state_ = !runs_alone_ && (script_ || writes_weights(model_.program));
    if (runs_alone_ && !script_ && !model_.writes.empty())
      updates = find_updates(partitioned.program.methods, model_.writes, unseen_writes_);
    segments_ = std::make_shared<CompiledSegments>(
        std::move(partitioned),
        SegmentOptions{.client = client_options(options, uses_libtorch()),
                       .own_weights = script_ ? script_->weights()
                                              : OwnWeights(model_.weights.begin(), model_.weights.end()),
                       .shares_weights = script_ != nullptr,
                       .updates = std::move(updates),
                       .requires_full_compilation = options_.require_full_compilation});
    model_.weights.clear();
    for (const aten::Method& method : segments_->program().methods)
      walks_.emplace_back(method.body, *segments_);
  }

  std::vector<Signature> signatures() const override { return model_.signatures; }
  bool needs_libtorch() const override { return !runs_alone_; }
  partition::Report report() const override { return segments_->report(); }

  std::span<const Tensor> initial_state() const override { return model_.state; }
  bool has_hidden_state() const override { return has_hidden_state_; }

  std::vector<Value> call(size_t method, ArgumentLeaves arguments, State& state) override {
    if (model_.writes.empty() && model_.state.empty()) return run(method, arguments, nullptr);
    check_written_are_distinct(arguments);
    std::optional<State::Turn> turn;
    std::vector<const Value*> parameters(arguments.begin(), arguments.end());
    if (!model_.state.empty()) {
      for (const Value& buffer : turn.emplace(state).buffers()) parameters.push_back(&buffer);
    }
    std::vector<Value> results = run(method, parameters, turn ? &*turn : nullptr);
    write_back(parameters, results);
    if (turn) turn->is_half_written() = false;
    return results;
  }

  SpecialisedMethod specialise(size_t method, ArgumentLeaves arguments, bool compiles) override {
    SpecialisedMethod specialised = walks_[method].specialise(with_initial_state(arguments), compiles);
    if (!specialised.results.empty())
      specialised.results.resize(specialised.results.size() - model_.writes.size());
    return specialised;
  }

  WholeMethod whole(size_t method, ArgumentLeaves arguments, bool sizes_vary) override {
    return whole_method(*segments_, method, with_initial_state(arguments), model_.writes, sizes_vary);
  }

  Tensor weight(size_t index) const override { return segments_->own_weight(index).value().memory; }

  formats::Saved save(const State& state) const override {
    aten::PartitionOptions options = options_;
    options.dry_run = false;
    formats::TorchModel model = model_;
    if (script_) script_->require_storable();
    model.state = state.contents();
    model.weights = own_weights();
    return store(model, options);
  }

 private:
  bool uses_libtorch() const { return !runs_alone_ || script_; }

  std::vector<const Value*> with_initial_state(ArgumentLeaves arguments) const {
    std::vector<const Value*> parameters(arguments.begin(), arguments.end());
    for (const Value& buffer : initial_state_) parameters.push_back(&buffer);
    return parameters;
  }

  std::vector<aten::Strided> own_weights() const {
    const OwnWeights scripts = script_ ? script_->weights() : OwnWeights();
    std::vector<aten::Strided> weights;
    for (size_t i = 0; i < model_.program.weights.size(); ++i)
      weights.push_back((script_ ? scripts[i] : segments_->own_weight(i)).value());
    return weights;
  }

  std::vector<Value> run(size_t method, ArgumentLeaves parameters, const State::Turn* turn) {
    if (!uses_libtorch()) {
      try {
        std::optional<Residents::Loan> loan;
        if (turn && is_on_gpu_)
          loan.emplace(segments_->residents(), may_stay_on_gpu(*turn, parameters.size()));
        return walks_[method].run(parameters, turn ? &turn->is_half_written() : nullptr);
      } catch (const Refusal& refusal) {
        // A segment could not be compiled after all. The attempt had no effects, so PyTorch can start over.
        if (refusal.code() == Code::InvalidArgument || options_.require_full_compilation || !finds_libtorch())
          throw;
        for (Resident& resident : turn ? turn->residents() : std::span<Resident>()) resident.bring_home();
      }
    }
    return on_stack(kOperatorStackBytes, [&] { return host().call(method, parameters); });
  }

  /// The state comes last among the parameters.
  std::vector<Resident*> may_stay_on_gpu(const State::Turn& turn, size_t parameter_count) const {
    const int64_t first = static_cast<int64_t>(parameter_count - turn.residents().size());
    std::vector<Resident*> residents;
    for (const int64_t position : unseen_writes_) {
      if (position >= first) residents.push_back(&turn.residents()[position - first]);
    }
    return residents;
  }

  Host& host() {
    if (has_host_) return *host_;
    const std::lock_guard turn(host_mutex_);
    if (has_host_) return *host_;
    host_ = on_stack(kCompilerStackBytes, [&] {
      return script_ ? script_->interpret(segments_) : load_fallback().interpret(segments_, own_weights());
    });
    has_host_ = true;
    return *host_;
  }

  /// Writes may reach an argument only as the call ends, so another that shares its memory would miss them.
  void check_written_are_distinct(ArgumentLeaves leaves) const {
    for (const size_t written : model_.writes) {
      for (size_t other = 0; written < leaves.size() && other < leaves.size(); ++other) {
        if (other != written && leaves[other]->kind() == ValueType::Tensor &&
            overlap(leaves[written]->as_tensor(), leaves[other]->as_tensor()))
          fail(Code::InvalidArgument, "the model writes to its input ", written,
               ", which shares memory with input ", other, "; pass a copy of one");
      }
    }
  }

  /// Takes the last results, and copies them over the parameters that they replace, unless they are there.
  void write_back(ArgumentLeaves parameters, std::vector<Value>& results) const {
    const Dims& writes = model_.writes;
    const size_t count = results.size() - writes.size();
    const auto is_in_place = [&](size_t i) {
      return i >= count && results[i].as_tensor().data() == parameters[writes[i - count]]->as_tensor().data();
    };
    for (size_t i = 0; i < results.size(); ++i) {
      if (results[i].kind() != ValueType::Tensor || is_in_place(i)) continue;
      const Tensor& tensor = results[i].as_tensor();
      if (std::ranges::any_of(writes,
                              [&](int64_t at) { return overlap(tensor, parameters[at]->as_tensor()); }))
        results[i] = Tensor(tensor.type(), tensor.data());
    }
    const ForkDelay whole_state;
    for (size_t i = 0; i < writes.size(); ++i) {
      const Tensor& target = parameters[writes[i]]->as_tensor();
      const Tensor& source = results[count + i].as_tensor();
      if (source.type() != target.type())
        fail(Code::InvalidArgument, "the model writes ", values::describe(source.type()), " over ",
             values::describe(target.type()));
      if (!is_in_place(count + i)) std::copy_n(source.data(), source.type().bytes(), Tensor(target).data());
    }
    results.resize(count);
  }

  /// Without its weights, which `segments_` holds. Its state stays as it was loaded.
  formats::TorchModel model_;
  const std::vector<Value> initial_state_{model_.state.begin(), model_.state.end()};
  const std::unique_ptr<const ScriptModule> script_;
  const aten::PartitionOptions options_;
  const bool is_on_gpu_;
  Dims unseen_writes_;
  bool has_hidden_state_ = false;
  bool runs_alone_ = false;
  std::shared_ptr<CompiledSegments> segments_;
  /// One for each method.
  std::vector<MethodWalk> walks_;
  TurnMutex host_mutex_;
  std::atomic<bool> has_host_ = false;
  std::shared_ptr<Host> host_;
};

}  // namespace

std::unique_ptr<Backend> make_backend(formats::ExportedModel file, const LoadOptions& options) {
  formats::TorchModel model{.program = {.weights = file.exported.program.weights},
                            .signatures = {std::move(file.signature)},
                            .weights = std::move(file.weights)};
  model.program.methods.push_back({"forward", method_of(file.exported, model)});
  return std::make_unique<TorchBackend>(std::move(model), nullptr, to_aten(options.partition), options);
}

std::unique_ptr<Backend> make_backend(formats::StoredTorchModel stored, const LoadOptions& options) {
  PartitionOptions given = options.partition;
  // These two only ask about a partition, and so apply to the stored one too.
  given.dry_run = given.require_full_compilation = false;
  if (given != PartitionOptions()) stored.options = to_aten(given);
  stored.options.dry_run = options.partition.dry_run;
  stored.options.require_full_compilation |= options.partition.require_full_compilation;
  return std::make_unique<TorchBackend>(std::move(stored.model), nullptr, std::move(stored.options), options);
}

std::unique_ptr<Backend> make_backend(const formats::ScriptArchive& archive, const LoadOptions& options) {
  std::unique_ptr<const ScriptModule> script = load_fallback().load_script(archive.bytes.view);
  formats::TorchModel model{script->program(), script->surroundings(), script->signatures()};
  return std::make_unique<TorchBackend>(std::move(model), std::move(script), to_aten(options.partition),
                                        options);
}

}  // namespace ferrule::engine
