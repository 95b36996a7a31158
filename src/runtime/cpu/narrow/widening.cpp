// This file is compiled with multiplications and additions contracted.
#include "runtime/cpu/narrow/widening.h"

#include <algorithm>
#include <array>
#include <bit>

#include "base/type.h"
#include "runtime/cpu/lanes.h"
#include "runtime/cpu/vectors.h"

namespace ferrule::runtime::cpu {
namespace {

/// How far beyond the columns in hand memory is fetched, as one stream, which it delivers fastest.
constexpr int64_t kPrefetchBytes = 3072;

/// to[i] = table[indices[i] % lanes].
template <int Bytes>
void look_up(void* to, const void* table, const void* indices) {
  for (int i = 0; i < Bytes / 4; ++i)
    static_cast<float*>(to)[i] =
        static_cast<const float*>(table)[static_cast<const Word*>(indices)[i] % (Bytes / 4)];
}

#ifdef __x86_64__
template <>
[[gnu::target("avx2")]] inline void look_up<32>(void* to, const void* table, const void* indices) {
  _mm256_storeu_ps(static_cast<float*>(to),
                   _mm256_permutevar8x32_ps(_mm256_loadu_ps(static_cast<const float*>(table)),
                                            _mm256_loadu_si256(static_cast<const __m256i*>(indices))));
}

template <>
[[gnu::target("avx512f")]] inline void look_up<64>(void* to, const void* table, const void* indices) {
  _mm512_storeu_ps(to,
                   _mm512_maskz_permutexvar_ps(0xffff, _mm512_loadu_si512(indices), _mm512_loadu_ps(table)));
}

/// The same for the upper half of each word, from 32 halves. The lower half becomes zero.
[[gnu::target("avx512bw")]] inline void look_up_halves(void* to, const void* table, const void* indices) {
  _mm512_storeu_si512(
      to, _mm512_maskz_permutexvar_epi16(0xaaaaaaaa, _mm512_loadu_si512(indices), _mm512_loadu_si512(table)));
}
#else
[[maybe_unused]] void look_up_halves(void* to, const void* table, const void* indices);
#endif

/// The value of each pattern of four bits, as a float and, twice over, as a bf16.
template <ElementType Element>
constexpr auto kNibbles = [] {
  std::pair<std::array<float, 16>, std::array<uint16_t, 32>> tables{};
  for (int i = 0; i < 16; ++i) {
    tables.first[i] = static_cast<float>(is_signed(Element) && i >= 8 ? i - 16 : i);
    tables.second[i] = tables.second[i + 16] = std::bit_cast<Word>(tables.first[i]) >> 16;
  }
  return tables;
}();

template <ElementType Element, int Bytes>
struct Format {
  static constexpr int kLanes = Bytes / sizeof(float);
  static constexpr int kBits = bit_width(Element);
  static constexpr int kCount = elements_per_word(Element);
  using Floats = typename VectorOf<float, Bytes>::Type;
  using Words = typename VectorOf<Word, Bytes>::Type;
  using Integers = typename VectorOf<int32_t, Bytes>::Type;

  /// The f16 in the lower half of each word.
  [[gnu::always_inline]] static Floats from_halves(const Words& words) {
    if constexpr (Bytes >= 32) {
      const auto halves = __builtin_convertvector(words, typename VectorOf<uint16_t, Bytes / 2>::Type);
      return __builtin_convertvector(typename VectorOf<_Float16, Bytes / 2>::Type(halves), Floats);
    } else {
      const auto size = Integers(words & 0x7fff);
      const auto tiny = Integers(__builtin_convertvector(size, Floats) * 0x1p-24F);
      const Integers large = size >= 0x7c00 ? size << 13 | 0x7f800000 : (size << 13) + (112 << 23);
      return Floats(Words(size < 0x400 ? tiny : large) | (words & 0x8000) << 16);
    }
  }

  /// The element at this position of each word.
  [[gnu::always_inline]] static Floats element(const Words& words, int position) {
    if constexpr (Element == ElementType::BF16) {
      return Floats(position == 0 ? words << 16 : words & 0xffff0000);
    } else if constexpr (Element == ElementType::F8E4M3FN) {
      const Words top = words << (24 - position * 8);
      const auto size = Integers(top >> 24 & 0x7f);
      const auto tiny = Integers(__builtin_convertvector(size, Floats) * 0x1p-9F);
      const Integers large = size == 0x7f ? 0x7fc00000 : (size << 20) + (120 << 23);
      return Floats(Words(size < 8 ? tiny : large) | (top & 0x80000000));
    } else if constexpr (Element == ElementType::F8E5M2) {
      return from_halves(words >> (position * 8) << 8);
    } else if constexpr (Element == ElementType::F16) {
      return from_halves(words >> (position * 16));
    } else if constexpr (kBits == 4 && kLanes == 16) {
      // One shift serves both halves of a word.
      const Words indices = words >> (position % 4 * kBits);
      Floats values;
      position < 4 ? look_up<Bytes>(&values, &kNibbles<Element>.first, &indices)
                   : look_up_halves(&values, &kNibbles<Element>.second, &indices);
      return values;
    } else {
      const Words top = words << (32 - (position + 1) * kBits);
      return __builtin_convertvector(
          is_signed(Element) ? Integers(top) >> (32 - kBits) : Integers(top >> (32 - kBits)), Floats);
    }
  }

  [[gnu::always_inline]] static Floats rounded(const Floats& x, ElementType rounding) {
    if (rounding == ElementType::F32) return x;
    const auto bits = Words(x);
    if (rounding == ElementType::BF16) {
      // NOLINTNEXTLINE(misc-redundant-expression): vectors have no other test for NaN
      return x == x ? Floats((bits + 0x7fff + (bits >> 16 & 1)) & 0xffff0000) : x;
    }
    // A sum with this power of two has the last place of f16.
    const auto size = Floats(bits & 0x7fffffff);
    const Floats magic = (size < 0x1p-14F ? 0x1p-14F : Floats(bits & 0x7f800000)) * 0x1p13F;
    Floats sum = size + magic;
    __asm__("" : "+m"(sum));
    const auto nearest = Words(size >= 65520 ? __builtin_inff() : sum - magic);
    return Floats(nearest | (bits & 0x80000000));
  }

  /// x * scale + offset.
  [[gnu::always_inline]] static Floats offset_by(const Floats& x, const Floats& scale, const Floats& offset,
                                                 const WeightFormat& format) {
    if (format.offsets == WeightFormat::Offsets::Fused) return rounded(x * scale + offset, format.rounding);
    // The compiler must neither share this product with that one, nor contract it.
    Floats product = x;
    __asm__("" : "+m"(product));
    product = rounded(product * scale, format.product_rounding);
    __asm__("" : "+m"(product));
    return rounded(product + offset, format.rounding);
  }
};

template <ElementType Element, typename Target>
struct Widen {
  using F = Format<Element, Target::kVectorBytes>;
  using Floats = typename VectorOf<float, Target::kVectorBytes>::Type;
  using Words = typename VectorOf<Word, Target::kVectorBytes>::Type;
  static constexpr int kWidth = kPanelVectors<Target> * F::kLanes;

  [[gnu::always_inline]] static void run(const Widening* pointer) {
    const Widening panel = *pointer;
    const WeightFormat format = *panel.format;
    if (F::kBits > 8 || format.group == 0) return each(panel, [](Floats&, int64_t, int) FERRULE_INLINED {});
    const auto at = [](const float* values, int64_t group, int column) FERRULE_INLINED {
      return *reinterpret_cast<const Floats*>(values + group * kWidth + column);
    };
    if (is_integer(Element) && format.offsets != WeightFormat::Offsets::None) {
      return each(panel, [&](Floats& x, int64_t group, int column) FERRULE_INLINED {
        if (format.has_zero_points) x -= at(panel.zero_points, group, column);
        x = F::offset_by(x, at(panel.scales, group, column), at(panel.offsets, group, column), format);
      });
    }
    each(panel, [&](Floats& x, int64_t group, int column) FERRULE_INLINED {
      if (format.has_zero_points) x -= at(panel.zero_points, group, column);
      x = F::rounded(x * at(panel.scales, group, column), format.rounding);
    });
  }

  [[gnu::always_inline]] static void each(const Widening& panel, const auto& finish) {
    const int64_t size = panel.format->group > 0 ? panel.format->group : INT64_MAX;
    int64_t group = panel.first_term / size;
    int64_t left = size - panel.first_term % size;
    for (int64_t term = 0; term < panel.terms; term += F::kCount) {
      Words words[kPanelVectors<Target>];
#pragma GCC unroll 4
      for (int j = 0; j < kPanelVectors<Target>; ++j)
        words[j] = *reinterpret_cast<const Words*>(panel.words + term / F::kCount * kWidth + j * F::kLanes);
#pragma GCC unroll 8
      for (int i = 0; i < F::kCount; ++i) {
        if (term + i == panel.terms) return;
#pragma GCC unroll 4
        for (int j = 0; j < kPanelVectors<Target>; ++j) {
          Floats x = F::element(words[j], i);
          finish(x, group, j * F::kLanes);
          *reinterpret_cast<Floats*>(panel.floats + (term + i) * kWidth + j * F::kLanes) = x;
        }
        if (--left > 0) continue;
        left = size;
        ++group;
      }
    }
  }
};

template <ElementType Element, int Bytes>
struct WidenRows {
  using F = Format<Element, Bytes>;
  using Halves = typename VectorOf<uint16_t, Bytes / 2>::Type;

  [[gnu::always_inline]] static void run(const uint16_t* from, int64_t stride, float* to, int64_t rows,
                                         int64_t length) {
    for (int64_t row = 0; row < rows; ++row, from += stride, to += length) {
      int64_t i = 0;
      for (; i + F::kLanes <= length; i += F::kLanes)
        *reinterpret_cast<typename F::Floats*>(to + i) = widened(*reinterpret_cast<const Halves*>(from + i));
      if (i == length) continue;
      Halves rest{};
      std::memcpy(&rest, from + i, (length - i) * sizeof(uint16_t));
      const auto floats = widened(rest);
      std::memcpy(to + i, &floats, (length - i) * sizeof(float));
    }
  }

  [[gnu::always_inline]] static typename F::Floats widened(const Halves& halves) {
    return F::element(__builtin_convertvector(halves, typename F::Words), 0);
  }
};

enum class Scaling : uint8_t {
  None,
  /// A scale multiplies the sum of a word's products, which rounds no worse.
  OfSums,
  OfElements,
  WithOffsets
};

/// Vectors run along the sum, for some rows of a and some columns of b at once.
template <ElementType Element, int Bytes, int Rows, Scaling How>
struct Stream {
  using F = Format<Element, Bytes>;
  using Floats = typename VectorOf<float, Bytes>::Type;
  using Words = typename VectorOf<Word, Bytes>::Type;
  static constexpr int kLanes = F::kLanes;
  static constexpr int kColumns = Rows == 1 ? 4 : 2;
  /// So many columns take turns in a step, as Zen 3 does not look far beyond the chain of a word's eight
  /// sums. Its other cases lack the registers or gain nothing. Scaling each element needs this to be 1.
  static constexpr int kTogether =
      Bytes == 32 && F::kBits == 4 && Rows == 1 && How <= Scaling::OfSums ? kColumns : 1;

  struct Columns {
    const Word* words[kColumns];
    /// Among the scales.
    int64_t first_group[kColumns];
    Floats sums[Rows][kColumns];
    const std::byte* ahead;
  };

  [[gnu::always_inline]] static void run(const Streaming* pointer) {
    const Streaming& product = *pointer;
    const int64_t words = product.b.terms / F::kCount;
    const int64_t groups = How == Scaling::None ? 0 : product.b.terms / product.format->group;
    const FirstLanes<Word, Bytes> last(words % kLanes);
    const auto* const start = reinterpret_cast<const Word*>(product.b.column(0));
    const int64_t stride = product.b.strides.column / F::kCount;
    for (int64_t first = 0; first < product.b.columns; first += kColumns) {
      Columns columns;
      columns.ahead =
          reinterpret_cast<const std::byte*>(start + (first + kColumns) * stride) + kPrefetchBytes;
#pragma GCC unroll 4
      for (int j = 0; j < kColumns; ++j) {
        const int64_t column = std::min(first + j, product.b.columns - 1);
        columns.words[j] = start + column * stride;
        columns.first_group[j] = column * groups;
        for (int i = 0; i < Rows; ++i) columns.sums[i][j] = Floats{};
      }
      int64_t word = 0;
      for (; word + kLanes <= words; word += kLanes)
        step(product, columns, word, groups, AllLanes<Word, Bytes>());
      if (word < words) step(product, columns, word, groups, last);
      for (int i = 0; i < Rows && i < product.rows; ++i) {
        alignas(Bytes) float totals[kColumns + kLanes];
        add_lanes<kColumns, kLanes>(columns.sums[i], totals, std::make_index_sequence<kLanes>());
#pragma GCC unroll 4
        for (int j = 0; j < kColumns; ++j) {
          if (first + j < product.b.columns) product.c[i][first + j] = totals[j];
        }
      }
    }
  }

  [[gnu::always_inline]] static void step(const Streaming& product, Columns& columns, int64_t word,
                                          int64_t groups, const auto& lanes) {
    const float* a = product.a + word * F::kCount;
    const int64_t group = How == Scaling::None ? 0 : product.groups[word];
    const FirstLanes<float, Bytes> present(std::min<int64_t>(groups - group, kLanes));
    const auto of_words = [&](const float* values, int j) FERRULE_INLINED {
      const Words indices = *reinterpret_cast<const Words*>(product.groups + word) - static_cast<Word>(group);
      Floats table;
      present.load(&table, values + columns.first_group[j] + group);
      if (j == 0)
        __builtin_prefetch(values + columns.first_group[0] + group * kColumns + kPrefetchBytes / 12, 0, 0);
      Floats spread;
      look_up<Bytes>(&spread, &table, &indices);
      return spread;
    };
#pragma GCC unroll 4
    for (int first = 0; first < kColumns; first += kTogether) {
      Words words[kTogether];
#pragma GCC unroll 4
      for (int j = 0; j < kTogether; ++j) {
        lanes.load(&words[j], columns.words[first + j] + word);
        __builtin_prefetch(columns.ahead, 0, 0);
        columns.ahead += Bytes;
      }
      const Floats scales = How >= Scaling::OfElements ? of_words(product.scales, first) : Floats{};
      const Floats zeros =
          How >= Scaling::OfElements && product.zero_points ? of_words(product.zero_points, first) : Floats{};
      const Floats offsets = How == Scaling::WithOffsets ? of_words(product.offsets, first) : Floats{};
      Floats sums[Rows][kTogether];
#pragma GCC unroll 8
      for (int position = 0; position < F::kCount; ++position) {
#pragma GCC unroll 4
        for (int j = 0; j < kTogether; ++j) {
          Floats b = F::element(words[j], position);
          if constexpr (How == Scaling::OfElements)
            b = F::rounded((b - zeros) * scales, product.format->rounding);
          if constexpr (How == Scaling::WithOffsets)
            b = F::offset_by(b - zeros, scales, offsets, *product.format);
#pragma GCC unroll 4
          for (int i = 0; i < Rows; ++i) {
            const Floats term =
                b * *reinterpret_cast<const Floats*>(a + i * product.a_stride + position * kLanes);
            sums[i][j] = position == 0 ? term : sums[i][j] + term;
          }
        }
      }
#pragma GCC unroll 4
      for (int j = 0; j < kTogether; ++j) {
        const Floats factors = How == Scaling::OfSums ? of_words(product.scales, first + j) : Floats{};
#pragma GCC unroll 4
        for (int i = 0; i < Rows; ++i)
          columns.sums[i][first + j] += How == Scaling::OfSums ? sums[i][j] * factors : sums[i][j];
      }
    }
  }
};

template <ElementType Element, typename Target, int Rows>
void stream_rows(const Streaming* product) {
  constexpr int kBytes = Target::kVectorBytes;
  if constexpr (is_integer(Element)) {
    if (product->offsets)
      return Target::template entry<Stream<Element, kBytes, Rows, Scaling::WithOffsets>>(product);
  }
  if constexpr (bit_width(Element) <= 8) {
    if (product->scales && (product->zero_points || product->format->rounding != ElementType::F32))
      return Target::template entry<Stream<Element, kBytes, Rows, Scaling::OfElements>>(product);
    if (product->scales)
      return Target::template entry<Stream<Element, kBytes, Rows, Scaling::OfSums>>(product);
  }
  Target::template entry<Stream<Element, kBytes, Rows, Scaling::None>>(product);
}

template <ElementType Element, typename Target>
constexpr WideningKernels kKernels{
    &Target::template entry<Widen<Element, Target>>, [](const Streaming* product) {
      (product->rows == 1 ? stream_rows<Element, Target, 1>
                          : stream_rows<Element, Target, kRowsInRegisters>)(product);
    }};

}  // namespace

void widen_rows(ElementType element, const uint16_t* from, int64_t stride, float* to, int64_t rows,
                int64_t length, Isa isa) {
  with_isa(isa, [&]<typename Target>(Target) {
    if (element == ElementType::F16)
      return Target::template entry<WidenRows<ElementType::F16, Target::kVectorBytes>>(from, stride, to, rows,
                                                                                       length);
    Target::template entry<WidenRows<ElementType::BF16, Target::kVectorBytes>>(from, stride, to, rows,
                                                                               length);
  });
}

const WideningKernels& widening_kernels(ElementType element, Isa isa) {
  return *with_isa(isa, [&]<typename Target>(Target) {
    using enum ElementType;
    switch (element) {
      case BF16: return &kKernels<BF16, Target>;
      case F16: return &kKernels<F16, Target>;
      case F8E4M3FN: return &kKernels<F8E4M3FN, Target>;
      case F8E5M2: return &kKernels<F8E5M2, Target>;
      case I8: return &kKernels<I8, Target>;
      case U8: return &kKernels<U8, Target>;
      case I4: return &kKernels<I4, Target>;
      default: return &kKernels<U4, Target>;
    }
  });
}

}  // namespace ferrule::runtime::cpu
