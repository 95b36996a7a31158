// The reader of jax.export artifacts, and what a package stores of them.
#include "formats/jax/stablehlo_model.h"
#include "target.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace ferrule;
  return feed(data, size, [](std::string_view input) {
    formats::is_stablehlo(input);
    formats::is_jax_export(input);
    try {
      const formats::StableHloModel model = formats::read_jax_export(input);
      store(model, model.weights);
    } catch (const Error& error) {
      if (error.code() != Code::DataLoss) throw;
    }
  });
}
