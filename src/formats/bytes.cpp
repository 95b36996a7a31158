#include "formats/bytes.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <bit>
#include <cctype>
#include <cerrno>
#include <climits>
#include <filesystem>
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
  operator const int&() const { return number_; }

 private:
  int number_;
};

void check_size(const std::string& path, int64_t size, int64_t max_bytes) {
  if (size > max_bytes)
    fail(Code::ResourceExhausted, path, " is larger than the limit of ", max_bytes, " bytes");
}

void check_part(uint64_t offset, uint64_t size, uint64_t whole, std::string_view what) {
  if (offset > whole || size > whole - offset)
    fail(Code::DataLoss, "truncated or damaged: ", what, " reaches past the end");
}

Type bytes_type(uint64_t size) { return {ElementType::U8, {static_cast<int64_t>(size)}}; }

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
  check_part(offset, size, view.size(), what);
  return {view.substr(offset, size), owner};
}

InputFile::InputFile(const std::string& path, int64_t max_bytes) : path_(path) {
  if (path.find('\0') != std::string::npos) fail(Code::InvalidArgument, "a path holds a null character");
  const auto file = std::make_shared<const Descriptor>(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  const int& number = *file;
  struct stat status = {};
  if (number < 0 || fstat(number, &status) != 0) fail_with_errno("read", path);
  if (S_ISREG(status.st_mode) && status.st_size > 0) {
    check_size(path, status.st_size, max_bytes);
    descriptor_ = {file, &number};
    size_ = status.st_size;
  } else {
    memory_ = read_stream(number, path, max_bytes);
    size_ = memory_.view.size();
  }
}

void InputFile::copy(uint64_t offset, uint64_t size, void* target) const {
  auto* bytes = static_cast<char*>(target);
  if (!descriptor_) return (void)memory_.view.copy(bytes, size, start_ + offset);
  for (uint64_t done = 0; done < size;) {
    const ssize_t count =
        pread(*descriptor_, bytes + done, size - done, static_cast<off_t>(start_ + offset + done));
    if (count == 0) fail(Code::DataLoss, "the file was truncated while it was being read");
    if (count < 0 && errno != EINTR) fail_with_errno("read", path_);
    done += std::max<ssize_t>(count, 0);
  }
}

Bytes InputFile::part(uint64_t offset, uint64_t size, std::string_view what) const {
  check_part(offset, size, size_, what);
  if (memory_.owner) return memory_.part(start_ + offset, size, what);
  Tensor contents = fresh_pages(bytes_type(size));
  copy(offset, size, contents.data());
  return Bytes::of(contents);
}

Bytes InputFile::summed_part(uint64_t offset, uint64_t size, std::string_view what, uint32_t& sum,
                             PageArena* arena) const {
  // A piece is summed while it is still in the cache.
  constexpr uint64_t kPiece = 256 << 10;
  check_part(offset, size, size_, what);
  if (memory_.owner) {
    Bytes shared = part(offset, size, what);
    sum = checksum(shared.view, sum);
    return shared;
  }
  uint64_t done = 0;
  for (std::string piece; done < size; done += piece.size()) {
    piece.resize(std::min({done + 1024, kPiece, size - done}));
    copy(offset + done, piece.size(), piece.data());
    if (!is_all_zeros(piece)) break;
    sum = checksum(piece, sum);
  }
  if (done == size) return Bytes::of(untouched_zeros(bytes_type(size)));
  Tensor contents = arena ? arena->allocate(bytes_type(size)) : fresh_pages(bytes_type(size));
  Bytes bytes = Bytes::of(contents);
  for (; done < size; done += kPiece) {
    const std::string_view piece = bytes.view.substr(done, kPiece);
    copy(offset + done, piece.size(), contents.data() + done);
    sum = checksum(piece, sum);
  }
  return bytes;
}

InputFile InputFile::slice(uint64_t offset, uint64_t size, std::string_view what) const {
  check_part(offset, size, size_, what);
  InputFile part = *this;
  part.start_ += offset;
  part.size_ = size;
  return part;
}

std::string extension_of(const std::string& path) {
  std::string extension = std::filesystem::path(path).extension();
  for (char& c : extension) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return extension;
}

Bytes without_byte_order_mark(Bytes bytes) {
  const std::string_view all = bytes.view;
  if (all.starts_with("\xef\xbb\xbf")) bytes.view.remove_prefix(3);
  const bool is_big_endian = all.starts_with("\xfe\xff");
  if (!is_big_endian && !all.starts_with("\xff\xfe")) return bytes;
  std::u16string units;
  for (size_t at = 2; at + 1 < all.size(); at += 2) {
    const auto unit = integer_at<char16_t>(all, at);
    units += is_big_endian ? __builtin_bswap16(unit) : unit;
  }
  try {
    return Bytes::of(std::filesystem::path(units).string());
  } catch (const std::system_error&) {
    fail(Code::DataLoss, "the file begins as text in UTF-16 does, but is damaged");
  }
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
