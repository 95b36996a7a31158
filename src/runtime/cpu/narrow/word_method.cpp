// Dot instructions for bytes take an unsigned a and a signed b. Any other operand is shifted by 128, and the
// sums are put right with those of its partner's rows or columns. Without them, bytes become shorts.
#include <atomic>
#include <cstring>

#include "runtime/cpu/epilogue.h"
#include "runtime/cpu/narrow/tiles.h"
#include "runtime/cpu/scratch.h"
#include "runtime/cpu/vectors.h"
#include "runtime/float_mode.h"

namespace ferrule::runtime::cpu {
namespace {

/// In words. Each further pass reads c again.
constexpr int64_t kMostDepth = 512;
constexpr Word kByteSigns = 0x80808080;

/// Whether some bf16 is so small, though not zero, that a sum of products with it could be denormal.
bool has_tiny_halves(const Word* words, int64_t count) {
  constexpr uint16_t kLeastSafe = (127 - 55) << 7;
  uint16_t least = UINT16_MAX;
  with_vectors([&](auto) FERRULE_INLINED {
    using Half [[gnu::may_alias]] = uint16_t;
    const Half* halves = reinterpret_cast<const Half*>(words);
    uint16_t found = UINT16_MAX;
    for (int64_t i = 0; i < 2 * count; ++i) found = std::min<uint16_t>(found, (halves[i] & 0x7fff) - 1);
    least = found;
  });
  return least < kLeastSafe;
}

/// Turns words of four bytes into twice as many of two shorts: those of the even bytes, then those of the
/// odd.
void split_bytes(Word* words, int64_t count, ElementType element) {
  using Short [[gnu::may_alias]] = int16_t;
  with_vectors([&](auto) FERRULE_INLINED {
    // The loop is vectorised only if it reads no capture, which its stores could change.
    const int16_t kept = is_signed(element) ? -1 : 0xff;
    const int64_t pairs = 2 * count;
    Short* const even = reinterpret_cast<Short*>(words);
    Short* const odd = even + pairs;
    for (int64_t i = 0; i < pairs; ++i) {
      const int16_t pair = even[i];
      odd[i] = static_cast<int16_t>(pair >> 8 & kept);
      even[i] = static_cast<int16_t>(static_cast<int8_t>(pair) & kept);
    }
  });
}

void flip_signs(Word* words, int64_t count) {
  with_vectors([&](auto) FERRULE_INLINED {
    for (int64_t i = 0; i < count; ++i) words[i] ^= kByteSigns;
  });
}

class WordMethod {
 public:
  WordMethod(const NarrowProducts& products, const NarrowBuffers& buffers, Dots dots)
      : products_(products),
        buffers_(buffers),
        dots_(dots),
        kernel_(word_kernel(dots, products.isa)),
        width_(gemm_kernels<float>(products.isa).panel),
        per_word_(elements_per_word(products.a_element)),
        growth_(dots == Dots::Shorts ? 2 : 1),
        depth_(pass_depth(products.k, kMostDepth * per_word_ / growth_)),
        shifts_a_(dots == Dots::Bytes && is_signed(products.a_element)),
        shifts_b_(dots == Dots::Bytes && !is_signed(products.format.element)),
        keeps_denormals_(dots == Dots::Halves && float_mode() != kProgramFloatMode),
        // An odd number of lines keeps the rows out of each other's cache sets.
        pitch_((ceil_div(ceil_div(products.k, per_word_) * growth_, kLineElements<Word>) | 1) *
               kLineElements<Word>),
        a_(products.a_rows.size() * pitch_ * sizeof(Word)),
        row_terms_(shifts_b_ ? products.a_rows.size() : 0) {}

  bool run() {
    parallel_for(std::ssize(products_.a_rows),
                 grain_for(pitch_ / 2.0 * std::min<int64_t>(products_.a_step, 8)),
                 [&](int64_t begin, int64_t end) {
                   for (int64_t row = begin; row < end; ++row) prepare_row(row);
                 });
    if (!is_unsafe_)
      for_each_tile(products_, 16, pitch_ * 2.0, [&](const PanelTile& tile) { multiply(tile); });
    return !is_unsafe_;
  }

 private:
  void prepare_row(int64_t row) {
    const int64_t words = ceil_div(products_.k, per_word_);
    const int bytes = byte_width(products_.a_element);
    const auto* from = static_cast<const std::byte*>(buffers_.a) + products_.a_rows[row] * bytes;
    Word* const to = a_.data<Word>() + row * pitch_;
    auto* const elements = reinterpret_cast<std::byte*>(to);
    to[words - 1] = 0;
    if (products_.a_step == 1) {
      std::memcpy(to, from, products_.k * bytes);
    } else {
      for (int64_t i = 0; i < products_.k * bytes; ++i)
        elements[i] = from[(i >> (bytes - 1)) * products_.a_step * bytes + (i & (bytes - 1))];
    }
    if (shifts_b_) {
      Word sum = 0;
      for (int64_t i = 0; i < products_.k; ++i)
        sum +=
            shifts_a_ ? static_cast<Word>(static_cast<int8_t>(elements[i])) : static_cast<Word>(elements[i]);
      row_terms_[row] = sum << 7;
    }
    if (shifts_a_) flip_signs(to, words);
    if (dots_ == Dots::Shorts) split_row(to, words);
    if (keeps_denormals_ && has_tiny_halves(to, words)) is_unsafe_ = true;
  }

  /// Each pass is split by itself, as its panels are. Starting from the last makes room for the others.
  void split_row(Word* row, int64_t words) const {
    const int64_t pass = depth_ / per_word_;
    for (int64_t first = (words - 1) / pass * pass; first >= 0; first -= pass) {
      const int64_t count = std::min(pass, words - first);
      std::memmove(row + 2 * first, row + first, count * sizeof(Word));
      split_bytes(row + 2 * first, count, products_.a_element);
    }
  }

  void multiply(const PanelTile& tile) {
    const Scratch memory((kMostDepth * (width_ + 1) + width_) * sizeof(Word));
    Word* const panel = memory.data<Word>();
    Word* const column_terms = panel + kMostDepth * width_;
    Word* const shifts = column_terms + width_;
    if (shifts_a_) std::fill_n(shifts, kMostDepth, kByteSigns);
    WordProduct product{.rows = tile.rows,
                        .columns = tile.columns,
                        .a_stride = pitch_,
                        .b = panel,
                        .c = static_cast<Word*>(buffers_.c) + tile.column,
                        .c_rows = {0, &products_.c_rows[tile.row]},
                        .column_terms = shifts_a_ ? column_terms : nullptr};
    for (int64_t done = 0; done < products_.k; done += depth_) {
      const int64_t terms = std::min(depth_, products_.k - done);
      const int64_t words = ceil_div(terms, per_word_);
      gather_words(products_.part_of_b(buffers_.b, tile.product, done, terms, tile.column, tile.columns),
                   panel, width_, products_.isa);
      if (shifts_b_) flip_signs(panel, words * width_);
      if (dots_ == Dots::Shorts) split_bytes(panel, words * width_, products_.format.element);
      if (keeps_denormals_ && has_tiny_halves(panel, words * width_)) is_unsafe_ = true;
      product.depth = words * growth_;
      if (shifts_a_) {
        kernel_({.rows = 1, .columns = width_, .depth = words, .a = shifts, .b = panel, .c = column_terms});
        for (int64_t i = 0; i < width_; ++i) column_terms[i] = -column_terms[i];
      }
      product.a = a_.data<Word>() + tile.row * pitch_ + done / per_word_ * growth_;
      product.accumulates = done > 0;
      kernel_(product);
    }
    for (int64_t row = 0; shifts_b_ && row < tile.rows; ++row) {
      for (int64_t i = 0; i < tile.columns; ++i)
        product.c[product.c_rows[row] + i] += row_terms_[tile.row + row];
    }
    finish(buffers_.epilogue, {product.c, product.c_rows, tile.rows, tile.columns});
  }

  const NarrowProducts& products_;
  const NarrowBuffers& buffers_;
  const Dots dots_;
  const WordKernel kernel_;
  const int64_t width_;
  /// Of the operands as they are given, and how many words each of those becomes.
  const int per_word_;
  const int growth_;
  /// The terms in a pass.
  const int64_t depth_;
  const bool shifts_a_;
  const bool shifts_b_;
  const bool keeps_denormals_;
  /// The rows of a, as words.
  const int64_t pitch_;
  const Scratch a_;
  std::vector<Word> row_terms_;
  std::atomic<bool> is_unsafe_ = false;
};

}  // namespace

bool multiply_words(const NarrowProducts& products, const NarrowBuffers& buffers, Dots dots) {
  return WordMethod(products, buffers, dots).run();
}

}  // namespace ferrule::runtime::cpu
