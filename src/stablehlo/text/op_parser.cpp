#include "stablehlo/text/op_parser.h"

#include "stablehlo/text/read_text.h"

namespace ferrule::stablehlo {
namespace text {
namespace {

using syntax::Attribute;

/// An op's name in the syntax tree.
std::string_view tree_name(std::string_view name) {
  if (name == "builtin.module") return "module";
  if (name == "arith.constant") return "constant";
  for (std::string_view dialect : {"stablehlo.", "func."}) {
    if (name.starts_with(dialect)) return name.substr(dialect.size());
  }
  return name;
}

/// Leaves the members of tuples to the importer.
bool look_alike(const syntax::Type& a, const syntax::Type& b) {
  return a.kind == b.kind && a.element == b.element && a.dims == b.dims &&
         a.members.size() == b.members.size();
}

}  // namespace

syntax::Region OpParser::top_level() {
  syntax::Region top;
  while (!in_.at_end()) {
    if (in_.peek() == '#' || in_.peek() == '!') {
      parse_.alias_definition();
    } else if (in_.text().substr(in_.offset()).starts_with("{-#")) {
      in_.group();
    } else {
      top.ops.push_back(operation());
    }
  }
  for (const auto& [location, offset] : unresolved_locations_) {
    in_.seek(offset);
    if (const ir::Location line = parse_.location()) *location = *line;
  }
  return top;
}

syntax::Op OpParser::operation() {
  const auto [line, column] = in_.position();
  const auto location = std::make_shared<std::string>(cat("<text>:", line, ':', column));
  std::vector<std::pair<std::string_view, int64_t>> names;
  if (in_.peek() == '%') {
    do {
      const std::string_view name = in_.name('%');
      names.emplace_back(name, in_.accept(":") ? in_.digits() : 1);
    } while (in_.accept(","));
    in_.expect("=");
  }

  const bool generic = in_.peek() == '"';
  if (!generic && !in_.at_word()) in_.expected("an op");
  const std::string_view name = generic ? in_.quoted() : in_.word();
  Draft draft{{.name = tree_name(name), .location = location}};
  if (generic) {
    generic_form(draft);
  } else {
    const size_t dot = name.find('.');
    pretty_form(draft, dot == std::string_view::npos ? "" : name.substr(0, dot));
  }
  spread_structures(draft.attributes);
  if (!draft.attributes.empty())
    draft.op.attributes = program_.keep(Attribute::dictionary(std::move(draft.attributes)));

  for (const syntax::Type* type : draft.result_types) draft.op.results.push_back(program_.add_value(type));
  const int64_t total = std::ssize(draft.op.results);
  int64_t named = 0;
  for (const auto& [result, count] : names) {
    if (count == 0 || count > total - named) in_.error(name, " has ", total, " results, and more names");
    define(result, draft.op.results[named], count);
    named += count;
  }
  if (named != 0 && named != total) in_.error(name, " has ", total, " results, and ", named, " names");
  if (in_.accept_word("loc")) {
    unresolved_locations_.emplace_back(location, in_.offset());
    in_.group();
  }
  return std::move(draft.op);
}

void OpParser::generic_form(Draft& draft) {
  operand_list(draft);
  if (in_.accept("<")) {
    parse_.dictionary(draft.attributes);
    in_.expect(">");
  }
  if (in_.peek() == '(') region_list(draft);
  tail(draft);
}

void OpParser::spread_structures(Entries& attributes) {
  // More than any of StableHLO's has, so that an alias cannot multiply a large dictionary.
  constexpr size_t kMostFields = 16;
  for (size_t i = 0, count = attributes.size(); i < count; ++i) {
    const auto [name, value] = attributes[i];
    if (value->kind != Attribute::Kind::Dictionary || value->entries.size() > kMostFields) continue;
    if (name.ends_with("dimension_numbers")) {
      attributes.insert(attributes.end(), value->entries.begin(), value->entries.end());
    } else if (name == "channel_handle") {
      if (const Attribute* handle = value->find("handle")) attributes.push_back({"channel_id", handle});
      if (const Attribute* type = value->find("type")) attributes.push_back({"channel_type", type});
    }
  }
}

void OpParser::define(std::string_view name, syntax::Value first, int64_t count) {
  std::vector<Binding>& meanings = bindings_[name];
  if (!meanings.empty() && meanings.back().depth == depth_) in_.error('%', name, " is defined twice");
  meanings.push_back({first, count, depth_});
  defined_.push_back(name);
}

syntax::Value OpParser::operand() {
  const size_t start = in_.offset();
  const std::string_view name = in_.name('%');
  const int64_t number = in_.accept("#") ? in_.digits() : 0;
  const auto found = bindings_.find(name);
  if (found == bindings_.end() || found->second.empty() || number >= found->second.back().count) {
    in_.seek(start);
    in_.expected("a value that is defined");
  }
  return found->second.back().first + static_cast<syntax::Value>(number);
}

void OpParser::operand_list(Draft& draft) {
  in_.list("(", ")", [&] { draft.op.operands.push_back(operand()); });
}

OpParser::Parameters OpParser::parameter_list() {
  Parameters parameters;
  in_.list("(", ")", [&] {
    const std::string_view name = in_.name('%');
    in_.expect(":");
    parameters.push_back({name, parse_.type()});
    skip_location();
  });
  return parameters;
}

syntax::Region OpParser::region(Parameters parameters) {
  const Nesting nesting(depth_);
  const size_t outer_names = defined_.size();
  in_.expect("{");
  if (parameters.empty() && in_.peek() == '^') {
    in_.name('^');
    if (in_.peek() == '(') parameters = parameter_list();
    in_.expect(":");
  }
  syntax::Region region;
  for (const auto& [name, type] : parameters) {
    region.parameters.push_back(program_.add_value(type));
    define(name, region.parameters.back(), 1);
  }
  while (!in_.accept("}")) region.ops.push_back(operation());
  for (; defined_.size() > outer_names; defined_.pop_back()) bindings_[defined_.back()].pop_back();
  return region;
}

void OpParser::region_list(Draft& draft) {
  in_.list("(", ")", [&] { draft.op.regions.push_back(region()); });
}

void OpParser::skip_location() {
  if (in_.accept_word("loc")) in_.group();
}

void OpParser::optional_attributes(Draft& draft) {
  if (in_.peek() == '{') parse_.dictionary(draft.attributes);
}

void OpParser::tail(Draft& draft) {
  optional_attributes(draft);
  in_.expect(":");
  const bool parenthesised = in_.peek() == '(';
  const SyntaxTypes types = parenthesised ? parse_.result_types() : parse_.types();
  if (!parenthesised && in_.peek() != '-') {
    draft.result_types = {types.back()};
    return;
  }
  const std::vector<syntax::Value>& operands = draft.op.operands;
  if (types.size() != operands.size())
    in_.error(draft.op.name, " has ", operands.size(), " operands and ", types.size(), " types for them");
  for (size_t i = 0; i < types.size(); ++i) {
    if (!look_alike(*types[i], *program_.value_types[operands[i]])) {
      in_.error("operand ", i, " of ", draft.op.name, " is defined with another type");
    }
  }
  in_.expect("->");
  draft.result_types = parse_.result_types();
}

}  // namespace text

syntax::Program read_text(std::string_view text) {
  if (text.starts_with("\xef\xbb\xbf")) text.remove_prefix(3);
  syntax::Program program(text.size());
  program.set_top_level(text::OpParser(text, program).top_level());
  return program;
}

}  // namespace ferrule::stablehlo
