#include "stablehlo/bytecode/decoder.h"

#include <bit>
#include <initializer_list>

namespace ferrule::stablehlo::bytecode {
namespace {

using syntax::Attribute;
using TypeKind = syntax::Type::Kind;

// Each entry starts with one of these codes.
enum class BuiltinType : uint64_t {
  Integer = 0,
  Index = 1,
  Function = 2,
  BF16 = 3,
  F16 = 4,
  F32 = 5,
  F64 = 6,
  Complex = 9,
  Tensor = 13,
  EncodedTensor = 14,
  Tuple = 15,
  UnrankedTensor = 18,
};

enum class BuiltinAttribute : uint64_t {
  Array = 0,
  Dictionary = 1,
  String = 2,
  TypedString = 3,
  Symbol = 4,
  Type = 6,
  Unit = 7,
  Integer = 8,
  Float = 9,
  CallSite = 10,
  FileLineColumn = 11,
  Fused = 12,
  FusedWithMetadata = 13,
  Named = 14,
  Resource = 16,
  DenseArray = 17,
  Elements = 18,
  FileRange = 22,
};

enum class VhloType : uint64_t {
  Complex = 1,
  Function = 8,
  Tensor = 20,
  EncodedTensor = 21,
  Tuple = 23,
  Quantised = 24,
  UnrankedTensor = 25,
  QuantisedPerAxis = 30,
  Buffer = 41,
  Future = 42,
};

enum class VhloAttribute : uint64_t {
  Array = 1,
  Boolean = 2,
  ComparisonDirection = 3,
  ComparisonType = 4,
  ApiVersion = 5,
  Dictionary = 6,
  FftType = 7,
  Float = 8,
  Integer = 9,
  Alias = 10,
  Precision = 11,
  RngAlgorithm = 12,
  RngDistribution = 13,
  String = 14,
  Tensor = 15,
  Transpose = 16,
  Type = 17,
};

std::optional<ElementType> vhlo_scalar(uint64_t code) {
  using enum ElementType;
  constexpr std::pair<uint64_t, ElementType> kScalars[] = {
      {0, Bool},        {2, BF16},           {3, F16},       {4, F32},       {5, F64},
      {6, F8E4M3FN},    {7, F8E5M2},         {9, I64},       {10, I4},       {11, I8},
      {12, I16},        {13, I32},           {14, I64},      {15, U4},       {16, U8},
      {17, U16},        {18, U32},           {19, U64},      {22, Token},    {27, F8E4M3FNUZ},
      {28, F8E5M2FNUZ}, {29, F8E4M3B11FNUZ}, {31, I2},       {32, U2},       {35, F8E4M3},
      {36, F8E3M4},     {37, F4E2M1FN},      {38, F6E2M3FN}, {39, F6E3M2FN}, {40, F8E8M0FNU},
  };
  for (const auto& [known, element] : kScalars) {
    if (known == code) return element;
  }
  return std::nullopt;
}

syntax::Type scalar_or(std::optional<ElementType> element, std::string_view description) {
  return element ? syntax::Type::scalar(*element) : syntax::Type::opaque(description);
}

syntax::Type read_integer_type(Cursor& in) {
  constexpr uint64_t kUnsigned = 2;
  const uint64_t width_and_sign = in.varint();
  const int width = static_cast<int>(std::min<uint64_t>(width_and_sign >> 2, 128));
  const Kind kind = width == 1                          ? Kind::Bool
                    : (width_and_sign & 3) == kUnsigned ? Kind::Unsigned
                                                        : Kind::Signed;
  return scalar_or(find_element_type(kind, width), "an integer of unusual width");
}

Dims read_integers(Cursor& in) {
  Dims values(in.count());
  for (int64_t& value : values) value = in.signed_varint();
  return values;
}

Attribute read_enumerator(Cursor& in, std::initializer_list<std::string_view> names) {
  const uint64_t value = in.varint();
  if (value >= names.size()) damaged("an enumeration has no case ", value);
  return Attribute::string(names.begin()[value]);
}

}  // namespace

Decoder::Decoder(const Container& container, syntax::Program& program)
    : container_(container),
      program_(program),
      types_(container.types.size()),
      attributes_(container.attributes.size()),
      locations_(container.attributes.size()),
      entered_types_(types_.size()),
      entered_attributes_(attributes_.size()),
      budget_(program.input_size()) {}

const syntax::Type& Decoder::type(uint64_t index) {
  const syntax::Type*& decoded = checked_entry(types_, index, "type");
  if (decoded) return *decoded;
  if (entered_types_[index]) damaged("type ", index, " contains itself");
  entered_types_[index] = true;
  const Nesting nesting(depth_);
  Undecoded entry = container_.types[index];
  if (entry.is_text) {
    const std::string_view text = entry.data.c_string();
    decoded = program_.keep(scalar_or(find_element_type(text), text));
  } else if (entry.dialect == "vhlo") {
    decoded = program_.keep(vhlo_type(entry.data));
  } else if (entry.dialect == "builtin") {
    decoded = program_.keep(builtin_type(entry.data));
  } else {
    decoded = program_.keep(syntax::Type::opaque(entry.dialect));
  }
  return *decoded;
}

syntax::Type Decoder::builtin_type(Cursor in) {
  switch (static_cast<BuiltinType>(in.varint())) {
    case BuiltinType::Integer: return read_integer_type(in);
    case BuiltinType::Index: return syntax::Type::scalar(ElementType::I64);
    case BuiltinType::Function: return read_function_type(in);
    case BuiltinType::BF16: return syntax::Type::scalar(ElementType::BF16);
    case BuiltinType::F16: return syntax::Type::scalar(ElementType::F16);
    case BuiltinType::F32: return syntax::Type::scalar(ElementType::F32);
    case BuiltinType::F64: return syntax::Type::scalar(ElementType::F64);
    case BuiltinType::Complex: return syntax::Type::complex(type(in.varint()));
    case BuiltinType::EncodedTensor: in.varint(); [[fallthrough]];
    case BuiltinType::Tensor: return read_tensor_type(in);
    case BuiltinType::Tuple: return syntax::Type::aggregate(TypeKind::Tuple, read_types(in));
    case BuiltinType::UnrankedTensor: return syntax::Type::tensor(type(in.varint()), std::nullopt);
  }
  return syntax::Type::opaque("a builtin type outside StableHLO");
}

syntax::Type Decoder::vhlo_type(Cursor in) {
  const uint64_t code = in.varint();
  switch (static_cast<VhloType>(code)) {
    case VhloType::Complex: return syntax::Type::complex(type(in.varint()));
    case VhloType::Function: return read_function_type(in);
    // An encoding only bounds the dynamic extents.
    case VhloType::EncodedTensor: in.varint(); [[fallthrough]];
    case VhloType::Tensor: return read_tensor_type(in);
    case VhloType::Tuple: return syntax::Type::aggregate(TypeKind::Tuple, read_types(in));
    case VhloType::Future: return syntax::Type::aggregate(TypeKind::Future, read_types(in));
    case VhloType::UnrankedTensor: return syntax::Type::tensor(type(in.varint()), std::nullopt);
    case VhloType::Quantised: return read_quantised_type(in, false);
    case VhloType::QuantisedPerAxis: return read_quantised_type(in, true);
    case VhloType::Buffer: return syntax::Type::opaque("memref");
  }
  return scalar_or(vhlo_scalar(code), "unknown to this version of Ferrule");
}

syntax::Type Decoder::read_tensor_type(Cursor& in) {
  Dims dims = read_integers(in);
  return syntax::Type::tensor(type(in.varint()), std::move(dims));
}

syntax::Type Decoder::read_quantised_type(Cursor& in, bool is_per_axis) {
  const bool is_signed = (in.varint() & 1) != 0;
  const syntax::Type& storage = type(in.varint());
  const syntax::Type& expressed = type(in.varint());
  syntax::Quantisation parameters;
  if (is_per_axis) {
    parameters.axis = static_cast<int64_t>(in.varint());
  } else {
    parameters.scales = {std::bit_cast<double>(in.signed_varint())};
    parameters.zero_points = {in.signed_varint()};
  }
  parameters.least = in.signed_varint();
  parameters.most = in.signed_varint();
  if (is_per_axis) {
    for (const int64_t bits : read_integers(in)) parameters.scales.push_back(std::bit_cast<double>(bits));
    parameters.zero_points = read_integers(in);
  }
  return syntax::Type::quantised(is_signed, storage, expressed, std::move(parameters));
}

syntax::Type Decoder::read_function_type(Cursor& in) {
  return {.kind = TypeKind::Function, .members = read_types(in), .results = read_types(in)};
}

std::vector<const syntax::Type*> Decoder::read_types(Cursor& in) {
  std::vector<const syntax::Type*> types;
  for (size_t left = in.count(); left > 0; --left) types.push_back(&type(in.varint()));
  return types;
}

const Attribute& Decoder::attribute(uint64_t index) {
  const Attribute*& decoded = checked_entry(attributes_, index, "attribute");
  if (decoded) return *decoded;
  if (entered_attributes_[index]) damaged("attribute ", index, " contains itself");
  entered_attributes_[index] = true;
  const Nesting nesting(depth_);
  const Undecoded& entry = container_.attributes[index];
  if (!entry.is_text && entry.dialect == "vhlo") {
    decoded = program_.keep(vhlo_attribute(entry.data));
  } else if (!entry.is_text && entry.dialect == "builtin") {
    decoded = program_.keep(builtin_attribute(entry.data));
  } else if (!entry.is_text && entry.dialect == "sdy") {
    decoded = program_.keep(shardy_attribute(entry.data));
  } else {
    decoded = program_.keep(Attribute::opaque(entry.data.rest()));
  }
  return *decoded;
}

Attribute Decoder::builtin_attribute(Cursor in) {
  const std::string_view bytes = in.rest();
  switch (static_cast<BuiltinAttribute>(in.varint())) {
    case BuiltinAttribute::Array: return read_array(in);
    case BuiltinAttribute::Dictionary: return read_dictionary(in);
    case BuiltinAttribute::String:
    case BuiltinAttribute::TypedString: return Attribute::string(container_.string(in.varint()));
    case BuiltinAttribute::Symbol: return Attribute::string(read_string_attribute(in));
    case BuiltinAttribute::Type: return {Attribute::Kind::Type, &type(in.varint())};
    case BuiltinAttribute::Unit: return {Attribute::Kind::Unit};
    case BuiltinAttribute::Integer:
    case BuiltinAttribute::Float: return read_number(in);
    case BuiltinAttribute::Resource: return read_resource(in);
    case BuiltinAttribute::DenseArray: return read_dense_array(in);
    case BuiltinAttribute::Elements: return read_elements(in);
    default: return Attribute::opaque(bytes);
  }
}

Attribute Decoder::vhlo_attribute(Cursor in) {
  if (std::optional<std::string> text = vhlo_mesh_text(in))
    return Attribute::opaque(program_.keep(std::move(*text)));
  const std::string_view bytes = in.rest();
  switch (static_cast<VhloAttribute>(in.varint())) {
    case VhloAttribute::Array: return read_array(in);
    case VhloAttribute::Boolean:
      return Attribute::number(*program_.keep(syntax::Type::scalar(ElementType::Bool)), in.varint() != 0);
    case VhloAttribute::ComparisonDirection: return read_enumerator(in, {"EQ", "NE", "GE", "GT", "LE", "LT"});
    case VhloAttribute::ComparisonType:
      return read_enumerator(in, {"NOTYPE", "FLOAT", "TOTALORDER", "SIGNED", "UNSIGNED"});
    case VhloAttribute::ApiVersion:
      return Attribute::number(*program_.keep(syntax::Type::scalar(ElementType::I32)), in.varint());
    case VhloAttribute::Dictionary: return read_dictionary(in);
    case VhloAttribute::FftType: return read_enumerator(in, {"FFT", "IFFT", "RFFT", "IRFFT"});
    case VhloAttribute::Float:
    case VhloAttribute::Integer: return read_number(in);
    case VhloAttribute::Alias: return read_alias(in);
    case VhloAttribute::Precision: return read_enumerator(in, {"DEFAULT", "HIGH", "HIGHEST"});
    case VhloAttribute::RngAlgorithm: return read_enumerator(in, {"DEFAULT", "THREE_FRY", "PHILOX"});
    case VhloAttribute::RngDistribution: return read_enumerator(in, {"INVALID", "UNIFORM", "NORMAL"});
    case VhloAttribute::String: return Attribute::string(container_.string(in.varint()));
    case VhloAttribute::Tensor: return read_elements(in);
    case VhloAttribute::Transpose:
      return read_enumerator(in, {"TRANSPOSE_INVALID", "NO_TRANSPOSE", "TRANSPOSE", "ADJOINT"});
    case VhloAttribute::Type: return {Attribute::Kind::Type, &type(in.varint())};
  }
  return Attribute::opaque(bytes);
}

Attribute Decoder::read_array(Cursor& in) {
  std::vector<syntax::Entry> entries;
  for (size_t left = in.count(); left > 0; --left) entries.push_back({{}, &attribute(in.varint())});
  return Attribute::array(std::move(entries));
}

Attribute Decoder::read_dictionary(Cursor& in) {
  std::vector<syntax::Entry> entries;
  for (size_t left = in.count(); left > 0; --left) {
    entries.push_back({read_string_attribute(in), &attribute(in.varint())});
    budget_.spend_bytes(entries.back().name.size());
  }
  return Attribute::dictionary(std::move(entries));
}

Attribute Decoder::read_number(Cursor& in) {
  const syntax::Type& scalar = type(in.varint());
  if (scalar.kind == TypeKind::Opaque) return Attribute::opaque(in.rest());
  if (scalar.kind != TypeKind::Scalar || is_complex(*scalar.element) ||
      scalar.element == ElementType::Token) {
    damaged("a number has a type that is neither an integer nor a float");
  }
  return Attribute::number(scalar, bit_width(*scalar.element) <= 8 ? in.byte() : in.signed_varint());
}

Attribute Decoder::read_elements(Cursor& in) {
  const syntax::Type& tensor = type(in.varint());
  return Attribute::from_bytes(tensor, in.blob());
}

Attribute Decoder::read_dense_array(Cursor& in) {
  const syntax::Type& element = type(in.varint());
  const Dims dims{static_cast<int64_t>(in.count())};
  return Attribute::from_bytes(*program_.keep(syntax::Type::tensor(element, dims)), in.blob());
}

Attribute Decoder::read_resource(Cursor& in) {
  const syntax::Type& tensor = type(in.varint());
  Cursor blob = checked_entry(container_.resources, in.varint(), "resource");
  if (blob.empty())
    fail(Code::InvalidArgument, "the data of a dense_resource constant is not in the program");
  const uint64_t alignment = blob.varint();
  const uint64_t size = blob.varint();
  blob.align(alignment);
  const std::string_view bytes = blob.bytes(size);
  budget_.spend_bytes(size);
  return Attribute::from_bytes(tensor, bytes);
}

Attribute Decoder::read_alias(Cursor& in) {
  return Attribute::dictionary({{"output_tuple_indices", program_.integers(read_integers(in))},
                                {"operand_index", program_.integer(in.signed_varint())},
                                {"operand_tuple_indices", program_.integers(read_integers(in))}});
}

std::string_view Decoder::read_string_attribute(Cursor& in) {
  const Attribute& name = attribute(in.varint());
  if (name.kind != Attribute::Kind::String) damaged("a name is not a string");
  return name.text;
}

const ir::Location& Decoder::location(uint64_t index) {
  std::optional<ir::Location>& decoded = checked_entry(locations_, index, "location");
  if (!decoded) {
    decoded = nullptr;  // So that a location that contains itself ends.
    const Nesting nesting(depth_);
    const Undecoded& entry = container_.attributes[index];
    decoded = !entry.is_text && entry.dialect == "builtin" ? builtin_location(entry.data) : nullptr;
  }
  return *decoded;
}

std::string_view Decoder::location_name(uint64_t index) {
  Undecoded entry = checked_entry(container_.attributes, index, "location");
  const bool is_named = !entry.is_text && entry.dialect == "builtin" &&
                        static_cast<BuiltinAttribute>(entry.data.varint()) == BuiltinAttribute::Named;
  return is_named ? read_string_attribute(entry.data) : "";
}

ir::Location Decoder::builtin_location(Cursor in) {
  const auto first_known = [&](size_t count) -> ir::Location {
    for (; count > 0; --count) {
      if (const ir::Location& part = location(in.varint())) return part;
    }
    return nullptr;
  };
  const auto code = static_cast<BuiltinAttribute>(in.varint());
  switch (code) {
    case BuiltinAttribute::CallSite: return first_known(2);  // The callee, then the caller.
    case BuiltinAttribute::Fused:
    case BuiltinAttribute::FusedWithMetadata: return first_known(in.count());
    case BuiltinAttribute::Named: in.varint(); return first_known(1);
    case BuiltinAttribute::FileLineColumn:
    case BuiltinAttribute::FileRange: {
      const std::string_view file = read_string_attribute(in);
      const size_t numbers = code == BuiltinAttribute::FileRange ? in.count() : 2;
      const uint64_t line = numbers > 0 ? in.varint() : 0;
      return syntax::make_location(file, line, numbers > 1 ? in.varint() : 0);
    }
    default: return nullptr;
  }
}

}  // namespace ferrule::stablehlo::bytecode
