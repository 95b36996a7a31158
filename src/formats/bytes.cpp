#include "formats/bytes.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#include <algorithm>
#include <atomic>
#include <bit>
#include <cerrno>
#include <climits>
#include <system_error>

#include "base/error.h"

namespace ferrule::formats {
namespace {

static_assert(std::endian::native == std::endian::little);

[[noreturn]] void fail_with_errno(const char* action, const std::string& path) {
  const int number = errno;
  Code code = Code::InvalidArgument;
  if (number == ENOENT || number == ENOTDIR) code = Code::NotFound;
  if (number == EACCES || number == EPERM || number == EROFS) code = Code::PermissionDenied;
  if (number == ENOSPC || number == EDQUOT || number == EFBIG || number == ENOMEM || number == EMFILE)
    code = Code::ResourceExhausted;
  fail(code, "cannot ", action, ' ', path, ": ", std::generic_category().message(number));
}

class Descriptor {
 public:
  explicit Descriptor(int number) : number_(number) {}
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() {
    if (number_ >= 0) close(number_);
  }
  operator int() const { return number_; }

 private:
  int number_;
};

void check_size(const std::string& path, int64_t size, int64_t max_bytes) {
  if (size > max_bytes)
    fail(Code::ResourceExhausted, path, " is larger than the limit of ", max_bytes, " bytes");
}

Bytes read_stream(int file, const std::string& path, int64_t max_bytes) {
  std::string contents;
  std::string chunk(1 << 16, '\0');
  while (const ssize_t count = read(file, chunk.data(), chunk.size())) {
    if (count < 0 && errno != EINTR) fail_with_errno("read", path);
    contents.append(chunk.data(), std::max<ssize_t>(count, 0));
    check_size(path, std::ssize(contents), max_bytes);
  }
  return Bytes::copy_of(contents);
}

void write_parts(int file, const std::string& path, std::span<const std::string_view> parts) {
  if (file < 0) fail_with_errno("write", path);
  for (std::string_view rest : parts) {
    while (!rest.empty()) {
      const ssize_t count = write(file, rest.data(), rest.size());
      if (count < 0 && errno != EINTR) fail_with_errno("write", path);
      rest.remove_prefix(std::max<ssize_t>(count, 0));
    }
  }
}

}  // namespace

Bytes Bytes::of(std::string text) {
  auto owner = std::make_shared<const std::string>(std::move(text));
  return {*owner, owner};
}

Bytes Bytes::of(const Tensor& tensor) {
  return {{reinterpret_cast<const char*>(tensor.data()), static_cast<size_t>(tensor.type().bytes())},
          std::make_shared<const Tensor>(tensor)};
}

Bytes Bytes::copy_of(std::string_view view) {
  return of(Tensor({ElementType::U8, {std::ssize(view)}}, view.data()));
}

Tensor Bytes::as_tensor(Type type) const {
  if (std::ranges::any_of(type.dims, [](int64_t extent) { return extent < 0; }) ||
      type.bytes() != view.size())
    fail(Code::DataLoss, "a tensor of type ", type, " is stored in ", view.size(), " bytes");
  if (view.empty() || reinterpret_cast<uintptr_t>(view.data()) % std::max(byte_width(type.element), 1) != 0)
    return {std::move(type), view.data()};
  return Tensor::view(std::move(type), view.data(), owner);
}

Bytes Bytes::part(uint64_t offset, uint64_t size, std::string_view what) const {
  if (offset > view.size() || size > view.size() - offset)
    fail(Code::DataLoss, "truncated or damaged: ", what, " reaches past the end");
  return {view.substr(offset, size), owner};
}

uint32_t checksum(std::string_view bytes, uint32_t before) {
  // zlib starts afresh when it is given a null pointer.
  return bytes.empty() ? before : crc32_z(before, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
}

Bytes read_file(const std::string& path, int64_t max_bytes) {
  if (path.find('\0') != std::string::npos) fail(Code::InvalidArgument, "a path holds a null character");
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  struct stat status = {};
  if (file < 0 || fstat(file, &status) != 0) fail_with_errno("read", path);
  if (!S_ISREG(status.st_mode) || status.st_size == 0) return read_stream(file, path, max_bytes);
  check_size(path, status.st_size, max_bytes);

  const size_t size = status.st_size;
  void* data = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_NORESERVE, file, 0);
  if (data == MAP_FAILED) return read_stream(file, path, max_bytes);
  return {{static_cast<const char*>(data), size},
          std::shared_ptr<void>(data, [size](void* start) { munmap(start, size); })};
}

void write_file(const std::string& path, std::span<const std::string_view> parts) {
  if (path.find('\0') != std::string::npos) fail(Code::InvalidArgument, "a path holds a null character");
  struct stat status = {};
  const bool exists = stat(path.c_str(), &status) == 0;
  if (exists && !S_ISREG(status.st_mode))
    return write_parts(Descriptor(open(path.c_str(), O_WRONLY | O_CLOEXEC)), path, parts);

  // A symbolic link stays one.
  char resolved[PATH_MAX];
  const std::string target = realpath(path.c_str(), resolved) ? resolved : path;
  const std::string folder = target.substr(0, target.rfind('/') + 1);
  static std::atomic<int> count = 0;
  std::string temporary;
  int number = -1;
  do {
    temporary = cat(folder, ".ferrule-", getpid(), '-', count++, ".tmp");
    number = open(temporary.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  } while (number < 0 && errno == EEXIST);

  const Descriptor file(number);
  try {
    if (exists && file >= 0) fchmod(file, status.st_mode & 0777);
    write_parts(file, path, parts);
    if (fsync(file) != 0 || rename(temporary.c_str(), target.c_str()) != 0) fail_with_errno("write", path);
  } catch (...) {
    unlink(temporary.c_str());
    throw;
  }
  // This makes the new name last. Not every file system can do it, and the file is whole either way.
  fsync(Descriptor(open((folder + '.').c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC)));
}

}  // namespace ferrule::formats
