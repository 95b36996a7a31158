// Loading a package, down to its program.
// Seeds: tests/model/packages
#include "ferrule/model.h"
#include "files.h"

namespace {

/// Makes the sizes and checksums of the header right, so that changes reach what lies behind them.
void repair(std::string& file) {
  using namespace ferrule::formats;
  if (file.size() < 64 || file[40] != 0) return;
  const auto put = [&](size_t at, auto value) { std::memcpy(&file[at], &value, sizeof value); };
  const std::string_view manifest = std::string_view(file).substr(64, integer_at<uint64_t>(file, 24));
  put(16, uint64_t{file.size()});
  put(24, uint64_t{manifest.size()});
  put(32, checksum(manifest));
  put(36, checksum(std::string_view(file).substr(64 + manifest.size())));
  put(60, checksum(std::string_view(file).substr(0, 60)));
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  return ferrule::feed_file(data, size, [](const ferrule::formats::Bytes& input) {
    std::string file(input.view);
    repair(file);
    const ferrule::Model model =
        ferrule::Model::from_bytes(std::as_bytes(std::span(file)), {.max_bytes = ferrule::kFuzzLimit});
    model.report();
    for (const ferrule::Method& method : model.methods()) to_string(method.signature());
  });
}
