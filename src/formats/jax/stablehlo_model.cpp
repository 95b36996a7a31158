#include "formats/jax/stablehlo_model.h"

#include <algorithm>
#include <set>

#include "stablehlo/bytecode/read_bytecode.h"
#include "values/signatures.h"

namespace ferrule::formats {
namespace {

using stablehlo::Refinable;
namespace syntax = stablehlo::syntax;

/// Tokens have no place in a signature.
std::vector<Spec> specs_of(const std::vector<const syntax::Type*>& types, int depth = 0) {
  if (depth >= kDeepestValue) fail(Code::ResourceExhausted, "a tuple is nested more than ", depth, " deep");
  std::vector<Spec> specs;
  for (const syntax::Type* type : types) {
    if (type->is_aggregate()) {
      specs.push_back(Spec::tuple(specs_of(type->members, depth + 1)));
    } else if (!type->element) {
      fail(Code::Unimplemented, "the entry point takes or returns something other than arrays");
    } else if (type->element != ElementType::Token) {
      std::vector<Dimension> dims;
      for (int64_t dim : type->dims) dims.push_back({dim == syntax::kDynamic ? -1 : dim});
      specs.push_back(Spec::tensor(*type->element, std::move(dims)));
      if (type->kind == syntax::Type::Kind::UnrankedTensor) specs.back().dims.reset();
    }
  }
  return specs;
}

/// JAX calls a leaf by its path, such as "inputs['ids'][2]" or "state.mean". The leaves of `*args` all start
/// alike, so names that are missing or not distinct give way to positions.
void name_parameters(std::vector<Parameter>& parameters, const std::vector<std::string>& paths) {
  std::multiset<std::string> names;
  for (size_t i = 0; i < parameters.size(); ++i) {
    if (!parameters[i].is_keyword_only) parameters[i].name = paths[i].substr(0, paths[i].find_first_of("[."));
    names.insert(parameters[i].name);
  }
  for (size_t i = 0; i < parameters.size(); ++i) {
    std::string& name = parameters[i].name;
    const auto [first, last] = names.equal_range(name);
    if (parameters[i].is_keyword_only || (!name.empty() && std::next(first) == last)) continue;
    for (name = cat("arg", i); names.contains(name);) name += '_';
  }
}

StableHloModel with_weights(Refinable program, Signature signature, Convention convention) {
  std::vector<Tensor> weights = program.take_weights();
  return {std::move(program), std::move(weights), std::move(signature), std::move(convention)};
}

}  // namespace

bool is_stablehlo(std::string_view bytes) {
  if (stablehlo::is_bytecode(bytes)) return true;
  while (true) {
    bytes.remove_prefix(std::min(bytes.find_first_not_of(" \t\r\n"), bytes.size()));
    if (!bytes.starts_with("//")) break;
    bytes.remove_prefix(std::min(bytes.find_first_of("\r\n"), bytes.size()));
  }
  // Aliases of locations and types may come first, as in "#loc1 = ...".
  const size_t name_end = std::min(bytes.find_first_of(" =\n"), bytes.size());
  const bool is_alias = (bytes.starts_with('#') || bytes.starts_with('!')) && name_end > 1 &&
                        (bytes.substr(name_end).starts_with(" =") || bytes.substr(name_end).starts_with('='));
  constexpr std::string_view kStarts[] = {"module",    "builtin.module", "\"builtin.module\"",
                                          "func.func", "\"func.func\"",  "sdy.mesh"};
  return is_alias || std::ranges::any_of(kStarts, [&](auto start) { return bytes.starts_with(start); });
}

StableHloModel read_stablehlo(std::string_view bytes) {
  Refinable program(bytes, Refinable::Use::WithWeights);
  Signature signature{.name = "main"};
  std::vector<std::string> paths;
  int64_t leaf_count = 0;
  const std::vector<const syntax::Type*> types = program.parameter_types();
  for (size_t i = 0; i < types.size(); ++i) {
    for (Spec& spec : specs_of({types[i]})) {
      leaf_count += values::count_leaves(spec);
      signature.parameters.push_back({"", std::move(spec)});
      paths.push_back(program.parameter_names()[i]);
    }
  }
  name_parameters(signature.parameters, paths);
  std::vector<Spec> results = specs_of(program.result_types());
  signature.result = results.size() == 1 ? std::move(results[0]) : Spec::tuple(std::move(results));
  return with_weights(std::move(program), std::move(signature), {sequence(0, leaf_count)});
}

StableHloModel read_jax_export(std::string_view bytes) {
  Artifact artifact = read_artifact(bytes);
  Refinable program(artifact.program, Refinable::Use::WithWeights);
  // The leaves that were kept are the last parameters of the entry point.
  const std::vector<int64_t>& kept = artifact.convention.kept;
  const std::vector<std::string>& names = program.parameter_names();
  std::vector<std::string> paths(artifact.signature.parameters.size());
  for (size_t i = 1; i <= std::min(kept.size(), names.size()); ++i) {
    const size_t next = std::ranges::upper_bound(artifact.first_leaves, kept[kept.size() - i]) -
                        artifact.first_leaves.begin();
    if (next <= paths.size()) paths[next - 1] = names[names.size() - i];
  }
  name_parameters(artifact.signature.parameters, paths);
  return with_weights(std::move(program), std::move(artifact.signature), std::move(artifact.convention));
}

Saved store(const StableHloModel& model, const std::vector<Tensor>& arrays) {
  Saved saved{.kind = "stablehlo", .blobs = {Bytes::of(model.program.text())}};
  Json::Array weights;
  for (const Tensor& weight : arrays) {
    weights.emplace_back(Json::Object{{"dtype", std::string(dtype_name(weight.type().element))},
                                      {"shape", Json::array_of(weight.type().dims)},
                                      {"blob", saved.blobs.size()}});
    saved.blobs.push_back(Bytes::of(weight));
  }
  saved.program = Json::Object{{"text", 0},
                               {"weights", std::move(weights)},
                               {"kept", Json::array_of(model.convention.kept)},
                               {"platforms", Json::array_of(model.convention.platforms)},
                               {"any_platform", model.convention.allows_any_platform}};
  return saved;
}

StableHloModel restore_stablehlo(const Saved& saved, std::vector<Signature> signatures) {
  if (signatures.size() != 1) fail(Code::DataLoss, "the package is damaged: expected one method");
  const auto blob = [&](const Json& position) -> const Bytes& {
    if (position.integer() < 0 || position.integer() >= std::ssize(saved.blobs)) {
      fail(Code::DataLoss, "the package is damaged: it has no blob ", position.integer());
    }
    return saved.blobs[position.integer()];
  };
  StableHloModel model{
      .program = stablehlo::Refinable::restore(std::string(blob(saved.program["text"]).view)),
      .signature = std::move(signatures[0]),
      .convention = {saved.program["kept"].integers(), {}, saved.program["any_platform"].boolean()}};
  for (const Json& name : saved.program["platforms"].array())
    model.convention.platforms.push_back(name.text());
  for (const Json& weight : saved.program["weights"].array()) {
    const Type type{values::element_from_json(weight["dtype"]), weight["shape"].integers()};
    if (std::ranges::any_of(type.dims, [](int64_t dim) { return dim < 0; })) {
      fail(Code::DataLoss, "the package is damaged: a weight has the type ", type);
    }
    model.weights.push_back(blob(weight["blob"]).as_tensor(type));
  }
  return model;
}

}  // namespace ferrule::formats
