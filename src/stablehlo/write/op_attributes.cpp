#include "stablehlo/write/op_attributes.h"

#include <algorithm>
#include <unordered_map>

#include "stablehlo/write/literals.h"

namespace ferrule::stablehlo {
namespace {

using syntax::Attribute;
using Names = std::initializer_list<std::string_view>;

/// The tree keeps the value of an attribute but not its form, which follows from its name.
enum class Form : uint8_t {
  AsItIs,
  Aliases,
  Bool,
  Bools,
  Enumerator,
  I32,
  I64,
  I64s,
  Layouts,
  Pairs,
  Precisions,
  Symbol,
  Symbols,
  Unit,
};

std::unordered_map<std::string_view, Form> make_forms() {
  std::unordered_map<std::string_view, Form> forms;
  const auto add = [&](Form form, Names names) {
    for (std::string_view name : names) forms[name] = form;
  };
  add(Form::AsItIs, {"backend_config", "call_target_name", "composite_attributes", "einsum_config", "epsilon",
                     "error_message", "indices_of_shape_operands", "infeed_config", "layout", "name",
                     "outfeed_config", "replica_groups", "value"});
  add(Form::Aliases, {"output_operand_aliases"});
  add(Form::Bool, {"has_side_effect", "indices_are_sorted", "is_host_transfer", "is_stable", "left_side",
                   "lower", "unique_indices", "unit_diagonal"});
  add(Form::Bools, {"window_reversal"});
  add(Form::Enumerator, {"compare_type", "comparison_direction", "fft_type", "rng_algorithm",
                         "rng_distribution", "transpose_a"});
  add(Form::I32, {"api_version", "exponent_bits", "index", "mantissa_bits", "version"});
  add(Form::I64, {"all_gather_dim", "batch_dims", "batch_group_count", "concat_dimension", "dim", "dimension",
                  "feature_group_count", "feature_index", "iota_dimension", "k", "scatter_dimension",
                  "split_count", "split_dimension"});
  add(Form::I64s, {"base_dilations", "broadcast_dimensions", "broadcast_sizes", "dimensions",
                   "edge_padding_high", "edge_padding_low", "fft_length", "interior_padding", "lhs_dilation",
                   "limit_indices", "permutation", "rhs_dilation", "slice_sizes", "start_indices", "strides",
                   "window_dilations", "window_dimensions", "window_strides"});
  add(Form::Layouts, {"operand_layouts", "result_layouts"});
  add(Form::Pairs, {"padding", "source_target_pairs"});
  add(Form::Precisions, {"precision_config"});
  add(Form::Symbol, {"callee", "decomposition"});
  add(Form::Symbols, {"called_computations"});
  add(Form::Unit, {"use_global_device_ids"});
  return forms;
}

bool is_word(std::string_view text) {
  const auto is_letter = [](char c) { return ((c | 0x20) >= 'a' && (c | 0x20) <= 'z') || c == '_'; };
  return !text.empty() && is_letter(text[0]) && std::ranges::all_of(text, [&](char c) {
    return is_letter(c) || c == '.' || (c >= '0' && c <= '9');
  });
}

/// Whether an attribute that no op defines is kept. Those have the prefix of a dialect.
bool is_annotation(const syntax::Entry& entry) {
  const std::string_view name = entry.name;
  const bool places = (name.find("sharding") != std::string_view::npos && !name.starts_with("mhlo.spmd_")) ||
                      name == "mhlo.layout_mode" || name == "mhlo.frontend_attributes";
  return name.find('.') != std::string_view::npos && !places && is_word(name) && is_printable(*entry.value);
}

/// Prints the braces and commas around entries.
class Dictionary {
 public:
  explicit Dictionary(std::string& out) : out_(out) {}

  /// The caller prints the value.
  std::string& entry(std::string_view key) {
    out_ += std::exchange(empty_, false) ? " {" : ", ";
    out_ += key;
    return out_ += " = ";
  }
  void close() { out_ += empty_ ? "" : "}"; }

 private:
  std::string& out_;
  bool empty_ = true;
};

void print_enumerator(std::string& out, const OpReader& op, std::string_view name, const Attribute* value) {
  const std::string enumerator = op.to_text(value, name);
  op.require(is_word(enumerator), "'", enumerator, "' is not a value of ", name);
  if (name == "compare_type") name = "comparison_type";
  if (name == "transpose_a") name = "transpose";
  out += cat("#stablehlo<", name, ' ', enumerator, '>');
}

void print_alias(std::string& out, const OpReader& op, const Attribute& alias) {
  const auto path = [&](std::string_view name) { return op.to_dims(alias.find(name), name); };
  out += cat("#stablehlo.output_operand_alias<output_tuple_indices = ", path("output_tuple_indices"),
             ", operand_index = ", op.to_integer(alias.find("operand_index"), "operand_index"),
             ", operand_tuple_indices = ", path("operand_tuple_indices"), '>');
}

void print_layout(std::string& out, const Dims& order) {
  out += cat("dense<", order.empty() ? "" : cat(order), "> : tensor<", order.size(), "xindex>");
}

void print_pairs(std::string& out, const Dims& flat) {
  out += "dense<[";
  for (size_t i = 0; i + 1 < flat.size(); i += 2)
    out += cat(i ? ", [" : "[", flat[i], ", ", flat[i + 1], ']');
  out += cat("]> : tensor<", flat.size() / 2, "x2xi64>");
}

/// Bytecode spells out defaults, some of which are not valid in text.
bool is_default(const OpReader& op, Form form, std::string_view name, const Attribute& value) {
  switch (form) {
    case Form::AsItIs: return value.kind == Attribute::Kind::String && value.text.empty();
    case Form::Aliases:
    case Form::Precisions:
    case Form::Symbols: return op.array(name).empty();
    case Form::Bools: return !contains(op.dims(name), 1);
    case Form::Enumerator: return value.text == "NOTYPE";
    case Form::Layouts: return op.array("operand_layouts").empty() && op.array("result_layouts").empty();
    case Form::Pairs: return op.dims(name).empty();
    case Form::Unit: return !op.flag(name);
    default: return false;
  }
}

void print_value(std::string& out, const OpReader& op, Form form, std::string_view name,
                 const Attribute& value) {
  const auto items = [&](const auto& print) {
    out += '[';
    print_list(out, op.array(name), [&](const syntax::Entry& item) { print(item.value); });
    out += ']';
  };
  switch (form) {
    case Form::AsItIs:
      if (!is_printable(value)) op.unsupported("the form of '", name, "' is not supported");
      return print_attribute(out, value);
    case Form::Aliases: return items([&](const Attribute* item) { print_alias(out, op, *item); });
    case Form::Bool: out += op.flag(name) ? "true" : "false"; return;
    case Form::Bools:
      out += "array<i1: ";
      print_list(out, op.dims(name), [&](int64_t flag) { out += flag ? "true" : "false"; });
      out += '>';
      return;
    case Form::Enumerator: return print_enumerator(out, op, name, &value);
    case Form::I32:
    case Form::I64:
      print_integer(out, op.to_integer(&value, name));
      out += form == Form::I32 ? " : i32" : " : i64";
      return;
    case Form::I64s: {
      const Dims values = op.to_dims(&value, name);
      out += values.empty() ? "array<i64" : "array<i64: ";
      print_integers(out, values);
      out += '>';
      return;
    }
    case Form::Layouts:
      return items([&](const Attribute* item) { print_layout(out, op.to_dims(item, name)); });
    case Form::Pairs: return print_pairs(out, op.dims(name));
    case Form::Precisions:
      return items([&](const Attribute* item) { print_enumerator(out, op, "precision", item); });
    case Form::Symbol: return print_symbol(out, op.text(name));
    case Form::Symbols:
      return items([&](const Attribute* item) { print_symbol(out, op.to_text(item, name)); });
    case Form::Unit: out += "unit"; return;
  }
}

/// The lists that are not empty, and then the axis of the index vector if the op has one.
void print_structure(std::string& out, const OpReader& op, std::string_view kind, Names lists) {
  out += cat("#stablehlo.", kind, '<');
  const char* separator = "";
  for (std::string_view name : lists) {
    const Dims axes = op.dims(name);
    if (!axes.empty()) out += cat(std::exchange(separator, ", "), name, " = ", axes);
  }
  if (kind != "dot") out += cat(separator, "index_vector_dim = ", op.integer_or("index_vector_dim", 0));
  out += '>';
}

/// As in "[b, 0, 1, f]": what each axis of an array is for.
void print_convolution_layout(std::string& out, const OpReader& op, std::string_view array, Names roles,
                              std::string_view letters) {
  const Dims spatial = op.dims(cat(array, "_spatial_dimensions"));
  std::vector<std::string> labels(spatial.size() + 2);
  const auto label = [&](int64_t axis, std::string text) {
    op.require(axis >= 0 && axis < std::ssize(labels), "the ", array, " has no axis ", axis);
    labels[axis] = std::move(text);
  };
  for (size_t i : {0, 1}) label(op.integer(cat(array, '_', roles.begin()[i], "_dimension")), {letters[i]});
  for (size_t i = 0; i < spatial.size(); ++i) label(spatial[i], cat(i));
  out += cat(labels);
}

/// Gathers the attributes that the tree has spread.
void print_structures(Dictionary& dictionary, const OpReader& op) {
  const std::string_view name = op.name();
  if (name == "dot_general") {
    print_structure(dictionary.entry("dot_dimension_numbers"), op, "dot",
                    {"lhs_batching_dimensions", "rhs_batching_dimensions", "lhs_contracting_dimensions",
                     "rhs_contracting_dimensions"});
  } else if (name == "gather" || name == "dynamic_gather") {
    print_structure(dictionary.entry("dimension_numbers"), op, "gather",
                    {"offset_dims", "collapsed_slice_dims", "operand_batching_dims",
                     "start_indices_batching_dims", "start_index_map"});
  } else if (name == "scatter") {
    print_structure(dictionary.entry("scatter_dimension_numbers"), op, "scatter",
                    {"update_window_dims", "inserted_window_dims", "input_batching_dims",
                     "scatter_indices_batching_dims", "scatter_dims_to_operand_dims"});
  } else if (name == "convolution" || name == "dynamic_conv") {
    std::string& out = dictionary.entry("dimension_numbers");
    print_convolution_layout(out += "#stablehlo.conv<", op, "input", {"batch", "feature"}, "bf");
    print_convolution_layout(out += 'x', op, "kernel", {"input_feature", "output_feature"}, "io");
    print_convolution_layout(out += "->", op, "output", {"batch", "feature"}, "bf");
    out += '>';
  } else if (name == "send" || name == "recv" || op.integer_or("channel_id", 0) != 0) {
    dictionary.entry("channel_handle") += cat("#stablehlo.channel_handle<handle = ", op.integer("channel_id"),
                                              ", type = ", op.integer_or("channel_type", 1), '>');
  }
}

}  // namespace

void print_symbol(std::string& out, std::string_view name) {
  out += '@';
  if (is_word(name)) {
    out += name;
  } else {
    print_string(out, name);
  }
}

void print_op_attributes(std::string& out, const OpReader& op) {
  static const auto forms = make_forms();
  // An op of another dialect has no attribute that the tree spreads or that is only a hint.
  const bool is_foreign = op.name().find('.') != std::string_view::npos;
  Dictionary dictionary(out);
  for (const Attribute* list : {op.syntax().properties, op.syntax().attributes}) {
    if (!list || list->kind != Attribute::Kind::Dictionary) continue;
    for (const syntax::Entry& entry : list->entries) {
      if (op.find(entry.name) != entry.value) continue;
      if (const auto form = forms.find(entry.name); form != forms.end()) {
        if (is_default(op, form->second, entry.name, *entry.value)) continue;
        print_value(dictionary.entry(entry.name), op, form->second, entry.name, *entry.value);
      } else if (is_annotation(entry) || (is_foreign && is_word(entry.name) && is_printable(*entry.value))) {
        print_attribute(dictionary.entry(entry.name), *entry.value);
      }
    }
  }
  print_structures(dictionary, op);
  dictionary.close();
}

void print_annotations(std::string& out, const Attribute* annotations) {
  if (!annotations) return;
  Dictionary dictionary(out);
  for (const syntax::Entry& entry : annotations->entries) {
    if (is_annotation(entry)) print_attribute(dictionary.entry(entry.name), *entry.value);
  }
  dictionary.close();
}

}  // namespace ferrule::stablehlo
