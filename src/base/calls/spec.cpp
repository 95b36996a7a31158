#include "base/calls/spec.h"

namespace ferrule {

void require_inside(const StridedOperand& part, const Dims& sizes, std::string_view name,
                    const Type& buffer) {
  const auto& [offset, strides] = part;
  require(strides.size() == sizes.size(), "expected ", sizes.size(), " strides for ", name, ", found ",
          strides);
  __int128_t last = offset;
  bool inside = last >= 0;
  for (size_t axis = 0; inside && axis < sizes.size(); ++axis) {
    last += __int128_t{sizes[axis] - 1} * strides[axis];
    inside = strides[axis] >= 0 && strides[axis] <= buffer.size() && last < buffer.size();
  }
  require(inside, "the sizes ", sizes, " with the strides ", strides, " and the offset ", offset,
          " do not lie inside ", name, ", which is ", buffer);
}

}  // namespace ferrule
