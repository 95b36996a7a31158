#include "stablehlo/import/devices.h"

#include <algorithm>

#include "stablehlo/text/scanner.h"

namespace ferrule::stablehlo {

using ir::Split;
using syntax::Attribute;

class Devices::Parser {
 public:
  /// Runs `read` on the text of an attribute, and names the op in its errors.
  template <typename Read>
  static auto parse(const Devices& devices, const OpReader& op, const Attribute* attribute,
                    const Read& read) {
    op.require(attribute != nullptr, "a mesh or sharding is missing, or in an encoding that Ferrule lacks");
    devices.budget_.spend_bytes(attribute->text.size());
    try {
      Parser parser(devices, attribute->text);
      return read(parser);
    } catch (const Error& error) {
      op.require(error.code() != Code::InvalidArgument, "in ", attribute->text, ": ", error.what());
      throw;
    }
  }

  /// <["x"=2, "y"=4], device_ids=[...]>
  Mesh shardy_mesh() {
    Mesh mesh;
    in_.expect("<");
    in_.list("[", "]", [&] {
      mesh.names.push_back(in_.quoted());
      in_.expect("=");
      mesh.sizes.push_back(in_.digits());
    });
    if (in_.accept(",")) mesh.ids = keyed("device_ids").numbers();
    in_.expect(">");
    return completed(std::move(mesh));
  }

  /// One sharding, or a list of them with or without angle brackets around it.
  std::vector<Annotation> shardy_list() {
    std::vector<Annotation> all;
    const size_t start = in_.offset();
    in_.accept("<");
    if (in_.peek() == '[') {
      in_.list("[", "]", [&] { all.push_back(shardy()); });
    } else {
      in_.seek(start);
      all.push_back(shardy());
    }
    return all;
  }

  /// The product of these axes of the mesh that the last sharding named.
  Split manual_axes(std::string_view text) {
    in_ = text::Scanner(text);
    if (in_.accept("<")) in_.expect_word("manual_axes");
    return axes();
  }
  bool has_mesh() const { return !mesh_.names.empty(); }
  /// Makes later shardings drop the unreduced axes that this split does not cover.
  void keep_unreduced_within(Split split) { unreduced_within_ = std::move(split); }

  /// <mesh = @name, axes = [#stablehlo.axis_ref<name = "x", sub_axis_info = (1)2>]>
  ir::Groups groups() {
    in_.expect("<");
    keyed("mesh").mesh();
    in_.expect(",");
    const int64_t count = std::ssize(mesh_.ids);
    Split along;
    Dims firsts = sequence(0, count);
    keyed("axes").in_.list("[", "]", [&] {
      open_structure();
      const std::string_view name = keyed("name").in_.quoted();
      const bool is_part = in_.accept(",");
      if (is_part) keyed("sub_axis_info");
      const Axis axis = find_axis(name, is_part);
      in_.expect(">");
      Dims parts(count);
      for (int64_t at = 0; at < count; ++at) {
        parts[at] = axis.part(at);
        firsts[at] -= parts[at] * axis.stride;
      }
      along = times(along, Split(std::move(parts)));
    });
    std::map<int64_t, Dims> by_first;
    for (int64_t at = 0; at < count; ++at)
      by_first.try_emplace(firsts[at], along.count()).first->second[along.part(at)] = mesh_.ids[at];
    ir::Groups all;
    for (auto& [first, group] : by_first) all.push_back(std::move(group));
    return all;
  }

  /// Appends one of HLO's shardings, or the members of a tuple.
  void hlo(std::vector<Annotation>& all) {
    const Nesting nesting(depth_);
    in_.expect("{");
    if (in_.peek() == '{' || in_.peek() == '}') {
      while (!in_.accept("}")) {
        hlo(all);
        in_.accept(",");
      }
      return;
    }
    Annotation& annotation = all.emplace_back();
    const std::string_view kind = in_.word();
    if (kind == "devices") {
      hlo_tiles(annotation);
    } else if (kind == "maximal") {
      annotation.partition = partition(keyed("device").in_.digits());
    } else if (kind == "manual") {
      annotation.is_manual = true;
    } else if (kind == "unknown") {
      annotation.is_open = true;
    } else if (kind == "unreduced") {
      annotation.constraint.sharding.unreduced = split_by(sequence(0, partitions()), {1, partitions()});
    } else if (kind != "replicated") {
      in_.error("unknown kind of sharding '", kind, '\'');
    }
    // What is left are hints and metadata.
    while (!in_.accept("}")) {
      if (in_.at_word()) {
        in_.word();
      } else if (in_.at_digit()) {
        in_.digits();
      } else if (!in_.accept("=")) {
        in_.group();
      }
    }
  }

  /// Of the row-major positions in a mesh or a tile assignment.
  struct Axis {
    int64_t stride;
    int64_t size;

    int64_t part(int64_t position) const { return position / stride % size; }
  };

  /// `ids` holds the partition at each position.
  Split split_by(const Dims& ids, Axis axis) const {
    if (axis.size == 1) return {};
    if (!std::ranges::equal(sorted(ids), sequence(0, partitions()))) {
      fail(Code::InvalidArgument, "expected each of the ", partitions(), " partitions once, found ", ids);
    }
    devices_.spend();
    Dims parts(devices_.grid_.size());
    for (int64_t at = 0; at < std::ssize(parts); ++at)
      parts[at - at % partitions() + ids[at % partitions()]] = axis.part(at % partitions());
    return Split(std::move(parts));
  }

  Parser(const Devices& devices, std::string_view text) : devices_(devices), in_(text) {}

 private:
  static Dims sorted(Dims values) {
    std::ranges::sort(values);
    return values;
  }

  int64_t partitions() const { return devices_.grid_.partitions; }

  int64_t partition(int64_t id) {
    if (id >= partitions()) in_.error("there is no partition ", id);
    return id;
  }

  Parser& keyed(std::string_view key) {
    in_.expect_word(key);
    in_.expect("=");
    return *this;
  }

  void open_structure() {
    if (in_.peek() == '#') in_.name('#');
    in_.expect("<");
  }

  Dims numbers(std::string_view open = "[", std::string_view close = "]") {
    Dims values;
    in_.list(open, close, [&] { values.push_back(in_.digits()); });
    return values;
  }

  int64_t checked_product(const Dims& sizes) {
    const int64_t count = contains(sizes, 0) ? 0 : product(sizes);
    if (count < 1 || count > devices_.grid_.size())
      in_.error("the sizes ", sizes, " do not fit ", devices_.grid_.size(), " devices");
    devices_.spend();
    return count;
  }

  Split times(const Split& major, const Split& minor) {
    if (!major.is_independent_of(minor)) in_.error("an axis is used twice");
    return major * minor;
  }

  Mesh completed(Mesh mesh) {
    const int64_t count = checked_product(mesh.sizes);
    if (mesh.ids.empty() && !mesh.names.empty()) mesh.ids = sequence(0, count);
    if (!mesh.ids.empty() && std::ssize(mesh.ids) != count) in_.error("expected ", count, " device ids");
    return mesh;
  }

  /// <axes = [#stablehlo.mesh_axis<name = "x", size = 2>], device_ids = dense<[1, 0]> : tensor<2xi64>>
  Mesh stablehlo_mesh() {
    Mesh mesh;
    in_.expect("<");
    keyed("axes").in_.list("[", "]", [&] {
      open_structure();
      mesh.names.push_back(keyed("name").in_.quoted());
      in_.expect(",");
      mesh.sizes.push_back(keyed("size").in_.digits());
      in_.expect(">");
    });
    if (in_.accept(",")) {
      keyed("device_ids").in_.expect("dense<");
      mesh.ids = in_.at_digit() ? Dims{in_.digits()} : numbers();
      in_.expect(">");
      if (in_.accept(":") && in_.accept_word("tensor")) in_.group();
    }
    in_.expect(">");
    return completed(std::move(mesh));
  }

  void mesh() {
    if (in_.accept("@")) {
      const std::string_view name = in_.peek() == '"' ? in_.quoted() : in_.word();
      const auto found = devices_.meshes_.find(name);
      if (found == devices_.meshes_.end()) in_.error("the program has no mesh '", name, '\'');
      devices_.spend();
      mesh_ = found->second;
      return;
    }
    in_.accept("#");
    mesh_ = in_.word() == "stablehlo.mesh" ? stablehlo_mesh() : shardy_mesh();
  }

  /// Reads "(2)4" where the axis is a part of the one named.
  Axis find_axis(std::string_view name, bool is_part) {
    const size_t position = std::ranges::find(mesh_.names, name) - mesh_.names.begin();
    if (position == mesh_.names.size()) in_.error("the mesh has no axis \"", name, '"');
    const Axis whole{strides_of(mesh_.sizes)[position], mesh_.sizes[position]};
    if (!is_part) return whole;
    in_.expect("(");
    const int64_t before = in_.digits();
    in_.expect(")");
    const int64_t size = in_.digits();
    if (before < 1 || size < 1 || whole.size % before != 0 || whole.size / before % size != 0)
      in_.error("an axis of ", whole.size, " has no such part");
    return {whole.stride * (whole.size / before / size), size};
  }

  /// {"x", "y":(1)2, ?}
  Split axes(bool* is_open = nullptr, const Split* within = nullptr) {
    Split all;
    in_.list("{", "}", [&] {
      if (is_open && in_.accept("?")) return void(*is_open = true);
      const std::string_view name = in_.quoted();
      const Split split = split_by(mesh_.ids, find_axis(name, in_.accept(":")));
      if (!within || within->determines(split)) all = times(all, split);
    });
    return all;
  }

  /// <@mesh, [{"x"}, {?}], replicated={"y"}, unreduced=max{"z"}>
  Annotation shardy() {
    Annotation annotation;
    ir::Constraint& constraint = annotation.constraint;
    open_structure();
    mesh();
    if (mesh_.names.empty() && !mesh_.ids.empty()) annotation.partition = partition(mesh_.ids[0]);
    in_.expect(",");
    in_.list("[", "]", [&] {
      bool is_open = false;
      constraint.sharding.dims.push_back(axes(&is_open));
      if (is_open) constraint.open.push_back(std::ssize(constraint.sharding.dims) - 1);
      if (in_.at_word()) in_.word();  // A priority.
    });
    while (in_.accept(",")) {
      if (in_.accept_word("replicated")) {
        in_.expect("=");
        constraint.replicated = axes();
        continue;
      }
      keyed("unreduced");
      if (in_.accept_word("max")) constraint.sharding.reduction = ir::Opcode::Maximum;
      if (in_.accept_word("min")) constraint.sharding.reduction = ir::Opcode::Minimum;
      constraint.sharding.unreduced = axes(nullptr, unreduced_within_ ? &*unreduced_within_ : nullptr);
    }
    in_.expect(">");
    return annotation;
  }

  /// "0,2,1,3" or "<=[2,2]T(1,0)"
  Dims hlo_ids(int64_t count) {
    Dims ids;
    if (!in_.accept("<=")) {
      do ids.push_back(in_.digits());
      while (in_.accept(","));
      if (std::ssize(ids) != count) in_.error("expected ", count, " devices");
      return ids;
    }
    const Dims sizes = numbers();
    const Dims in_order = sequence(0, std::ssize(sizes));
    const Dims order = in_.accept("T") ? numbers("(", ")") : in_order;
    if (checked_product(sizes) != count || sorted(order) != in_order)
      in_.error("expected ", count, " devices");
    ids = {0};
    const Dims strides = strides_of(sizes);
    for (const int64_t axis : order) {
      if (sizes[axis] == 1) continue;
      Dims longer;
      for (const int64_t id : ids) {
        for (int64_t i = 0; i < sizes[axis]; ++i) longer.push_back(id + i * strides[axis]);
      }
      ids = std::move(longer);
    }
    return ids;
  }

  void hlo_tiles(Annotation& annotation) {
    in_.expect("=");
    const Dims sizes = numbers();
    const Dims ids = hlo_ids(checked_product(sizes));
    std::vector<std::string_view> last;
    if (in_.accept_word("last_tile_dim_replicate")) last = {"replicated"};
    if (in_.accept_word("last_tile_dims")) {
      in_.expect("=");
      in_.list("{", "}", [&] { last.push_back(in_.word()); });
    }
    if (last.size() > sizes.size()) in_.error("there are too few tile dimensions");
    const size_t rank = sizes.size() - last.size();
    const Dims strides = strides_of(sizes);
    ir::Sharding& sharding = annotation.constraint.sharding;
    for (size_t axis = 0; axis < sizes.size(); ++axis) {
      const Split split = split_by(ids, {strides[axis], sizes[axis]});
      if (axis < rank) sharding.dims.push_back(split);
      if (axis >= rank && last[axis - rank] == "unreduced") sharding.unreduced = split;
      if (axis >= rank && last[axis - rank] == "manual") annotation.is_manual = true;
    }
  }

  const Devices& devices_;
  text::Scanner in_;
  Mesh mesh_;
  std::optional<Split> unreduced_within_;
  int depth_ = 0;
};

void Devices::add_mesh(const OpReader& op) {
  if (grid_.size() == 1) return;
  meshes_[op.text("sym_name")] =
      Parser::parse(*this, op, op.find("mesh"), [](Parser& parser) { return parser.shardy_mesh(); });
}

std::vector<Split> Devices::mesh_axes() const {
  std::vector<Split> axes;
  const Parser parser(*this, {});
  for (const auto& [name, mesh] : meshes_) {
    if (std::ssize(mesh.ids) != grid_.partitions) continue;
    const Dims strides = strides_of(mesh.sizes);
    for (size_t i = 0; i < strides.size(); ++i) {
      const Split axis = parser.split_by(mesh.ids, {strides[i], mesh.sizes[i]});
      if (!axis.is_whole() && std::ranges::find(axes, axis) == axes.end()) axes.push_back(axis);
    }
  }
  return axes;
}

std::vector<Annotation> Devices::read(const OpReader& op, const Attribute* shardy,
                                      const Attribute* hlo) const {
  if (!is_partitioned() || (!shardy && (!hlo || hlo->text.empty()))) return {};
  return Parser::parse(*this, op, shardy ? shardy : hlo, [&](Parser& parser) {
    if (shardy) return parser.shardy_list();
    std::vector<Annotation> all;
    parser.hlo(all);
    return all;
  });
}

std::vector<Annotation> Devices::read(const OpReader& op) const {
  if (!is_partitioned()) return {};
  return read(op, op.find("sdy.sharding"), op.find("mhlo.sharding"));
}

ir::Constraint Devices::fit(const OpReader& op, const std::vector<Annotation>& annotations, size_t position,
                            const Type& type) {
  op.require(annotations.size() == 1 || position < annotations.size(), "expected more than ",
             annotations.size(), " shardings");
  const Annotation& annotation = annotations[annotations.size() == 1 ? 0 : position];
  if (annotation.is_open || type.element == ElementType::Token) return ir::Constraint::none(type.rank());
  ir::Constraint constraint = annotation.constraint;
  std::vector<Split>& dims = constraint.sharding.dims;
  op.require(dims.empty() || std::ssize(dims) == type.rank(), "a sharding of ", dims.size(),
             " axes does not fit ", type);
  dims.resize(type.rank());
  return constraint;
}

Attributes Devices::read_manual(const OpReader& op, const std::vector<Type>& operands,
                                const std::vector<Type>& results) const {
  const Attribute* names = op.find("manual_axes");
  op.require(names != nullptr, "expected manual_axes, in an encoding that Ferrule knows");
  Split manual;
  for (std::string_view side : {"in_shardings", "out_shardings"}) {
    Parser::parse(*this, op, op.find(side), [&](Parser& parser) {
      parser.shardy_list();
      if (parser.has_mesh()) manual = parser.manual_axes(names->text);
    });
  }
  const auto boundary = [&](std::string_view side, const std::vector<Type>& types) {
    const std::vector<Annotation> annotations = Parser::parse(*this, op, op.find(side), [&](Parser& parser) {
      parser.keep_unreduced_within(manual);
      return parser.shardy_list();
    });
    std::vector<NamedAttribute> by_position;
    for (size_t i = 0; i < types.size(); ++i)
      by_position.emplace_back(Key<Attributes>(cat(i)), ir::to_attributes(fit(op, annotations, i, types[i])));
    return to_attributes(std::move(by_position));
  };
  return {{attr::split, manual.parts()},
          {attr::inputs, boundary("in_shardings", operands)},
          {attr::outputs, boundary("out_shardings", results)}};
}

ir::Groups Devices::read_groups(const OpReader& op, const Attribute& attribute) const {
  return Parser::parse(*this, op, &attribute, [](Parser& parser) { return parser.groups(); });
}

}  // namespace ferrule::stablehlo
