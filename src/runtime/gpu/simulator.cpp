// A GPU made of host memory and plain loops, so that all but NVIDIA's own code is tested without one.
#include <algorithm>
#include <atomic>
#include <complex>
#include <cstring>

#include "base/calls/convolution.h"
#include "base/calls/matmul.h"
#include "base/float_format.h"
#include "base/type.h"
#include "runtime/float_mode.h"
#include "runtime/gpu/gpu.h"
#include "runtime/gpu/libraries.h"

namespace ferrule::runtime::gpu {
namespace {

/// Set in every device address, which makes the processor refuse it.
constexpr uintptr_t kDeviceBit = uintptr_t{1} << 62;

template <typename T>
T* flip(T* address) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  return reinterpret_cast<T*>(reinterpret_cast<uintptr_t>(address) ^ kDeviceBit);
}

std::byte* on_host(const void* address) {
  ensure((reinterpret_cast<uintptr_t>(address) & kDeviceBit) != 0, "a GPU is given addresses of its own");
  return static_cast<std::byte*>(flip(const_cast<void*>(address)));
}

/// The elements of a matrix, as complex doubles.
class Elements {
 public:
  Elements(ElementType element, std::byte* data)
      : part_(part_type(element)), parts_(is_complex(element) ? 2 : 1), data_(data) {}

  std::complex<double> get(int64_t position) const {
    uint64_t bits[2] = {};
    for (int i = 0; i < parts_; ++i) std::memcpy(&bits[i], address(position, i), byte_width(part_));
    return {decode(part_, bits[0]), decode(part_, bits[1])};
  }

  void set(int64_t position, std::complex<double> value) const {
    const uint64_t bits[] = {encode(part_, value.real()), encode(part_, value.imag())};
    for (int i = 0; i < parts_; ++i) std::memcpy(address(position, i), &bits[i], byte_width(part_));
  }

 private:
  std::byte* address(int64_t position, int part) const {
    return data_ + (position * parts_ + part) * byte_width(part_);
  }

  ElementType part_;
  int parts_;
  std::byte* data_;
};

void multiply(const Products& products, std::span<void* const> buffers) {
  const auto& [a, b, c] = products.matrices;
  const int64_t depth = a.is_transposed ? a.rows : a.columns;
  for (const std::array<int64_t, 3>& offsets : products.offsets) {
    for (int64_t layer = 0; layer < products.batch; ++layer) {
      const auto elements = [&](int i) {
        const Products::Matrix& matrix = products.matrices[i];
        return Elements(products.element_of(i), static_cast<std::byte*>(buffers[matrix.buffer]) +
                                                    (offsets[i] + layer * matrix.batch_distance) *
                                                        byte_width(products.element_of(i)));
      };
      // Each row of a, or column of b, one after another.
      const auto lines = [&](int i, int64_t count, bool are_stored_columns) {
        std::vector<std::complex<double>> values;
        const int64_t distance = products.matrices[i].column_distance;
        for (int64_t line = 0; line < count; ++line) {
          for (int64_t p = 0; p < depth; ++p)
            values.push_back(elements(i).get(are_stored_columns ? line * distance + p : p * distance + line));
        }
        return values;
      };
      const auto rows = lines(0, c.rows, a.is_transposed);
      const auto columns = lines(1, c.columns, !b.is_transposed);
      for (int64_t j = 0; j < c.columns; ++j) {
        for (int64_t i = 0; i < c.rows; ++i) {
          std::complex<double> sum;
          for (int64_t p = 0; p < depth; ++p) {
            const std::complex<double> x = rows[i * depth + p];
            const std::complex<double> y = columns[j * depth + p];
            sum += is_complex(products.element) ? x * y : x.real() * y.real();
          }
          elements(2).set(j * c.column_distance + i, sum);
        }
      }
    }
  }
}

/// Each product joins one element of each of the three arrays, and is summed into the one that is written.
void convolve(const Convolution& described, std::span<void* const> buffers) {
  const ConvolutionSpec& convolution = described.geometry;
  const auto& [kind, strides, dilations, low, high, has_taps_last, taps_in_panels, source, weights,
               destination, groups] = convolution;
  const std::array<int, 3> positions = convolution.positions();
  const int64_t counts[] = {product(source), product(weights), product(destination)};
  const int written = static_cast<int>(std::ranges::find(positions, 2) - positions.begin());
  const int first = (written + 1) % 3;
  const int second = (written + 2) % 3;
  const auto elements = [&](int array) {
    return Elements(described.element, static_cast<std::byte*>(buffers[positions[array]]));
  };
  const auto decoded = [&](int array) {
    std::vector<double> values(counts[array]);
    for (int64_t i = 0; i < counts[array]; ++i) values[i] = elements(array).get(i).real();
    return values;
  };
  const std::vector<double> x = decoded(first);
  const std::vector<double> y = decoded(second);
  std::vector<double> sums(counts[written]);
  const int64_t taps = counts[1] / weights[0] / weights.back();
  for (int64_t pixel = 0; pixel < counts[2] / destination.back(); ++pixel) {
    for (int64_t tap = 0; tap < taps; ++tap) {
      int64_t from = 0;
      int64_t scale = 1;
      int64_t rest[] = {pixel, tap};
      bool is_inside = true;
      for (size_t axis = strides.size(); axis > 0; scale *= source[axis--]) {
        const int64_t at = rest[0] % destination[axis] * strides[axis - 1] +
                           rest[1] % weights[axis] * dilations[axis - 1] - low[axis - 1];
        is_inside = is_inside && at >= 0 && at < source[axis];
        from += at * scale;
        rest[0] /= destination[axis];
        rest[1] /= weights[axis];
      }
      for (int64_t feature = 0; is_inside && feature < weights[0]; ++feature) {
        for (int64_t i = 0; i < weights.back(); ++i) {
          const int64_t at[] = {
              (rest[0] * scale + from) * source.back() + feature / (weights[0] / groups) * weights.back() + i,
              (feature * taps + tap) * weights.back() + i, pixel * weights[0] + feature};
          sums[at[written]] += x[at[first]] * y[at[second]];
        }
      }
    }
  }
  for (int64_t i = 0; i < counts[written]; ++i) elements(written).set(i, sums[i]);
}

class Simulator final : public Gpu {
 public:
  Simulator(int64_t memory_bytes, bool backwards) : free_bytes_(memory_bytes), backwards_(backwards) {}

  const std::string& name() const override { return name_; }
  int capability() const override { return 90; }

  std::shared_ptr<Storage> allocate(int64_t bytes) override {
    if (const int64_t before = free_bytes_.fetch_sub(bytes); before < bytes) {
      free_bytes_ += bytes;
      fail(Code::ResourceExhausted, "the GPU is out of memory: ", bytes, " bytes were asked for, and ",
           before, " are free");
    }
    auto memory = std::make_shared<Storage>(bytes);
    // These bits are a NaN in most types.
    std::memset(memory->data(), 0xff, bytes);
    return std::make_shared<Storage>(
        flip(memory->data()), [this, self = shared_from_this(), memory, bytes] { free_bytes_ += bytes; },
        Storage::Access::Write);
  }

  void upload(void* to, const void* from, int64_t bytes) override {
    if (bytes > 0) std::memcpy(on_host(to), from, bytes);
  }
  void copy(void* to, const void* from, int64_t bytes) override {
    if (bytes > 0) enqueue([=] { std::memcpy(on_host(to), on_host(from), bytes); });
  }
  void download(void* to, const void* from, int64_t bytes) override { read(to, from, bytes); }
  void read(void* to, const void* from, int64_t bytes) override {
    if (bytes > 0) std::memcpy(to, on_host(from), bytes);
  }
  void follow(intptr_t /*stream*/) override {}
  void signal(EventPtr event, std::shared_ptr<const void> /*kept*/) override { event->set(); }

  std::unique_ptr<LibraryCall> make_kernel(const KernelSource& source) override {
    return std::make_unique<Call>(source.parameter_count,
                                  [this, simulate = source.simulate](std::span<void* const> buffers) {
                                    simulate(buffers, (launches_++ % 2 != 0) != backwards_);
                                  });
  }

  std::unique_ptr<LibraryCall> make_library_call(const CallSpec& spec, const Dims& extents) override {
    if (spec.target == MatmulSpec::kTarget)
      return std::make_unique<Call>(3, std::bind_front(multiply, describe_products(spec, extents)));
    return std::make_unique<Call>(3, std::bind_front(convolve, describe_convolution(spec, extents)));
  }

  std::unique_ptr<LibraryCall> record(const std::function<void()>& work) override {
    std::vector<std::function<void()>> recorded;
    recording = &recorded;
    const Outcome failure = outcome_of(work);
    recording = nullptr;
    if (failure) throw Error(*failure);
    return std::make_unique<Call>(0, [recorded = std::move(recorded)](std::span<void* const>) {
      for (const auto& item : recorded) item();
    });
  }

 private:
  class Call final : public LibraryCall {
   public:
    using Work = std::function<void(std::span<void* const>)>;

    Call(int buffer_count, Work work) : buffer_count_(buffer_count), work_(std::move(work)) {}

    void run(void* const* buffers) const override {
      std::vector<void*> addresses;
      for (int i = 0; i < buffer_count_; ++i) addresses.push_back(on_host(buffers[i]));
      enqueue([work = work_, addresses] {
        const ScopedFloatMode mode;
        work(addresses);
      });
    }

   private:
    int buffer_count_;
    Work work_;
  };

  static void enqueue(std::function<void()> work) {
    recording ? recording->push_back(std::move(work)) : work();
  }

  static inline thread_local std::vector<std::function<void()>>* recording = nullptr;

  const std::string name_ = "simulator";
  std::atomic<int64_t> free_bytes_;
  std::atomic<int64_t> launches_ = 0;
  const bool backwards_;
};

}  // namespace

std::shared_ptr<Gpu> make_simulator(int64_t memory_bytes, bool backwards) {
  return std::make_shared<Simulator>(memory_bytes, backwards);
}

}  // namespace ferrule::runtime::gpu
