#include "formats/jax/artifact.h"

#include <algorithm>
#include <charconv>
#include <set>

#include "base/error.h"
#include "base/json.h"
#include "formats/jax/flatbuffer.h"
#include "formats/jax/stablehlo_model.h"
#include "stablehlo/bounds.h"
#include "stablehlo/printable.h"

namespace ferrule::formats {
namespace {

/// JAX raises the number for compatible changes too, so it only serves to explain a failure.
constexpr int kNewestVersion = 13;
constexpr int kOldestConvention = 9;
constexpr int kNewestConvention = 10;

// The fields of the schema's tables, and its enumerations.
enum ExportedField {
  Version = 0,
  FunctionName = 1,
  InTree = 2,
  InAvals = 3,
  OutTree = 4,
  OutAvals = 5,
  Platforms = 9,
  DisabledChecks = 12,
  Module = 13,
  CallingConvention = 14,
  KeptPositions = 15,
  UniqueAvals = 19,
  InAvalPositions = 22,
  OutAvalPositions = 23,
};
enum TreeField { NodeKind = 0, Children = 1, ChildNames = 2, CustomName = 3, CustomData = 4 };
enum AvalField { Shape = 1, Dtype = 2 };
enum class Node : uint8_t { Leaf, None, Tuple, List, Dict, Custom };
constexpr uint8_t kPlatformCheck = 0;

/// What an array of one of JAX's dtypes is in the program.
struct Physical {
  ElementType element;
  /// A random key is this many words, along a further axis.
  int64_t words = 0;
};

// By number. The gradient of an integer, number 22, is an array of bools.
using enum ElementType;
constexpr Physical kDtypes[] = {{Bool},     {I8},         {I16},      {I32},        {I64},    {U8},
                                {U16},      {U32},        {U64},      {F16},        {F32},    {F64},
                                {C64},      {C128},       {BF16},     {I4},         {U4},     {F8E4M3B11FNUZ},
                                {F8E4M3FN}, {F8E4M3FNUZ}, {F8E5M2},   {F8E5M2FNUZ}, {Bool},   {F8E4M3},
                                {F8E3M4},   {F8E8M0FNU},  {F4E2M1FN}, {U32, 2},     {U32, 4}, {U32, 4}};

template <typename... Parts>
[[noreturn]] void damaged(const Parts&... parts) {
  fail(Code::DataLoss, "the jax.export artifact is damaged: ", parts...);
}

bool is_name_character(char c) { return c == '_' || std::isalnum(static_cast<unsigned char>(c)); }

class Reader {
 public:
  explicit Reader(std::string_view bytes) : root_(FlatTable::root(bytes)), budget_(bytes.size()) {}

  Artifact run() {
    check_convention();
    Artifact artifact{.program = root_.bytes(Module)};
    Signature& signature = artifact.signature;
    signature.name = text(root_.bytes(FunctionName));
    read_parameters(artifact);
    for (const std::string& name : symbols_) signature.symbols.push_back({name, 1});
    start_leaves(OutAvals, OutAvalPositions);
    signature.result = tree(required(OutTree));
    finish_leaves();

    Convention& convention = artifact.convention;
    for (uint16_t position : root_.scalars<uint16_t>(KeptPositions)) convention.kept.push_back(position);
    for (std::string_view name : root_.strings(Platforms)) convention.platforms.push_back(text(name));
    for (const FlatTable& check : root_.tables(DisabledChecks)) {
      convention.allows_any_platform |= check.scalar<uint8_t>(0) == kPlatformCheck;
    }
    if (convention.platforms.empty() || artifact.program.empty())
      damaged("it lacks its platforms or program");
    return artifact;
  }

 private:
  void check_convention() const {
    const int convention = root_.scalar<uint16_t>(CallingConvention);
    if (convention < kOldestConvention || convention > kNewestConvention) {
      fail(Code::Unimplemented, "the jax.export artifact has the calling convention version ", convention,
           "; this Ferrule reads ", kOldestConvention, " to ", kNewestConvention);
    }
  }

  std::string text(std::string_view bytes) {
    budget_.spend_bytes(bytes.size());
    std::string checked = stablehlo::printable(bytes);
    if (checked != bytes) damaged("the name '", checked, "' is not text");
    return checked;
  }

  FlatTable required(int field) const {
    const std::optional<FlatTable> table = root_.table(field);
    if (!table) damaged("it lacks the structure of its arguments or results");
    return *table;
  }

  /// Since version 10 each distinct type is stored once; before, and for a while after, each leaf has its
  /// own.
  void start_leaves(int own_field, int positions_field) {
    leaves_ = root_.tables(own_field);
    next_leaf_ = 0;
    const std::vector<uint32_t> positions = root_.scalars<uint32_t>(positions_field);
    if (positions.empty()) return;
    const std::vector<FlatTable> distinct = root_.tables(UniqueAvals);
    leaves_.clear();
    for (uint32_t position : positions) {
      if (position >= distinct.size()) damaged("it has no type ", position);
      leaves_.push_back(distinct[position]);
    }
  }

  void finish_leaves() const {
    if (next_leaf_ != leaves_.size())
      damaged("it has ", leaves_.size(), " types for ", next_leaf_, " arrays");
  }

  /// The tree of the inputs is that of the pair (args, kwargs).
  void read_parameters(Artifact& artifact) {
    start_leaves(InAvals, InAvalPositions);
    const std::vector<FlatTable> pair = required(InTree).tables(Children);
    if (pair.size() != 2) damaged("its inputs are not a pair of arguments and keywords");
    const auto add = [&](const FlatTable& node, std::string name, bool is_keyword) {
      artifact.first_leaves.push_back(static_cast<int64_t>(next_leaf_));
      artifact.signature.parameters.push_back({std::move(name), tree(node), std::nullopt, is_keyword});
    };
    for (const FlatTable& argument : pair[0].tables(Children)) add(argument, "", false);
    const std::vector<FlatTable> keywords = pair[1].tables(Children);
    const std::vector<Value> names = keys(pair[1].strings(ChildNames), keywords.size());
    for (size_t i = 0; i < keywords.size(); ++i) add(keywords[i], names[i].as_string(), true);
    finish_leaves();
    artifact.first_leaves.push_back(static_cast<int64_t>(next_leaf_));
  }

  std::vector<Value> keys(const std::vector<std::string_view>& names, size_t count) {
    if (names.size() != count) damaged("a dict has ", names.size(), " keys for ", count, " items");
    std::vector<Value> all;
    for (std::string_view name : names) {
      budget_.spend_bytes(name.size());
      all.emplace_back(name);
    }
    return all;
  }

  Spec tree(const FlatTable& node, int depth = 0) {
    if (depth >= kDeepestValue)
      fail(Code::ResourceExhausted, "a pytree is nested more than ", depth, " deep");
    budget_.spend(64);
    const auto kind = static_cast<Node>(node.scalar<uint8_t>(NodeKind));
    if (kind == Node::Leaf) return leaf();
    std::vector<Spec> items;
    for (const FlatTable& child : node.tables(Children)) items.push_back(tree(child, depth + 1));
    if (kind == Node::None && items.empty()) return Spec::fixed({});
    if (kind == Node::List) return Spec::list(std::move(items));
    if (kind == Node::Dict) {
      std::vector<Value> names = keys(node.strings(ChildNames), items.size());
      return Spec::dict(std::move(names), std::move(items));
    }
    if (kind == Node::Custom && node.bytes(CustomName) == "collections.OrderedDict") {
      budget_.spend_bytes(node.bytes(CustomData).size());
      const Json stored = Json::parse(node.bytes(CustomData));
      std::vector<std::string_view> texts;
      for (const Json& name : stored.array()) texts.push_back(name.text());
      std::vector<Value> names = keys(texts, items.size());
      return Spec::dict(std::move(names), std::move(items));
    }
    // A named tuple, or any other registered class, is the tuple of its children.
    if (kind != Node::Tuple && kind != Node::Custom) damaged("a pytree has a node of an unknown kind");
    return Spec::tuple(std::move(items));
  }

  Spec leaf() {
    if (next_leaf_ == leaves_.size()) damaged("it has more arrays than types");
    const FlatTable& aval = leaves_[next_leaf_++];
    const size_t dtype = aval.scalar<uint8_t>(Dtype);
    if (dtype >= std::size(kDtypes)) fail(Code::Unimplemented, "JAX's dtype number ", dtype, " is not known");
    std::vector<Dimension> dims;
    for (std::string_view extent : aval.strings(Shape)) dims.push_back(dimension(text(extent)));
    if (kDtypes[dtype].words > 0) dims.push_back({kDtypes[dtype].words});
    return Spec::tensor(kDtypes[dtype].element, std::move(dims));
  }

  Dimension dimension(std::string text) {
    budget_.spend(8);
    int64_t extent = -1;
    const char* end = text.data() + text.size();
    if (std::from_chars(text.data(), end, extent).ptr == end) {
      if (extent < 0) damaged("'", text, "' is not an extent");
      return {extent};
    }
    // A name is a symbol unless it is called, as in "floordiv(b, 2)".
    for (auto first = text.begin();
         (first = std::find_if(first, text.end(), is_name_character)) != text.end();) {
      const auto last = std::find_if_not(first, text.end(), is_name_character);
      const bool is_number = *first >= '0' && *first <= '9';
      if (!is_number && (last == text.end() || *last != '(')) symbols_.emplace(first, last);
      first = last;
    }
    return {-1, std::move(text)};
  }

  FlatTable root_;
  /// Tables may be shared, so a small file can describe a vast tree.
  stablehlo::Budget budget_;
  std::vector<FlatTable> leaves_;
  size_t next_leaf_ = 0;
  std::set<std::string> symbols_;
};

}  // namespace

Artifact read_artifact(std::string_view bytes) {
  const int version = FlatTable::root(bytes).scalar<uint16_t>(Version);
  try {
    return Reader(bytes).run();
  } catch (const Error& error) {
    if (version <= kNewestVersion) throw;
    fail(Code::Unimplemented, "the jax.export artifact has the serialisation version ", version,
         ", which is newer than ", kNewestVersion,
         ", and holds something that this Ferrule cannot read: ", error.what());
  }
}

bool is_jax_export(std::string_view bytes) {
  // There is no magic number. The root table comes first, after its layout unless it shares that of the
  // gradient's table, and starts with the distance to that layout.
  constexpr uint32_t kFurthestRoot = 128;
  if (bytes.size() < sizeof(uint32_t)) return false;
  const auto root = integer_at<uint32_t>(bytes, 0);
  if (root == 0 || root % sizeof(uint32_t) != 0 || root > kFurthestRoot) return false;
  if (bytes.size() < root + sizeof(int32_t)) return true;
  const int64_t distance = integer_at<int32_t>(bytes, root);
  return distance != 0 && distance % 2 == 0 && distance <= root;
}

}  // namespace ferrule::formats
