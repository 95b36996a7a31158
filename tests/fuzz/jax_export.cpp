// The reader of jax.export artifacts, up to a back end that is ready to be called.
#include "model/jax/jax.h"
#include "target.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace ferrule;
  return feed(data, size, [](std::string_view input) {
    model::is_stablehlo(input);
    model::is_jax_export(input);
    try {
      model::load_jax_export({input}, {})->save();
    } catch (const Error& error) {
      if (error.code() != Code::DataLoss) throw;
    }
  });
}
