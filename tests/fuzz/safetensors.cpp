// The reader of .safetensors files.
// Seeds: tests/fuzz/seeds/safetensors
#include "cli/safetensors.h"

#include "files.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace ferrule;
  return feed_file(data, size, [](const formats::Bytes& file) {
    cli::is_safetensors(file.view);
    for (const auto& [name, array] : cli::read_safetensors(file))
      formats::checksum(formats::Bytes::of(array.tensor).view);
  });
}
