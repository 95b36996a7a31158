// Large tensors on pages of their own, which go back to the system as soon as they are freed. Small ones come
// from the heap. All start as zeros, are writable, and are aligned to 64 bytes.
#pragma once

#include <string_view>

#include "ferrule/tensor.h"

namespace ferrule {

/// Occupies no memory but the pages that are written. Reading it costs none.
Tensor untouched_zeros(Type type);
/// A copy that leaves its pages untouched where `tensor` has only zeros.
Tensor sparse_copy(const Tensor& tensor);
/// For a tensor that is about to be written whole.
Tensor fresh_pages(Type type);

/// Whether every bit is clear.
bool is_all_zeros(std::string_view bytes);
bool is_all_zeros(const Tensor& tensor);

/// As `fresh_pages`, but tensors lie one after another, so that those smaller than a huge page share one.
/// Each is still freed by itself, and may outlive the arena.
class PageArena {
 public:
  PageArena() = default;
  PageArena(const PageArena&) = delete;
  PageArena& operator=(const PageArena&) = delete;
  ~PageArena();

  Tensor allocate(Type type);

 private:
  std::byte* next_ = nullptr;
  int64_t left_ = 0;
  int64_t given_ = 0;
};

/// Returns the heap's free pages to the system, after work that left many.
void trim_heap();

}  // namespace ferrule
