#include "client/state.h"

namespace ferrule {
namespace {

using client::Api;

thread_local int callback_depth = 0;

pjrt::Event* event_of(void* handle) { return static_cast<pjrt::Event*>(handle); }

}  // namespace

Event::Event(Event&& other) noexcept
    : session_(std::move(other.session_)), handle_(std::exchange(other.handle_, nullptr)) {}

Event& Event::operator=(Event&& other) noexcept {
  Event taken(std::move(other));
  std::swap(session_, taken.session_);
  std::swap(handle_, taken.handle_);
  return *this;
}

Event::~Event() {
  if (handle_) session_->plugin.release(&Api::event_destroy, event_of(handle_), "an event");
}

bool Event::is_ready() const {
  return !handle_ || session_->plugin.get(&Api::event_is_ready, event_of(handle_));
}

void Event::wait() const {
  if (handle_) session_->plugin.call(&Api::event_await, event_of(handle_));
}

namespace client {

Event Handles::event(std::shared_ptr<const Session> session, pjrt::Event* handle) noexcept {
  Event event;
  event.session_ = std::move(session);
  event.handle_ = handle;
  return event;
}

void Handles::on_ready(const Event& event, std::function<void()> callback) {
  if (!event.handle_) return callback();
  struct Closure {
    const Plugin& plugin;
    std::function<void()> callback;
  };
  const Plugin& plugin = event.session_->plugin;
  auto closure = std::make_unique<Closure>(Closure{plugin, std::move(callback)});
  Args<pjrt::EventOnReadyArgs> args;
  args.self = event_of(event.handle_);
  args.closure = closure.get();
  args.callback = [](pjrt::Status* status, void* pointer) noexcept {
    ++callback_depth;
    try {
      const std::unique_ptr<Closure> owned(static_cast<Closure*>(pointer));
      owned->callback();
      // Whoever waits for the event is told of its error.
      owned->plugin.take(status);
    } catch (...) {
      Plugin::log_failure("what an event held");
    }
    --callback_depth;
  };
  plugin.call(&Api::event_on_ready, args);
  std::ignore = closure.release();
}

bool Handles::in_callback() { return callback_depth > 0; }

}  // namespace client
}  // namespace ferrule
