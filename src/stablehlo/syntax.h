// The syntax tree that both readers build and the importer consumes: a small MLIR.
//
// It holds any well-formed program, with dynamic shapes, tuples, implicit captures and unknown ops. Its
// vocabulary is VHLO's without the versions. Ops of StableHLO and `func` have bare names ("add", "call",
// "return"), while others keep their dialect ("sdy.mesh"). Dimension numbers and channel handles
// are spread into separate attributes. An attribute that has a default may be absent.
#pragma once

#include <cstdint>
#include <deque>
#include <limits>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/tensor.h"
#include "ir/graph.h"

namespace ferrule::stablehlo::syntax {

/// An extent that is known only at run time.
inline constexpr int64_t kDynamic = std::numeric_limits<int64_t>::min();

/// What the integers of a `!quant.uniform` type stand for: (integer - zero point) * scale.
struct Quantisation {
  ElementType expressed = ElementType::F32;
  int64_t least = 0;
  int64_t most = 0;
  /// Along which the scales and zero points run. Without one, there is one of each.
  std::optional<int64_t> axis;
  std::vector<double> scales;
  Dims zero_points;

  bool operator==(const Quantisation&) const = default;
};

struct Type {
  enum class Kind : uint8_t { Scalar, Tensor, UnrankedTensor, Tuple, Future, Function, Opaque };

  Kind kind = Kind::Opaque;
  /// Of a scalar or tensor, where Ferrule has it. `index` reads as i64, and a token is a scalar.
  std::optional<ElementType> element;
  /// For messages: what an opaque type, or a tensor's opaque element type, is.
  std::string_view description;
  Dims dims;
  /// Of a tuple or future, or the parameters of a function.
  std::vector<const Type*> members;
  std::vector<const Type*> results;
  /// Of a tuple or future: how many leaves come before each member, and last how many there are.
  std::vector<uint32_t> leaf_offsets;
  /// Of a quantised scalar or tensor, whose `element` is the type in which it is stored.
  std::shared_ptr<const Quantisation> quantisation;

  static Type scalar(ElementType element) { return {Kind::Scalar, element}; }
  static Type opaque(std::string_view description) { return {Kind::Opaque, std::nullopt, description}; }
  static Type complex(const Type& part);
  /// A scalar. Bounds beyond the storage type's own are narrowed to them. Throws on parameters that the
  /// specification forbids.
  static Type quantised(bool is_signed, const Type& storage, const Type& expressed, Quantisation parameters);
  /// A tuple or a future.
  static Type aggregate(Kind kind, std::vector<const Type*> members);
  /// Unranked without `dims`. Throws on a negative extent or an absurd rank.
  static Type tensor(const Type& element, std::optional<Dims> dims);

  bool is_aggregate() const { return kind == Kind::Tuple || kind == Kind::Future; }
  /// The leaves of a type are what remains once its tuples and futures are flattened.
  size_t leaf_count() const { return is_aggregate() ? leaf_offsets.back() : 1; }
  /// The graph IR's type for a scalar or a statically shaped tensor.
  std::optional<ferrule::Type> to_static() const;
};

struct Attribute;

struct Entry {
  std::string_view name;
  const Attribute* value = nullptr;
};

struct Attribute {
  enum class Kind : uint8_t { Unit, Numbers, String, Array, Dictionary, Type, Opaque };

  Kind kind = Kind::Opaque;
  /// Of numbers, which are a scalar or a tensor; or the type that the attribute holds.
  const Type* type = nullptr;
  /// Has rank 0 where one number stands for every element.
  Tensor numbers;
  /// A string, the name of a symbol or an enumerator, or the undecoded bytes of an opaque attribute.
  std::string_view text;
  /// A dictionary's entries, sorted by name, or an array's, which have no names.
  std::vector<Entry> entries;

  static Attribute string(std::string_view text) { return {Kind::String, nullptr, {}, text}; }
  static Attribute opaque(std::string_view text) { return {Kind::Opaque, nullptr, {}, text}; }
  static Attribute array(std::vector<Entry> entries) {
    return {Kind::Array, nullptr, {}, {}, std::move(entries)};
  }
  static Attribute dictionary(std::vector<Entry> entries);
  /// `type` must be a scalar that is not complex.
  static Attribute number(const Type& type, uint64_t bits);
  /// Reads MLIR's layout of elements: all of them or one for all, with i1 as bytes or as packed bits.
  /// Opaque where Ferrule lacks the element type.
  static Attribute from_bytes(const Type& type, std::string_view bytes);

  /// Null unless this is a dictionary with such an entry.
  const Attribute* find(std::string_view name) const;
};

/// Indexes `Program::value_types`.
using Value = int32_t;

struct Op;

/// A single block, which may use the values of the regions around it.
struct Region {
  std::vector<Value> parameters;
  std::vector<Op> ops;
  /// What bytecode calls each parameter, or empty.
  std::vector<std::string_view> parameter_names;
};

struct Op {
  std::string_view name;
  std::vector<Value> operands;
  std::vector<Value> results;
  /// Two dictionaries, either of which may be null. Which one holds an attribute depends on the format.
  const Attribute* properties = nullptr;
  const Attribute* attributes = nullptr;
  std::vector<Region> regions;
  ir::Location location;

  const Attribute* find(std::string_view attribute) const;
};

/// Owns the types and attributes. Strings point into the input, which must outlive the program.
class Program {
 public:
  explicit Program(size_t input_size) : input_size_(input_size) {}

  /// Has one region, with the functions.
  Op module;
  std::vector<const Type*> value_types;

  size_t input_size() const { return input_size_; }
  Value add_value(const Type* type);
  const Type* keep(Type type) { return &pools_->types.emplace_back(std::move(type)); }
  const Attribute* keep(Attribute attribute) {
    return &pools_->attributes.emplace_back(std::move(attribute));
  }
  std::string_view keep(std::string text) { return pools_->strings.emplace_back(std::move(text)); }

  const Attribute* integer(int64_t value);
  const Attribute* integers(const Dims& values);
  /// Takes the ops at the top of a file: one module, or the contents of one.
  void set_top_level(Region region);

 private:
  /// Their items never move.
  struct Pools {
    std::deque<Type> types;
    std::deque<Attribute> attributes;
    std::deque<std::string> strings;
  };

  size_t input_size_;
  std::unique_ptr<Pools> pools_ = std::make_unique<Pools>();
};

ir::Location make_location(std::string_view file, uint64_t line, uint64_t column);

}  // namespace ferrule::stablehlo::syntax
