#include "formats/strided.h"

#include <algorithm>

#include "base/error.h"
#include "base/type.h"

namespace ferrule::formats {

Tensor gather(const Bytes& storage, const Type& type, const Dims& strides, int64_t offset) {
  const auto is_negative = [](int64_t value) { return value < 0; };
  if (strides.size() != type.dims.size() || offset < 0 ||
      std::ranges::any_of(join(strides, type.dims), is_negative))
    fail(Code::DataLoss, "a tensor of type ", type, " has the strides ", strides, " and the offset ", offset);
  if (type.bytes() == 0) return Tensor(type);

  const int64_t width = byte_width(type.element);
  __int128_t last = offset;
  for (int64_t axis = 0; axis < type.rank(); ++axis) last += __int128_t{type.dims[axis] - 1} * strides[axis];
  if (last >= std::ssize(storage.view) / width)
    fail(Code::DataLoss, "a tensor of type ", type, " reaches past the ", storage.view.size(),
         " bytes that hold it");

  // The axes from `outer` on are contiguous, and make runs of `run` elements.
  int64_t outer = type.rank();
  int64_t run = 1;
  while (outer > 0 && (type.dims[outer - 1] == 1 || strides[outer - 1] == run)) run *= type.dims[--outer];
  if (outer == 0) return storage.part(offset * width, run * width, "a tensor").as_tensor(type);

  Tensor dense(type);
  Dims index(outer);
  const std::byte* end = dense.data() + type.bytes();
  for (std::byte* next = dense.data(); next != end; next += run * width) {
    std::memcpy(next, storage.view.data() + offset * width, run * width);
    int64_t axis = outer - 1;
    for (; axis >= 0 && ++index[axis] == type.dims[axis]; --axis) {
      offset -= (type.dims[axis] - 1) * strides[axis];
      index[axis] = 0;
    }
    if (axis >= 0) offset += strides[axis];
  }
  return dense;
}

Tensor row_major(const Tensor& memory, const Dims& order) {
  if (std::ranges::is_sorted(order)) return memory;
  Dims places(order.size());
  for (size_t i = 0; i < order.size(); ++i) places[order[i]] = static_cast<int64_t>(i);
  const Dims& dims = memory.type().dims;
  return gather(Bytes::of(memory), memory.type().with_dims(pick(dims, places)),
                pick(strides_of(dims), places));
}

}  // namespace ferrule::formats
