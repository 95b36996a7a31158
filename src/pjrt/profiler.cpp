// The Profiler extension: what ran between a host's start and stop, as a plane of an XSpace message.
#include <map>

#include "base/protobuf.h"
#include "exec/recording.h"
#include "pjrt/entry.h"
#include "runtime/event.h"

namespace ferrule::pjrt {

struct Profiler {
  exec::Recording recording;
  std::string space;
};

namespace {

using protobuf::bytes_field;
using protobuf::integer_field;

// The numbers of fields.
constexpr int kSpacePlanes = 1;
enum PlaneField : int { PlaneName = 2, PlaneLines = 3, PlaneEventKinds = 4, PlaneStatKinds = 5 };
enum LineField : int { LineId = 1, LineName = 2, LineStart = 3, LineEvents = 4 };
enum EventField : int { EventKind = 1, EventOffset = 2, EventDuration = 3, EventStats = 4 };
enum StatField : int { StatKind = 1, StatReference = 7 };

/// Viewers show only the planes of devices with one of a few prefixes.
constexpr std::string_view kPlaneName = "/device:CUSTOM:Ferrule";
constexpr int64_t kPicosecondsPerNanosecond = 1000;

/// An entry of the map of events' or stats' kinds.
std::string kind_entry(PlaneField map, int64_t id, const std::string& name) {
  return bytes_field(map, integer_field(1, id) + bytes_field(2, integer_field(1, id) + bytes_field(2, name)));
}

class PlaneWriter {
 public:
  std::string write(const exec::Recording& recording) {
    std::vector<std::string> fixed_fields(recording.subjects().size());
    for (const auto& [subject, number] : recording.subjects())
      fixed_fields[number] = describe(subject, number + 1);
    for (const auto& [id, thread] : recording.threads()) {
      std::string line = integer_field(LineId, id) + bytes_field(LineName, cat(thread.name, '/', id)) +
                         integer_field(LineStart, recording.start_time());
      for (const auto& [subject, begin, duration] : thread.slices) {
        line +=
            bytes_field(LineEvents, fixed_fields[subject] +
                                        integer_field(EventOffset, begin * kPicosecondsPerNanosecond) +
                                        integer_field(EventDuration, duration * kPicosecondsPerNanosecond));
      }
      plane_ += bytes_field(PlaneLines, line);
    }
    return std::move(plane_);
  }

 private:
  /// Adds a kind of event, and returns the fields that all its events have. The stats have XLA's names.
  std::string describe(const exec::Recording::Subject& subject, int64_t id) {
    const auto& [program, step] = subject;
    plane_ += kind_entry(PlaneEventKinds, id, step.empty() ? program : step);
    std::string fields = integer_field(EventKind, id) + stat("hlo_module", program);
    if (step.empty()) return fields;
    constexpr std::string_view kBeforeLocation = " at ";
    const size_t end = step.find(kBeforeLocation);
    fields += stat("hlo_op", step.substr(0, end));
    if (end != std::string::npos) fields += stat("source", step.substr(end + kBeforeLocation.size()));
    return fields;
  }

  std::string stat(const std::string& name, const std::string& value) {
    const std::string kind = integer_field(StatKind, intern(name));
    return bytes_field(EventStats, kind + integer_field(StatReference, intern(value)));
  }

  /// A stat's text is stored once, as the name of a kind.
  int64_t intern(const std::string& text) {
    const auto [entry, is_new] = texts_.try_emplace(text, std::ssize(texts_) + 1);
    if (is_new) plane_ += kind_entry(PlaneStatKinds, entry->second, text);
    return entry->second;
  }

  std::string plane_ = bytes_field(PlaneName, std::string(kPlaneName));
  std::map<std::string, int64_t> texts_;
};

/// Like `define`, but without trusting `struct_size`.
template <typename Args, typename Body>
void define_unsized(Function<Args>& slot, Body /*body*/) {
  slot = [](Args* args) noexcept -> Status* {
    const runtime::Outcome outcome = runtime::outcome_of([&] { Body{}(required(args, "its arguments")); });
    return outcome ? make_status(*outcome) : nullptr;
  };
}

/// Older hosts ask twice: for the size, and then for the bytes.
void collect(ProfilerCollectArgs& args) {
  auto& [recording, space] = required(args.self, "its profiler");
  recording.stop();
  if (space.empty() && !recording.threads().empty())
    space = bytes_field(kSpacePlanes, PlaneWriter().write(recording));
  if (!args.data) args.data = space.data();
  if (args.data != space.data()) space.copy(args.data, space.size());
  args.size = space.size();
}

ProfilerApi make_profiler_api() {
  ProfilerApi api{{sizeof api}};
  api.error_destroy = [](Release<Status>* args) noexcept {
    if (args->owned) args->owned->table->destroy(args->owned);
  };
  api.error_message = [](Get<const Status, Text>* args) noexcept {
    args->self->table->message(args->self, &args->result.data, &args->result.size);
  };
  define_unsized(api.error_code, [](auto& args) { args.result = args.self->table->code(args.self); });
  define_unsized(api.create, [](auto& args) { args.result = new Profiler; });
  define_unsized(api.destroy, [](auto& args) { delete args.self; });
  define_unsized(api.start, [](auto& args) { required(args.self, "its profiler").recording.start(); });
  define_unsized(api.stop, [](auto& args) { required(args.self, "its profiler").recording.stop(); });
  define_unsized(api.collect, [](auto& args) { collect(args); });
  return api;
}

}  // namespace

const ProfilerApi* profiler_api() {
  static const ProfilerApi api = make_profiler_api();
  return &api;
}

}  // namespace ferrule::pjrt
