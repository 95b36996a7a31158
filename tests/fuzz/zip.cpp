// The reader of zip archives.
// Seeds: tests/fuzz/seeds/npy
#include "formats/zip.h"

#include "files.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace ferrule::formats;
  return ferrule::feed_file(data, size, [](const Bytes& file) {
    const ZipReader zip(file, ferrule::kFuzzLimit);
    for (const ZipEntry& entry : zip.entries())
      ferrule::ensure(checksum(zip.read(entry).view) == entry.checksum, "what is read was checked");
  });
}
