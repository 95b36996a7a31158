#include "runtime/gpu/libraries.h"

#include <algorithm>

#include "runtime/cpu/calls.h"
#include "runtime/matmul_spec.h"

namespace ferrule::runtime::gpu {
namespace {

using cpu::require;

/// The libraries count in int.
constexpr int64_t kMostElements = (int64_t{1} << 31) - 1;
/// A grid has at most so many layers, one for each product of a batch.
constexpr int64_t kLargestBatch = 65535;

Products::Matrix describe_matrix(int buffer, int64_t rows, int64_t columns, int64_t row_distance,
                                 int64_t column_distance) {
  if (row_distance == 1 && column_distance >= rows) return {buffer, false, rows, columns, column_distance};
  require(column_distance == 1 && row_distance >= columns, "a matrix of ", rows, " by ", columns,
          " with the strides ", row_distance, " and ", column_distance, " is contiguous along neither axis");
  return {buffer, true, columns, rows, row_distance};
}

}  // namespace

Products describe_products(const CallSpec& spec) {
  const MatmulSpec matmul = read_matmul(spec);
  const size_t rank = matmul.batch.size();
  // The library cannot transpose what it writes, so a row-major result is made as the product of the
  // transposes.
  const bool swaps = matmul.operands[2].strides.back() == 1;
  const std::array<int, 3> buffers{swaps ? 1 : 0, swaps ? 0 : 1, 2};
  const int64_t sizes[3][2] = {{matmul.m, matmul.k}, {matmul.k, matmul.n}, {matmul.m, matmul.n}};
  Products products{.element = matmul.element, .offsets = {{}}};
  for (int i = 0; i < 3; ++i) {
    const MatmulSpec::Operand& operand = matmul.operands[buffers[i]];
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

std::array<int, 3> Convolution::positions() const {
  constexpr std::array<int, 3> kPositions[] = {{0, 1, 2}, {2, 1, 0}, {0, 2, 1}};
  return kPositions[static_cast<int>(kind)];
}

Convolution describe_convolution(const CallSpec& spec) {
  cpu::require_counts(spec, 2, 1);
  const std::string& name = spec.config.text("kind");
  constexpr std::string_view kKinds[] = {"FORWARD", "BACKWARD_DATA", "BACKWARD_WEIGHTS"};
  const auto* kind = std::ranges::find(kKinds, name);
  require(kind != std::end(kKinds), "unknown kind '", name, "'");
  Convolution result{.kind = static_cast<Convolution::Kind>(kind - kKinds),
                     .strides = spec.config.dims("strides"),
                     .dilations = spec.config.dims("dilations"),
                     .padding = spec.config.dims("low")};
  const std::array types{spec.operands[0], spec.operands[1], spec.results[0]};
  const size_t rank = result.strides.size();
  require(rank >= 1 && rank <= 3 && result.dilations.size() == rank && result.padding.size() == rank &&
              result.padding == spec.config.dims("high"),
          "expected 1 to 3 spatial axes, each padded alike at both ends");
  Dims* shapes[] = {&result.source, &result.weights, &result.destination};
  for (int i = 0; i < 3; ++i) {
    const Type& type = types[result.positions()[i]];
    require(type.element == ElementType::F32 && type.rank() == rank + 2 && type.size() > 0 &&
                type.size() <= kMostElements,
            "expected f32 arrays of rank ", rank + 2, " with 1 to 2^31 - 1 elements, found ", type);
    *shapes[i] = type.dims;
    if (rank == 1) shapes[i]->insert(shapes[i]->begin() + 1, 1);
  }
  if (rank == 1) {
    result.strides = join({1}, result.strides);
    result.dilations = join({1}, result.dilations);
    result.padding = join({0}, result.padding);
  }
  result.groups = result.source.back() / result.weights.back();
  bool fits = result.source[0] == result.destination[0] &&
              result.groups * result.weights.back() == result.source.back() &&
              result.weights[0] == result.destination.back() && result.weights[0] % result.groups == 0;
  for (size_t axis = 0; fits && axis < result.strides.size(); ++axis) {
    const auto within = [&](const Dims& values, int64_t least) {
      return values[axis] >= least && values[axis] <= kMostElements;
    };
    fits = within(result.strides, 1) && within(result.dilations, 1) && within(result.padding, 0);
    if (!fits) break;
    const int64_t room = result.source[axis + 1] + 2 * result.padding[axis] -
                         (result.weights[axis + 1] - 1) * result.dilations[axis] - 1;
    fits = room >= 0 && room / result.strides[axis] + 1 == result.destination[axis + 1];
  }
  require(fits, "the source ", result.source, " and the weights ", result.weights,
          " do not give the destination ", result.destination);
  return result;
}

}  // namespace ferrule::runtime::gpu
