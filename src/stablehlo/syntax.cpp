#include "stablehlo/syntax.h"

#include <algorithm>
#include <cmath>

#include "ir/verify.h"

namespace ferrule::stablehlo::syntax {
namespace {

Tensor read_booleans(const ferrule::Type& type, std::string_view bytes) {
  const int64_t count = type.size();
  // Up to 8 elements, one byte is their packed bits, and only all zeros or all ones can stand for every one.
  if (bytes.size() == 1 && (count == 0 || count > 8 || bytes[0] == '\0' || bytes[0] == '\xff')) {
    Tensor splat(type.with_dims({}));
    splat.set_bits(0, bytes[0] != 0);
    return splat;
  }
  const bool packed = bytes.size() != count;
  if (packed && bytes.size() != count / 8 + (count % 8 != 0)) {
    fail(Code::InvalidArgument, "a constant of type ", type, " cannot have ", bytes.size(), " bytes");
  }
  Tensor tensor(type);
  for (int64_t i = 0; i < count; ++i) {
    tensor.data()[i] = static_cast<std::byte>(packed ? bytes[i / 8] >> (i % 8) & 1 : bytes[i] != 0);
  }
  return tensor;
}

Tensor read_elements(const ferrule::Type& type, std::string_view bytes) {
  if (type.element == ElementType::Bool) return read_booleans(type, bytes);
  const bool splat = bytes.size() == byte_width(type.element);
  if (!splat && bytes.size() != type.bytes()) {
    fail(Code::InvalidArgument, "a constant of type ", type, " cannot have ", bytes.size(), " bytes");
  }
  Tensor tensor(splat ? type.with_dims({}) : type, bytes.data());
  if (bit_width(type.element) < 8) {
    for (size_t i = 0; i < bytes.size(); ++i) tensor.set_bits(i, tensor.bits(i));
  }
  return tensor;
}

}  // namespace

Type Type::complex(const Type& part) {
  if (part.kind == Kind::Scalar && part.element == ElementType::F32) return scalar(ElementType::C64);
  if (part.kind == Kind::Scalar && part.element == ElementType::F64) return scalar(ElementType::C128);
  return opaque("complex with parts other than f32 or f64");
}

Type Type::quantised(bool is_signed, const Type& storage, const Type& expressed, Quantisation parameters) {
  if (storage.kind != Kind::Scalar || expressed.kind != Kind::Scalar || !is_integer(*storage.element) ||
      bit_width(*storage.element) > 32 || !is_float(*expressed.element))
    return opaque("quantised with unusual element types");
  const int bits = bit_width(*storage.element);
  const int64_t least = is_signed ? -(int64_t{1} << (bits - 1)) : 0;
  const int64_t most = least + (int64_t{1} << bits) - 1;
  parameters.expressed = *expressed.element;
  parameters.least = std::max(parameters.least, least);
  parameters.most = std::min(parameters.most, most);
  require(parameters.least < parameters.most, "a quantised type has no range");
  require(!parameters.scales.empty() && parameters.scales.size() == parameters.zero_points.size(),
          "a quantised type needs as many zero points as scales, and at least one");
  for (const double scale : parameters.scales)
    require(std::isfinite(scale) && scale > 0, "a quantised type has the scale ", scale);
  for (const int64_t point : parameters.zero_points)
    require(point >= least && point <= most, "a quantised type cannot store its zero point ", point);
  return {.kind = Kind::Scalar,
          .element = find_element_type(is_signed ? ferrule::Kind::Signed : ferrule::Kind::Unsigned, bits),
          .quantisation = std::make_shared<const Quantisation>(std::move(parameters))};
}

Type Type::aggregate(Kind kind, std::vector<const Type*> members) {
  Type type{.kind = kind, .members = std::move(members), .leaf_offsets = {0}};
  for (const Type* member : type.members) {
    const uint64_t leaves = type.leaf_count() + member->leaf_count();
    if (leaves > ir::kMaxOps)
      fail(Code::ResourceExhausted, "a tuple holds more than ", ir::kMaxOps, " arrays");
    type.leaf_offsets.push_back(leaves);
  }
  return type;
}

Type Type::tensor(const Type& element, std::optional<Dims> dims) {
  Type type{dims ? Kind::Tensor : Kind::UnrankedTensor};
  if (element.kind == Kind::Scalar && element.element != ElementType::Token) {
    type.element = element.element;
  } else if (element.kind == Kind::Opaque) {
    type.description = element.description;
  } else {
    fail(Code::InvalidArgument, "the elements of a tensor must be scalars");
  }
  if (dims) type.dims = std::move(*dims);
  if (type.dims.size() > ir::kMaxRank) {
    fail(Code::ResourceExhausted, "a tensor has rank ", type.dims.size(), ", above the limit of ",
         ir::kMaxRank);
  }
  if (std::ranges::any_of(type.dims, [](int64_t dim) { return dim < 0 && dim != kDynamic; })) {
    fail(Code::InvalidArgument, "the shape ", type.dims, " has a negative extent");
  }
  type.quantisation = element.quantisation;
  if (type.quantisation && type.quantisation->axis) {
    const int64_t axis = *type.quantisation->axis;
    const int64_t count = std::ssize(type.quantisation->scales);
    require(axis >= 0 && axis < std::ssize(type.dims) &&
                (type.dims[axis] == count || type.dims[axis] == kDynamic),
            "a quantised type has ", count, " scales, which do not fit axis ", axis, " of its shape");
  }
  return type;
}

std::optional<ferrule::Type> Type::to_static() const {
  if (!element || kind == Kind::UnrankedTensor || contains(dims, kDynamic)) return std::nullopt;
  return ferrule::Type{*element, dims};
}

Attribute Attribute::dictionary(std::vector<Entry> entries) {
  if (!std::ranges::is_sorted(entries, {}, &Entry::name)) std::ranges::stable_sort(entries, {}, &Entry::name);
  return {Kind::Dictionary, nullptr, {}, {}, std::move(entries)};
}

Attribute Attribute::number(const Type& type, uint64_t bits) {
  Tensor value(ferrule::Type{*type.element, {}});
  value.set_bits(0, bits);
  return {Kind::Numbers, &type, std::move(value)};
}

Attribute Attribute::from_bytes(const Type& type, std::string_view bytes) {
  if (type.kind != Type::Kind::Tensor || contains(type.dims, kDynamic)) {
    fail(Code::InvalidArgument, "a constant must be a tensor of static shape");
  }
  if (!type.element) return {Kind::Opaque, &type, {}, bytes};
  return {Kind::Numbers, &type, read_elements(*type.to_static(), bytes)};
}

const Attribute* Attribute::find(std::string_view name) const {
  if (kind != Kind::Dictionary) return nullptr;
  const auto entry = std::ranges::lower_bound(entries, name, {}, &Entry::name);
  return entry != entries.end() && entry->name == name ? entry->value : nullptr;
}

const Attribute* Op::find(std::string_view attribute) const {
  const Attribute* found = properties ? properties->find(attribute) : nullptr;
  return found || !attributes ? found : attributes->find(attribute);
}

Value Program::add_value(const Type* type) {
  if (value_types.size() == std::numeric_limits<Value>::max()) {
    fail(Code::ResourceExhausted, "the program has too many values");
  }
  value_types.push_back(type);
  return static_cast<Value>(value_types.size() - 1);
}

const Attribute* Program::integer(int64_t value) {
  return keep(Attribute::number(*keep(Type::scalar(ElementType::I64)), value));
}

const Attribute* Program::integers(const Dims& values) {
  const Type* type = keep(Type{Type::Kind::Tensor, ElementType::I64, {}, {std::ssize(values)}});
  return keep(Attribute{Attribute::Kind::Numbers, type, Tensor(*type->to_static(), values.data())});
}

void Program::set_top_level(Region region) {
  if (region.ops.size() == 1 && region.ops[0].name == "module") {
    module = std::move(region.ops[0]);
    if (module.regions.size() != 1) fail(Code::InvalidArgument, "a module must have one region");
  } else {
    module.name = "module";
    module.regions.push_back(std::move(region));
  }
}

ir::Location make_location(std::string_view file, uint64_t line, uint64_t column) {
  constexpr size_t kLongestPath = 512;
  if (file.size() > kLongestPath) file.remove_prefix(file.size() - kLongestPath);
  return std::make_shared<const std::string>(cat(file, ':', line, ':', column));
}

}  // namespace ferrule::stablehlo::syntax
