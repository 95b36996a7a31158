// The back end for a StableHLO program, which is one segment.
#include <algorithm>

#include "client/state.h"
#include "engine/backend.h"
#include "engine/segment_data.h"
#include "engine/stacks.h"
#include "engine/variant_cache.h"
#include "values/signatures.h"

namespace ferrule::engine {
namespace {

size_t count_arrays(const std::vector<const stablehlo::syntax::Type*>& types) {
  size_t count = 0;
  for (const stablehlo::syntax::Type* type : types) {
    count += type->is_aggregate() ? count_arrays(type->members) : type->element != ElementType::Token;
  }
  return count;
}

void list_ops(const stablehlo::syntax::Region& region, std::vector<partition::Report::Op>& ops) {
  for (const stablehlo::syntax::Op& op : region.ops) {
    if (op.name != "func" && op.name != "return") {
      ops.push_back({std::string(op.name), op.location ? *op.location : "", "", !op.operands.empty()});
    }
    for (const stablehlo::syntax::Region& inner : op.regions) list_ops(inner, ops);
  }
}

/// JAX stores the constraints that a user states only in the messages of its assertions.
void list_constraints(const stablehlo::syntax::Region& region, std::vector<std::string>& constraints) {
  constexpr std::string_view kBefore = ". Expected '";
  constexpr std::pair<std::string_view, const char*> kEndings[] = {{"' to be greater or equal to 0", " >= 0"},
                                                                   {"' to be equal to 0", " == 0"}};
  for (const stablehlo::syntax::Op& op : region.ops) {
    for (const stablehlo::syntax::Region& inner : op.regions) list_constraints(inner, constraints);
    const stablehlo::syntax::Attribute* message = op.find("error_message");
    const size_t start = message ? message->text.find(kBefore) : std::string_view::npos;
    if (start == std::string_view::npos) continue;
    const std::string_view rest = message->text.substr(start + kBefore.size());
    const std::string_view difference = rest.substr(0, rest.find('\''));
    for (const auto& [ending, comparison] : kEndings) {
      if (rest.substr(difference.size()).starts_with(ending))
        constraints.push_back(cat(difference, comparison));
    }
  }
}

const Tensor& tensor_in(const aten::Datum& datum) { return std::get<aten::Strided>(datum.value).memory; }

/// Leaves their types.
std::vector<Tensor> take_weights(formats::StableHloModel& model) {
  std::vector<Tensor> weights = model.weights;
  for (Tensor& weight : model.weights) weight = without_data(weight.type());
  return weights;
}

class StableHloBackend final : public Backend {
 public:
  StableHloBackend(formats::StableHloModel model, const LoadOptions& options)
      : model_(std::move(model)),
        has_own_plugin_(options.plugin.empty()),
        accelerator_(client_options(options), take_weights(model_)),
        variants_(accelerator_, [this](SegmentArguments arguments) { return refine(arguments); }) {
    for (const Parameter& parameter : model_.signature.parameters)
      values::append_leaves(parameter.spec, parameter.name, leaves_);
    const auto is_leaf = [&](int64_t position) { return position >= 0 && position < std::ssize(leaves_); };
    if (!std::ranges::all_of(kept(), is_leaf) ||
        count_arrays(model_.program.parameter_types()) != kept().size() + takes_platform() ||
        count_arrays(model_.program.result_types()) != values::count_leaves(model_.signature.result)) {
      fail(Code::DataLoss, "the model is damaged: its program does not match its signature");
    }
  }

  std::vector<Signature> signatures() const override { return {model_.signature}; }

  std::vector<Value> call(size_t /*method*/, ArgumentLeaves arguments, State& /*state*/) override {
    std::vector<aten::Datum> data = variants_.run(kept_data(arguments));
    std::vector<Value> results;
    results.reserve(data.size());
    for (aten::Datum& datum : data)
      results.emplace_back(std::move(std::get<aten::Strided>(datum.value).memory));
    return results;
  }

  SpecialisedMethod specialise(size_t /*method*/, ArgumentLeaves arguments, bool compiles) override {
    Specialisation specialisation = variants_.specialise(kept_data(arguments), compiles);
    SpecialisedMethod method{std::move(specialisation.stablehlo)};
    for (Type& type : specialisation.result_types)
      method.results.push_back(Value::placeholder(std::move(type)));
    return method;
  }

  WholeMethod whole(size_t /*method*/, ArgumentLeaves arguments, bool sizes_vary) override {
    WholeMethod method{refine(kept_data(arguments), sizes_vary)};
    for (size_t i = 0; i < kept().size(); ++i) method.program.parameters[i].index = kept()[i];
    method.program.leaves_read = pick(kept(), method.program.leaves_read);
    for (size_t i = 0; i < method.program.results.size(); ++i) method.result_places.emplace_back(i, "");
    return method;
  }

  std::vector<std::string> own_constraints() const override {
    std::vector<std::string> constraints;
    list_constraints(model_.program.program().module.regions[0], constraints);
    return constraints;
  }

  Tensor weight(size_t index) const override { return accelerator_.weights().original(index); }

  partition::Report report() const override {
    partition::Report report{{{.is_compiled = true, .index = 0, .region = model_.signature.name}}};
    variants_.describe(report.segments[0]);
    list_ops(model_.program.program().module.regions[0], report.segments[0].ops);
    return report;
  }

  formats::Saved save(const State& /*state*/) const override {
    std::vector<Tensor> weights;
    for (size_t i = 0; i < model_.weights.size(); ++i) weights.push_back(weight(i));
    return store(model_, weights);
  }

 private:
  const std::vector<int64_t>& kept() const { return model_.convention.kept; }
  bool takes_platform() const { return model_.convention.platforms.size() > 1; }

  /// Arrays here are all row-major, so they need no order.
  std::vector<aten::Datum> kept_data(ArgumentLeaves leaves) const {
    std::vector<aten::Datum> data;
    data.reserve(kept().size());
    for (int64_t position : kept()) data.push_back({aten::Strided{tensor_of(*leaves[position])}});
    return data;
  }

  /// The position of the platform, among those of the export, whose code is run.
  int64_t choose_platform() {
    const std::vector<std::string>& exported = model_.convention.platforms;
    if (exported.empty()) return 0;
    const std::string actual = has_own_plugin_ ? "ferrule" : accelerator_.client().platform();
    // JAX lowers for Ferrule's platforms with its rules for the CPU, so each runs the others' programs.
    const bool is_like_cpu = actual == "cpu" || actual.starts_with("ferrule");
    std::vector<std::string> names{actual};
    if (is_like_cpu) names.insert(names.end(), {"cpu", "ferrule", "ferrule_gpu"});
    for (const std::string& name : names) {
      const auto found = std::ranges::find(exported, name);
      if (found != exported.end()) return found - exported.begin();
    }
    if (model_.convention.allows_any_platform) return 0;
    fail(Code::FailedPrecondition, model_.signature.name, " was exported for the platforms ", exported,
         ", but is run on ", actual, "; export it with platforms=[\"", is_like_cpu ? "cpu" : actual, "\"]");
  }

  Specialisation refine(SegmentArguments data, bool keeps_arithmetic = false) {
    const int64_t platform = choose_platform();
    std::vector<stablehlo::Argument> arguments;
    Tensor index;
    if (takes_platform()) {
      index = Tensor(Type{model_.program.parameter_types()[0]->element == ElementType::I64 ? ElementType::I64
                                                                                           : ElementType::I32,
                          {}});
      index.set_bits(0, platform);
      arguments.push_back({index.type(), &index, true});
    }
    for (const aten::Datum& datum : data) {
      const Tensor& tensor = tensor_in(datum);
      arguments.push_back({tensor.type(), has_data(tensor) ? &tensor : nullptr});
    }
    try {
      const stablehlo::Weights weights{model_.weights, [&](size_t i) { return weight(i); }};
      return specialisation_of(
          analyse([&] { return model_.program.refine(arguments, weights, keeps_arithmetic); }));
    } catch (const stablehlo::NeedsValue& need) {
      client::fail_without_data(cat(leaves_[kept()[need.position - takes_platform()]].path,
                                    " is a placeholder, but ", need.what()));
    }
  }

  Specialisation specialisation_of(stablehlo::Refined refined) const {
    Specialisation specialisation{std::move(refined.text)};
    for (int64_t i = 0; i < std::ssize(kept()); ++i) specialisation.parameters.push_back({false, i});
    for (const size_t weight : refined.weights)
      specialisation.parameters.push_back({true, static_cast<int64_t>(weight)});
    specialisation.results.resize(refined.results.size(), {aten::Conversion::Result::Kind::Tensor});
    specialisation.result_types = std::move(refined.results);
    specialisation.size_steps = std::move(refined.size_steps);
    for (const size_t position : refined.fixed)
      specialisation.leaves_read.push_back(position - takes_platform());
    return specialisation;
  }

  /// Its weights have no data, which `accelerator_` holds.
  formats::StableHloModel model_;
  const bool has_own_plugin_;
  std::vector<values::Leaf> leaves_;
  Accelerator accelerator_;
  VariantCache variants_;
};

}  // namespace

std::unique_ptr<Backend> make_backend(formats::StableHloModel model, const LoadOptions& options) {
  return std::make_unique<StableHloBackend>(std::move(model), options);
}

}  // namespace ferrule::engine
