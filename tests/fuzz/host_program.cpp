// The reader of host programs. Whatever it accepts must be written back as it was read, and be partitioned
// into a well-formed program with a report that can be shown.
// Seeds: tests/aten/programs
#include "aten/partition.h"
#include "target.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace ferrule;
  std::optional<aten::Program> program;
  feed(data, size, [&](std::string_view input) { program = aten::program_from_json(Json::parse(input)); });
  if (!program) return 0;
  const std::string written = to_json(*program).dump();
  ensure(to_json(aten::program_from_json(Json::parse(written))).dump() == written,
         "a written program reads back");
  to_string(*program);
  return feed(data, size, [&](std::string_view) {
    const partition::Report report = aten::partition_program(*program, {}).report;
    to_string(report);
    to_svg(partition::report_from_json(to_json(report)));
  });
}
