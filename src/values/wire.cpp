#include "values/wire.h"

#include <algorithm>
#include <bit>
#include <tuple>
#include <utility>

#include "base/error.h"
#include "base/type.h"
#include "values/conform.h"

namespace ferrule::values {
namespace {

constexpr size_t words_for(uint64_t bytes) { return bytes / sizeof(int64_t) + (bytes % sizeof(int64_t) > 0); }

uint8_t dlpack_code(ElementType element) {
  if (is_complex(element)) return 5;
  if (is_float(element)) return element == ElementType::BF16 ? 4 : 2;
  return element == ElementType::Bool ? 6 : is_signed(element) ? 0 : 1;
}

}  // namespace

/// DLPack's DLManagedTensor, followed by what it points to.
struct WireWriter::LentTensor {
  static constexpr int32_t kCpu = 1;
  static constexpr int32_t kCuda = 2;

  void* data;
  int32_t device_type;
  int32_t device_id;
  int32_t rank;
  uint8_t type_code;
  uint8_t bits;
  uint16_t lanes = 1;
  int64_t* sizes;
  int64_t* strides;
  uint64_t byte_offset = 0;
  void* context = nullptr;
  void (*deleter)(LentTensor*) = [](LentTensor* self) { delete self; };

  Tensor memory;
  Dims sizes_and_strides;
};

std::span<const int64_t> WireReader::take(uint64_t count) {
  if (count > rest_.size()) fail(Code::InvalidArgument, "an encoded value ends early");
  return std::exchange(rest_, rest_.subspan(count)).first(count);
}

std::string_view WireReader::text() {
  const auto size = static_cast<uint64_t>(word());
  return {reinterpret_cast<const char*>(take(words_for(size)).data()), size};
}

WireTensor WireReader::tensor() {
  const auto* data = std::bit_cast<const std::byte*>(word());
  const int64_t origin = word();
  const std::string_view name = text();
  const std::optional<ElementType> element = find_dtype(name);
  if (!element) fail(Code::InvalidArgument, "a tensor cannot have the dtype ", name);
  const WireTensor tensor{data, origin, *element, take(word()), take(word())};
  if (std::ranges::any_of(tensor.sizes, [](int64_t extent) { return extent < 0; }))
    fail(Code::InvalidArgument, "a tensor has the shape ", tensor.sizes);
  return tensor;
}

Value read_value(WireReader& reader, BorrowedMemory& borrowed, int depth) {
  if (depth > kDeepestValue) fail(Code::InvalidArgument, "a value nests deeper than ", kDeepestValue);
  const int64_t kind = reader.word();
  if (kind == ValueType::None) return {};
  if (kind == ValueType::Bool) return reader.word() != 0;
  if (kind == ValueType::Int) return reader.word();
  if (kind == ValueType::Float) return std::bit_cast<double>(reader.word());
  if (kind == ValueType::String) return reader.text();
  if (kind == ValueType::Tensor) {
    const WireTensor tensor = reader.tensor();
    if (!tensor.strides.empty()) fail(Code::InvalidArgument, "a model's tensors have no strides");
    Type type{tensor.element, {tensor.sizes.begin(), tensor.sizes.end()}};
    borrowed.emplace_back(tensor.data, type.bytes());
    return Tensor::view(std::move(type), tensor.data);
  }
  if (kind < ValueType::Tuple || kind > ValueType::Dict)
    fail(Code::InvalidArgument, "there is no kind of value numbered ", kind);

  const std::string_view name = kind == ValueType::Tuple ? "" : reader.text();
  std::vector<Value> items;
  Value::Entries entries;
  for (int64_t count = reader.word(); count > 0; --count) {
    Value first = read_value(reader, borrowed, depth + 1);
    if (kind == ValueType::Dict) {
      entries.emplace_back(std::move(first), read_value(reader, borrowed, depth + 1));
    } else {
      items.push_back(std::move(first));
    }
  }
  if (kind == ValueType::Tuple) return Value::tuple(std::move(items));
  std::vector<ValueType> members(2, ValueType::Unknown);
  if (name == "*") {
    for (const Value& item : items) members[0] = unify(members[0], item.type()).value_or(ValueType::Any);
  } else if (!name.empty()) {
    const ValueType type = ValueType::parse(name);
    if (type.kind() != kind)
      fail(Code::InvalidArgument, name, " is not the type of a ", kind == ValueType::List ? "list" : "dict");
    members.assign(type.members().begin(), type.members().end());
  }
  return kind == ValueType::List ? Value::list(std::move(items), members[0])
                                 : Value::dict(std::move(entries), members[0], members[1]);
}

WireWriter::WireWriter() { words_.reserve(64); }
WireWriter::~WireWriter() = default;

void WireWriter::text(std::string_view value) {
  word(std::ssize(value));
  const size_t start = words_.size();
  words_.resize(start + words_for(value.size()));
  std::ranges::copy(value, reinterpret_cast<char*>(words_.data() + start));
}

void WireWriter::tensor(Tensor memory, const Dims& order, std::optional<int> gpu) {
  const Type& type = memory.type();
  const ElementType element = type.element;
  const int64_t rank = type.rank();
  Dims shape(2 * rank);
  for (int64_t i = rank - 1, stride = 1; i >= 0; --i) {
    shape[order[i]] = type.dims[i];
    shape[rank + order[i]] = stride;
    stride *= std::max<int64_t>(type.dims[i], 1);
  }
  const auto address = std::bit_cast<int64_t>(memory.data());
  const LentTensor& lent =
      *lent_.emplace_back(new LentTensor{.data = type.size() == 0 ? nullptr : memory.data(),
                                         .device_type = gpu ? LentTensor::kCuda : LentTensor::kCpu,
                                         .device_id = gpu.value_or(0),
                                         .rank = static_cast<int32_t>(rank),
                                         .type_code = dlpack_code(element),
                                         .bits = static_cast<uint8_t>(8 * byte_width(element)),
                                         .sizes = shape.data(),
                                         .strides = shape.data() + rank,
                                         .memory = std::move(memory),
                                         .sizes_and_strides = std::move(shape)});
  words_.insert(words_.end(), {ValueType::Tensor, address, std::bit_cast<int64_t>(&lent)});
  text(dtype_name(element));
  word(rank);
  words_.insert(words_.end(), lent.sizes, lent.strides);
  word(0);
}

void WireWriter::value(const Value& value, std::span<const std::span<const std::byte>> borrowed) {
  const ValueType::Kind kind = value.kind();
  if (kind == ValueType::Tensor) {
    const Tensor& own = value.as_tensor();
    const bool is_borrowed = std::ranges::any_of(borrowed, [&](std::span<const std::byte> memory) {
      return std::bit_cast<uintptr_t>(own.data()) - std::bit_cast<uintptr_t>(memory.data()) < memory.size();
    });
    return tensor(is_borrowed ? Tensor(own.type(), own.data()) : own, sequence(0, own.type().rank()));
  }
  word(kind);
  if (kind == ValueType::None) return;
  if (kind == ValueType::Bool) return word(value.as_bool());
  if (kind == ValueType::Int) return word(value.as_int());
  if (kind == ValueType::Float) return word(std::bit_cast<int64_t>(value.as_float()));
  if (kind == ValueType::String) return text(value.as_string());
  if (kind != ValueType::Tuple) text(to_string(value.type()));
  word(std::ssize(value));
  for (size_t i = 0; i < value.size(); ++i) {
    if (kind == ValueType::Dict) this->value(value.keys()[i]);
    this->value(value.items()[i], borrowed);
  }
}

std::span<const int64_t> WireWriter::finish() {
  thread_local std::vector<int64_t> kept;
  kept = std::move(words_);
  for (std::unique_ptr<LentTensor>& tensor : lent_) std::ignore = tensor.release();
  return kept;
}

void WireWriter::free_tensor(int64_t origin) { delete std::bit_cast<LentTensor*>(origin); }

}  // namespace ferrule::values
