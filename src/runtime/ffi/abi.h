// The C ABI of XLA's foreign function interface, version 0.5, as far as Ferrule uses it. The order and types
// of members are the ABI's; the names are Ferrule's.
#pragma once

#include <cstddef>
#include <cstdint>

namespace ferrule::runtime::ffi {

// Made by Ferrule, and opaque to handlers.
struct Failure;
struct Future;
struct Invocation;

struct Sized {
  size_t struct_size;
  void* extensions;
};

/// XLA's PrimitiveType.
using DataType = int;

struct Text {
  const char* data;
  size_t size;
};

struct Buffer : Sized {
  DataType type;
  void* data;
  int64_t rank;
  const int64_t* dims;
};

struct Scalar {
  DataType type;
  const void* value;
};

struct Array {
  DataType type;
  size_t size;
  const void* data;
};

inline constexpr int kBufferKind = 1;

struct Buffers : Sized {
  int64_t size;
  const int* kinds;
  Buffer* const* buffers;
};

enum class AttributeKind : int { Array = 1, Dictionary, Scalar, String };

/// Sorted by name.
struct Dictionary : Sized {
  int64_t size;
  const AttributeKind* kinds;
  const Text* const* names;
  const void* const* values;
};

enum class Stage : int { Instantiate, Prepare, Initialise, Execute };
inline constexpr int kStageCount = 4;

struct Api;

/// Its `struct_size` leaves out `future`.
struct CallFrame : Sized {
  const Api* api;
  Invocation* invocation;
  Stage stage;
  Buffers operands;
  Buffers results;
  Dictionary attributes;
  /// Set by a handler that ends after it returns.
  Future* future;
};

using Handler = Failure* (*)(CallFrame * frame);

struct TypeInfo : Sized {
  void (*destroy)(void* object);
};

struct ErrorCreateArgs : Sized {
  const char* message;
  int code;
};

struct ErrorArgs : Sized {
  Failure* error;
};

struct ErrorDetailsArgs : ErrorArgs {
  const char* message;
  /// Absent in older versions.
  int code;
};

struct StateArgs : Sized {
  Invocation* invocation;
  Stage stage;
  const int64_t* type_id;
  void* state;
};

struct ScheduleArgs : Sized {
  Invocation* invocation;
  void (*task)(void* closure);
  void* closure;
};

struct ThreadCountArgs : Sized {
  Invocation* invocation;
  int64_t* count;
};

struct FutureArgs : Sized {
  Future* future;
};

struct FutureErrorArgs : FutureArgs {
  Failure* error;
};

template <typename Args = Sized>
using Service = Failure* (*)(Args * args);

struct Api : Sized {
  struct Version : Sized {
    int major;
    int minor;
  };

  Version version;
  const void* internal_api;
  Service<ErrorCreateArgs> error_create;
  void (*error_details)(ErrorDetailsArgs* args);
  void (*error_destroy)(ErrorArgs* args);
  Service<> handler_register;
  Service<> stream_get;
  Service<> type_register;
  Service<> context_get;
  Service<StateArgs> state_set;
  Service<StateArgs> state_get;
  Service<> device_memory_allocate;
  Service<> device_memory_free;
  Service<ScheduleArgs> pool_schedule;
  Service<ThreadCountArgs> pool_thread_count;
  Service<FutureArgs> future_create;
  Service<FutureArgs> future_set_available;
  Service<FutureErrorArgs> future_set_error;
  Service<> run_id_get;
  Service<> device_ordinal_get;
  Service<> extension_find;
  Service<> custom_options_get;
};

}  // namespace ferrule::runtime::ffi
