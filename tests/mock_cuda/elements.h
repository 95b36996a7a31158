// The arrays that the libraries read and write.
#pragma once

#include <cstring>

#include "mock_cuda/memory.h"
#include "mock_cuda/numbers.h"

namespace mock {

class Elements {
 public:
  /// Throws Fault unless all are in live memory.
  Elements(Address start, int64_t count, Type type)
      : data_(on_host(start, count * type.bytes())), type_(type) {}

  double get(int64_t position) const {
    uint64_t bits = 0;
    std::memcpy(&bits, data_ + position * type_.bytes(), type_.bytes());
    return to_real(bits, type_);
  }

  void set(int64_t position, double value) const {
    const uint64_t bits = from_real(value, type_);
    std::memcpy(data_ + position * type_.bytes(), &bits, type_.bytes());
  }

 private:
  char* data_;
  Type type_;
};

}  // namespace mock
