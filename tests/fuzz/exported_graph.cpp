// The reader of a .pt2 archive's JSON. The input is an array of the model, its weights' configuration and its
// constants'.
// Seeds: tests/aten/exported
#include "aten/exported.h"
#include "aten/exported/quantised.h"
#include "aten/partition.h"
#include "formats/pt2/signature.h"
#include "target.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace ferrule;
  return feed(data, size, [](std::string_view input) {
    const Json files = Json::parse(input);
    aten::Exported exported = aten::read_exported(files.at(0), files.at(1), files.at(2));
    to_string(formats::signature_of(exported));
    std::vector<aten::WeightContents> contents;
    for (const aten::WeightUse use : aten::prepare_weights(exported)) {
      const bool has_axes = !exported.storages[contents.size()].strides.empty();
      contents.push_back(
          {use == aten::WeightUse::ZeroPoint, use == aten::WeightUse::Dequantised && has_axes});
    }
    aten::adapt_to_weights(exported, contents);
    aten::partition_program(exported.program, {});
  });
}
