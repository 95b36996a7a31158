// A model of PyTorch that is just large enough to tell whether partitioning changed a program: integer
// tensors with views, lists with identity, exceptions, and the operators of sketch.cpp.
#pragma once

#include <memory>

#include "aten/graph.h"

namespace ferrule::aten::toy {

struct View {
  std::shared_ptr<Dims> storage;
  int64_t offset = 0;
  Dims dims;
  Dims strides;
};

struct Undefined {};

struct Item {
  using List = std::shared_ptr<std::vector<Item>>;
  /// A bool is an integer, and a tuple a list.
  std::variant<Undefined, int64_t, std::string, View, List> value;
};

View tensor(Dims dims, Dims elements);
View select(View base, int64_t axis, int64_t index);

enum class Segments {
  /// A segment's region runs as any other.
  OnHost,
  /// It sees copies of its operands and of the weights as they first were, and returns copies. If it fails,
  /// it
  /// runs again on the host.
  Compiled,
};

/// All that a caller can see of a run: what was printed; the results or the exception; then the arguments
/// and weights; and which of these tensors share memory. Every failure of an operator reads the same.
std::string observe(const Program& program, const std::vector<Item>& arguments,
                    const std::vector<View>& weights, Segments segments);

}  // namespace ferrule::aten::toy
