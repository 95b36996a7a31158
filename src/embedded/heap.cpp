#include "embedded/heap.h"

#include <algorithm>
#include <cstdint>
#include <new>
#include <utility>

namespace ferrule::embedded {
namespace {

constexpr size_t kChunkBytes = 16 << 10;

constexpr size_t rounded_up(size_t bytes, size_t step) { return (bytes + step - 1) / step * step; }

}  // namespace

Heap::Heap(std::byte* begin, std::byte* end)
    : top_(std::min(end, begin + -reinterpret_cast<uintptr_t>(begin) % kGranule)),
      end_(end),
      high_water_(top_) {}

void* Heap::allocate(size_t bytes, size_t alignment) {
  if (alignment > kGranule || bytes > PTRDIFF_MAX) return nullptr;
  if (alignment > kSmallStep || bytes + sizeof(Header) > kLargestSmall) return allocate_large(bytes);
  const size_t size = rounded_up(bytes + sizeof(Header), kSmallStep);
  if (Header*& first = free_small_[size / kSmallStep]) return std::exchange(first, first->next_free) + 1;
  if (chunk_bytes_ < size) {
    chunk_ = static_cast<std::byte*>(allocate_large(kChunkBytes));
    chunk_bytes_ = chunk_ ? kChunkBytes : 0;
    if (!chunk_) return nullptr;
  }
  chunk_bytes_ -= size;
  return new (std::exchange(chunk_, chunk_ + size)) Header{size, nullptr} + 1;
}

void Heap::free(void* memory) {
  Header* const block = static_cast<Header*>(memory) - 1;
  if (block->bytes > kLargestSmall) return free_large(block);
  block->next_free = std::exchange(free_small_[block->bytes / kSmallStep], block);
}

Heap::Header* Heap::large_at(std::byte* start, size_t bytes, Header* next_free) {
  return new (start + kGranule - sizeof(Header)) Header{bytes, next_free};
}

void* Heap::allocate_large(size_t bytes) {
  const size_t size = kGranule + rounded_up(std::max(bytes, kLargestSmall), kGranule);
  for (Header** link = &free_large_; *link; link = &(*link)->next_free) {
    Header* const block = *link;
    if (block->bytes < size) continue;
    *link = block->bytes == size ? block->next_free
                                 : large_at(start_of(block) + size, block->bytes - size, block->next_free);
    block->bytes = size;
    return block + 1;
  }
  if (std::cmp_greater(size, end_ - top_)) return nullptr;
  Header* const block = large_at(std::exchange(top_, top_ + size), size, nullptr);
  high_water_ = std::max(high_water_, top_);
  return block + 1;
}

void Heap::free_large(Header* block) {
  const auto end_of = [](Header* large) { return start_of(large) + large->bytes; };
  Header** link = &free_large_;
  while (*link && end_of(*link) < start_of(block)) link = &(*link)->next_free;
  if (*link && end_of(*link) == start_of(block)) {
    (*link)->bytes += block->bytes;
    block = *link;
  } else {
    block->next_free = std::exchange(*link, block);
  }
  if (Header* const next = block->next_free; next && start_of(next) == end_of(block))
    *block = {block->bytes + next->bytes, next->next_free};
  if (end_of(block) == top_) {
    top_ = start_of(block);
    *link = nullptr;
  }
}

}  // namespace ferrule::embedded
