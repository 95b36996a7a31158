// Runs segments on the plugin that FERRULE_PJRT_LIBRARY names.
#include <atomic>
#include <thread>

#include "aten/sketch.h"
#include "model/compiled_segments.h"
#include "model/segment_data.h"

namespace ferrule::model {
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

class Segments : public testing::Test {
 protected:
  void build(const std::vector<aten::Type>& parameters, const Sketch::Body& body,
             SegmentOptions options = {}) {
    options.warn = [this](const std::string& message) { warnings_.push_back(message); };
    auto partitioned = aten::partition_program(Sketch::program(parameters, body, 1), {.min_block_size = 1});
    segments_.emplace(std::make_shared<const aten::Partitioned>(std::move(partitioned)), Client(), options);
  }

  /// x * n + the weight, which is [10].
  void build_affine(const SegmentOptions& options = {}) {
    build(
        {kTensor, kInt},
        [](Sketch& s, const Values& p) {
          return Values{s.call("aten::add.Tensor", {s.call("aten::mul.Scalar", p), s.weight(0)})};
        },
        options);
    segments_->set_weight(0, vector_of({10}));
  }

  /// The one result, or nothing where the host must run the segment.
  std::optional<Dims> run(const std::vector<Datum>& arguments) {
    const auto results = segments_->run(0, arguments);
    return results ? std::optional(elements_of(results->at(0))) : std::nullopt;
  }
  std::optional<Dims> affine(const Dims& x, int64_t n) { return run({{vector_of(x)}, {n}}); }

  partition::Report::Segment entry(size_t position = 0) const {
    return segments_->report().segments.at(position);
  }

  std::optional<CompiledSegments> segments_;
  std::vector<std::string> warnings_;
};

TEST_F(Segments, SpecialiseOnShapesButNotOnPlainNumbers) {
  build_affine();
  EXPECT_EQ(affine({1, 2}, 3), Dims({13, 16}));
  EXPECT_EQ(affine({1, 2}, int64_t{1} << 53), Dims({(int64_t{1} << 53) + 10, (int64_t{1} << 54) + 10}));
  EXPECT_EQ(entry().variants, 1);
  EXPECT_EQ(affine({1, 2, 3}, 2), Dims({12, 14, 16}));
  EXPECT_EQ(affine({}, 2), Dims());
  EXPECT_EQ(entry().variants, 3);
  EXPECT_EQ(entry().compiled_calls, 4);
}

TEST_F(Segments, SpecialiseOnNumbersThatDecideShapes) {
  build({kTensor, kInt}, [](Sketch& s, const Values& p) {
    return Values{
        s.call("aten::neg", {s.call("aten::slice.Tensor", {p[0], s.integer(0), s.integer(0), p[1]})})};
  });
  for (int64_t end : {1, 2, 1}) EXPECT_EQ(affine({4, 4, 4}, end), Dims(end, -4));
  EXPECT_EQ(entry().variants, 2);
}

TEST_F(Segments, LeaveTheHostWhatAFullCacheCannotHold) {
  build_affine({.most_variants = 2});
  for (size_t size : {1, 2, 3, 1}) EXPECT_EQ(affine(Dims(size, 1), 1).has_value(), size != 3);
  EXPECT_EQ(entry().host_calls, 1);
  EXPECT_PRED_FORMAT2(IsSubstring, "more than 2", entry().failures.at(0));
}

TEST_F(Segments, DropTheLeastRecentlyUsedVariantWhereThereIsNoHost) {
  build_affine({.has_host = false, .most_variants = 2});
  for (size_t size : {1, 2, 1, 3, 1}) EXPECT_EQ(affine(Dims(size, 1), 1), Dims(size, 11));
  EXPECT_EQ(entry().variants, 3);
  EXPECT_EQ(affine({1, 1}, 1), Dims(2, 11));
  EXPECT_EQ(entry().variants, 4);
}

TEST_F(Segments, FollowTheirWeights) {
  build_affine();
  EXPECT_EQ(affine({1, 2}, 1), Dims({11, 12}));
  segments_->set_weight(0, vector_of({20}));
  EXPECT_EQ(affine({1, 2}, 1), Dims({21, 22}));
  EXPECT_EQ(entry().variants, 1);
  segments_->set_weight(0, vector_of({30, 40}));
  EXPECT_EQ(affine({1, 2}, 1), Dims({31, 42}));
}

TEST_F(Segments, WarnOnceOfFailingToCompile) {
  build_affine();
  segments_->set_weight(0, vector_of({1, 2}));
  for (size_t size : {3, 3, 4}) EXPECT_EQ(affine(Dims(size, 1), 1), std::nullopt);
  ASSERT_EQ(warnings_.size(), 1);
  EXPECT_PRED_FORMAT2(IsSubstring, "aten::add.Tensor at test.py:3", warnings_[0]);
  EXPECT_EQ(segments_->report().fallback_ops(), 2);
  EXPECT_EQ(affine({1, 1}, 1), Dims({2, 3}));
}

TEST_F(Segments, HandBackACallWhoseDataIsWrong) {
  const Sketch::Body lookup = [](Sketch& s, const Values& p) {
    return Values{s.call("aten::index_select", {p[0], s.integer(0), p[1]})};
  };
  const auto look_up = [&](int64_t index) { return run({{vector_of({5, 6})}, {vector_of({index})}}); };
  build({kTensor, kTensor}, lookup);
  EXPECT_EQ(look_up(2), std::nullopt);
  EXPECT_EQ(look_up(1), Dims({6}));
  EXPECT_TRUE(warnings_.empty());
  build({kTensor, kTensor}, lookup, {.has_host = false});
  EXPECT_PRED_FORMAT2(IsSubstring, "aten::index_select at test.py:2",
                      aten::error_of(Code::InvalidArgument, [&] { look_up(2); }));
}

TEST_F(Segments, LetTheHostRaiseWithoutAWarning) {
  const Sketch::Body guarded = [](Sketch& s, const Values& p) {
    s.guard(s.call("aten::lt.int", {s.call("aten::dim", p), s.integer(1)}), "no scalars");
    return Values{s.call("aten::neg", p)};
  };
  const Datum scalar{Strided{Tensor(Type{ElementType::I64}), {}}};
  build({kTensor}, guarded);
  EXPECT_EQ(run({{vector_of({1})}}), Dims({-1}));
  EXPECT_EQ(run({scalar}), std::nullopt);
  EXPECT_TRUE(warnings_.empty());
  build({kTensor}, guarded, {.has_host = false});
  EXPECT_PRED_FORMAT2(IsSubstring, "no scalars",
                      aten::error_of(Code::InvalidArgument, [&] { run({scalar}); }));
}

TEST_F(Segments, ReportTheBytesThatCallsPassed) {
  build({kTensor},
        [](Sketch& s, const Values& p) { return Values{s.call("test::double", {s.call("aten::sum", p)})}; });
  EXPECT_EQ(entry().inputs[0].bytes, -1);
  run({{vector_of({1, 2, 3})}});
  EXPECT_EQ(entry().inputs[0].bytes, 24);
  EXPECT_EQ(entry(1).inputs[0].bytes, 8);
}

TEST_F(Segments, SpecialiseFromTypesAlone) {
  build_affine();
  const Type huge{ElementType::I64, {int64_t{1} << 40}};
  const std::vector<Datum> arguments{{Strided{without_data(huge), {0}}}, {int64_t{2}}};
  const CompiledSegments::Specialisation specialisation = segments_->specialise(0, arguments);
  EXPECT_PRED_FORMAT2(IsSubstring, "tensor<1099511627776xi64>", specialisation.stablehlo);
  EXPECT_EQ(std::get<Strided>(specialisation.results.at(0).value).memory.type(), huge);
  EXPECT_EQ(entry().variants, 0);
}

TEST_F(Segments, ServeManyThreads) {
  for (size_t most_variants : {3, 2}) {
    build_affine({.has_host = false, .most_variants = most_variants});
    std::atomic<int> wrong = 0;
    {
      std::vector<std::jthread> threads;
      for (int64_t thread = 0; thread < 4; ++thread) {
        threads.emplace_back([&, thread] {
          for (size_t call = 0; call < 12; ++call)
            wrong += affine(Dims(1 + call % 3, 1), thread) != Dims(1 + call % 3, 10 + thread);
        });
      }
    }
    EXPECT_EQ(wrong, 0);
    EXPECT_TRUE(most_variants == 2 || entry().variants == 3);
  }
}

}  // namespace
}  // namespace ferrule::model
