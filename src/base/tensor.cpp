#include "base/tensor.h"

#include <algorithm>
#include <cstring>
#include <new>

#include "base/error.h"
#include "base/hash.h"

namespace ferrule {
namespace {

constexpr std::align_val_t kAlignment{64};

std::shared_ptr<std::byte> allocate(int64_t bytes) {
  return {static_cast<std::byte*>(::operator new(bytes, kAlignment)),
          [](std::byte* data) { ::operator delete(data, kAlignment); }};
}

uint64_t low_bits(uint64_t bits, int count) {
  return count >= 64 ? bits : bits & ((uint64_t{1} << count) - 1);
}

}  // namespace

Tensor::Tensor(Type type) : type_(std::move(type)), bytes_(allocate(type_.bytes())) {
  std::memset(data(), 0, type_.bytes());
}

Tensor::Tensor(Type type, const void* bytes) : type_(std::move(type)), bytes_(allocate(type_.bytes())) {
  if (type_.bytes() > 0) std::memcpy(data(), bytes, type_.bytes());
}

Tensor Tensor::view(Type type, const void* data, const std::shared_ptr<const void>& owner) {
  if (!data && type.bytes() > 0) fail(Code::InvalidArgument, "a view of ", type, " needs data, but got null");
  Tensor tensor;
  tensor.type_ = std::move(type);
  tensor.bytes_ = {owner, static_cast<std::byte*>(const_cast<void*>(data))};
  return tensor;
}

size_t Tensor::count_elements(size_t width) const {
  if (width != byte_width(type_.element))
    fail(Code::InvalidArgument, "the elements of ", type_, " are not ", width, " bytes wide");
  return type_.size();
}

Tensor Tensor::viewed_as(Type type) const {
  ensure(type.bytes() == type_.bytes(), "a view has the size of its tensor");
  Tensor view = *this;
  view.type_ = std::move(type);
  return view;
}

uint64_t Tensor::bits(int64_t position) const {
  const int width = byte_width(type_.element);
  ensure(width <= 8, "an element fits 64 bits");
  uint64_t bits = 0;
  std::memcpy(&bits, data() + position * width, width);
  return low_bits(bits, bit_width(type_.element));
}

void Tensor::set_bits(int64_t position, uint64_t bits) {
  const int width = byte_width(type_.element);
  ensure(width <= 8, "an element fits 64 bits");
  bits = low_bits(bits, bit_width(type_.element));
  std::memcpy(data() + position * width, &bits, width);
}

int64_t Tensor::integer(int64_t position) const {
  const int spare = is_signed(type_.element) ? 64 - bit_width(type_.element) : 0;
  return static_cast<int64_t>(bits(position) << spare) >> spare;
}

bool Tensor::is_splat() const {
  const int width = byte_width(type_.element);
  return type_.bytes() > 0 && std::memcmp(data(), data() + width, type_.bytes() - width) == 0;
}

bool Tensor::operator==(const Tensor& other) const {
  if (type_ != other.type_) return false;
  return data() == other.data() || type_.bytes() == 0 ||
         std::memcmp(data(), other.data(), type_.bytes()) == 0;
}

uint64_t hash_of(const Type& type) {
  return hash_bytes(type.dims.data(), type.dims.size() * sizeof(int64_t),
                    static_cast<uint64_t>(type.element));
}

uint64_t hash_of(const Tensor& tensor) {
  // A prefix is enough for hash tables, and keeps passes independent of the size of weights.
  constexpr int64_t kHashedBytes = 1024;
  return hash_bytes(tensor.data(), std::min(tensor.type().bytes(), kHashedBytes), hash_of(tensor.type()));
}

}  // namespace ferrule
