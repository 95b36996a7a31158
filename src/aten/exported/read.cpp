// Reads the signature of an exported program: its weights, arguments, results and mutations.
#include <algorithm>
#include <map>
#include <utility>

#include "aten/exported.h"
#include "aten/exported/graph_reader.h"
#include "aten/exported/schema.h"
#include "aten/names.h"

namespace ferrule::aten {
namespace {

using namespace exported;

constexpr int64_t kSchemaVersion = 8;

void check_version(const Json& model) {
  const Json& version = model["schema_version"];
  if (version["major"].integer() == kSchemaVersion) return;
  const bool is_newer = version["major"].integer() > kSchemaVersion;
  fail(Code::Unimplemented, "the archive has schema version ", version["major"].integer(), '.',
       version["minor"].integer(), ", which is ", is_newer ? "newer" : "older", " than the version ",
       kSchemaVersion, " that this Ferrule reads; ",
       is_newer ? "update Ferrule" : "export it again with a recent PyTorch");
}

size_t count_leaves(const Pytree& tree) {
  size_t count = tree.kind == Pytree::Kind::Leaf;
  for (const Pytree& child : tree.children) count += count_leaves(child);
  return count;
}

std::optional<int64_t> bound_of(const Json* json) {
  return json && json->is_integer() ? std::optional(json->integer()) : std::nullopt;
}

class ProgramReader {
 public:
  ProgramReader(const Json& module, const Json& weights_config, const Json& constants_config)
      : module_(module), graph_(module["graph"], body_) {
    for (const auto& [config, folder] :
         {std::pair(&weights_config, "data/weights/"), {&constants_config, "data/constants/"}}) {
      if (config->is_null()) continue;
      for (const auto& [name, payload] : (*config)["config"].object())
        payloads_.emplace(name, Payload{folder, &payload});
    }
  }

  Exported read() {
    const Json::Array& specs = module_["signature"]["input_specs"].array();
    const Json::Array& inputs = module_["graph"]["inputs"].array();
    if (specs.size() != inputs.size())
      fail(Code::InvalidArgument, "the exported graph has ", inputs.size(), " inputs, but its signature ",
           specs.size());
    for (size_t i = 0; i < specs.size(); ++i) read_input(specs[i], inputs[i]);
    const Dims result_positions = read_outputs();
    define_weights();
    const Values outputs = graph_.read_body(token_count_);
    if (outputs.size() != result_positions.size())
      fail(Code::InvalidArgument, "the exported graph has ", outputs.size(), " outputs, but its signature ",
           result_positions.size());
    Values results;
    for (int64_t position : result_positions) results.push_back(outputs[position]);
    body_.set_results(std::move(results));
    exported_.program.methods.push_back({"forward", std::move(body_)});
    verify(exported_.program);
    read_trees();
    return std::move(exported_);
  }

 private:
  struct Payload {
    const char* folder;
    const Json* meta;
  };

  Exported::Leaf leaf_of(const Json& argument) const {
    Exported::Leaf leaf{.type = graph_.type_of(argument)};
    if (const std::string* name = value_name(argument)) leaf.name = *name;
    if (auto constant = constant_of(argument)) leaf.fixed = std::move(constant->first);
    const Json* meta = graph_.meta_of(argument);
    if (meta && leaf.type.kind == Type::Kind::Int) leaf.sizes = {size_of(*meta)};
    if (meta && leaf.type.kind == Type::Kind::Tensor) {
      for (const Json& size : (*meta)["sizes"].array()) leaf.sizes.push_back(size_of(size));
    }
    return leaf;
  }

  void read_input(const Json& spec, const Json& argument) {
    const auto& [kind, content] = variant_of(spec);
    if (kind == "parameter" || kind == "buffer" || kind == "tensor_constant")
      return read_weight(content[kind + "_name"].text(), argument);
    // Ops with effects keep their order without one.
    if (kind == "token") return;
    if (kind != "user_input" && kind != "constant_input") {
      fail(Code::Unimplemented, "the exported program takes ",
           kind == "custom_obj" ? "a pickled object, and Ferrule never unpickles"
                                : "an input of the unsupported kind " + kind);
    }
    Exported::Leaf leaf = leaf_of(argument);
    if (kind == "constant_input") leaf.name = content["name"].text();
    graph_.define(argument, body_.add_parameter(leaf.type));
    input_numbers_[leaf.name] = std::ssize(exported_.inputs);
    exported_.inputs.push_back(std::move(leaf));
  }

  void read_weight(const std::string& name, const Json& argument) {
    const auto payload = payloads_.find(name);
    if (payload == payloads_.end()) {
      fail(Code::InvalidArgument, "the archive does not say where the weight ", name,
           " lies; one from before PyTorch 2.9 holds pickled weights, which Ferrule never loads");
    }
    const Json& entry = *payload->second.meta;
    const Json& meta = entry["tensor_meta"];
    Type type = tensor_type(meta);
    Exported::WeightLocation storage{payload->second.folder + entry["path_name"].text(),
                                     meta["storage_offset"]["as_int"].integer()};
    storage.is_pickled = entry["use_pickle"].boolean();
    for (const Json& stride : meta["strides"].array()) storage.strides.push_back(stride["as_int"].integer());
    const auto is_negative = [](int64_t number) { return number < 0; };
    if (storage.offset < 0 || storage.strides.size() != type.dims->size() ||
        std::ranges::any_of(join(storage.strides, *type.dims), is_negative))
      fail(Code::InvalidArgument, "the weight ", name, ", ", describe(type), ", has the strides ",
           storage.strides, " and the offset ", storage.offset);
    const int64_t number =
        storage_numbers_.try_emplace(storage.file, std::ssize(storage_numbers_)).first->second;
    weight_numbers_[name] = std::ssize(weight_arguments_);
    weight_arguments_.push_back(&argument);
    exported_.program.weights.push_back({name, std::move(type), number});
    exported_.storages.push_back(std::move(storage));
  }

  /// Returns the positions among the graph's outputs of the method's results.
  Dims read_outputs() {
    Dims outputs;
    Dims mutations;
    for (const Json& spec : module_["signature"]["output_specs"].array()) {
      const auto& [kind, content] = variant_of(spec);
      const int64_t position = std::ssize(outputs) + std::ssize(mutations);
      if (kind == "token" && position == 0) {
        ++token_count_;
        continue;
      }
      if (kind == "user_output") {
        exported_.outputs.push_back(leaf_of(content["arg"]));
        outputs.push_back(position);
        continue;
      }
      if (!kind.ends_with("_mutation"))
        fail(Code::Unimplemented, "the exported program has an output of the unsupported kind ", kind);
      const bool is_weight = kind != "user_input_mutation";
      const std::string& name = content[kind.substr(0, kind.rfind('_')) + "_name"].text();
      const auto& numbers = is_weight ? weight_numbers_ : input_numbers_;
      const auto found = numbers.find(name);
      if (found == numbers.end() ||
          (!is_weight && exported_.inputs[found->second].type.kind != Type::Kind::Tensor))
        fail(Code::InvalidArgument, "the exported program changes ", name,
             ", which is no tensor that it takes");
      exported_.mutations.push_back({is_weight, found->second});
      mutations.push_back(position);
    }
    return join(std::move(outputs), mutations);
  }

  void define_weights() {
    const std::vector<Weight>& weights = exported_.program.weights;
    for (const Exported::Mutation& mutation : exported_.mutations) {
      if (!mutation.is_weight) continue;
      const Json* argument = std::exchange(weight_arguments_[mutation.index], nullptr);
      if (!argument)
        fail(Code::InvalidArgument, "the exported program changes ", weights[mutation.index].name, " twice");
      graph_.define(*argument, body_.add_parameter(weights[mutation.index].type));
    }
    for (int64_t index = 0; index < std::ssize(weights); ++index) {
      if (!weight_arguments_[index]) continue;
      const Op& op =
          body_.append({.opcode = Opcode::Weight, .attributes = {.index = index}}, {weights[index].type});
      graph_.define(*weight_arguments_[index], op.result());
    }
  }

  void read_trees() {
    const Json& signature = module_["module_call_graph"].at(0)["signature"];
    const Json* named_tuples = module_.find("treespec_namedtuple_fields");
    exported_.input_tree = parse_pytree(signature["in_spec"].text(), named_tuples);
    exported_.output_tree = parse_pytree(signature["out_spec"].text(), named_tuples);
    const std::vector<Pytree>& halves = exported_.input_tree.children;
    if (halves.size() != 2 || halves[0].kind != Pytree::Kind::Tuple || halves[1].kind != Pytree::Kind::Dict ||
        count_leaves(exported_.input_tree) != exported_.inputs.size() ||
        count_leaves(exported_.output_tree) != exported_.outputs.size()) {
      fail(Code::InvalidArgument,
           "the nesting of the exported program's arguments or results does not fit its graph");
    }
    const Json* names = signature.find("forward_arg_names");
    if (!names || names->is_null()) return;
    for (const Json& name : names->array()) exported_.argument_names.push_back(name.text());
  }

  const Json& module_;
  Region body_;
  GraphReader graph_;
  Exported exported_;
  size_t token_count_ = 0;
  std::map<std::string_view, Payload> payloads_;
  std::map<std::string, int64_t> storage_numbers_;
  std::map<std::string, int64_t> weight_numbers_;
  std::map<std::string, int64_t> input_numbers_;
  /// For each weight, the graph's input that stands for it.
  std::vector<const Json*> weight_arguments_;
};

}  // namespace

Exported read_exported(const Json& model, const Json& weights_config, const Json& constants_config) {
  check_version(model);
  Exported exported = ProgramReader(model["graph_module"], weights_config, constants_config).read();
  for (const auto& [expression, range] : model["range_constraints"].object())
    exported.ranges.push_back({expression, bound_of(range.find("min_val")), bound_of(range.find("max_val"))});
  if (const Json* guards = model.find("guards_code")) {
    for (const Json& guard : guards->array()) exported.guards.push_back(guard.text());
  }
  if (const Json* version = model.find("torch_version")) exported.torch_version = version->text();
  return exported;
}

}  // namespace ferrule::aten
