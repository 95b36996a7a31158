// Turns a Graph of a `torch.export` archive into a region.
#pragma once

#include <string>
#include <string_view>
#include <unordered_map>

#include "aten/graph.h"

namespace ferrule::aten::exported {

class GraphReader {
 public:
  /// The JSON must outlive this. Ops are added to `region`, at `location` if they name no line.
  GraphReader(const Json& graph, Region& region, Location location = nullptr);

  /// Of an Argument that is a constant, a tensor or a symbolic number.
  Type type_of(const Json& argument) const;
  /// The TensorMeta or SymInt of such an argument; null for any other.
  const Json* meta_of(const Json& argument) const;
  /// Gives a value to what an Argument names, if it names anything.
  void define(const Json& argument, Value value);
  /// Reads the nodes, once the graph's inputs are defined, and returns its outputs.
  Values read_body();

 private:
  Value use(const Json& argument);
  Values use_items(const Json& list);
  Value add(Op op, Type type);
  void read_node(const Json& node);
  void read_call(const Json& node, Op op);
  Values read_higher_order(const Json& node, Op op);
  Values read_inline(const Json::Array& inputs, size_t graph_position, const Location& location);
  static Region read_region(const Json& argument, const Location& location);

  const Json& graph_;
  Region& region_;
  Location location_;
  struct Declaration {
    Type::Kind kind;
    const Json* meta;
  };
  std::unordered_map<std::string_view, Declaration> declarations_;
  std::unordered_map<std::string_view, Value> values_;
};

}  // namespace ferrule::aten::exported
