// Meshes and shardings, in Shardy's notation and in HLO's. Both readers leave them as text, and for one
// partition nobody reads that.
#pragma once

#include <map>

#include "ir/distribution.h"
#include "stablehlo/import/source_op.h"

namespace ferrule::stablehlo {

/// One sharding as it is written.
struct Annotation {
  /// Has no axes where the notation does not tell their number.
  ir::Constraint constraint;
  /// For HLO's `unknown`.
  bool is_open = false;
  /// Whether HLO says that the value lies in a manual region.
  bool is_manual = false;
  /// The one partition that holds the value, or -1.
  int64_t partition = -1;
};

class Devices {
 public:
  Devices(const ir::Grid& grid, Budget& budget) : grid_(grid), budget_(budget) {}

  const ir::Grid& grid() const { return grid_; }
  bool is_partitioned() const { return grid_.partitions > 1; }
  /// Takes an `sdy.mesh`.
  void add_mesh(const OpReader& op);
  std::vector<ir::Split> mesh_axes() const;
  /// Pays for a table with an entry for each device.
  void spend() const { budget_.spend(grid_.size() / 8 + 1); }

  /// One for each value, or one for all. Either attribute may be null; the list is empty where both are.
  std::vector<Annotation> read(const OpReader& op, const syntax::Attribute* shardy,
                               const syntax::Attribute* hlo) const;
  /// Those of the op's results.
  std::vector<Annotation> read(const OpReader& op) const;
  /// The annotation of value `position`, for a value of this type.
  static ir::Constraint fit(const OpReader& op, const std::vector<Annotation>& annotations, size_t position,
                            const Type& type);

  /// The attributes of the manual op for an `sdy.manual_computation`.
  Attributes read_manual(const OpReader& op, const std::vector<Type>& operands,
                         const std::vector<Type>& results) const;
  /// The ids in replica groups that are given as axes of a mesh.
  ir::Groups read_groups(const OpReader& op, const syntax::Attribute& attribute) const;

  /// HLO's calls into and out of a manual region lean on the annotation of their operand.
  std::map<syntax::Value, Annotation> of_values;

 private:
  struct Mesh {
    std::vector<std::string_view> names;
    Dims sizes;
    /// The id at each row-major position.
    Dims ids;
  };
  class Parser;

  ir::Grid grid_;
  Budget& budget_;
  std::map<std::string, Mesh, std::less<>> meshes_;
};

}  // namespace ferrule::stablehlo
