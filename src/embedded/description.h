// What a model's C library knows of the model. `emit` and the compiler write it, and the code here reads it.
//
// A *formula* is a size expression (values/size_expression.h) over the names of `Interface::sizes`.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "base/float_format.h"
#include "base/records.h"

namespace ferrule::embedded {

/// The bounds are inclusive. The C functions take the sizes that vary.
struct SizeRange {
  bool varies() const { return least != most; }

  std::string name;
  int64_t least = 1;
  int64_t most = 1;
};

/// What parsing a formula needs: a name's position among the sizes, or their count where it is absent.
template <typename Size, typename Name = std::identity>
auto position_in(const std::vector<Size>& sizes, Name name_of = {}) {
  return [&sizes, name_of](std::string_view name) -> size_t {
    return std::ranges::find(sizes, name, name_of) - sizes.begin();
  };
}

struct Argument {
  bool operator==(const Argument&) const = default;

  std::string name;
  ElementType element = ElementType::F32;
  /// Formulas.
  std::vector<std::string> dims;
};

struct StateBuffer {
  Type type;
  /// Of its first contents among the weights; -1 for zeros.
  int64_t offset = -1;
};

/// Where a program's parameter comes from.
struct Source {
  enum Kind : uint8_t { Array, Weight, Symbols, Constant };

  Kind kind = Array;
  /// Among the arguments followed by the state, in the bytes of the weights, or among the constants.
  int64_t index = 0;
};

/// The model for the sizes from `least` to `most`. Its program returns the model's results, the new contents
/// of what it writes, the number of a check that has failed if it has checks, and then doubts
/// (sizes/general.h).
struct Variant {
  Dims least;
  Dims most;
  /// The run-time sizes of a general program, each with a formula for its name.
  std::vector<SizeRange> symbols;
  /// The formula of every element of each.
  std::vector<std::string> constants;
  std::vector<Source> parameters;
  std::vector<std::vector<std::string>> result_dims;
  std::vector<std::string> checks;
  /// The other formulas hold only where none of these is zero.
  std::vector<std::string> premises;
};

/// Those of each element of a constant whose formula gives `value`, unless that is an integer and narrower.
inline uint64_t bits_of(ElementType element, double value) {
  return is_float(element) ? encode(element, value) : static_cast<int64_t>(value);
}

/// The file of weights begins with this, padded to kWeightAlignment.
struct WeightsHeader {
  uint64_t magic = 0x57454c5552524546;  // FERRULEW
  /// Of the whole file.
  int64_t bytes = 0;
  /// `hash_bytes` of the rest.
  uint64_t checksum = 0;
};
inline constexpr int64_t kWeightAlignment = 64;

struct Interface {
  std::vector<SizeRange> sizes;
  /// Formulas that must not be zero.
  std::vector<std::string> constraints;
  std::vector<Argument> arguments;
  /// Their shapes are each variant's.
  std::vector<Argument> results;
  std::vector<StateBuffer> state;
  /// Positions among the arguments followed by the state.
  Dims writes;
  /// A call takes the first that covers its sizes.
  std::vector<Variant> variants;
  WeightsHeader weights;
};

/// What is needed before there is memory to read the rest into.
struct Summary {
  /// A runtime::cpu::Isa.
  int64_t isa = 0;
  /// An instance needs at most so much, with the weights.
  int64_t fixed_bytes = 0;
  int64_t thread_bytes = 0;
  int64_t record_bytes = 0;
};

// The compiler defines these symbols for each model.
/// A Summary, and then records: the name, the Interface, and an exec::Program for each variant.
inline constexpr const char* kDescriptionSymbol = "ferrule_description";
/// For each variant, the entry points of its code and of its preparation, or null.
inline constexpr const char* kEntriesSymbol = "ferrule_entries";
/// As in runtime/families.h.
inline constexpr const char* kFactoriesSymbol = "ferrule_factories";
/// In a library, the model's name and an underscore take the place of this in the functions of api.cpp.
inline constexpr std::string_view kApiPrefix = "ferrule_api_";
inline constexpr const char* kApiFunctions[] = {"memory_bytes", "memory_used", "create",   "destroy",
                                                "reset",        "shape",       "call_list"};
inline constexpr int kMessageBytes = 512;

}  // namespace ferrule::embedded

namespace ferrule {

template <>
inline constexpr int kMemberCount<embedded::SizeRange> = 3;
template <>
inline constexpr int kMemberCount<embedded::Argument> = 3;
template <>
inline constexpr int kMemberCount<embedded::StateBuffer> = 2;
template <>
inline constexpr int kMemberCount<embedded::Source> = 2;
template <>
inline constexpr int kMemberCount<embedded::Variant> = 8;
template <>
inline constexpr int kMemberCount<embedded::WeightsHeader> = 3;
template <>
inline constexpr int kMemberCount<embedded::Interface> = 8;

}  // namespace ferrule
