// Element types. Every element takes whole bytes in memory: one narrower than a byte sits in the low
// bits of its own byte. Writers clear the other bits and readers ignore them. A bool is 0 or 1.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace ferrule {

enum class Kind : uint8_t { Bool, Signed, Unsigned, Float, Complex, Token };

// X(enumerator, name in MLIR and in Ferrule's text, kind, bits)
#define FERRULE_ELEMENT_TYPES(X)              \
  X(Bool, "i1", Bool, 1)                      \
  X(I2, "i2", Signed, 2)                      \
  X(I4, "i4", Signed, 4)                      \
  X(I8, "i8", Signed, 8)                      \
  X(I16, "i16", Signed, 16)                   \
  X(I32, "i32", Signed, 32)                   \
  X(I64, "i64", Signed, 64)                   \
  X(U2, "ui2", Unsigned, 2)                   \
  X(U4, "ui4", Unsigned, 4)                   \
  X(U8, "ui8", Unsigned, 8)                   \
  X(U16, "ui16", Unsigned, 16)                \
  X(U32, "ui32", Unsigned, 32)                \
  X(U64, "ui64", Unsigned, 64)                \
  X(F4E2M1FN, "f4E2M1FN", Float, 4)           \
  X(F6E2M3FN, "f6E2M3FN", Float, 6)           \
  X(F6E3M2FN, "f6E3M2FN", Float, 6)           \
  X(F8E3M4, "f8E3M4", Float, 8)               \
  X(F8E4M3, "f8E4M3", Float, 8)               \
  X(F8E4M3FN, "f8E4M3FN", Float, 8)           \
  X(F8E4M3FNUZ, "f8E4M3FNUZ", Float, 8)       \
  X(F8E4M3B11FNUZ, "f8E4M3B11FNUZ", Float, 8) \
  X(F8E5M2, "f8E5M2", Float, 8)               \
  X(F8E5M2FNUZ, "f8E5M2FNUZ", Float, 8)       \
  X(F8E8M0FNU, "f8E8M0FNU", Float, 8)         \
  X(BF16, "bf16", Float, 16)                  \
  X(F16, "f16", Float, 16)                    \
  X(F32, "f32", Float, 32)                    \
  X(F64, "f64", Float, 64)                    \
  X(C64, "complex<f32>", Complex, 64)         \
  X(C128, "complex<f64>", Complex, 128)       \
  X(Token, "token", Token, 0)

enum class ElementType : uint8_t {
#define X(id, name, kind, bits) id,
  FERRULE_ELEMENT_TYPES(X)
#undef X
};

struct ElementInfo {
  ElementType type;
  std::string_view name;
  Kind kind;
  int bits;
};

inline constexpr ElementInfo kElementTypes[] = {
#define X(id, name, kind, bits) {ElementType::id, name, Kind::kind, bits},
    FERRULE_ELEMENT_TYPES(X)
#undef X
};

constexpr Kind kind(ElementType type) { return kElementTypes[static_cast<int>(type)].kind; }
constexpr int bit_width(ElementType type) { return kElementTypes[static_cast<int>(type)].bits; }
constexpr int byte_width(ElementType type) { return (bit_width(type) + 7) / 8; }
constexpr std::string_view to_string(ElementType type) { return kElementTypes[static_cast<int>(type)].name; }
constexpr bool is_float(ElementType type) { return kind(type) == Kind::Float; }
constexpr bool is_complex(ElementType type) { return kind(type) == Kind::Complex; }
constexpr bool is_signed(ElementType type) { return kind(type) == Kind::Signed; }
constexpr bool is_integer(ElementType type) { return is_signed(type) || kind(type) == Kind::Unsigned; }

/// The type of a complex number's parts; any other type is its own part.
constexpr ElementType part_type(ElementType type) {
  if (type == ElementType::C64) return ElementType::F32;
  return type == ElementType::C128 ? ElementType::F64 : type;
}

constexpr std::optional<ElementType> find_element_type(std::string_view name) {
  for (const ElementInfo& info : kElementTypes) {
    if (info.name == name) return info.type;
  }
  return std::nullopt;
}

constexpr std::optional<ElementType> find_element_type(Kind kind, int bits) {
  for (const ElementInfo& info : kElementTypes) {
    if (info.kind == kind && info.bits == bits) return info.type;
  }
  return std::nullopt;
}

}  // namespace ferrule
