// Lets python/ferrule/torch/_arguments.py check a call of an exported program as that of a .pt2 file is
// checked.
#include "base/error.h"
#include "bindings/c_api.h"
#include "formats/pt2/guards.h"
#include "values/binder.h"
#include "values/conform.h"
#include "values/signatures.h"

/// `request` is {"expected": a signature with a parameter for each leaf, "paths": those of the leaves,
/// "guards", "given": a signature that fixes the arguments' shapes and values}.
extern "C" FERRULE_API int32_t ferrule_check_arguments(const char* request) noexcept {
  using namespace ferrule;
  return bindings::guarded([&] {
    const auto texts_of = [](const Json& array) {
      std::vector<std::string> texts;
      for (const Json& item : array.array()) texts.push_back(item.text());
      return texts;
    };
    const Json json = Json::parse(request);
    Signature expected = values::signature_from_json(json["expected"]);
    std::vector<formats::GuardedArgument> leaves;
    for (const Parameter& parameter : expected.parameters)
      leaves.push_back({texts_of(json["paths"].at(leaves.size())), parameter.spec});
    formats::add_guards(texts_of(json["guards"]), leaves, expected);

    const std::vector<Value> given = values::signature_from_json(json["given"]).placeholders();
    values::Binder(expected).bind(given, {});
    // The program gets the arguments as they are, so a number cannot stand for a tensor.
    for (size_t i = 0; i < given.size(); ++i) {
      const auto& [name, spec, default_value, is_keyword_only] = expected.parameters[i];
      if (spec.element && !given[i].is_placeholder())
        values::mismatch({name}, to_string(spec), values::describe(given[i]));
    }
  });
}
