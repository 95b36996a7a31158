#pragma once

#include <array>
#include <string_view>

namespace ferrule {

/// One operation of a program's own arithmetic on sizes, which a front end did while it specialised the
/// program.
struct SizeStep {
  /// A size expression, with "{0}" and so on for the operands. The text is static.
  std::string_view form;
  std::array<double, 3> operands{};
  double result = 0;
};

}  // namespace ferrule
