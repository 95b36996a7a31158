#include "bindings/torch_values.h"

#include <algorithm>
#include <bit>
#include <memory>
#include <numeric>
#include <tuple>
#include <utility>

#include "base/error.h"
#include "base/type.h"
#include "formats/strided.h"

namespace ferrule::bindings {
namespace {

enum class Tag : uint8_t { None, Bool, Int, Float, Tensor, List };

class Reader {
 public:
  explicit Reader(const int64_t* words) : next_(words) {}

  int64_t word() { return *next_++; }

  int64_t list_size() {
    ensure(static_cast<Tag>(word()) == Tag::List, "Python passes a list");
    return word();
  }

  /// After its tag.
  TorchTensor tensor() {
    TorchTensor tensor{static_cast<ElementType>(word()), std::bit_cast<const std::byte*>(word()), word()};
    const auto rank = static_cast<size_t>(word());
    tensor.sizes = {next_, rank};
    tensor.strides = {next_ + rank, rank};
    next_ += 2 * rank;
    return tensor;
  }

  aten::Datum::List items(int64_t count) {
    aten::Datum::List list;
    list.reserve(count);
    for (int64_t i = 0; i < count; ++i) list.push_back(datum());
    return list;
  }

 private:
  aten::Datum datum() {
    switch (static_cast<Tag>(word())) {
      case Tag::None: word(); return {};
      case Tag::Bool: return {word() != 0};
      case Tag::Int: return {word()};
      case Tag::Float: return {std::bit_cast<double>(word())};
      case Tag::Tensor: return {tensor().to_strided()};
      case Tag::List: return {items(word())};
    }
    fail(Code::Internal, "internal error: Python passed a value with an unknown tag");
  }

  const int64_t* next_;
};

/// DLPack's DLManagedTensor.
struct ManagedTensor {
  static constexpr int32_t kCpu = 1;
  static constexpr int32_t kCuda = 2;

  void* data = nullptr;
  int32_t device_type = kCpu;
  int32_t device_id = 0;
  int32_t rank = 0;
  uint8_t type_code = 0;
  uint8_t bits = 0;
  uint16_t lanes = 1;
  int64_t* sizes = nullptr;
  int64_t* strides = nullptr;
  uint64_t byte_offset = 0;
  void* context = nullptr;
  void (*deleter)(ManagedTensor*) = nullptr;
};

uint8_t dlpack_code(ElementType element) {
  switch (kind(element)) {
    case Kind::Signed: return 0;
    case Kind::Unsigned: return 1;
    case Kind::Float: return element == ElementType::BF16 ? 4 : 2;
    case Kind::Complex: return 5;
    case Kind::Bool: return 6;
    case Kind::Token: break;
  }
  fail(Code::Internal, "internal error: a segment returned a token");
}

/// A result that PyTorch frees through `managed`.
struct Lent {
  Lent(aten::Strided tensor, std::optional<int> gpu) : memory(std::move(tensor.memory)) {
    const Type& type = memory.type();
    const auto rank = type.rank();
    shape.resize(2 * rank);
    int64_t stride = 1;
    for (int64_t i = rank - 1; i >= 0; --i) {
      shape[tensor.order[i]] = type.dims[i];
      shape[rank + tensor.order[i]] = stride;
      stride *= std::max<int64_t>(type.dims[i], 1);
    }
    managed = {.data = type.size() == 0 ? nullptr : memory.data(),
               .device_type = gpu ? ManagedTensor::kCuda : ManagedTensor::kCpu,
               .device_id = gpu.value_or(0),
               .rank = static_cast<int32_t>(rank),
               .type_code = dlpack_code(type.element),
               .bits = static_cast<uint8_t>(8 * byte_width(type.element)),
               .sizes = shape.data(),
               .strides = shape.data() + rank,
               .context = this,
               .deleter = [](ManagedTensor* self) { delete static_cast<Lent*>(self->context); }};
  }

  Tensor memory;
  /// The sizes, then the strides.
  Dims shape;
  ManagedTensor managed;
};

}  // namespace

int64_t TorchTensor::extent_in_bytes() const {
  if (std::ranges::find(sizes, 0) != sizes.end()) return 0;
  int64_t last = 0;
  for (size_t axis = 0; axis < sizes.size(); ++axis) last += (sizes[axis] - 1) * strides[axis];
  return (last + 1) * byte_width(element);
}

aten::Strided TorchTensor::to_strided() const {
  // A broadcast axis keeps its place. Of two with one stride, that of size 1 lies inside the other.
  Dims order(sizes.size());
  std::iota(order.begin(), order.end(), 0);
  for (size_t i = 1; i < order.size(); ++i) {
    if (strides[order[i]] == 0) continue;
    const auto key = [&](size_t at) { return std::pair(strides[order[at]], sizes[order[at]]); };
    for (size_t moving = i, j = i; j-- > 0;) {
      if (strides[order[j]] == 0) continue;
      if (key(j) >= key(moving)) break;
      std::swap(order[j], order[std::exchange(moving, j)]);
    }
  }

  Type type{element, {}};
  type.dims.reserve(order.size());
  for (int64_t axis : order) type.dims.push_back(sizes[axis]);
  bool is_dense = true;
  int64_t run = 1;
  for (size_t i = order.size(); i-- > 0; run *= type.dims[i])
    is_dense = is_dense && (type.dims[i] == 1 || strides[order[i]] == run);
  if (is_dense && run > 0)
    return {Tensor::view(std::move(type), data), std::move(order), storage_offset == 0};

  const formats::Bytes memory{{reinterpret_cast<const char*>(data), static_cast<size_t>(extent_in_bytes())}};
  Tensor dense = formats::gather(memory, type, pick(Dims(strides.begin(), strides.end()), order));
  aten::Strided copy{std::move(dense), std::move(order)};
  copy.outline = aten::outline_of(copy, strides);
  return copy;
}

std::vector<aten::Datum> read_arguments(const int64_t* words) {
  Reader reader(words);
  return reader.items(reader.list_size());
}

std::vector<TorchTensor> read_tensors(const int64_t* words) {
  Reader reader(words);
  std::vector<TorchTensor> tensors(reader.list_size());
  for (TorchTensor& tensor : tensors) {
    ensure(static_cast<Tag>(reader.word()) == Tag::Tensor, "a weight is a tensor");
    tensor = reader.tensor();
  }
  return tensors;
}

void write_results(std::vector<aten::Datum> results, std::optional<int> gpu, int64_t* words) {
  std::vector<std::unique_ptr<Lent>> lent;
  const auto write = [&](Tag tag, int64_t payload) {
    *words++ = static_cast<int64_t>(tag);
    *words++ = payload;
  };
  for (auto& [value] : results) {
    if (auto* tensor = std::get_if<aten::Strided>(&value)) {
      lent.push_back(std::make_unique<Lent>(std::move(*tensor), gpu));
      write(Tag::Tensor, std::bit_cast<int64_t>(&lent.back()->managed));
    } else if (const auto* flag = std::get_if<bool>(&value)) {
      write(Tag::Bool, *flag ? 1 : 0);
    } else if (const auto* integer = std::get_if<int64_t>(&value)) {
      write(Tag::Int, *integer);
    } else if (const auto* real = std::get_if<double>(&value)) {
      write(Tag::Float, std::bit_cast<int64_t>(*real));
    } else {
      ensure(std::holds_alternative<std::monostate>(value), "a segment returns tensors, numbers and None");
      write(Tag::None, 0);
    }
  }
  // Nothing can fail any more, so Python takes them all.
  for (std::unique_ptr<Lent>& result : lent) std::ignore = result.release();
}

}  // namespace ferrule::bindings
