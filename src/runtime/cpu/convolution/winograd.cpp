// Winograd's F(2x2, 3x3), along the last two axes: a tile of 2x2 results takes 16 products for each pair of
// features, not 36. Larger tiles would save more, but here a result depends on nothing outside its own
// window, and the only factors are halves, so it is about as accurate as the plain sum. Infinities could
// cancel into NaNs, so a result that is not finite has the whole convolution run again directly. So do
// masked weights: what lies under a tap of zero would cancel only up to rounding, and so leak into the
// result.
#include <algorithm>
#include <atomic>

#include "runtime/cpu/convolution/methods.h"
#include "runtime/cpu/convolution/winograd_transforms.h"
#include "runtime/thread_pool.h"

namespace ferrule::runtime::cpu {
namespace {

/// The cells of a transformed square. Each has a matrix product of its own.
constexpr int kCells = 16;
constexpr int kTaps = 9;
constexpr int kDepthAxis = 1;
constexpr int kRowAxis = 2;
constexpr int kColumnAxis = 3;
/// The features that are transformed together, where all would not stay in the cache.
constexpr int64_t kChunkBytes = 256;

/// A point for each tile, whose taps are its square of the source.
Window tiles_of_source(Window window) {
  for (const int axis : {kRowAxis, kColumnAxis}) {
    WindowAxis& along = window[axis];
    along = {ceil_div(along.points, 2), along.size, 2, sequence(along.shifts[0], along.shifts[0] + 4),
             along.padding};
  }
  return window;
}

Window tiles_of_destination(Window window) {
  for (int axis = 0; axis < kImageAxes; ++axis) {
    const int64_t size = window[axis].points;
    const int64_t side = axis < kRowAxis ? 1 : 2;
    window[axis] = {ceil_div(size, side), size, side, sequence(0, side)};
  }
  return window;
}

template <int Count>
std::array<int64_t, Count> multiples(int64_t step) {
  std::array<int64_t, Count> values{};
  for (int i = 0; i < Count; ++i) values[i] = i * step;
  return values;
}

/// A matrix for each cell. They begin in different cache sets.
template <typename T>
struct Planes {
  Planes(int64_t rows, int64_t columns)
      : pitch(ceil_div(columns, kLineElements<T>) * kLineElements<T>),
        cells(multiples<kCells>((rows * pitch) | kLineElements<T>)) {}

  int64_t size() const { return kCells * cells[1]; }
  template <typename Element>
  Squares<Element> squares(Element* data) const {
    return {data, {pitch}, cells.data()};
  }

  int64_t pitch;
  std::array<int64_t, kCells> cells;
};

template <typename T>
class Forward final : public FinishingCall {
 public:
  Forward(const ConvolutionShape& shape, CallPointer direct)
      : shape_(shape),
        direct_(std::move(direct)),
        kernels_(gemm_kernels<T>(shape.isa)),
        transforms_(winograd_transforms<T>(shape.isa)),
        depth_(std::ssize(shape.window[kDepthAxis].shifts) * shape.inputs),
        width_(kernels_.width(shape.outputs)),
        panels_(ceil_div(shape.outputs, width_)),
        is_large_(kCells * depth_ * panels_ * width_ * sizeof(T) > level2_bytes() * 9 / 16),
        packs_in_chunks_(is_large_ && !shape.has_constant_weights),
        chunk_(packs_in_chunks_ ? ceil_div(depth_, ceil_div(depth_ * sizeof(T), kChunkBytes)) : depth_),
        weights_(chunk_, width_),
        packed_(shape, PackedWeights::Transformed, panels_ * weights_.size() * sizeof(T)),
        patches_(tiles_of_source(shape.window), {sizeof(T), shape.inputs, shape.inputs}, box_tiles(),
                 is_large_ ? Patches::kAnySize : level2_bytes() / 8),
        block_(block_tiles()),
        sources_(block_, depth_),
        sums_(block_, width_),
        task_panels_(ceil_div(panels_, ceil_div(wanted_tasks(), patches_.box_count()))) {}

  bool run_finishing(void* const* buffers, const abi::Epilogue* epilogue) const override {
    const auto* weights = static_cast<const T*>(buffers[1]);
    std::atomic<bool> is_sound = true;
    std::optional<Scratch> scratch;
    const auto pack_all = [&](void* to) {
      const int64_t parts = ceil_div(depth_, kLineElements<T>);
      parallel_for(panels_ * parts, grain_for(100.0 * width_), [&](int64_t begin, int64_t end) {
        for (int64_t task = begin; task < end; ++task) {
          const int64_t first = task % parts * kLineElements<T>;
          if (!pack(weights, task / parts * width_, first, std::min(depth_, first + kLineElements<T>),
                    static_cast<T*>(to) + task / parts * weights_.size() + first * weights_.pitch))
            is_sound = false;
        }
      });
      return is_sound.load();
    };
    if (!packs_in_chunks_) weights = static_cast<const T*>(packed_.get(scratch, std::cref(pack_all)));
    if (!weights) return direct_->run_finishing(buffers, epilogue);
    const abi::Epilogue* const own = for_tiles_of(width_, epilogue);
    const int64_t parts = ceil_div(panels_, task_panels_);
    const double cycles =
        0.5 * kCells * patches_.point_offsets().size() * depth_ * task_panels_ * width_ / kernels_.lanes;
    parallel_for(patches_.box_count() * parts, grain_for(cycles), [&](int64_t begin, int64_t end) {
      for (int64_t task = begin; task < end && is_sound; ++task) {
        if (!run_task(static_cast<const T*>(buffers[0]), weights, static_cast<T*>(buffers[2]),
                      patches_.box(task / parts), task % parts * task_panels_, own)) {
          is_sound = false;
        }
      }
    });
    return is_sound ? own != nullptr : direct_->run_finishing(buffers, epilogue);
  }

 private:
  static constexpr int64_t kMostBlockTiles = 18 * kBlockRows;

  int64_t box_tiles() const {
    const int64_t tiles = point_count(tiles_of_source(shape_.window));
    if (is_large_)
      return std::clamp<int64_t>(tiles * panels_ / wanted_tasks(), 9 * kBlockRows, kMostBlockTiles);
    return std::clamp<int64_t>(tiles / wanted_tasks(), 2 * kBlockRows, 32 * kBlockRows);
  }

  /// Few keep the transformed tiles in the nearest caches, and many save reading the weights again.
  int64_t block_tiles() const { return is_large_ ? std::ssize(patches_.point_offsets()) : 4 * kBlockRows; }

  /// One panel of the weights, for the terms of the sum from `first` up to `end`. False where they are
  /// masked.
  bool pack(const T* weights, int64_t column, int64_t first, int64_t end, T* to) const {
    if (shape_.has_taps_last) return turn_and_pack(weights, column, first, end, to);
    const auto taps = multiples<kTaps>(shape_.inputs * shape_.outputs);
    while (first < end) {
      const int64_t input = first % shape_.inputs;
      const int64_t count = std::min(end - first, shape_.inputs - input);
      const Squares<const T> plain{weights + ((first - input) * kTaps + input) * shape_.outputs + column,
                                   {shape_.outputs},
                                   taps.data()};
      const Squares<T> transformed = weights_.squares(to);
      if (!transforms_.from_weights(&plain, &transformed, count, std::min(width_, shape_.outputs - column)))
        return false;
      first += count;
      to += count * weights_.pitch;
    }
    return true;
  }

  /// A vector of outputs at a time, whose turned weights stay in the level-1 cache.
  bool turn_and_pack(const T* weights, int64_t column, int64_t first, int64_t end, T* to) const {
    const int64_t lanes = kernels_.lanes;
    const int64_t terms = (end - first) * kTaps;
    const auto taps = multiples<kTaps>(lanes);
    const Scratch turned(terms * lanes * sizeof(T));
    const Squares<const T> plain{turned.data<T>(), {kTaps * lanes}, taps.data()};
    const int64_t columns = std::min(width_, shape_.outputs - column);
    for (int64_t done = 0; done < columns; done += lanes) {
      const Panels<T> panel{turned.data<T>(), terms, std::min(lanes, columns - done), lanes};
      kernels_.pack(weights + ((column + done) * depth_ + first) * kTaps, {1, depth_ * kTaps}, &panel);
      const Squares<T> transformed = weights_.squares(to + done);
      if (!transforms_.from_weights(&plain, &transformed, end - first, panel.columns)) return false;
    }
    return true;
  }

  /// Lists four cells for each of `count` tiles. Those beyond an edge coincide with their neighbours.
  void locate(int64_t tile, int64_t count, int64_t* cells) const {
    const Window& window = shape_.window;
    const int64_t height = window[kRowAxis].points;
    const int64_t width = window[kColumnAxis].points;
    const int64_t row_pitch = window[kColumnAxis].point_room() * shape_.outputs;
    const auto top_of = [&](int64_t layer) {
      const WindowAxis& depth = window[kDepthAxis];
      return (layer / depth.points * depth.point_room() + layer % depth.points) *
             window[kRowAxis].point_room();
    };
    const int64_t row = tile / ceil_div(width, 2);
    int64_t x = tile % ceil_div(width, 2) * 2;
    int64_t y = row % ceil_div(height, 2) * 2;
    int64_t layer = row / ceil_div(height, 2);
    for (int64_t top = top_of(layer); count > 0; --count, cells += 4) {
      const int64_t right = x + 1 < width ? shape_.outputs : 0;
      cells[0] = (top + y) * row_pitch + x * shape_.outputs;
      cells[1] = cells[0] + right;
      cells[2] = cells[0] + (y + 1 < height ? row_pitch : 0);
      cells[3] = cells[2] + right;
      x += 2;
      if (x < width) continue;
      x = 0;
      y += 2;
      if (y < height) continue;
      y = 0;
      top = top_of(++layer);
    }
  }

  /// Lists each of the tiles' cells once, the upper ones first, and returns their number.
  static int64_t list_points(const int64_t* cells, int64_t tiles, int64_t* starts) {
    int64_t count = 0;
    for (const int row : {0, 2}) {
      for (const int64_t* tile = cells; tile < cells + 4 * tiles; tile += 4) {
        if (row > 0 && tile[row] == tile[0]) continue;
        starts[count++] = tile[row];
        if (tile[row + 1] != tile[row]) starts[count++] = tile[row + 1];
      }
    }
    return count;
  }

  bool run_task(const T* source, const T* weights, T* destination, const Patches::Box& box,
                int64_t first_panel, const abi::Epilogue* epilogue) const {
    const Scratch copy(patches_.copy_bytes());
    const Scratch planes((sources_.size() + sums_.size() + (packs_in_chunks_ ? weights_.size() : 0)) *
                         sizeof(T));
    T* const sources = planes.data<T>();
    T* const sums = sources + sources_.size();
    T* const packing = sums + sums_.size();
    const T* patch = patches_.gather(box, source, shape_.inputs, copy.data<T>());
    bool is_finite = true;
    for (int64_t tile = 0; tile < box.points; tile += block_) {
      const int64_t count = std::min(block_, box.points - tile);
      for (int64_t first = 0, tap = 0; first < depth_; first += shape_.inputs, tap += kCells) {
        const Squares<const T> plain{
            patch, {0, &patches_.point_offsets()[tile]}, &patches_.tap_offsets()[tap]};
        const Squares<T> transformed = sources_.squares(sources + first);
        transforms_.from_source(&plain, &transformed, count, shape_.inputs);
      }
      int64_t cells[4 * kMostBlockTiles];
      locate(box.first_point + tile, count, cells);
      int64_t starts[4 * kMostBlockTiles];
      const int64_t points = epilogue ? list_points(cells, count, starts) : 0;
      for (int64_t panel = first_panel; panel < std::min(panels_, first_panel + task_panels_); ++panel) {
        const int64_t column = panel * width_;
        const int64_t columns = std::min(width_, shape_.outputs - column);
        for (int64_t first = 0; first < depth_; first += chunk_) {
          if (packs_in_chunks_ && !pack(weights, column, first, std::min(depth_, first + chunk_), packing))
            return false;
          multiply(count, columns, first, sources,
                   packs_in_chunks_ ? packing : weights + panel * weights_.size(), sums);
        }
        const Squares<const T> transformed = sums_.template squares<const T>(sums);
        const Squares<T> plain{destination + column, {}, cells, 4};
        is_finite &= transforms_.to_destination(&transformed, &plain, count, columns);
        finish(epilogue, {destination + column, {0, starts}, points, columns});
      }
    }
    return is_finite;
  }

  /// For the chunk of the sum that begins at `first`.
  void multiply(int64_t tiles, int64_t columns, int64_t first, const T* sources, const T* weights,
                T* sums) const {
    const TermRun run{first, std::min(chunk_, depth_ - first)};
    Product<T> product{.rows = tiles,
                       .columns = columns,
                       .a_rows = {sources_.pitch},
                       .runs = {&run, 1},
                       .b_stride = weights_.pitch,
                       .c_rows = {sums_.pitch},
                       .accumulates = first > 0};
    for (int cell = 0; cell < kCells; ++cell) {
      product.a = sources + sources_.cells[cell];
      product.b = weights + weights_.cells[cell];
      product.c = sums + sums_.cells[cell];
      if (is_large_ && !packs_in_chunks_) product.ahead = product.b + weights_.cells[1];
      kernels_.multiply(product);
    }
  }

  ConvolutionShape shape_;
  CallPointer direct_;
  const GemmKernels<T>& kernels_;
  const WinogradTransforms<T>& transforms_;
  /// The terms of a sum: the inputs, for each tap along the first spatial axis.
  int64_t depth_;
  int64_t width_;
  int64_t panels_;
  /// Whether the transformed weights do not stay in the cache from one block of tiles to the next.
  bool is_large_;
  bool packs_in_chunks_;
  int64_t chunk_;
  Planes<T> weights_;
  PackedWeights packed_;
  Patches patches_;
  /// The tiles that are transformed and multiplied together.
  int64_t block_;
  Planes<T> sources_;
  Planes<T> sums_;
  int64_t task_panels_;
};

/// The same products, transposed: each cell sums its source times its destination over all tiles.
template <typename T>
class BackwardWeights final : public LibraryCall {
 public:
  BackwardWeights(const ConvolutionShape& shape, CallPointer direct)
      : shape_(shape),
        direct_(std::move(direct)),
        kernels_(gemm_kernels<T>(shape.isa)),
        transforms_(winograd_transforms<T>(shape.isa)),
        rows_(std::min(shape.inputs, kChunk)),
        columns_(std::min(shape.outputs, kChunk)),
        source_patches_(tiles_of_source(shape.window), {sizeof(T), shape.inputs, rows_}, kBoxTiles,
                        Patches::kAnySize),
        destination_patches_(tiles_of_destination(shape.window), {sizeof(T), shape.outputs, columns_},
                             kBoxTiles, Patches::kAnySize),
        sources_(kBoxTiles, rows_),
        destinations_(kBoxTiles, columns_),
        sums_(rows_, columns_),
        layers_(std::ssize(shape.window[kDepthAxis].shifts)),
        sum_(source_patches_.box_count(), layers_ * kTaps * shape.inputs * shape.outputs, shape.isa) {}

  void run(void* const* buffers) const override {
    const int64_t row_parts = ceil_div(shape_.inputs, rows_);
    const int64_t column_parts = ceil_div(shape_.outputs, columns_);
    std::atomic<bool> is_finite = true;
    const auto add_up = [&](int64_t slice, int64_t part, T* sums) {
      if (!run_task(static_cast<const T*>(buffers[0]), static_cast<const T*>(buffers[1]), slice,
                    part / column_parts / row_parts, part / column_parts % row_parts * rows_,
                    part % column_parts * columns_, sums)) {
        is_finite = false;
      }
    };
    const double cycles =
        2.0 * point_count(shape_.window) / sum_.slices() * rows_ * columns_ / kernels_.lanes;
    sum_.run(layers_ * row_parts * column_parts, cycles, static_cast<T*>(buffers[2]), std::cref(add_up));
    if (!is_finite) direct_->run(buffers);
  }

 private:
  static constexpr int64_t kChunk = kChunkBytes / sizeof(T);
  static constexpr int64_t kBoxTiles = 64;

  bool run_task(const T* source, const T* destination, int64_t slice, int64_t layer, int64_t row,
                int64_t column, T* weights) const {
    const Scratch copy(std::max(source_patches_.copy_bytes(), destination_patches_.copy_bytes()));
    const Scratch planes((sources_.size() + destinations_.size() + sums_.size()) * sizeof(T));
    T* const sources = planes.data<T>();
    T* const destinations = sources + sources_.size();
    T* const sums = destinations + destinations_.size();
    TermRun run;
    Product<T> product{.rows = std::min(rows_, shape_.inputs - row),
                       .columns = std::min(columns_, shape_.outputs - column),
                       .a_rows = {1},
                       .runs = {&run, 1},
                       .a_step = sources_.pitch,
                       .b_stride = destinations_.pitch,
                       .c_rows = {sums_.pitch}};
    for (int64_t index = sum_.first_box(slice); index < sum_.first_box(slice + 1); ++index) {
      const Patches::Box box = source_patches_.box(index);
      const auto transform = [&](auto function, const Patches& patches, const T* image, int64_t features,
                                 int64_t tap, const Squares<T>& transformed) {
        const Squares<const T> plain{patches.gather(box, image, features, copy.data<T>()),
                                     {0, patches.point_offsets().data()},
                                     &patches.tap_offsets()[tap]};
        function(&plain, &transformed, box.points, features);
      };
      transform(transforms_.from_source, source_patches_, source + row, product.rows, layer * kCells,
                sources_.squares(sources));
      transform(transforms_.from_destination, destination_patches_, destination + column, product.columns, 0,
                destinations_.squares(destinations));
      run.depth = box.points;
      for (int cell = 0; cell < kCells; ++cell) {
        product.a = sources + sources_.cells[cell];
        product.b = destinations + destinations_.cells[cell];
        product.c = sums + sums_.cells[cell];
        kernels_.multiply(product);
      }
      product.accumulates = true;
    }
    const auto taps = multiples<kTaps>(shape_.inputs * shape_.outputs);
    const Squares<const T> transformed = sums_.template squares<const T>(sums);
    const Squares<T> plain{
        weights + layer * kTaps * taps[1] + row * shape_.outputs + column, {shape_.outputs}, taps.data()};
    return transforms_.to_weights(&transformed, &plain, product.rows, product.columns);
  }

  ConvolutionShape shape_;
  CallPointer direct_;
  const GemmKernels<T>& kernels_;
  const WinogradTransforms<T>& transforms_;
  /// The inputs and the outputs of a task.
  int64_t rows_;
  int64_t columns_;
  /// These two have the same boxes.
  Patches source_patches_;
  Patches destination_patches_;
  Planes<T> sources_;
  Planes<T> destinations_;
  Planes<T> sums_;
  /// The taps along the first spatial axis.
  int64_t layers_;
  SlicedSum<T> sum_;
};

}  // namespace

bool suits_winograd(const ConvolutionShape& shape) {
  for (const int axis : {kRowAxis, kColumnAxis}) {
    const WindowAxis& along = shape.window[axis];
    if (along.step != 1 || along.shifts != sequence(along.shifts[0], along.shifts[0] + 3)) return false;
  }
  if (shape.has_taps_last && shape.window[kDepthAxis].shifts.size() > 1) return false;
  // In products for each pair of features. Transforming the weights costs as much as a few tiles.
  const double transforming = 1 + 8.0 / shape.inputs + 8.0 / shape.outputs;
  const double winograd = kCells * (point_count(tiles_of_source(shape.window)) * transforming + 8);
  return shape.groups == 1 && std::min(shape.inputs, shape.outputs) >= 16 &&
         winograd < 0.95 * kTaps * point_count(shape.window);
}

CallPointer make_winograd_forward(const ConvolutionShape& shape, CallPointer direct) {
  return make_typed<Forward>(shape, std::move(direct));
}

CallPointer make_winograd_backward_weights(const ConvolutionShape& shape, CallPointer direct) {
  return make_typed<BackwardWeights>(shape, std::move(direct));
}

}  // namespace ferrule::runtime::cpu
