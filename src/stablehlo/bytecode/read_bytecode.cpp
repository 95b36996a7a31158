#include "stablehlo/bytecode/read_bytecode.h"

#include "stablehlo/bytecode/decoder.h"
#include "stablehlo/bytecode/vhlo_ops.h"

namespace ferrule::stablehlo {
namespace bytecode {
namespace {

/// The parts that an op's encoding has.
enum OpPart : uint8_t {
  HasAttributes = 0x01,
  HasResults = 0x02,
  HasOperands = 0x04,
  HasSuccessors = 0x08,
  HasRegions = 0x10,
  HasUseListOrders = 0x20,
  HasProperties = 0x40,
};

struct OpKind {
  std::string_view name;
  /// Empty where they are of no use.
  std::vector<std::string_view> properties;
  bool properties_are_optional = false;
  /// Shardy's encoding changes with a version of its own, so a list that does not fit is left unread.
  bool is_shardy = false;
};

std::vector<std::string_view> shardy_properties(std::string_view op) {
  if (op == "mesh") return {"mesh", "sym_name"};
  if (op == "manual_computation") return {"in_shardings", "manual_axes", "out_shardings"};
  if (op == "sharding_constraint" || op == "reshard") return {"sharding"};
  if (op == "sharding_group") return {"group_id"};
  return {};
}

/// Reads the section that holds the ops.
class IrReader {
 public:
  IrReader(const Container& container, syntax::Program& program)
      : container_(container),
        program_(program),
        decoder_(container, program),
        properties_(container.properties.size()),
        budget_(program.input_size()) {
    for (const OpName& name : container.op_names) kinds_.push_back(op_kind(name));
  }

  syntax::Region read_top_level() {
    Cursor in = container_.ir;
    Scope scope;
    Undefined none;
    syntax::Region region = read_block(in, scope, none);
    if (!in.empty()) damaged("bytes follow the last op");
    return region;
  }

 private:
  /// The values in reach, by their numbers in the file. Those start again inside an isolated op.
  using Scope = std::vector<syntax::Value>;

  /// A region declares its values first, and then defines them in order.
  struct Undefined {
    syntax::Value next = 0;
    syntax::Value end = 0;
  };

  struct DecodedProperties {
    const OpKind* kind = nullptr;
    const syntax::Attribute* dictionary = nullptr;
  };

  OpKind op_kind(const OpName& op) {
    if (op.dialect == "stablehlo" || op.dialect == "func") {
      fail(Code::Unimplemented, "the bytecode holds the unversioned op ", op.dialect, '.', op.name,
           "; serialise the program as a StableHLO portable artifact, or pass it as text");
    }
    if (op.dialect == "builtin" && op.name == "module") return {op.name, {"sym_name"}, true};
    budget_.spend_bytes(op.dialect.size() + op.name.size());
    if (std::optional<VhloOp> known = op.dialect == "vhlo" ? find_vhlo_op(op.name) : std::nullopt) {
      return {known->name, std::move(known->properties)};
    }
    const std::string_view name = program_.keep(cat(op.dialect, '.', op.name));
    return op.dialect == "sdy" ? OpKind{name, shardy_properties(op.name), false, true} : OpKind{name};
  }

  const syntax::Attribute* properties(const OpKind& kind, uint64_t index) {
    DecodedProperties& decoded = checked_entry(properties_, index, "property list");
    if (kind.properties.empty()) return nullptr;
    // Ops of different kinds share a list where its bytes happen to be equal.
    if (decoded.kind == &kind) return decoded.dictionary;
    Cursor in = container_.properties[index];
    std::vector<syntax::Entry> entries;
    for (std::string_view name : kind.properties) {
      if (kind.is_shardy && in.empty()) return nullptr;
      const auto [attribute, present] =
          kind.properties_are_optional ? in.flagged() : Cursor::Flagged{in.varint(), true};
      if (present) entries.push_back({name, &decoder_.attribute(attribute)});
    }
    if (kind.is_shardy && !in.empty()) return nullptr;
    if (!kind.properties_are_optional && !in.empty()) damaged(kind.name, " has too many properties");
    decoded = {&kind, program_.keep(syntax::Attribute::dictionary(std::move(entries)))};
    return decoded.dictionary;
  }

  syntax::Value define(Undefined& undefined, uint64_t type) {
    if (undefined.next == undefined.end) damaged("a region defines more values than it declares");
    program_.value_types[undefined.next] = &decoder_.type(type);
    return undefined.next++;
  }

  static void skip_use_list_orders(Cursor& in, size_t value_count) {
    for (size_t left = value_count > 1 ? in.count() : 1; left > 0; --left) {
      if (value_count > 1) in.varint();
      for (size_t uses = in.checked_count(in.flagged().value); uses > 0; --uses) in.varint();
    }
  }

  syntax::Op read_op(Cursor& in, Scope& scope, Undefined& undefined) {
    const OpKind& kind = checked_entry(kinds_, in.varint(), "op name");
    const uint8_t parts = in.byte();
    syntax::Op op{kind.name};
    op.location = decoder_.location(in.varint());
    if (parts & HasAttributes) op.attributes = &decoder_.attribute(in.varint());
    if (parts & HasProperties) op.properties = properties(kind, in.varint());
    if (parts & HasResults) {
      op.results.resize(in.count());
      for (syntax::Value& result : op.results) result = define(undefined, in.varint());
    }
    if (parts & HasOperands) {
      op.operands.resize(in.count());
      for (syntax::Value& operand : op.operands) operand = checked_entry(scope, in.varint(), "value");
    }
    if (parts & HasSuccessors) damaged(kind.name, " branches to another block");
    if (parts & HasUseListOrders) skip_use_list_orders(in, op.results.size());
    if (parts & HasRegions) op.regions = read_regions(in, scope);
    return op;
  }

  std::vector<syntax::Region> read_regions(Cursor& in, Scope& scope) {
    const auto [count, is_isolated] = in.flagged();
    const bool has_section = is_isolated && container_.version >= Since::RegionSections;
    uint8_t id = kIrSection;
    Cursor section = has_section ? in.section(id) : Cursor();
    if (id != kIrSection) damaged("expected a section of ops, found section ", int{id});
    Scope isolated;
    std::vector<syntax::Region> regions;
    for (uint64_t i = 0; i < count; ++i) {
      regions.push_back(read_region(has_section ? section : in, is_isolated ? isolated : scope));
    }
    if (!section.empty()) damaged("bytes follow the last region of an op");
    return regions;
  }

  syntax::Region read_region(Cursor& in, Scope& scope) {
    const Nesting nesting(depth_);
    const uint64_t blocks = in.varint();
    if (blocks == 0) return {};
    if (blocks > 1) damaged("a region has ", blocks, " blocks, and StableHLO allows one");
    const size_t count = in.count();
    const size_t declared = program_.value_types.size();
    if (declared + count > container_.ir.rest().size())
      damaged("regions declare more values than they can hold");
    for (size_t i = 0; i < count; ++i) scope.push_back(program_.add_value(nullptr));
    Undefined undefined{static_cast<syntax::Value>(declared), static_cast<syntax::Value>(declared + count)};
    syntax::Region region = read_block(in, scope, undefined);
    if (undefined.next != undefined.end) damaged("a region defines fewer values than it declares");
    scope.resize(scope.size() - count);
    return region;
  }

  syntax::Region read_block(Cursor& in, Scope& scope, Undefined& undefined) {
    syntax::Region region;
    const auto [op_count, has_parameters] = in.flagged();
    if (has_parameters) {
      for (size_t left = in.count(); left > 0; --left) {
        const auto [type, has_location] = container_.version >= Since::OptionalLocations
                                              ? in.flagged()
                                              : Cursor::Flagged{in.varint(), true};
        region.parameter_names.push_back(has_location ? decoder_.location_name(in.varint()) : "");
        region.parameters.push_back(define(undefined, type));
      }
      if (container_.version >= Since::UseListOrders && in.byte() != 0) {
        skip_use_list_orders(in, region.parameters.size());
      }
    }
    for (uint64_t i = 0; i < op_count; ++i) region.ops.push_back(read_op(in, scope, undefined));
    return region;
  }

  const Container& container_;
  syntax::Program& program_;
  Decoder decoder_;
  std::vector<OpKind> kinds_;
  std::vector<DecodedProperties> properties_;
  Budget budget_;
  int depth_ = 0;
};

}  // namespace
}  // namespace bytecode

bool is_bytecode(std::string_view bytes) { return bytes.starts_with(bytecode::kMagic); }

syntax::Program read_bytecode(std::string_view bytes) {
  const bytecode::Container container(bytes);
  syntax::Program program(bytes.size());
  program.set_top_level(bytecode::IrReader(container, program).read_top_level());
  return program;
}

}  // namespace ferrule::stablehlo
