// Pooling over windows of one size.
#include <algorithm>

#include "aten/convert/functions.h"
#include "aten/convert/operators/images.h"

namespace ferrule::aten::converters {
namespace {

struct Pool {
  ir::WindowGeometry windows;
  Dims padding;
  /// The sizes of the pooled axes, before and after.
  Dims input;
  Dims output;
  /// The position of the first pooled axis.
  int64_t first;

  Pool(const Call& c, Array x, int64_t rank) : padding(c["padding"].integers(rank)), first(x.rank() - rank) {
    require((first == 1 || first == 2) && product(pick(x.dims(), sequence(first - 1, x.rank()))) > 0,
            "expected an image or a batch of them");
    input = pick(x.dims(), sequence(first, x.rank()));
    windows.sizes = c["kernel_size"].integers(rank);
    windows.strides = c["stride"].integers().empty() ? windows.sizes : c["stride"].integers(rank);
    windows.dilations = c["dilation"].is_none() ? Dims(rank, 1) : c["dilation"].integers(rank);
    windows.low = padding;
    for (int64_t i = 0; i < rank; ++i) {
      require(std::min({windows.sizes[i], windows.strides[i], windows.dilations[i]}) > 0 && padding[i] >= 0 &&
                  padding[i] <= windows.sizes[i] / 2,
              "a size, stride, dilation or padding is out of range");
      windows.high.push_back(padding[i] + (c["ceil_mode"].flag() ? windows.strides[i] - 1 : 0));
    }
    output = ir::window_counts(input, windows);
    for (int64_t i = 0; i < rank; ++i) {
      require(output[i] > 0, "the window is larger than the padded input");
      // No window starts in the padding at the end, and none of it is left over.
      output[i] = std::min(output[i], ceil_div(input[i] + padding[i], windows.strides[i]));
      const int64_t span = ir::padded_size(windows.sizes[i], windows.dilations[i], 0, 0);
      windows.high[i] =
          std::max<int64_t>((output[i] - 1) * windows.strides[i] + span - input[i] - padding[i], 0);
      // A window over the whole axis is then the same op at every size.
      if (windows.sizes[i] == input[i] && windows.strides[i] == input[i] && output[i] == 1)
        windows.strides[i] = 1;
    }
  }
};

Array max_values(Array x, const Pool& pool) { return reduce_windows(Opcode::Maximum, x, pool.windows); }

/// The flat position in its image of each window's first maximum, or last NaN.
Array max_positions(Array x, const Pool& pool) {
  require(product(pool.input) < INT32_MAX, "the image is too large");
  ArrayScope inner(x.scope().ledger());
  const Array a = inner.parameter({x.element(), {}});
  const Array a_position = inner.parameter({I32, {}});
  const Array b = inner.parameter(a.type());
  const Array b_position = inner.parameter(a_position.type());
  const Array takes_b = where(is_nan(b), ~is_nan(a) | (b_position > a_position),
                              (b > a) | (eq(b, a) & (b_position < a_position)));
  const Array value = where(takes_b, b, a);
  ir::Region combiner = inner.finish({value, where(takes_b, b_position, a_position)});
  const Array positions = expand(reshape(x.scope().iota(I32, {product(pool.input)}), pool.input), x.dims());
  const Arrays inits{identity(x.scope(), Opcode::Maximum, x.element()), x.scope().integer(I32, INT32_MAX)};
  return cast(reduce_windows({x, positions}, inits, std::move(combiner), pool.windows)[1], I64);
}

/// An image without a batch has no format with channels last.
Array in_format_of(Array result, Array x, int rank) {
  return x.rank() == rank + 2 ? in_format_of_batch(result, x) : result;
}

template <int rank>
Item max_pool(const Call& c) {
  const Array result = max_values(c.self(), Pool(c, c.self(), rank));
  return rank == 1 ? result : in_format_of(result, c.self(), rank);
}

/// The values do not come from the op that finds the positions, which is dead where nobody uses them.
template <int rank>
Item max_pool_with_indices(const Call& c) {
  const Array x = c.self();
  const Pool pool(c, x, rank);
  return Items{in_format_of(max_values(x, pool), x, rank), in_format_of(max_positions(x, pool), x, rank)};
}

template <int rank>
Item max_pool_backward(const Call& c) {
  const Array x = c.tensor("self");
  const int64_t first = x.rank() - rank;
  const Array grad = put_along(flatten(full_like(x, 0), first), first, flatten(c.tensor("indices"), first),
                               flatten(c.self(), first), Opcode::Add);
  return in_format_of(reshape(grad, x.dims()), x, rank);
}

/// What each window's sum is divided by.
Array divisors(const Call& c, const Pool& pool) {
  const ElementType element = c.self().element();
  if (!c["divisor_override"].is_none()) {
    require(c["divisor_override"].integer() != 0, "the divisor is 0");
    return c["divisor_override"].array(c.scope, element);
  }
  Array result = c.scope.integer(element, 1);
  for (size_t i = 0; i < pool.output.size(); ++i) {
    const int64_t margin = c["count_include_pad"].flag() ? pool.padding[i] : 0;
    std::vector<double> counts;
    for (int64_t window = 0; window < pool.output[i]; ++window) {
      const int64_t start = window * pool.windows.strides[i] - pool.padding[i];
      counts.push_back(std::min(start + pool.windows.sizes[i], pool.input[i] + margin) -
                       std::max(start, -margin));
    }
    // This goes by the settings alone, so that every size gets the same ops.
    const bool is_uniform = !c["ceil_mode"].flag() && margin == pool.padding[i];
    result = is_uniform
                 ? result * counts[0]
                 : result * broadcast(c.scope.reals(element, counts), pool.output, {static_cast<int64_t>(i)});
  }
  return result;
}

template <int rank>
Item average_pool(const Call& c) {
  const Pool pool(c, c.self(), rank);
  require(rank < 3 || (compute_type(c.type()) == c.type() &&
                       std::ranges::equal(pool.input, pool.windows.sizes, std::greater_equal())),
          "the window is larger than the input, or the type is too narrow");
  const Array result = reduce_windows(Opcode::Add, c.self(), pool.windows) / divisors(c, pool);
  return rank == 3 ? result : in_format_of(result, c.self(), rank);
}

template <int rank>
Item average_pool_backward(const Call& c) {
  const Array x = c.tensor("self");
  const Pool pool(c, x, rank);
  Dims low(pool.first);
  Dims high(pool.first);
  Dims interior(pool.first);
  for (int i = 0; i < rank; ++i) {
    low.push_back(pool.windows.sizes[i] - 1 - pool.padding[i]);
    high.push_back(pool.input[i] + pool.padding[i] - (pool.output[i] - 1) * pool.windows.strides[i] - 1);
    interior.push_back(pool.windows.strides[i] - 1);
  }
  const Array spread = pad(c.self() / divisors(c, pool), 0, low, high, interior);
  const ir::WindowGeometry windows{pool.windows.sizes, Dims(rank, 1), Dims(rank, 1), Dims(rank), Dims(rank)};
  const Array grad = reshape(reduce_windows(Opcode::Add, spread, windows), x.dims());
  return rank == 3 ? grad : in_format_of(grad, x, rank);
}

constexpr std::string_view kMax = "self kernel_size stride=[] padding=0 dilation=1 ceil_mode=False";
constexpr std::string_view kMaxBackward =
    "grad_output self kernel_size stride padding dilation ceil_mode indices";
constexpr std::string_view kAverage =
    "self kernel_size stride=[] padding=0 ceil_mode=False count_include_pad=True divisor_override?";
constexpr std::string_view kAverageBackward =
    "grad_output self kernel_size stride padding ceil_mode count_include_pad divisor_override";

constexpr Row kRows[] = {
    {"max_pool1d", kMax, kFloat, max_pool<1>},
    {"max_pool2d", kMax, kNumeric, max_pool<2>},
    {"max_pool3d", kMax, kNumeric, max_pool<3>},
    {"max_pool1d_with_indices", kMax, kNumeric, max_pool_with_indices<1>},
    {"max_pool2d_with_indices", kMax, kNumeric, max_pool_with_indices<2>},
    {"max_pool3d_with_indices", kMax, kNumeric, max_pool_with_indices<3>},
    {"max_pool2d_with_indices_backward", kMaxBackward, kFloat, max_pool_backward<2>},
    {"max_pool3d_with_indices_backward", kMaxBackward, kFloat, max_pool_backward<3>},
    {"avg_pool1d", "self kernel_size stride=[] padding=0 ceil_mode=False count_include_pad=True", kFloat,
     average_pool<1>},
    {"avg_pool2d", kAverage, kFloat, average_pool<2>},
    {"avg_pool3d", kAverage, kFloat, average_pool<3>},
    {"avg_pool2d_backward", kAverageBackward, kFloat, average_pool_backward<2>},
    {"avg_pool3d_backward", kAverageBackward, kFloat, average_pool_backward<3>},
};

}  // namespace

ConverterRows pooling_rows() { return kRows; }

}  // namespace ferrule::aten::converters
