#include "base/attributes.h"

#include <algorithm>
#include <bit>

#include "base/error.h"
#include "base/hash.h"

namespace ferrule {
namespace {

template <typename T>
constexpr const char* kKindOf = std::is_same_v<T, int64_t>       ? "an integer"
                                : std::is_same_v<T, double>      ? "a real number"
                                : std::is_same_v<T, std::string> ? "a string"
                                : std::is_same_v<T, Dims>        ? "a list of integers"
                                : std::is_same_v<T, Tensor>      ? "a tensor"
                                                                 : "a dictionary";

struct Hasher {
  uint64_t operator()(int64_t value) const { return value; }
  uint64_t operator()(double value) const { return std::bit_cast<uint64_t>(value); }
  uint64_t operator()(const std::string& value) const { return hash_bytes(value.data(), value.size()); }
  uint64_t operator()(const Dims& value) const { return hash_bytes(value.data(), value.size() * 8); }
  uint64_t operator()(const Tensor& value) const { return hash_of(value); }
  uint64_t operator()(const Attributes& value) const { return hash_of(value); }
};

}  // namespace

Attributes::Attributes() = default;
Attributes::Attributes(const Attributes& other) = default;
Attributes::Attributes(Attributes&& other) noexcept = default;
Attributes& Attributes::operator=(const Attributes& other) = default;
Attributes& Attributes::operator=(Attributes&& other) noexcept = default;
Attributes::~Attributes() = default;

Attributes::Attributes(std::initializer_list<NamedAttribute> entries) {
  for (const NamedAttribute& entry : entries) set(entry);
}

template <typename T>
const T& Attributes::operator[](Key<T> key) const {
  const Value* value = find(key);
  if (!value) fail(Code::InvalidArgument, "the attribute '", key, "' is missing");
  const T* held = std::get_if<T>(value);
  if (!held) fail(Code::InvalidArgument, "the attribute '", key, "' must be ", kKindOf<T>);
  return *held;
}

template const int64_t& Attributes::operator[](Key<int64_t>) const;
template const double& Attributes::operator[](Key<double>) const;
template const std::string& Attributes::operator[](Key<std::string>) const;
template const Dims& Attributes::operator[](Key<Dims>) const;
template const Tensor& Attributes::operator[](Key<Tensor>) const;
template const Attributes& Attributes::operator[](Key<Attributes>) const;

bool Attributes::operator[](Key<bool> flag) const {
  return has(flag) && (*this)[Key<int64_t>(flag.name)] != 0;
}

const Attributes::Value* Attributes::find(AttributeName key) const {
  for (const NamedAttribute& entry : entries_) {
    if (entry.name == key.name) return &entry.value;
  }
  return nullptr;
}

void Attributes::set(NamedAttribute entry) {
  const auto at = std::ranges::lower_bound(entries_, entry.name, {}, &NamedAttribute::name);
  if (at != entries_.end() && at->name == entry.name) {
    at->value = std::move(entry.value);
  } else {
    entries_.insert(at, std::move(entry));
  }
}

void Attributes::erase(AttributeName key) {
  std::erase_if(entries_, [&](const NamedAttribute& entry) { return entry.name == key.name; });
}

NamedAttribute NamedAttribute::untyped(std::string_view name, Attributes::Value value) {
  NamedAttribute entry;
  entry.name = name;
  entry.value = std::move(value);
  return entry;
}

bool Attributes::operator==(const Attributes& other) const {
  return std::equal(entries_.begin(), entries_.end(), other.entries_.begin(), other.entries_.end(),
                    [](const auto& a, const auto& b) { return a.name == b.name && a.value == b.value; });
}

uint64_t hash_of(const Attributes& attributes) {
  uint64_t hash = 0;
  for (const NamedAttribute& entry : attributes.entries()) {
    hash = hash_combine(hash, std::visit(Hasher{}, entry.value));
  }
  return hash;
}

}  // namespace ferrule
