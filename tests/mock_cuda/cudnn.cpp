// cuDNN, of the version in MOCK_CUDNN_VERSION. It computes convolutions from its descriptors, in the stream's
// order.
#include <array>
#include <numeric>

#include "mock_cuda/elements.h"
#include "mock_cuda/stream.h"

using namespace mock;

namespace {

using Ints = std::vector<int>;

enum : int { F32 = 0, F16 = 2, BF16 = 9 };
enum : int { TensorCoreMath = 1, FmaMath = 3 };
enum : int { Source, Weights, Destination };
constexpr int kNotSupported = 3000;

struct Handle {
  Stream* stream = nullptr;
};

/// A tensor or a filter. Its dims list the features second, but they are last in memory.
struct Array {
  int64_t size() const { return std::reduce(dims.begin(), dims.end(), int64_t{1}, std::multiplies()); }
  int64_t pixels() const { return size() / dims[0] / dims[1]; }

  int type = F32;
  bool is_filter = false;
  Ints dims;
};

struct Operation {
  Ints padding;
  Ints strides;
  Ints dilations;
  int groups = 1;
  int math = 0;
};

struct Performance {
  int algorithm, status;
  float time;
  size_t memory;
  int determinism, math, reserved[3];
};

struct Convolution {
  Convolution(const Array* x, const Array* w, const Array* y, const Operation* operation)
      : arrays{*x, *w, *y}, operation(*operation) {
    REQUIRE(!x->is_filter && w->is_filter && !y->is_filter && x->type == w->type && y->type == w->type);
    REQUIRE(x->dims[0] == y->dims[0] && x->dims[1] == w->dims[1] * operation->groups &&
            y->dims[1] == w->dims[0]);
    REQUIRE(operation->math == (x->type == F32 ? FmaMath : TensorCoreMath));
    REQUIRE(x->type == F32 || x->type == F16 || (x->type == BF16 && capability() >= 80));
    for (size_t i = 0; i + 2 < x->dims.size(); ++i) {
      const int reach = (w->dims[i + 2] - 1) * operation->dilations[i] + 1;
      REQUIRE(y->dims[i + 2] ==
              1 + (x->dims[i + 2] + 2 * operation->padding[i] - reach) / operation->strides[i]);
    }
  }

  /// The pixel of the source that a tap meets for a pixel of the destination, or -1 in the padding.
  int64_t source_pixel(int64_t pixel, int64_t tap) const {
    int64_t found = 0;
    int64_t scale = 1;
    for (size_t i = operation.strides.size(); i-- > 0;) {
      const auto extent = [&](int array) { return arrays[array].dims[i + 2]; };
      const int64_t at = pixel % extent(Destination) * operation.strides[i] +
                         tap % extent(Weights) * operation.dilations[i] - operation.padding[i];
      if (at < 0 || at >= extent(Source)) return -1;
      found += at * scale;
      scale *= extent(Source);
      pixel /= extent(Destination);
      tap /= extent(Weights);
    }
    return pixel * scale + found;
  }

  /// Makes one of the arrays from the other two.
  void run(int written, const std::array<Address, 3>& addresses) const {
    const auto& [x, w, y] = arrays;
    const auto elements = [&](int i) {
      return Elements(addresses[i], arrays[i].size(),
                      {x.type == BF16 ? Type::Brain : Type::Float, x.type == F32 ? 32 : 16});
    };
    std::array<std::vector<double>, 3> values;
    for (int i = 0; i < 3; ++i) {
      const Elements given = elements(i);
      for (int64_t at = 0; at < arrays[i].size(); ++at) values[i].push_back(i == written ? 0 : given.get(at));
    }
    const int first = (written + 1) % 3;
    const int second = (written + 2) % 3;
    const int64_t taps = w.pixels();
    for (int64_t pair = 0; pair < y.dims[0] * y.pixels() * taps; ++pair) {
      const int64_t from = source_pixel(pair / taps, pair % taps);
      for (int64_t output = 0; output < y.dims[1] && from >= 0; ++output) {
        const int64_t starts[] = {from * x.dims[1] + output / (y.dims[1] / operation.groups) * w.dims[1],
                                  (output * taps + pair % taps) * w.dims[1],
                                  pair / taps * y.dims[1] + output};
        for (int64_t input = 0; input < w.dims[1]; ++input) {
          const int64_t at[] = {starts[Source] + input, starts[Weights] + input, starts[Destination]};
          values[written][at[written]] += values[first][at[first]] * values[second][at[second]];
        }
      }
    }
    const Elements result = elements(written);
    for (int64_t at = 0; at < arrays[written].size(); ++at) result.set(at, values[written][at]);
  }

  std::array<Array, 3> arrays;
  Operation operation;
};

}  // namespace

MOCK_EXPORT size_t cudnnGetVersion() { return setting("MOCK_CUDNN_VERSION", 91002); }
MOCK_EXPORT const char* cudnnGetErrorString(int) { return "a mock error"; }

MOCK_EXPORT int cudnnCreate(Handle** made) { return *made = new Handle, 0; }
MOCK_EXPORT int cudnnCreateTensorDescriptor(Array** made) { return *made = new Array, 0; }
MOCK_EXPORT int cudnnCreateFilterDescriptor(Array** made) { return *made = new Array, 0; }
MOCK_EXPORT int cudnnCreateConvolutionDescriptor(Operation** made) { return *made = new Operation, 0; }
MOCK_EXPORT int cudnnDestroy(Handle* made) { return delete made, 0; }
MOCK_EXPORT int cudnnDestroyTensorDescriptor(Array* made) { return delete made, 0; }
MOCK_EXPORT int cudnnDestroyFilterDescriptor(Array* made) { return delete made, 0; }
MOCK_EXPORT int cudnnDestroyConvolutionDescriptor(Operation* made) { return delete made, 0; }

MOCK_EXPORT int cudnnSetStream(Handle* handle, Stream* stream) { return handle->stream = stream, 0; }
MOCK_EXPORT int cudnnSetTensorNdDescriptor(Array* array, int type, int rank, const int* dims,
                                           const int* strides) {
  return serve([&] {
    REQUIRE(rank >= 4 && strides[1] == 1);
    int dense = dims[1];
    for (int i = rank - 1; i >= 2; dense *= dims[i--]) REQUIRE(strides[i] == dense);
    REQUIRE(strides[0] == dense);
    *array = {type, false, {dims, dims + rank}};
  });
}
MOCK_EXPORT int cudnnSetFilterNdDescriptor(Array* filter, int type, int format, int rank, const int* dims) {
  return serve([&] {
    REQUIRE(format == 1 && rank >= 4);
    *filter = {type, true, {dims, dims + rank}};
  });
}
MOCK_EXPORT int cudnnSetConvolutionNdDescriptor(Operation* operation, int rank, const int* padding,
                                                const int* strides, const int* dilations, int mode,
                                                int type) {
  return serve([&] {
    REQUIRE(rank >= 2 && mode == 1 && type == F32);
    *operation = {{padding, padding + rank}, {strides, strides + rank}, {dilations, dilations + rank}};
  });
}
MOCK_EXPORT int cudnnSetConvolutionGroupCount(Operation* operation, int groups) {
  return operation->groups = groups, 0;
}
MOCK_EXPORT int cudnnSetConvolutionMathType(Operation* operation, int math) {
  return operation->math = math, 0;
}

/// Each kind makes c from a and b, and `x`, `w` and `y` say which of those is which. Of the three algorithms,
/// the first is unsupported and the second needs too much memory.
#define CONVOLUTION(Kind, written, x, w, y)                                                                  \
  MOCK_EXPORT int cudnnGetConvolution##Kind##Algorithm_v7(Handle*, const Array* a, const Array* b,           \
                                                          const Operation* operation, const Array* c,        \
                                                          int most, int* count, Performance* found) {        \
    return serve([&] {                                                                                       \
      const Convolution fitting(x, w, y, operation);                                                         \
      REQUIRE(most >= 3);                                                                                    \
      for (*count = 0; *count < 3; ++*count) found[*count] = {*count, *count == 0 ? kNotSupported : 0};      \
    });                                                                                                      \
  }                                                                                                          \
  MOCK_EXPORT int cudnnGetConvolution##Kind##WorkspaceSize(void*, void*, void*, void*, void*, int algorithm, \
                                                           size_t* bytes) {                                  \
    return *bytes = algorithm == 1 ? size_t{1} << 40 : 1024, 0;                                              \
  }                                                                                                          \
  MOCK_EXPORT int cudnnConvolution##Kind(const Handle* handle, const float* alpha, const Array* a,           \
                                         Address a_data, const Array* b, Address b_data,                     \
                                         const Operation* operation, int algorithm, Address workspace,       \
                                         size_t bytes, const float* beta, const Array* c, Address c_data) {  \
    return serve([&] {                                                                                       \
      REQUIRE(algorithm == 2 && *alpha == 1 && *beta == 0 && is_allocated(workspace, bytes));                \
      const Convolution convolution(x, w, y, operation);                                                     \
      checked(handle->stream).enqueue([=] { convolution.run(written, {x##_data, w##_data, y##_data}); });    \
    });                                                                                                      \
  }

CONVOLUTION(Forward, Destination, a, b, c)
CONVOLUTION(BackwardData, Source, c, a, b)
CONVOLUTION(BackwardFilter, Weights, a, c, b)
