// What keeps the readers' stack, time and memory bounded on hostile input.
#pragma once

#include <cstddef>
#include <cstdint>

#include "ir/verify.h"

namespace ferrule::stablehlo {

/// Counts one level of recursion while it lives. Regions, types, attributes and locations all nest.
class Nesting {
 public:
  explicit Nesting(int& depth) : depth_(depth) {
    if (depth_ >= ir::kMaxNesting) {
      fail(Code::ResourceExhausted, "the program is nested more than ", ir::kMaxNesting, " deep");
    }
    ++depth_;
  }
  Nesting(const Nesting&) = delete;
  Nesting& operator=(const Nesting&) = delete;
  ~Nesting() { --depth_; }

 private:
  int& depth_;
};

/// A program can mention a type, attribute or function many times, and tuples of tuples multiply that.
/// Whatever makes such copies pays here first, so that the result stays linear in the size of the input.
class Budget {
 public:
  explicit Budget(size_t input_bytes) : left_((uint64_t{1} << 22) + 16 * input_bytes) {}

  /// A unit is one value, one extent or 8 bytes of data.
  void spend(uint64_t units) {
    if (units > left_) fail(Code::ResourceExhausted, "the program expands to far more than its own size");
    left_ -= units;
  }
  void spend_bytes(uint64_t bytes) { spend(bytes / 8 + 1); }

 private:
  uint64_t left_;
};

}  // namespace ferrule::stablehlo
