// Attention, as two products around a softmax, and the fused layers of torch.nn that hold it.
#include <cmath>

#include "aten/convert/functions.h"
#include "base/calls/attention.h"

namespace ferrule::aten::converters {
namespace {

/// Multiplies the matrices in the last two axes, summing over one of them in each; the rest broadcast.
Array batched_dot(Array a, int a_summed, Array b, int b_summed) {
  require(a.rank() >= 2 && b.rank() >= 2, "expected at least two dimensions");
  const auto batch_of = [](Array x) { return pick(x.dims(), sequence(0, x.rank() - 2)); };
  const Dims batch = broadcast_dims(batch_of(a), batch_of(b));
  const auto stretch = [&](Array x) { return expand(x, join(batch, {x.size(-2), x.size(-1)})); };
  const int64_t rank = std::ssize(batch);
  return dot(stretch(a), stretch(b), {rank + a_summed}, {rank + b_summed}, sequence(0, rank),
             sequence(0, rank));
}

constexpr int kRow = 0;
constexpr int kColumn = 1;

/// Repeats each head of a key or value for its group of query heads.
Array for_heads(Array x, int64_t heads) {
  if (x.size(-3) == heads) return x;
  require(x.size(-3) > 0 && heads % x.size(-3) == 0, "the heads of the key do not divide those of the query");
  const Array single = unsqueeze(x, x.rank() - 2);
  Dims wide = single.dims();
  wide[x.rank() - 2] = heads / x.size(-3);
  Dims dims = x.dims();
  dims[x.rank() - 3] = heads;
  return reshape(expand(single, wide), dims);
}

/// PyTorch's fused kernels round the factors of each product to the type of their operands.
Array rounded_to(Array x, ElementType element) { return cast(cast(x, element), x.element()); }

/// The operands of scaled dot-product attention. All but the key and the value are in their compute type.
struct Attention {
  Array query;
  Array key;
  Array value;
  Array scale;
  /// It may be absent.
  Array mask;
  bool is_causal = false;
  bool groups_heads = false;

  static Attention of(const Call& c, bool groups_heads) {
    require(c["dropout_p"].real() == 0, "it draws random numbers");
    require(is_float(c.type()) && c["key"].element() == c.type() && c["value"].element() == c.type(),
            "expected floats of one type");
    const Array query = widen(c.tensor("query"));
    require(query.size(-1) > 0, "the query has no features");
    const double scale = c["scale"].real_or(1 / std::sqrt(static_cast<double>(query.size(-1))));
    Array mask = c["attn_mask"].optional_tensor();
    if (mask) {
      require(!c["is_causal"].flag() && mask.rank() >= 2,
              "it has both a mask and is_causal, or a mask that is no matrix");
      require(mask.element() == Bool || mask.element() == F32 || mask.element() == c.type(),
              "the mask has another type than the query");
      if (mask.element() != Bool) mask = cast(mask, query.element());
    }
    return {query, c["key"].tensor(),     c["value"].tensor(), c.scope.full(query.element(), {}, scale),
            mask,  c["is_causal"].flag(), groups_heads};
  }

  Array for_query(Array x) const { return widen(groups_heads ? for_heads(x, query.size(-3)) : x); }

  Array scores() const {
    ArrayScope& scope = query.scope();
    const Array raw = batched_dot(query, kColumn, for_query(key), kColumn) * scale;
    if (mask) {
      const Array bias =
          mask.element() == Bool ? where(mask, scope.full(raw.element(), {}, 0), -kInfinity) : mask;
      return raw + expand(bias, raw.dims());
    }
    const Dims dims{raw.size(-2), raw.size(-1)};
    return is_causal ? where(scope.iota(I32, dims, 1) <= scope.iota(I32, dims, 0), raw, -kInfinity) : raw;
  }

  /// The output, and the logarithm of each row's sum.
  Arrays decomposed(bool is_fused = false) const {
    const Array all = scores();
    const int64_t last = all.rank() - 1;
    const Array peak = reduce(Opcode::Maximum, all, {last}, true);
    const Array total = where(eq(peak, -kInfinity), 0, peak + log(sum(exp(all - peak), {last}, true)));
    const Array weights = safe_softmax(all, last);
    return {batched_dot(is_fused ? rounded_to(weights, value.element()) : weights, kColumn, for_query(value),
                        kRow),
            squeeze(total, last)};
  }

  /// The same, as one op where base/calls/attention.h has one.
  Arrays results() const {
    const auto suits = [&](Array x) {
      return x.rank() == 4 && x.count() > 0 && x.size(0) == query.size(0) && x.size(1) == key.size(1) &&
             x.size(2) == key.size(2);
    };
    if (query.element() != F32 || query.rank() != 4 || query.count() == 0 || key.rank() != 4 || !suits(key) ||
        !suits(value) || key.size(2) > INT32_MAX || (!groups_heads && key.size(1) != query.size(1)))
      return decomposed();
    Arrays operands{query, key, value, scale, query.scope().integer(I32, key.size(2))};
    if (mask) operands.push_back(expand(mask, {query.size(0), query.size(1), query.size(2), key.size(2)}));
    return composite(is_causal ? kCausalAttention : kAttention, operands, [&](const Arrays& own) {
      return Attention{own[0], own[1], own[2], own[3], mask ? own.back() : Array(), is_causal, true}
          .decomposed(true);
    });
  }
};

/// Whether PyTorch would use its fused kernel, whose result is laid out like the query.
bool is_fused(const Call& c) {
  const Array query = c.tensor("query");
  for (const char* name : {"query", "key", "value"}) {
    const Array x = c.tensor(name);
    if (x.rank() != 4 || x.strides()[3] != 1 || x.size(0) != query.size(0) || x.size(3) != query.size(-1) ||
        (x.size(1) != query.size(1) && !c["enable_gqa"].flag())) {
      return false;
    }
  }
  return c["attn_mask"].is_none() || c.tensor("attn_mask").rank() == 2 || c.tensor("attn_mask").rank() == 4;
}

Item scaled_dot_product(const Call& c) {
  require(c["dropout_p"].real() == 0, "it draws random numbers");
  const Array result = cast(Attention::of(c, c["enable_gqa"].flag()).results()[0], c["query"].element());
  return is_fused(c) ? laid_out_like(result, c.self()) : result;
}

Item flash(const Call& c) {
  const Attention attention = Attention::of(c, true);
  for (const Array x : {attention.query, attention.key, attention.value})
    require(x.rank() == 4 && (x.size(3) == 1 || x.strides()[3] == 1),
            "expected four dimensions, the last of them dense");
  const Arrays results = attention.results();
  return Items{laid_out_like(cast(results[0], c.type()), c.self()), in_order(results[1], {0, 2, 1})};
}

Item flash_backward(const Call& c) {
  const Attention attention = Attention::of(c, true);
  const Array grad = widen(c.self());
  const Array weights = exp(attention.scores() - unsqueeze(c.tensor("logsumexp"), 3));
  const Array expected = sum(grad * widen(c.tensor("out")), {3}, true);
  const Array of_scores = rounded_to(
      weights * (batched_dot(grad, kColumn, attention.for_query(attention.value), kColumn) - expected),
      c.type());
  const auto finish = [&](Array x, Array source) {
    if (x.size(1) != source.size(1))
      x = sum(reshape(x, {x.size(0), source.size(1), x.size(1) / source.size(1), x.size(2), x.size(3)}), {2});
    return in_order(cast(x, c.type()), {0, 2, 1, 3});
  };
  return Items{
      finish(batched_dot(of_scores, kColumn, attention.for_query(attention.key), kRow) * attention.scale,
             c.tensor("query")),
      finish(batched_dot(of_scores, kRow, attention.query, kRow) * attention.scale, c.tensor("key")),
      finish(batched_dot(rounded_to(weights, c.type()), kRow, grad, kRow), c.tensor("value"))};
}

/// The result, and the weights of each head.
std::pair<Array, Array> multi_head(const Call& c, const Arrays& inputs, int64_t heads) {
  const int64_t width = c["embed_dim"].integer();
  const Array weight = c.tensor("qkv_weight");
  const Array bias = c.tensor("qkv_bias");
  require(heads > 0 && width > 0 && width % heads == 0 && weight.dims() == Dims{3 * width, width} &&
              bias.dims() == Dims{3 * width},
          "the weights do not suit the width and the heads");
  const Dims dims = inputs[0].dims();
  const bool is_self = inputs[0].value() == inputs[1].value() && inputs[1].value() == inputs[2].value();
  const Array together = is_self ? linear(inputs[0], weight, bias) : Array();
  Arrays parts;
  for (int64_t i = 0; i < 3; ++i) {
    require(dims.size() == 3 && inputs[i].dims() == dims, "expected batches of sequences of one shape");
    const Array part =
        is_self ? slice(together, 2, i * width, width)
                : linear(inputs[i], slice(weight, 0, i * width, width), slice(bias, 0, i * width, width));
    parts.push_back(move_axis(reshape(part, {dims[0], dims[1], heads, width / heads}), 2, 1));
  }
  Array scores = batched_dot(parts[0], kColumn, parts[1], kColumn) *
                 std::sqrt(static_cast<double>(heads) / static_cast<double>(width));
  if (Array mask = c["mask"].optional_tensor()) {
    constexpr int64_t kOfKeys = 1;
    require(mask.rank() == 4 ? mask.dims() == scores.dims() : mask.rank() == 2 && !c["mask_type"].is_none(),
            "the mask has an unknown form");
    if (mask.rank() == 2)
      mask = broadcast(mask, scores.dims(), {c["mask_type"].integer() == kOfKeys ? 0 : 2, 3});
    scores = where(cast(mask, Bool), -kInfinity, scores);
  }
  const Array weights = softmax(scores, 3);
  const Array mixed = reshape(move_axis(batched_dot(weights, kColumn, parts[2], kRow), 1, 2), dims);
  return {linear(mixed, c.tensor("proj_weight"), c.tensor("proj_bias")), weights};
}

Item native_multi_head(const Call& c) {
  const auto [result, weights] =
      multi_head(c, {c[0].tensor(), c[1].tensor(), c[2].tensor()}, c["num_head"].integer());
  if (!c["need_weights"].flag()) return Items{result, Item()};
  return Items{result, c["average_attn_weights"].flag() ? mean(weights, {1}) : weights};
}

Item encoder_layer(const Call& c) {
  const bool is_first = c["norm_first"].flag();
  const auto residual = [&](Array x, const char* weight, const char* bias,
                            const std::function<Array(Array)>& block) {
    const auto normalise = [&](Array y) {
      return layer_norm(y, {c["embed_dim"].integer()}, c.tensor(weight), c.tensor(bias), c["eps"].real());
    };
    return is_first ? x + block(normalise(x)) : normalise(x + block(x));
  };
  const Array attended = residual(c.self(), "norm_weight_1", "norm_bias_1", [&](Array x) {
    return multi_head(c, {x, x, x}, c["num_heads"].integer()).first;
  });
  return residual(attended, "norm_weight_2", "norm_bias_2", [&](Array x) {
    const Array hidden = linear(x, c.tensor("ffn_weight_1"), c.tensor("ffn_bias_1"));
    return linear(c["use_gelu"].flag() ? gelu(hidden) : maximum(hidden, 0), c.tensor("ffn_weight_2"),
                  c.tensor("ffn_bias_2"));
  });
}

constexpr Row kRows[] = {
    {"scaled_dot_product_attention",
     "query key value attn_mask? dropout_p=0.0 is_causal=False scale? enable_gqa=False", kHeavy,
     scaled_dot_product},
    {"_scaled_dot_product_flash_attention_for_cpu",
     "query key value dropout_p=0.0 is_causal=False attn_mask? scale?", kHeavy, flash},
    {"_scaled_dot_product_flash_attention_for_cpu_backward",
     "grad_out query key value out logsumexp dropout_p is_causal attn_mask? scale?", kHeavy, flash_backward},
    {"_native_multi_head_attention",
     "query key value embed_dim num_head qkv_weight qkv_bias proj_weight proj_bias mask? need_weights=True "
     "average_attn_weights=True mask_type?",
     kHeavy | kFloat, native_multi_head},
    {"_transformer_encoder_layer_fwd",
     "src embed_dim num_heads qkv_weight qkv_bias proj_weight proj_bias use_gelu norm_first eps "
     "norm_weight_1 norm_bias_1 norm_weight_2 norm_bias_2 ffn_weight_1 ffn_bias_1 ffn_weight_2 ffn_bias_2 "
     "mask? mask_type?",
     kHeavy | kFloat, encoder_layer},
};

}  // namespace

ConverterRows attention_rows() { return kRows; }

}  // namespace ferrule::aten::converters
