// Which values of a program may share memory, and who can tell.
//
// Values that may overlap are in one class, and a container is in the class of what it holds. All arguments
// are in one class with every weight that is written, since a caller may pass any of them for any other. The
// analysis ignores the order of ops, and takes almost linear time.
#pragma once

#include <unordered_map>
#include <vector>

#include "aten/graph.h"
#include "aten/policy/behaviour.h"

namespace ferrule::aten {

class Aliases {
 public:
  struct Class {
    bool has_written_tensors = false;
    bool has_reshuffled_containers = false;
    /// Some in-place operator consumes a member, so the others must be read before it.
    bool is_consumed = false;
    bool has_observed_layout = false;
    bool holds_weights = false;
    /// It outlives a call, so a write to it is seen even if the call then fails.
    bool is_outside = false;
    /// How many distinct results of one method may be among its members, at most.
    int returned = 0;

    bool changes() const { return has_written_tensors || has_reshuffled_containers || is_consumed; }
  };

  /// The program must outlive this, and stay as it is.
  explicit Aliases(const Program& program);

  int class_of(const Region& region, Value value) const { return find(node(region, value)); }
  const Class& about(const Region& region, Value value) const { return classes_[class_of(region, value)]; }
  const Behaviour& behaviour(const Region& region, const Op& op) const;

  /// Whether the caller may be given this value's memory, and may have it by another name too: as an
  /// argument, a weight or another result.
  bool caller_sees_aliasing(const Region& region, Value value) const;
  /// Whether it may be, or hold, the result of an Undef.
  bool may_be_undefined(const Region& region, Value value) const {
    return is_undefined_[node(region, value)];
  }

 private:
  struct RegionFacts {
    /// Values are numbered across the program, as nodes.
    int first_node;
    RegionBehaviour behaviour;
  };
  using Edges = std::vector<std::vector<int>>;

  int node(const Region& region, Value value) const { return regions_.at(&region).first_node + value; }
  int add_nodes(int count);
  int find(int node) const;
  void unite(int first, int second);
  void flow(int from, int to);
  void pass(const Region& source, Value from, const Region& target, Value to);
  void visit(const Region& region, bool is_outermost);
  void visit_simple(const Region& region, const Op& op);
  void visit_control(const Region& region, const Op& op);
  void count_returned(const Region& body);

  const Program& program_;
  std::unordered_map<const Region*, RegionFacts> regions_;
  std::unordered_map<int64_t, int> storage_nodes_;
  mutable std::vector<int> parents_;
  std::vector<Class> classes_;
  /// From a value to those that may be, view or hold it, and back.
  Edges derived_;
  Edges origins_;
  /// From a value to those that may be or hold that very value, even if it is a number.
  Edges copies_;
  std::vector<bool> is_undefined_;
  std::vector<bool> comes_from_outside_;
  std::vector<bool> is_returned_;
};

/// Whether a Loop's body runs at least once, as far as constants tell.
bool runs_at_least_once(const Region& region, const Op& loop);

}  // namespace ferrule::aten
