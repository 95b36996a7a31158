#include "cli/outputs.h"

#include <algorithm>
#include <deque>
#include <set>

#include "base/error.h"
#include "cli/json_values.h"
#include "cli/npy.h"
#include "formats/zip.h"

namespace ferrule::cli {
namespace {

/// An empty container counts as a leaf.
using Leaves = std::vector<std::pair<std::string, Value>>;

void add_leaves(const std::string& name, const Value& value, Leaves& leaves) {
  if (value.kind() <= ValueType::Tensor || value.size() == 0) {
    leaves.emplace_back(name, value);
    return;
  }
  for (size_t i = 0; i < value.size(); ++i) {
    const std::string step = value.kind() == ValueType::Dict ? key_text(value.keys()[i]) : cat(i);
    add_leaves(name.empty() ? step : cat(name, '.', step), value.items()[i], leaves);
  }
}

Leaves leaves_of(const Value& result) {
  Leaves leaves;
  add_leaves(result.kind() == ValueType::Dict && result.size() > 0 ? "" : "output", result, leaves);
  return leaves;
}

std::string unquoted(std::string text) {
  std::erase(text, '"');
  return text;
}

/// Nothing for None and empty containers.
std::optional<NpyFile> encode(const Value& leaf) {
  const ValueType::Kind kind = leaf.kind();
  if (kind == ValueType::Tensor) return encode_npy(leaf.as_tensor());
  if (kind == ValueType::String) return encode_npy(leaf.as_string());
  if (kind == ValueType::None || kind > ValueType::Tensor) return std::nullopt;
  const ElementType number = kind == ValueType::Int ? ElementType::I64 : ElementType::F64;
  Tensor scalar(Type{kind == ValueType::Bool ? ElementType::Bool : number});
  values::store_number(leaf, scalar, 0);
  return encode_npy(scalar);
}

}  // namespace

void check_extension(const std::string& path, const std::vector<std::string>& known) {
  const std::string extension = formats::extension_of(path);
  if (!extension.empty() && std::ranges::count(known, extension) == 0)
    fail(Code::InvalidArgument, "cannot write ", path, ": the extension ", extension, " is not one of ",
         known);
}

void write_result(const std::string& path, const Value& result) {
  const std::string extension = formats::extension_of(path);
  if (extension == ".json") {
    const std::string text = value_to_json(result).dump();
    return formats::write_file(path, std::vector<std::string_view>{text, "\n"});
  }
  std::deque<NpyFile> arrays;
  std::vector<formats::ZipInput> files;
  std::set<std::string> names;
  for (const auto& [name, leaf] : leaves_of(result)) {
    std::optional<NpyFile> encoded = encode(leaf);
    if (!encoded) continue;
    if (!names.insert(name).second)
      fail(Code::InvalidArgument, "two results are named ", name, "; write .json instead");
    const NpyFile& array = arrays.emplace_back(std::move(*encoded));
    files.push_back({name + ".npy", {array.header, array.data.view}});
  }
  if (extension != ".npy") return formats::write_zip(path, files);
  if (files.size() != 1)
    fail(Code::InvalidArgument, "a .npy file holds one array, but the result has ", files.size(),
         "; write .npz instead");
  formats::write_file(path, files[0].parts);
}

std::string summarise(const Value& result) {
  constexpr int64_t kShown = 8;
  std::string text;
  for (const auto& [name, leaf] : leaves_of(result)) {
    text += cat(name, ": ", leaf);
    if (leaf.kind() == ValueType::Tensor && leaf.tensor_type().bytes() > 0) {
      const Json::Array data = value_to_json(leaf, kShown + 1)["data"].array();
      for (size_t i = 0; i < data.size(); ++i) text += ' ' + (i == kShown ? "..." : unquoted(data[i].dump()));
    }
    text += '\n';
  }
  return text;
}

}  // namespace ferrule::cli
