#include "runtime/ffi/services.h"

#include <map>
#include <mutex>

#include "runtime/event.h"

namespace ferrule::runtime::ffi {

struct Failure {
  Error error;
};

struct Future {
  EventPtr done = std::make_shared<Event>();
};

namespace {

class Types {
 public:
  using Destroy = void (*)(void*);

  static Types& instance() {
    static auto* types = new Types;
    return *types;
  }

  void add(int64_t& id, Destroy destroy) {
    const std::lock_guard lock(mutex_);
    if (id == 0) id = next_id_++;
    if (destroy) destroyers_[id] = destroy;
  }

  Destroy destroyer(int64_t id) {
    const std::lock_guard lock(mutex_);
    const auto found = destroyers_.find(id);
    return found == destroyers_.end() ? +[](void*) {} : found->second;
  }

 private:
  std::mutex mutex_;
  std::map<int64_t, Destroy> destroyers_;
  /// Far above the ids that XLA gives out in the same process.
  int64_t next_id_ = int64_t{1} << 40;
};

/// Makes a service of a lambda without captures, which may throw.
template <typename Args, typename Body>
void define(Service<Args>& slot, Body /*body*/) {
  slot = [](Args* args) noexcept -> Failure* {
    const Outcome outcome = outcome_of([&] { Body{}(*args); });
    return outcome ? new (std::nothrow) Failure{*outcome} : nullptr;
  };
}

[[noreturn]] void refuse(const char* what) {
  fail(Code::Unimplemented, "Ferrule does not give FFI handlers ", what);
}

Error take_error(Failure* failure) { return std::unique_ptr<Failure>(failure)->error; }

Invocation::State& state_of(const StateArgs& args) {
  if (args.struct_size < sizeof args) refuse("state through headers older than FFI 0.3");
  return args.invocation->states.at(static_cast<int>(args.stage));
}

void define_errors(Api& api) {
  api.error_create = [](ErrorCreateArgs* args) noexcept -> Failure* {
    try {
      return new Failure{Error(code_from(args->code), args->message ? args->message : "")};
    } catch (...) {
      return new (std::nothrow) Failure{current_error()};
    }
  };
  api.error_details = [](ErrorDetailsArgs* args) noexcept {
    args->message = args->error->error.what();
    if (args->struct_size > sizeof(ErrorArgs) + sizeof args->message) {
      args->code = static_cast<int>(args->error->error.code());
    }
  };
  api.error_destroy = [](ErrorArgs* args) noexcept { delete args->error; };
}

Api make_api() {
  Api api{{sizeof api}, {{sizeof(Api::Version)}, 0, 5}};
  define_errors(api);
  define(api.state_set, [](StateArgs& args) {
    state_of(args) = {*args.type_id, {args.state, Types::instance().destroyer(*args.type_id)}};
  });
  define(api.state_get, [](StateArgs& args) {
    const Invocation::State& state = state_of(args);
    if (!state.object || state.type_id != *args.type_id) {
      fail(Code::FailedPrecondition, "the handler has no state of the type that it asks for");
    }
    args.state = state.object.get();
  });

  // Ferrule's pool takes loops and not tasks, so handlers see a pool of one thread: their own.
  define(api.pool_schedule, [](ScheduleArgs& args) { args.task(args.closure); });
  define(api.pool_thread_count, [](ThreadCountArgs& args) { *args.count = 1; });
  // The event is copied because the waiting thread destroys the future as soon as it is set.
  define(api.future_create, [](FutureArgs& args) { args.future = new Future; });
  define(api.future_set_available, [](FutureArgs& args) { EventPtr(args.future->done)->set(); });
  define(api.future_set_error,
         [](FutureErrorArgs& args) { EventPtr(args.future->done)->set(take_error(args.error)); });

  const auto registry = [](Sized&) { refuse("a registry; register them through the host"); };
  define(api.handler_register, registry);
  define(api.type_register, registry);
  const auto device_memory = [](Sized&) { refuse("a device allocator"); };
  define(api.device_memory_allocate, device_memory);
  define(api.device_memory_free, device_memory);
  define(api.stream_get, [](Sized&) { refuse("a stream"); });
  define(api.context_get, [](Sized&) { refuse("user data"); });
  define(api.run_id_get, [](Sized&) { refuse("a run id"); });
  define(api.device_ordinal_get, [](Sized&) { refuse("a device ordinal"); });
  define(api.extension_find, [](Sized&) { refuse("extensions"); });
  define(api.custom_options_get, [](Sized&) { refuse("custom options"); });
  return api;
}

}  // namespace

void register_type(int64_t& id, const TypeInfo* info) {
  Types::instance().add(id, info ? info->destroy : nullptr);
}

void invoke(Handler handler, CallFrame& frame) {
  static const Api api = make_api();
  frame.api = &api;
  frame.future = nullptr;
  if (Failure* failure = handler(&frame)) throw take_error(failure);
  if (const std::unique_ptr<Future> future{frame.future}) {
    if (const Outcome& outcome = future->done->wait()) throw Error(*outcome);
  }
}

}  // namespace ferrule::runtime::ffi
