// Runs the segments of PyTorch programs on the plugin that FERRULE_PJRT_LIBRARY names.
#include "aten/sketch.h"
#include "engine/segment_data.h"
#include "engine/torch/compiled_segments.h"

namespace ferrule::engine {
namespace {

using aten::Datum;
using aten::kInt;
using aten::kTensor;
using aten::Sketch;
using aten::Strided;
using aten::Values;
using testing::IsSubstring;

Strided vector_of(const Dims& elements) {
  return {Tensor({ElementType::I64, {std::ssize(elements)}}, elements.data()), {0}};
}

Dims elements_of(const Datum& datum) {
  const auto elements = std::get<Strided>(datum.value).memory.elements<int64_t>();
  return {elements.begin(), elements.end()};
}

class SegmentsTest : public testing::Test {
 protected:
  void build(const std::vector<aten::Type>& parameters, const Sketch::Body& body,
             SegmentOptions options = {}) {
    options.warn = [this](const std::string& message) { warnings_.push_back(message); };
    segments_.emplace(aten::partition_program(Sketch::program(parameters, body, 1), {.min_block_size = 1}),
                      std::move(options));
  }

  /// x * n + the weight.
  void build_affine(SegmentOptions options = {.own_weights = {vector_of({10})}}) {
    build(
        {kTensor, kInt},
        [](Sketch& s, const Values& p) {
          return Values{s.call("aten::add.Tensor", {s.call("aten::mul.Scalar", p), s.weight(0)})};
        },
        std::move(options));
  }

  /// The one result, or nothing where the host has run the segment.
  std::optional<Dims> run(const std::vector<Datum>& arguments) {
    try {
      return elements_of(segments_->run(0, arguments).at(0));
    } catch (const Refusal& refusal) {
      segments_->note_host_run(0, refusal.what());
      return std::nullopt;
    }
  }
  std::optional<Dims> affine(const Dims& x, int64_t n) { return run({{vector_of(x)}, {n}}); }

  partition::Report::Segment entry(size_t position = 0) const {
    return segments_->report().segments.at(position);
  }

  std::optional<CompiledSegments> segments_;
  std::vector<std::string> warnings_;
};

TEST_F(SegmentsTest, SpecialiseOnShapesButNotOnPlainNumbers) {
  build_affine();
  EXPECT_EQ(affine({1, 2}, 3), Dims({13, 16}));
  EXPECT_EQ(affine({1, 2}, int64_t{1} << 53), Dims({(int64_t{1} << 53) + 10, (int64_t{1} << 54) + 10}));
  EXPECT_EQ(entry().variants, 1);
  EXPECT_EQ(affine({1, 2, 3}, 2), Dims({12, 14, 16}));
  EXPECT_EQ(affine({}, 2), Dims());
  EXPECT_EQ(entry().variants, 3);
  EXPECT_EQ(entry().compiled_calls, 4);
}

TEST_F(SegmentsTest, SpecialiseOnNumbersThatDecideShapes) {
  build({kTensor, kInt}, [](Sketch& s, const Values& p) {
    return Values{
        s.call("aten::neg", {s.call("aten::slice.Tensor", {p[0], s.integer(0), s.integer(0), p[1]})})};
  });
  for (int64_t end : {1, 2, 1}) EXPECT_EQ(affine({4, 4, 4}, end), Dims(end, -4));
  EXPECT_EQ(entry().variants, 2);
}

TEST_F(SegmentsTest, TakeLiveWeightsInEveryCall) {
  build_affine({});
  Strided weight = vector_of({10});
  const auto call = [&] { return run({{vector_of({1, 2})}, {int64_t{1}}, {weight}}); };
  EXPECT_EQ(call(), Dims({11, 12}));
  weight.memory.set_bits(0, 20);
  EXPECT_EQ(call(), Dims({21, 22}));
  EXPECT_EQ(entry().variants, 1);
  weight = vector_of({30, 40});
  EXPECT_EQ(call(), Dims({31, 42}));
}

TEST_F(SegmentsTest, RefuseAHostRunWhereFullCompilationIsRequired) {
  build_affine({.own_weights = {vector_of({1, 2})}, .requires_full_compilation = true});
  EXPECT_PRED_FORMAT2(IsSubstring, "aten::add.Tensor at test.py:3",
                      aten::error_of(Code::FailedPrecondition, [&] { affine({1, 1, 1}, 1); }));
  EXPECT_TRUE(warnings_.empty());
}

TEST_F(SegmentsTest, WarnOnceOfFailingToCompile) {
  build_affine({.own_weights = {vector_of({1, 2})}});
  for (size_t size : {3, 3, 4}) EXPECT_EQ(affine(Dims(size, 1), 1), std::nullopt);
  ASSERT_EQ(warnings_.size(), 1);
  EXPECT_PRED_FORMAT2(IsSubstring, "aten::add.Tensor at test.py:3", warnings_[0]);
  EXPECT_EQ(segments_->report().fallback_ops(), 2);
  EXPECT_EQ(affine({1, 1}, 1), Dims({2, 3}));
}

TEST_F(SegmentsTest, HandBackACallWhoseDataIsWrong) {
  const Sketch::Body lookup = [](Sketch& s, const Values& p) {
    return Values{s.call("aten::index_select", {p[0], s.integer(0), p[1]})};
  };
  const auto look_up = [&](int64_t index) {
    return elements_of(segments_->run(0, Datum::List{{vector_of({5, 6})}, {vector_of({index})}}).at(0));
  };
  build({kTensor, kTensor}, lookup);
  EXPECT_EQ(look_up(1), Dims({6}));
  EXPECT_PRED_FORMAT2(IsSubstring, "aten::index_select at test.py:2",
                      aten::error_of(Code::InvalidArgument, [&] { look_up(2); }));
}

TEST_F(SegmentsTest, RefuseArgumentsForWhichTheModelRaises) {
  const Sketch::Body guarded = [](Sketch& s, const Values& p) {
    s.guard(s.call("aten::lt.int", {s.call("aten::dim", p), s.integer(1)}), "no scalars");
    return Values{s.call("aten::neg", p)};
  };
  const Datum scalar{Strided{Tensor(Type{ElementType::I64}), {}}};
  build({kTensor}, guarded);
  EXPECT_EQ(run({{vector_of({1})}}), Dims({-1}));
  EXPECT_PRED_FORMAT2(IsSubstring, "no scalars",
                      aten::error_of(Code::InvalidArgument, [&] { segments_->run(0, {&scalar, 1}); }));
}

TEST_F(SegmentsTest, ReportTheBytesThatCallsPassed) {
  build({kTensor},
        [](Sketch& s, const Values& p) { return Values{s.call("test::double", {s.call("aten::sum", p)})}; });
  EXPECT_EQ(entry().inputs[0].bytes, -1);
  run({{vector_of({1, 2, 3})}});
  EXPECT_EQ(entry().inputs[0].bytes, 24);
  EXPECT_EQ(entry(1).inputs[0].bytes, 8);
}

TEST_F(SegmentsTest, SpecialiseFromTypesAlone) {
  build_affine();
  const Type huge{ElementType::I64, {int64_t{1} << 40}};
  const std::vector<Datum> arguments{{Strided{without_data(huge), {0}}}, {int64_t{2}}};
  const Specialisation specialisation = segments_->specialise(0, arguments, /*compiles=*/false);
  EXPECT_PRED_FORMAT2(IsSubstring, "tensor<1099511627776xi64>", specialisation.stablehlo);
  EXPECT_EQ(specialisation.result_types.at(0), huge);
  EXPECT_EQ(entry().variants, 0);
}

}  // namespace
}  // namespace ferrule::engine
