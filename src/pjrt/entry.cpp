#include "pjrt/entry.h"

#include <new>

namespace ferrule::pjrt {
namespace {

struct Failure : Status {
  Error error;
};

const Error& error_of(const Status* status) { return static_cast<const Failure*>(status)->error; }

void destroy(Status* status);

constexpr StatusTable kStatusTable{
    .struct_size = sizeof(StatusTable),
    .instance_size = sizeof(Status),
    .destroy = destroy,
    .message =
        [](const Status* status, const char** text, size_t* size) {
          *text = error_of(status).what();
          *size = std::strlen(*text);
        },
    .code = [](const Status* status) { return static_cast<int>(error_of(status).code()); },
    .for_each_payload = [](const Status*, PayloadVisitor, void*) {}};

/// Stands in for any error when there is no memory to report it.
Failure* out_of_memory() {
  static auto* failure = new Failure{{&kStatusTable}, Error(Code::ResourceExhausted, "out of memory")};
  return failure;
}

void destroy(Status* status) {
  if (status != out_of_memory()) delete static_cast<Failure*>(status);
}

}  // namespace

Status* make_status(const Error& error) noexcept {
  auto* failure = new (std::nothrow) Failure{{&kStatusTable}, error};
  return failure ? failure : out_of_memory();
}

Error take_error(Status* status) {
  Error error = error_of(status);
  destroy(status);
  return error;
}

Owned<char> hand_over(std::string bytes) {
  auto* owner = new std::string(std::move(bytes));
  return {text(*owner), owner, [](void* owned) { delete static_cast<std::string*>(owned); }};
}

BufferType buffer_type(ElementType element) {
  switch (element) {
#define X(id, name, kind, bits) \
  case ElementType::id: return BufferType::id;
    FERRULE_ELEMENT_TYPES(X)
#undef X
  }
  return BufferType::Invalid;
}

NamedValue text_value(std::string_view name, std::string_view contents) {
  NamedValue value{{sizeof value}, text(name), NamedValue::Type::String};
  value.string = contents.data();
  value.size = contents.size();
  return value;
}

Type type_from(BufferType type, Span<int64_t> dims) {
  const auto* found =
      std::ranges::find(kElementTypes, type, [](const ElementInfo& info) { return buffer_type(info.type); });
  if (found == std::end(kElementTypes)) {
    const bool one_bit = type == BufferType::I1 || type == BufferType::U1;
    if (one_bit) fail(Code::Unimplemented, "1-bit integers are not supported");
    fail(Code::InvalidArgument, "unknown PJRT element type ", static_cast<int>(type));
  }
  Type result{found->type, Dims(dims.begin(), dims.end())};
  if (std::ranges::any_of(result.dims, [](int64_t dim) { return dim < 0; })) {
    fail(Code::InvalidArgument, "the shape ", result.dims, " has a negative extent");
  }
  return result;
}

void define_error_functions(Api& api) {
  out_of_memory();
  api.error_destroy = [](Release<Status>* args) noexcept {
    if (args && args->struct_size >= sizeof *args) destroy(args->owned);
  };
  api.error_message = [](Get<const Status, Text>* args) noexcept {
    if (!args || args->struct_size < sizeof *args) return;
    args->result = text(args->self ? error_of(args->self).what() : "");
  };
  define(api.error_code, [](auto& args) { args.result = kStatusTable.code(args.self); });
  define(api.error_payloads, [](auto&) {});
}

}  // namespace ferrule::pjrt
