// What the importer makes of each construct, from text.
#include "eval/evaluate.h"
#include "ir/text.h"
#include "named.h"
#include "stablehlo/reading.h"

namespace ferrule::stablehlo {
namespace {

using enum ElementType;

/// Evaluates ops that end by defining `%r`, of this type.
Tensor result_of(std::string_view ops, std::string_view type) {
  return eval::evaluate(read(cat("func.func @main() -> ", type, " {", ops, "\n return %r : ", type, '}')),
                        {})[0];
}

/// A function of one `%x: tensor<2xf32>` without results.
std::string function(std::string_view ops) {
  return cat("func.func @main(%x: tensor<2xf32>) {\n", ops, "\n return }");
}

std::string repeated(std::string_view text, int count) {
  std::string all;
  for (int i = 0; i < count; ++i) all += text;
  return all;
}

TEST(Import, CapturesBecomeOperandsAndConstantsAreCloned) {
  const ir::Module module = read(R"(
    func.func @main(%start: tensor<i32>, %limit: tensor<i32>, %step: tensor<i32>) -> tensor<i32> {
      %one = stablehlo.constant dense<1> : tensor<i32>
      %r = stablehlo.while(%i = %start) : tensor<i32> cond {
        %go = stablehlo.compare LT, %i, %limit : (tensor<i32>, tensor<i32>) -> tensor<i1>
        stablehlo.return %go : tensor<i1>
      } do {
        %first = stablehlo.compare EQ, %i, %start : (tensor<i32>, tensor<i32>) -> tensor<i1>
        %d = "stablehlo.if"(%first) ({ stablehlo.return %one : tensor<i32> },
                                     { stablehlo.return %step : tensor<i32> }) : (tensor<i1>) -> tensor<i32>
        %next = stablehlo.add %i, %d : tensor<i32>
        stablehlo.return %next : tensor<i32>
      }
      return %r : tensor<i32>
    })");
  ASSERT_EQ(opcodes(module.main()), "while");
  EXPECT_EQ(module.main().ops()[0].operands, (ir::Values{0, 0, 1, 2}));
  const auto scalar = [](int value) { return tensor(I32, {}, {value}); };
  EXPECT_TRUE(eval::evaluate(module, {scalar(0), scalar(20), scalar(10)})[0] == scalar(21));
}

TEST(Import, CombinersMayCaptureOnlyConstants) {
  const auto with = [](std::string_view outer) {
    return function(cat("%zero = stablehlo.constant dense<0.0> : tensor<f32>\n", outer, R"(
      %r = stablehlo.reduce(%x init: %zero) across dimensions = [0] : (tensor<2xf32>, tensor<f32>) -> tensor<f32>
      reducer(%a: tensor<f32>, %b: tensor<f32>) { stablehlo.return %k : tensor<f32> })"));
  };
  const ir::Module module = read(with("%k = stablehlo.constant dense<2.0> : tensor<f32>"));
  EXPECT_EQ(opcodes(module.main().ops().back().regions[0]), "constant");
  EXPECT_TRUE(refused(with("%k = stablehlo.negate %zero : tensor<f32>"), Code::Unimplemented,
                      "reduce at <text>:4:7"));
}

TEST(Import, TuplesAreFlattened) {
  const ir::Module module = read(R"(
    !pair = tuple<tensor<i8>, tensor<i16>>
    func.func @main(%t: tuple<!pair, tuple<>, tensor<f32>>, %d: tensor<f64> {tf.aliasing_output = 3 : i32})
        -> (tuple<tensor<f32>, !pair>, tensor<f64>) {
      %p = stablehlo.get_tuple_element %t[0] : (tuple<!pair, tuple<>, tensor<f32>>) -> !pair
      %f = stablehlo.get_tuple_element %t[2] : (tuple<!pair, tuple<>, tensor<f32>>) -> tensor<f32>
      %r = stablehlo.tuple %f, %p : tuple<tensor<f32>, !pair>
      return %r, %d : tuple<tensor<f32>, !pair>, tensor<f64>
    })");
  EXPECT_EQ(opcodes(module.main()), "");
  EXPECT_EQ(module.main().results(), (ir::Values{2, 0, 1, 3}));
  EXPECT_EQ(module.donations.at(0).parameter, 3);
}

TEST(Import, SplatsAreNeverExpanded) {
  const ir::Module module = read(R"(func.func @main() -> tensor<1000000x1000000xf32> {
    %r = stablehlo.constant dense<1.0> : tensor<1000000x1000000xf32>
    return %r : tensor<1000000x1000000xf32> })");
  EXPECT_EQ(opcodes(module.main()), "constant broadcast");
}

TEST(Import, Literals) {
  const auto constant = [](std::string_view literal, std::string_view type) {
    return result_of(cat("%r = stablehlo.constant dense<", literal, "> : ", type), type);
  };
  EXPECT_TRUE(constant(R"("0x0100FFFF")", "tensor<2xi16>") == tensor<int16_t>(I16, {2}, {1, -1}));
  EXPECT_TRUE(constant(R"("0x0501")", "tensor<9xi1>") ==
              tensor<uint8_t>(Bool, {9}, {1, 0, 1, 0, 0, 0, 0, 0, 1}));
  EXPECT_TRUE(constant(R"("0x010001")", "tensor<3xi1>") == tensor<uint8_t>(Bool, {3}, {1, 0, 1}));
  EXPECT_TRUE(constant("[-8, 7]", "tensor<2xi4>") == tensor<uint8_t>(I4, {2}, {8, 7}));
  EXPECT_TRUE(constant("18446744073709551615", "tensor<ui64>") == tensor(U64, {}, {~uint64_t{0}}));
  EXPECT_TRUE(constant("[0x7FC00001, -1.0e-999, 1.0e+999]", "tensor<3xf32>") ==
              tensor<uint32_t>(F32, {3}, {0x7FC00001, 0x80000000, 0x7F800000}));
  EXPECT_TRUE(constant("(1.0, -2.0)", "tensor<2xcomplex<f32>>") == tensor(C64, {2}, {1.F, -2.F, 1.F, -2.F}));
  EXPECT_TRUE(constant("", "tensor<0x3xf32>") == Tensor(Type{F32, {0, 3}}));
  for (const char* wrong :
       {"[1, 2]", "[1, 2, 3, 4]", "[[1, 2, 3]]", "256", "-129", "1.5", R"("0x0102")", R"("0x0g")"}) {
    EXPECT_TRUE(refused(function(cat("%c = stablehlo.constant dense<", wrong, "> : tensor<3xi8>")),
                        Code::InvalidArgument, ""))
        << wrong;
  }
}

TEST(Import, BatchNormalisation) {
  // The two features have means 2 and 10. With epsilon, the variances in %wide give deviations of 4 and 8.
  const std::string inputs = R"(
    %x = stablehlo.constant dense<[[0.0, 6.0], [4.0, 14.0]]> : tensor<2x2xf32>
    %scale = stablehlo.constant dense<[2.0, 8.0]> : tensor<2xf32>
    %offset = stablehlo.constant dense<[1.0, -1.0]> : tensor<2xf32>
    %n, %mean, %variance = "stablehlo.batch_norm_training"(%x, %scale, %offset) {epsilon = 0.0 : f32, feature_index = 1}
        : (tensor<2x2xf32>, tensor<2xf32>, tensor<2xf32>) -> (tensor<2x2xf32>, tensor<2xf32>, tensor<2xf32>)
    %wide = stablehlo.constant dense<[13.0, 61.0]> : tensor<2xf32>
    %i = "stablehlo.batch_norm_inference"(%x, %scale, %offset, %mean, %wide) {epsilon = 3.0 : f32, feature_index = 1}
        : (tensor<2x2xf32>, tensor<2xf32>, tensor<2xf32>, tensor<2xf32>, tensor<2xf32>) -> tensor<2x2xf32>
    %g:3 = "stablehlo.batch_norm_grad"(%x, %scale, %mean, %wide, %x) {epsilon = 3.0 : f32, feature_index = 1}
        : (tensor<2x2xf32>, tensor<2xf32>, tensor<2xf32>, tensor<2xf32>, tensor<2x2xf32>)
        -> (tensor<2x2xf32>, tensor<2xf32>, tensor<2xf32>)
    %r = stablehlo.optimization_barrier )";
  const auto matrix = [&](const char* name) {
    return result_of(cat(inputs, name, " : tensor<2x2xf32>"), "tensor<2x2xf32>");
  };
  const auto vector = [&](const char* name) {
    return result_of(cat(inputs, name, " : tensor<2xf32>"), "tensor<2xf32>");
  };
  EXPECT_TRUE(matrix("%n") == tensor(F32, {2, 2}, {-1.F, -9.F, 3.F, 7.F}));
  EXPECT_TRUE(vector("%mean") == tensor(F32, {2}, {2.F, 10.F}));
  EXPECT_TRUE(vector("%variance") == tensor(F32, {2}, {4.F, 16.F}));
  EXPECT_TRUE(matrix("%i") == tensor(F32, {2, 2}, {0.F, -5.F, 2.F, 3.F}));
  EXPECT_TRUE(matrix("%g#0") == tensor(F32, {2, 2}, {-0.75F, -3.F, 0.75F, 3.F}));
  EXPECT_TRUE(vector("%g#1") == tensor(F32, {2}, {2.F, 4.F}));
  EXPECT_TRUE(vector("%g#2") == tensor(F32, {2}, {4.F, 20.F}));
}

TEST(Import, LegacyAndDynamicForms) {
  const auto with_matrix = [](std::string_view ops, std::string_view type) {
    return result_of(
        cat("%m = stablehlo.constant dense<[[1, 2, 3], [4, 5, 6]]> : tensor<2x3xi32>\n", ops, type), type);
  };
  EXPECT_TRUE(with_matrix(R"(%v = stablehlo.constant dense<[1, 0, -1]> : tensor<3xi32>
      %r = stablehlo.dot %m, %v, precision = [DEFAULT, HIGH] : (tensor<2x3xi32>, tensor<3xi32>) -> )",
                          "tensor<2xi32>") == tensor(I32, {2}, {-2, -2}));
  EXPECT_TRUE(with_matrix("%r = stablehlo.broadcast %m, sizes = [1] : (tensor<2x3xi32>) -> ",
                          "tensor<1x2x3xi32>") == tensor(I32, {1, 2, 3}, {1, 2, 3, 4, 5, 6}));
  EXPECT_TRUE(with_matrix(R"(%i = stablehlo.constant dense<[[2, 0], [1, 1]]> : tensor<2x2xi32>
      %r = "stablehlo.torch_index_select"(%m, %i) {dim = 1, batch_dims = 1} : (tensor<2x3xi32>, tensor<2x2xi32>) -> )",
                          "tensor<2x2xi32>") == tensor(I32, {2, 2}, {3, 1, 5, 5}));
  EXPECT_TRUE(with_matrix(R"(%i = stablehlo.constant dense<[1]> : tensor<1xi32>
      %r = "stablehlo.torch_index_select"(%m, %i) {dim = 0, batch_dims = 0} : (tensor<2x3xi32>, tensor<1xi32>) -> )",
                          "tensor<1x3xi32>") == tensor(I32, {1, 3}, {4, 5, 6}));
  EXPECT_TRUE(with_matrix(R"(%start = stablehlo.constant dense<[1, 0]> : tensor<2xi64>
      %limit = stablehlo.constant dense<[2, 3]> : tensor<2xi64>
      %stride = stablehlo.constant dense<2> : tensor<2xi64>
      %r = stablehlo.real_dynamic_slice %m, %start, %limit, %stride
          : (tensor<2x3xi32>, tensor<2xi64>, tensor<2xi64>, tensor<2xi64>) -> )",
                          "tensor<1x2xi32>") == tensor(I32, {1, 2}, {4, 6}));
  EXPECT_TRUE(with_matrix(R"(%v = stablehlo.constant dense<[10, 20]> : tensor<2xi32>
      %r = chlo.broadcast_add %m, %v {broadcast_dimensions = array<i64: 0>} : (tensor<2x3xi32>, tensor<2xi32>) -> )",
                          "tensor<2x3xi32>") == tensor(I32, {2, 3}, {11, 12, 13, 24, 25, 26}));
}

TEST(Import, WindowReversalReversesTheKernel) {
  EXPECT_TRUE(result_of(R"(
      %x = stablehlo.constant dense<[[[1, 2, 3]]]> : tensor<1x1x3xi32>
      %k = stablehlo.constant dense<[[[1, 10]]]> : tensor<1x1x2xi32>
      %r = stablehlo.convolution(%x, %k) dim_numbers = [b, f, 0]x[o, i, 0]->[b, f, 0], window = {reverse = [true]}
          {batch_group_count = 1, feature_group_count = 1} : (tensor<1x1x3xi32>, tensor<1x1x2xi32>) -> tensor<1x1x2xi32>)",
                        "tensor<1x1x2xi32>") == tensor(I32, {1, 1, 2}, {12, 23}));
}

TEST(Import, ReductionsMayWorkInAWiderType) {
  EXPECT_TRUE(result_of(R"(
      %x = stablehlo.constant dense<100> : tensor<3xi8>
      %zero = stablehlo.constant dense<0> : tensor<i8>
      %r = stablehlo.reduce(%x init: %zero) across dimensions = [0] : (tensor<3xi8>, tensor<i8>) -> tensor<i32>
      reducer(%a: tensor<i32>, %b: tensor<i32>) {
        %sum = stablehlo.add %a, %b : tensor<i32>
        stablehlo.return %sum : tensor<i32>
      })",
                        "tensor<i32>") == tensor(I32, {}, {300}));
}

TEST(Import, CompositesBecomeCalls) {
  const ir::Module module =
      read(function(R"(%r = stablehlo.composite "my.op" %x
      {composite_attributes = {axes = [1, 2], kind = f32}, decomposition = @impl} : (tensor<2xf32>) -> tensor<2xf32>)") +
           "func.func private @impl(%x: tensor<2xf32>) -> tensor<2xf32> { return %x : tensor<2xf32> }");
  const Attributes expected{named("callee", "impl"),
                            named("composite", "my.op"),
                            {attr::arguments, Attributes{named("axes", tensor<int64_t>(I64, {2}, {1, 2}))}}};
  EXPECT_TRUE(module.main().ops().at(0).attributes == expected);
}

TEST(Import, CustomCallsFlattenAliasesAndHoldTheirComputations) {
  const ir::Module module = read(function(R"(%t = stablehlo.tuple %x, %x : tuple<tensor<2xf32>, tensor<2xf32>>
      %r = stablehlo.custom_call @f(%x, %t) {backend_config = "a\00\"", called_computations = [@g], output_operand_aliases = [
        #stablehlo.output_operand_alias<output_tuple_indices = [1], operand_index = 1, operand_tuple_indices = [1]>]}
        : (tensor<2xf32>, tuple<tensor<2xf32>, tensor<2xf32>>) -> tuple<tensor<i1>, tensor<2xf32>>)") +
                                 "func.func private @g() { return }");
  const ir::Op& call = module.main().ops().at(0);
  EXPECT_EQ(call.attributes[attr::aliases], (Dims{-1, 2}));
  EXPECT_EQ(call.attributes[attr::opaque], std::string("a\0\"", 3));
  EXPECT_EQ(call.regions.size(), 1);
}

TEST(Import, HostTransfersKeepTheirChannels) {
  const ir::Module module = read(function(R"(%t = stablehlo.create_token : !stablehlo.token
      %s = "stablehlo.send"(%x, %t) {channel_handle = #stablehlo.channel_handle<handle = 5, type = 2>, is_host_transfer = true}
          : (tensor<2xf32>, !stablehlo.token) -> !stablehlo.token
      %r:2 = "stablehlo.recv"(%s) {channel_handle = #stablehlo.channel_handle<handle = 6, type = 3>, is_host_transfer = true}
          : (!stablehlo.token) -> (tensor<2xf32>, !stablehlo.token))"));
  ASSERT_EQ(opcodes(module.main()), "after_all send recv");
  EXPECT_EQ(module.main().ops()[1].attributes[attr::channel], 5);
  EXPECT_EQ(module.main().ops()[2].attributes[attr::channel], 6);
}

TEST(Import, ADeviceThatIsSentNothingGetsZeros) {
  const auto permuted = [](std::string_view pairs) {
    return result_of(cat(R"(%x = stablehlo.constant dense<7> : tensor<i32>
        %r = "stablehlo.collective_permute"(%x) {source_target_pairs = )",
                         pairs, "} : (tensor<i32>) -> tensor<i32>"),
                     "tensor<i32>");
  };
  EXPECT_TRUE(permuted("dense<0> : tensor<1x2xi64>") == tensor(I32, {}, {7}));
  EXPECT_TRUE(permuted("dense<> : tensor<0x2xi64>") == tensor(I32, {}, {0}));
}

TEST(Import, MeshesAndTileAssignmentsBecomeTablesOfRanks) {
  const ir::Module module = read(R"(module attributes {mhlo.num_partitions = 4 : i32} {
    sdy.mesh @mesh = <["a"=2, "b"=2]>
    sdy.mesh @line = <["c"=4], device_ids=[3, 2, 1, 0]>
    func.func @main(%x: tensor<4xf32> {sdy.sharding = #sdy.sharding<@line, [{"c":(2)2, ?}p1]>})
        -> (tensor<4xf32> {mhlo.sharding = "{devices=[2,2]<=[2,2]T(1,0) last_tile_dim_replicate}"}) {
      %y = sdy.manual_computation(%x) in_shardings=[<@mesh, [{"a", "b"}]>] out_shardings=[<@mesh, [{}]>]
          manual_axes={"a"} (%share: tensor<2xf32>) {
        %all = "stablehlo.all_gather"(%share) <{all_gather_dim = 0 : i64, use_global_device_ids,
            channel_handle = #stablehlo.channel_handle<handle = 1, type = 1>, replica_groups =
            #stablehlo.replica_group_mesh_axes<mesh = @mesh, axes = [#stablehlo.axis_ref<name = "a">]>}>
            : (tensor<2xf32>) -> tensor<4xf32>
        sdy.return %all : tensor<4xf32>
      } : (tensor<4xf32>) -> tensor<4xf32>
      return %y : tensor<4xf32>
    }
  })");
  const auto signature = [&](Key<Attributes> side) {
    return module.distribution[side][Key<Attributes>("0")];
  };
  EXPECT_EQ(signature(attr::parameters)[Key<Dims>("0")], (Dims{1, 0, 1, 0}));
  EXPECT_EQ(signature(attr::parameters)[Key<Dims>("open")], Dims{0});
  EXPECT_EQ(signature(attr::results)[Key<Dims>("0")], (Dims{0, 1, 0, 1}));
  const ir::Op& manual = module.main().ops().at(0);
  EXPECT_EQ(manual.attributes[attr::split], (Dims{0, 0, 1, 1}));
  EXPECT_EQ(ir::groups_of(manual.regions[0].ops().at(0).attributes), (ir::Groups{{0, 2}, {1, 3}}));
  EXPECT_EQ(ir::print(ir::parse_module(ir::print(module))), ir::print(module));
}

TEST(Refusal, NamesTheOpAndTheUsersLine) {
  const std::pair<const char*, const char*> cases[] = {
      {"chlo.erf_inv", "%r = chlo.erf_inv %x : tensor<2xf32> -> tensor<2xf32>"},
      {"my.op", R"(%r = "my.op"(%x) {a = #my.attribute<(a) -> b>} : (tensor<2xf32>) -> !my.type)"},
      {"send", R"("stablehlo.send"(%x) : (tensor<2xf32>) -> ())"},
      {"convert", "%r = stablehlo.convert %x : (tensor<2xf32>) -> tensor<?xf32>"},
      {"convert",
       "%r = stablehlo.convert %x : (tensor<2xf32>) -> tensor<2x!quant.uniform<i8:f32:{0:2}, {0.5}>>"},
  };
  for (const auto& [name, op] : cases) {
    const std::string program = function(cat(op, R"( loc("f"(callsite(#inner at "outer.py":1:1))))")) +
                                R"(#inner = loc(fused[unknown, "f"("model.py":12:8 to :30)]))";
    EXPECT_TRUE(refused(program, Code::Unimplemented, cat(name, " at model.py:12:8: ")));
  }
  EXPECT_TRUE(refused(function("%r = arith.negf %x : tensor<2xf32>"), Code::Unimplemented,
                      "arith.negf at <text>:2:1"));
}

TEST(Refusal, GroupsAndShardingsMustFitTheDevices) {
  const auto on = [](int partitions, const std::string& op) {
    return cat("module attributes {mhlo.num_partitions = ", partitions, " : i32} {", function(op), '}');
  };
  const auto gather = [](const char* groups) {
    return cat(R"(%r = "stablehlo.all_gather"(%x) {all_gather_dim = 0, channel_id = 1, use_global_device_ids,
                    replica_groups = dense<)",
               groups, "> : tensor<1x2xi64>} : (tensor<2xf32>) -> tensor<4xf32>");
  };
  const auto shard = [](const char* sharding) {
    return cat("%r = stablehlo.custom_call @Sharding(%x) {mhlo.sharding = \"", sharding,
               "\"} : (tensor<2xf32>) -> tensor<2xf32>");
  };
  const std::pair<std::string, const char*> cases[] = {
      {on(1, gather("[[0, 1]]")), "the group [0, 1] does not fit 1 replicas of 1 partitions"},
      {on(2, gather("[[1, 1]]")), "expected groups of distinct devices"},
      {on(4, gather("[[0, 1]]")), "expected all of the 4 devices"},
      {on(2, shard("{devices=[2]0,0}")), "expected each of the 2 partitions once"},
      {on(2, shard("{devices=[1,2]<=[2]}")), "a sharding of 2 axes does not fit f32[2]"},
      {on(2, R"(%r = sdy.reshard %x <@other, [{}]> : tensor<2xf32>)"), "no mesh 'other'"},
      {on(2, R"(%r = sdy.reshard %x <mesh<["a"=2]>, [{"a", "a"}]> : tensor<2xf32>)"), "used twice"},
      {on(1, R"(%r = sdy.manual_computation(%x) manual_axes={"x"} (%s: tensor<1xf32>) {
                  sdy.return %s : tensor<1xf32> } : (tensor<2xf32>) -> tensor<2xf32>)"),
       "one partition"},
  };
  for (const auto& [program, message] : cases) EXPECT_TRUE(refused(program, Code::InvalidArgument, message));
}

TEST(Refusal, IllFormedProgramsAreInvalid) {
  const std::pair<const char*, const char*> cases[] = {
      {"%r = stablehlo.add %x, %y : tensor<2xf32>",
       "line 2, column 24: expected a value that is defined, found '%y"},
      {"%x = stablehlo.abs %x : tensor<2xf32>", "%x is defined twice"},
      {"%r = stablehlo.abs %x : (tensor<3xf32>) -> tensor<2xf32>", "is defined with another type"},
      {"%r = stablehlo.abs %x : tensor<3xf32>", "abs at <text>:2:1"},
      {"%r:2 = stablehlo.abs %x : tensor<2xf32>", "more names"},
      {"%r = stablehlo.slice %x [1:3] : (tensor<2xf32>) -> tensor<2xf32>", "does not lie in the shape [2]"},
      {R"(%r = "stablehlo.iota"() : () -> tensor<2xf32>)", "expected 'iota_dimension' to be an integer"},
      {"call @other() : () -> ()", "no function 'other'"},
      {"call @main(%x) : (tensor<2xf32>) -> ()", "recursive"},
      {"\xff\xc3\xa9", "found '?\xc3\xa9'"},
  };
  for (const auto& [op, message] : cases) EXPECT_TRUE(refused(function(op), Code::InvalidArgument, message));
}

TEST(Limits, NestingEndsAtAThousand) {
  const auto nested = [](int depth) {
    return function(cat("%i = stablehlo.constant dense<0> : tensor<i32>",
                        repeated(R"( "stablehlo.case"(%i) ({)", depth),
                        "%y = stablehlo.abs %x : tensor<2xf32>",
                        repeated(" stablehlo.return }) : (tensor<i32>) -> ()", depth)));
  };
  EXPECT_NO_THROW(read(nested(300)));
  EXPECT_TRUE(refused(nested(100000), Code::ResourceExhausted, "nested more than 1000"));
  for (const char* opening : {"#a = ", "!a = "}) {
    EXPECT_TRUE(refused(opening + repeated(opening[0] == '#' ? "[" : "tuple<", 100000),
                        Code::ResourceExhausted, "nested"));
  }
}

TEST(Limits, SmallProgramsCannotExpandWithoutBound) {
  const auto doubled = [](std::string_view first, std::string_view open, std::string_view close) {
    const char sigil = first[0];
    std::string aliases(first);
    for (int i = 1; i <= 60; ++i)
      aliases += cat('\n', sigil, 'a', i, " = ", open, sigil, 'a', i - 1, ", ", sigil, 'a', i - 1, close);
    return aliases + '\n';
  };
  for (const char* leaf : {"!a0 = tensor<f32>", "!a0 = tuple<>"}) {
    EXPECT_TRUE(refused(doubled(leaf, "tuple<", ">") + "func.func @main(%x: !a60) { return }",
                        Code::ResourceExhausted, ""));
  }
  for (const char* value : {"#a60", "dense<1> : tensor<1000000000000xi8>"}) {
    const std::string call =
        cat("stablehlo.custom_call @f() {backend_config = {a = ", value, "}} : () -> ()");
    EXPECT_TRUE(
        refused(doubled(R"(#a0 = "")", "[", "]") + function(call), Code::ResourceExhausted, "expands"));
  }
}

TEST(Limits, ALargeTupleComesApartWithinTheBudget) {
  constexpr int kMembers = 10000;
  std::string text =
      cat("!t = tuple<tensor<f32>", repeated(", tensor<f32>", kMembers - 1), "> func.func @main(%t: !t) {");
  for (int i = 0; i < kMembers; ++i)
    text += cat('%', i, " = stablehlo.get_tuple_element %t[", i, "] : (!t) -> tensor<f32>\n");
  EXPECT_EQ(read(text + "return }").main().parameters().size(), kMembers);
}

}  // namespace
}  // namespace ferrule::stablehlo
