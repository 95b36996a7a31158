#include "aten/graph.h"

#include <algorithm>
#include <charconv>

#include "aten/names.h"

template class ferrule::ir::BasicRegion<ferrule::aten::HostDialect>;

namespace ferrule::aten {
namespace {

template <typename Range, typename Print>
std::string joined(const Range& items, Print print) {
  std::string text;
  const char* separator = "";
  for (const auto& item : items) {
    text += cat(separator, print(item));
    separator = ", ";
  }
  return text;
}

std::string print_real(double value) {
  char digits[32];
  const std::string text(digits, std::to_chars(digits, digits + sizeof digits, value).ptr);
  return text.find_first_of(".en") == std::string::npos ? text + ".0" : text;
}

std::string print_literal(const Literal& literal) {
  const auto& value = literal.value;
  if (const auto* flag = std::get_if<bool>(&value)) return *flag ? "True" : "False";
  if (const auto* integer = std::get_if<int64_t>(&value)) return cat(*integer);
  if (const auto* real = std::get_if<double>(&value)) return print_real(*real);
  if (const auto* text = std::get_if<std::string>(&value)) return Json(*text).dump();
  if (const auto* list = std::get_if<Literal::List>(&value))
    return cat('[', joined(*list, print_literal), ']');
  if (const auto* number = std::get_if<std::complex<double>>(&value))
    return cat("complex(", print_real(number->real()), ", ", print_real(number->imag()), ')');
  return "None";
}

void print_region(const Region& region, const std::string& indent, std::string& out) {
  const auto use = [](Value value) { return cat('%', value); };
  const auto define = [&](Value value) { return cat('%', value, ": ", describe(region.type(value))); };
  out += cat('(', joined(region.parameters(), define), ") {\n");
  const std::string inner = indent + "  ";
  for (const Op& op : region.ops()) {
    out += cat(inner, joined(op.results, define), op.results.empty() ? "" : " = ", name_of(op));
    if (op.opcode == Opcode::Constant) out += cat(' ', print_literal(op.attributes.literal));
    if (op.opcode == Opcode::Weight || op.opcode == Opcode::Segment) out += cat(' ', op.attributes.index);
    if (!op.operands.empty()) out += cat('(', joined(op.operands, use), ')');
    for (const Region& nested : op.regions) {
      out += ' ';
      print_region(nested, inner, out);
    }
    out += op.location ? cat("  # ", *op.location, '\n') : "\n";
  }
  out += cat(inner, "return", region.results().empty() ? "" : " ", joined(region.results(), use), '\n',
             indent, '}');
}

void verify_type(const Type& type) {
  using enum Type::Kind;
  const size_t count = type.members.size();
  const size_t expected = type.kind == Dict ? 2 : type.kind == Optional || type.kind == List ? 1 : 0;
  // An importer that does not know what a container holds gives it no members.
  if (type.kind != Tuple && count != 0 && count != expected)
    fail(Code::InvalidArgument, "a type of kind ", type.kind, " has ", count, " members");
  if (type.dims && std::ranges::any_of(*type.dims, [](int64_t extent) { return extent < kUnknownExtent; }))
    fail(Code::InvalidArgument, "a tensor has the extents ", *type.dims);
  if (type.order) {
    Dims axes = *type.order;
    std::ranges::sort(axes);
    if (axes != sequence(0, std::ssize(type.dims.value_or(axes))))
      fail(Code::InvalidArgument, *type.order, " is no order of the axes of ", describe(type));
  }
  for (const Type& member : type.members) verify_type(member);
}

void verify_call(const Op& op) {
  const Attributes& attributes = op.attributes;
  if (attributes.name.empty()) fail(Code::InvalidArgument, "a call names no operator");
  if (!attributes.argument_names.empty() && attributes.argument_names.size() != op.operands.size()) {
    fail(Code::InvalidArgument, describe(op), " has ", op.operands.size(), " operands but ",
         attributes.argument_names.size(), " argument names");
  }
  if (!attributes.aliasing) return;
  Dims positions = attributes.aliasing->written;
  for (const Dims& sources : attributes.aliasing->sources) positions = join(std::move(positions), sources);
  for (int64_t position : positions) {
    if (position < 0 || position >= std::ssize(op.operands))
      fail(Code::InvalidArgument, "the aliasing of ", describe(op), " names operand ", position,
           ", which it lacks");
  }
}

void verify_op(const Op& op, const Program& program) {
  const auto expect = [&](const char* what, size_t found, size_t expected) {
    if (found != expected)
      fail(Code::InvalidArgument, describe(op), ": expected ", expected, ' ', what, ", but found ", found);
  };
  const size_t operands = op.operands.size();
  const size_t results = op.results.size();
  const auto expect_at_least = [&](size_t least) {
    expect("operands or more", std::min(operands, least), least);
  };
  const auto expect_region = [&](size_t position, size_t parameters, size_t returned) {
    expect("parameters of a region", op.regions[position].parameters().size(), parameters);
    expect("results of a region", op.regions[position].results().size(), returned);
  };
  const bool has_two = op.opcode == Opcode::If || op.opcode == Opcode::While;
  const bool has_one = op.opcode == Opcode::Loop || op.opcode == Opcode::Segment;
  expect("regions", op.regions.size(), has_two ? 2 : has_one ? 1 : 0);
  switch (op.opcode) {
    case Opcode::Weight:
      if (op.attributes.index < 0 || op.attributes.index >= std::ssize(program.weights))
        fail(Code::InvalidArgument, "the program has no weight ", op.attributes.index);
      [[fallthrough]];
    case Opcode::Constant:
    case Opcode::Undef: expect("operands", operands, 0); [[fallthrough]];
    case Opcode::MakeList:
    case Opcode::MakeTuple: return expect("results", results, 1);
    case Opcode::MakeDict:
      expect("operands", operands, operands + operands % 2);
      return expect("results", results, 1);
    case Opcode::Call: return verify_call(op);
    case Opcode::Unpack: return expect("operands", operands, 1);
    case Opcode::If:
      expect_at_least(1);
      expect_region(0, operands - 1, results);
      return expect_region(1, operands - 1, results);
    case Opcode::Loop: expect_at_least(results + 2); return expect_region(0, operands - 1, results + 1);
    case Opcode::While:
      expect_at_least(results);
      expect_region(0, operands, 1);
      return expect_region(1, operands, results);
    case Opcode::Raise: expect("operands", operands, 2); return expect("results", results, 0);
    case Opcode::Segment: return expect_region(0, operands, results);
  }
}

void verify_region(const Region& region, const Program& program) {
  const auto verify_uses = [&](const Values& values, int64_t position) {
    for (Value value : values) {
      if (value < 0 || value >= region.value_count() || region.position(value) >= position)
        fail(Code::InvalidArgument, "value ", value, " is used before it is defined");
    }
  };
  for (Value value = 0; value < region.value_count(); ++value) verify_type(region.type(value));
  int64_t position = 0;
  for (const Op& op : region.ops()) {
    verify_uses(op.operands, position++);
    verify_op(op, program);
    for (const Region& nested : op.regions) verify_region(nested, program);
  }
  verify_uses(region.results(), position);
}

}  // namespace

std::string name_of(const Op& op) {
  return op.opcode == Opcode::Call ? op.attributes.name : std::string(to_string(op.opcode));
}

std::string describe(const Op& op) {
  return op.location ? cat(name_of(op), " at ", *op.location) : name_of(op);
}

std::string describe(const Type& type) {
  if (type.kind != Type::Kind::Tensor) return to_string(type);
  std::string text(type.element ? to_string(*type.element) : "Tensor");
  if (!type.dims) return type.element ? text + "[...]" : text;
  text += '[';
  for (int64_t extent : *type.dims)
    text += cat(text.back() == '[' ? "" : ",", extent == kUnknownExtent ? "?" : cat(extent));
  return text + ']';
}

std::string to_string(const Type& type) {
  using enum Type::Kind;
  switch (type.kind) {
    case Bool: return "bool";
    case Int: return "int";
    case Float: return "float";
    case Complex: return "complex";
    case Number: return "number";
    case String: return "str";
    case Optional:
    case List:
    case Tuple:
    case Dict:
      if (type.members.empty()) return type.kind == Tuple ? "Tuple[()]" : cat(type.kind);
      return cat(type.kind, type.members);
    case Any:
    case None:
    case Device:
    case Tensor:
    case Object: break;
  }
  return cat(type.kind);
}

std::string to_string(const Program& program) {
  std::string out;
  int64_t index = 0;
  for (const Weight& weight : program.weights)
    out += cat("weight ", index++, ' ', weight.name, ": ", describe(weight.type), '\n');
  for (const Method& method : program.methods) {
    out += method.name;
    print_region(method.body, "", out);
    out += '\n';
  }
  return out;
}

void verify(const Program& program) {
  for (const Weight& weight : program.weights) verify_type(weight.type);
  for (const Method& method : program.methods) verify_region(method.body, program);
}

}  // namespace ferrule::aten
