// The pretty forms of ops. Each is read after the op's name, up to its location.
#include <algorithm>

#include "stablehlo/text/op_parser.h"

namespace ferrule::stablehlo::text {
namespace {

using syntax::Attribute;

struct Keyword {
  std::string_view op;
  std::string_view keyword;
  std::string_view attribute;
};

/// The first row that fits applies, and one without an op fits all. Other keywords name their attribute.
constexpr Keyword kKeywords[] = {
    {"broadcast", "sizes", "broadcast_sizes"},
    {"broadcast_in_dim", "dims", "broadcast_dimensions"},
    {"dynamic_broadcast_in_dim", "dims", "broadcast_dimensions"},
    {"dynamic_iota", "dim", "iota_dimension"},
    {"iota", "dim", "iota_dimension"},
    {"rng_bit_generator", "algorithm", "rng_algorithm"},
    {"transpose", "dims", "permutation"},
    {"", "config", "einsum_config"},
    {"", "dim", "dimension"},
    {"", "dims", "dimensions"},
    {"", "distribution", "rng_distribution"},
    {"", "high", "edge_padding_high"},
    {"", "interior", "interior_padding"},
    {"", "length", "fft_length"},
    {"", "lhs_dilate", "lhs_dilation"},
    {"", "low", "edge_padding_low"},
    {"", "precision", "precision_config"},
    {"", "reverse", "window_reversal"},
    {"", "rhs_dilate", "rhs_dilation"},
    {"", "sizes", "slice_sizes"},
    {"", "stride", "window_strides"},
    {"", "type", "fft_type"},
};

std::string_view attribute_name(std::string_view op, std::string_view keyword) {
  for (const Keyword& row : kKeywords) {
    if (row.keyword == keyword && (row.op.empty() || row.op == op)) return row.attribute;
  }
  return keyword;
}

}  // namespace

void OpParser::pretty_form(Draft& draft, std::string_view dialect) {
  using Form = void (OpParser::*)(Draft&);
  static constexpr std::pair<std::string_view, Form> kForms[] = {
      {"call", &OpParser::call},
      {"chlo.constant", &OpParser::constant},
      {"chlo.scan", &OpParser::scan},
      {"chlo.top_k", &OpParser::top_k},
      {"compare", &OpParser::compare},
      {"composite", &OpParser::composite},
      {"constant", &OpParser::constant},
      {"convolution", &OpParser::convolution},
      {"custom_call", &OpParser::call},
      {"func", &OpParser::function},
      {"get_tuple_element", &OpParser::get_tuple_element},
      {"module", &OpParser::module},
      {"optimization_barrier", &OpParser::optimization_barrier},
      {"reduce", &OpParser::reduce},
      {"return", &OpParser::return_op},
      {"sdy.constant", &OpParser::constant},
      {"sdy.manual_computation", &OpParser::sharded_computation},
      {"sdy.mesh", &OpParser::mesh},
      {"sdy.named_computation", &OpParser::sharded_computation},
      {"sdy.return", &OpParser::return_op},
      {"slice", &OpParser::slice},
      {"while", &OpParser::while_loop},
  };
  const std::string_view name = draft.op.name;
  for (const auto& [op, form] : kForms) {
    if (op == name) return (this->*form)(draft);
  }
  if (dialect == "check") return check(draft);
  if (dialect == "sdy") return sharding(draft);
  if (dialect.empty()) in_.error("expected an op, found '", name, '\'');
  if (dialect != "stablehlo" && dialect != "chlo") {
    fail(Code::Unimplemented, name, " at ", *draft.op.location, ": this op is not supported");
  }
  clauses(draft);
  tail(draft);
}

void OpParser::clauses(Draft& draft) {
  if (in_.peek() != '%' && !in_.at_word()) return;
  do {
    if (in_.peek() == '%') {
      draft.op.operands.push_back(operand());
    } else {
      keyword_clause(draft);
    }
  } while (in_.accept(","));
}

void OpParser::keyword_clause(Draft& draft) {
  const auto read = [&](std::string_view name) {
    draft.attributes.push_back({name, parse_.attribute(false)});
  };
  if (in_.text().substr(in_.offset()).starts_with("dense")) return read("value");
  const std::string_view keyword = in_.word();
  in_.expect("=");
  if (keyword == "batching_dims" || keyword == "contracting_dims") {
    const bool batching = keyword == "batching_dims";
    read(batching ? "lhs_batching_dimensions" : "lhs_contracting_dimensions");
    in_.expect("x");
    read(batching ? "rhs_batching_dimensions" : "rhs_contracting_dimensions");
  } else if (keyword == "format") {
    in_.expect("e");
    draft.attributes.push_back({"exponent_bits", program_.integer(in_.digits())});
    in_.expect("m");
    draft.attributes.push_back({"mantissa_bits", program_.integer(in_.digits())});
  } else if (keyword == "pad") {
    Entries flat;
    in_.list("[", "]", [&] { in_.list("[", "]", [&] { flat.push_back({{}, parse_.attribute()}); }); });
    draft.attributes.push_back({"padding", program_.keep(Attribute::array(std::move(flat)))});
  } else {
    read(attribute_name(draft.op.name, keyword));
  }
}

void OpParser::module(Draft& draft) {
  if (in_.peek() == '@') draft.attributes.push_back({"sym_name", parse_.symbol()});
  if (in_.accept_word("attributes")) parse_.dictionary(draft.attributes);
  draft.op.regions.push_back(region());
}

void OpParser::function(Draft& draft) {
  if (in_.at_word()) draft.attributes.push_back({"sym_visibility", parse_.attribute(false)});
  draft.attributes.push_back({"sym_name", parse_.symbol()});
  const auto annotations = [&] {
    return syntax::Entry{{},
                         in_.peek() == '{' ? parse_.dictionary() : program_.keep(Attribute::dictionary({}))};
  };
  syntax::Type signature{syntax::Type::Kind::Function};
  Parameters parameters;
  Entries parameter_annotations;
  in_.list("(", ")", [&] {
    // A function that is only declared has no names for its parameters.
    const std::string_view name = in_.peek() == '%' ? in_.name('%') : "";
    if (!name.empty()) in_.expect(":");
    signature.members.push_back(parse_.type());
    parameters.push_back({name, signature.members.back()});
    parameter_annotations.push_back(annotations());
    skip_location();
  });
  Entries result_annotations;
  if (in_.accept("->")) {
    if (in_.peek() != '(') {
      signature.results.push_back(parse_.type());
    } else {
      in_.list("(", ")", [&] {
        signature.results.push_back(parse_.type());
        result_annotations.push_back(annotations());
      });
    }
  }
  const Attribute type{Attribute::Kind::Type, program_.keep(std::move(signature))};
  draft.attributes.push_back({"function_type", program_.keep(type)});
  draft.attributes.push_back(
      {"arg_attrs", program_.keep(Attribute::array(std::move(parameter_annotations)))});
  draft.attributes.push_back({"res_attrs", program_.keep(Attribute::array(std::move(result_annotations)))});
  if (in_.accept_word("attributes")) parse_.dictionary(draft.attributes);
  draft.op.regions.push_back(in_.peek() == '{' ? region(std::move(parameters)) : syntax::Region{});
}

void OpParser::return_op(Draft& draft) {
  optional_attributes(draft);
  if (in_.peek() != '%') return;
  clauses(draft);
  tail(draft);
  draft.result_types.clear();
}

void OpParser::call(Draft& draft) {
  draft.attributes.push_back({draft.op.name == "call" ? "callee" : "call_target_name", parse_.symbol()});
  operand_list(draft);
  tail(draft);
}

void OpParser::constant(Draft& draft) {
  if (in_.peek() == '(') return generic_form(draft);
  optional_attributes(draft);
  const Attribute* value = parse_.attribute();
  if (!value->type) in_.error("expected the value of a constant to be a dense tensor");
  draft.attributes.push_back({"value", value});
  draft.result_types = {value->type};
}

void OpParser::compare(Draft& draft) {
  draft.attributes.push_back({"comparison_direction", parse_.attribute(false)});
  for (int i = 0; i < 2; ++i) {
    in_.expect(",");
    draft.op.operands.push_back(operand());
  }
  if (in_.accept(",")) draft.attributes.push_back({"compare_type", parse_.attribute(false)});
  tail(draft);
}

void OpParser::composite(Draft& draft) {
  draft.attributes.push_back({"name", parse_.attribute(false)});
  clauses(draft);
  if (in_.peek() == '(') region_list(draft);
  tail(draft);
}

void OpParser::convolution(Draft& draft) {
  operand_list(draft);
  in_.expect_word("dim_numbers");
  in_.expect("=");
  parse_.convolution_dimensions(draft.attributes);
  in_.expect(",");
  in_.expect_word("window");
  in_.expect("=");
  in_.expect("{");
  while (!in_.accept("}")) {
    keyword_clause(draft);
    in_.accept(",");
  }
  tail(draft);
}

void OpParser::get_tuple_element(Draft& draft) {
  draft.op.operands.push_back(operand());
  in_.expect("[");
  draft.attributes.push_back({"index", program_.integer(in_.digits())});
  in_.expect("]");
  tail(draft);
}

void OpParser::optimization_barrier(Draft& draft) {
  optional_attributes(draft);
  if (in_.peek() == '(') return operand_list(draft);
  clauses(draft);
  in_.expect(":");
  draft.result_types = parse_.types();
}

void OpParser::reduce(Draft& draft) {
  std::vector<syntax::Value>& operands = draft.op.operands;
  std::vector<syntax::Value> inits;
  do {
    in_.expect("(");
    operands.push_back(operand());
    in_.expect_word("init");
    in_.expect(":");
    inits.push_back(operand());
    in_.expect(")");
  } while (in_.accept(","));
  operands.insert(operands.end(), inits.begin(), inits.end());
  const bool compact = in_.accept_word("applies");
  if (compact) in_.expect("stablehlo.");
  const std::string_view combiner = compact ? in_.word() : "";
  in_.expect_word("across");
  keyword_clause(draft);
  tail(draft);

  if (compact) {
    const auto scalar = [&] { return program_.add_value(program_.value_types[inits[0]]); };
    syntax::Region body{{scalar(), scalar()}};
    body.ops.push_back({combiner, body.parameters, {scalar()}});
    body.ops.push_back({"return", body.ops[0].results});
    draft.op.regions.push_back(std::move(body));
    return;
  }
  // The text pairs each accumulator with its element; the region takes all accumulators first.
  in_.expect_word("reducer");
  Parameters parameters(operands.size());
  for (size_t i = 0; i < inits.size(); ++i) {
    const Parameters pair = parameter_list();
    if (pair.size() != 2) in_.error("expected two parameters for each input of the reduction");
    parameters[i] = pair[0];
    parameters[inits.size() + i] = pair[1];
  }
  draft.op.regions.push_back(region(std::move(parameters)));
}

void OpParser::slice(Draft& draft) {
  draft.op.operands.push_back(operand());
  Dims starts;
  Dims limits;
  Dims strides;
  in_.list("[", "]", [&] {
    starts.push_back(in_.digits());
    in_.expect(":");
    limits.push_back(in_.digits());
    strides.push_back(in_.accept(":") ? in_.digits() : 1);
  });
  draft.attributes = {{"start_indices", program_.integers(starts)},
                      {"limit_indices", program_.integers(limits)},
                      {"strides", program_.integers(strides)}};
  tail(draft);
}

void OpParser::while_loop(Draft& draft) {
  Parameters parameters;
  in_.list("(", ")", [&] {
    parameters.push_back({in_.name('%')});
    in_.expect("=");
    draft.op.operands.push_back(operand());
  });
  if (in_.accept(":")) draft.result_types = parse_.types();
  if (draft.result_types.size() != parameters.size()) in_.error("expected a type for each value of the loop");
  for (size_t i = 0; i < parameters.size(); ++i) parameters[i].type = draft.result_types[i];
  if (in_.accept_word("attributes")) parse_.dictionary(draft.attributes);
  for (std::string_view keyword : {"cond", "do"}) {
    in_.expect_word(keyword);
    draft.op.regions.push_back(region(parameters));
  }
}

void OpParser::scan(Draft& draft) {
  operand_list(draft);
  const int64_t inputs = std::ssize(draft.op.operands);
  in_.expect_word("inits");
  operand_list(draft);
  draft.attributes.push_back(
      {"operandSegmentSizes", program_.integers({inputs, std::ssize(draft.op.operands) - inputs})});
  keyword_clause(draft);
  if (in_.accept_word("attributes")) parse_.dictionary(draft.attributes);
  draft.op.regions.push_back(region());
  tail(draft);
}

void OpParser::top_k(Draft& draft) {
  in_.expect("(");
  clauses(draft);
  in_.expect(")");
  tail(draft);
}

void OpParser::check(Draft& draft) {
  clauses(draft);
  if (draft.op.name.ends_with("_const")) return optional_attributes(draft);
  tail(draft);
  draft.result_types.clear();
}

void OpParser::mesh(Draft& draft) {
  draft.attributes.push_back({"sym_name", parse_.symbol()});
  in_.expect("=");
  draft.attributes.push_back({"mesh", parse_.attribute()});
  optional_attributes(draft);
}

/// Keeps the operands of an sdy op, its sharding and its group, and skips the rest.
void OpParser::sharding(Draft& draft) {
  while (in_.peek() != ':') {
    if (in_.peek() == '%') {
      draft.op.operands.push_back(operand());
    } else if (in_.peek() == '<') {
      draft.attributes.push_back({"sharding", parse_.attribute()});
    } else if (in_.accept("group_id=")) {
      draft.attributes.push_back({"group_id", parse_.attribute(false)});
    } else if (in_.peek() == '{' || in_.peek() == '[') {
      in_.group();
    } else if (!in_.accept("=")) {
      parse_.attribute(false);
    }
  }
  tail(draft);
  if (draft.op.name == "sdy.sharding_group") draft.result_types.clear();
}

void OpParser::sharded_computation(Draft& draft) {
  if (in_.peek() == '<') in_.group();
  operand_list(draft);
  while (in_.at_word()) {
    const std::string_view name = in_.word();
    in_.expect("=");
    draft.attributes.push_back({name, program_.keep(Attribute::opaque(in_.group()))});
  }
  draft.op.regions.push_back(region(parameter_list()));
  tail(draft);
}

}  // namespace ferrule::stablehlo::text
