// Plain data as bytes, for one build of Ferrule to read back.
#pragma once

#include <string>
#include <type_traits>

#include "base/calls/spec.h"

namespace ferrule {

/// Each struct that is stored says so here. That stops compiling when it gains a member.
template <typename Record>
inline constexpr int kMemberCount = 0;
template <>
inline constexpr int kMemberCount<Type> = 2;
template <>
inline constexpr int kMemberCount<NamedAttribute> = 2;
template <>
inline constexpr int kMemberCount<CallSpec> = 7;

template <typename Record, typename Visit>
void visit_members(Record& record, Visit& visit) {
  constexpr int kCount = kMemberCount<std::remove_const_t<Record>>;
  static_assert(kCount >= 2 && kCount <= 9);
#define FERRULE_VISIT(count, ...)    \
  if constexpr (kCount == (count)) { \
    auto& [__VA_ARGS__] = record;    \
    visit(__VA_ARGS__);              \
  }
  FERRULE_VISIT(2, a, b)
  FERRULE_VISIT(3, a, b, c)
  FERRULE_VISIT(4, a, b, c, d)
  FERRULE_VISIT(5, a, b, c, d, e)
  FERRULE_VISIT(6, a, b, c, d, e, f)
  FERRULE_VISIT(7, a, b, c, d, e, f, g)
  FERRULE_VISIT(8, a, b, c, d, e, f, g, h)
  FERRULE_VISIT(9, a, b, c, d, e, f, g, h, i)
#undef FERRULE_VISIT
}

class RecordWriter {
 public:
  explicit RecordWriter(std::string& out) : out_(out) {}

  template <typename... Items>
  void operator()(const Items&... items) {
    (write(items), ...);
  }

 private:
  void append(const void* data, size_t size) { out_.append(static_cast<const char*>(data), size); }

  void write(const std::string& text) {
    write(text.size());
    out_ += text;
  }
  void write(const Tensor& tensor) {
    write(tensor.type());
    append(tensor.data(), tensor.type().bytes());
  }
  void write(const Attributes& attributes) { write(attributes.entries()); }
  void write(const Attributes::Value& value) {
    write(value.index());
    std::visit(*this, value);
  }
  template <typename T>
  void write(const std::vector<T>& items) {
    write(items.size());
    for (const T& item : items) write(item);
  }
  template <typename T>
  void write(const T& item) {
    if constexpr (std::is_arithmetic_v<T> || std::is_enum_v<T>) {
      append(&item, sizeof item);
    } else {
      visit_members(item, *this);
    }
  }

  std::string& out_;
};

class RecordReader {
 public:
  explicit RecordReader(std::string_view bytes) : rest_(bytes) {}

  [[noreturn]] static void fail_damaged(const char* how) {
    fail(Code::InvalidArgument, "the serialised executable is damaged: ", how);
  }

  template <typename... Items>
  void operator()(Items&... items) {
    (read(items), ...);
  }

  template <typename T>
  T next() {
    T item{};
    read(item);
    return item;
  }

 private:
  std::string_view take(size_t size) {
    if (size > rest_.size()) fail_damaged("it ends early");
    const std::string_view taken = rest_.substr(0, size);
    rest_.remove_prefix(size);
    return taken;
  }

  void read(std::string& text) { text = take(next<size_t>()); }
  void read(Tensor& tensor) {
    const auto type = next<Type>();
    tensor = Tensor(type, take(type.bytes()).data());
  }
  void read(Attributes& attributes) {
    for (NamedAttribute& entry : next<std::vector<NamedAttribute>>()) attributes.set(std::move(entry));
  }
  template <typename... Alternatives>
  void read(std::variant<Alternatives...>& value) {
    const auto index = next<size_t>();
    if (index >= sizeof...(Alternatives)) fail_damaged("unknown attribute");
    size_t candidate = 0;
    ((candidate++ == index ? void(value = next<Alternatives>()) : void()), ...);
  }
  template <typename T>
  void read(std::vector<T>& items) {
    for (auto count = next<size_t>(); count > 0; --count) items.push_back(next<T>());
  }
  template <typename T>
  void read(T& item) {
    if constexpr (std::is_arithmetic_v<T> || std::is_enum_v<T>) {
      take(sizeof item).copy(reinterpret_cast<char*>(&item), sizeof item);
    } else {
      visit_members(item, *this);
    }
  }

  std::string_view rest_;
};

}  // namespace ferrule
