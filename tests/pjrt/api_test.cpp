// The C API on one device.
#include <cstring>

#include "pjrt/host.h"

namespace ferrule::pjrt {
namespace {

constexpr std::string_view kThroughHost = R"(
  func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
    %t = stablehlo.after_all : !stablehlo.token
    %s = "stablehlo.send"(%x, %t) {channel_handle = #stablehlo.channel_handle<handle = 1, type = 2>,
        is_host_transfer = true} : (tensor<4xf32>, !stablehlo.token) -> !stablehlo.token
    %r:2 = "stablehlo.recv"(%s) {channel_handle = #stablehlo.channel_handle<handle = 2, type = 3>,
        is_host_transfer = true} : (!stablehlo.token) -> (tensor<4xf32>, !stablehlo.token)
    return %r#0 : tensor<4xf32>
  })";

TEST(Table, HasTheSizeOfItsVersion) { EXPECT_EQ(api.struct_size, 40 + 138 * sizeof(void*)); }

void expect_failure(const char* name, Status* status) { EXPECT_THROW(check(status), Error) << name; }

template <typename Args>
void expect_refusals(const char* name, Function<Args> function) {
  ASSERT_NE(function, nullptr) << name;
  Args args{};
  args.struct_size = sizeof(size_t);
  expect_failure(name, function(nullptr));
  expect_failure(name, function(&args));
}

TEST(Table, EverySlotRefusesNullAndTooShortArguments) {
#define X(name, ...) expect_refusals(#name, api.name);
  FERRULE_PJRT_FUNCTIONS(X)
#undef X
}

TEST(Table, RefusesANullHandle) {
  EXPECT_TRUE(fails(Code::InvalidArgument, "null", [] { call(api.buffer_dims); }));
  call(api.buffer_destroy);
}

TEST_F(Plugin, WritesNothingPastAnOlderHostsStruct) {
  Executable* executable = call(api.loaded_executable, compile(kAdd)).result;
  MemoryStatsArgs args{{{sizeof args - MemoryStatsArgs::kOptionalBytes}, executable}};
  args.host.code = args.peak = -1;
  check(api.executable_memory_stats(&args));
  EXPECT_EQ(args.device.arguments, 32);
  EXPECT_EQ(args.host.code, -1);
  EXPECT_EQ(args.peak, -1);
  call(api.executable_destroy, executable);
}

TEST_F(Plugin, ReadsNothingPastAnOlderHostsStruct) {
  const int64_t first = 0;
  ExecuteOptions options{{sizeof options - ExecuteOptions::kOptionalBytes}};
  options.non_donatable = {&first, 1};
  Buffer* x = upload({1, 2, 3, 4});
  execute(compile(kAdd), {x, upload({1, 2, 3, 4})}, options);
  EXPECT_TRUE(call(api.buffer_is_deleted, x).result);
}

TEST_F(Plugin, RefusesBadPrograms) {
  EXPECT_TRUE(fails(Code::InvalidArgument, "", [&] { compile("ML\xefR\x0dStableHLO_v1.0.0 and no more"); }));
  EXPECT_TRUE(fails(Code::InvalidArgument, "", [&] { compile(kAdd.substr(0, 100)); }));
  EXPECT_TRUE(fails(Code::InvalidArgument, "compile options", [&] { compile(kAdd, "\x1a\x7f"); }));
  EXPECT_TRUE(fails(Code::InvalidArgument, "3 partitions", [&] { compile(kAdd, "\x1a\x02\x28\x03"); }));
}

TEST_F(Plugin, NamesAnUnknownTargetAndItsLine) {
  const auto work = [&] {
    compile(R"(func.func @main() -> tensor<f32> {
      %y = stablehlo.custom_call @mystery() : () -> tensor<f32> loc("model.py":12:3)
      return %y : tensor<f32>
    })");
  };
  EXPECT_TRUE(fails(Code::Unimplemented, "mystery", work));
  EXPECT_TRUE(fails(Code::Unimplemented, "model.py:12", work));
}

TEST_F(Plugin, RefusesBadArgumentsBeforeDonatingAny) {
  LoadedExecutable* add = compile(kAdd);
  Buffer* x = upload({1, 2, 3, 4});
  Buffer* deleted = upload({1, 2, 3, 4});
  call(api.buffer_delete, deleted);
  const auto refuses = [&](std::string_view part, const std::vector<Buffer*>& arguments) {
    return fails(Code::InvalidArgument, part, [&] { execute(add, arguments); });
  };
  EXPECT_TRUE(refuses("takes 2 arguments, but got 1", {x}));
  EXPECT_TRUE(refuses("expected f32[4], found f32[2]", {x, upload({1, 2})}));
  EXPECT_TRUE(refuses("is on ferrule:1", {x, upload({1, 2, 3, 4}, 1)}));
  EXPECT_TRUE(refuses("deleted", {x, deleted}));
  EXPECT_TRUE(refuses("both donated and read", {x, x}));
  EXPECT_TRUE(refuses("null", {x, nullptr}));
  EXPECT_EQ(download(x), (Floats{1, 2, 3, 4}));
}

TEST_F(Plugin, RefusesImpossibleBuffers) {
  const float data = 0;
  const auto of_size = [&](int64_t size) {
    return [&, size] { upload(&data, size, HostSemantics::OnlyDuringCall); };
  };
  EXPECT_TRUE(fails(Code::InvalidArgument, "negative", of_size(-1)));
  EXPECT_TRUE(fails(Code::ResourceExhausted, "cannot allocate", of_size(int64_t{1} << 50)));
  EXPECT_TRUE(fails(Code::ResourceExhausted, "overflows", of_size(int64_t{1} << 62)));
}

TEST_F(Plugin, AResultTakesOverADonatedBuffer) {
  Buffer* x = upload({1, 2, 3, 4});
  void* before = address(x);
  EXPECT_EQ(address(execute(compile(kAdd), {x, upload({1, 1, 1, 1})})), before);
  EXPECT_TRUE(fails(Code::InvalidArgument, "donated", [&] { download(x); }));
}

TEST_F(Plugin, DonationCopiesWhatOthersCanSee) {
  LoadedExecutable* add = compile(kAdd);
  Buffer* ones = upload({1, 1, 1, 1});

  alignas(64) static float shared[] = {1, 2, 3, 4};
  Buffer* borrowed = upload(shared, 4, HostSemantics::ImmutableZeroCopy);
  EXPECT_EQ(address(borrowed), shared);
  EXPECT_EQ(download(execute(add, {borrowed, ones})), (Floats{2, 3, 4, 5}));
  EXPECT_EQ(shared[0], 1);

  Buffer* referenced = upload({1, 2, 3, 4});
  call(api.buffer_add_external_reference, referenced);
  EXPECT_EQ(download(execute(add, {referenced, ones})), (Floats{2, 3, 4, 5}));
  EXPECT_EQ(*static_cast<float*>(address(referenced)), 1);

  const int64_t first = 0;
  ExecuteOptions options{{sizeof options}};
  options.non_donatable = {&first, 1};
  EXPECT_EQ(download(execute(add, {ones, ones}, options)), (Floats{2, 2, 2, 2}));
  EXPECT_EQ(download(ones), (Floats{1, 1, 1, 1}));
}

TEST_F(Plugin, ServesSendAndRecvThroughCallbacks) {
  Floats held;
  SendCallback send{1, &held, [](Chunk* chunk, StatusMaker*, size_t, bool, void* closure) -> Status* {
                      Floats& values = *static_cast<Floats*>(closure);
                      values.resize(chunk->size / sizeof(float));
                      std::memcpy(values.data(), chunk->data, chunk->size);
                      chunk->release(chunk->data, chunk->closure);
                      return nullptr;
                    }};
  // Returns the elements last first, each in a chunk of its own.
  RecvCallback recv{2, &held, [](Stream* stream, void* closure) {
                      for (Floats& values = *static_cast<Floats*>(closure); !values.empty();
                           values.pop_back()) {
                        Chunk chunk{&values.back(), sizeof(float)};
                        await(call(api.stream_add_chunk, stream, &chunk).result);
                      }
                      call(api.stream_destroy, stream);
                    }};
  SendCallback* sends = &send;
  RecvCallback* recvs = &recv;
  const ExecuteOptions options{{sizeof options}, &sends, &recvs, 1, 1};
  LoadedExecutable* executable = compile(kThroughHost);
  Buffer* x = upload({1, 2, 3, 4});
  EXPECT_EQ(download(execute(executable, {x}, options)), (Floats{4, 3, 2, 1}));

  EXPECT_TRUE(fails(Code::InvalidArgument, "channel 1", [&] { execute(executable, {x}); }));
  recv.function = [](Stream* stream, void*) { call(api.stream_destroy, stream); };
  EXPECT_TRUE(fails(Code::Aborted, "without sending all", [&] { execute(executable, {x}, options); }));
}

}  // namespace
}  // namespace ferrule::pjrt
