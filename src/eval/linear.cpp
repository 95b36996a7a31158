// Products, transforms and solvers, by their definitions. They work in 64-bit integers, doubles or complex
// doubles, as the result needs, and round once at the end.
#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>

#include "eval/ops.h"
#include "eval/positions.h"

namespace ferrule::eval {
namespace {

using ir::Opcode;

template <typename T>
constexpr ElementType kElementOf = std::is_same_v<T, Complex>  ? ElementType::C128
                                   : std::is_same_v<T, double> ? ElementType::F64
                                                               : ElementType::U64;

template <typename T>
struct Array {
  Dims dims;
  std::vector<T> values;

  explicit Array(const Dims& shape) : dims(shape), values(product(shape)) {}
  explicit Array(const Tensor& tensor) : Array(tensor.type().dims) {
    for (size_t i = 0; i < values.size(); ++i) {
      convert_element(tensor.type().element, element_at(tensor, i), kElementOf<T>,
                      reinterpret_cast<std::byte*>(&values[i]));
    }
  }

  int64_t rank() const { return std::ssize(dims); }
  Tensor to(ElementType element) const {
    return convert(Tensor({kElementOf<T>, dims}, values.data()), element);
  }
};

template <typename T>
Array<T> dot(const Attributes& attributes, const Array<T>& lhs, const Array<T>& rhs, const Dims& dims) {
  struct Side {
    Positions batch, contracting, free;
  };
  const auto side = [&](const Array<T>& array, const Dims& batch, const Dims& contracting) {
    return Side{positions_along(array.dims, batch), positions_along(array.dims, contracting),
                positions_along(array.dims, other_axes(array.rank(), join(batch, contracting)))};
  };
  const Side left = side(lhs, attributes[attr::lhs_batch], attributes[attr::lhs_contracting]);
  const Side right = side(rhs, attributes[attr::rhs_batch], attributes[attr::rhs_contracting]);
  Array<T> result(dims);
  auto sum = result.values.begin();
  for (size_t b = 0; b < left.batch.size(); ++b) {
    for (int64_t row : left.free) {
      for (int64_t column : right.free) {
        for (size_t k = 0; k < left.contracting.size(); ++k) {
          *sum += lhs.values[left.batch[b] + row + left.contracting[k]] *
                  rhs.values[right.batch[b] + column + right.contracting[k]];
        }
        ++sum;
      }
    }
  }
  return result;
}

/// An operand or the result of a convolution, with its axes in the order of its layout attribute.
struct Laid {
  Laid(const Dims& shape, const Dims& layout)
      : dims(pick(shape, layout)),
        strides(pick(strides_of(shape), layout)),
        spatial_dims(dims.begin() + 2, dims.end()),
        spatial_strides(strides.begin() + 2, strides.end()) {}

  int64_t at(int64_t first, int64_t second) const { return first * strides[0] + second * strides[1]; }
  Positions places() const { return strided_positions(spatial_dims, spatial_strides); }

  Dims dims, strides, spatial_dims, spatial_strides;
};

template <typename T>
Array<T> convolution(const Attributes& attributes, const Array<T>& lhs, const Array<T>& rhs,
                     const Dims& dims) {
  Array<T> result(dims);
  if (lhs.values.empty() || rhs.values.empty()) return result;
  const Laid input(lhs.dims, attributes[attr::input_layout]);
  const Laid kernel(rhs.dims, attributes[attr::kernel_layout]);
  const Laid output(dims, attributes[attr::output_layout]);
  std::vector<Sliding> axes;
  for (size_t i = 0; i < input.spatial_dims.size(); ++i) {
    const auto get = [&](Key<Dims> name) { return attributes[name][i]; };
    axes.push_back({input.spatial_dims[i], input.spatial_strides[i], get(attr::lhs_dilation), get(attr::low),
                    kernel.spatial_dims[i], get(attr::window_strides), get(attr::rhs_dilation)});
  }
  const int64_t batch = output.dims[0];
  const int64_t features = output.dims[1];
  const int64_t channels = kernel.dims[1];
  const int64_t per_feature_group = features / attributes[attr::feature_group_count];
  const int64_t per_batch_group = features / attributes[attr::batch_group_count];
  const Positions taps = kernel.places();
  const Positions places = output.places();
  for (size_t place = 0; place < places.size(); ++place) {
    const Positions window = window_positions(axes, output.spatial_dims, place);
    for (int64_t n = 0; n < batch; ++n) {
      for (int64_t f = 0; f < features; ++f) {
        T& sum = result.values[output.at(n, f) + places[place]];
        for (int64_t c = 0; c < channels; ++c) {
          const T* x =
              &lhs.values[input.at(f / per_batch_group * batch + n, f / per_feature_group * channels + c)];
          const T* w = &rhs.values[kernel.at(f, c)];
          for (size_t k = 0; k < taps.size(); ++k) {
            if (window[k] != kNowhere) sum += x[window[k]] * w[taps[k]];
          }
        }
      }
    }
  }
  return result;
}

double conjugate(double value) { return value; }
Complex conjugate(Complex value) { return std::conj(value); }

/// One of a batch of row-major matrices, perhaps seen transposed.
template <typename T>
struct Matrix {
  T* data;
  int64_t columns;
  bool transposed;

  T& operator()(int64_t i, int64_t j) const {
    return transposed ? data[j * columns + i] : data[i * columns + j];
  }
};

/// Returns false where `a` is not positive definite.
template <typename T>
bool factor(Matrix<const T> a, Matrix<T> l) {
  for (int64_t j = 0; j < a.columns; ++j) {
    for (int64_t i = j; i < a.columns; ++i) {
      T rest = a(i, j);
      for (int64_t k = 0; k < j; ++k) rest -= l(i, k) * conjugate(l(j, k));
      if (i == j && !(std::real(rest) > 0)) return false;
      l(i, j) = i == j ? T(std::sqrt(std::real(rest))) : rest / std::real(l(j, j));
    }
  }
  return true;
}

template <typename T>
Array<T> cholesky(const Array<T>& a, bool lower) {
  Array<T> result(a.dims);
  const int64_t n = a.dims.back();
  for (size_t start = 0; start < a.values.size(); start += n * n) {
    if (!factor<T>({&a.values[start], n, !lower}, {&result.values[start], n, !lower})) {
      std::fill_n(&result.values[start], n * n, T(1) * std::numeric_limits<double>::quiet_NaN());
    }
  }
  return result;
}

template <typename T>
Array<T> triangular_solve(const Attributes& attributes, Array<T> a, Array<T> b) {
  const std::string& transform = attributes[attr::transpose_a];
  if (transform == "ADJOINT") {
    for (T& value : a.values) value = conjugate(value);
  }
  // x a = b is solved as a' x' = b'.
  const bool right_side = !attributes[attr::left_side];
  const bool transposed = (transform != "NO_TRANSPOSE") != right_side;
  const bool forward = attributes[attr::lower] != transposed;
  const bool unit_diagonal = attributes[attr::unit_diagonal];
  const int64_t n = a.dims.back();
  const int64_t systems = b.dims[b.rank() - (right_side ? 2 : 1)];
  const auto row = [&](int64_t step) { return forward ? step : n - 1 - step; };
  for (size_t batch = 0; batch < a.values.size() / (n * n); ++batch) {
    const Matrix<T> m{&a.values[batch * n * n], n, transposed};
    const Matrix<T> x{&b.values[batch * n * systems], b.dims.back(), right_side};
    for (int64_t j = 0; j < systems; ++j) {
      for (int64_t step = 0; step < n; ++step) {
        const int64_t i = row(step);
        for (int64_t k = 0; k < step; ++k) x(i, j) -= m(i, row(k)) * x(row(k), j);
        if (!unit_diagonal) x(i, j) /= m(i, i);
      }
    }
  }
  return b;
}

/// The first `count` terms of a transform of length `n` along one axis. Where the input is shorter than that,
/// the rest follows from Hermitian symmetry.
Array<Complex> transform_axis(const Array<Complex>& input, int64_t axis, int64_t n, int64_t count,
                              bool inverse) {
  Dims dims = input.dims;
  dims[axis] = count;
  Array<Complex> result(dims);
  std::vector<Complex> roots(n);
  for (int64_t k = 0; k < n; ++k) roots[k] = std::polar(1.0, (inverse ? 2 : -2) * std::numbers::pi * k / n);
  const Dims others = other_axes(input.rank(), {axis});
  const Positions sources = positions_along(input.dims, others);
  const Positions targets = positions_along(dims, others);
  const int64_t stride = strides_of(dims)[axis];
  for (size_t line = 0; line < sources.size(); ++line) {
    const Complex* x = &input.values[sources[line]];
    for (int64_t k = 0; k < count; ++k) {
      Complex sum;
      for (int64_t j = 0; j < n; ++j) {
        sum += (j < input.dims[axis] ? x[j * stride] : std::conj(x[(n - j) * stride])) * roots[j * k % n];
      }
      result.values[targets[line] + k * stride] = inverse ? sum / static_cast<double>(n) : sum;
    }
  }
  return result;
}

Tensor fft(const Attributes& attributes, const Tensor& operand, const Type& type) {
  const Dims& lengths = attributes[attr::lengths];
  const bool inverse = attributes[attr::kind].starts_with('I');
  Array<Complex> array(operand);
  for (size_t i = 0; i < lengths.size(); ++i) {
    const int64_t axis = type.rank() - lengths.size() + i;
    array = transform_axis(array, axis, lengths[i], type.dims[axis], inverse);
  }
  return array.to(type.element);
}

template <typename T>
Tensor evaluate_in(const ir::Op& op, const Tensor& first, const Tensor& last, const Type& type) {
  const Array<T> a(first);
  if constexpr (!std::is_integral_v<T>) {
    if (op.opcode == Opcode::Cholesky) return cholesky(a, op.attributes[attr::lower]).to(type.element);
    if (op.opcode == Opcode::TriangularSolve)
      return triangular_solve(op.attributes, a, Array<T>(last)).to(type.element);
  }
  const auto product = op.opcode == Opcode::Dot ? dot<T> : convolution<T>;
  return product(op.attributes, a, Array<T>(last), type.dims).to(type.element);
}

}  // namespace

Tensor evaluate_linear(const ir::Op& op, const Tensors& operands, const Type& type) {
  if (op.opcode == Opcode::Fft) return fft(op.attributes, operands[0], type);
  if (is_complex(type.element)) return evaluate_in<Complex>(op, operands.front(), operands.back(), type);
  if (is_float(type.element)) return evaluate_in<double>(op, operands.front(), operands.back(), type);
  return evaluate_in<uint64_t>(op, convert(operands[0], type.element), convert(operands[1], type.element),
                               type);
}

}  // namespace ferrule::eval
