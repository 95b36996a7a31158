// Modules, functions and constants are printed in their pretty forms, and other ops in the generic one.
#include "stablehlo/write/print.h"

#include <algorithm>
#include <unordered_map>

#include "stablehlo/write/literals.h"
#include "stablehlo/write/op_attributes.h"

namespace ferrule::stablehlo {
namespace {

using syntax::Attribute;
using Values = std::vector<syntax::Value>;

/// Takes ":NUMBER" off the end of a location.
std::string_view take_number(std::string_view& text) {
  constexpr size_t kLongest = 9;
  const size_t colon = text.find_last_not_of("0123456789");
  if (colon == std::string_view::npos || text[colon] != ':' || text.size() - colon - 1 > kLongest) return {};
  const std::string_view number = text.substr(colon + 1);
  if (!number.empty()) text = text.substr(0, colon);
  return number;
}

class Printer {
 public:
  explicit Printer(const syntax::Program& program) : program_(program), budget_(program.input_size()) {}

  std::string run() {
    const OpReader module(program_.module, nowhere_, budget_);
    out_ += "module ";
    print_symbol(out_, module.text_or("sym_name", "main"));
    std::string annotations;
    print_annotations(annotations, program_.module.attributes);
    out_ += annotations.empty() ? " {\n" : cat(" attributes", annotations, " {\n");
    for (const syntax::Op& op : program_.module.regions[0].ops) function(OpReader(op, nowhere_, budget_));
    out_ += "}\n";
    out_ += location_lines_;
    return std::move(out_);
  }

 private:
  void value(syntax::Value value) {
    out_ += '%';
    print_integer(out_, value);
  }

  void values(const Values& all) {
    print_list(out_, all, [&](syntax::Value one) { value(one); });
  }

  void type(const syntax::Type& type) {
    if (!is_printable(type)) fail(Code::ResourceExhausted, "a type is too large or nested too deeply");
    const size_t before = out_.size();
    print_type(out_, type);
    budget_.spend_bytes(out_.size() - before);
  }

  void types(const Values& all) {
    out_ += '(';
    print_list(out_, all, [&](syntax::Value one) { type(*program_.value_types[one]); });
    out_ += ')';
  }

  void parameters(const Values& all, std::span<const syntax::Entry> annotations) {
    out_ += '(';
    size_t position = 0;
    print_list(out_, all, [&](syntax::Value parameter) {
      value(parameter);
      out_ += ": ";
      type(*program_.value_types[parameter]);
      if (position < annotations.size()) print_annotations(out_, annotations[position++].value);
    });
    out_ += ')';
  }

  void indent() {
    constexpr int kDeepest = 20;
    out_.append(2 * (1 + std::min(depth_, kDeepest)), ' ');
  }

  /// Each distinct location is spelt once, after the module.
  void location(const ir::Location& where) {
    if (!where) return;
    const auto [entry, is_new] = locations_.try_emplace(*where, locations_.size());
    out_ += " loc(#loc";
    print_integer(out_, entry->second);
    out_ += ')';
    if (!is_new) return;
    std::string_view file = *where;
    const std::string_view last = take_number(file);
    const std::string_view line = last.empty() ? last : take_number(file);
    location_lines_ += cat("#loc", entry->second, " = loc(");
    print_string(location_lines_, file);
    if (!last.empty()) location_lines_ += line.empty() ? cat(':', last, ":0") : cat(':', line, ':', last);
    location_lines_ += ")\n";
  }

  void function(const OpReader& op) {
    const Attribute* signature = op.find("function_type");
    op.require(op.name() == "func" && op.syntax().regions.size() == 1 && signature &&
                   signature->kind == Attribute::Kind::Type,
               "expected a function");
    out_ += op.text_or("sym_visibility", "") == "private" ? "  func.func private " : "  func.func public ";
    print_symbol(out_, op.text("sym_name"));
    parameters(op.syntax().regions[0].parameters, op.array("arg_attrs"));
    out_ += " -> (";
    const std::span<const syntax::Entry> annotations = op.array("res_attrs");
    size_t position = 0;
    print_list(out_, signature->type->results, [&](const syntax::Type* result) {
      type(*result);
      if (position < annotations.size()) print_annotations(out_, annotations[position++].value);
    });
    out_ += ") {\n";
    ops(op.syntax().regions[0]);
    out_ += "  }\n";
  }

  void ops(const syntax::Region& region) {
    const Nesting nesting(depth_);
    for (const syntax::Op& op : region.ops) {
      indent();
      values(op.results);
      if (!op.results.empty()) out_ += " = ";
      const OpReader reader(op, nowhere_, budget_);
      if (op.name == "constant") {
        constant(reader);
      } else {
        generic_form(reader);
      }
      location(op.location);
      out_ += '\n';
    }
  }

  void constant(const OpReader& op) {
    const Attribute* value = op.find("value");
    op.require(value && value->type, "expected 'value' to be a dense tensor");
    if (value->kind != Attribute::Kind::Numbers) op.unsupported("the type of its value is not supported");
    budget_.spend_bytes(value->numbers.type().bytes());
    print_attribute(out_ += "stablehlo.constant ", *value);
  }

  void generic_form(const OpReader& reader) {
    const syntax::Op& op = reader.syntax();
    if (op.name.find('.') != std::string_view::npos) {
      print_string(out_, op.name);
    } else {
      out_ += op.name == "call" || (op.name == "return" && depth_ == 1) ? "\"func." : "\"stablehlo.";
      out_ += op.name;
      out_ += '"';
    }
    out_ += '(';
    values(op.operands);
    out_ += ')';
    if (!op.regions.empty()) {
      out_ += " (";
      print_list(out_, op.regions, [&](const syntax::Region& inner) { region(inner); });
      out_ += ')';
    }
    const size_t before = out_.size();
    print_op_attributes(out_, reader);
    budget_.spend_bytes(out_.size() - before);
    out_ += " : ";
    types(op.operands);
    out_ += " -> ";
    if (op.results.size() == 1) {
      type(*program_.value_types[op.results[0]]);
    } else {
      types(op.results);
    }
  }

  void region(const syntax::Region& region) {
    out_ += "{\n";
    if (!region.parameters.empty()) {
      indent();
      out_ += "^bb0";
      parameters(region.parameters, {});
      out_ += ":\n";
    }
    ops(region);
    indent();
    out_ += '}';
  }

  const syntax::Program& program_;
  const ir::Location nowhere_;
  Budget budget_;
  std::string out_;
  std::unordered_map<std::string_view, int64_t> locations_;
  std::string location_lines_;
  int depth_ = 0;
};

}  // namespace

std::string print(const syntax::Program& program) { return Printer(program).run(); }

}  // namespace ferrule::stablehlo
