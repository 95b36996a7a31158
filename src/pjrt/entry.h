// Turns C++ that throws into entries of the C API, and converts between the two sides' values.
#pragma once

#include <algorithm>
#include <cstring>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "base/type.h"
#include "pjrt/api.h"

namespace ferrule::pjrt {

Status* make_status(const Error& error) noexcept;
/// Takes a status that `make_status` made.
Error take_error(Status* status);

/// Copies a struct that may come from an older host; members that it lacks are zero.
template <typename T>
T widen(const T& given) {
  // A host's size ends with the last member, before any padding.
  const size_t needed = sizeof(T) - T::kOptionalBytes;
  if (given.struct_size + alignof(T) <= needed) {
    fail(Code::InvalidArgument, "a PJRT argument has the struct_size ", given.struct_size, "; expected ",
         needed);
  }
  T full{};
  std::memcpy(static_cast<void*>(&full), &given, std::min(given.struct_size, sizeof(T)));
  return full;
}

template <typename Pointee>
Pointee& required(Pointee* pointer, const char* what) {
  if (!pointer) fail(Code::InvalidArgument, "a PJRT call has null for ", what);
  return *pointer;
}

/// Fills a slot with a function that runs `Body`, a lambda without captures, on checked arguments. Nothing
/// is read or written past the caller's `struct_size`, and no exception escapes.
template <typename Args, typename Body>
void define(Function<Args>& slot, Body /*body*/) {
  slot = [](Args* given) noexcept -> Status* {
    try {
      const auto run = [](Args& args) {
        if constexpr (requires { args.self; }) required(args.self, "its handle");
        Body{}(args);
      };
      if (required(given, "its arguments").struct_size >= sizeof(Args)) {
        run(*given);
      } else {
        Args full = widen(*given);
        run(full);
        std::memcpy(static_cast<void*>(given), &full, full.struct_size);
      }
      return nullptr;
    } catch (...) {
      return make_status(current_error());
    }
  };
}

template <typename Handle>
void define_release(Function<Release<Handle>>& slot) {
  define(slot, [](Release<Handle>& args) { delete args.owned; });
}

inline std::string_view view(Text text) { return {text.data, text.size}; }
inline Text text(std::string_view view) { return {view.data(), view.size()}; }

template <typename T>
Span<T> span(const std::vector<T>& items) {
  return {items.data(), items.size()};
}

Owned<char> hand_over(std::string bytes);

/// Points into its arguments.
NamedValue text_value(std::string_view name, std::string_view contents);

/// Throws Unimplemented for a type that Ferrule lacks, and InvalidArgument for a negative extent.
Type type_from(BufferType type, Span<int64_t> dims);
BufferType buffer_type(ElementType element);

// Each fills its part of the table.
void define_error_functions(Api& api);
void define_event_functions(Api& api);
void define_client_functions(Api& api);
void define_buffer_functions(Api& api);
void define_executable_functions(Api& api);
void define_execute_functions(Api& api);
void define_stream_functions(Api& api);
const ProfilerApi* profiler_api();
/// The head of the chain.
const Extension* extensions();

}  // namespace ferrule::pjrt
