// The reader of the values that Python and Java send. It only notes a tensor's address, so any will do.
#include "values/wire.h"
#include "target.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  return ferrule::feed(data, size, [](std::string_view input) {
    ferrule::values::Borrowed borrowed;
    ferrule::values::decode_value(input, borrowed);
  });
}
