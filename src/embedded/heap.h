#pragma once

#include <array>
#include <cstddef>

namespace ferrule::embedded {

/// Hands out the memory of one block, lowest addresses first, so that the rest is never touched. It takes no
/// lock.
class Heap {
 public:
  /// The largest alignment.
  static constexpr size_t kGranule = 128;

  Heap(std::byte* begin, std::byte* end);

  /// Null where there is no room.
  void* allocate(size_t bytes, size_t alignment);
  void free(void* memory);
  /// Nothing from here on has ever been handed out.
  std::byte* high_water() const { return high_water_; }

 private:
  static constexpr size_t kSmallStep = 16;
  static constexpr size_t kLargestSmall = 1024;

  /// It lies just before the memory. A small block keeps its size for good, and large ones merge when free.
  struct Header {
    /// With the header, or with its granule in a large block.
    size_t bytes;
    Header* next_free;
  };

  static std::byte* start_of(Header* large) { return reinterpret_cast<std::byte*>(large + 1) - kGranule; }
  static Header* large_at(std::byte* start, size_t bytes, Header* next_free);
  void* allocate_large(size_t bytes);
  void free_large(Header* block);

  std::byte* top_;
  std::byte* const end_;
  std::byte* high_water_;
  /// By address.
  Header* free_large_ = nullptr;
  std::array<Header*, kLargestSmall / kSmallStep + 1> free_small_{};
  /// What is left of the large block from which small ones are cut.
  std::byte* chunk_ = nullptr;
  size_t chunk_bytes_ = 0;
};

}  // namespace ferrule::embedded
