#pragma once

#include <array>

#include "base/calls/spec.h"

namespace ferrule {

/// The names of two composite ops, which are custom calls on the processor: (query [batch, heads, queries,
/// depth], key [batch, key heads, keys, depth], value [batch, key heads, keys, width], scale, the i32 number
/// of keys, mask [batch, heads, queries, keys]?) -> (softmax(query * key * scale + mask) * value, the
/// logarithm of the softmax's sum), in f32. A mask of bools stands for 0 and -inf. Where it leaves a query no
/// key, both results are zero. A causal query sees only the keys up to its own position. The key and the
/// value may both be bf16 or f16, and the softmax may then be rounded to that.
inline constexpr std::string_view kAttention = "ferrule.attention";
inline constexpr std::string_view kCausalAttention = "ferrule.causal_attention";
inline constexpr size_t kKeyCountOperand = 4;
/// With this setting, the score of a key that a mask of bools closes is replaced with it, and a query whose
/// scores are all -inf gets NaN. Such a mask may be followed by a bias of its shape, which is added before it
/// applies.
inline constexpr Key<double> kMaskedScore{"masked_score"};
/// With this setting, `tanh(query * key * setting)` takes the place of `query * key`.
inline constexpr Key<double> kTanhScale{"tanh_scale"};

constexpr bool is_attention(std::string_view name) { return name == kAttention || name == kCausalAttention; }

/// The same, on strided parts of its arrays. The key and the value may both be bf16 or f16. kCallBounds are
/// by `rows`.
struct AttentionSpec {
  static constexpr std::string_view kTarget = "ferrule.attend";

  /// The arrays, which but for the output are at these positions among the operands.
  enum Array : uint8_t { Query, Key, Value, Output, Mask = 5, Bias };

  Attributes config() const;
  /// Those of the array's strides.
  Dims sizes(Array array) const;

  /// [batch, key head, query head within its group, query].
  Dims rows;
  int64_t keys = 0;
  int64_t depth = 0;
  int64_t width = 0;
  bool is_causal = false;
  /// By `rows`, where the key and the value have keys for queries. Along the last axis the stride is 1, which
  /// is not listed. A mask or bias that is absent has no strides. The second result is dense.
  std::array<StridedOperand, Bias + 1> arrays;
};

/// Takes a spec without sizes. Throws InvalidArgument unless all parts lie inside their buffers.
AttentionSpec read_attention(const CallSpec& spec);

}  // namespace ferrule
