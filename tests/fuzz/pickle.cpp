// The reader of pickles, and of the tensor subclasses in them.
// Seeds: tests/fuzz/seeds/pickle
#include "files.h"
#include "formats/pt2/subclass.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace ferrule::formats;
  return ferrule::feed_file(data, size, [](const Bytes& file) { read_subclass(file.view); });
}
