// Attention streams over blocks of keys with a running maximum, so its scores never exist whole. The queries
// of all heads that share a key are the rows of one product. Keys that a whole tile of rows cannot see are
// skipped. With few rows and heads, as in generation, threads share out the keys instead.
//
// How sums are ordered depends on the shape and the mask alone, so results do not depend on the number of
// threads.
#include "base/calls/attention.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <optional>

#include "runtime/cpu/gemm_kernels.h"
#include "runtime/cpu/narrow/widening.h"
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
/// The keys of so few heads are cut into parts, which are at least so long and at most so many.
constexpr int64_t kFewHeads = 32;
constexpr int64_t kLeastPartKeys = 48;
constexpr int64_t kMostParts = 16;

struct Span {
  int64_t begin = 0;
  int64_t end = 0;
};

/// Models close a key with -inf or with the least float. That counts for nothing beside an open one, but a
/// row without any takes all its keys.
Span open_keys(const float* bias, int64_t count) {
  constexpr int64_t kTogether = 16;
  const auto are_closed = [&](int64_t first) {
    int closed = 0;
    for (int64_t i = 0; i < kTogether; ++i) closed += bias[first + i] < -3e38F;
    return closed == kTogether;
  };
  Span span{0, count};
  while (span.end >= kTogether && are_closed(span.end - kTogether)) span.end -= kTogether;
  while (span.begin + kTogether <= span.end && are_closed(span.begin)) span.begin += kTogether;
  const bool has_open =
      std::any_of(bias + span.begin, bias + span.end, [](float term) { return term > -1e30F; });
  return has_open ? span : Span{0, count};
}

/// One run of the call.
struct Work {
  const AttentionSpec& spec;
  Isa isa;
  /// Of the keys and the values.
  ElementType stored;
  const GemmKernels<float>& kernels;
  SoftmaxStep softmax;
  void* const* operands;
  /// Whether the mask is of floats.
  bool has_bias;
  /// As kMaskedScore; null without it.
  const float* masked_score;
  /// As kTanhScale; zero without it.
  float tanh_scale;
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
        memory_(sizeof(float) *
                (kTileRows * kScorePitch + packed_size() + widened_size() + rows * spec_.width)),
        scores_(memory_.data<float>()),
        packed_keys_(scores_ + kTileRows * kScorePitch),
        packed_values_(packed_keys_ + (packs_ ? kBlockKeys * spec_.depth : 0)),
        widened_(packed_keys_ + packed_size()),
        sums_(widened_ + widened_size()) {
    for (int64_t i = 0, query = first_row / spec_.rows[2], member = first_row % spec_.rows[2]; i < rows;
         ++i) {
      places_[i] = {member, query};
      query_offsets_[i] = offset(Query, member, query);
      if (++member < spec_.rows[2]) continue;
      member = 0;
      ++query;
    }
  }

  /// Takes in these keys. If it `skips`, it leaves out those that its rows do not see.
  void run(Span keys, bool skips = true) {
    std::ranges::fill(states_, SoftmaxState());
    std::array<Span, kMostTiles> spans;
    Span all{keys.end, keys.begin};
    for (int64_t first = 0; first < rows_; first += kTileRows) {
      const Span span = spans[first / kTileRows] =
          skips ? seen_by(first, std::min(first + kTileRows, rows_), keys) : keys;
      all = {std::min(all.begin, span.begin), std::max(all.end, span.end)};
    }
    std::fill_n(sums_, rows_ * spec_.width, 0);
    for (int64_t block = all.begin - (all.begin - keys.begin) % kBlockKeys; block < all.end;
         block += kBlockKeys) {
      const int64_t count = std::min(kBlockKeys, all.end - block);
      fetch(block, count);
      for (int64_t first = 0; first < rows_; first += kTileRows) {
        const auto [begin, end] = spans[first / kTileRows];
        if (begin < block + count && end > block)
          attend(first, std::min(kTileRows, rows_ - first), block, std::min(count, end - block));
      }
    }
  }

  /// The part of `keys` beyond which some rows see none.
  Span seen_by(int64_t first, int64_t end, Span keys) const {
    if (!flags(first) && !work_.has_bias) return {keys.begin, std::min(visible(end - 1), keys.end)};
    Span span{keys.end, keys.begin};
    for (int64_t row = end; row-- > first;) {
      if (work_.has_bias) {
        const Span own = open_keys(bias(row), work_.keys);
        span = {std::min(span.begin, std::max(own.begin, keys.begin)),
                std::max(span.end, std::min(own.end, keys.end))};
        continue;
      }
      const uint8_t* own = flags(row);
      if (const void* start = std::memchr(own + keys.begin, 1, span.begin - keys.begin))
        span.begin = static_cast<const uint8_t*>(start) - own;
      if (const void* last = memrchr(own + span.end, 1, keys.end - span.end))
        span.end = static_cast<const uint8_t*>(last) - own + 1;
    }
    return span;
  }

  /// Whether the keys that were skipped would have added nothing.
  bool has_skipped_rightly() const {
    constexpr float kUnderflow = 104;
    return !work_.masked_score || std::isinf(*work_.masked_score) ||
           std::ranges::none_of(states_, [&](const SoftmaxState& state) {
             return state.largest - *work_.masked_score < kUnderflow;
           });
  }

  /// For each row, its largest score, the sum of its terms, and its sums of values.
  int64_t partial_size() const { return rows_ * (spec_.width + 2); }

  void save(float* partial) const {
    for (int64_t row = 0; row < rows_; ++row) {
      *partial++ = states_[row].largest;
      *partial++ = states_[row].sum;
      partial = std::copy_n(sums_ + row * spec_.width, spec_.width, partial);
    }
  }

  /// Takes in what tasks for the same rows and other keys have saved, one after the other.
  void merge(const float* partials, int64_t count) {
    for (int64_t row = 0, width = spec_.width; row < rows_; ++row, partials += width + 2) {
      SoftmaxState& state = states_[row];
      float* __restrict sums = sums_ + row * width;
      std::fill_n(sums, width, 0);
      for (int64_t part = 0; part < count; ++part)
        state.largest = std::max(state.largest, partials[part * partial_size()]);
      for (int64_t part = 0; part < count; ++part) {
        const float* __restrict partial = partials + part * partial_size();
        const float factor = partial[0] == state.largest ? 1 : std::exp(partial[0] - state.largest);
        state.sum += factor * partial[1];
        for (int64_t i = 0; i < width; ++i) sums[i] += factor * partial[2 + i];
      }
    }
  }

  void finish() const {
    for (int64_t i = 0; i < rows_; ++i) finish(i);
  }

 private:
  struct Matrix {
    const float* data;
    int64_t stride;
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
  /// Null where nothing is added to the scores.
  const float* bias(int64_t row) const {
    const AttentionSpec::Array array = work_.has_bias ? Mask : Bias;
    return spec_.arrays[array].strides.empty()
               ? nullptr
               : floats(array) + offset(array, places_[row].member, places_[row].query);
  }
  int64_t visible(int64_t row) const {
    return spec_.is_causal ? std::min(places_[row].query + 1, work_.keys) : work_.keys;
  }

  int64_t widened_size() const {
    return work_.stored == ElementType::F32 ? 0 : kBlockKeys * (spec_.depth + spec_.width);
  }

  /// The rows of a block of keys or values, in f32.
  Matrix read(AttentionSpec::Array array, int64_t block, int64_t count, int64_t length, float* room) const {
    const int64_t bytes = byte_width(work_.stored);
    const auto* first =
        static_cast<const std::byte*>(work_.operands[array]) + offset(array, 0, block) * bytes;
    // Few rows use each key once, and so would mostly wait for memory.
    for (int64_t row = 0; !packs_ && row < count; ++row) {
      for (int64_t at = 0; at < length * bytes; at += kCacheLine)
        __builtin_prefetch(first + row * row_stride(array) * bytes + at, 0, 2);
    }
    if (work_.stored == ElementType::F32) return {reinterpret_cast<const float*>(first), row_stride(array)};
    widen_rows(work_.stored, reinterpret_cast<const uint16_t*>(first), row_stride(array), room, count, length,
               work_.isa);
    return {room, length};
  }

  void fetch(int64_t block, int64_t count) {
    keys_ = read(Key, block, count, spec_.depth, widened_);
    values_ = read(Value, block, count, spec_.width, widened_ + count * spec_.depth);
    if (!packs_) return;
    const Panels<float> keys{packed_keys_, spec_.depth, count, key_width_};
    work_.kernels.pack(keys_.data, {1, keys_.stride}, &keys);
    const Panels<float> values{packed_values_, count, spec_.width, value_width_, kBlockKeys * value_width_};
    work_.kernels.pack(values_.data, {values_.stride, 1}, &values);
    keys_ = {packed_keys_, key_width_};
    values_ = {packed_values_, value_width_};
  }

  /// Takes `count` keys from `block` on into a tile.
  void attend(int64_t first, int64_t rows, int64_t block, int64_t count) {
    const TermRun features{0, spec_.depth};
    (packs_ ? work_.kernels.multiply
            : work_.kernels.multiply_transposed)({.rows = rows,
                                                  .columns = count,
                                                  .a = floats(Query),
                                                  .a_rows = {.offsets = &query_offsets_[first]},
                                                  .runs = {&features, 1},
                                                  .b = keys_.data,
                                                  .b_stride = keys_.stride,
                                                  .panel_stride = packs_ ? spec_.depth * key_width_ : 0,
                                                  .c = scores_,
                                                  .c_rows = {kScorePitch}});
    for (int64_t row = first; row < first + rows; ++row) {
      const uint8_t* mask = flags(row);
      const float* added = bias(row);
      const SoftmaxPart part{scores_ + (row - first) * kScorePitch,
                             count,
                             std::clamp<int64_t>(visible(row) - block, 0, count),
                             work_.scale,
                             added ? added + block : nullptr,
                             mask ? mask + block : nullptr,
                             work_.masked_score,
                             work_.tanh_scale};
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
                            .b = values_.data,
                            .b_stride = values_.stride,
                            .panel_stride = packs_ ? kBlockKeys * value_width_ : 0,
                            .c = sums_ + first * spec_.width,
                            .c_rows = {spec_.width},
                            .accumulates = true});
  }

  void finish(int64_t row) const {
    const auto [member, query] = places_[row];
    const SoftmaxState& state = states_[row];
    const float factor = state.sum == 0 && !work_.masked_score ? 0 : 1 / state.sum;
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
  float* const widened_;
  float* const sums_;
  /// The block in hand.
  Matrix keys_{};
  Matrix values_{};
  /// These are by row.
  std::array<Place, kMostTiles * kTileRows> places_;
  std::array<int64_t, kMostTiles * kTileRows> query_offsets_;
  std::vector<SoftmaxState> states_ = std::vector<SoftmaxState>(rows_);
};

/// For few rows. Returns false, with nothing done, where they see too few keys.
bool share_out_keys(const Work& work, int64_t heads) {
  const auto task_for = [&](int64_t head) {
    return Task(work, head / work.spec.rows[1], head % work.spec.rows[1], 0, work.rows);
  };
  int64_t end = 0;
  for (int64_t head = 0; head < heads; head += work.spec.rows[1])
    end = std::max(end, task_for(head).seen_by(0, work.rows, {0, work.keys}).end);
  // An even number is shared out better.
  const int64_t parts = std::min(end / kLeastPartKeys, kMostParts) / 2 * 2;
  if (parts == 0) return false;
  const int64_t length = ceil_div(end, parts);
  const int64_t size = work.rows * (work.spec.width + 2);
  const Scratch partials(heads * parts * size * sizeof(float));
  parallel_for(heads * parts, 1, [&](int64_t first, int64_t last) {
    for (int64_t index = first; index < last; ++index) {
      const int64_t part = index % parts;
      Task task = task_for(index / parts);
      task.run({part * length, part + 1 == parts ? work.keys : (part + 1) * length});
      task.save(partials.data<float>() + index * size);
    }
  });
  for (int64_t head = 0; head < heads; ++head) {
    Task task = task_for(head);
    task.merge(partials.data<float>() + head * parts * size, parts);
    if (!task.has_skipped_rightly()) task.run({0, work.keys}, false);
    task.finish();
  }
  return true;
}

class Attention final : public LibraryCall {
 public:
  Attention(const CallSpec& call, Isa isa)
      : spec_(read_attention(without_sizes(call))),
        isa_(isa),
        stored_(call.operands[Key].element),
        operand_count_(call.operands.size()),
        has_bias_(!spec_.arrays[Mask].strides.empty() && call.operands[Mask].element == ElementType::F32),
        bounds_(call.config.has(kCallBounds) ? read_bounds(call.config[kCallBounds], std::ssize(spec_.rows),
                                                           call.operands.back().size())
                                             : Bounds(spec_.rows.size())) {
    if (call.config.has(kMaskedScore)) masked_score_ = static_cast<float>(call.config[kMaskedScore]);
    if (call.config.has(kTanhScale)) tanh_scale_ = static_cast<float>(call.config[kTanhScale]);
  }

  void run(void* const* buffers) const override {
    const auto extent = [&](size_t axis) {
      return bounds_[axis].at(static_cast<const int32_t*>(buffers[operand_count_ - 1]), spec_.rows[axis]);
    };
    const Work work{
        spec_,
        isa_,
        stored_,
        gemm_kernels<float>(isa_),
        softmax_step(isa_),
        buffers,
        has_bias_,
        masked_score_ ? &*masked_score_ : nullptr,
        tanh_scale_,
        static_cast<float*>(buffers[operand_count_]),
        static_cast<float*>(buffers[operand_count_ + 1]),
        *static_cast<const float*>(buffers[kKeyCountOperand - 1]),
        std::clamp<int64_t>(*static_cast<const int32_t*>(buffers[kKeyCountOperand]), 1, spec_.keys),
        spec_.rows[2] * extent(3)};
    const int64_t heads = extent(0) * spec_.rows[1];
    if (work.rows <= kTileRows && heads <= kFewHeads && share_out_keys(work, heads)) return;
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
        Task rows(work, head / spec_.rows[1], head % spec_.rows[1], first,
                  std::min(task_rows, work.rows - first));
        rows.run({0, work.keys});
        if (!rows.has_skipped_rightly()) rows.run({0, work.keys}, false);
        rows.finish();
      }
    });
  }

 private:
  AttentionSpec spec_;
  Isa isa_;
  ElementType stored_;
  size_t operand_count_;
  bool has_bias_;
  Bounds bounds_;
  std::optional<float> masked_score_;
  float tanh_scale_ = 0;
};

}  // namespace

CallPointer make_attention(const CallSpec& spec, Isa isa) { return std::make_unique<Attention>(spec, isa); }

}  // namespace ferrule::runtime::cpu
