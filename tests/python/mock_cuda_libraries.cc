// The mock driver together with a cuBLASLt and a cuDNN. Products of f32 are computed, in the stream's order.
// Convolutions are only checked against their descriptors.
#include <array>

#include "mock_cuda.cc"  // NOLINT(bugprone-suspicious-include)

namespace {

/// Any of cuBLASLt's descriptors.
struct Settings {
  std::map<int, int64_t> attributes;
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t column_distance = 0;
};

int set(Settings* settings, int attribute, const void* value, size_t bytes, size_t expected_bytes) {
  REQUIRE(bytes == expected_bytes);
  return std::memcpy(&(settings->attributes[attribute] = 0), value, bytes), 0;
}

struct Matrix {
  Matrix(uintptr_t address, Settings layout, bool is_transposed)
      : address(address),
        rows(is_transposed ? layout.columns : layout.rows),
        columns(is_transposed ? layout.rows : layout.columns),
        batch(layout.attributes[5]),
        distances{layout.attributes[6], is_transposed ? layout.column_distance : 1,
                  is_transposed ? 1 : layout.column_distance} {}

  int64_t offset(int64_t b, int64_t i, int64_t j) const {
    return b * distances[0] + i * distances[1] + j * distances[2];
  }
  float& operator()(int64_t b, int64_t i, int64_t j) const {
    return reinterpret_cast<float*>(on_host(address))[offset(b, i, j)];
  }
  bool is_live() const { return is_allocated(address, 4 * (offset(batch - 1, rows - 1, columns - 1) + 1)); }

  uintptr_t address;
  int64_t rows, columns, batch;
  std::array<int64_t, 3> distances;
};

/// Any of cuDNN's descriptors, and its handle.
struct Description {
  std::vector<int> dims, padding, strides, dilations;
  int groups = 1;
  bool is_filter = false;
  Stream* stream = nullptr;
};

bool fit_together(Description* x, Description* w, Description* operation, Description* y) {
  bool fit = !x->is_filter && w->is_filter && !y->is_filter && x->dims[0] == y->dims[0] &&
             x->dims[1] == w->dims[1] * operation->groups && y->dims[1] == w->dims[0];
  for (size_t i = 0; fit && i + 2 < x->dims.size(); ++i) {
    const int reach = (w->dims[i + 2] - 1) * operation->dilations[i] + 1;
    fit = y->dims[i + 2] == 1 + (x->dims[i + 2] + 2 * operation->padding[i] - reach) / operation->strides[i];
  }
  return fit;
}

bool holds(uintptr_t address, Description* array) {
  size_t bytes = 4;
  for (const int size : array->dims) bytes *= size;
  return is_allocated(address, bytes);
}

struct Performance {
  int algorithm, status;
  float time;
  size_t memory;
  int determinism, math, reserved[3];
};

}  // namespace

// NOLINTBEGIN(bugprone-macro-parentheses): Type is a type.
#define OBJECT(create, destroy, Type)                     \
  int create(Type** made) { return *made = new Type, 0; } \
  int destroy(Type* made) { return delete made, 0; }
// NOLINTEND(bugprone-macro-parentheses)

/// Of the three algorithms, the first is unsupported and the second needs too much memory.
#define CONVOLUTION(Kind, x, w, y)                                                                          \
  int cudnnGetConvolution##Kind##Algorithm_v7(Description*, Description* a, Description* b,                 \
                                              Description* operation, Description* c, int most, int* count, \
                                              Performance* found) {                                         \
    ENTER();                                                                                                \
    REQUIRE(fit_together(x, w, operation, y) && most >= 3);                                                 \
    for (*count = 0; *count < 3; ++*count) found[*count] = {*count, *count == 0 ? 3000 : 0};                \
    return 0;                                                                                               \
  }                                                                                                         \
  int cudnnGetConvolution##Kind##WorkspaceSize(void*, void*, void*, void*, void*, int algorithm,            \
                                               size_t* bytes) {                                             \
    return *bytes = algorithm == 1 ? size_t{1} << 40 : 1024, 0;                                             \
  }                                                                                                         \
  int cudnnConvolution##Kind(Description* handle, float* alpha, Description* a, uintptr_t first,            \
                             Description* b, uintptr_t second, Description* operation, int algorithm,       \
                             uintptr_t workspace, size_t bytes, float* beta, Description* c,                \
                             uintptr_t result) {                                                            \
    ENTER_ON(handle->stream);                                                                               \
    REQUIRE(fit_together(x, w, operation, y) && algorithm == 2 && *alpha == 1 && *beta == 0);               \
    REQUIRE(holds(first, a) && holds(second, b) && holds(result, c) && is_allocated(workspace, bytes));     \
    return 0;                                                                                               \
  }

extern "C" {

OBJECT(cublasLtCreate, cublasLtDestroy, Settings)
OBJECT(cublasLtMatmulPreferenceCreate, cublasLtMatmulPreferenceDestroy, Settings)
const char* cublasLtGetStatusString(int) { return "a mock error"; }
int cublasLtMatmulDescCreate(Settings** made, int compute_type, int scale_type) {
  REQUIRE(compute_type == 68 && scale_type == 0);
  return *made = new Settings, 0;
}
int cublasLtMatmulDescDestroy(Settings* made) { return delete made, 0; }
int cublasLtMatrixLayoutCreate(Settings** made, int type, int64_t rows, int64_t columns, int64_t distance) {
  REQUIRE(type == 0 && distance >= rows);
  return *made = new Settings{{}, rows, columns, distance}, 0;
}
int cublasLtMatrixLayoutDestroy(Settings* made) { return delete made, 0; }
int cublasLtMatmulDescSetAttribute(Settings* operation, int attribute, const void* value, size_t bytes) {
  return set(operation, attribute, value, bytes, 4);
}
int cublasLtMatrixLayoutSetAttribute(Settings* layout, int attribute, const void* value, size_t bytes) {
  return set(layout, attribute, value, bytes, attribute == 6 ? 8 : 4);
}
int cublasLtMatmulPreferenceSetAttribute(Settings* wish, int attribute, const void* value, size_t bytes) {
  return set(wish, attribute, value, bytes, attribute == 1 ? 8 : 4);
}
/// The algorithm is the alignments that it was promised.
int cublasLtMatmulAlgoGetHeuristic(void*, void*, void*, void*, void*, void*, Settings* wish, int most,
                                   uint64_t* algorithm, int* count) {
  ENTER();
  REQUIRE(most == 1);
  for (int i = 0; i < 4; ++i) algorithm[i] = wish->attributes.emplace(5 + i, 256).first->second;
  return *count = 1, 0;
}
int cublasLtMatmul(void*, Settings* operation, float* alpha, uintptr_t first, Settings* first_layout,
                   uintptr_t second, Settings* second_layout, float* beta, uintptr_t, Settings*,
                   uintptr_t result, Settings* result_layout, uint64_t* algorithm, uintptr_t workspace,
                   size_t bytes, Stream* stream) {
  ENTER_ON(stream);
  const Matrix a(first, *first_layout, operation->attributes[3]);
  const Matrix b(second, *second_layout, operation->attributes[4]);
  const Matrix d(result, *result_layout, false);
  REQUIRE(a.rows == d.rows && a.columns == b.rows && b.columns == d.columns);
  REQUIRE(a.batch == d.batch && b.batch == d.batch && *alpha == 1 && *beta == 0);
  REQUIRE(first % algorithm[0] == 0 && second % algorithm[1] == 0 && result % algorithm[3] == 0);
  REQUIRE(a.is_live() && b.is_live() && d.is_live() && is_allocated(workspace, bytes));
  return enqueue(stream, [=] {
    for (int64_t at = 0; at < d.batch * d.rows * d.columns; ++at) {
      const int64_t n = at / d.columns / d.rows, i = at / d.columns % d.rows, j = at % d.columns;
      float sum = 0;
      for (int64_t k = 0; k < a.columns; ++k) sum += a(n, i, k) * b(n, k, j);
      d(n, i, j) = sum;
    }
  });
}

OBJECT(cudnnCreate, cudnnDestroy, Description)
OBJECT(cudnnCreateTensorDescriptor, cudnnDestroyTensorDescriptor, Description)
OBJECT(cudnnCreateFilterDescriptor, cudnnDestroyFilterDescriptor, Description)
OBJECT(cudnnCreateConvolutionDescriptor, cudnnDestroyConvolutionDescriptor, Description)
const char* cudnnGetErrorString(int) { return "a mock error"; }
int cudnnSetStream(Description* handle, Stream* stream) { return handle->stream = stream, 0; }
int cudnnSetTensorNdDescriptor(Description* array, int type, int rank, int* dims, int* strides) {
  REQUIRE(type == 0 && rank >= 4 && strides[1] == 1 && strides[rank - 1] == dims[1]);
  return array->dims.assign(dims, dims + rank), 0;
}
int cudnnSetFilterNdDescriptor(Description* filter, int type, int format, int rank, int* dims) {
  REQUIRE(type == 0 && format == 1 && rank >= 4);
  return filter->dims.assign(dims, dims + rank), filter->is_filter = true, 0;
}
int cudnnSetConvolutionNdDescriptor(Description* operation, int rank, int* padding, int* strides,
                                    int* dilations, int mode, int type) {
  REQUIRE(rank >= 2 && mode == 1 && type == 0);
  *operation = {{}, {padding, padding + rank}, {strides, strides + rank}, {dilations, dilations + rank}};
  return 0;
}
int cudnnSetConvolutionGroupCount(Description* operation, int groups) {
  return operation->groups = groups, 0;
}
int cudnnSetConvolutionMathType(Description*, int math) {
  REQUIRE(math == 3);
  return 0;
}
CONVOLUTION(Forward, a, b, c)
CONVOLUTION(BackwardData, c, a, b)
CONVOLUTION(BackwardFilter, a, c, b)
}
