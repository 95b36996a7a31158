#include "model/jax/runner.h"

#include <algorithm>
#include <atomic>
#include <mutex>

#include "client/state.h"
#include "partition/report.h"

namespace ferrule::model {
namespace {

/// Appends the path of each leaf, such as `inputs["ids"][2]`.
void name_leaves(const Spec& spec, const std::string& path, std::vector<std::string>& names) {
  if (spec.constant) return;
  if (!spec.items) return names.push_back(path);
  for (size_t i = 0; i < spec.items->size(); ++i) {
    name_leaves((*spec.items)[i],
                cat(path, '[', i < spec.keys.size() ? to_string(spec.keys[i]) : cat(i), ']'), names);
  }
}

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

/// The program for one list of argument types.
struct Variant {
  std::vector<Type> types;
  /// The leaves that hold sizes, with the values that it is for.
  std::vector<std::pair<size_t, Tensor>> sizes;
  std::vector<Type> results;
  Executable executable;
  std::vector<const Buffer*> weights;

  bool serves(std::span<const Value* const> leaves) const {
    const auto type_of = [](const Value* leaf) -> const Type& { return leaf->tensor_type(); };
    return std::ranges::equal(types, leaves, {}, {}, type_of) &&
           std::ranges::all_of(sizes, [&](const auto& size) {
             return !leaves[size.first]->is_placeholder() && leaves[size.first]->as_tensor() == size.second;
           });
  }
};

class Runner final : public Backend {
 public:
  Runner(formats::StableHloModel model, ClientOptions client)
      : model_(std::move(model)), client_options_(std::move(client)), weight_buffers_(model_.weights.size()) {
    for (const Parameter& parameter : model_.signature.parameters) {
      name_leaves(parameter.spec, parameter.name, leaf_names_);
    }
    std::vector<std::string> results;
    name_leaves(model_.signature.result, "", results);
    const auto is_leaf = [&](int64_t position) {
      return position >= 0 && position < std::ssize(leaf_names_);
    };
    if (!std::ranges::all_of(kept(), is_leaf) ||
        count_arrays(model_.program.parameter_types()) != kept().size() + takes_platform() ||
        count_arrays(model_.program.result_types()) != results.size()) {
      fail(Code::DataLoss, "the model is damaged: its program does not match its signature");
    }
  }

  std::vector<Signature> signatures() const override { return {model_.signature}; }

  std::vector<Value> call(size_t /*method*/, const Arguments& arguments) override {
    const std::shared_ptr<const Variant> variant = variant_for(arguments.leaves);
    std::vector<Buffer> inputs;
    inputs.reserve(kept().size());
    std::vector<const Buffer*> buffers;
    buffers.reserve(kept().size() + variant->weights.size());
    for (int64_t position : kept()) {
      buffers.push_back(&inputs.emplace_back(client_->upload(arguments.leaves[position]->as_tensor())));
    }
    buffers.insert(buffers.end(), variant->weights.begin(), variant->weights.end());
    std::vector<Tensor> results = variant->executable.run(buffers);
    calls_.fetch_add(1, std::memory_order_relaxed);
    return {std::make_move_iterator(results.begin()), std::make_move_iterator(results.end())};
  }

  Specialised specialise(size_t /*method*/, const Arguments& arguments, Goal goal) override {
    Specialised specialised;
    std::vector<Type> results;
    if (goal == Goal::Compile) {
      results = variant_for(arguments.leaves)->results;
    } else {
      const std::lock_guard lock(compile_mutex_);
      stablehlo::Refined refined = refine(arguments.leaves);
      specialised.stablehlo = std::move(refined.text);
      results = std::move(refined.results);
    }
    for (Type& type : results) specialised.results.push_back(Value::placeholder(std::move(type)));
    return specialised;
  }

  partition::Report report() const override {
    partition::Report report{{{.is_compiled = true,
                               .index = 0,
                               .region = model_.signature.name,
                               .variants = compilations_,
                               .compiled_calls = calls_}}};
    list_ops(model_.program.program().module.regions[0], report.segments[0].ops);
    return report;
  }

  formats::Saved save() const override { return store(model_); }

 private:
  const std::vector<int64_t>& kept() const { return model_.convention.kept; }
  bool takes_platform() const { return model_.convention.platforms.size() > 1; }

  /// A warm call only looks through the cache, and so never waits for another thread's compilation.
  std::shared_ptr<const Variant> variant_for(std::span<const Value* const> leaves) {
    if (auto cached = find_variant(leaves)) return cached;
    const std::lock_guard compiling(compile_mutex_);
    if (auto cached = find_variant(leaves)) return cached;
    std::shared_ptr<const Variant> variant = compile(leaves);
    std::shared_ptr<const Variant> dropped;
    const std::lock_guard lock(cache_mutex_);
    variants_.insert(variants_.begin(), variant);
    if (variants_.size() > kMostVariants) {
      dropped = std::move(variants_.back());
      variants_.pop_back();
    }
    return variant;
  }

  std::shared_ptr<const Variant> find_variant(std::span<const Value* const> leaves) {
    const std::lock_guard lock(cache_mutex_);
    const auto found =
        std::ranges::find_if(variants_, [&](const auto& variant) { return variant->serves(leaves); });
    if (found == variants_.end()) return nullptr;
    std::rotate(variants_.begin(), found, found + 1);
    return variants_.front();
  }

  // The functions below need `compile_mutex_`.

  const Client& client() {
    if (!client_) client_ = Client(client_options_);
    return *client_;
  }

  /// The position of the platform, among those of the export, whose code is run.
  int64_t choose_platform() {
    const std::vector<std::string>& exported = model_.convention.platforms;
    if (exported.empty()) return 0;
    const std::string actual = client_options_.plugin.empty() ? "ferrule" : client().platform();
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

  /// In the result, `fixed` has positions of leaves.
  stablehlo::Refined refine(std::span<const Value* const> leaves) {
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
    for (int64_t position : kept()) {
      const Value& leaf = *leaves[position];
      arguments.push_back({leaf.tensor_type(), leaf.is_placeholder() ? nullptr : &leaf.as_tensor()});
    }
    const auto leaf_of = [&](size_t argument) { return kept()[argument - takes_platform()]; };
    try {
      stablehlo::Refined refined = model_.program.refine(arguments, model_.weights);
      for (size_t& position : refined.fixed) position = leaf_of(position);
      return refined;
    } catch (const stablehlo::NeedsValue& need) {
      client::fail_without_data(
          cat(leaf_names_[leaf_of(need.position)], " is a placeholder, but ", need.what()));
    }
  }

  std::shared_ptr<const Variant> compile(std::span<const Value* const> leaves) {
    stablehlo::Refined refined = refine(leaves);
    auto variant = std::make_shared<Variant>();
    for (const Value* leaf : leaves) variant->types.push_back(leaf->tensor_type());
    for (size_t position : refined.fixed) {
      const Tensor& size = leaves[position]->as_tensor();
      variant->sizes.emplace_back(position, Tensor(size.type(), size.data()));
    }
    variant->results = std::move(refined.results);
    variant->executable = client().compile(refined.text);
    for (size_t position : refined.weights) {
      Buffer& buffer = weight_buffers_[position];
      if (!buffer.has_data()) buffer = client().upload(model_.weights[position]);
      variant->weights.push_back(&buffer);
    }
    ++compilations_;
    return variant;
  }

  const formats::StableHloModel model_;
  const ClientOptions client_options_;
  std::vector<std::string> leaf_names_;
  std::atomic<int64_t> compilations_ = 0;
  std::atomic<int64_t> calls_ = 0;

  std::mutex compile_mutex_;
  /// Set before the first variant is cached, and then never again; so is each buffer that a variant uses.
  std::optional<Client> client_;
  std::vector<Buffer> weight_buffers_;

  std::mutex cache_mutex_;
  /// The most recently used comes first.
  std::vector<std::shared_ptr<const Variant>> variants_;
};

}  // namespace

std::unique_ptr<Backend> make_runner(formats::StableHloModel model, ClientOptions client) {
  return std::make_unique<Runner>(std::move(model), std::move(client));
}

}  // namespace ferrule::model
