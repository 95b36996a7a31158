#include "exec/executable.h"

#include <algorithm>
#include <cstring>
#include <optional>

#include "base/calls/box.h"
#include "base/stack.h"
#include "exec/arguments.h"
#include "exec/profile.h"
#include "exec/recording.h"
#include "runtime/event.h"
#include "runtime/ffi/call.h"
#include "runtime/float_mode.h"
#include "runtime/interning.h"
#include "runtime/interrupt.h"
#include "runtime/storage.h"
#include "runtime/thread_pool.h"

namespace ferrule::exec {
namespace {

std::vector<std::unique_ptr<runtime::LibraryCall>> make_calls(const std::vector<CallSpec>& specs) {
  std::vector<std::unique_ptr<runtime::LibraryCall>> calls;
  for (const CallSpec& spec : specs) {
    if (runtime::is_host_transfer(spec) || runtime::is_collective(spec) || runtime::is_rank_query(spec)) {
      calls.emplace_back();
      continue;
    }
    calls.push_back(runtime::make_library_call(spec));
    if (!calls.back()) calls.back() = runtime::ffi::make_call(spec);
    if (!calls.back()) {
      fail(Code::Unimplemented, spec.description,
           ": Ferrule does not have this target, and no typed FFI handler is registered for it");
    }
  }
  return calls;
}

}  // namespace

/// The services of one run. Nothing unwinds from them into generated code.
struct Executable::Execution : abi::Context {
  Execution(const Executable& executable, const Calls& calls, runtime::HostChannels* host,
            runtime::Place place)
      : abi::Context{run_parallel, run_call, mark_step, run_strips},
        executable(executable),
        calls(calls),
        host(host),
        place(place),
        registration(executable.calls_host()),
        mode(runtime::program_float_mode(executable.program_.code.keeps_denormals)) {
    interrupts = registration.interrupted();
    if (const bool has_file = !executable.profile_file_.empty(); has_file || Recording::any_is_on())
      profile.emplace(has_file);
    if (place.team) place.team->enter(place.rank, &registration);
  }

  ~Execution() {
    if (place.team) place.team->enter(place.rank, nullptr);
  }

  void call(int32_t index, void* const* buffers, const abi::Epilogue* epilogue) const {
    if (const auto& library = calls[index]) return runtime::run_call(*library, buffers, epilogue);
    const CallSpec& spec = executable.program_.code.calls[index];
    if (const auto found = executable.collectives_.find(index); found != executable.collectives_.end()) {
      if (!place.team) fail(Code::InvalidArgument, found->second.description, ": there is no other device");
      place.team->meet(place.rank, found->second, buffers);
    } else if (runtime::is_rank_query(spec)) {
      *static_cast<int32_t*>(buffers[0]) = place.rank;
    } else {
      if (!host) fail(Code::InvalidArgument, spec.description, ": the caller gave no host callbacks");
      runtime::release_core();
      on_hosts_stack([&] {
        const runtime::ScopedFloatMode callers_mode(mode.previous());
        runtime::transfer(spec, buffers, *host);
      });
    }
  }

  static void run_parallel(abi::Context* context, abi::Task task, void* const* buffers, int64_t count,
                           int64_t grain) noexcept {
    static_cast<Execution*>(context)->attempt([&] {
      runtime::parallel_for(count, grain, [&](int64_t begin, int64_t end) { task(buffers, begin, end); });
    });
  }

  static abi::Status run_call(abi::Context* context, int32_t index, void* const* buffers,
                              const abi::Epilogue* epilogue) noexcept {
    auto& self = *static_cast<Execution*>(context);
    self.attempt([&] { self.call(index, buffers, epilogue); });
    return self.status;
  }

  static abi::Status run_strips(abi::Context* context, abi::Strip strip, void* const* buffers, int64_t count,
                                int64_t scratch_bytes) noexcept {
    auto& self = *static_cast<Execution*>(context);
    self.attempt([&] {
      runtime::parallel_for(count, 1, [&](int64_t begin, int64_t end) {
        const runtime::Storage scratch(scratch_bytes);
        for (int64_t number = begin; number < end && self.status == abi::Ok; ++number) {
          if (const abi::Status ending = strip(context, buffers, scratch.data(), number); ending != abi::Ok)
            self.status = ending;
        }
      });
    });
    return self.status;
  }

  static void mark_step(abi::Context* context, int32_t step, int32_t is_end) noexcept {
    auto& self = *static_cast<Execution*>(context);
    if (self.profile && !self.failure) self.attempt([&] { self.profile->mark(step, is_end != 0); });
  }

  template <typename Work>
  void attempt(const Work& work) noexcept {
    try {
      work();
    } catch (...) {
      const std::lock_guard lock(failure_mutex);
      if (!failure) failure = current_error();
      status = abi::CallFailed;
    }
  }

  const Executable& executable;
  const Calls& calls;
  runtime::HostChannels* host;
  runtime::Place place;
  runtime::RunningProgram registration;
  runtime::ScopedFloatMode mode;
  runtime::ScopedCaller caller;
  std::optional<Profile> profile;
  /// Strips make calls from several threads.
  std::atomic<abi::Status> status = abi::Ok;
  std::mutex failure_mutex;
  runtime::Outcome failure;
};

/// All that was derived from one set of stable arguments.
struct Executable::Prepared {
  /// A buffer's storage may be written again after a donation, but then another event defines it.
  struct Source {
    size_t position;
    std::weak_ptr<runtime::Storage> storage;
    std::weak_ptr<runtime::Event> defined;
  };

  bool serves(std::span<const runtime::Contents> arguments) const {
    const auto same = [](const auto& a, const auto& b) { return !a.owner_before(b) && !b.owner_before(a); };
    return std::ranges::all_of(sources, [&](const Source& source) {
      const runtime::Contents& argument = arguments[source.position];
      return same(source.storage, argument.storage) && same(source.defined, argument.defined);
    });
  }

  std::vector<Source> sources;
  std::vector<std::shared_ptr<runtime::Storage>> values;
  /// Calls keep what they pack from constant operands, so each set has its own.
  Calls calls;
};

Executable::Executable(std::shared_ptr<const Program> program, const Linker& link, const Options& options)
    : owner_(std::move(program)),
      program_(*owner_),
      profile_file_(options.profile_file),
      poisons_(options.verifies),
      calls_(make_calls(program_.code.calls)),
      calls_host_(std::ranges::any_of(program_.code.calls, runtime::is_host_transfer)),
      asks_rank_(std::ranges::any_of(program_.code.calls, runtime::is_rank_query)),
      has_sizes_(std::ranges::any_of(program_.code.calls,
                                     [](const CallSpec& call) { return call.config.has(kCallBounds); })),
      code_([&] {
        const ForkDelay delay;
        return link(program_.code);
      }()) {
  for (int32_t index = 0; const CallSpec& spec : program_.code.calls) {
    if (runtime::is_collective(spec)) collectives_.emplace(index, spec);
    ++index;
  }
  if (const Preparation& preparation = program_.preparation; !preparation.results.empty()) {
    const Program part{.name = program_.name,
                       .parameters = program_.parameters,
                       .results = preparation.results,
                       .code = preparation.code};
    preparation_ = std::make_unique<Executable>(std::make_shared<Program>(part), link, options);
  }
}

size_t Executable::buffer_count() const {
  return program_.parameters.size() + program_.preparation.results.size() + program_.results.size() +
         program_.code.constants.size() + 1;
}

std::shared_ptr<const Executable::Prepared> Executable::prepare(
    std::span<void* const> arguments, std::span<const runtime::Contents> contents) const {
  const auto find = [&] {
    const std::lock_guard lock(prepared_mutex_);
    return prepared_ && !contents.empty() && prepared_->serves(contents) ? prepared_ : nullptr;
  };
  // The old one is freed after the lock.
  const auto keep = [&](std::shared_ptr<const Prepared> replacement) {
    const std::lock_guard lock(prepared_mutex_);
    prepared_.swap(replacement);
  };
  if (auto found = find()) return found;
  const std::lock_guard turn(preparing_);
  if (auto found = find()) return found;
  keep(nullptr);

  const Preparation& preparation = program_.preparation;
  auto prepared = std::make_shared<Prepared>();
  prepared->calls = make_calls(program_.code.calls);
  if (preparation_) {
    std::vector<void*> buffers(arguments.begin(), arguments.end());
    for (const Type& type : preparation.results) {
      buffers.push_back(
          prepared->values.emplace_back(std::make_shared<runtime::Storage>(type.bytes()))->data());
    }
    preparation_->run(std::move(buffers));
    for (size_t i = 0; i < prepared->values.size(); ++i)
      prepared->values[i] = runtime::intern(std::move(prepared->values[i]), preparation.results[i].bytes());
  }
  for (size_t i = 0; i < contents.size(); ++i) {
    if (preparation.is_stable[i]) prepared->sources.push_back({i, contents[i].storage, contents[i].defined});
  }
  if (!contents.empty()) keep(prepared);
  return prepared;
}

void Executable::run(std::vector<void*> buffers, runtime::HostChannels* host,
                     std::span<const runtime::Contents> contents, runtime::Place place,
                     bool* has_begun) const {
  with_stack(runtime::kProgramStackBytes,
             [&] { run_here(std::move(buffers), host, contents, place, has_begun); });
}

void Executable::run_here(std::vector<void*> buffers, runtime::HostChannels* host,
                          std::span<const runtime::Contents> contents, runtime::Place place,
                          bool* has_begun) const {
  std::shared_ptr<const Prepared> prepared;
  if (!program_.preparation.is_stable.empty()) {
    const size_t count = program_.parameters.size();
    prepared = prepare({buffers.data(), count}, contents);
    const auto slots = buffers.insert(buffers.begin() + count, prepared->values.size(), nullptr);
    std::ranges::transform(prepared->values, slots, &runtime::Storage::data);
  }

  const NativeCode& code = program_.code;
  const auto start = std::chrono::steady_clock::now();
  const runtime::Storage arena(code.arena_bytes, has_sizes_);
  if (poisons_) std::memset(arena.data(), 0xff, code.arena_bytes);
  for (const Tensor& constant : code.constants) buffers.push_back(const_cast<std::byte*>(constant.data()));
  buffers.push_back(arena.data());

  Execution execution(*this, prepared ? prepared->calls : calls_, host, place);
  if (has_begun) *has_begun = true;
  const abi::Status status = code_.entry(&execution, buffers.data());
  last_duration_.store(std::chrono::steady_clock::now() - start, std::memory_order_relaxed);
  if (execution.failure) throw Error(*execution.failure);
  if (status != abi::Ok) fail(Code::Cancelled, program_.name, " was interrupted");
  if (!execution.profile) return;
  execution.profile->end();
  Recording::add_to_all(*execution.profile, program_.name, code.step_names);
  if (!profile_file_.empty()) execution.profile->write(profile_file_, program_.name, code.step_names);
}

std::vector<Tensor> Executable::run(const std::vector<Tensor>& arguments, runtime::HostChannels* host,
                                    runtime::Place place) const {
  check_argument_count(program_, arguments.size());
  std::vector<void*> buffers;
  for (size_t i = 0; i < arguments.size(); ++i) {
    check_argument(program_, i, arguments[i].type());
    buffers.push_back(const_cast<std::byte*>(arguments[i].data()));
  }
  std::vector<Tensor> results;
  for (size_t i = 0; i < program_.results.size(); ++i) {
    const int parameter = program_.code.result_aliases[i];
    results.push_back(parameter < 0 ? Tensor(program_.results[i])
                                    : Tensor(program_.results[i], arguments[parameter].data()));
    buffers.push_back(results.back().data());
    if (parameter >= 0) buffers[parameter] = results.back().data();
  }
  run(std::move(buffers), host, {}, place);
  return results;
}

}  // namespace ferrule::exec
