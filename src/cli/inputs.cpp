#include "cli/inputs.h"

#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <map>
#include <variant>

#include "base/error.h"
#include "base/hash.h"
#include "cli/json_values.h"
#include "cli/npy.h"
#include "cli/safetensors.h"
#include "formats/zip.h"
#include "values/signatures.h"

namespace ferrule::cli {
namespace {

using values::ValuePath;

/// A word that is no file: JSON, a placeholder, or a bare string.
struct Literal {
  std::string text;
};
using Input = std::variant<InputArray, Json, Literal, NamedArrays>;

bool is_file(const std::string& word) { return access(word.c_str(), F_OK) == 0; }

/// A misspelt file must not pass for a string.
bool names_file(const std::string& word) {
  const std::string extension = formats::extension_of(word);
  return word == "-" || extension == ".npy" || extension == ".npz" || extension == ".json" ||
         extension == ".safetensors";
}

bool may_take_string(const ValueType& type) {
  return type.kind() == ValueType::String || type.kind() == ValueType::Any ||
         std::ranges::any_of(type.members(), may_take_string);
}

/// Nothing where the text is no JSON.
std::optional<Json> json_in(const std::string& text) {
  try {
    return Json::parse(text);
  } catch (const Error&) {
    return std::nullopt;
  }
}

Input read_contents(const formats::Bytes& file, const std::string& extension, int64_t max_bytes) {
  if (file.view.empty()) fail(Code::DataLoss, "the file is empty");
  if (formats::is_zip(file.view)) return read_npz(file, max_bytes);
  if (is_npy(file.view)) return read_npy(file);
  if (is_safetensors(file.view)) return read_safetensors(file);
  if (file.view.starts_with("version https://git-lfs"))
    fail(Code::InvalidArgument, "not an input, but a Git LFS pointer to one");
  // These say best what is wrong with a file of their own name.
  if (extension == ".npy") return read_npy(file);
  if (extension == ".npz") return read_npz(file, max_bytes);
  if (extension == ".safetensors") return read_safetensors(file);
  try {
    return Json::parse(formats::without_byte_order_mark(file).view);
  } catch (const Error& error) {
    if (extension == ".json") throw;
    fail(error.code(),
         "an input is a .npy, .npz, safetensors or JSON file, and this is none: ", error.what());
  }
}

/// For example "float32[3,16]".
std::optional<Value> placeholder_from(const std::string& text) {
  const size_t bracket = text.find('[');
  const std::optional<ElementType> element = find_dtype(text.substr(0, bracket));
  if (!element || bracket == std::string::npos) return std::nullopt;
  return Value::placeholder({*element, Json::parse(text.substr(bracket)).integers()});
}

Value value_of(const InputArray& array, const Spec& spec, const ValuePath& path) {
  const Type& type = array.tensor.type();
  if (!array.is_opaque) return array.tensor;
  if (!spec.element || byte_width(*spec.element) != byte_width(type.element))
    values::mismatch(path, to_string(spec),
                     cat("an array of raw ", byte_width(type.element), "-byte elements"));
  return array.tensor.viewed_as(type.with_element(*spec.element));
}

/// Gathers inputs under dotted names, such as "inputs.ids.2", and then nests them as the signature says.
class InputReader {
 public:
  InputReader(const Signature& signature, int64_t max_bytes) : signature_(signature), max_bytes_(max_bytes) {
    for (const Parameter& parameter : signature.parameters) {
      places_.push_back({parameter.name, &parameter.spec});
      add_places(parameter.name, parameter.spec);
      takes_strings_ |= may_take_string(parameter.spec.type);
    }
  }

  void add(const std::string& word) {
    const size_t equals = word.find('=');
    const std::string name = word.substr(0, equals);
    if (equals == std::string::npos || is_file(word) || name.empty() ||
        name.find_first_of("\"[{ /") != std::string::npos)
      return add_by_position(read(word));
    add_by_name(name, read(word.substr(equals + 1)));
  }

  Keywords finish() {
    Keywords arguments;
    for (const Parameter& parameter : signature_.parameters) {
      if (std::optional<Value> value = take(parameter.name, parameter.spec, ValuePath{parameter.name}))
        arguments.emplace_back(parameter.name, std::move(*value));
    }
    if (!inputs_.empty())
      fail(Code::InvalidArgument, inputs_.begin()->first, ": no such parameter in ", signature_);
    return arguments;
  }

 private:
  struct Place {
    std::string name;
    const Spec* spec;
  };
  struct Given {
    Input input;
    size_t order;
  };

  static bool may_be_object(const Json& json, const Spec& spec) {
    const ValueType::Kind kind = without_optional(spec.type).kind();
    const auto is_key = [&](const auto& member) {
      return std::ranges::count(spec.keys, Value(member.first)) > 0;
    };
    if (kind == ValueType::Dict) return !spec.items || std::ranges::all_of(json.object(), is_key);
    return kind == ValueType::Any || is_described_tensor(json);
  }

  static std::string item_name(const std::string& name, const Spec& spec, size_t position) {
    return cat(name, '.', spec.keys.empty() ? cat(position) : key_text(spec.keys[position]));
  }

  void add_places(const std::string& name, const Spec& spec) {
    for (size_t i = 0; spec.items && i < spec.items->size(); ++i) {
      if (is_all_fixed((*spec.items)[i])) continue;
      places_.push_back({item_name(name, spec, i), &(*spec.items)[i]});
      add_places(item_name(name, spec, i), (*spec.items)[i]);
    }
  }

  Input read(const std::string& word) const {
    // A word that is a value, such as `true`, must not depend on what the folder holds.
    const auto is_value = [&] {
      return json_in(word) || (takes_strings_ && word.find_first_of("/.") == std::string::npos);
    };
    if (!names_file(word) && (!is_file(word) || is_value())) return Literal{word};
    const formats::Bytes file = formats::InputFile(word == "-" ? "/dev/stdin" : word, max_bytes_).all();
    try {
      return read_contents(file, formats::extension_of(word), max_bytes_);
    } catch (const Error& error) {
      fail(error.code(), word, ": ", error.what());
    }
  }

  void add_by_name(const std::string& name, Input input) {
    if (NamedArrays* archive = std::get_if<NamedArrays>(&input)) {
      const auto place = std::ranges::find(places_, name, &Place::name);
      if (archive->size() == 1 && place != places_.end() &&
          without_optional(place->spec->type).kind() == ValueType::Tensor)
        return add_by_name(name, std::move(archive->front().second));
      for (auto& [member, array] : *archive)
        add_by_name(cat(name, '.', member.starts_with("arr_") ? member.substr(4) : member), std::move(array));
    } else if (!inputs_.emplace(name, Given{std::move(input), inputs_.size()}).second) {
      fail(Code::InvalidArgument, name, ": expected one argument, got two");
    }
  }

  /// A tensor or a scalar goes to the next leaf, however deep that lies. Anything else fills the next place
  /// whole.
  void add_by_position(Input input) {
    const auto is_parameter = [&](const auto& member) {
      return std::ranges::count(signature_.parameters, member.first.substr(0, member.first.find('.')),
                                &Parameter::name) > 0;
    };
    // An object of all the arguments by name, unless it may be the next one itself.
    const Json* json = std::get_if<Json>(&input);
    if (json && json->is_object() && !json->object().empty() &&
        std::ranges::all_of(json->object(), is_parameter) &&
        (next_ == places_.size() || !may_be_object(*json, *places_[next_].spec))) {
      for (const auto& [name, member] : json->object()) add_by_name(name, member);
      return;
    }
    if (NamedArrays* archive = std::get_if<NamedArrays>(&input)) {
      const auto is_unnamed = [](const auto& member) { return member.first.starts_with("arr_"); };
      if (std::ranges::all_of(*archive, is_unnamed) || std::ranges::any_of(*archive, is_parameter)) {
        for (auto& member : *archive)
          is_unnamed(member) ? add_by_position(std::move(member.second))
                             : add_by_name(member.first, std::move(member.second));
        return;
      }
    }
    const Literal* literal = std::get_if<Literal>(&input);
    const bool is_tensor =
        std::holds_alternative<InputArray>(input) || (literal && placeholder_from(literal->text));
    const bool is_leaf =
        is_tensor || (literal && !literal->text.starts_with('[') && !literal->text.starts_with('{'));
    const auto is_passed_over = [&](const Spec& spec) {
      return spec.items ? is_leaf : is_tensor && spec.constant;
    };
    // Where no place suits it, the call says best what is wrong with the next one.
    const auto place =
        std::ranges::find_if_not(places_.begin() + next_, places_.end(),
                                 [&](const Place& later) { return is_passed_over(*later.spec); });
    if (place != places_.end()) next_ = place - places_.begin();
    if (next_ == places_.size()) fail(Code::InvalidArgument, "too many inputs for ", signature_);
    const std::string& name = places_[next_++].name;
    while (next_ < places_.size() && places_[next_].name.starts_with(name + '.')) ++next_;
    add_by_name(name, std::move(input));
  }

  Value tensor_from(const std::string& text, const Spec& spec, const ValuePath& path) const {
    if (std::optional<Value> placeholder = placeholder_from(text)) return *placeholder;
    const Input input = read(text);
    if (const InputArray* array = std::get_if<InputArray>(&input)) return value_of(*array, spec, path);
    values::mismatch(path, to_string(spec), Json(text).dump(), ", which is no .npy file");
  }

  Value convert(const Input& input, const Spec& spec, const ValuePath& path) const {
    const TensorSource source = [&](const std::string& text, const Spec& wanted) {
      return tensor_from(text, wanted, path);
    };
    if (const InputArray* array = std::get_if<InputArray>(&input)) return value_of(*array, spec, path);
    if (const Json* json = std::get_if<Json>(&input)) return value_from_json(*json, spec, path, source);
    const std::string& text = std::get<Literal>(input).text;
    const bool wants_string = without_optional(spec.type).kind() == ValueType::String;
    if (wants_string && !text.starts_with('"') && text != "null") return text;
    if (std::optional<Value> placeholder = placeholder_from(text)) return *placeholder;
    Json json;
    try {
      json = Json::parse(text);
    } catch (const Error& error) {
      values::mismatch(path, to_string(spec), text.substr(0, 100),
                       is_file(text) ? cat("; write ./", text, " for the file")
                                     : cat(", which is no file, and ", error.what()));
    }
    return value_from_json(json, spec, path, source);
  }

  /// The rest of the names that begin with `name` and a dot, in the order in which they were given.
  std::vector<std::string> names_below(const std::string& name) const {
    std::map<size_t, std::string> found;
    for (auto at = inputs_.lower_bound(name + '.'); at != inputs_.end() && at->first.starts_with(name + '.');
         ++at)
      found.emplace(at->second.order, at->first.substr(name.size() + 1));
    std::vector<std::string> names;
    for (auto& [order, rest] : found) names.push_back(std::move(rest));
    return names;
  }

  static bool is_all_fixed(const Spec& spec) {
    return spec.constant || (spec.items && std::ranges::all_of(*spec.items, is_all_fixed));
  }

  std::optional<Value> take(const std::string& name, const Spec& spec, const ValuePath& path) {
    if (const auto node = inputs_.extract(name)) return convert(node.mapped().input, spec, path);
    if (spec.constant) return spec.constant;
    const std::vector<std::string> below = names_below(name);
    if (below.empty() && !is_all_fixed(spec)) return std::nullopt;

    const ValueType::Kind kind = without_optional(spec.type).kind();
    if (kind == ValueType::Dict && !spec.items) {
      Value::Entries entries;
      for (const std::string& rest : below) {
        const Value key = key_from_text(rest, spec);
        if (std::optional<Value> item = take(cat(name, '.', rest), item_spec(spec, key), path.at(key)))
          entries.emplace_back(key, std::move(*item));
      }
      return Value::dict(std::move(entries));
    }
    std::vector<Value> items;
    for (size_t i = 0; !spec.items || i < spec.items->size(); ++i) {
      const Value key = spec.keys.empty() ? Value(i) : spec.keys[i];
      const Spec wanted = item_spec(spec, key);
      std::optional<Value> item = take(item_name(name, spec, i), wanted, path.at(key));
      if (!item && spec.items) values::mismatch(path.at(key), to_string(wanted), "no argument");
      if (!item) break;
      items.push_back(std::move(*item));
    }
    if (kind != ValueType::Dict) return Value::tuple(std::move(items));
    Value::Entries entries;
    for (size_t i = 0; i < items.size(); ++i) entries.emplace_back(spec.keys[i], std::move(items[i]));
    return Value::dict(std::move(entries));
  }

  const Signature& signature_;
  int64_t max_bytes_;
  /// Each parameter, followed by the places inside it that are not fixed.
  std::vector<Place> places_;
  size_t next_ = 0;
  bool takes_strings_ = false;
  std::map<std::string, Given> inputs_;
};

}  // namespace

Keywords read_inputs(const Signature& signature, const std::vector<std::string>& words, int64_t max_bytes) {
  InputReader reader(signature, max_bytes);
  for (const std::string& word : words) reader.add(word);
  return reader.finish();
}

std::map<std::string, int64_t> read_sizes(const std::vector<std::string>& words) {
  std::map<std::string, int64_t> sizes;
  for (const std::string& word : words) {
    const size_t equals = word.find('=');
    const char* end = word.data() + word.size();
    const std::from_chars_result read =
        std::from_chars(word.data() + (equals + 1), end, sizes[word.substr(0, equals)]);
    if (equals == std::string::npos || read.ec != std::errc() || read.ptr != end)
      fail(Code::InvalidArgument, "a size is written like b=4, not ", word);
  }
  return sizes;
}

void add_placeholders(const Signature& signature, const std::vector<std::string>& sizes,
                      Keywords& arguments) {
  std::map<std::string, int64_t> chosen = read_sizes(sizes);
  for (const Symbol& symbol : signature.symbols)
    chosen.try_emplace(symbol.name, std::max<int64_t>(symbol.min, 1));
  Signature missing = signature;
  std::erase_if(missing.parameters, [&](const Parameter& parameter) {
    return std::ranges::count(arguments, parameter.name, &Keywords::value_type::first) > 0;
  });
  const std::vector<Value> placeholders = missing.placeholders(chosen);
  for (size_t i = 0; i < placeholders.size(); ++i)
    arguments.emplace_back(missing.parameters[i].name, placeholders[i]);
}

Value with_data(const Value& value) {
  if (value.is_placeholder()) {
    Tensor tensor(value.tensor_type());
    const int64_t count = is_float(part_type(tensor.type().element)) ? tensor.type().size() : 0;
    for (int64_t i = 0; i < count; ++i)
      values::store_number(static_cast<double>(hash_combine(count, i) >> 40) * 0x1p-24, tensor, i);
    return tensor;
  }
  if (value.kind() <= ValueType::Tensor) return value;
  Spec container{value.type()};
  if (value.kind() == ValueType::Dict) container.keys.assign(value.keys().begin(), value.keys().end());
  std::vector<Value> items;
  for (const Value& item : value.items()) items.push_back(with_data(item));
  return values::container_for(container, std::move(items));
}

}  // namespace ferrule::cli
