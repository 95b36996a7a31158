#include "client/library_maker.h"

#include "client/state.h"

namespace ferrule::client {
namespace {

pjrt::Text text_of(const std::string& text) { return {text.data(), text.size()}; }

}  // namespace

LibraryMaker::LibraryMaker(std::string triple, std::string cpu)
    : triple_(std::move(triple)), cpu_(std::move(cpu)) {
  if (!extension_) fail(Code::FailedPrecondition, client_.plugin_path(), " is not Ferrule's own plugin");
  Args<pjrt::LibraryTargetArgs> args;
  args.triple = text_of(triple_);
  args.cpu = text_of(cpu_);
  session_of(Handles::session(client_)).plugin.check(extension_->library_target(&args));
  chosen_triple_ = to_string(args.chosen_triple);
  chosen_cpu_ = to_string(args.chosen_cpu);
  panel_width_ = args.panel_width;
}

std::string LibraryMaker::make(const std::string& name, const std::string& interface,
                               const std::vector<std::string>& programs) const {
  std::vector<pjrt::Text> texts;
  for (const std::string& program : programs) texts.push_back(text_of(program));
  Args<pjrt::MakeLibraryArgs> args;
  args.triple = text_of(triple_);
  args.cpu = text_of(cpu_);
  args.name = text_of(name);
  args.interface = text_of(interface);
  args.programs = {texts.data(), texts.size()};
  session_of(Handles::session(client_)).plugin.check(extension_->make_library(&args));
  const std::unique_ptr<void, void (*)(void*)> owner(args.result.owner, args.result.release);
  return to_string(args.result.view);
}

}  // namespace ferrule::client
