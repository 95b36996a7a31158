#include <algorithm>
#include <cctype>

#include "base/error.h"
#include "ferrule/value.h"

namespace ferrule {
namespace {

constexpr std::string_view kKindNames[] = {"None",  "bool", "int",  "float",    "str", "Tensor",
                                           "Tuple", "List", "Dict", "Optional", "Any", "?"};

bool has_members(ValueType::Kind kind) { return kind >= ValueType::Tuple && kind <= ValueType::Optional; }

class TypeParser {
 public:
  explicit TypeParser(std::string_view text) : text_(text), rest_(text) {}

  ValueType whole() {
    ValueType result = type(0);
    skip_spaces();
    if (!rest_.empty()) refuse();
    return result;
  }

 private:
  [[noreturn]] void refuse() const {
    fail(Code::InvalidArgument, "cannot read the type \"", text_.substr(0, 200), "\" at column ",
         text_.size() - rest_.size() + 1);
  }
  void skip_spaces() {
    while (rest_.starts_with(' ')) rest_.remove_prefix(1);
  }
  bool take(std::string_view word) {
    skip_spaces();
    const auto same = [](unsigned char a, unsigned char b) { return std::tolower(a) == std::tolower(b); };
    if (!std::ranges::equal(rest_.substr(0, word.size()), word, same)) return false;
    rest_.remove_prefix(word.size());
    return true;
  }
  ValueType type(int depth) {
    const auto* name = std::ranges::find_if(kKindNames, [&](std::string_view word) { return take(word); });
    if (name == std::end(kKindNames) || depth > kDeepestValue) refuse();
    const auto kind = static_cast<ValueType::Kind>(name - kKindNames);
    if (!has_members(kind)) return kind;

    std::vector<ValueType> members;
    if (!take("[")) refuse();
    if (!take("()")) {
      do {
        members.push_back(type(depth + 1));
      } while (take(","));
    }
    if (!take("]")) refuse();
    if (kind == ValueType::Tuple) return ValueType::tuple(std::move(members));
    if (members.size() != (kind == ValueType::Dict ? 2 : 1)) refuse();
    if (kind == ValueType::Dict) return ValueType::dict(members[0], members[1]);
    return kind == ValueType::List ? ValueType::list(members[0]) : ValueType::optional(members[0]);
  }

  std::string_view text_;
  std::string_view rest_;
};

}  // namespace

ValueType::ValueType(Kind kind) : kind_(kind) {
  if (kind > Unknown) fail(Code::InvalidArgument, "there is no kind of value numbered ", int{kind});
  if (has_members(kind)) fail(Code::InvalidArgument, "the type ", kKindNames[kind], " needs members");
}

ValueType::ValueType(Kind kind, std::vector<ValueType> members) : kind_(kind) {
  for (const ValueType& member : members) depth_ = std::max(depth_, member.depth_);
  if (++depth_ > kDeepestValue) fail(Code::InvalidArgument, "a value nests deeper than ", kDeepestValue);
  members_ = std::make_shared<const std::vector<ValueType>>(std::move(members));
}

ValueType ValueType::tuple(std::vector<ValueType> items) { return {Tuple, std::move(items)}; }

ValueType ValueType::list(ValueType item) { return {List, {std::move(item)}}; }

ValueType ValueType::dict(ValueType key, ValueType item) {
  if ((key.kind_ < Bool || key.kind_ > String) && key.kind_ != Unknown)
    fail(Code::InvalidArgument, "a dict's keys are str, int, float or bool, not ", key);
  return {Dict, {std::move(key), std::move(item)}};
}

ValueType ValueType::optional(ValueType item) {
  if (item.kind_ == Optional || item.kind_ == None || item.kind_ == Any) return item;
  return {Optional, {std::move(item)}};
}

ValueType ValueType::parse(std::string_view text) { return TypeParser(text).whole(); }

std::span<const ValueType> ValueType::members() const {
  return members_ ? std::span(*members_) : std::span<const ValueType>();
}

bool ValueType::operator==(const ValueType& other) const {
  return kind_ == other.kind_ &&
         (members_ == other.members_ || std::ranges::equal(members(), other.members()));
}

std::string to_string(const ValueType& type) {
  const std::string_view name = kKindNames[type.kind()];
  if (!has_members(type.kind())) return std::string(name);
  return type.members().empty() ? cat(name, "[()]") : cat(name, type.members());
}

std::string_view dtype_name(ElementType type) {
  using enum ElementType;
  switch (type) {
    case Bool: return "bool";
    case I2: return "int2";
    case I4: return "int4";
    case I8: return "int8";
    case I16: return "int16";
    case I32: return "int32";
    case I64: return "int64";
    case U2: return "uint2";
    case U4: return "uint4";
    case U8: return "uint8";
    case U16: return "uint16";
    case U32: return "uint32";
    case U64: return "uint64";
    case F4E2M1FN: return "float4_e2m1fn";
    case F6E2M3FN: return "float6_e2m3fn";
    case F6E3M2FN: return "float6_e3m2fn";
    case F8E3M4: return "float8_e3m4";
    case F8E4M3: return "float8_e4m3";
    case F8E4M3FN: return "float8_e4m3fn";
    case F8E4M3FNUZ: return "float8_e4m3fnuz";
    case F8E4M3B11FNUZ: return "float8_e4m3b11fnuz";
    case F8E5M2: return "float8_e5m2";
    case F8E5M2FNUZ: return "float8_e5m2fnuz";
    case F8E8M0FNU: return "float8_e8m0fnu";
    case BF16: return "bfloat16";
    case F16: return "float16";
    case F32: return "float32";
    case F64: return "float64";
    case C64: return "complex64";
    case C128: return "complex128";
    case Token: return "token";
  }
  fail(Code::InvalidArgument, "there is no element type numbered ", static_cast<int>(type));
}

std::optional<ElementType> find_dtype(std::string_view name) {
  for (const ElementInfo& info : kElementTypes) {
    if (dtype_name(info.type) == name) return info.type;
  }
  return std::nullopt;
}

}  // namespace ferrule
