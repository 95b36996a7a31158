// Turns a Graph of a `torch.export` archive into a region.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <unordered_map>

#include "aten/graph.h"

namespace ferrule::aten::exported {

class GraphReader {
 public:
  /// The JSON must outlive this. Ops are added to `region`, at `location` if they name no line.
  GraphReader(const Json& graph, Region& region, Location location = nullptr, bool is_autocast = false);

  /// Of an Argument that is a constant, a tensor or a symbolic number.
  Type type_of(const Json& argument) const;
  /// The TensorMeta or SymInt of such an argument; null for any other.
  const Json* meta_of(const Json& argument) const;
  /// Gives a value to what an Argument names, if it names anything.
  void define(const Json& argument, Value value);
  /// Reads the nodes, once the graph's inputs are defined, and returns its outputs, but for the first
  /// `token_count`.
  Values read_body(size_t token_count = 0);

 private:
  Value use(const Json& argument);
  Values use_items(const Json& list);
  Value add(Op op, Type type);
  void read_node(const Json& node);
  void read_call(std::span<const Json> inputs, std::span<const Json> outputs, Op op);
  void read_effect(const Json& node, Op op);
  void read_attention(const Json& node, Op op);
  std::optional<ElementType> cast_for(const Op& op, std::span<const Json> inputs,
                                      std::span<const Json> outputs) const;
  Values read_higher_order(const Json& node, Op op);
  Values read_inline(const Json::Array& inputs, size_t graph_position, const Location& location,
                     bool is_autocast);
  Region read_region(const Json& argument, const Location& location) const;

  const Json& graph_;
  Region& region_;
  Location location_;
  /// Those of the latest node, which the next one often shares.
  ModuleStack modules_;
  /// Whether the graph is inside a `torch.autocast` block.
  bool is_autocast_;
  /// While the operands of a call are read, the type to which autocast converts them.
  std::optional<ElementType> cast_;
  struct Declaration {
    Type::Kind kind;
    const Json* meta;
  };
  std::unordered_map<std::string_view, Declaration> declarations_;
  std::unordered_map<std::string_view, Value> values_;
  /// By their JSON.
  std::unordered_map<std::string, Value> constants_;
};

}  // namespace ferrule::aten::exported
