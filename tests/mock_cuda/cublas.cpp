// cuBLASLt. It computes products from its descriptors, in the stream's order.
#include <complex>
#include <map>

#include "mock_cuda/elements.h"
#include "mock_cuda/stream.h"

using namespace mock;

namespace {

enum : int { F32 = 0, F64 = 1, F16 = 2, C64 = 4, C128 = 5, BF16 = 14 };
enum : int { TransposeA = 3, TransposeB = 4, BatchCount = 5, BatchDistance = 6 };
enum : int { MostWorkspace = 1, AlignmentA = 5 };

/// Any of the descriptors. The type of an operation is that of its scalars.
struct Settings {
  int type = F32;
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t column_distance = 0;
  std::map<int, int64_t> attributes;
};

int set(Settings* settings, int attribute, const void* value, size_t bytes, size_t expected_bytes) {
  return serve([&] {
    REQUIRE(bytes == expected_bytes);
    std::memcpy(&(settings->attributes[attribute] = 0), value, bytes);
  });
}

Type part_type(int type) {
  if (type == BF16) return {Type::Brain, 16};
  return {Type::Float, type == F16 ? 16 : type == F64 || type == C128 ? 64 : 32};
}

struct Matrices {
  Matrices(Address start, Settings layout, bool is_transposed)
      : start(start),
        type(layout.type),
        parts(type == C64 || type == C128 ? 2 : 1),
        count(layout.attributes[BatchCount]),
        rows(is_transposed ? layout.columns : layout.rows),
        columns(is_transposed ? layout.rows : layout.columns),
        distances{layout.attributes[BatchDistance], is_transposed ? layout.column_distance : 1,
                  is_transposed ? 1 : layout.column_distance} {}

  int64_t offset(int64_t n, int64_t i, int64_t j) const {
    return (n * distances[0] + i * distances[1] + j * distances[2]) * parts;
  }
  Elements elements() const {
    return {start, offset(count - 1, rows - 1, columns - 1) + parts, part_type(type)};
  }

  /// One matrix, row by row.
  std::vector<std::complex<double>> read(int64_t n) const {
    const Elements all = elements();
    std::vector<std::complex<double>> values;
    for (int64_t i = 0; i < rows * columns; ++i) {
      const int64_t at = offset(n, i / columns, i % columns);
      values.emplace_back(all.get(at), parts == 2 ? all.get(at + 1) : 0);
    }
    return values;
  }

  Address start;
  int type;
  int parts;
  int64_t count;
  int64_t rows;
  int64_t columns;
  int64_t distances[3];
};

void multiply(const Matrices& a, const Matrices& b, const Matrices& d) {
  const Elements result = d.elements();
  for (int64_t n = 0; n < d.count; ++n) {
    const std::vector<std::complex<double>> left = a.read(n);
    const std::vector<std::complex<double>> right = b.read(n);
    for (int64_t i = 0; i < d.rows; ++i) {
      for (int64_t j = 0; j < d.columns; ++j) {
        std::complex<double> sum;
        for (int64_t k = 0; k < a.columns; ++k) {
          const std::complex<double> x = left[i * a.columns + k];
          const std::complex<double> y = right[k * b.columns + j];
          sum += d.parts == 2 ? x * y : x.real() * y.real();
        }
        result.set(d.offset(n, i, j), sum.real());
        if (d.parts == 2) result.set(d.offset(n, i, j) + 1, sum.imag());
      }
    }
  }
}

}  // namespace

MOCK_EXPORT const char* cublasLtGetStatusString(int) { return "a mock error"; }

MOCK_EXPORT int cublasLtCreate(Settings** made) { return *made = new Settings, 0; }
MOCK_EXPORT int cublasLtMatmulPreferenceCreate(Settings** made) { return *made = new Settings, 0; }
MOCK_EXPORT int cublasLtMatmulDescCreate(Settings** made, int compute_type, int scale_type) {
  return serve([&] {
    REQUIRE(part_type(scale_type).bits >= 32 && compute_type == (part_type(scale_type).bits == 64 ? 70 : 68));
    *made = new Settings{scale_type};
  });
}
MOCK_EXPORT int cublasLtMatrixLayoutCreate(Settings** made, int type, int64_t rows, int64_t columns,
                                           int64_t distance) {
  return serve([&] {
    REQUIRE(rows > 0 && columns > 0 && distance >= rows && (type != BF16 || capability() >= 80));
    *made = new Settings{type, rows, columns, distance};
  });
}
MOCK_EXPORT int cublasLtDestroy(Settings* made) { return delete made, 0; }
MOCK_EXPORT int cublasLtMatmulPreferenceDestroy(Settings* made) { return delete made, 0; }
MOCK_EXPORT int cublasLtMatmulDescDestroy(Settings* made) { return delete made, 0; }
MOCK_EXPORT int cublasLtMatrixLayoutDestroy(Settings* made) { return delete made, 0; }

MOCK_EXPORT int cublasLtMatmulDescSetAttribute(Settings* operation, int attribute, const void* value,
                                               size_t bytes) {
  return set(operation, attribute, value, bytes, 4);
}
MOCK_EXPORT int cublasLtMatrixLayoutSetAttribute(Settings* layout, int attribute, const void* value,
                                                 size_t bytes) {
  return set(layout, attribute, value, bytes, attribute == BatchDistance ? 8 : 4);
}
MOCK_EXPORT int cublasLtMatmulPreferenceSetAttribute(Settings* wish, int attribute, const void* value,
                                                     size_t bytes) {
  return set(wish, attribute, value, bytes, attribute == MostWorkspace ? 8 : 4);
}

/// The algorithm is the alignments that it was promised.
MOCK_EXPORT int cublasLtMatmulAlgoGetHeuristic(void*, void*, void*, void*, void*, void*, Settings* wish,
                                               int most, uint64_t* algorithm, int* count) {
  return serve([&] {
    REQUIRE(most == 1);
    for (int i = 0; i < 4; ++i) algorithm[i] = wish->attributes.emplace(AlignmentA + i, 256).first->second;
    *count = 1;
  });
}

MOCK_EXPORT int cublasLtMatmul(void*, Settings* operation, const void* alpha, Address first,
                               const Settings* first_layout, Address second, const Settings* second_layout,
                               const void* beta, Address, const Settings*, Address result,
                               const Settings* result_layout, const uint64_t* algorithm, Address workspace,
                               size_t bytes, Stream* stream) {
  return serve([&] {
    const Matrices a(first, *first_layout, operation->attributes[TransposeA] != 0);
    const Matrices b(second, *second_layout, operation->attributes[TransposeB] != 0);
    const Matrices d(result, *result_layout, false);
    const auto scalar = [&](const void* at) {
      return part_type(operation->type).bits == 64 ? *static_cast<const double*>(at)
                                                   : *static_cast<const float*>(at);
    };
    REQUIRE(a.type == b.type && operation->type == (part_type(a.type).bits == 16 ? F32 : a.type));
    REQUIRE(d.type == a.type || d.type == operation->type);
    REQUIRE(a.rows == d.rows && a.columns == b.rows && b.columns == d.columns);
    REQUIRE(a.count == d.count && b.count == d.count && scalar(alpha) == 1 && scalar(beta) == 0);
    REQUIRE(first % algorithm[0] == 0 && second % algorithm[1] == 0 && result % algorithm[3] == 0);
    REQUIRE(is_allocated(workspace, bytes));
    checked(stream).enqueue([=] { multiply(a, b, d); });
  });
}
