#include "base/calls/matmul.h"

#include <algorithm>

namespace ferrule {
namespace {

constexpr Key<Dims> kSizes{"sizes"};
constexpr Key<int64_t> kOffsets[] = {Key<int64_t>("a_offset"), Key<int64_t>("b_offset"),
                                     Key<int64_t>("c_offset")};
constexpr Key<Dims> kStrides[] = {Key<Dims>("a_strides"), Key<Dims>("b_strides"), Key<Dims>("c_strides")};

/// Whether the strides visit each of `count` elements once.
bool covers(const Dims& sizes, const Dims& strides, int64_t count) {
  Dims axes = sequence(0, sizes.size());
  std::ranges::sort(axes, {}, [&](int64_t axis) { return strides[axis]; });
  int64_t covered = 1;
  for (const int64_t axis : axes) {
    if (sizes[axis] > 1 && strides[axis] != covered) return false;
    covered *= sizes[axis];
  }
  return covered == count;
}

constexpr Key<std::string> kElement{"element"};
/// Only with offsets. It is f64 where they are fused.
constexpr Key<std::string> kProductRounding{"product_rounding"};
constexpr Key<std::string> kRounding{"rounding"};
constexpr Key<int64_t> kGroup{"group"};

MatmulSpec read_product(const Attributes& config, const Type& a, const Type& b, const Type& c) {
  const Dims& sizes = config[kSizes];
  require(sizes.size() >= 3 && std::ranges::min(sizes) > 0 && product(sizes) > 0,
          "expected three or more positive sizes, found ", sizes);
  MatmulSpec matmul{
      a.element, {sizes.begin(), sizes.end() - 3}, sizes.end()[-3], sizes.end()[-2], sizes.back()};
  for (size_t i = 0; i < matmul.operands.size(); ++i)
    matmul.operands[i] = {config.has(kOffsets[i]) ? config[kOffsets[i]] : 0, config[kStrides[i]]};
  require_inside(matmul.operands[0], join(matmul.batch, {matmul.m, matmul.k}), "a", a);
  require_inside(matmul.operands[1], join(matmul.batch, {matmul.k, matmul.n}), "b", b);
  require_inside(matmul.operands[2], join(matmul.batch, {matmul.m, matmul.n}), "c", c);
  require(covers(join(matmul.batch, {matmul.m, matmul.n}), matmul.operands[2].strides, c.size()),
          "the strides ", matmul.operands[2].strides, " do not cover the result, which is ", c);
  return matmul;
}

ElementType read_element(const Attributes& config, Key<std::string> key,
                         std::initializer_list<ElementType> allowed) {
  const std::optional<ElementType> element = find_element_type(config[key]);
  require(element && std::ranges::count(allowed, *element) > 0, "a product cannot take '", config[key], '\'');
  return *element;
}

}  // namespace

Attributes MatmulSpec::config() const {
  Attributes config{{kSizes, join(batch, {m, n, k})}};
  for (size_t i = 0; i < operands.size(); ++i) {
    if (operands[i].offset != 0) config.set(kOffsets[i], operands[i].offset);
    config.set(kStrides[i], operands[i].strides);
  }
  return config;
}

MatmulSpec read_matmul(const CallSpec& spec) {
  require_counts(spec, 2, 1);
  const ElementType element = spec.results[0].element;
  require(spec.operands[0].element == element && spec.operands[1].element == element,
          "expected one element type throughout, found ", spec.operands, " and ", spec.results);
  return read_product(spec.config, spec.operands[0], spec.operands[1], spec.results[0]);
}

Attributes NarrowMatmulSpec::config() const {
  Attributes config = product.config();
  config.set(kElement, std::string(to_string(format.element)));
  config.set(kRounding, std::string(to_string(format.rounding)));
  config.set(kGroup, format.group);
  if (format.offsets != WeightFormat::Offsets::None) {
    const bool is_fused = format.offsets == WeightFormat::Offsets::Fused;
    config.set(kProductRounding,
               std::string(to_string(is_fused ? ElementType::F64 : format.product_rounding)));
  }
  return config;
}

NarrowMatmulSpec read_narrow_matmul(const CallSpec& spec) {
  using enum ElementType;
  const bool has_offsets = spec.config.has(kProductRounding);
  WeightFormat format{read_element(spec.config, kElement, {BF16, F16, F8E4M3FN, F8E5M2, I8, U8, I4, U4}),
                      spec.config[kGroup], std::ssize(spec.operands) == 4 + has_offsets,
                      read_element(spec.config, kRounding, {F32, BF16, F16})};
  if (has_offsets) {
    const ElementType given = read_element(spec.config, kProductRounding, {F64, F32, BF16, F16});
    format.offsets = given == F64 ? WeightFormat::Offsets::Fused : WeightFormat::Offsets::Added;
    format.product_rounding = given == F64 ? F32 : given;
  }
  require(format.group != 0 || (!has_offsets && !format.has_zero_points), "there are no scales");
  require_counts(spec, format.group == 0 ? 2 : 3 + format.has_zero_points + has_offsets, 1);
  const ElementType a = spec.operands[0].element;
  const ElementType c = spec.results[0].element;
  Type b = spec.operands[1];
  if (bit_width(format.element) == 4 && b.element == U8) b = {format.element, {b.size(), 2}};
  const bool multiplies_bytes =
      (a == I8 || a == U8) && (b.element == I8 || b.element == U8) && format.group == 0;
  require(b.element == format.element && (bit_width(spec.operands[1].element) >= 8) &&
              (multiplies_bytes ? c == I32 : c == F32 && (a == F32 || (a == BF16 && b.element == BF16))),
          "the types ", spec.operands, " and ", spec.results, " do not suit a product with ", format.element);
  const MatmulSpec product = read_product(spec.config, spec.operands[0], b, spec.results[0]);
  require(product.operands[2].strides.back() == 1, "the rows of the result are not contiguous");
  for (size_t i = 2; i < spec.operands.size(); ++i) {
    require((is_integer(format.element) || (i == 2 && bit_width(format.element) == 8)) && format.group > 0 &&
                product.k % format.group == 0 &&
                spec.operands[i] == Type{F32, {product.n, product.k / format.group}},
            "the scales, zero points or offsets, ", spec.operands[i], ", do not suit groups of ",
            format.group);
  }
  return {product, format};
}

}  // namespace ferrule
