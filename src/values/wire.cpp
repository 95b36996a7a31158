#include "values/wire.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <tuple>

#include "base/error.h"
#include "values/conform.h"

namespace ferrule::values {
namespace {

class Decoder {
 public:
  Decoder(std::string_view bytes, Borrowed& borrowed) : rest_(bytes), borrowed_(borrowed) {}

  Value value(int depth) {
    if (depth > kDeepestValue) fail(Code::InvalidArgument, "a value nests deeper than ", kDeepestValue);
    switch (const int64_t kind = word()) {
      case ValueType::None: return {};
      case ValueType::Bool: return word() != 0;
      case ValueType::Int: return word();
      case ValueType::Float: return std::bit_cast<double>(word());
      case ValueType::String: return text();
      case ValueType::Tensor: return tensor();
      case ValueType::Tuple: return Value::tuple(items(depth));
      case ValueType::List: return list(depth);
      case ValueType::Dict: return dict(depth);
      default: fail(Code::InvalidArgument, "there is no kind of value numbered ", kind);
    }
  }

 private:
  std::string_view take(uint64_t size) {
    if (size > rest_.size()) fail(Code::InvalidArgument, "an encoded value ends early");
    const std::string_view taken = rest_.substr(0, size);
    rest_.remove_prefix(size);
    return taken;
  }

  int64_t word() {
    int64_t value;
    std::memcpy(&value, take(sizeof value).data(), sizeof value);
    return value;
  }

  std::string_view text() { return take(word()); }

  Tensor tensor() {
    const std::string_view name = text();
    const std::optional<ElementType> element = find_dtype(name);
    if (!element) fail(Code::InvalidArgument, "a tensor cannot have the dtype ", name);
    Type type{*element};
    for (int64_t rank = word(); rank > 0; --rank) {
      type.dims.push_back(word());
      if (type.dims.back() < 0) fail(Code::InvalidArgument, "a tensor has the extent ", type.dims.back());
    }
    const auto* data = std::bit_cast<const std::byte*>(word());
    word();
    borrowed_.emplace_back(data, type.bytes());
    return Tensor::view(std::move(type), data);
  }

  std::vector<Value> items(int depth) {
    std::vector<Value> all;
    for (int64_t count = word(); count > 0; --count) all.push_back(value(depth + 1));
    return all;
  }

  static ValueType container_type(std::string_view text, ValueType::Kind kind) {
    ValueType type = ValueType::parse(text);
    if (type.kind() != kind)
      fail(Code::InvalidArgument, text, " is not the type of a ", kind == ValueType::List ? "list" : "dict");
    return type;
  }

  Value list(int depth) {
    const std::string_view type = text();
    std::vector<Value> all = items(depth);
    ValueType item = ValueType::Unknown;
    if (type == "*") {
      for (const Value& each : all) item = unify(item, each.type()).value_or(ValueType::Any);
    } else if (!type.empty()) {
      item = container_type(type, ValueType::List).members()[0];
    }
    return Value::list(std::move(all), item);
  }

  Value dict(int depth) {
    const std::string_view name = text();
    Value::Entries entries;
    for (int64_t count = word(); count > 0; --count) {
      Value key = value(depth + 1);
      entries.emplace_back(std::move(key), value(depth + 1));
    }
    if (name.empty() || name == "*") return Value::dict(std::move(entries));
    const ValueType type = container_type(name, ValueType::Dict);
    return Value::dict(std::move(entries), type.members()[0], type.members()[1]);
  }

  std::string_view rest_;
  Borrowed& borrowed_;
};

class Encoder {
 public:
  explicit Encoder(const Borrowed& borrowed) : borrowed_(borrowed) {}

  void value(const Value& value) {
    const ValueType::Kind kind = value.kind();
    word(kind);
    if (kind == ValueType::None) return;
    if (kind == ValueType::Bool) return word(value.as_bool());
    if (kind == ValueType::Int) return word(value.as_int());
    if (kind == ValueType::Float) return word(std::bit_cast<int64_t>(value.as_float()));
    if (kind == ValueType::String) return text(value.as_string());
    if (kind == ValueType::Tensor) return tensor(value.as_tensor());
    if (kind != ValueType::Tuple) text(to_string(value.type()));
    word(value.size());
    for (size_t i = 0; i < value.size(); ++i) {
      if (kind == ValueType::Dict) this->value(value.keys()[i]);
      this->value(value.items()[i]);
    }
  }

  /// From here on the bytes own the tensors.
  std::string finish() {
    for (std::unique_ptr<Tensor>& owner : owners_) std::ignore = owner.release();
    return std::move(bytes_);
  }

 private:
  void word(int64_t value) { bytes_.append(reinterpret_cast<const char*>(&value), sizeof value); }

  void text(std::string_view value) {
    word(value.size());
    bytes_ += value;
  }

  void tensor(const Tensor& tensor) {
    const Type& type = tensor.type();
    const bool is_borrowed = std::ranges::any_of(borrowed_, [&](std::span<const std::byte> memory) {
      return reinterpret_cast<uintptr_t>(tensor.data()) - reinterpret_cast<uintptr_t>(memory.data()) <
             memory.size();
    });
    owners_.push_back(std::make_unique<Tensor>(is_borrowed ? Tensor(type, tensor.data()) : tensor));
    text(dtype_name(type.element));
    word(type.rank());
    for (const int64_t extent : type.dims) word(extent);
    word(reinterpret_cast<intptr_t>(owners_.back()->data()));
    word(reinterpret_cast<intptr_t>(owners_.back().get()));
  }

  const Borrowed& borrowed_;
  std::string bytes_;
  std::vector<std::unique_ptr<Tensor>> owners_;
};

}  // namespace

Value decode_value(std::string_view bytes, Borrowed& borrowed) { return Decoder(bytes, borrowed).value(0); }

std::string encode_value(const Value& value, const Borrowed& borrowed) {
  Encoder encoder(borrowed);
  encoder.value(value);
  return encoder.finish();
}

}  // namespace ferrule::values
