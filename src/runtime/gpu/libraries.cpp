#include "runtime/gpu/libraries.h"

#include <algorithm>

#include "base/calls/convolution.h"
#include "base/calls/matmul.h"

namespace ferrule::runtime::gpu {
namespace {

/// The libraries count in int.
constexpr int64_t kMostElements = (int64_t{1} << 31) - 1;
/// A grid has at most so many layers, one for each product of a batch.
constexpr int64_t kLargestBatch = 65535;

Products::Matrix describe_matrix(int buffer, int64_t rows, int64_t columns, int64_t row_distance,
                                 int64_t column_distance) {
  // The stride of an axis of one element means nothing.
  if (rows == 1) row_distance = 1;
  if (columns == 1) column_distance = row_distance == 1 ? rows : 1;
  if (row_distance == 1 && column_distance >= rows) return {buffer, false, rows, columns, column_distance};
  require(column_distance == 1 && row_distance >= columns, "a matrix of ", rows, " by ", columns,
          " with the strides ", row_distance, " and ", column_distance, " is contiguous along neither axis");
  return {buffer, true, columns, rows, row_distance};
}

MatmulSpec read_products(CallSpec spec) {
  require_counts(spec, 2, 1);
  if (bit_width(spec.operands[0].element) == 16 && spec.results[0].element == ElementType::F32)
    spec.results[0].element = spec.operands[0].element;
  return read_matmul(spec);
}

}  // namespace

Dims full_extents(const CallSpec& spec) {
  if (spec.target != MatmulSpec::kTarget) return read_convolution(spec, DestinationAxis::First).destination;
  const MatmulSpec matmul = read_products(spec);
  return join(matmul.batch, {matmul.m, matmul.n, matmul.k});
}

Products describe_products(const CallSpec& spec, const Dims& extents) {
  MatmulSpec matmul = read_products(spec);
  matmul.batch.assign(extents.begin(), extents.end() - 3);
  matmul.m = extents.end()[-3];
  matmul.n = extents.end()[-2];
  matmul.k = extents.back();
  const size_t rank = matmul.batch.size();
  // The library cannot transpose what it writes, so a row-major result is made as the product of the
  // transposes.
  const bool swaps = matmul.n == 1 || matmul.operands[2].strides.back() == 1;
  const std::array<int, 3> buffers{swaps ? 1 : 0, swaps ? 0 : 1, 2};
  const int64_t sizes[3][2] = {{matmul.m, matmul.k}, {matmul.k, matmul.n}, {matmul.m, matmul.n}};
  Products products{.element = matmul.element, .result = spec.results[0].element, .offsets = {{}}};
  for (int i = 0; i < 3; ++i) {
    const StridedOperand& operand = matmul.operands[buffers[i]];
    products.matrices[i] = describe_matrix(buffers[i], sizes[buffers[i]][swaps], sizes[buffers[i]][!swaps],
                                           operand.strides[rank + swaps], operand.strides[rank + !swaps]);
    products.offsets[0][i] = operand.offset;
  }

  // The library takes one batch axis. That is the longest run of evenly spaced axes, and the others are more
  // calls.
  struct Axis {
    int64_t size;
    std::array<int64_t, 3> distances;
  };
  std::vector<Axis> axes;
  for (size_t axis = rank; axis-- > 0;) {
    Axis next{matmul.batch[axis]};
    bool continues = !axes.empty();
    for (int i = 0; i < 3; ++i) {
      next.distances[i] = matmul.operands[buffers[i]].strides[axis];
      continues = continues && next.distances[i] == axes.back().distances[i] * axes.back().size;
    }
    continues ? void(axes.back().size *= next.size) : axes.push_back(next);
  }
  if (const auto longest = std::ranges::max_element(axes, {}, &Axis::size); longest != axes.end()) {
    products.batch = std::min(longest->size, kLargestBatch);
    while (longest->size % products.batch != 0) --products.batch;
    longest->size /= products.batch;
    for (int i = 0; i < 3; ++i) {
      products.matrices[i].batch_distance = longest->distances[i];
      longest->distances[i] *= products.batch;
    }
  }
  for (const auto& [size, distances] : axes) {
    const size_t count = products.offsets.size();
    for (size_t from = 0; from < count * (size - 1); ++from) {
      const auto [a, b, c] = products.offsets[from];
      products.offsets.push_back({a + distances[0], b + distances[1], c + distances[2]});
    }
  }
  return products;
}

Convolution describe_convolution(const CallSpec& spec, const Dims& extents) {
  ConvolutionSpec result = read_convolution(spec, DestinationAxis::First);
  const ElementType element = spec.results[0].element;
  require(element == ElementType::F32 || element == ElementType::F16 || element == ElementType::BF16,
          "expected f32, f16 or bf16 arrays, found ", spec.results);
  result.source[0] = result.destination[0] = extents[0];
  require(result.low == result.high, "expected each axis to be padded alike at both ends");
  for (Dims* dims : {&result.source, &result.weights, &result.destination}) {
    require(product(*dims) <= kMostElements, "expected fewer than 2^31 elements, found ", *dims);
    if (result.strides.size() == 1) dims->insert(dims->begin() + 1, 1);
  }
  if (result.strides.size() == 1) {
    result.strides = join({1}, result.strides);
    result.dilations = join({1}, result.dilations);
    result.low = result.high = join({0}, result.low);
  }
  return {element, std::move(result)};
}

}  // namespace ferrule::runtime::gpu
