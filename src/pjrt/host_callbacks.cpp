#include "pjrt/host_callbacks.h"

#include "pjrt/entry.h"
#include "pjrt/handles.h"
#include "runtime/copy.h"

namespace ferrule::pjrt {

/// Owned by the host, which may fill it from any thread while the program waits for `done`.
struct Stream {
  ~Stream() {
    if (!done->is_ready())
      done->set(Error(Code::Aborted, "the host ended a recv without sending all its data"));
  }

  void add(const Chunk& chunk) {
    const std::lock_guard lock(mutex);
    if (done->is_ready() && chunk.size == 0) return;
    if (done->is_ready() || chunk.size > destination.size() - filled) {
      const Error error(Code::InvalidArgument, cat("the host sent ", filled + chunk.size,
                                                   " bytes to a recv of ", destination.size()));
      if (!done->is_ready()) done->set(error);
      throw Error(error);
    }
    runtime::copy_bytes(destination.data() + filled, chunk.data, static_cast<int64_t>(chunk.size));
    filled += chunk.size;
    if (filled == destination.size()) done->set();
  }

  std::span<std::byte> destination;
  runtime::EventPtr done;
  std::atomic<size_t> filled = 0;
  std::mutex mutex;
};

namespace {

template <typename Callback>
const Callback& callback_for(Span<Callback> callbacks, int64_t channel) {
  const auto* found = std::ranges::find(callbacks, channel, &Callback::channel);
  if (found == callbacks.end() || !found->function) {
    fail(Code::InvalidArgument, "the caller gave no host callback for channel ", channel);
  }
  return *found;
}

Status* status_from_host(int code, const char* message, size_t size) noexcept {
  try {
    return make_status(Error(runtime::code_from(code), std::string(message, size)));
  } catch (...) {
    return make_status(current_error());
  }
}

}  // namespace

HostCallbacks::HostCallbacks(const ExecuteOptions& options, size_t list, const Device& device)
    : local_device_(device.local_id) {
  if (options.send_count > 0)
    sends_ = {(&required(options.sends, "its send callbacks"))[list], options.send_count};
  if (options.recv_count > 0)
    recvs_ = {(&required(options.recvs, "its recv callbacks"))[list], options.recv_count};
}

void HostCallbacks::send(int64_t channel, std::span<const std::byte> data) {
  const SendCallback& callback = callback_for(sends_, channel);
  // The host owns the chunk, and may keep it after the program has reused the array's memory.
  auto* copy = new runtime::Storage(std::ssize(data));
  runtime::copy_bytes(copy->data(), data.data(), std::ssize(data));
  Chunk chunk{copy->data(), data.size(),
              [](void*, void* owner) { delete static_cast<runtime::Storage*>(owner); }, copy};
  StatusMaker maker = status_from_host;
  if (Status* status = callback.function(&chunk, &maker, data.size(), true, callback.closure)) {
    throw take_error(status);
  }
}

void HostCallbacks::receive(int64_t channel, std::span<std::byte> data) {
  const RecvCallback& callback = callback_for(recvs_, channel);
  const auto done = std::make_shared<runtime::Event>();
  if (data.empty()) done->set();
  callback.function(new Stream{data, done}, callback.closure);
  if (const runtime::Outcome& outcome = done->wait()) throw Error(*outcome);
}

void define_stream_functions(Api& api) {
  define_release(api.stream_destroy);
  define(api.stream_total_bytes, [](auto& args) { args.result = std::ssize(args.self->destination); });
  define(api.stream_granule_size, [](auto& args) { args.result = 1; });
  define(api.stream_current_bytes, [](auto& args) { args.result = static_cast<int64_t>(args.self->filled); });
  define(api.stream_add_chunk, [](auto& args) {
    const Chunk chunk = required(args.key, "its chunk");
    // Hosts abort where this call itself fails, so the event carries the error.
    const auto added = std::make_shared<runtime::Event>();
    added->set(runtime::outcome_of([&] { args.self->add(chunk); }));
    if (chunk.release) chunk.release(chunk.data, chunk.closure);
    args.result = new Event{added};
  });
}

}  // namespace ferrule::pjrt
