// The readers of .npy and .npz files, and the writer.
// Seeds: tests/fuzz/seeds/npy
#include "cli/npy.h"

#include "files.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace ferrule;
  return feed_file(data, size, [](const formats::Bytes& file) {
    if (!cli::is_npy(file.view)) return static_cast<void>(cli::read_npz(file, kFuzzLimit));
    const Tensor tensor = cli::read_npy(file).tensor;
    const cli::NpyFile encoded = cli::encode_npy(tensor);
    ensure(cli::read_npy(formats::Bytes::of(cat(encoded.header, encoded.data.view))).tensor == tensor,
           "an array survives writing");
  });
}
