// What the rest of Ferrule needs of signatures, beyond what is public.
#pragma once

#include <span>
#include <string>

#include "base/json.h"
#include "ferrule/signature.h"

namespace ferrule::values {

/// For example "1 <= b <= 64".
std::string range_text(const Symbol& symbol);

/// Leaves are the places that have neither `items` nor a `constant`.
size_t count_leaves(const Spec& spec);
struct Leaf {
  /// Such as `inputs["ids"][2]`.
  std::string path;
  const Spec* spec;
};
void append_leaves(const Spec& spec, const std::string& path, std::vector<Leaf>& leaves);
/// The tuple, list or dict that a spec with `items` describes.
Value container_for(const Spec& spec, std::vector<Value> items);
/// Moves leaves from the front of `leaves` into the value that `spec` describes.
Value nest(const Spec& spec, std::span<Value>& leaves);
/// Fixes all but the contents of tensors.
Spec spec_of(const Value& value);

/// The form that packages store and `ferrule inspect --json` prints, which docs/package.md describes.
Json to_json(const Signature& signature);
Signature signature_from_json(const Json& json);
/// Throws InvalidArgument unless it is the name of a dtype.
ElementType element_from_json(const Json& name);

}  // namespace ferrule::values
