#include "base/attributes.h"

#include <algorithm>
#include <bit>

#include "base/error.h"
#include "base/hash.h"

namespace ferrule {
namespace {

template <typename T>
const T& get(const Attributes& attributes, std::string_view name, const char* expected) {
  const Attributes::Value* value = attributes.find(name);
  if (!value) fail(Code::InvalidArgument, "the attribute '", name, "' is missing");
  const T* held = std::get_if<T>(value);
  if (!held) fail(Code::InvalidArgument, "the attribute '", name, "' must be ", expected);
  return *held;
}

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
  for (const NamedAttribute& entry : entries) set(entry.name, entry.value);
}

void Attributes::set(std::string_view name, Value value) {
  const auto at = std::partition_point(entries_.begin(), entries_.end(),
                                       [&](const NamedAttribute& entry) { return entry.name < name; });
  if (at != entries_.end() && at->name == name) {
    at->value = std::move(value);
  } else {
    entries_.insert(at, {std::string(name), std::move(value)});
  }
}

void Attributes::erase(std::string_view name) {
  std::erase_if(entries_, [&](const NamedAttribute& entry) { return entry.name == name; });
}

const Attributes::Value* Attributes::find(std::string_view name) const {
  for (const NamedAttribute& entry : entries_) {
    if (entry.name == name) return &entry.value;
  }
  return nullptr;
}

int64_t Attributes::integer(std::string_view name) const { return get<int64_t>(*this, name, "an integer"); }
double Attributes::real(std::string_view name) const { return get<double>(*this, name, "a real number"); }
const std::string& Attributes::text(std::string_view name) const {
  return get<std::string>(*this, name, "a string");
}
const Dims& Attributes::dims(std::string_view name) const {
  return get<Dims>(*this, name, "a list of integers");
}
const Tensor& Attributes::tensor(std::string_view name) const { return get<Tensor>(*this, name, "a tensor"); }
const Attributes& Attributes::nested(std::string_view name) const {
  return get<Attributes>(*this, name, "a dictionary");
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
