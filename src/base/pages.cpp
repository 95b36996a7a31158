#include "base/pages.h"

#include <malloc.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/error.h"
#include "base/spare_memory.h"
#include "base/type.h"

namespace ferrule {
namespace {

constexpr int64_t kSmallestMapping = int64_t{32} << 10;
constexpr int64_t kHugePage = int64_t{2} << 20;
constexpr int64_t kArenaBlock = 16 * kHugePage;
/// Virtual machines hand their free huge pages back to the host, and then take several times as long to fill
/// one. A small model gains nothing from them that would repay that.
constexpr int64_t kBytesOnSmallPages = int64_t{128} << 20;

int64_t whole_pages(int64_t bytes) {
  static const int64_t page = sysconf(_SC_PAGESIZE);
  if (bytes > INT64_MAX / 2)
    fail(Code::ResourceExhausted, "out of memory: cannot allocate ", bytes, " bytes");
  return ceil_div(bytes, page) * page;
}

void unmap(std::byte* start, int64_t bytes) {
  if (bytes > 0) munmap(start, bytes);
}

std::byte* map(int64_t bytes, int flags = 0) {
  void* start = allocate_with_spare([&] {
    void* mapping = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | flags, -1, 0);
    return mapping == MAP_FAILED ? nullptr : mapping;
  });
  if (!start) fail(Code::ResourceExhausted, "out of memory: cannot allocate ", bytes, " bytes");
  return static_cast<std::byte*>(start);
}

std::byte* map_huge(int64_t bytes) {
  std::byte* mapping = map(bytes + kHugePage);
  const auto head = static_cast<int64_t>(-reinterpret_cast<uintptr_t>(mapping) % kHugePage);
  unmap(mapping, head);
  unmap(mapping + head + bytes, kHugePage - head);
  madvise(mapping + head, bytes, MADV_HUGEPAGE);
  return mapping + head;
}

Tensor owning(Type type, std::byte* start, int64_t bytes) {
  const std::shared_ptr<std::byte> owner(start, [bytes](std::byte* pages) { unmap(pages, bytes); });
  return Tensor::view(std::move(type), start, owner);
}

std::string_view bytes_of(const Tensor& tensor) {
  return {reinterpret_cast<const char*>(tensor.data()), static_cast<size_t>(tensor.type().bytes())};
}

}  // namespace

Tensor untouched_zeros(Type type) {
  if (type.bytes() < kSmallestMapping) return Tensor(std::move(type));
  const int64_t bytes = whole_pages(type.bytes());
  std::byte* start = map(bytes);
  madvise(start, bytes, MADV_NOHUGEPAGE);
  return owning(std::move(type), start, bytes);
}

Tensor sparse_copy(const Tensor& tensor) {
  Tensor copy = untouched_zeros(tensor.type());
  const std::string_view bytes = bytes_of(tensor);
  const size_t step = whole_pages(1);
  for (size_t at = 0; at < bytes.size(); at += step) {
    const std::string_view page = bytes.substr(at, step);
    if (!is_all_zeros(page)) std::memcpy(copy.data() + at, page.data(), page.size());
  }
  return copy;
}

Tensor fresh_pages(Type type) {
  if (type.bytes() < kSmallestMapping) return Tensor(std::move(type));
  const int64_t bytes = whole_pages(type.bytes());
  return owning(std::move(type), bytes < kHugePage ? map(bytes, MAP_POPULATE) : map_huge(bytes), bytes);
}

bool is_all_zeros(std::string_view bytes) {
  return bytes.empty() || (bytes[0] == 0 && bytes.substr(1) == bytes.substr(0, bytes.size() - 1));
}

bool is_all_zeros(const Tensor& tensor) { return is_all_zeros(bytes_of(tensor)); }

PageArena::~PageArena() { unmap(next_, left_); }

Tensor PageArena::allocate(Type type) {
  if (type.bytes() < kSmallestMapping) return Tensor(std::move(type));
  const int64_t bytes = whole_pages(type.bytes());
  given_ += bytes;
  if (given_ <= kBytesOnSmallPages) return owning(std::move(type), map(bytes, MAP_POPULATE), bytes);
  if (bytes > kArenaBlock / 2) return fresh_pages(std::move(type));
  if (bytes > left_) {
    unmap(next_, std::exchange(left_, 0));
    next_ = map_huge(kArenaBlock);
    left_ = kArenaBlock;
  }
  left_ -= bytes;
  return owning(std::move(type), std::exchange(next_, next_ + bytes), bytes);
}

void trim_heap() { malloc_trim(0); }

}  // namespace ferrule
