// Reads the JSON files of a `torch.export` archive (.pt2). It needs neither Python nor libtorch.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "aten/graph.h"

namespace ferrule::aten {

/// How flat arguments or results nest.
struct Pytree {
  enum class Kind : uint8_t { Leaf, Tuple, List, Dict };

  Kind kind = Kind::Leaf;
  std::vector<Pytree> children;
  /// For each child of a dict, a string or an integer. A registered class with named fields, such as a
  /// Hugging Face output, is a dict. A named tuple is a tuple.
  std::vector<Literal> keys;
  /// Of a named tuple, where the archive has them.
  std::vector<std::string> fields;
};

struct Exported {
  /// Where a weight's elements lie. Tied weights and views name the same file.
  struct WeightLocation {
    /// Below the archive's top folder, such as "data/weights/weight_0".
    std::string file;
    /// In elements. The caller checks these against the file's size.
    int64_t offset = 0;
    Dims strides;
    /// Whether the file is one of `torch.save`, with a tensor subclass.
    bool is_pickled = false;
    /// For a tensor that the subclass holds, the key of its storage in that file.
    std::string storage;
  };
  /// A leaf of the arguments or results.
  struct Leaf {
    std::string name;
    Type type;
    /// A tensor's extents, or the one value of a symbolic integer, such as "3" or "2*s0 + 1". One
    /// that is more than arithmetic on integers is empty.
    std::vector<std::string> sizes;
    /// The only value that an argument may have, fixed at export.
    std::optional<Literal> fixed;
  };
  struct SizeRange {
    /// Mostly one symbol.
    std::string expression;
    std::optional<int64_t> least;
    std::optional<int64_t> most;
  };
  /// The new contents of a weight or an argument, which the caller copies there after the call.
  struct Mutation {
    bool is_weight = false;
    int64_t index = 0;
  };

  /// One method, "forward". It takes every leaf of `inputs`, fixed ones too, and returns the `outputs`
  /// followed by a tensor for each of the `mutations`. A weight among those is a parameter of the method
  /// instead, after the inputs and in the order of `mutations`, so that no segment holds on to it.
  Program program;
  /// For each of the program's weights.
  std::vector<WeightLocation> storages;
  std::vector<Leaf> inputs;
  std::vector<Leaf> outputs;
  std::vector<Mutation> mutations;
  /// A tuple of two: the tuple of positional arguments and the dict of keyword arguments.
  Pytree input_tree;
  Pytree output_tree;
  /// The names of `forward`'s arguments, where the archive has them.
  std::vector<std::string> argument_names;
  std::vector<SizeRange> ranges;
  /// Further conditions on the arguments, in Python.
  std::vector<std::string> guards;
  /// The version of PyTorch that wrote it; may be empty.
  std::string torch_version;
};

/// From models/NAME.json, data/weights/NAME_weights_config.json and
/// data/constants/NAME_constants_config.json; pass null for a file that is absent. Throws Unimplemented for a
/// pickled object or a newer major schema version, and InvalidArgument for anything malformed.
Exported read_exported(const Json& model, const Json& weights_config, const Json& constants_config);

}  // namespace ferrule::aten
