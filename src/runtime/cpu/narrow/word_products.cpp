#include "runtime/cpu/narrow/word_products.h"

#include <algorithm>

#include "runtime/cpu/lanes.h"

namespace ferrule::runtime::cpu {
namespace {

/// `add` takes the addresses of a vector of sums and of one of b. `entry` is as in isa.h.
template <Dots Kind, typename Target>
struct Instruction;

template <>
struct Instruction<Dots::Shorts, Portable> : Portable {
  using Words = VectorOf<Word, kVectorBytes>::Type;
  using Integers = VectorOf<int32_t, kVectorBytes>::Type;

  static void add(void* sums, Word a, const void* b) {
    const Words pairs = *static_cast<const Words*>(b);
    *static_cast<Words*>(sums) +=
        Words(Integers(pairs << 16) >> 16) * static_cast<Word>(static_cast<int16_t>(a)) +
        Words(Integers(pairs) >> 16) * static_cast<Word>(static_cast<int32_t>(a) >> 16);
  }
};

#ifdef __x86_64__

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are types
#define FERRULE_INSTRUCTION(kind, Target, features, Vector, formula)                      \
  template <>                                                                             \
  struct Instruction<Dots::kind, Target> : Target {                                       \
    [[gnu::target(features)]] static void add(void* sums, Word word, const void* words) { \
      const Vector sum = *static_cast<const Vector##_u*>(sums);                           \
      const Vector b = *static_cast<const Vector##_u*>(words);                            \
      const auto a = Vector(VectorOf<Word, kVectorBytes>::Type{} + word);                 \
      *static_cast<Vector##_u*>(sums) = formula;                                          \
    }                                                                                     \
    template <typename Kernel, typename... Arguments>                                     \
    [[gnu::target(features), gnu::flatten]] static void entry(Arguments... arguments) {   \
      Kernel::run(arguments...);                                                          \
    }                                                                                     \
  }
// NOLINTEND(bugprone-macro-parentheses)

FERRULE_INSTRUCTION(Shorts, Avx2, "avx2", __m256i, _mm256_add_epi32(sum, _mm256_madd_epi16(a, b)));
FERRULE_INSTRUCTION(Bytes, Avx2, "avx2,avxvnni", __m256i, _mm256_dpbusd_avx_epi32(sum, a, b));
FERRULE_INSTRUCTION(Shorts, Avx512, "avx512bw", __m512i, _mm512_add_epi32(sum, _mm512_madd_epi16(a, b)));
FERRULE_INSTRUCTION(Bytes, Avx512, "avx512bw,avx512vnni", __m512i, _mm512_dpbusd_epi32(sum, a, b));
FERRULE_INSTRUCTION(Halves, Avx512, "avx512bw,avx512bf16", __m512i,
                    __m512i(_mm512_dpbf16_ps(__m512(sum), __m512bh(a), __m512bh(b))));

#endif

/// Keeps a block of c in registers, as `Multiply` in gemm_kernels.cpp does.
template <Dots Kind, typename Target, int Height>
struct Block {
  static constexpr int kBytes = Target::kVectorBytes;
  static constexpr int kLanes = kBytes / sizeof(Word);
  static constexpr int kVectors = kPanelVectors<Target>;
  using Words = typename VectorOf<Word, kBytes>::Type;
  using Sums = typename VectorOf<std::conditional_t<Kind == Dots::Halves, float, Word>, kBytes>::Type;

  [[gnu::always_inline]] static void run(const WordProduct* product, int64_t first, int64_t height) {
    Words sums[Height][kVectors];
    const Word* a[Height];
#pragma GCC unroll 8
    for (int i = 0; i < Height; ++i) {
      const int64_t row = first + std::min<int64_t>(i, height - 1);
      a[i] = product->a + row * product->a_stride;
#pragma GCC unroll 8
      for (int j = 0; j < kVectors; ++j) {
        sums[i][j] =
            product->column_terms ? reinterpret_cast<const Words*>(product->column_terms)[j] : Words{};
        __builtin_prefetch(product->c + product->c_rows[row] + j * kLanes, 1, 2);
      }
    }
    const auto* b = reinterpret_cast<const Words*>(product->b);
    for (int64_t word = 0, depth = product->depth; word < depth; ++word, b += kVectors) {
      Words factors[kVectors];
#pragma GCC unroll 8
      for (int j = 0; j < kVectors; ++j) {
        factors[j] = b[j];
        if (j * kBytes % kCacheLine == 0) __builtin_prefetch(b + 8 * kVectors + j);
      }
#pragma GCC unroll 8
      for (int i = 0; i < Height; ++i) {
#pragma GCC unroll 8
        for (int j = 0; j < kVectors; ++j)
          Instruction<Kind, Target>::add(&sums[i][j], a[i][word], &factors[j]);
      }
    }
#pragma GCC unroll 8
    for (int j = 0; j < kVectors; ++j) {
      const int64_t count = product->columns - j * kLanes;
      if (count >= kLanes) {
        store(*product, sums, first, height, j, AllLanes<Word, kBytes>());
      } else if (count > 0) {
        store(*product, sums, first, height, j, FirstLanes<Word, kBytes>(count));
      }
    }
  }

  [[gnu::always_inline]] static void store(const WordProduct& product, const Words (&sums)[Height][kVectors],
                                           int64_t first, int64_t height, int j, const auto& lanes) {
#pragma GCC unroll 8
    for (int i = 0; i < Height; ++i) {
      if (i == height) break;
      Word* const c = product.c + product.c_rows[first + i] + j * kLanes;
      auto sum = Sums(sums[i][j]);
      if (product.accumulates) {
        Sums before;
        lanes.load(&before, c);
        sum += before;
      }
      lanes.store(c, &sum);
    }
  }
};

template <Dots Kind, typename Target>
void multiply(const WordProduct& product) {
  using Set = Instruction<Kind, Target>;
  for (int64_t row = 0; row < product.rows; row += kBlockRows) {
    const int64_t height = std::min<int64_t>(kBlockRows, product.rows - row);
    if (height <= 2) {
      Set::template entry<Block<Kind, Target, 2>>(&product, row, height);
    } else {
      Set::template entry<Block<Kind, Target, kBlockRows>>(&product, row, height);
    }
  }
}

}  // namespace

WordKernel word_kernel(Dots dots, [[maybe_unused]] Isa isa) {
  using enum Dots;
#ifdef __x86_64__
  if (isa == Isa::Avx512) {
    if (dots == Bytes) return __builtin_cpu_supports("avx512vnni") ? multiply<Bytes, Avx512> : nullptr;
    if (dots == Halves) return __builtin_cpu_supports("avx512bf16") ? multiply<Halves, Avx512> : nullptr;
    return multiply<Shorts, Avx512>;
  }
  if (isa == Isa::Avx2 && dots == Shorts) return multiply<Shorts, Avx2>;
  if (isa == Isa::Avx2 && dots == Bytes && __builtin_cpu_supports("avxvnni")) return multiply<Bytes, Avx2>;
#endif
  return dots == Shorts ? multiply<Shorts, Portable> : nullptr;
}

}  // namespace ferrule::runtime::cpu
