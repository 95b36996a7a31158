#include "embedded/weights.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <memory>
#include <new>

#include "base/error.h"
#include "base/hash.h"

namespace ferrule::embedded {
namespace {

std::byte* allocate(size_t bytes) {
  return static_cast<std::byte*>(::operator new(bytes, std::align_val_t{kWeightAlignment}));
}

const std::byte* checked(const std::byte* data, size_t bytes, const WeightsHeader& expected,
                         std::string_view what) {
  WeightsHeader found{.magic = 0};
  if (bytes >= sizeof found) std::memcpy(&found, data, sizeof found);
  if (found.magic != expected.magic) fail(Code::DataLoss, what, " does not hold weights that Ferrule wrote");
  if (found.bytes != expected.bytes || found.checksum != expected.checksum)
    fail(Code::DataLoss, what, " holds the weights of another model, or of another build of this one");
  if (bytes != expected.bytes)
    fail(Code::DataLoss, what, " is damaged: it is ", bytes < expected.bytes ? "shorter" : "longer", " than ",
         expected.bytes, " bytes");
  if (hash_bytes(data + sizeof found, bytes - sizeof found) != expected.checksum)
    fail(Code::DataLoss, what, " is damaged: its checksum does not match");
  return data;
}

}  // namespace

const std::byte* read_weights(const char* path, const WeightsHeader& expected) {
  // One byte more shows a file that is too long.
  const size_t room = expected.bytes + 1;
  std::byte* const data = allocate(room);
  const int file = open(path, O_RDONLY | O_CLOEXEC);
  int error = file < 0 ? errno : 0;
  size_t bytes = 0;
  for (ssize_t count = 1; error == 0 && count != 0 && bytes < room;) {
    count = read(file, data + bytes, room - bytes);
    if (count > 0) bytes += count;
    if (count < 0 && errno != EINTR) error = errno;
  }
  if (file >= 0) close(file);
  if (error != 0)
    fail(error == ENOENT ? Code::NotFound : Code::FailedPrecondition, "cannot read the weights from ", path,
         ": ", std::strerror(error));
  return checked(data, bytes, expected, path);
}

const std::byte* take_weights(const void* data, size_t bytes, const WeightsHeader& expected) {
  const std::byte* const given = checked(static_cast<const std::byte*>(data), bytes, expected, "`weights`");
  if (reinterpret_cast<uintptr_t>(data) % kWeightAlignment == 0) return given;
  return static_cast<std::byte*>(std::memcpy(allocate(bytes), given, bytes));
}

}  // namespace ferrule::embedded
