// The partitioner on a dialect of its own, which shows that it needs nothing of PyTorch's.
#include "partition/partition.h"

#include <gtest/gtest.h>

namespace ferrule::partition {
namespace {

using testing::IsSubstring;

/// An op's opcode is its name. Lower case is supported, and upper case is not.
struct Letters {
  using Opcode = std::string;
  using Type = std::string;
  using Attributes = Effects;
};
using Region = ir::BasicRegion<Letters>;
using Op = Region::Op;

class LetterPolicy final : public Policy<Letters> {
 public:
  PlacedOp assess(const Region& /*region*/, const Op& op) const override {
    return {.name = op.opcode,
            .refusal = op.opcode[0] < 'a' ? "it is <upper> case" : "",
            .effects = op.attributes,
            .is_remade = op.opcode == "const",
            .is_counted = op.opcode != "const",
            .repeats = op.opcode == "LOOP",
            .gain = 1};
  }
  Crossing assess(const Region& region, Value value) const override {
    const bool can_cross = region.type(value) == "array";
    return {.type = region.type(value), .bytes = 1536, .can_enter = can_cross, .can_leave = can_cross};
  }
  std::string name_region(const Op& /*op*/, size_t /*position*/) const override { return "body"; }
  Op call_segment(int64_t index) const override { return {cat('#', index)}; }
};

/// Value 0 is the parameter and value i the result of the ith op. The last is returned.
Region region_of(std::vector<Op> ops) {
  Region region;
  region.add_parameter("array");
  for (Op& op : ops) {
    const char* type = op.opcode == "open" ? "handle" : "array";
    region.append(std::move(op), {type});
  }
  region.set_results({region.value_count() - 1});
  return region;
}

std::string spell(const Region& region) {
  std::string text;
  for (const Op& op : region.ops()) {
    text += cat(text.empty() ? "" : " ", op.opcode);
    for (const Region& nested : op.regions) text += cat('(', spell(nested), ')');
  }
  return text;
}

std::pair<std::string, Report> split(const Region& region, const Limits& limits = {}) {
  const LetterPolicy policy;
  std::vector<Block> blocks{survey(region, "main", policy)};
  Report report = place(blocks, limits);
  return {spell(outline(region, blocks[0], policy)), std::move(report)};
}

TEST(Placement, NeverJoinsOpsAcrossAHostOpBetweenThem) {
  EXPECT_EQ(split(region_of({{"a", {0}}, {"B", {1}}, {"c", {0}}, {"d", {2, 3}}})).first, "#0(a c) B #1(d)");
}

TEST(Placement, RemakesConstantsOnBothSides) {
  EXPECT_EQ(split(region_of({{"const"}, {"a", {1}}, {"B", {1, 2}}, {"c", {1, 3}}})).first,
            "#0(const a) const B #1(const c)");
}

TEST(Placement, OrdersReadsAndWritesOfOneClassOnly) {
  const auto with_read_of = [](int memory) {
    return split(region_of({{"a", {0}, {}, {.reads = {memory}}},
                            {"W", {0}, {}, {.writes = {1}}},
                            {"b", {0}, {}, {.reads = {1}}}}))
        .first;
  };
  EXPECT_EQ(with_read_of(1), "#0(a) W #1(b)");
  EXPECT_EQ(with_read_of(2), "W #0(a b)");
}

TEST(Placement, GivesAControlOpTheEffectsOfItsBody) {
  const Region body = region_of({{"a", {0}}, {"RAISE", {0}, {}, {.is_fence = true}}});
  const auto [text, report] = split(region_of({{"b", {0}}, {"if", {0}, {}, {}, {body}}, {"c", {0}}}));
  EXPECT_EQ(text, "#0(b) if(#1(a) RAISE) #2(c)");
  EXPECT_EQ(report.segments[1].ops[0].reason, "it holds RAISE, which falls back");
}

TEST(Placement, KeepsBothEndsOfAValueThatCannotCrossOnOneSide) {
  EXPECT_EQ(split(region_of({{"open", {0}}, {"a", {1}}})).first, "#0(open a)");
  EXPECT_EQ(split(region_of({{"open", {0}}, {"a", {0}}, {"B", {2}}, {"c", {1, 3}}})).first, "open #0(a) B c");
}

TEST(Placement, SharesTheCostOfASegmentAmongTheTripsOfALoop) {
  const Region region = region_of({{"a", {0}}, {"LOOP", {1}, {}, {}, {region_of({{"b", {0}}})}}});
  EXPECT_EQ(split(region, {.setup_cost = 2}).first, "a LOOP(#0(b))");
  EXPECT_EQ(split(region, {.min_block_size = 1, .setup_cost = 2}).first, "#0(a) LOOP(#1(b))");
}

Report sample_report() {
  const auto line = std::make_shared<const std::string>("model.py:7");
  return split(region_of({{"a", {0}}, {"a", {1}}, {"LOOP", {2}, {}, {}, {region_of({{"b", {0}}})}, line}}))
      .second;
}

TEST(Report, PrintsReasonsLinesAndBytes) {
  EXPECT_EQ(to_string(sample_report()), R"(3 of 4 ops compiled, in 2 segments; 1 falls back

compiled segment 0 (2 ops) in main
  in   %0: array, 1.5 KiB
  ops  a x2
  out  %2: array, 1.5 KiB

fallback (1 op) in main
  in   %2: array, 1.5 KiB
  op   LOOP at model.py:7: it is <upper> case
  out  %3: array, 1.5 KiB

  compiled segment 1 (1 op) in LOOP at model.py:7: body
    in   %4: array, 1.5 KiB
    ops  b
    out  %5: array, 1.5 KiB
)");
}

TEST(Report, CountsASegmentThatNeverRanCompiledAsFallingBack) {
  Report report = sample_report();
  report.segments[0].host_calls = 1;
  EXPECT_EQ(report.fallback_ops(), 3);
  report.segments[0].compiled_calls = 1;
  EXPECT_EQ(report.fallback_ops(), 1);
}

TEST(Report, SurvivesJsonAndAppending) {
  Report report = sample_report();
  report.append(report);
  EXPECT_EQ(report.segments[5].parent, 4);
  EXPECT_EQ(report.segments[5].index, 3);
  EXPECT_EQ(to_json(report_from_json(Json::parse(to_json(report).dump()))), to_json(report));
  report.segments[2].parent = 2;
  EXPECT_THROW(report_from_json(to_json(report)), Error);
}

TEST(Report, DrawsSegmentsAndWhatFlowsBetweenThem) {
  const std::string svg = to_svg(sample_report());
  for (const char* part : {"<svg xmlns", ">compiled segment 1 (1 op)<", "it is &lt;upper&gt; case",
                           "class=\"flow\"", ">1 value, 1.5 KiB<"})
    EXPECT_PRED_FORMAT2(IsSubstring, part, svg);
  EXPECT_PRED_FORMAT2(IsSubstring, "0 of 0 ops", to_svg({}));
}

}  // namespace
}  // namespace ferrule::partition
