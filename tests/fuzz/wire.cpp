// The reader of the values that Python and Java send.
#include "values/wire.h"
#include <algorithm>
#include <bit>

#include "target.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  return ferrule::feed(data, size, [](std::string_view input) {
    std::vector<int64_t> words(input.size() / sizeof(int64_t));
    std::copy_n(input.begin(), words.size() * sizeof(int64_t), reinterpret_cast<char*>(words.data()));
    // Addresses come from the bindings and not from users. Only a tensor of rank 0 is read, as a number.
    static const int64_t memory[2] = {};
    for (size_t i = 1; i < words.size(); ++i) {
      if (words[i - 1] == ferrule::ValueType::Tensor) words[i] = std::bit_cast<int64_t>(&memory[0]);
    }
    ferrule::values::WireReader reader(words);
    ferrule::values::BorrowedMemory borrowed;
    read_value(reader, borrowed);
  });
}
