// What several families of operators share. Unless noted, arrays here are in their compute type.
#pragma once

#include "aten/convert/table.h"

namespace ferrule::aten::converters {

/// Python's `//` and `%`, for integers and floats. Integer divisors are checked.
Array floor_divide(Array a, Array b);
Array floor_remainder(Array a, Array b);
Array power(Array base, double exponent);

Array gelu(Array x);
Array log_sigmoid(Array x);
Array softmax(Array x, int64_t axis);
/// Gives zeros for a row that is all -inf.
Array safe_softmax(Array x, int64_t axis);
Array log_softmax(Array x, int64_t axis);
/// A mean that keeps its axes, and is exact where the elements are equal.
Array centre_of(Array x, const Dims& axes);
/// The p-norm.
Array norm(Array x, double order, const Dims& axes, bool keep);

/// The bias, and in `layer_norm` the weight, may be absent.
Array linear(Array x, Array weight, Array bias);
Array matmul(Array a, Array b);
Array layer_norm(Array x, const Dims& shape, Array weight, Array bias, double eps);

/// Checks that an index tensor lies in [0, size).
Array checked_index(Array index, int64_t size);
/// Gives a tensor of rank 0 one axis.
Array at_least_1d(Array x);
/// Declines tensor options other than dense, unpinned and on the CPU.
void require_plain_options(const Call& call);

}  // namespace ferrule::aten::converters
