#include "pjrt/entry.h"
#include "pjrt/handles.h"

namespace ferrule::pjrt {

void define_event_functions(Api& api) {
  const auto await = [](On<Event>& args) {
    if (const runtime::Outcome& outcome = args.self->event->wait()) throw Error(*outcome);
  };
  define(api.event_await, await);
  define(api.event_error, await);
  define_release(api.event_destroy);
  define(api.event_is_ready, [](auto& args) { args.result = args.self->event->is_ready(); });
  define(api.event_on_ready, [](EventOnReadyArgs& args) {
    // The callback may destroy the handle.
    const runtime::EventPtr event = args.self->event;
    event->on_ready([callback = &required(args.callback, "its callback"),
                     closure = args.closure](const runtime::Outcome& outcome) {
      callback(outcome ? make_status(*outcome) : nullptr, closure);
    });
  });
  define(api.event_create, [](auto& args) { args.result = new Event{std::make_shared<runtime::Event>()}; });
  define(api.event_set, [](EventSetArgs& args) {
    const runtime::EventPtr event = args.self->event;
    if (args.code == 0) return event->set();
    event->set(Error(runtime::code_from(args.code), std::string(view(args.message))));
  });
}

}  // namespace ferrule::pjrt
