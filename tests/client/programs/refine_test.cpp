#include "stablehlo/refine.h"

#include "client/errors.h"
#include "client/plugins.h"
#include "eval/evaluate.h"
#include "ferrule/program.h"
#include "stablehlo/read.h"

namespace ferrule::testing {
namespace {

using stablehlo::Refinable;
using stablehlo::Refined;
using enum ElementType;

Tensor integers(const Dims& dims, const std::vector<int32_t>& values) {
  return {Type{I32, dims}, values.data()};
}

Refined refine(const std::string& program, const std::vector<stablehlo::Argument>& arguments) {
  return Refinable(program, Refinable::Use::Standalone).refine(arguments);
}

/// Counts up to its argument.
constexpr char kRange[] = R"(func.func @main(%n: tensor<i32>) -> tensor<?xi32> {
  %shape = stablehlo.reshape %n : (tensor<i32>) -> tensor<1xi32>
  %range = stablehlo.dynamic_iota %shape, dim = 0 : (tensor<1xi32>) -> tensor<?xi32> loc("range.py":3:1)
  return %range : tensor<?xi32> })";

constexpr char kSum[] =
    R"(func.func @main(%x: tensor<?xi32> {tf.aliasing_output = 0 : i32}, %y: tensor<*xi32>)
    -> tensor<?xi32> {
  %sum = stablehlo.add %x, %y : (tensor<?xi32>, tensor<*xi32>) -> tensor<?xi32> loc("sum.py":7:2)
  return %sum : tensor<?xi32> })";

TEST(Refine, ReadsAnArgumentOnlyWhereAShapeDependsOnIt) {
  const Tensor three = integers({}, {3});
  const Refined range = refine(kRange, {{three.type(), &three}});
  EXPECT_EQ(range.fixed, std::vector<size_t>{0});
  EXPECT_EQ(eval::evaluate(stablehlo::read(range.text), {three}).at(0), integers({3}, {0, 1, 2}));
  const Tensor pair = integers({2}, {1, 2});
  const Refined sum = refine(kSum, {{pair.type(), &pair}, {pair.type(), &pair}});
  EXPECT_TRUE(sum.fixed.empty());
  EXPECT_EQ(stablehlo::read(sum.text).donations.size(), 1);
}

TEST(Refine, SaysWhatDoesNotFit) {
  const Type two{I32, {2}};
  EXPECT_TRUE(throws(Code::InvalidArgument,
                     "add at sum.py:7:2: expected operands of one shape, found [2] and [3]",
                     [&] { refine(kSum, {{two}, {two.with_dims({3})}}); }));
  EXPECT_TRUE(throws(Code::InvalidArgument, "argument 0: expected tensor<?xi32>, got tensor<2xf32>",
                     [&] { refine(kSum, {{two.with_element(F32)}, {two}}); }));
  EXPECT_TRUE(throws(Code::InvalidArgument, "more than the 1 arrays", [&] { refine(kSum, {{two}}); }));
  const Tensor negative = integers({}, {-1});
  EXPECT_TRUE(
      throws(Code::InvalidArgument, "negative", [&] { refine(kRange, {{negative.type(), &negative}}); }));
  EXPECT_TRUE(throws(Code::Unimplemented, "a shape depends on data", [] {
    refine(R"(func.func @main(%x: tensor<1xf32>) -> tensor<?xi32> {
      %shape = stablehlo.convert %x : (tensor<1xf32>) -> tensor<1xi32>
      %range = stablehlo.dynamic_iota %shape, dim = 0 : (tensor<1xi32>) -> tensor<?xi32>
      return %range : tensor<?xi32> })",
           {{Type{F32, {1}}}});
  }));
  EXPECT_TRUE(throws(Code::InvalidArgument, "'main' calls itself",
                     [] { refine("func.func @main() { call @main() : () -> () return }", {}); }));
}

TEST(Refine, ReportsAFailedAssertionWithItsValues) {
  const std::string program = R"(func.func @main(%x: tensor<?xf32>) {
    %n = stablehlo.get_dimension_size %x, dim = 0 : (tensor<?xf32>) -> tensor<i32>
    %least = stablehlo.constant dense<4> : tensor<i32>
    %holds = stablehlo.compare GE, %n, %least : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.custom_call @shape_assertion(%holds, %n, %least) {error_message = "{0} is below {1} {2} {"}
      : (tensor<i1>, tensor<i32>, tensor<i32>) -> ()
    return })";
  EXPECT_TRUE(
      throws(Code::InvalidArgument, "3 is below 4 {2} {", [&] { refine(program, {{Type{F32, {3}}}}); }));
  EXPECT_TRUE(stablehlo::read(refine(program, {{Type{F32, {4}}}}).text).main().ops().empty());
}

TEST(Refine, FlattensTuplesAndKeepsTokensInside) {
  const Refined refined =
      refine(R"(func.func @main(%t: !stablehlo.token, %p: tuple<tensor<?xi32>, tensor<i32>>)
      -> (!stablehlo.token, tuple<tensor<?xi32>>) {
    %x = stablehlo.get_tuple_element %p[0] : (tuple<tensor<?xi32>, tensor<i32>>) -> tensor<?xi32>
    %q = "stablehlo.tuple"(%x) : (tensor<?xi32>) -> tuple<tensor<?xi32>>
    return %t, %q : !stablehlo.token, tuple<tensor<?xi32>> })",
             {{Type{I32, {2}}}, {Type{I32, {}}}});
  const Tensor x = integers({2}, {5, 6});
  EXPECT_EQ(eval::evaluate(stablehlo::read(refined.text), {x, integers({}, {0})}), std::vector{x});
}

TEST(Refine, TurnsLargeConstantsIntoStableParameters) {
  std::string elements = "0";
  for (int i = 1; i < 2000; ++i) elements += cat(',', i);
  Refinable program(cat(R"(func.func @main() -> tensor<2000xi32> {
      %x = call @table() : () -> tensor<2000xi32>
      %y = call @table() : () -> tensor<2000xi32>
      %z = stablehlo.add %x, %y : tensor<2000xi32>
      return %z : tensor<2000xi32> }
    func.func private @table() -> tensor<2000xi32> {
      %x = stablehlo.constant dense<[)",
                        elements, R"(]> : tensor<2000xi32>
      return %x : tensor<2000xi32> })"),
                    Refinable::Use::WithWeights);
  const std::vector<Tensor> weights = program.take_weights();
  const Refined refined = Refinable::restore(program.text()).refine({}, {weights});
  EXPECT_LT(refined.text.size(), 1000);
  EXPECT_EQ(refined.weights, std::vector<size_t>{0});
  const ir::Module module = stablehlo::read(refined.text);
  EXPECT_EQ(module.stable_parameters, std::vector{0});
  EXPECT_EQ(eval::evaluate(module, weights).at(0).integer(1999), 3998);
}

class Specialised : public WithEachPlugin {};
FERRULE_TEST_WITH_EACH_PLUGIN(Specialised);

TEST_P(Specialised, PlaceholdersServeToCompileButNotToRun) {
  const Client client(options());
  const Buffer placeholder = Buffer::placeholder({I32, {3}});
  const Executable sum = client.compile(specialise(kSum, {&placeholder, &placeholder}));
  const Buffer x = client.upload(integers({3}, {1, 2, 3}));
  const Buffer y = client.upload(integers({3}, {4, 5, 6}));
  EXPECT_TRUE(throws(Code::FailedPrecondition, "argument 1 of main is a placeholder",
                     [&] { sum.run({&x, &placeholder}); }));
  EXPECT_EQ(sum.run({&x, &y}).at(0), integers({3}, {5, 7, 9}));

  const Buffer size = client.upload(integers({}, {2}));
  EXPECT_EQ(client.compile(specialise(kRange, {&size})).run({&size}).at(0), integers({2}, {0, 1}));
  const Buffer unknown = Buffer::placeholder(size.type());
  EXPECT_TRUE(throws(Code::FailedPrecondition, "iota at range.py:3:1 depends on its value",
                     [&] { specialise(kRange, {&unknown}); }));
}

}  // namespace
}  // namespace ferrule::testing
