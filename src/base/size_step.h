#pragma once

#include <array>
#include <cstdint>
#include <string_view>
#include <vector>

namespace ferrule {

/// One operation of a program's own arithmetic on sizes, which a front end did while it specialised the
/// program.
struct SizeStep {
  /// A size expression, with "{0}" and so on for the operands. The text is static.
  std::string_view form;
  std::array<double, 3> operands{};
  double result = 0;
};

/// Tells the steps on which a specialised program rests from those that only give data, which the program
/// computes again.
class SizeStepLog {
 public:
  /// Enters a value that `steps` make of earlier entries, and returns its position.
  int64_t add(std::vector<SizeStep> steps, std::vector<int64_t> inputs);
  /// Says that the front end has looked at the value.
  void read(int64_t entry) { entries_[entry].is_read = true; }
  /// The steps that lead to such values, in order.
  std::vector<SizeStep> steps_read() &&;

 private:
  struct Entry {
    std::vector<SizeStep> steps;
    std::vector<int64_t> inputs;
    bool is_read = false;
  };

  std::vector<Entry> entries_;
};

}  // namespace ferrule
