// Builds closed regions from nested blocks that use their ancestors' values freely.
#pragma once

#include <unordered_map>

#include "aten/graph.h"

namespace ferrule::bridge {

class RegionWriter {
 public:
  explicit RegionWriter(RegionWriter* parent = nullptr) : parent_(parent) {}
  RegionWriter(const RegionWriter&) = delete;
  RegionWriter& operator=(const RegionWriter&) = delete;

  aten::Value add_parameter(aten::Type type);
  aten::Values append(aten::Op op, std::vector<aten::Type> result_types);
  const aten::Type& type(aten::Value value) const { return region_.type(value); }
  bool is_empty() const { return region_.ops().empty(); }
  /// Whether it ends by raising, so that nothing more can run in it.
  bool has_raised() const { return !is_empty() && region_.ops().back().opcode == aten::Opcode::Raise; }

  /// What stands here for a value of `owner`, which is this scope or an ancestor.
  aten::Value reach(const RegionWriter& owner, aten::Value value);
  /// The parent's values that have been reached, in the order of first use.
  const aten::Values& captures() const { return captures_; }
  /// Those of either of two siblings.
  static aten::Values joint_captures(const RegionWriter& first, const RegionWriter& second);

  /// The region takes the parameters that were added, and then `captures`, which include this scope's own.
  aten::Region close(const aten::Values& captures, aten::Values results);

 private:
  RegionWriter* parent_;
  aten::Region region_;
  aten::Values parameters_;
  aten::Values captures_;
  std::unordered_map<aten::Value, aten::Value> stand_ins_;
};

}  // namespace ferrule::bridge
