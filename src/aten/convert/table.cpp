#include "aten/convert/table.h"

#include <algorithm>
#include <charconv>
#include <map>

#include "aten/query.h"

namespace ferrule::aten {
namespace converters {
namespace {

std::vector<std::string_view> words(std::string_view text) {
  std::vector<std::string_view> result;
  while (!text.empty()) {
    result.push_back(text.substr(0, text.find(' ')));
    text.remove_prefix(std::min(text.size(), result.back().size() + 1));
  }
  return result;
}

Item parse_default(std::string_view text) {
  if (text == "True" || text == "False") return text == "True";
  if (text == "[]") return Items{};
  const char* end = text.data() + text.size();
  if (int64_t integer = 0; std::from_chars(text.begin(), end, integer).ptr == end) return integer;
  if (double real = 0; std::from_chars(text.begin(), end, real).ptr == end) return real;
  return std::string(text);
}

struct Parameter {
  std::string_view name;
  std::optional<Item> absent;
  bool is_promoted = false;
};

std::vector<Parameter> parse_signature(std::string_view signature) {
  std::vector<Parameter> parameters;
  for (std::string_view word : words(signature)) {
    if (word == "OPTIONS") {
      for (const char* name : {"dtype", "layout", "device", "pin_memory"})
        parameters.push_back({name, Item()});
      continue;
    }
    Parameter& parameter = parameters.emplace_back();
    parameter.is_promoted = word.starts_with('$');
    word.remove_prefix(parameter.is_promoted ? 1 : 0);
    parameter.name = word.substr(0, word.find_first_of("=?"));
    if (word.size() > parameter.name.size())
      parameter.absent = word.ends_with('?') ? Item() : parse_default(word.substr(parameter.name.size() + 1));
  }
  return parameters;
}

struct Entry {
  const Row* row;
  OperatorInfo info;
  std::vector<Parameter> parameters;
};

using Table = std::map<std::string, Entry, std::less<>>;

Table make_table() {
  Table table;
  for (const ConverterRows rows :
       {activation_rows(), attention_rows(), convolution_rows(), creation_rows(), fourier_rows(),
        indexing_rows(), loss_rows(), metadata_rows(), movement_rows(), normalisation_rows(), number_rows(),
        pointwise_rows(), pooling_rows(), product_rows(), quantised_rows(), recurrent_rows(),
        reduction_rows(), resampling_rows(), view_rows()}) {
    for (const Row& row : rows) {
      const OperatorInfo info{(row.traits & kView) != 0, (row.traits & kFree) != 0,
                              (row.traits & kHeavy) != 0};
      for (const std::string_view name : words(row.names)) {
        const bool is_qualified = name.find("::") != name.npos || name.starts_with("_operator.") ||
                                  name.starts_with("math.") || name.starts_with("torch.");
        ensure(table
                   .emplace(cat(is_qualified ? "" : "aten::", name),
                            Entry{&row, info, parse_signature(row.signature)})
                   .second,
               "an operator has one converter");
      }
    }
  }
  return table;
}

const Table& table() {
  static const Table instance = make_table();
  return instance;
}

const Entry* find_entry(std::string_view name) {
  const auto found = table().find(name);
  return found == table().end() ? nullptr : &found->second;
}

Call bind(ArrayScope& scope, const Entry& entry, const std::vector<std::string>& names,
          const Items& operands) {
  if (entry.row->signature == "...") return {scope, {}, operands};
  const std::vector<Parameter>& parameters = entry.parameters;
  std::vector<const Item*> given(parameters.size());
  for (size_t i = 0; i < operands.size(); ++i) {
    const bool is_named = i < names.size();
    const size_t slot =
        is_named ? std::ranges::find(parameters, names[i], &Parameter::name) - parameters.begin() : i;
    if (slot >= given.size()) decline("the argument ", is_named ? names[i] : cat(i), " is not supported");
    given[slot] = &operands[i];
  }
  Call call{.scope = scope, .row = entry.row};
  for (size_t i = 0; i < parameters.size(); ++i) {
    if (!given[i] && !parameters[i].absent) decline("the argument ", parameters[i].name, " is missing");
    call.names.push_back(parameters[i].name);
    call.arguments.push_back(given[i] ? *given[i] : *parameters[i].absent);
  }
  return call;
}

/// Applies `change` to a tensor, or to those in a list.
Item map_tensors(const Item& item, const std::function<Array(Array)>& change) {
  if (item.kind() == Item::Kind::Tensor) return item.with_array(change(item.tensor()));
  if (item.kind() != Item::Kind::List) return item;
  Items items;
  for (const Item& member : item.list()) items.push_back(map_tensors(member, change));
  return items;
}

void collect_tensors(const Items& items, Arrays& tensors) {
  for (const Item& item : items) {
    if (item.kind() == Item::Kind::Tensor) tensors.push_back(item.tensor());
    if (item.kind() == Item::Kind::List) collect_tensors(item.list(), tensors);
  }
}

bool is_unknown(const Item& item) {
  return item.kind() == Item::Kind::Unknown || item.kind() == Item::Kind::UnknownTensor ||
         (item.kind() == Item::Kind::List && std::ranges::any_of(item.list(), is_unknown));
}

bool has(const Entry& entry, Trait trait) { return (entry.row->traits & trait) == trait; }

/// Settles the call's type, and casts its arguments as the traits say.
void prepare(Call& call, const Entry& entry, const Arrays& tensors) {
  for (const Array x : tensors) {
    require_element(*entry.row, x.element());
    require(x.rank() <= 64, "a tensor has more than 64 dimensions");
  }
  Items marked;
  for (size_t i = 0; i < call.names.size(); ++i) {
    if (entry.parameters[i].is_promoted) marked.push_back(call.arguments[i]);
  }
  if (marked.empty() && tensors.empty()) return;
  ElementType type = marked.empty() ? tensors[0].element() : result_type(marked);
  const bool is_integral = !is_float(part_type(type));
  if ((has(entry, kNumeric) && type == Bool) || (has(entry, kIntegral) && !is_integral) ||
      (has(entry, kFloat) && is_integral))
    decline("it is not defined for ", type);
  if (has(entry, kToFloat) && is_integral) type = F32;
  call.known_type = type;

  for (size_t i = 0; i < call.names.size(); ++i) {
    Item& argument = call.arguments[i];
    if (entry.parameters[i].is_promoted && !argument.is_none()) {
      const Array x = promoted(call.scope, argument, type);
      argument = has(entry, kWiden) ? widen(x) : x;
    } else if (has(entry, kWiden)) {
      argument = map_tensors(argument, [&](Array x) {
        if (is_float(part_type(x.element())) && x.element() != type)
          decline("expected ", type, ", found ", x.type());
        return widen(x);
      });
    }
  }
}

Item run(ArrayScope& scope, const Entry& entry, const std::vector<std::string>& names,
         const Items& operands) {
  Call call = bind(scope, entry, names, operands);
  if (std::ranges::any_of(operands, is_unknown)) return entry.row->convert(call);
  Arrays tensors;
  collect_tensors(call.arguments, tensors);
  prepare(call, entry, tensors);
  if (has(entry, kFree)) return entry.row->convert(call);
  Arrays prepared;
  collect_tensors(call.arguments, prepared);
  return map_tensors(entry.row->convert(call), [&](Array x) {
    if (has(entry, kWiden) && x.element() == compute_type(call.type()))
      x = cast(x, call.type()).with_strides(x.strides());
    if (has(entry, kPointwise)) x = in_order(x, elementwise_order(x.dims(), prepared));
    if (has(entry, kImage)) x = in_suggested_format(x, tensors.at(0));
    const auto covers = [&](Array source) { return source.is_whole() && source.count() == x.count(); };
    bool is_whole = is_dense(x);
    if (has(entry, kView)) is_whole = is_whole && std::ranges::all_of(tensors, covers);
    // What writes `src` over `self` keeps the storage of `self`, or copies all of it, offset and gaps
    // included.
    if (call["src"].is_tensor() && call["self"].is_tensor()) is_whole = is_whole && covers(call.self());
    return x.with_strides(x.strides(), is_whole);
  });
}

}  // namespace

const Item& Call::operator[](std::string_view name) const {
  return (*this)[static_cast<int>(names.empty() ? arguments.size()
                                                : std::ranges::find(names, name) - names.begin())];
}

const Item& Call::operator[](int position) const {
  static const Item none;
  return position < std::ssize(arguments) ? arguments[position] : none;
}

int64_t Call::axis(std::string_view name) const { return wrap_axis((*this)[name].integer(), self().rank()); }

ElementType Call::type() const {
  if (known_type) return *known_type;
  if (std::ranges::any_of(arguments, is_unknown)) throw NotKnown();
  decline("expected a tensor");
}

void require_element(const Row& row, ElementType element) {
  if (is_float(element) && bit_width(element) == 8 && (row.traits & (kFloat8 | kView)) != 0) return;
  if (!is_supported(element) || (is_complex(element) && (row.traits & (kComplex | kFree)) == 0))
    decline(element, " is not supported");
}

const Row* find_row(std::string_view name) {
  const Entry* entry = find_entry(name);
  if (!entry) entry = find_entry(functional_name(name));
  return entry ? entry->row : nullptr;
}

Item convert_call(ArrayScope& scope, const aten::Attributes& attributes, const Items& operands) {
  if (const Entry* entry = find_entry(attributes.name))
    return run(scope, *entry, attributes.argument_names, operands);
  const Entry* entry = find_entry(functional_name(attributes.name));
  require(entry && !has(*entry, kView) && !operands.empty(), "there is no converter for it");
  const Item result = run(scope, *entry, attributes.argument_names, operands);
  return run(scope, *find_entry(kAssign), {}, {operands[0], result});
}

int64_t wrap_axis(int64_t axis, int64_t rank) {
  const int64_t count = std::max<int64_t>(rank, 1);
  if (axis < -count || axis >= count)
    decline("dimension ", axis, " is out of range for ", rank, " dimensions");
  return axis < 0 ? axis + count : axis;
}

Dims wrap_axes(const Dims& axes, int64_t rank) {
  Dims result;
  for (const int64_t axis : axes) {
    require(!contains(result, wrap_axis(axis, rank)), "a dimension is repeated");
    result.push_back(wrap_axis(axis, rank));
  }
  return rank == 0 ? Dims{} : result;
}

}  // namespace converters

const OperatorInfo* find_operator(std::string_view name) {
  const converters::Entry* entry = converters::find_entry(name);
  return entry ? &entry->info : nullptr;
}

std::vector<std::string_view> operator_names() {
  std::vector<std::string_view> names;
  for (const auto& [name, entry] : converters::table()) names.push_back(name);
  return names;
}

}  // namespace ferrule::aten
