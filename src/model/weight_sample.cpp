#include "model/weight_sample.h"

#include <array>
#include <bit>
#include <cstring>

#include "base/hash.h"

namespace ferrule::model {
namespace {

constexpr size_t kLargestWhole = 64 << 10;
constexpr size_t kSampledLines = 64;

/// A cache line. Its words are hashed apart, so that no multiplication waits for another.
using Line = std::array<uint64_t, 8>;

}  // namespace

uint64_t sample_weight(const void* data, size_t bytes) {
  if (bytes <= sizeof(Line)) return hash_bytes(data, bytes);
  Line hashes{};
  const auto add = [&](size_t offset) {
    Line line;
    std::memcpy(&line, static_cast<const std::byte*>(data) + offset, sizeof line);
    for (size_t i = 0; i < line.size(); ++i)
      hashes[i] = std::rotl((hashes[i] ^ line[i]) * 0x9e3779b97f4a7c15, 29);
  };
  const size_t last = bytes - sizeof(Line);
  // An odd number of lines, so that the samples of a matrix do not all fall in the same columns.
  const size_t step = (bytes <= kLargestWhole ? 1 : last / sizeof(Line) / kSampledLines | 1) * sizeof(Line);
  for (size_t offset = 0; offset < last; offset += step) add(offset);
  add(last);
  return hash_bytes(&hashes, sizeof hashes);
}

}  // namespace ferrule::model
