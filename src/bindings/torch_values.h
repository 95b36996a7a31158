// How a segment's arguments and results cross to and from Python: as 64-bit words, each value led by a tag.
//
//   tag        in an argument                                    in a result
//   0 None     0                                                 0
//   1 bool     0 or 1                                            the same
//   2 int      its value                                         the same
//   3 float    its bits                                          the same
//   4 tensor   element type, address, storage offset, rank,      a DLPack tensor, which Python then owns
//              sizes, strides
//   5 list     the number of items, the items
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "aten/convert.h"

namespace ferrule::bindings {

/// A tensor in PyTorch's memory. Strides count elements.
struct TorchTensor {
  ElementType element = ElementType::F32;
  const std::byte* data = nullptr;
  int64_t storage_offset = 0;
  std::span<const int64_t> sizes;
  std::span<const int64_t> strides;

  /// From `data` to the end of the last element.
  int64_t extent_in_bytes() const;
  /// Views the memory where it is dense in some order of the axes, and otherwise copies the elements.
  aten::Strided to_strided() const;
};

/// Both read a list.
std::vector<aten::Datum> read_arguments(const int64_t* words);
std::vector<TorchTensor> read_tensors(const int64_t* words);

/// Writes two words for each. `gpu` is the number of the one that holds the tensors, if any does.
void write_results(std::vector<aten::Datum> results, std::optional<int> gpu, int64_t* words);

}  // namespace ferrule::bindings
