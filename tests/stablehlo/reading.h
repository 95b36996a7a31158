// Helpers for tests of what `read` makes of a program.
#pragma once

#include <gtest/gtest.h>

#include "ir/graph.h"
#include "stablehlo/read.h"

namespace ferrule::stablehlo {

/// The names of a region's ops, separated by spaces.
inline std::string opcodes(const ir::Region& region) {
  std::string names;
  for (const ir::Op& op : region.ops()) names += cat(names.empty() ? "" : " ", op.opcode);
  return names;
}

inline testing::AssertionResult refused(std::string_view program, Code code, std::string_view message) {
  try {
    read(program);
  } catch (const Error& error) {
    const bool as_expected =
        error.code() == code && std::string_view(error.what()).find(message) != std::string_view::npos;
    return testing::AssertionResult(as_expected)
           << "code " << static_cast<int>(error.code()) << ": " << error.what();
  }
  return testing::AssertionFailure() << "the program was accepted";
}

template <typename T>
Tensor tensor(ElementType element, Dims dims, std::initializer_list<T> values) {
  return {Type{element, std::move(dims)}, values.begin()};
}

}  // namespace ferrule::stablehlo
