// Meshes and shardings, of Shardy and of VHLO. They become their text, so that one parser serves both
// formats.
#include "stablehlo/bytecode/decoder.h"

namespace ferrule::stablehlo::bytecode {
namespace {

using syntax::Attribute;

enum class Shardy : uint64_t {
  ManualAxes = 0,
  MeshAxis = 1,
  Mesh = 2,
  SubAxis = 3,
  Axis = 4,
  Dimension = 5,
  Sharding = 6,
  Shardings = 7,
  UnreducedSharding = 15,
  UnreducedShardings = 16,
  ShardingWithReduction = 17,
};

enum class Vhlo : uint64_t { SubAxis = 21, Axis = 22, Groups = 23, MeshAxis = 24, Mesh = 25 };

std::string quoted(std::string_view name) {
  std::string text = "\"";
  for (const char c : name) text += c == '"' ? "\\22" : c == '\\' ? "\\\\" : std::string(1, c);
  return text + '"';
}

std::string sub_axis(Cursor& in) {
  const int64_t before = in.signed_varint();
  return cat('(', before, ')', in.signed_varint());
}

}  // namespace

std::string Decoder::text_of(const Attribute& part) {
  budget_.spend_bytes(part.text.size() + part.entries.size());
  if (part.kind == Attribute::Kind::String) return quoted(part.text);
  if (part.kind != Attribute::Kind::Array) return std::string(part.text);
  const Nesting nesting(depth_);
  std::vector<std::string> items;
  for (const syntax::Entry& item : part.entries) items.push_back(text_of(*item.value));
  return cat(items);
}

std::string Decoder::shardy_text(Cursor in) {
  const auto list = [&] {
    std::string items;
    for (size_t left = in.count(); left > 0; --left)
      items += text_of(attribute(in.varint())) + (left > 1 ? ", " : "");
    return items;
  };
  const auto name = [&] { return text_of(Attribute::string(container_.string(in.varint()))); };
  const auto code = static_cast<Shardy>(in.varint());
  std::string text;
  switch (code) {
    case Shardy::ManualAxes: return '{' + list() + '}';
    case Shardy::MeshAxis: text = name(); return cat(text, '=', in.signed_varint());
    case Shardy::Mesh: {
      text = list();
      Dims ids(in.count());
      for (int64_t& id : ids) id = in.signed_varint();
      return cat("<[", text, "], device_ids=", ids, '>');
    }
    case Shardy::SubAxis: return sub_axis(in);
    case Shardy::Axis: {
      text = name();
      const auto [part, has_part] = in.flagged();
      return has_part ? text + ':' + text_of(attribute(part)) : text;
    }
    case Shardy::Dimension:
      text = list();
      return cat('{', text, in.byte() != 0 ? "" : text.empty() ? "?" : ", ?", '}');
    case Shardy::Shardings:
    case Shardy::UnreducedShardings: return '[' + list() + ']';
    case Shardy::Sharding:
    case Shardy::UnreducedSharding:
    case Shardy::ShardingWithReduction: {
      const Attribute& mesh = attribute(in.varint());
      text = (mesh.kind == Attribute::Kind::String ? "<@" : "<mesh") + text_of(mesh);
      text += ", [" + list() + ']';
      text += ", replicated={" + list() + '}';
      if (code == Shardy::Sharding) return text + '>';
      const std::string axes = list();
      const int64_t reduction = code == Shardy::ShardingWithReduction ? in.signed_varint() : 0;
      return cat(text, ", unreduced=", reduction == 1 ? "max" : reduction == 2 ? "min" : "", '{', axes, "}>");
    }
  }
  return "a Shardy attribute that Ferrule does not know";
}

std::optional<std::string> Decoder::vhlo_mesh_text(Cursor in) {
  const auto next = [&] { return text_of(attribute(in.varint())); };
  std::string text;
  switch (static_cast<Vhlo>(in.varint())) {
    case Vhlo::SubAxis: return sub_axis(in);
    case Vhlo::Axis:
      text = "<name = " + next();
      return text + (in.varint() != 0 ? ", sub_axis_info = " + next() : "") + '>';
    case Vhlo::Groups:
      text = next();
      text = (text.starts_with('"') ? "@" : text.starts_with('<') ? "mesh" : "") + text;
      return cat("<mesh = ", text, ", axes = ", next(), '>');
    case Vhlo::MeshAxis: text = next(); return cat("<name = ", text, ", size = ", in.signed_varint(), '>');
    case Vhlo::Mesh: {
      text = "#stablehlo.mesh<axes = " + next();
      const auto [index, has_ids] = in.flagged();
      if (!has_ids) return text + '>';
      const Tensor& numbers = attribute(index).numbers;
      Dims ids(is_integer(numbers.type().element) ? numbers.type().size() : 0);
      budget_.spend(ids.size());
      for (int64_t i = 0; i < std::ssize(ids); ++i) ids[i] = numbers.integer(i);
      return cat(text, ", device_ids = dense<", ids, ">>");
    }
  }
  return std::nullopt;
}

Attribute Decoder::shardy_attribute(Cursor in) {
  // Shardy changes its encoding apart from StableHLO's versions, and one device has no need of it.
  try {
    return Attribute::opaque(program_.keep(shardy_text(in)));
  } catch (const Error& error) {
    if (error.code() != Code::InvalidArgument) throw;
    return Attribute::opaque(program_.keep(error.what()));
  }
}

}  // namespace ferrule::stablehlo::bytecode
