#include "compiler/serialise.h"

#include <cstring>
#include <type_traits>

#include "base/hash.h"
#include "codegen/targets.h"
#include "compiler/version.h"

namespace ferrule::compiler {
namespace {

constexpr std::string_view kMagic = "FERRULEX";
constexpr size_t kCheckedFrom = kMagic.size() + sizeof(uint64_t);

template <typename T>
concept Scalar = std::is_arithmetic_v<T> || std::is_enum_v<T>;

/// Passes the members of a record to `visit`. The bindings stop compiling when a member is added.
template <typename Record, typename Visit>
void visit_members(Record& record, Visit& visit) {
  using Plain = std::remove_const_t<Record>;
  if constexpr (std::is_same_v<Plain, Type> || std::is_same_v<Plain, NamedAttribute> ||
                std::is_same_v<Plain, ir::Grid> || std::is_same_v<Plain, passes::OpenShardings> ||
                std::is_same_v<Plain, DeviceOptions>) {
    auto& [first, second] = record;
    visit(first, second);
  } else if constexpr (std::is_same_v<Plain, Cost>) {
    auto& [flops, transcendentals, bytes_accessed] = record;
    visit(flops, transcendentals, bytes_accessed);
  } else if constexpr (std::is_same_v<Plain, CallSpec>) {
    auto& [target, operands, results, config, opaque, constant_operands, description] = record;
    visit(target, operands, results, config, opaque, constant_operands, description);
  } else if constexpr (std::is_same_v<Plain, exec::NativeCode>) {
    auto& [target, objects, constants, calls, arena_bytes, keeps_denormals, result_aliases, step_names] =
        record;
    visit(target, objects, constants, calls, arena_bytes, keeps_denormals, result_aliases, step_names);
  } else if constexpr (std::is_same_v<Plain, exec::Preparation>) {
    auto& [is_stable, results, code] = record;
    visit(is_stable, results, code);
  } else if constexpr (std::is_same_v<Plain, Tiling>) {
    auto& [tiles, terms, copies, partitions] = record;
    visit(tiles, terms, copies, partitions);
  } else if constexpr (std::is_same_v<Plain, exec::Program>) {
    auto& [name, parameters, results, donated, has_effects, code, preparation] = record;
    visit(name, parameters, results, donated, has_effects, code, preparation);
  } else {
    static_assert(std::is_same_v<Plain, Compiled>);
    using Base = std::conditional_t<std::is_const_v<Record>, const exec::Program, exec::Program>;
    visit(static_cast<Base&>(record), record.result_memory_kinds, record.cost, record.source, record.devices,
          record.parameter_tilings, record.result_tilings);
  }
}

class Writer {
 public:
  explicit Writer(std::string& out) : out_(out) {}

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
    if constexpr (Scalar<T>) {
      append(&item, sizeof item);
    } else {
      visit_members(item, *this);
    }
  }

  std::string& out_;
};

[[noreturn]] void fail_damaged(const char* how) {
  fail(Code::InvalidArgument, "the serialised executable is damaged: ", how);
}

class Reader {
 public:
  explicit Reader(std::string_view bytes) : rest_(bytes) {}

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
    if constexpr (Scalar<T>) {
      take(sizeof item).copy(reinterpret_cast<char*>(&item), sizeof item);
    } else {
      visit_members(item, *this);
    }
  }

  std::string_view rest_;
};

uint64_t checksum(std::string_view bytes) {
  return hash_bytes(bytes.data() + kCheckedFrom, bytes.size() - kCheckedFrom);
}

}  // namespace

std::string serialise(const Compiled& compiled, const std::string& attachment) {
  std::string bytes(kMagic);
  Writer writer(bytes);
  writer(uint64_t{0}, version(), compiled.code.target, compiled, attachment);
  const uint64_t sum = checksum(bytes);
  std::memcpy(bytes.data() + kMagic.size(), &sum, sizeof sum);
  return bytes;
}

Stored deserialise(std::string_view bytes, const Options& options) {
  if (!bytes.starts_with(kMagic)) fail(Code::InvalidArgument, "these bytes are not a Ferrule executable");
  Reader reader(bytes.substr(kMagic.size()));
  const auto stored_sum = reader.next<uint64_t>();
  if (stored_sum != checksum(bytes)) fail_damaged("its checksum does not match");
  if (const auto found = reader.next<std::string>(); found != version()) {
    fail(Code::FailedPrecondition, "the executable was made by Ferrule ", found, ", and this is ", version(),
         "; compile it again");
  }
  if (const auto found = reader.next<std::string>();
      found != codegen::instruction_set(codegen::host_target(options))) {
    fail(Code::FailedPrecondition, "the executable was made for the processor '", found, "', and this is '",
         codegen::instruction_set(codegen::host_target(options)), "'; compile it again");
  }
  Stored stored;
  reader(stored.compiled, stored.attachment);
  return stored;
}

}  // namespace ferrule::compiler
