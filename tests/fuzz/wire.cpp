// The reader of the values that Python and Java send. It only notes a tensor's address, so any will do.
#include "values/wire.h"
#include <algorithm>

#include "target.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  return ferrule::feed(data, size, [](std::string_view input) {
    std::vector<int64_t> words(input.size() / sizeof(int64_t));
    std::copy_n(input.data(), words.size() * sizeof(int64_t), reinterpret_cast<char*>(words.data()));
    ferrule::values::WireReader reader(words);
    ferrule::values::BorrowedMemory borrowed;
    read_value(reader, borrowed);
  });
}
