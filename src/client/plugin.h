// A loaded plugin, and calls of its C functions.
#pragma once

#include <string>

#include "base/error.h"
#include "ferrule/client.h"
#include "pjrt/api.h"

namespace ferrule::client {

/// The arguments of a call, all zero. pjrt/api.h leaves out trailing members that Ferrule never sets, and a
/// newer plugin has more, so there is room for those too: the ABI makes zero their default.
template <typename Declared>
struct Args : Declared {
  Args() : Declared{} { this->struct_size = sizeof(Args); }

  uint64_t later_members[12] = {};
};

template <typename Declared>
using ApiMember = pjrt::Function<Declared> pjrt::Api::*;

class Plugin {
 public:
  /// Loads, checks and initialises each library once. An empty path means Ferrule's own.
  static const Plugin& load(const std::string& path);

  const std::string& path() const { return path_; }
  const pjrt::Version& version() const { return api_.version; }

  const pjrt::Extension* extensions() const { return api_.extensions; }

  /// Consumes a status. Returns nothing for success, which is null or has the code 0.
  std::optional<Error> take(pjrt::Status* status) const;
  /// The same, but throws the error.
  void check(pjrt::Status* status) const {
    if (const std::optional<Error> error = take(status)) throw Error(*error);
  }

  /// A function that the plugin lacks gives Unimplemented.
  template <typename Declared>
  std::optional<Error> try_call(ApiMember<Declared> slot, Args<Declared>& args) const {
    if (!(api_.*slot)) return missing(&(api_.*slot));
    pjrt::Status* status = (api_.*slot)(&args);
    return status ? take(status) : std::nullopt;
  }

  template <typename Declared>
  void call(ApiMember<Declared> slot, Args<Declared>& args) const {
    if (const std::optional<Error> error = try_call(slot, args)) throw Error(*error);
  }

  template <typename Handle>
  void call(ApiMember<pjrt::On<Handle>> slot, Handle* self) const {
    Args<pjrt::On<Handle>> args;
    args.self = self;
    call(slot, args);
  }

  template <typename Handle, typename Result>
  Result get(ApiMember<pjrt::Get<Handle, Result>> slot, Handle* self) const {
    Args<pjrt::Get<Handle, Result>> args;
    args.self = self;
    call(slot, args);
    return args.result;
  }

  /// The same for a function that a plugin may leave unimplemented.
  template <typename Handle, typename Result>
  std::optional<Result> find(ApiMember<pjrt::Get<Handle, Result>> slot, Handle* self) const {
    Args<pjrt::Get<Handle, Result>> args;
    args.self = self;
    const std::optional<Error> error = try_call(slot, args);
    if (error && error->code() != Code::Unimplemented) throw Error(*error);
    return error ? std::nullopt : std::optional(args.result);
  }

  /// Destroys a handle, which may be null. A failure is logged.
  template <typename Handle>
  void release(ApiMember<pjrt::Release<Handle>> slot, Handle* handle, const char* what) const noexcept {
    if (!handle) return;
    Args<pjrt::Release<Handle>> args;
    args.owned = handle;
    try {
      call(slot, args);
    } catch (...) {
      log_failure(what);
    }
  }

  /// Logs the exception being handled, which came from releasing something.
  static void log_failure(const char* what) noexcept;

 private:
  Plugin(std::string path, const pjrt::Api& api);
  Error missing(const void* slot) const;

  std::string path_;
  /// A copy of the plugin's table, with null for the functions that it lacks.
  pjrt::Api api_{};
};

inline std::string to_string(pjrt::Text text) { return {text.begin(), text.end()}; }

}  // namespace ferrule::client
