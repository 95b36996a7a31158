#include "base/json.h"

#include <cmath>
#include <limits>
#include <map>
#include <nlohmann/json.hpp>

#include "base/error.h"

namespace ferrule {
namespace {

constexpr size_t kDeepest = 1000;

/// Python writes NaN, Infinity and -Infinity bare, and the parser takes none of them. This overwrites each
/// with a zero, and returns their values by their positions among all that stands bare: numbers, bools and
/// nulls.
std::map<size_t, double> hide_non_finite(std::string& text) {
  constexpr const char* kSeparators = " \t\r\n,:[]{}\xef\xbb\xbf";
  std::map<size_t, double> found;
  size_t position = 0;
  for (size_t at = 0; (at = text.find_first_not_of(kSeparators, at)) != std::string::npos;) {
    if (text[at] == '"') {
      for (++at; at < text.size() && text[at] != '"'; ++at) at += text[at] == '\\';
      ++at;
      continue;
    }
    const std::string word = text.substr(at, text.find_first_of(kSeparators, at) - at);
    if (word == "NaN" || word == "Infinity" || word == "-Infinity") {
      found[position] = Json(word).real();
      text.replace(at, word.size(), word.size(), ' ')[at] = '0';
    }
    ++position;
    at += word.size();
  }
  return found;
}

/// Moves the items from `first` on into a vector with no room to spare.
template <typename Item>
std::vector<Item> take_from(std::vector<Item>& items, size_t first) {
  std::vector<Item> taken(std::move_iterator(items.begin() + first), std::move_iterator(items.end()));
  items.resize(first);
  return taken;
}

/// Receives the parser's events. It keeps the open containers on the heap, so depth costs no stack.
class TreeBuilder {
 public:
  explicit TreeBuilder(std::map<size_t, double> non_finite) : non_finite_(std::move(non_finite)) {}
  Json take() { return std::move(root_); }

  bool null() { return add_bare({}); }
  bool boolean(bool value) { return add_bare(value); }
  bool number_integer(int64_t value) { return add_bare(value); }
  bool number_unsigned(uint64_t value) {
    return add_bare(value > std::numeric_limits<int64_t>::max() ? Json(cat(value)) : Json(value));
  }
  bool number_float(double value, const std::string& text) {
    return add_bare(text.find_first_of(".eE") == std::string::npos ? Json(text) : Json(value));
  }
  bool string(const std::string& value) { return add(value); }
  bool binary(nlohmann::json::binary_t& /*value*/) { return false; }
  bool start_object(size_t /*size*/) { return open(true); }
  bool start_array(size_t /*size*/) { return open(false); }
  bool key(const std::string& name) {
    members_.emplace_back(name, Json());
    return true;
  }
  bool end_object() { return close(take_from(members_, open_.back().first)); }
  bool end_array() { return close(take_from(items_, open_.back().first)); }
  bool parse_error(size_t /*position*/, const std::string& /*token*/, const std::exception& error) {
    const std::string_view message = error.what();
    fail(Code::InvalidArgument, "bad JSON: ", message.substr(message.find("] ") + 2, 300));
  }

 private:
  struct Container {
    bool is_object = false;
    /// Where its contents start in `members_` or `items_`.
    size_t first = 0;
  };

  bool add_bare(Json value) {
    const auto hidden = non_finite_.find(bare_count_++);
    return add(hidden == non_finite_.end() ? std::move(value) : Json(hidden->second));
  }
  bool open(bool is_object) {
    if (open_.size() == kDeepest) fail(Code::InvalidArgument, "bad JSON: nested deeper than ", kDeepest);
    open_.push_back({is_object, is_object ? members_.size() : items_.size()});
    return true;
  }
  bool close(Json value) {
    open_.pop_back();
    return add(std::move(value));
  }
  bool add(Json value) {
    if (open_.empty()) {
      root_ = std::move(value);
    } else if (open_.back().is_object) {
      members_.back().second = std::move(value);
    } else {
      items_.push_back(std::move(value));
    }
    return true;
  }

  std::map<size_t, double> non_finite_;
  size_t bare_count_ = 0;
  Json root_;
  std::vector<Container> open_;
  Json::Array items_;
  Json::Object members_;
};

nlohmann::ordered_json to_library(const Json& json) {
  if (json.is_null()) return nullptr;
  if (json.is_bool()) return json.boolean();
  if (json.is_integer()) return json.integer();
  if (json.is_text()) return json.text();
  if (json.is_real()) {
    const double value = json.real();
    if (std::isfinite(value)) return value;
    return std::isnan(value) ? "NaN" : value > 0 ? "Infinity" : "-Infinity";
  }
  if (json.is_array()) {
    nlohmann::ordered_json::array_t items;
    for (const Json& item : json.array()) items.push_back(to_library(item));
    return items;
  }
  nlohmann::ordered_json::object_t members;
  for (const auto& [name, member] : json.object()) members.emplace_back(name, to_library(member));
  return members;
}

}  // namespace

Json::Json() = default;
Json::Json(bool value) : value_(value) {}
Json::Json(Integer integer) : value_(integer.value) {}
Json::Json(double value) : value_(value) {}
Json::Json(const char* value) : value_(std::string(value)) {}
Json::Json(std::string value) : value_(std::move(value)) {}
Json::Json(Array value) : value_(std::move(value)) {}
Json::Json(Object value) : value_(std::move(value)) {}
Json::Json(const Json& other) = default;
Json::Json(Json&& other) noexcept = default;
Json& Json::operator=(const Json& other) = default;
Json& Json::operator=(Json&& other) noexcept = default;
Json::~Json() = default;
bool Json::operator==(const Json& other) const = default;

Json Json::parse(std::string_view text) {
  const bool is_strict = text.find("NaN") == text.npos && text.find("Infinity") == text.npos;
  std::string changed(is_strict ? "" : text);
  TreeBuilder builder(hide_non_finite(changed));
  nlohmann::json::sax_parse(is_strict ? text : changed, &builder);
  return builder.take();
}

std::string Json::dump(int indent) const {
  return to_library(*this).dump(indent, ' ', false, nlohmann::json::error_handler_t::replace);
}

template <typename T>
const T& Json::get(const char* expected) const {
  static constexpr const char* kKinds[] = {"null",     "a bool",   "an integer", "a real number",
                                           "a string", "an array", "an object"};
  if (const T* value = std::get_if<T>(&value_)) return *value;
  fail(Code::InvalidArgument, "expected ", expected, " in JSON, but found ", kKinds[value_.index()]);
}

bool Json::boolean() const { return get<bool>("a bool"); }
int64_t Json::integer() const { return get<int64_t>("an integer"); }
const std::string& Json::text() const { return get<std::string>("a string"); }
const Json::Array& Json::array() const { return get<Array>("an array"); }
const Json::Object& Json::object() const { return get<Object>("an object"); }

double Json::real() const {
  if (is_integer()) return static_cast<double>(integer());
  if (is_text()) {
    if (text() == "Infinity") return std::numeric_limits<double>::infinity();
    if (text() == "-Infinity") return -std::numeric_limits<double>::infinity();
    if (text() == "NaN") return std::numeric_limits<double>::quiet_NaN();
  }
  return get<double>("a number");
}

std::vector<int64_t> Json::integers() const {
  std::vector<int64_t> values;
  for (const Json& item : array()) values.push_back(item.integer());
  return values;
}

const Json* Json::find(std::string_view name) const {
  for (const auto& [key, member] : object()) {
    if (key == name) return &member;
  }
  return nullptr;
}

const Json& Json::operator[](std::string_view name) const {
  if (const Json* member = find(name)) return *member;
  fail(Code::InvalidArgument, "a JSON object lacks the member \"", name, "\"");
}

const Json& Json::at(size_t position) const {
  if (position >= array().size())
    fail(Code::InvalidArgument, "a JSON array of ", array().size(), " items lacks item ", position);
  return array()[position];
}

}  // namespace ferrule
