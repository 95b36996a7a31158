// Attention streams over blocks of keys with a running maximum, so its scores never exist whole. The queries
// of all heads that share a key are the rows of one product. Keys that a whole tile of rows cannot see are
// skipped.
//
// How sums are ordered depends on the shape alone, so results do not depend on the number of threads.
#include "base/calls/attention.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "runtime/cpu/gemm_kernels.h"
#include "runtime/cpu/resized.h"
#include "runtime/cpu/scratch.h"
#include "runtime/cpu/softmax_row.h"
#include "runtime/thread_pool.h"

namespace ferrule::runtime::cpu {
namespace {

using enum AttentionSpec::Array;

constexpr int64_t kBlockKeys = 384;
/// The scores of a tile stay near the level-1 cache.
constexpr int64_t kTileRows = 4 * kBlockRows;
/// A task packs each block for all its tiles.
constexpr int64_t kMostTiles = 16;
constexpr int64_t kScorePitch = kBlockKeys + kLineElements<float>;

/// One run of the call.
struct Work {
  const AttentionSpec& spec;
  const GemmKernels<float>& kernels;
  SoftmaxStep softmax;
  void* const* operands;
  bool has_bias;
  float* output;
  float* logarithms;
  float scale;
  int64_t keys;
  /// Of one key head: for each query, one for each head of the group.
  int64_t rows;
};

/// Some rows of one key head.
class Task {
 public:
  Task(const Work& work, int64_t batch, int64_t head, int64_t first_row, int64_t rows)
      : work_(work),
        spec_(work.spec),
        batch_(batch),
        head_(head),
        rows_(rows),
        packs_(work.rows > kBlockRows || row_stride(Value) == 0),
        key_width_(work.kernels.panel),
        value_width_(work.kernels.width(spec_.width)),
        memory_(sizeof(float) * (kTileRows * kScorePitch + packed_size() + rows * spec_.width)),
        scores_(memory_.data<float>()),
        packed_keys_(scores_ + kTileRows * kScorePitch),
        packed_values_(packed_keys_ + (packs_ ? kBlockKeys * spec_.depth : 0)),
        sums_(packed_keys_ + packed_size()) {
    for (int64_t i = 0, query = first_row / spec_.rows[2], member = first_row % spec_.rows[2]; i < rows;
         ++i) {
      places_[i] = {member, query};
      query_offsets_[i] = offset(Query, member, query);
      if (++member < spec_.rows[2]) continue;
      member = 0;
      ++query;
    }
  }

  void run() {
    std::array<Span, kMostTiles> spans;
    Span all{work_.keys, 0};
    for (int64_t first = 0; first < rows_; first += kTileRows) {
      const Span span = spans[first / kTileRows] = seen_by(first, std::min(first + kTileRows, rows_));
      all = {std::min(all.begin, span.begin), std::max(all.end, span.end)};
    }
    std::fill_n(sums_, rows_ * spec_.width, 0);
    for (int64_t block = all.begin / kBlockKeys * kBlockKeys; block < all.end; block += kBlockKeys) {
      const int64_t count = std::min(kBlockKeys, all.end - block);
      if (packs_) pack(block, count);
      for (int64_t first = 0; first < rows_; first += kTileRows) {
        const auto [begin, end] = spans[first / kTileRows];
        if (begin < block + count && end > block)
          attend(first, std::min(kTileRows, rows_ - first), block, std::min(count, end - block));
      }
    }
    for (int64_t i = 0; i < rows_; ++i) finish(i);
  }

 private:
  struct Span {
    int64_t begin = 0;
    int64_t end = 0;
  };
  struct Place {
    int64_t member;
    int64_t query;
  };

  int64_t packed_size() const {
    return packs_ ? kBlockKeys * (spec_.depth + ceil_div(spec_.width, value_width_) * value_width_) : 0;
  }

  int64_t offset(AttentionSpec::Array array, int64_t member, int64_t position) const {
    const auto& [first, strides] = spec_.arrays[array];
    return first + batch_ * strides[0] + head_ * strides[1] + member * strides[2] + position * strides[3];
  }
  const float* floats(AttentionSpec::Array array) const {
    return static_cast<const float*>(work_.operands[array]);
  }
  int64_t row_stride(AttentionSpec::Array array) const { return spec_.arrays[array].strides[3]; }

  /// Null without a mask of bools.
  const uint8_t* flags(int64_t row) const {
    if (spec_.arrays[Mask].strides.empty() || work_.has_bias) return nullptr;
    return static_cast<const uint8_t*>(work_.operands[Mask]) +
           offset(Mask, places_[row].member, places_[row].query);
  }
  int64_t visible(int64_t row) const {
    return spec_.is_causal ? std::min(places_[row].query + 1, work_.keys) : work_.keys;
  }

  /// The keys beyond which some rows see none.
  Span seen_by(int64_t first, int64_t end) const {
    if (!flags(first)) return {0, visible(end - 1)};
    const auto is_set = [](uint8_t flag) { return flag != 0; };
    Span span{work_.keys, 0};
    for (int64_t row = end; row-- > first;) {
      const uint8_t* own = flags(row);
      span.begin = std::find_if(own, own + span.begin, is_set) - own;
      if (const void* last = memrchr(own + span.end, 1, work_.keys - span.end))
        span.end = static_cast<const uint8_t*>(last) - own + 1;
    }
    return span;
  }

  void pack(int64_t block, int64_t count) const {
    const Panels<float> keys{packed_keys_, spec_.depth, count, key_width_};
    work_.kernels.pack(floats(Key) + offset(Key, 0, block), {1, row_stride(Key)}, &keys);
    const Panels<float> values{packed_values_, count, spec_.width, value_width_, kBlockKeys * value_width_};
    work_.kernels.pack(floats(Value) + offset(Value, 0, block), {row_stride(Value), 1}, &values);
  }

  /// Takes `count` keys from `block` on into a tile.
  void attend(int64_t first, int64_t rows, int64_t block, int64_t count) {
    const TermRun features{0, spec_.depth};
    (packs_ ? work_.kernels.multiply : work_.kernels.multiply_transposed)(
        {.rows = rows,
         .columns = count,
         .a = floats(Query),
         .a_rows = {.offsets = &query_offsets_[first]},
         .runs = {&features, 1},
         .b = packs_ ? packed_keys_ : floats(Key) + offset(Key, 0, block),
         .b_stride = packs_ ? key_width_ : row_stride(Key),
         .panel_stride = packs_ ? spec_.depth * key_width_ : 0,
         .c = scores_,
         .c_rows = {kScorePitch}});
    for (int64_t row = first; row < first + rows; ++row) {
      const uint8_t* mask = flags(row);
      const SoftmaxPart part{
          scores_ + (row - first) * kScorePitch,
          count,
          std::clamp<int64_t>(visible(row) - block, 0, count),
          work_.scale,
          work_.has_bias ? floats(Mask) + offset(Mask, places_[row].member, places_[row].query) + block
                         : nullptr,
          mask ? mask + block : nullptr};
      work_.softmax(&part, &states_[row]);
      if (states_[row].shrinking == 1) continue;
      for (int64_t i = 0; i < spec_.width; ++i) sums_[row * spec_.width + i] *= states_[row].shrinking;
    }
    const TermRun terms{0, count};
    work_.kernels.multiply({.rows = rows,
                            .columns = spec_.width,
                            .a = scores_,
                            .a_rows = {kScorePitch},
                            .runs = {&terms, 1},
                            .b = packs_ ? packed_values_ : floats(Value) + offset(Value, 0, block),
                            .b_stride = packs_ ? value_width_ : row_stride(Value),
                            .panel_stride = packs_ ? kBlockKeys * value_width_ : 0,
                            .c = sums_ + first * spec_.width,
                            .c_rows = {spec_.width},
                            .accumulates = true});
  }

  void finish(int64_t row) const {
    const auto [member, query] = places_[row];
    const SoftmaxState& state = states_[row];
    const float factor = state.sum == 0 ? 0 : 1 / state.sum;
    const float* __restrict sums = sums_ + row * spec_.width;
    float* __restrict output = work_.output + offset(Output, member, query);
    for (int64_t i = 0, width = spec_.width; i < width; ++i) output[i] = sums[i] * factor;
    const Dims& all = spec_.rows;
    work_.logarithms[((batch_ * all[1] + head_) * all[2] + member) * all[3] + query] =
        state.sum == 0 ? 0 : state.largest + std::log(state.sum);
  }

  const Work& work_;
  const AttentionSpec& spec_;
  const int64_t batch_;
  const int64_t head_;
  const int64_t rows_;
  /// Few rows read the keys and the values where they lie.
  const bool packs_;
  const int64_t key_width_;
  const int64_t value_width_;
  const Scratch memory_;
  float* const scores_;
  float* const packed_keys_;
  float* const packed_values_;
  float* const sums_;
  /// These are by row.
  std::array<Place, kMostTiles * kTileRows> places_;
  std::array<int64_t, kMostTiles * kTileRows> query_offsets_;
  std::array<SoftmaxState, kMostTiles * kTileRows> states_;
};

class Attention final : public LibraryCall {
 public:
  Attention(const CallSpec& call, Isa isa)
      : spec_(read_attention(without_sizes(call))),
        isa_(isa),
        operand_count_(call.operands.size()),
        has_bias_(!spec_.arrays[Mask].strides.empty() && call.operands[Mask].element == ElementType::F32),
        bounds_(call.config.has(kCallBounds) ? read_bounds(call.config[kCallBounds], std::ssize(spec_.rows),
                                                           call.operands.back().size())
                                             : Bounds(spec_.rows.size())) {}

  void run(void* const* buffers) const override {
    const auto extent = [&](size_t axis) {
      return bounds_[axis].at(static_cast<const int32_t*>(buffers[operand_count_ - 1]), spec_.rows[axis]);
    };
    const Work work{
        spec_,
        gemm_kernels<float>(isa_),
        softmax_step(isa_),
        buffers,
        has_bias_,
        static_cast<float*>(buffers[operand_count_]),
        static_cast<float*>(buffers[operand_count_ + 1]),
        *static_cast<const float*>(buffers[kKeyCountOperand - 1]),
        std::clamp<int64_t>(*static_cast<const int32_t*>(buffers[kKeyCountOperand]), 1, spec_.keys),
        spec_.rows[2] * extent(3)};
    const int64_t heads = extent(0) * spec_.rows[1];
    const int64_t tiles = ceil_div(work.rows, kTileRows);
    const int64_t wanted =
        std::clamp(ceil_div(4 * (thread_count() - 1) + 1, heads), ceil_div(tiles, kMostTiles), tiles);
    const int64_t task_rows = ceil_div(tiles, wanted) * kTileRows;
    const int64_t parts = ceil_div(work.rows, task_rows);
    const double cycles =
        (std::min(task_rows, work.rows) + 8.0) * work.keys * (spec_.depth + spec_.width + 32) / 32;
    parallel_for(heads * parts, grain_for(cycles), [&](int64_t begin, int64_t end) {
      for (int64_t task = begin; task < end; ++task) {
        const int64_t head = task / parts;
        const int64_t first = task % parts * task_rows;
        Task(work, head / spec_.rows[1], head % spec_.rows[1], first, std::min(task_rows, work.rows - first))
            .run();
      }
    });
  }

 private:
  AttentionSpec spec_;
  Isa isa_;
  size_t operand_count_;
  bool has_bias_;
  Bounds bounds_;
};

}  // namespace

CallPointer make_attention(const CallSpec& spec, Isa isa) { return std::make_unique<Attention>(spec, isa); }

}  // namespace ferrule::runtime::cpu
