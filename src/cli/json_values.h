// Values as people write them in JSON. JSON has fewer kinds than Python, so a Spec says which is meant.
#pragma once

#include <functional>
#include <string>

#include "base/json.h"
#include "ferrule/signature.h"
#include "values/conform.h"

namespace ferrule::cli {

/// Gives the tensor that a string stands for where `spec` wants one.
using TensorSource = std::function<Value(const std::string& text, const Spec& spec)>;

/// A tensor is nested arrays of numbers, {"dtype", "shape", "data"}, or a string. What does not fit the spec
/// is read as it stands, for the call to refuse.
Value value_from_json(const Json& json, const Spec& spec, const values::ValuePath& path,
                      const TensorSource& source);

/// Whether it is {"dtype", "shape", "data"}, in which the shape may be absent.
bool is_described_tensor(const Json& json);

/// A tensor is {"dtype", "shape", "data"}, with the elements in one flat array. It has at most
/// `most_elements`.
Json value_to_json(const Value& value, int64_t most_elements = INT64_MAX);

/// What a spec says of the item at a position, or with a key. Any where it says nothing.
Spec item_spec(const Spec& spec, const Value& key);
/// A dict's key as JSON and file names spell it.
std::string key_text(const Value& key);
Value key_from_text(const std::string& text, const Spec& dict);
/// What an optional holds; any other type itself.
const ValueType& without_optional(const ValueType& type);

}  // namespace ferrule::cli
