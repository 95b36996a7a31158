// A signature and arguments in JSON, as the command reads them, and their checking.
// Seeds: tests/fuzz/seeds/values
#include "cli/json_values.h"
#include "files.h"
#include "values/binder.h"
#include "values/signatures.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace ferrule;
  return feed_file(data, size, [](const formats::Bytes& file) {
    const Json json = Json::parse(file.view);
    const values::Binder binder(values::signature_from_json(json.at(0)));
    std::vector<Value> arguments;
    for (const Parameter& parameter : binder.signature().parameters) {
      arguments.push_back(cli::value_from_json(json.at(arguments.size() + 1), parameter.spec,
                                               {parameter.name},
                                               [](const std::string&, const Spec&) { return Tensor(); }));
      cli::value_to_json(arguments.back());
    }
    binder.require_data(binder.bind(arguments, {}));
  });
}
