// Lowers single ops, runs their calls on the runtime, and compares with the reference evaluator.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <map>
#include <random>

#include "base/float_format.h"
#include "eval/evaluate.h"
#include "ir/text.h"
#include "ir/verify.h"
#include "passes/library/lower_to_library.h"
#include "passes/rewrite.h"
#include "runtime/library_call.h"

namespace ferrule::passes {
namespace {

using namespace ir;
using enum ElementType;
using eval::Tensors;

Tensors run_call(const Op& op, Tensors tensors, const Types& types) {
  CallSpec spec{op.attributes[attr::target], {}, types};
  if (op.attributes.has(attr::config)) spec.config = op.attributes[attr::config];
  for (const Tensor& tensor : tensors) spec.operands.push_back(tensor.type());
  for (const Type& type : types) std::memset(tensors.emplace_back(type).data(), 0x7f, type.bytes());
  std::vector<void*> buffers;
  for (Tensor& tensor : tensors) buffers.push_back(tensor.data());
  runtime::make_library_call(spec)->run(buffers.data());
  return {tensors.end() - types.size(), tensors.end()};
}

Tensors run(const Region& region, const Tensors& arguments) {
  Tensors values(region.value_count());
  const auto read = [&](const Values& ids) {
    Tensors tensors;
    for (const Value id : ids) tensors.push_back(values[id]);
    return tensors;
  };
  for (size_t i = 0; i < arguments.size(); ++i) values[region.parameters()[i]] = arguments[i];
  for (const Op& op : region.ops()) {
    const Tensors results = op.opcode == Opcode::CustomCall
                                ? run_call(op, read(op.operands), region.types(op.results))
                                : eval::evaluate(op, read(op.operands), region.types(op.results));
    for (size_t i = 0; i < results.size(); ++i) values[op.results[i]] = results[i];
  }
  return read(region.results());
}

/// The real and imaginary parts of floats or complex numbers.
Tensor parts_of(const Tensor& tensor) {
  const ElementType part = part_type(tensor.type().element);
  return tensor.viewed_as({part, {tensor.type().bytes() / byte_width(part)}});
}

class Library : public testing::Test {
 protected:
  int64_t between(int64_t low, int64_t high) {
    return low + static_cast<int64_t>(random_() % (high - low + 1));
  }
  template <typename T>
  T one_of(std::initializer_list<T> choices) {
    return choices.begin()[random_() % choices.size()];
  }
  Dims shuffled(int64_t rank) {
    Dims axes = sequence(0, rank);
    std::ranges::shuffle(axes, random_);
    return axes;
  }

  /// Whole numbers from -4 to 4, which add up exactly, times `scale`.
  Tensor numbers(const Type& type, double scale = 1) {
    Tensor parts = parts_of(Tensor(type));
    for (int64_t i = 0; i < parts.type().size(); ++i)
      parts.set_bits(i, encode(parts.type().element, scale * between(-4, 4)));
    return parts.viewed_as(type);
  }

  /// Any bits, NaNs and both zeros among them, with many ties.
  Tensor patterns(const Type& type) {
    const int bits = bit_width(type.element);
    const uint64_t all = ~uint64_t{0} >> (64 - bits);
    Tensor tensor(type);
    for (int64_t i = 0; i < type.size(); ++i) {
      tensor.set_bits(
          i, one_of<uint64_t>({0, all, all >> 1, ~(all >> 1), random_(), random_(), random_() % 64}) & all);
    }
    return tensor;
  }

  Value input(Tensor tensor) {
    return region_.add_parameter(arguments_.emplace_back(std::move(tensor)).type());
  }

  /// Lowers what has been built, checks it, starts afresh, and returns the lowered region as text.
  std::string check(const Values& results, double tolerance = 0) {
    region_.set_results(results);
    verify(region_);
    const Region lowered = lower_to_library(region_, {});
    verify(lowered);
    const Tensors expected = eval::evaluate(region_, arguments_);
    const Tensors found = run(lowered, arguments_);
    for (size_t i = 0; i < found.size(); ++i) {
      EXPECT_TRUE(found[i] == expected[i] || (tolerance > 0 && error(found[i], expected[i]) <= tolerance))
          << "result " << i << " of\n"
          << print(region_) << print(lowered);
    }
    region_ = {};
    arguments_.clear();
    return print(lowered);
  }

  /// Relative to the largest element.
  static double error(const Tensor& found, const Tensor& expected) {
    const Tensor a = parts_of(found);
    const Tensor b = parts_of(expected);
    double largest = 1e-30;
    double worst = 0;
    for (int64_t i = 0; i < a.type().size(); ++i) {
      const double x = decode(a.type().element, a.bits(i));
      const double y = decode(a.type().element, b.bits(i));
      if (std::isnan(x) != std::isnan(y)) return INFINITY;
      largest = std::fmax(largest, std::abs(y));
      worst = std::fmax(worst, std::abs(x - y));
    }
    return worst / largest;
  }

  /// Matrices with a heavy, real diagonal.
  Value dominant(const Type& type) {
    const Value noise = input(numbers(type, 0.25 / type.dims.back()));
    const Type indices = type.with_element(I32);
    const Value diagonal =
        b_.compare("EQ", b_.iota(indices, type.rank() - 1), b_.iota(indices, type.rank() - 2));
    return b_.select(diagonal, b_.full(type, 3), noise);
  }

  Values sort(const Values& operands, int64_t axis, const Builder::Body& less) {
    Types parameters;
    for (const Value operand : operands)
      parameters.insert(parameters.end(), 2, b_.type(operand).with_dims({}));
    return b_.append(
        {Opcode::Sort, operands, {}, {{attr::dimension, axis}}, {b_.make_region(parameters, less)}},
        region_.types(operands));
  }

  std::mt19937_64 random_{3};
  Region region_;
  Builder b_{region_};
  Tensors arguments_;
};

/// The least error that can be asked for: it lets the sign of a zero differ.
constexpr double kExact = 1e-30;

bool has(const std::string& text, std::string_view word) { return text.find(word) != std::string::npos; }

Dims inverse(const Dims& permutation) {
  Dims result(permutation.size());
  for (size_t i = 0; i < permutation.size(); ++i) result[permutation[i]] = i;
  return result;
}

TEST_F(Library, DotsOfAnyLayout) {
  for (int round = 0; round < 150; ++round) {
    const auto axes = [&] { return one_of<Dims>({{between(17, 24)}, {3, 6}, {1, 18}, {9, 1, 2}}); };
    const Dims batch = one_of<Dims>({{}, {2}, {1, 3}, {2, 2}});
    const Dims summed = axes();
    const ElementType element = one_of({F32, F32, F64, C64, C128, BF16});
    Values operands;
    std::vector<Dims> places;
    for (int side = 0; side < 2; ++side) {
      const Dims free = round % 10 == side ? Dims{2, 64} : axes();
      const Dims dims = join(join(batch, summed), free);
      const Dims order = between(0, 1) ? shuffled(dims.size()) : sequence(0, dims.size());
      const Dims shape = pick(dims, order);
      const Dims stored = shuffled(dims.size());
      const int64_t axis = between(0, dims.size() - 1);
      Dims longer = shape;
      longer[axis] += 2;
      const Dims kept = other_axes(dims.size(), {axis});
      Value value = 0;
      switch (between(0, 4)) {
        case 0: value = input(numbers({element, shape})); break;
        case 1: value = b_.transpose(input(numbers({element, pick(shape, stored)})), inverse(stored)); break;
        case 2: value = b_.slice_axis(input(numbers({element, longer})), axis, 1, shape[axis]); break;
        case 3: value = b_.broadcast(input(numbers({element, pick(shape, kept)})), shape, kept); break;
        default: value = b_.reshape(b_.transpose(input(numbers({element, dims})), stored), shape);
      }
      operands.push_back(value);
      places.push_back(pick(inverse(order), sequence(0, batch.size())));
      places.push_back(pick(inverse(order), sequence(batch.size(), batch.size() + summed.size())));
    }
    Value result = b_.dot(operands[0], operands[1], places[0], places[2], places[1], places[3]);
    for (int64_t count = between(0, 2); count > 0; --count) {
      result = b_.reshape(result, join({1}, b_.type(result).dims));
      result = b_.transpose(result, shuffled(b_.type(result).rank()));
    }
    const auto lowered = check({result}, kExact);
    EXPECT_TRUE(has(lowered, "ferrule.matmul") || (element == BF16 && has(lowered, "ferrule.narrow_matmul")));
  }
}

TEST_F(Library, ProductsOfBytesAreExact) {
  for (const auto& [element, terms] : {std::pair{I8, 1024}, {U8, 256}, {U8, 3000}, {I4, 40}}) {
    const Values operands{input(patterns({element, {9, terms}})), input(patterns({element, {terms, 13}}))};
    const Attributes axes{{attr::lhs_batch, Dims{}},
                          {attr::rhs_batch, Dims{}},
                          {attr::lhs_contracting, Dims{1}},
                          {attr::rhs_contracting, Dims{0}}};
    const Values results{b_.add(Opcode::Dot, operands, {I32, {9, 13}}, axes),
                         b_.add(Opcode::Dot, operands, {I16, {9, 13}}, axes)};
    EXPECT_TRUE(has(check(results), "ferrule.narrow_matmul"));
  }
}

TEST_F(Library, CutsLongSumsIntoSlices) {
  const Value lhs = input(numbers({F32, {5000, 2, 9}}));
  const Value product = b_.dot(lhs, input(numbers({F32, {2, 10, 5000}})), {1}, {0}, {0}, {2});
  EXPECT_TRUE(has(check({b_.transpose(product, {2, 0, 1})}, kExact), "reduce"));
}

TEST_F(Library, AttentionNeedsNoCopy) {
  const Value qkv = b_.reshape(input(numbers({F32, {2, 20, 128}})), {2, 20, 8, 16});
  const Value scores =
      b_.dot(b_.slice_axis(qkv, 2, 0, 4), b_.slice_axis(qkv, 2, 4, 4), {0, 2}, {0, 2}, {3}, {3});
  region_.set_results({b_.transpose(scores, {0, 3, 1, 2})});
  const Region lowered = lower_to_library(region_, {});
  const Op* call = lowered.producer(lowered.results()[0], Opcode::CustomCall);
  ASSERT_NE(call, nullptr);
  EXPECT_EQ(call->operands, Values(2, lowered.parameters()[0]));
  check(region_.results(), kExact);
}

TEST_F(Library, LeavesWhatLoopsDoBetter) {
  const auto lowers = [&](const Type& lhs, const Type& rhs, const Options& options = {}) {
    region_.set_results({b_.dot(region_.add_parameter(lhs), region_.add_parameter(rhs), {}, {}, {1}, {0})});
    return has(print(lower_to_library(std::exchange(region_, {}), options)), "custom_call");
  };
  Options off;
  off.disable(Optimisation::Libraries);
  EXPECT_TRUE(lowers({F32, {64, 64}}, {F32, {64, 64}}));
  EXPECT_FALSE(lowers({F32, {64, 64}}, {F32, {64, 64}}, off));
  EXPECT_FALSE(lowers({I32, {64, 64}}, {I32, {64, 64}}));
  EXPECT_FALSE(lowers({F32, {16, 16}}, {F32, {16, 16}}));
  EXPECT_FALSE(lowers({F32, {1, 300}}, {F32, {300, 300}}));
  EXPECT_FALSE(lowers({F32, {900, 900}}, {F32, {900, 1}}));
  EXPECT_TRUE(lowers({F32, {1, 900}}, {F32, {900, 900}}));
}

TEST_F(Library, ConvolutionsAndTheirGradients) {
  std::map<std::string, int> kinds;
  for (int round = 0; round < 120; ++round) {
    const int64_t rank = between(1, 3);
    const int64_t groups = round % 8 == 2 ? 1 : one_of({1, 1, 2, 8});
    const bool batch_groups = round % 4 == 0;
    const bool wide_kernel = round % 4 == 1;
    Dims lhs{3 * (batch_groups ? groups : 1), groups == 8 ? one_of({1, 1, 3}) : 6};
    Dims rhs{groups == 8 ? 8 * between(1, 2) : one_of({2, 12}), lhs[1]};
    Dims result{3, rhs[0]};
    if (!batch_groups) lhs[1] *= groups;
    Dims settings[5];
    auto& [strides, low, high, lhs_dilation, rhs_dilation] = settings;
    for (int64_t axis = 0; axis < rank; ++axis) {
      lhs.push_back(between(0, 3) + Dims{60, 10, 4}[rank - 1]);
      rhs.push_back(wide_kernel ? (lhs.back() - 1) * (round % 8 == 1 ? 2 : 1) : between(1, 3));
      strides.push_back(round % 4 == 2 ? 1 : one_of({1, 1, 2, 3}));
      low.push_back(between(-1, 4));
      high.push_back(between(-1, 4));
      lhs_dilation.push_back(round % 4 == 2   ? between(1, 3)
                             : round % 8 == 1 ? 2
                                              : one_of({1, 1, 1, 1, 1, 2}));
      rhs_dilation.push_back(wide_kernel || round % 8 == 2 ? 1 : between(1, 2));
      const int64_t room = (lhs.back() - 1) * lhs_dilation[axis] + low[axis] + high[axis] -
                           (rhs.back() - 1) * rhs_dilation[axis];
      result.push_back(room < 0 ? 0 : room / strides[axis] + 1);
    }
    const Dims layouts[] = {shuffled(rank + 2), shuffled(rank + 2), shuffled(rank + 2)};
    const ElementType element = one_of({F32, F32, F64, F16});
    const Values operands{input(numbers({element, pick(lhs, inverse(layouts[0]))})),
                          input(numbers({element, pick(rhs, inverse(layouts[1]))}))};
    const std::string text =
        check({b_.add(Opcode::Convolution, operands, {element, pick(result, inverse(layouts[2]))},
                      {{attr::input_layout, layouts[0]},
                       {attr::kernel_layout, layouts[1]},
                       {attr::output_layout, layouts[2]},
                       {attr::window_strides, strides},
                       {attr::low, low},
                       {attr::high, high},
                       {attr::lhs_dilation, lhs_dilation},
                       {attr::rhs_dilation, rhs_dilation},
                       {attr::feature_group_count, batch_groups ? 1 : groups},
                       {attr::batch_group_count, batch_groups ? groups : 1}})},
              kExact);
    for (const char* kind : {"FORWARD", "BACKWARD_DATA", "BACKWARD_WEIGHTS"}) kinds[kind] += has(text, kind);
  }
  for (const auto& [kind, count] : kinds) EXPECT_GE(count, 5) << kind;
}

TEST_F(Library, SortsByOneKeyOfAnyType) {
  for (const ElementType element : {Bool, I4, I8, U16, I32, U32, I64, U64, F8E5M2, BF16, F16, F32, F64}) {
    for (const Dims& dims : {Dims{3, 5}, {70, 2}, {2, 1}, {0, 4}}) {
      const int64_t axis = dims[0] == 70 ? 0 : 1;
      // Conversion may merge the NaNs of the narrowest floats, so those are left out.
      const auto keys = [&] {
        return input(element == F8E5M2 ? numbers({element, dims}) : patterns({element, dims}));
      };
      const char* direction = one_of({"LT", "GT"});
      const int first = between(0, 1);
      const auto less = [&](Builder& b, const Values& p) {
        return Values{b.compare(direction, p[first], p[1 - first], is_float(element))};
      };
      EXPECT_FALSE(has(check(sort({keys()}, axis, less)), "while"));
      check(sort({keys(), b_.iota({I32, dims}, axis), b_.iota({I32, dims}, 1 - axis)}, axis, less));
    }
  }
}

TEST_F(Library, SortsLexicographicallyByComputedKeys) {
  const Dims dims{2, 90};
  const Values operands{input(numbers({C64, dims})), input(patterns({I64, dims})),
                        input(patterns({F32, dims}))};
  const std::string text = check(sort(operands, 1, [](Builder& b, const Values& p) {
    const Value x = b.apply(Opcode::Abs, {b.apply(Opcode::Real, {p[0]})});
    const Value y = b.apply(Opcode::Abs, {b.apply(Opcode::Real, {p[1]})});
    const Value rest =
        b.select(b.compare("EQ", p[2], p[3]), b.compare("LT", p[4], p[5], true), b.compare("GT", p[2], p[3]));
    return Values{
        b.apply(Opcode::Or, {b.compare("LT", x, y), b.apply(Opcode::And, {b.compare("EQ", x, y), rest})})};
  }));
  EXPECT_TRUE(has(text, "ferrule.argsort"));
}

TEST_F(Library, SortsStablyByAnyComparator) {
  for (const int64_t length : {2, 3, 8, 37}) {
    const Values operands{input(numbers({F32, {length, 2}})), input(patterns({I8, {length, 2}}))};
    const std::string text = check(sort(operands, 0, [](Builder& b, const Values& p) {
      return Values{b.compare("LT", b.apply(Opcode::Subtract, {p[0], p[1]}), b.full({F32, {}}, 0))};
    }));
    EXPECT_TRUE(has(text, "while"));
  }
}

TEST_F(Library, TopK) {
  for (const ElementType element : {I8, I64, F16, F32, F64}) {
    for (const auto& [length, k] : {std::pair{5, 5}, {9, 0}, {40, 3}, {301, 1}, {500, 17}}) {
      const Value values = input(patterns({element, {2, length}}));
      check(b_.append({Opcode::TopK, {values}}, {{element, {2, k}}, {I32, {2, k}}}));
    }
  }
}

TEST_F(Library, FftsOfAnyLength) {
  const std::vector<Dims> shapes{{1},  {2},   {3},   {8},    {30},    {77},      {13},
                                 {97}, {128}, {202}, {6, 5}, {17, 4}, {3, 4, 10}};
  for (const Dims& lengths : shapes) {
    for (const std::string kind : {"FFT", "IFFT", "RFFT", "IRFFT"}) {
      const ElementType complex = one_of({C64, C128});
      const bool real = kind.ends_with("RFFT");
      Type from{real ? part_type(complex) : complex, join({one_of({1, 3, 19})}, lengths)};
      Type to = from.with_element(complex);
      if (real) to.dims.back() = lengths.back() / 2 + 1;
      if (kind[0] == 'I') std::swap(from, to);
      check({b_.add(Opcode::Fft, {input(numbers(from))}, to, {{attr::kind, kind}, {attr::lengths, lengths}})},
            complex == C64 ? 2e-6 : 1e-13);
    }
  }
}

TEST_F(Library, Cholesky) {
  for (const int64_t lower : {0, 1}) {
    for (const Type& type : {Type{F32, {3, 9, 9}}, Type{C128, {2, 20, 20}}, Type{C64, {390, 390}}}) {
      const double tolerance = type.element == C128 ? 1e-14 : 1e-5;
      EXPECT_TRUE(has(
          check({b_.add(Opcode::Cholesky, {dominant(type)}, type, {{attr::lower, lower != 0}})}, tolerance),
          "potrf"));
      check({b_.add(Opcode::Cholesky, {b_.apply(Opcode::Negate, {dominant(type)})}, type,
                    {{attr::lower, lower != 0}})},
            tolerance);
    }
  }
}

TEST_F(Library, TriangularSolves) {
  for (const char* transpose : {"NO_TRANSPOSE", "TRANSPOSE", "ADJOINT"}) {
    for (int64_t flags = 0; flags < 8; ++flags) {
      for (const int64_t count : {1, 5, 140}) {
        const ElementType element = one_of({F32, C64, C128});
        const Type type{element, flags & 1 ? Dims{2, 11, count} : Dims{2, count, 11}};
        const Values operands{dominant({element, {2, 11, 11}}), input(numbers(type))};
        const Attributes attributes{{attr::left_side, (flags & 1) != 0},
                                    {attr::lower, (flags & 2) != 0},
                                    {attr::unit_diagonal, (flags & 4) != 0},
                                    {attr::transpose_a, transpose}};
        EXPECT_TRUE(has(check({b_.add(Opcode::TriangularSolve, operands, type, attributes)}, 1e-5), "trsm"));
      }
    }
  }
}

TEST_F(Library, QrAndItsReflectorsGiveBackTheMatrix) {
  const Type type{F64, {2, 5, 5}};
  const Values factors = b_.custom_call("Qr", {input(numbers(type))}, {type, {F64, {2, 5}}});
  const Value q = b_.custom_call("ProductOfElementaryHouseholderReflectors", factors, {type})[0];
  const Value upper = b_.compare("LE", b_.iota(type, 1), b_.iota(type, 2));
  region_.set_results({b_.dot(q, b_.select(upper, factors[0], b_.full(type, 0)), {0}, {0}, {2}, {1})});
  EXPECT_LT(error(run(lower_to_library(region_, {}), arguments_)[0], arguments_[0]), 1e-14);
}

TEST_F(Library, RefusesMalformedCustomCalls) {
  for (const char* target : {"Qr", "ProductOfElementaryHouseholderReflectors", "ApproxTopK"}) {
    region_.set_results(b_.custom_call(target, {region_.add_parameter({F32, {3}})}, {{F32, {3}}}));
    EXPECT_THROW(lower_to_library(std::exchange(region_, {}), {}), Error) << target;
  }
}

}  // namespace
}  // namespace ferrule::passes
